//! The checks that need only the pod and the node: cordon, taints, node selector and required affinity.

use super::objects::{Node, Pod};
use super::{Reason, Refusal};
use crate::model::join;
use crate::model::selector::Requirement;
use crate::model::selector::{self, Term};
use crate::model::taint::{Effect, Taint};

pub const CORDON: &str = "node.kubernetes.io/unschedulable";

/// The first failure, in the scheduler's order.
pub(super) fn check(pod: &Pod, node: &Node) -> Result<(), Refusal> {
    if is_pinned_elsewhere(pod, node) {
        return Err(affinity_refusal(pod, node));
    }
    let cordon = Taint {
        key: CORDON.into(),
        value: String::new(),
        effect: Effect::NoSchedule,
    };
    if node.cordoned && !pod.tolerates(&cordon) {
        return Err(Refusal {
            reason: Reason::Cordon,
            cause: format!("{} is cordoned", node.name),
            fix: format!("kubectl uncordon {}", node.name),
        });
    }
    let taints: Vec<&Taint> = untolerated(pod, node).collect();
    if !taints.is_empty() {
        return Err(taint_refusal(&taints, node));
    }
    if suits(pod, node) {
        Ok(())
    } else {
        Err(affinity_refusal(pod, node))
    }
}

pub fn untolerated<'a>(pod: &Pod, node: &'a Node) -> impl Iterator<Item = &'a Taint> {
    node.taints
        .iter()
        .filter(|taint| taint.effect != Effect::PreferNoSchedule && !pod.tolerates(taint))
}

/// Whether the node passes the node selector and the required affinity.
pub fn suits(pod: &Pod, node: &Node) -> bool {
    selector::selects(
        &pod.node_selector,
        pod.affinity.as_ref(),
        &node.name,
        &node.labels,
    )
}

/// When every term names its nodes, the scheduler drops the others before it runs any filter.
fn is_pinned_elsewhere(pod: &Pod, node: &Node) -> bool {
    let excludes = |term: &Term| {
        term.match_fields
            .iter()
            .any(|it| it.operator == "In" && !it.values.contains(&node.name))
    };
    pod.affinity
        .as_ref()
        .is_some_and(|affinity| affinity.terms.iter().all(excludes))
}

fn taint_refusal(taints: &[&Taint], node: &Node) -> Refusal {
    let toleration = |Taint { key, value, effect }: &Taint| match value.as_str() {
        "" => format!("{{key: {key}, operator: Exists, effect: {effect}}}"),
        _ => format!("{{key: {key}, value: {value:?}, effect: {effect}}}"),
    };
    // Kubernetes would put these back, and a toleration would only hide the fault.
    let (conditions, chosen): (Vec<&Taint>, Vec<&Taint>) = taints
        .iter()
        .copied()
        .partition(|taint| taint.is_automatic());
    let mut fixes = Vec::new();
    if !chosen.is_empty() {
        let tolerations = join(chosen.iter().map(|taint| toleration(taint)), ", ");
        let removal = format!("kubectl taint node {} {}-", node.name, join(&chosen, "- "));
        fixes.push(format!(
            "add {tolerations} to the pod's tolerations, or {}",
            on_node(node, &removal)
        ));
    }
    if !conditions.is_empty() {
        let keys = join(conditions.iter().map(|taint| &taint.key), ", ");
        fixes.push(format!(
            "{keys} goes when its cause does: see `kubectl describe node {}`",
            node.name
        ));
    }
    Refusal {
        reason: Reason::Taint,
        cause: format!(
            "the pod does not tolerate {} on {}",
            join(taints, ", "),
            node.name
        ),
        fix: fixes.join("; "),
    }
}

/// How to change the node: kubectl cannot reach one that has not joined.
pub fn on_node(node: &Node, command: &str) -> String {
    if node.planned {
        "change the node's configuration".to_owned()
    } else {
        format!("run `{command}`")
    }
}

fn affinity_refusal(pod: &Pod, node: &Node) -> Refusal {
    let unmet = |requirement: &Requirement| match node.labels.get(&requirement.key) {
        Some(value) => format!("{requirement} (the node has {value:?})"),
        None => format!("{requirement} (the node has no such label)"),
    };
    let needs = |term: &Term| {
        let labels = term
            .match_expressions
            .iter()
            .filter(|it| !it.holds_on_node(&node.labels))
            .map(unmet);
        let fields = term
            .match_fields
            .iter()
            .filter(|it| !it.accepts(Some(&node.name)));
        match join(labels.chain(fields.map(ToString::to_string)), " and ").as_str() {
            "" => "is empty, and so matches no node".to_owned(),
            unmet => format!("needs {unmet}"),
        }
    };
    let (mut causes, mut fixes) = (Vec::new(), Vec::new());
    let pairs = pod
        .node_selector
        .iter()
        .map(|(key, value)| Requirement::equals(key, value));
    let missing: Vec<Requirement> = pairs.filter(|pair| !pair.matches(&node.labels)).collect();
    if !missing.is_empty() {
        causes.push(format!(
            "the nodeSelector, which needs {}",
            join(missing.iter().map(unmet), " and ")
        ));
        let command = format!(
            "kubectl label node {} {} --overwrite",
            node.name,
            join(&missing, " ")
        );
        fixes.push(format!(
            "change the nodeSelector, or {}",
            on_node(node, &command)
        ));
    }
    if let Some(affinity) = pod.affinity.as_ref().filter(|it| {
        !it.terms
            .iter()
            .any(|term| term.matches(&node.name, &node.labels))
    }) {
        let terms = affinity
            .terms
            .iter()
            .zip(1..)
            .map(|(term, number)| format!("term {number} {}", needs(term)));
        causes.push(format!("the required node affinity: {}", join(terms, "; ")));
        fixes.push("add a term that the node meets, or label the node to meet one".to_owned());
    }
    Refusal {
        reason: Reason::Affinity,
        cause: format!("{} does not match {}", node.name, causes.join(", nor ")),
        fix: fixes.join("; and "),
    }
}
