//! Pure: whether the API server and the scheduler would let a pod onto a node, and what to change if not.

mod admission;
mod filters;
mod objects;
mod refusal;
mod room;
mod spread;
mod verdict;
mod workload;

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use super::text::one_line;
use crate::model::join;
pub use admission::{Rules, require};
pub use objects::{
    AntiAffinity, BoundPod, Demand, DeviceClasses, HostPort, Node, Owner, Pod, is_extended,
    is_unnamed,
};
use room::{Findings, Room};
use spread::{Census, Spread};
pub use verdict::{Cause, Fit, Group, Reason};
pub use workload::{Controller, Workload};

pub const NOT_JUDGED: &str =
    "Volumes, DRA, declared features and inter-pod affinity are not judged.";

/// Judges each of `pods` by itself on `node`. `others` are the cluster's remaining Nodes.
pub fn judge(
    pods: Vec<Pod>,
    node: &Node,
    others: &[Node],
    bound: &[BoundPod],
    rules: Rules,
) -> Vec<Fit> {
    judge_on_each(pods, std::slice::from_ref(node), others, bound, rules)
}

/// Judges each of `pods` by itself on every one of `nodes`. Without a node there is no verdict.
pub fn judge_on_each(
    pods: Vec<Pod>,
    nodes: &[Node],
    others: &[Node],
    bound: &[BoundPod],
    rules: Rules,
) -> Vec<Fit> {
    let rooms = room::rooms(nodes, bound);
    let mut census = Census::new(nodes.iter().chain(others).collect(), bound);
    let mut previous: Option<(Pod, Rc<[Group]>)> = None;
    let mut repelling: HashSet<(&str, &AntiAffinity)> = HashSet::new();
    for pod in bound.iter().filter(|pod| !pod.finished) {
        let home = pod.namespace.as_str();
        repelling.extend(pod.anti_affinity.iter().map(|term| (home, term)));
    }
    let judge_one = |mut pod: Pod| {
        // The refusal is set aside before replicas are compared, because each has its own.
        let refusal = pod.refusal.take();
        let mut terms = repelling.iter();
        if terms.any(|(home, term)| term.may_select(home, &pod)) {
            pod.not_judged.push("another pod's anti-affinity");
        }
        let groups = match (admission::admit(&mut pod, rules), &previous) {
            (Err(cause), _) => Rc::from([Group {
                nodes: nodes.iter().map(|node| node.name.clone()).collect(),
                fits: false,
                causes: vec![cause],
                not_judged: Vec::new(),
            }]),
            // Replicas follow each other in a list, and there may be thousands for as many nodes.
            (Ok(()), Some((other, groups))) if pod.is_replica_of(other) => groups.clone(),
            (Ok(()), _) => grouped(&pod, &rooms, &mut census).into(),
        };
        let overruled = match &refusal {
            Some(message) => refusal::overrule(groups.clone(), message, nodes),
            None => groups.clone(),
        };
        let verdict = verdict(&pod, &overruled, refusal.as_deref());
        previous = Some((pod, groups));
        verdict
    };
    pods.into_iter().filter_map(judge_one).collect()
}

/// The groups that come nearest to taking the pod are first.
fn grouped(pod: &Pod, rooms: &[Room<'_>], census: &mut Census<'_>) -> Vec<Group> {
    let mut groups = Vec::<Group>::new();
    let mut positions = HashMap::new();
    let mut spreads = None;
    let can_count = census.can_count(pod);
    for room in rooms {
        let node = room.node;
        // A daemon's pod is made for its node, and so is counted anew on each.
        if pod.per_node {
            spreads = None;
        }
        let spreads = spreads.get_or_insert_with(|| census.spreads(pod, node));
        let Findings { causes, not_judged } = check(pod, room, spreads, can_count);
        let faults = Vec::from_iter(causes.iter().map(|it| (it.reason, it.subject.clone())));
        let key = (faults, not_judged.clone());
        let position = *positions.entry(key).or_insert(groups.len());
        match groups.get_mut(position) {
            Some(group) => group.nodes.push(node.name.clone()),
            None => groups.push(Group {
                nodes: vec![node.name.clone()],
                fits: causes.is_empty(),
                causes,
                not_judged,
            }),
        }
    }
    groups.sort_by_key(|group| {
        let is_unselected = group.has(Reason::Affinity) || group.has(Reason::Unreadable);
        let doubts = group.not_judged.len();
        let size = group.nodes.len();
        (is_unselected, group.causes.len(), doubts, Reverse(size))
    });
    groups
}

fn check(pod: &Pod, room: &Room<'_>, spreads: &[Spread<'_, '_>], can_count: bool) -> Findings {
    let node = room.node;
    if let Some(fault) = &node.unreadable {
        return Findings {
            causes: vec![Cause::unreadable("Node", fault)],
            not_judged: Vec::new(),
        };
    }
    let mut findings = room.check(pod);
    findings.causes.splice(..0, filters::check(pod, node));
    let uneven = spreads.iter().filter_map(|spread| spread.check(pod, node));
    let counted = uneven.filter(|cause| can_count || cause.reason != Reason::Spread);
    findings.causes.extend(counted);
    if !can_count {
        findings.leave_open("topology spread");
    }
    findings
}

fn verdict(pod: &Pod, groups: &Rc<[Group]>, refusal: Option<&str>) -> Option<Fit> {
    let nearest = groups.first()?;
    let node = nearest.nodes.first()?;
    let mut lines: Vec<String> = nearest.causes.iter().map(Cause::text).collect();
    if nearest.fits {
        let node = one_line(node);
        lines.push(format!("passes every rule that was judged on {node}"));
    }
    let mut notes = notes(pod);
    if !nearest.has(Reason::Scheduler) {
        notes.extend(refusal.map(|message| one_line(&refusal::quote(message))));
    }
    lines.extend(notes.iter().map(|note| format!("note: {note}")));
    let owner = pod.owner.as_ref();
    let selectors = pod.constraints.iter().map(|it| it.label_selector.clone());
    Some(Fit {
        pod: format!("{}/{}", pod.namespace, pod.name),
        kind: pod.kind,
        owner: owner.map(|owner| format!("{}/{}", owner.kind, owner.name)),
        node: node.clone(),
        fits: nearest.fits,
        reason: nearest.causes.first().map(|cause| cause.reason),
        message: lines.join("\n"),
        causes: nearest.causes.clone(),
        not_judged: [&nearest.not_judged[..], &pod.not_judged].concat(),
        notes,
        spread_selectors: selectors.collect(),
        groups: groups.clone(),
    })
}

fn notes(pod: &Pod) -> Vec<String> {
    let mut notes = Vec::new();
    if !pod.scheduling_gates.is_empty() {
        let gates = join(pod.scheduling_gates.iter().map(|gate| &gate.name), ", ");
        let note = format!("it is not scheduled until its schedulingGates are removed: {gates}");
        notes.push(one_line(&note));
    }
    let scheduler = pod.scheduler.as_str();
    if !["", "default-scheduler"].contains(&scheduler) {
        let note = format!("its scheduler is {scheduler}, whose rules may differ");
        notes.push(one_line(&note));
    }
    notes
}

#[cfg(test)]
mod tests;
