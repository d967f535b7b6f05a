//! The checks that need only the pod and the node: cordon, taints, node selector and required affinity.

use super::objects::{Node, Pod};
use super::verdict::{Cause, Reason};
use crate::cluster::nodes::DEFAULT_LABELS;
use crate::explain::text::kubectl;
use crate::model::join;
use crate::model::selector::{self, Requirement, Term};
use crate::model::taint::{Effect, Taint};

pub const CORDON: &str = "node.kubernetes.io/unschedulable";

/// Every failure, in the scheduler's order.
pub(super) fn check(pod: &Pod, node: &Node) -> Vec<Cause> {
    let mut causes = Vec::new();
    let is_selected = suits(pod, node);
    let cordon = Taint {
        key: CORDON.into(),
        value: String::new(),
        effect: Effect::NoSchedule,
    };
    if node.cordoned && !pod.tolerates(&cordon) {
        let fix = if is_selected {
            kubectl("uncordon", std::slice::from_ref(&node.name), "")
        } else {
            "leave the cordon, unless the pod is meant for this node".to_owned()
        };
        let message = format!("{} is cordoned", node.name);
        causes.push(Cause::new(Reason::Cordon, "", &message, &fix));
    }
    // A cordon brings its taint with it, and the two are one cause.
    let taints: Vec<&Taint> = untolerated(pod, node)
        .filter(|taint| !(node.cordoned && **taint == cordon))
        .collect();
    if !taints.is_empty() {
        causes.push(taint_refusal(&taints, node, is_selected));
    }
    if !is_selected {
        let comes_first = is_pinned_elsewhere(pod, node);
        let position = if comes_first { 0 } else { causes.len() };
        causes.insert(position, affinity_refusal(pod, node));
    }
    causes
}

pub fn untolerated<'a>(pod: &Pod, node: &'a Node) -> impl Iterator<Item = &'a Taint> {
    node.taints
        .iter()
        .filter(|taint| taint.effect != Effect::PreferNoSchedule && !pod.tolerates(taint))
}

/// Whether the node passes the node selector and the required affinity.
pub fn suits(pod: &Pod, node: &Node) -> bool {
    let affinity = pod.affinity.as_ref();
    selector::selects(&pod.node_selector, affinity, &node.name, &node.labels)
}

/// When every term names its nodes, the scheduler drops the others before it runs any filter.
fn is_pinned_elsewhere(pod: &Pod, node: &Node) -> bool {
    let omits = |it: &Requirement| it.operator == "In" && !it.values.contains(&node.name);
    let excludes = |term: &Term| term.match_fields.iter().any(omits);
    let affinity = pod.affinity.as_ref();
    affinity.is_some_and(|affinity| affinity.terms.iter().all(excludes))
}

fn taint_refusal(taints: &[&Taint], node: &Node, is_selected: bool) -> Cause {
    let toleration = |Taint { key, value, effect }: &Taint| match value.as_str() {
        "" => format!("{{key: {key}, operator: Exists, effect: {effect}}}"),
        _ => format!("{{key: {key}, value: {value:?}, effect: {effect}}}"),
    };
    // Kubernetes would put these back, and a toleration would only hide the fault.
    let (conditions, chosen): (Vec<&Taint>, Vec<&Taint>) =
        taints.iter().partition(|taint| taint.is_automatic());
    let mut fixes = Vec::new();
    if !chosen.is_empty() {
        let tolerations = join(chosen.iter().map(|taint| toleration(taint)), ", ");
        let removals = chosen.iter().map(|taint| format!("{taint}-"));
        let operands = Vec::from_iter([node.name.clone()].into_iter().chain(removals));
        // Removing the taint would open the node to all other pods, and still not to this one.
        fixes.push(if is_selected {
            let removal = on_node(node, &kubectl("taint node", &operands, ""));
            format!("add {tolerations} to the pod's tolerations, or {removal}")
        } else {
            format!("if the pod is meant for this node, add {tolerations} to its tolerations")
        });
    }
    if !conditions.is_empty() {
        let keys = join(conditions.iter().map(|taint| &taint.key), ", ");
        let command = kubectl("describe node", std::slice::from_ref(&node.name), "");
        fixes.push(format!(
            "Kubernetes removes {keys} once the cause is gone: see `{command}`"
        ));
    }
    let listed = join(taints, ", ");
    let message = format!("the pod does not tolerate {listed} on {}", node.name);
    Cause::new(Reason::Taint, &listed, &message, &fixes.join("; "))
}

/// How to change the node: kubectl cannot reach one that has not joined.
pub fn on_node(node: &Node, command: &str) -> String {
    if node.planned {
        "change the node's configuration".to_owned()
    } else {
        format!("run `{command}`")
    }
}

fn affinity_refusal(pod: &Pod, node: &Node) -> Cause {
    let unmet = |requirement: &Requirement| match node.labels.get(&requirement.key) {
        Some(value) => format!("{requirement} (the node has {value:?})"),
        None => format!("{requirement} (the node has no such label)"),
    };
    let label_holds = |it: &Requirement| it.holds_on_node(&node.labels);
    let field_holds = |it: &Requirement| it.accepts(Some(&node.name));
    let needs = |term: &Term| {
        let labels = term.match_expressions.iter().filter(|it| !label_holds(it));
        let fields = term.match_fields.iter().filter(|it| !field_holds(it));
        let all = labels.map(unmet).chain(fields.map(ToString::to_string));
        match join(all, " and ").as_str() {
            "" => "is empty, and so matches no node".to_owned(),
            unmet => format!("needs {unmet}"),
        }
    };
    let can_be_labelled = |it: &Requirement| !DEFAULT_LABELS.contains(&it.key.as_str());
    let can_be_met = |term: &Term| {
        let mut labels = term.match_expressions.iter();
        labels.len() > 0
            && labels.all(|it| can_be_labelled(it) || label_holds(it))
            && term.match_fields.iter().all(field_holds)
    };
    let mut causes = Vec::new();
    let mut fixes = Vec::new();
    let pairs = pod.node_selector.iter();
    let pairs = pairs.map(|(key, value)| Requirement::equals(key, value));
    let missing: Vec<Requirement> = pairs.filter(|pair| !pair.matches(&node.labels)).collect();
    if !missing.is_empty() {
        let needed = join(missing.iter().map(unmet), " and ");
        causes.push(format!("the nodeSelector, which needs {needed}"));
        let pairs = missing.iter().map(ToString::to_string);
        let operands = Vec::from_iter([node.name.clone()].into_iter().chain(pairs));
        let command = kubectl("label node", &operands, "--overwrite");
        fixes.push(if missing.iter().all(can_be_labelled) {
            format!("change the nodeSelector, or {}", on_node(node, &command))
        } else {
            "if the pod is meant for this node, change the nodeSelector".to_owned()
        });
    }
    let is_met = |term: &Term| term.matches(&node.name, &node.labels);
    if let Some(affinity) = &pod.affinity
        && !affinity.terms.iter().any(is_met)
    {
        let numbered = affinity.terms.iter().zip(1..);
        let terms = numbered.map(|(term, number)| format!("term {number} {}", needs(term)));
        causes.push(format!("the required node affinity: {}", join(terms, "; ")));
        fixes.push(if affinity.terms.iter().any(can_be_met) {
            "add a term that the node meets, or label the node to meet one".to_owned()
        } else {
            "if the pod is meant for this node, add a term that it meets".to_owned()
        });
    }
    let message = format!("{} does not match {}", node.name, causes.join(", nor "));
    Cause::new(Reason::Affinity, "", &message, &fixes.join("; and "))
}
