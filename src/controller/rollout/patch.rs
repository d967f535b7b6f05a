//! What the controller writes on a Node.

use kube::ResourceExt;
use serde_json::{Map, Value, json};

use super::member::{Member, Role};
use super::stakes::draining;
use super::startup::Gate;
use super::turn::Step;
use crate::api::member::{BOOT, LEAVING, OFFER, Offer, POOL, POOL_UID, TURN, Turn, starting};
use crate::cluster::node_summary::{LiveTaint, NodeSummary};
use crate::controller::marks::has_taint;
use crate::model::label::Labels;
use crate::model::taint::Taint;

/// What the rollout has decided for one member.
pub struct Orders<'a> {
    pub gate: Gate,
    pub step: Option<&'a Step>,
    pub turn: Option<Turn>,
    /// No pod may arrive between the last look at its pods and the change of its labels and taints.
    pub closes: bool,
    /// The offer holds the change. A node that has it watches for harm for as long as it does.
    pub offers_the_change: bool,
    pub invites: bool,
}

/// `None` if the Node is as it should be.
pub fn of_member(member: &Member<'_>, orders: &Orders<'_>) -> Option<Value> {
    let Member {
        node, pool, role, ..
    } = member;
    let offer = node.annotations().get(OFFER).cloned();
    if *role == Role::Contested {
        let mut labels = node.labels().clone();
        set(&mut labels, TURN, orders.turn.as_ref().map(Turn::to_string));
        let mut taints = node.spec.taints.clone();
        keep(&mut taints, &draining(), false);
        keep(
            &mut taints,
            &starting(),
            node.is_starting() && pool.startup.is_some(),
        );
        return patch(node, &labels, taints, offer);
    }
    let changes = match orders.step {
        Some(Step::Marking) => member.changes.clone(),
        _ => member.changes.harmless(&member.stakes.selected),
    };
    let brought: &[Taint] = if *role == Role::ByToken {
        &pool.taints
    } else {
        &[]
    };
    let is_new = !node.labels().contains_key(POOL);
    let (mut labels, mut taints) = changes.applied_to(node, if is_new { brought } else { &[] });
    keep(&mut taints, &draining(), orders.closes);
    keep(&mut taints, &starting(), orders.gate.awaited.is_some());
    set(&mut labels, BOOT, orders.gate.boot.clone());

    let is_leaving = *role == Role::Leaving
        && (orders.step.is_some() || member.lacks || !member.changes.is_empty());
    set(&mut labels, TURN, orders.turn.as_ref().map(Turn::to_string));
    set(&mut labels, LEAVING, is_leaving.then(|| pool.name.clone()));
    // A node that is moving here may have to keep the other pool's name for now.
    if labels.get(POOL).is_none_or(|name| *name == pool.name) {
        let is_here = is_leaving || labels.contains_key(POOL);
        set(&mut labels, POOL_UID, is_here.then(|| pool.uid.clone()));
    }
    let mut offer = Offer::default();
    if orders.offers_the_change && (is_leaving || *role != Role::Leaving) {
        offer = member.target.offer.clone();
        offer.preview = !orders.invites
            && orders
                .turn
                .as_ref()
                .is_none_or(|it| it.revision != offer.revision());
    }
    // A node that has left keeps its empty offer, which tells it to register without the taints.
    offer.taints = brought
        .iter()
        .filter(|taint| has_taint(&taints, taint))
        .chain(
            pool.startup_taints
                .iter()
                .filter(|_| *role == Role::ByToken),
        )
        .cloned()
        .collect();
    offer.awaited.clone_from(&orders.gate.awaited);
    patch(node, &labels, taints, Some(json!(offer).to_string()))
}

/// The members of a deleted pool keep all that they have, and are asked for nothing more.
pub fn of_orphan(node: &NodeSummary) -> Option<Value> {
    let mut labels = node.labels().clone();
    labels.retain(|key, _| key != TURN && key != BOOT);
    let mut taints = node.spec.taints.clone();
    keep(&mut taints, &draining(), false);
    keep(&mut taints, &starting(), false);
    patch(node, &labels, taints, None)
}

fn keep(taints: &mut Vec<LiveTaint>, own: &Taint, is_wanted: bool) {
    taints.retain(|taint| is_wanted || !taint.has_slot_of(own));
    if is_wanted && !taints.iter().any(|taint| taint.has_slot_of(own)) {
        taints.push(own.into());
    }
}

fn set(labels: &mut Labels, key: &str, value: Option<String>) {
    match value {
        Some(value) => labels.insert(key.to_owned(), value),
        None => labels.remove(key),
    };
}

fn patch(
    node: &NodeSummary,
    labels: &Labels,
    taints: Vec<LiveTaint>,
    offer: Option<String>,
) -> Option<Value> {
    let old = node.labels();
    if old == labels
        && taints == node.spec.taints
        && node.annotations().get(OFFER) == offer.as_ref()
    {
        return None;
    }
    let changed = old
        .keys()
        .chain(labels.keys())
        .filter(|key| old.get(*key) != labels.get(*key));
    let labels = Map::from_iter(changed.map(|key| (key.clone(), json!(labels.get(key)))));
    // Taints are replaced as a list, and the plan holds only for this version of the Node.
    let metadata = json!({"resourceVersion": node.metadata.resource_version, "labels": labels, "annotations": {OFFER: offer}});
    Some(json!({"metadata": metadata, "spec": {"taints": taints}}))
}
