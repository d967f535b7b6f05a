//! What nodereg remembers about this node. It holds no secret.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::path::PathBuf;

use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::disk;
use crate::error::{Context, Error, Result};
use crate::model::paths::{KUBECONFIG, MEMBER_MARKER, STATE_FILE};
use crate::model::profile::Accepted;
use crate::model::secret::CaPin;
use crate::model::spec::{Base, Files, Identity, NodeSpec};
use crate::model::taint::Taint;

/// Raise it only with a migration from every earlier version, and a sample of each in `tests/cases/state`.
pub const FORMAT_VERSION: u64 = 1;

const MAX_OUTBOX: usize = 20;

const UNFINISHED: &str = "this node's join has not finished";

const MARKER_TEXT: &str = "nodereg manages this node for as long as this file exists.\n";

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
    pub ca_pins: Vec<CaPin>,
    pub ca_cert_path: PathBuf,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Applied {
    pub spec: NodeSpec,
    pub files: Files,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Journal {
    /// What a rollback restores.
    pub previous: Files,
    pub next: Applied,
    pub restart: bool,
}

#[derive(Clone, Debug)]
pub enum Membership {
    Never,
    /// It was reset, by nodereg or by kubeadm.
    Left,
    Member(Box<State>),
}

impl Membership {
    pub fn load() -> Result<Self> {
        match disk::read(STATE_FILE)? {
            None => Ok(Self::Never),
            Some(_) if !disk::exists(MEMBER_MARKER) => Ok(Self::Left),
            Some(text) => Ok(Self::Member(Box::new(State::parse(&text)?))),
        }
    }

    /// The state of a node that has completed a join.
    pub fn joined(self) -> Result<State> {
        let problem = match self {
            Self::Member(state) if state.spec().is_some() => {
                return state.refuse_a_copy().map(|()| *state);
            }
            Self::Member(_) => UNFINISHED,
            Self::Left => "this node has left its cluster",
            Self::Never => "nodereg does not manage this node",
        };
        Err(Error::other(problem)
            .fix("run `nodereg join`, or `nodereg adopt` on a node that kubeadm joined"))
    }

    pub fn state(&self) -> Option<&State> {
        match self {
            Self::Member(state) => Some(state),
            Self::Never | Self::Left => None,
        }
    }
}

impl State {
    pub fn new(machine: Identity, cluster: Cluster, base: Base) -> Self {
        Self {
            format_version: FORMAT_VERSION,
            joined: false,
            node_uid: None,
            machine,
            cluster,
            base,
            applied: None,
            journal: None,
            registered_taints: Vec::new(),
            unattended: false,
            profile: Accepted::default(),
            seen_upgrade: super::upgrade::latest().map(|upgrade| upgrade.name),
            stale_invocation: None,
            proved_invocation: None,
            last_rollback: None,
            reported: BTreeSet::new(),
            outbox: Vec::new(),
        }
    }

    pub fn parse(text: &str) -> Result<Self> {
        refuse_if_newer(text)?;
        serde_json::from_str(text).map_err(|error| {
            Error::other(format!("{STATE_FILE} is damaged: {error}")).fix(
                "remove it and run `nodereg adopt`, which rebuilds it; the kubelet is not affected",
            )
        })
    }

    /// Acting on a disk that was cloned from a joined machine would disturb that machine's Node.
    pub fn refuse_a_copy(&self) -> Result<()> {
        let (then, now) = (&self.machine, super::machine::identity());
        if *then == now {
            return Ok(());
        }
        Err(Error::check(format!(
            "this disk looks cloned: it joined with machine ID {} and system UUID {}, and now has {} and {}",
            then.machine_id, then.system_uuid, now.machine_id, now.system_uuid
        ))
        .fix("on a clone, run `nodereg reset` and join under its own name; if it is the same machine, run `nodereg adopt`"))
    }

    /// Whatever can be read, for a reset: also after a node has left. Only a newer release's file is an error.
    pub fn last_known() -> Result<Option<Self>> {
        let Some(text) = disk::read(STATE_FILE).ok().flatten() else {
            return Ok(None);
        };
        let state = Self::parse(&text);
        if let Some(error) = state.as_ref().err().filter(|_| disk::exists(MEMBER_MARKER)) {
            refuse_if_newer(&text)?;
            tracing::warn!("{}; going by the kubelet's own files", error.message);
        }
        Ok(state.ok())
    }

    /// Leaves only the fact that the node has left, which keeps the daemon from joining again.
    pub fn leave() -> Result<()> {
        disk::write(
            STATE_FILE,
            &format!("{{\"formatVersion\": {FORMAT_VERSION}, \"left\": true}}\n"),
            disk::PRIVATE,
        )
    }

    /// The spec of a node that has completed a join.
    pub fn spec(&self) -> Option<&NodeSpec> {
        self.require_applied().ok().map(|applied| &applied.spec)
    }

    pub fn require_applied(&self) -> Result<&Applied> {
        self.applied
            .as_ref()
            .filter(|_| self.joined)
            .ok_or_else(|| Error::other(UNFINISHED))
    }

    /// The last rollback, if it undid the change with this digest.
    pub fn rollback_of(&self, digest: &str) -> Option<&Rollback> {
        self.last_rollback
            .as_ref()
            .filter(|rollback| rollback.change.as_deref() == Some(digest))
    }

    /// `kubeadm reset` removes these two, so without them a missing kubelet file is not an accident.
    pub fn has_credentials(&self) -> bool {
        disk::exists(KUBECONFIG) && disk::exists(&self.cluster.ca_cert_path)
    }

    /// Queues an Event. In a long outage the oldest give way.
    pub fn announce(&mut self, warning: bool, reason: &str, message: impl Display) {
        self.outbox
            .drain(..self.outbox.len().saturating_sub(MAX_OUTBOX - 1));
        self.outbox.push(Notice {
            time: Timestamp::now(),
            warning,
            reason: reason.to_owned(),
            message: message.to_string(),
        });
    }

    /// Writes only what differs, so that an idle node's disk stays idle.
    pub fn save(&self) -> Result<()> {
        let text = serde_json::to_string_pretty(self).context("cannot encode the state")? + "\n";
        if disk::read(STATE_FILE)?.as_ref() == Some(&text) {
            return Ok(());
        }
        disk::write(STATE_FILE, &text, disk::PRIVATE)
    }

    /// Starts a membership. No crash in between can pair the marker with an earlier one's state.
    pub fn begin(&self) -> Result<()> {
        if disk::exists(MEMBER_MARKER) {
            return self.save();
        }
        if disk::exists(STATE_FILE) {
            self.save()?;
        }
        disk::write(MEMBER_MARKER, MARKER_TEXT, disk::PUBLIC)?;
        self.save()
    }
}

fn refuse_if_newer(text: &str) -> Result<()> {
    let value: serde_json::Value = serde_json::from_str(text).unwrap_or_default();
    match value["formatVersion"].as_u64() {
        Some(version) if version > FORMAT_VERSION => Err(Error::other(format!(
            "{STATE_FILE} has format version {version}, from a newer nodereg; this one reads up to {FORMAT_VERSION}"
        ))
        .fix("install the newer nodereg again")),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Saved by a real node. A sample is never edited: each new format version adds its own.
    const SAMPLES: [(u64, &str); 1] = [(1, include_str!("../../tests/cases/state/version-1.json"))];

    /// Whether every value of `sample` is still there, at the same place.
    fn holds(read: &serde_json::Value, sample: &serde_json::Value) -> bool {
        match sample.as_object() {
            Some(fields) => fields.iter().all(|(key, value)| holds(&read[key], value)),
            None => read == sample,
        }
    }

    #[test]
    fn every_format_version_has_a_sample_that_opens_whole() {
        assert!(
            SAMPLES
                .iter()
                .map(|(version, _)| *version)
                .eq(1..=FORMAT_VERSION)
        );
        for (version, text) in SAMPLES {
            let state = State::parse(text).unwrap();
            assert!(
                state.spec().is_some() && state.journal.is_some() && state.last_rollback.is_some()
            );
            assert!(
                holds(
                    &serde_json::json!(state),
                    &serde_json::from_str(text).unwrap()
                ),
                "version {version}"
            );
        }
    }

    #[test]
    fn a_newer_or_damaged_file_is_refused_with_the_way_out() {
        let refusal = |text: &str| State::parse(text).unwrap_err().to_string();
        assert!(
            refusal(&format!("{{\"formatVersion\": {}}}", FORMAT_VERSION + 1))
                .contains("newer nodereg")
        );
        assert!(refusal(&SAMPLES[0].1[..500]).contains("nodereg adopt"));
    }
}
