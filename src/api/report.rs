//! What a node says about itself, in the annotation `nodereg.io/report`.
//!
//! Readers must take it as untrusted text: a node can write anything there.

use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::member::{Offer, Terms};
use super::{Problem, Reason};
use crate::model::version::{Version, VersionPattern};
use crate::model::{printable, shortened, some_of};

/// These two keep the annotation to a few kilobytes.
pub const MAX_PROBLEMS: usize = 10;
pub const MAX_MESSAGE_CHARS: usize = 300;

/// The reasons of the condition `RegistrationProblem` while it is not `True`.
pub const ALL_IS_WELL: &str = "AllIsWell";
pub const DAEMON_STOPPED: &str = "DaemonStopped";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    /// The version of nodereg.
    pub version: String,
    /// A report from before the last boot may be stale.
    #[serde(rename = "bootID")]
    pub boot_id: Option<String>,
    /// When that boot began, by the clock that also dates its containers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub boot_time: Option<Timestamp>,
    /// Digests of the kubelet's settings: those in place, and those that wait for a restart.
    pub applied: Option<String>,
    pub pending: Option<String>,
    #[serde(default)]
    pub drift: Vec<String>,
    pub last_rollback: Option<LastRollback>,
    /// That of the client certificate.
    pub certificate_expiry: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub earliest_certificate: Option<Expiry>,
    #[serde(default)]
    pub problems: Vec<ReportedProblem>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pool: Option<PoolReport>,
    /// Only while that is not the one that runs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub installed_kubelet: Option<String>,
}

/// A member's part in its pool's rollout. It may halt that, but grants the node nothing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PoolReport {
    /// Whether the node's own `restart.policy` is `Automatic`, or is `Manual` in so many words.
    pub automatic: bool,
    pub manual: bool,
    /// The revision of the pool's settings that are in place, and the kubelet that runs on them.
    pub applied: String,
    pub kubelet_version: Option<Version>,
    /// They need another restart, as a latency profile does that is two steps away.
    pub unfinished: bool,
    /// Those of them that the running kubelet has another value for.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub overridden: Vec<String>,
    /// Why the node is not well, if it is not.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shortfall: Option<ReportedProblem>,
    /// The revision of the change that it has been offered. The rest is about that change.
    pub offered: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verdict: Option<Verdict>,
    /// It has seen its turn, and may be draining or restarting.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub in_turn: bool,
    /// It has restarted its kubelet for the change.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub restarted: bool,
    /// Why it does not take the change, or what the change has done to it.
    pub failure: Option<ReportedProblem>,
}

/// What a member finds when it plans a change as if its turn had come. A refusal is its `failure`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Verdict {
    pub terms: Terms,
    pub drains: bool,
    /// The settings that would have no effect.
    pub overridden: Vec<String>,
}

impl PoolReport {
    /// Whether the node has yet to take this change.
    pub fn lacks(&self, offer: &Offer) -> bool {
        let runs = |wanted: VersionPattern| {
            self.kubelet_version
                .as_ref()
                .is_some_and(|it| wanted.matches(it))
        };
        offer.settings.as_ref().is_some_and(|settings| {
            self.applied != settings.revision()
                || self.unfinished
                || !offer.kubelet_version.is_none_or(runs)
        })
    }

    /// Whether the daemon restarts the kubelet for a pool with these terms.
    pub fn takes_turns(&self, terms: Terms) -> bool {
        self.automatic || !(self.manual || terms.are_manual())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Expiry {
    pub file: String,
    pub not_after: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LastRollback {
    pub time: Timestamp,
    pub reason: String,
}

/// Its fields are text, because a later release may know more reasons.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ReportedProblem {
    pub reason: String,
    pub level: String,
    pub message: String,
}

/// What a member's `failure` means for the rollout.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Setback {
    RolledBack,
    Harmed,
    LacksKubelet,
    Refuses,
}

impl ReportedProblem {
    pub fn is(&self, reason: Reason) -> bool {
        self.reason == reason.to_string()
    }

    pub fn setback(&self) -> Setback {
        if self.is(Reason::RolledBack) {
            Setback::RolledBack
        } else if self.is(Reason::LateHarm) {
            Setback::Harmed
        } else if self.is(Reason::KubeletNotInstalled) {
            Setback::LacksKubelet
        } else {
            Setback::Refuses
        }
    }
}

/// Words the settings that a member reports as `overridden`, if there are any.
pub fn describe_overrides(names: &[String]) -> Option<String> {
    let names = Vec::from_iter(names.iter().map(|name| printable(name, MAX_MESSAGE_CHARS)));
    (!names.is_empty()).then(|| format!("its own configuration overrides {}", some_of(&names)))
}

impl From<&Problem> for ReportedProblem {
    fn from(problem: &Problem) -> Self {
        Self {
            reason: problem.name.to_string(),
            level: if problem.blocks() { "error" } else { "warning" }.to_owned(),
            message: shortened(&problem.message, MAX_MESSAGE_CHARS),
        }
    }
}
