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
    let repelling: HashSet<(&str, &AntiAffinity)> = (bound.iter().filter(|pod| !pod.finished))
        .flat_map(|pod| {
            pod.anti_affinity
                .iter()
                .map(|term| (pod.namespace.as_str(), term))
        })
        .collect();
    let judge_one = |mut pod: Pod| {
        // The refusal is set aside before replicas are compared, because each has its own.
        let refusal = pod.refusal.take();
        if repelling
            .iter()
            .any(|(home, term)| term.may_select(home, &pod))
        {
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
        let faults = Vec::from_iter(
            causes
                .iter()
                .map(|cause| (cause.reason, cause.subject.clone())),
        );
        let position = *positions
            .entry((faults, not_judged.clone()))
            .or_insert(groups.len());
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
        let is_unselected = group
            .causes
            .iter()
            .any(|cause| [Reason::Affinity, Reason::Unreadable].contains(&cause.reason));
        (
            is_unselected,
            group.causes.len(),
            group.not_judged.len(),
            Reverse(group.nodes.len()),
        )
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
    findings
        .causes
        .extend(uneven.filter(|cause| can_count || cause.reason != Reason::Spread));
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
        lines.push(format!(
            "passes every rule that was judged on {}",
            one_line(node)
        ));
    }
    let mut notes = notes(pod);
    if nearest
        .causes
        .iter()
        .all(|cause| cause.reason != Reason::Scheduler)
    {
        notes.extend(refusal.map(|message| one_line(&refusal::quote(message))));
    }
    lines.extend(notes.iter().map(|note| format!("note: {note}")));
    Some(Fit {
        pod: format!("{}/{}", pod.namespace, pod.name),
        kind: pod.kind,
        owner: pod
            .owner
            .as_ref()
            .map(|owner| format!("{}/{}", owner.kind, owner.name)),
        node: node.clone(),
        fits: nearest.fits,
        reason: nearest.causes.first().map(|cause| cause.reason),
        message: lines.join("\n"),
        causes: nearest.causes.clone(),
        not_judged: [&nearest.not_judged[..], &pod.not_judged].concat(),
        notes,
        spread_selectors: pod
            .constraints
            .iter()
            .map(|it| it.label_selector.clone())
            .collect(),
        groups: groups.clone(),
    })
}

fn notes(pod: &Pod) -> Vec<String> {
    let mut notes = Vec::new();
    if !pod.scheduling_gates.is_empty() {
        let gates = join(pod.scheduling_gates.iter().map(|gate| &gate.name), ", ");
        notes.push(format!(
            "it is not scheduled until its schedulingGates are removed: {gates}"
        ));
    }
    if !["", "default-scheduler"].contains(&pod.scheduler.as_str()) {
        notes.push(format!(
            "its scheduler is {}, whose rules may differ",
            pod.scheduler
        ));
    }
    notes.iter().map(|note| one_line(note)).collect()
}

#[cfg(test)]
mod tests;
