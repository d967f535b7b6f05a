//! What is said of a pod. This is also the JSON output.

use std::rc::Rc;

use serde::{Serialize, Serializer};

use crate::error::Error;
use crate::explain::text::one_line;
use crate::model::selector::Selector;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(into = "&str")]
pub enum Reason {
    Invalid,
    Cordon,
    Taint,
    Affinity,
    HostPort,
    PodCount,
    Resources,
    MissingTopologyKey,
    Spread,
    Scheduler,
    Unreadable,
}

impl From<Reason> for &str {
    fn from(reason: Reason) -> Self {
        match reason {
            Reason::Invalid => "invalid",
            Reason::Cordon => "cordon",
            Reason::Taint => "taint",
            Reason::Affinity => "affinity",
            Reason::HostPort => "host-port",
            Reason::PodCount => "pod-count",
            Reason::Resources => "resources",
            Reason::MissingTopologyKey => "missing-topology-key",
            Reason::Spread => "spread",
            Reason::Scheduler => "scheduler",
            Reason::Unreadable => "unreadable",
        }
    }
}

/// One thing that keeps a pod off a node. All its text is escaped as it is made.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Cause {
    pub reason: Reason,
    /// The taints, port, resource or topology key at fault. It never names the node, so nodes can be grouped by it.
    pub subject: String,
    pub message: String,
    pub fix: String,
}

impl Cause {
    pub(super) fn new(reason: Reason, subject: &str, message: &str, fix: &str) -> Self {
        Self {
            reason,
            subject: one_line(subject),
            message: one_line(message),
            fix: one_line(fix),
        }
    }

    pub(super) fn unreadable(object: &str, fault: &Error) -> Self {
        let message = format!("the {object} cannot be read: {}", fault.message);
        let fix = "look at that field with kubectl";
        Self::new(Reason::Unreadable, "", &message, fix)
    }

    pub(super) fn with_line(mut self, line: &str) -> Self {
        self.message = format!("{}\n{}", self.message, one_line(line));
        self
    }

    pub fn text(&self) -> String {
        format!("{}\nfix: {}", self.message, self.fix)
    }
}

/// Nodes that take a pod, or refuse it for the same reasons and subjects.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Group {
    pub nodes: Vec<String>,
    pub fits: bool,
    /// With the figures of the first node.
    pub causes: Vec<Cause>,
    /// The rules for which the input says too little of these nodes.
    pub not_judged: Vec<&'static str>,
}

impl Group {
    pub(super) fn has(&self, reason: Reason) -> bool {
        self.causes.iter().any(|cause| cause.reason == reason)
    }
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Fit {
    pub pod: String,
    pub kind: &'static str,
    /// The pod's controller, as `Kind/name`.
    pub owner: Option<String>,
    /// The node that the next fields are about. Of several, it is the nearest to taking the pod.
    pub node: String,
    pub fits: bool,
    /// That of the first cause, which is what the scheduler reports.
    pub reason: Option<Reason>,
    pub message: String,
    pub causes: Vec<Cause>,
    pub not_judged: Vec<&'static str>,
    /// What holds whichever node the pod is judged on.
    pub notes: Vec<String>,
    /// The `labelSelector` of each spread constraint, as the API server stores it.
    pub spread_selectors: Vec<Option<Selector>>,
    /// Replicas share these, since they name every node.
    #[serde(serialize_with = "as_list")]
    pub groups: Rc<[Group]>,
}

fn as_list<S: Serializer>(groups: &Rc<[Group]>, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(groups.iter())
}
