//! The stored format. These types, and those of `model` that they hold, are what `state.json` is.
//!
//! A field that is added without a new format version must be optional, and left out while unset.

use std::collections::{BTreeMap, BTreeSet};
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
    #[serde(flatten)]
    pub phase: Phase,
    pub machine: Identity,
    /// Tells the Node that was marked from one that the kubelet has registered since.
    #[serde(rename = "nodeUID")]
    pub node_uid: Option<String>,
    pub cluster: Cluster,
    pub base: Base,
    /// A change that has begun and is not yet proved.
    pub journal: Option<Journal>,
    /// The taints that the Node was registered with. They are set once: an admin may remove them.
    pub registered_taints: Vec<Taint>,
    pub profile: Accepted,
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
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub masked: Option<Masked>,
    /// A change on a drained node was undone after a kubelet had started on it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub stale_checkpoints: bool,
    /// Spares the guard a run of the kubelet, which would add a tenth of a second to each start.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kubelet_binary: Option<KnownBinary>,
    /// nodereg may have cordoned the Node, and has not lifted that.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub cordoned: bool,
    /// The last restart for a change of the pool's, for as long as the pool offers that change.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pool_change: Option<PoolChange>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PoolChange {
    pub revision: String,
    /// What happens after a reboot, and a pressure that the Node had before, is not held against the change.
    #[serde(rename = "bootID")]
    pub boot_id: String,
    pub pressures: Vec<String>,
    /// Why it was rolled back, if it was.
    pub failure: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "StoredPhase", into = "StoredPhase")]
pub enum Phase {
    /// No join has verified the Node yet.
    Joining {
        /// The daemon began it, so the configuration on disk is all that it needs to finish it.
        unattended: bool,
        /// What the token's pool gives the node. The run that finishes the join may have no token.
        pool: Option<FromPool>,
        /// What an earlier attempt has started a healthy kubelet on.
        proved: Option<Applied>,
    },
    Joined(Applied),
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct StoredPhase {
    joined: bool,
    applied: Option<Applied>,
    unattended: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pool_at_join: Option<FromPool>,
}

impl From<StoredPhase> for Phase {
    fn from(stored: StoredPhase) -> Self {
        match stored.applied {
            Some(applied) if stored.joined => Self::Joined(applied),
            proved => Self::Joining {
                unattended: stored.unattended,
                pool: stored.pool_at_join,
                proved,
            },
        }
    }
}

impl From<Phase> for StoredPhase {
    fn from(phase: Phase) -> Self {
        let (joined, applied, unattended, pool_at_join) = match phase {
            Phase::Joined(applied) => (true, Some(applied), false, None),
            Phase::Joining {
                unattended,
                pool,
                proved,
            } => (false, proved, unattended, pool),
        };
        Self {
            joined,
            applied,
            unattended,
            pool_at_join,
        }
    }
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

impl Rollback {
    /// A stored digest of another length is by another formula, and stands for the wanted change.
    pub fn is_of(&self, wanted: &str) -> bool {
        let change = self.change.as_deref();
        change.is_some_and(|change| change == wanted || change.len() != wanted.len())
    }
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
#[serde(from = "StoredJournal", into = "StoredJournal")]
#[expect(clippy::large_enum_variant, reason = "a state has one journal at most")]
pub enum Journal {
    /// Writes that need no restart, and so no proof. After a crash, `disk` is written again.
    Writes {
        disk: Files,
        next: Applied,
    },
    Restart(Attempt),
}

#[derive(Serialize, Deserialize)]
struct StoredJournal {
    restart: bool,
    #[serde(flatten)]
    attempt: Attempt,
}

impl From<StoredJournal> for Journal {
    fn from(StoredJournal { restart, attempt }: StoredJournal) -> Self {
        if restart {
            return Self::Restart(attempt);
        }
        Self::Writes {
            disk: attempt.previous,
            next: attempt.next,
        }
    }
}

impl From<Journal> for StoredJournal {
    fn from(journal: Journal) -> Self {
        let restart = matches!(journal, Journal::Restart(_));
        let attempt = match journal {
            Journal::Restart(attempt) => attempt,
            Journal::Writes { disk, next } => Attempt {
                previous: disk,
                next,
                others: Vec::new(),
                invocation: None,
                base: None,
                drained: false,
                way_back: None,
                pool_change: None,
            },
        };
        Self { restart, attempt }
    }
}

/// A change with a restart.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attempt {
    /// What a rollback restores.
    pub previous: Files,
    pub next: Applied,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub others: Vec<OtherFile>,
    /// The start of the kubelet that was the latest when the change began.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub invocation: Option<String>,
    /// The base of `next`, if it is a new one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub base: Option<Base>,
    /// The change removes the checkpoints of the CPU and memory managers.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub drained: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub way_back: Option<WayBack>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pool_change: Option<PoolChange>,
}

/// What makes the last proved kubelet run again, if the change starts another.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct WayBack {
    pub drop_in: String,
    /// The text of each, or `None` if there was no such file.
    pub checkpoints: BTreeMap<PathBuf, Option<String>>,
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
