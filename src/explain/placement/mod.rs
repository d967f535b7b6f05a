//! Pure: whether the API server and the scheduler would let a pod onto a node, and what to change if not.

mod admission;
mod filters;
mod objects;
mod spread;
mod workload;

use serde::Serialize;

use crate::model::join;
use crate::model::selector::Selector;
pub use admission::Rules;
pub use objects::{BoundPod, Node, Pod, is_unnamed};
use spread::Census;
pub use workload::{Controller, Workload};

pub const NOT_JUDGED: &str = "Resources, ports, volumes and inter-pod affinity are not judged.";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(into = "&str")]
pub enum Reason {
    Invalid,
    Cordon,
    Taint,
    Affinity,
    MissingTopologyKey,
    Spread,
}

impl From<Reason> for &str {
    fn from(reason: Reason) -> Self {
        match reason {
            Reason::Invalid => "invalid",
            Reason::Cordon => "cordon",
            Reason::Taint => "taint",
            Reason::Affinity => "affinity",
            Reason::MissingTopologyKey => "missing-topology-key",
            Reason::Spread => "spread",
        }
    }
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Verdict {
    pub pod: String,
    pub kind: &'static str,
    pub fits: bool,
    pub reason: Option<Reason>,
    pub message: String,
    /// The `labelSelector` of each spread constraint, as the API server stores it.
    pub spread_selectors: Vec<Option<Selector>>,
}

struct Refusal {
    reason: Reason,
    cause: String,
    fix: String,
}

/// Judges each of `pods` by itself on `node`. `others` are the cluster's remaining Nodes.
pub fn judge(
    pods: Vec<Pod>,
    node: &Node,
    others: &[Node],
    bound: &[BoundPod],
    rules: Rules,
) -> Vec<Verdict> {
    let mut census = Census::new(node, others, bound);
    let verdict = |mut pod: Pod| {
        let refusal = admission::admit(&mut pod, rules)
            .and_then(|()| filters::check(&pod, node))
            .and_then(|()| census.check(&pod))
            .err();
        let message = match &refusal {
            Some(Refusal { cause, fix, .. }) => format!("{cause}\nfix: {fix}"),
            None => format!(
                "passes the cordon, taints, affinity and topology spread of {}",
                node.name
            ),
        };
        Verdict {
            pod: format!("{}/{}", pod.namespace, pod.name),
            kind: pod.kind,
            fits: refusal.is_none(),
            reason: refusal.map(|refusal| refusal.reason),
            message: message + &caveats(&pod),
            spread_selectors: pod
                .constraints
                .into_iter()
                .map(|it| it.label_selector)
                .collect(),
        }
    };
    pods.into_iter().map(verdict).collect()
}

/// What keeps a pod Pending whichever node it is judged on.
fn caveats(pod: &Pod) -> String {
    let mut notes = String::new();
    if !pod.scheduling_gates.is_empty() {
        let gates = join(pod.scheduling_gates.iter().map(|gate| &gate.name), ", ");
        notes +=
            &format!("\nnote: it is not scheduled until its schedulingGates are removed: {gates}");
    }
    if !["", "default-scheduler"].contains(&pod.scheduler.as_str()) {
        notes += &format!(
            "\nnote: its scheduler is {}, whose rules may differ",
            pod.scheduler
        );
    }
    notes
}

#[cfg(test)]
mod tests;
