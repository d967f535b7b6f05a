//! The stored format. These types, and those of `model` that they hold, are what `state.json` is.
//!
//! A field that is added without a new format version must be optional, and left out while unset.

use std::collections::BTreeSet;
use std::path::PathBuf;

use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::pool::FromPool;
use crate::model::profile::Accepted;
use crate::model::secret::CaPin;
use crate::model::spec::{Base, Files, Identity, NodeSpec};
use crate::model::taint::Taint;
use crate::model::version::{KnownBinary, Version};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct State {
    pub format_version: u64,
    /// False until a join has verified the Node.
    pub joined: bool,
    pub machine: Identity,
    /// Tells the Node that was marked from one that the kubelet has registered since.
    #[serde(rename = "nodeUID")]
    pub node_uid: Option<String>,
    pub cluster: Cluster,
    pub base: Base,
    /// The last change that the kubelet proved good.
    pub applied: Option<Applied>,
    /// A change that has begun and is not yet proved.
    pub journal: Option<Journal>,
    /// The taints that the Node was registered with. They are set once: an admin may remove them.
    pub registered_taints: Vec<Taint>,
    pub profile: Accepted,
    /// The daemon began this join, so the configuration on disk is all that it needs to finish it.
    pub unattended: bool,
    /// The latest `kubeadm upgrade` that `base` reflects, by the name of its backup directory.
    pub seen_upgrade: Option<String>,
    /// A start of the kubelet that read other files than those now on disk.
    pub stale_invocation: Option<String>,
    /// The start of the kubelet that proved the last change.
    pub proved_invocation: Option<String>,
    pub last_rollback: Option<Rollback>,
    /// Digests of the standing problems that an Event has reported.
    pub reported: BTreeSet<String>,
    /// Events that have yet to reach the API server.
    pub outbox: Vec<Notice>,
    /// The folders of the configuration that held files. One that is gone is an error, not a removal.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub config_folders: Vec<PathBuf>,
    /// Copies to restore from. A kubeconfig that holds a key is not copied.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster_files: Option<ClusterFiles>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub interruptions: Option<Interruptions>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fallback: Option<Fallback>,
    /// What the token's pool gives an unfinished join. The run that finishes it may have no token.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pool_at_join: Option<FromPool>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub masked: Option<Masked>,
    /// A change on a drained node was undone after a kubelet had started on it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub stale_checkpoints: bool,
    /// Spares the guard a run of the kubelet, which would add a tenth of a second to each start.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kubelet_binary: Option<KnownBinary>,
}

/// Settings in the applied files that one start of the kubelet does not have, because a flag or a
/// drop-in won. Once that is gone, they need a restart although no file of nodereg's has changed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Masked {
    pub invocation: String,
    pub names: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rollback {
    pub time: Timestamp,
    pub reason: String,
    /// The digest of the change, for as long as it is still the one that is wanted.
    pub change: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Notice {
    pub time: Timestamp,
    pub warning: bool,
    pub reason: String,
    pub message: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Cluster {
    pub server: String,
    /// Every CA that this cluster is known to have had.
    pub ca_pins: Vec<CaPin>,
    pub ca_cert_path: PathBuf,
    /// That file was there before the join, so it is someone else's.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub found_ca_file: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Applied {
    pub spec: NodeSpec,
    pub files: Files,
    /// The kubelet that is known to accept the files. Another one is asked first.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kubelet: Option<Version>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Journal {
    /// What a rollback restores.
    pub previous: Files,
    pub next: Applied,
    pub restart: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub others: Vec<OtherFile>,
    /// The start of the kubelet that was the latest when the change began.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub invocation: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub digest: Option<String>,
    /// The base of `next`, if it is a new one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub base: Option<Base>,
    /// The change removes the checkpoints of the CPU and memory managers.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub drained: bool,
}

/// A file besides the kubelet's three that a change writes, such as `kubelet.conf`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OtherFile {
    pub path: PathBuf,
    pub previous: Option<String>,
    pub next: String,
}

/// The files through which the kubelet reaches the cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ClusterFiles {
    pub kubeconfig: Option<String>,
    pub ca: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Interruptions {
    /// The digest of the change.
    pub change: String,
    pub count: u32,
}

/// The last files that worked, kept until a kubelet has run on those of a `kubeadm upgrade`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fallback {
    pub files: Files,
    /// When the guard first let a kubelet start on the new files.
    pub tried: Option<Timestamp>,
}
