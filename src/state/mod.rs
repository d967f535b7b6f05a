//! What nodereg remembers about this node. It holds no secret.

pub mod daemon_problems;
mod format;

use std::collections::BTreeSet;
use std::fmt::Display;

use k8s_openapi::jiff::Timestamp;

use crate::api::Reason;
use crate::config::{JoinedNode, KnownNode};
use crate::disk::{self, Root};
use crate::error::{Error, ErrorContext, Result};
use crate::model::paths::{MEMBER_MARKER, STATE_FILE};
use crate::model::profile::Accepted;
use crate::model::spec::{Base, Files, Identity, NodeSpec};
pub use format::*;

/// Raise it only with a migration from every earlier version, and a sample of each in
/// `tests/cases/state`.
pub const FORMAT_VERSION: u64 = 1;

const MAX_OUTBOX: usize = 20;

const MARKER_TEXT: &str = "nodereg manages this node for as long as this file exists.\n";

#[derive(Clone, Debug)]
pub enum Membership {
    Never,
    /// It was reset, by nodereg or by kubeadm.
    Left,
    Member(Box<State>),
}

impl Membership {
    pub fn load(root: &Root) -> Result<Self> {
        match disk::read(root.of(STATE_FILE))? {
            None => Ok(Self::Never),
            Some(_) if !is_member(root) => Ok(Self::Left),
            Some(text) => Ok(Self::Member(Box::new(State::parse(&text)?))),
        }
    }

    /// The state of a node that has completed a join.
    pub fn joined(self) -> Result<State> {
        let problem = match self {
            Self::Member(state) if state.is_joined() => return Ok(*state),
            Self::Member(_) => "this node's join has not finished",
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

    pub fn joined_state(&self) -> Option<&State> {
        self.state().filter(|state| state.is_joined())
    }
}

/// What the configuration may rely on from earlier passes.
pub fn known_node(state: Option<&State>) -> KnownNode {
    let Some((state, spec)) = state.zip(state.and_then(State::spec)) else {
        return KnownNode::Unknown;
    };
    KnownNode::Joined(JoinedNode {
        folders: state.config_folders.clone(),
        patches: spec.patches.clone(),
        server: state.cluster.server.clone(),
        ca: state.cluster_files.clone().and_then(|files| files.ca),
        pins: state.cluster.ca_pins.clone(),
    })
}

/// False once the node has been reset, by nodereg or by kubeadm.
pub fn is_member(root: &Root) -> bool {
    // A disk that fails to answer has not said that the marker is gone.
    root.of(MEMBER_MARKER).try_exists().unwrap_or(true)
}

impl State {
    pub fn new(phase: Phase, machine: Identity, cluster: Cluster, base: Base) -> Self {
        Self {
            format_version: FORMAT_VERSION,
            phase,
            node_uid: None,
            machine,
            cluster,
            base,
            journal: None,
            registered_taints: Vec::new(),
            profile: Accepted::default(),
            seen_upgrade: None,
            stale_invocation: None,
            proved_invocation: None,
            last_rollback: None,
            reported: BTreeSet::new(),
            outbox: Vec::new(),
            config_folders: Vec::new(),
            cluster_files: None,
            interruptions: None,
            fallback: None,
            masked: None,
            stale_checkpoints: false,
            kubelet_binary: None,
            cordoned: false,
            pool_change: None,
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
    pub fn refuse_a_copy(&self, now: &Identity) -> Result<()> {
        let then = &self.machine;
        if then == now {
            return Ok(());
        }
        Err(Error::check(format!(
            "this disk looks cloned: it joined with machine ID {} and system UUID {}, and now has {} and {}",
            then.machine_id, then.system_uuid, now.machine_id, now.system_uuid
        ))
        .fix("on a clone, run `nodereg reset` and join under its own name; if it is the same machine, run `nodereg adopt`"))
    }

    /// Whatever can be read, for a reset, also after a node has left. Only a newer release's file
    /// is an error.
    pub fn last_known(root: &Root) -> Result<Option<Self>> {
        let Ok(Some(text)) = disk::read(root.of(STATE_FILE)) else {
            return Ok(None);
        };
        let state = Self::parse(&text);
        if let Err(error) = &state
            && is_member(root)
        {
            refuse_if_newer(&text)?;
            tracing::warn!("{}; going by the kubelet's own files", error.message);
        }
        Ok(state.ok())
    }

    /// Leaves only the fact that the node has left, which keeps the daemon from joining again.
    pub fn leave(root: &Root) -> Result<()> {
        let text = format!("{{\"formatVersion\": {FORMAT_VERSION}, \"left\": true}}\n");
        disk::write(root.of(STATE_FILE), &text, disk::PRIVATE)
    }

    pub fn is_joined(&self) -> bool {
        self.applied().is_some()
    }

    /// `None` until a join has finished.
    pub fn applied(&self) -> Option<&Applied> {
        match &self.phase {
            Phase::Joined(applied) => Some(applied),
            Phase::Joining { .. } => None,
        }
    }

    pub fn spec(&self) -> Option<&NodeSpec> {
        self.applied().map(|applied| &applied.spec)
    }

    /// The last change that a kubelet has proved good, also in a join that has not finished.
    pub fn proved(&self) -> Option<&Applied> {
        match &self.phase {
            Phase::Joined(applied) => Some(applied),
            Phase::Joining { proved, .. } => proved.as_ref(),
        }
    }

    /// The files of that change. There are none before the first.
    pub fn files(&self) -> Files {
        let files = self.proved().map(|applied| applied.files.clone());
        files.unwrap_or_default()
    }

    pub fn set_files(&mut self, files: Files) {
        if let Phase::Joined(applied)
        | Phase::Joining {
            proved: Some(applied),
            ..
        } = &mut self.phase
        {
            applied.files = files;
        }
    }

    /// The change with a restart that has begun, and is neither proved nor undone.
    pub fn attempt(&self) -> Option<&Attempt> {
        match &self.journal {
            Some(Journal::Restart(attempt)) => Some(attempt),
            _ => None,
        }
    }

    pub fn set_applied(&mut self, time: Timestamp, next: Applied) {
        let profile = next.spec.latency_profile;
        if profile != self.proved().and_then(|it| it.spec.latency_profile) {
            let name = profile.map_or("unset".to_owned(), |profile| profile.to_string());
            let message = format!("the kubelet's latency profile is now {name}");
            self.announce(time, Reason::LatencyProfileApplied, message);
        }
        match &mut self.phase {
            Phase::Joined(applied) => *applied = next,
            Phase::Joining { proved, .. } => *proved = Some(next),
        }
    }

    /// Whichever set of files is put back later must bring the env file's other lines as they are now.
    pub fn take_other_lines_of(&mut self, present: &Files) {
        self.set_files(self.files().with_other_lines_of(present));
        let fallback = self.fallback.iter_mut().map(|fallback| &mut fallback.files);
        let journal = self.journal.iter_mut().flat_map(|journal| match journal {
            Journal::Writes { disk, next } => [disk, &mut next.files],
            Journal::Restart(attempt) => [&mut attempt.previous, &mut attempt.next.files],
        });
        for files in fallback.chain(journal) {
            *files = files.clone().with_other_lines_of(present);
        }
    }

    pub fn masked_in(&self, invocation: &str) -> BTreeSet<String> {
        let masked = self
            .masked
            .as_ref()
            .filter(|masked| masked.invocation == invocation);
        masked
            .map(|masked| masked.names.clone())
            .unwrap_or_default()
    }

    pub fn note_masked(&mut self, invocation: &str, mut names: BTreeSet<String>) {
        names.extend(self.masked_in(invocation));
        self.masked = Some(Masked {
            invocation: invocation.to_owned(),
            names,
        })
        .filter(|masked| !masked.names.is_empty());
    }

    /// The last rollback, if it undid the change with this digest.
    pub fn rollback_of(&self, digest: &str) -> Option<&Rollback> {
        self.last_rollback
            .as_ref()
            .filter(|rollback| rollback.is_of(digest))
    }

    /// Notes that a change was undone, so that the daemon does not try it again.
    pub fn note_rollback(&mut self, time: Timestamp, digest: &str, reason: &str) {
        self.last_rollback = Some(Rollback {
            time,
            reason: reason.to_owned(),
            change: Some(digest.to_owned()),
        });
        if self.is_joined() {
            let message = format!("a change was rolled back: {reason}");
            self.announce(time, Reason::RolledBack, message);
        }
    }

    /// Notes how a restart has ended, if it was for a change of the pool's.
    pub fn note_pool_change(&mut self, change: Option<&PoolChange>, failure: Option<&str>) {
        if let Some(change) = change {
            let failure = failure.map(str::to_owned);
            self.pool_change = Some(PoolChange {
                failure,
                ..change.clone()
            });
        }
    }

    /// Queues an Event. In a long outage the oldest give way.
    pub fn announce(&mut self, time: Timestamp, reason: Reason, message: impl Display) {
        self.outbox
            .drain(..self.outbox.len().saturating_sub(MAX_OUTBOX - 1));
        self.outbox.push(Notice::new(time, reason, message));
    }

    pub fn save(&self, root: &Root) -> Result<()> {
        let text = serde_json::to_string_pretty(self).context("cannot encode the state")? + "\n";
        root.update(STATE_FILE, &text, disk::PRIVATE)
    }

    /// Starts a membership. No crash in between can pair the marker with an earlier one's state.
    pub fn begin(&self, root: &Root) -> Result<()> {
        if !is_member(root) {
            if disk::exists(root.of(STATE_FILE)) {
                self.save(root)?;
            }
            disk::write(root.of(MEMBER_MARKER), MARKER_TEXT, disk::PUBLIC)?;
        }
        self.save(root)
    }
}

impl Notice {
    pub fn new(time: Timestamp, reason: Reason, message: impl Display) -> Self {
        Self {
            time,
            warning: reason.is_warning(),
            reason: reason.to_string(),
            message: message.to_string(),
        }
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
    fn an_unfinished_join_and_unfinished_writes_keep_their_stored_form() {
        let mut sample: serde_json::Value = serde_json::from_str(SAMPLES[0].1).unwrap();
        let pool = serde_json::json!({"settings": {"kubelet": {"maxPods": 9}}, "taints": []});
        let changes = serde_json::json!({"joined": false, "unattended": true, "poolAtJoin": pool, "journal": {"restart": false}});
        json_patch::merge(&mut sample, &changes);
        let state = State::parse(&sample.to_string()).unwrap();
        assert!(!state.is_joined() && state.proved().is_some() && state.attempt().is_none());
        assert!(holds(&serde_json::json!(state), &sample));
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
