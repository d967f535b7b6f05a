//! What a node says about itself, in the annotation `nodereg.io/report`.
//!
//! Readers must take it as untrusted text: a node can write anything there.

use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Serialize};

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
    /// Digests of the kubelet's settings: those in place, and those that wait for a restart.
    pub applied: Option<String>,
    pub pending: Option<String>,
    #[serde(default)]
    pub drift: Vec<String>,
    pub last_rollback: Option<LastRollback>,
    pub certificate_expiry: Option<Timestamp>,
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
#[serde(default)]
pub struct PoolReport {
    /// Whether the daemon may restart the kubelet.
    pub automatic: bool,
    /// Revisions of the pool's settings: those in place, and those that the node has been asked to take.
    pub applied: String,
    pub offered: Option<String>,
    /// A latency profile that is two steps away takes a second restart.
    pub unfinished: bool,
    /// Why it has not taken them.
    pub failure: Option<ReportedProblem>,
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
