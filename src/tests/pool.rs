//! A member's side of a rollout, with the controller's writes made by hand.

use serde_json::{Value, json};

use super::fake::FakeNode;
use super::fake::kubelet::LATE_LINE;
use crate::api::member::{OFFER, Offer, POOL, TURN};
use crate::api::report::{PoolReport, Report};
use crate::api::{REPORT, Reason};

const AUTOMATIC: &str = "restart: {policy: Automatic}";

/// Returns the revision.
fn offer(node: &FakeNode, settings: Value, has_turn: bool) -> String {
    let offer: Offer =
        serde_json::from_value(json!({"settings": settings, "nodeConfigUID": "u"})).unwrap();
    let revision = offer.settings.as_ref().unwrap().revision();
    let turn = Some(format!("1.{revision}")).filter(|_| has_turn);
    set(
        node,
        json!({"labels": {POOL: "gpu", TURN: turn}, "annotations": {OFFER: json!(offer).to_string()}}),
    );
    revision
}

fn set(node: &FakeNode, metadata: Value) {
    json_patch::merge(
        &mut node.cluster.objects().node.as_mut().unwrap()["metadata"],
        &metadata,
    );
}

async fn report(node: &FakeNode) -> PoolReport {
    node.daemon().await;
    let text = &node.cluster.node()["metadata"]["annotations"][REPORT];
    serde_json::from_str::<Report>(text.as_str().unwrap())
        .unwrap()
        .pool
        .unwrap()
}

#[tokio::test(start_paused = true)]
async fn an_automatic_member_takes_settings_only_in_its_turn_and_keeps_them() {
    let node = FakeNode::joined(&format!("{AUTOMATIC}\nkubelet: {{podsPerCore: 20}}")).await;
    let settings = json!({"kubelet": {"maxPods": 60, "podsPerCore": 5}});
    offer(&node, settings.clone(), false);
    node.automatic_daemon().await;
    assert!(!node.apply().await.unwrap().restarted && node.starts() == 1);

    let revision = offer(&node, settings, true);
    node.automatic_daemon().await;
    assert_eq!(
        [
            node.running_with("maxPods"),
            node.running_with("podsPerCore")
        ],
        [60, 20]
    );
    assert_eq!(report(&node).await.applied, revision);

    set(
        &node,
        json!({"labels": {POOL: null, TURN: null}, "annotations": {OFFER: null}}),
    );
    assert!(node.daemon().await.pending.is_none());
}

#[tokio::test(start_paused = true)]
async fn a_manual_member_shows_settings_as_pending_until_they_are_applied() {
    let node = FakeNode::joined("").await;
    offer(&node, json!({"kubelet": {"maxPods": 60}}), false);
    assert!(node.daemon().await.pending.is_some() && !report(&node).await.automatic);

    node.apply().await.unwrap();

    assert_eq!(node.running_with("maxPods"), 60);
}

#[tokio::test(start_paused = true)]
async fn a_member_refuses_a_field_that_no_pool_may_set() {
    let node = FakeNode::joined(AUTOMATIC).await;
    offer(
        &node,
        json!({"kubelet": {"maxPods": 60, "staticPodPath": "/tmp"}}),
        true,
    );

    node.automatic_daemon().await;

    let failure = report(&node).await.failure.unwrap();
    assert!(
        failure.reason == Reason::PoolRefused.to_string()
            && failure.message.contains("staticPodPath")
    );
    assert_eq!(node.starts(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_rollback_is_reported_until_the_pool_reverts() {
    let node = FakeNode::joined(AUTOMATIC).await;
    offer(&node, json!({"kubelet": {"maxPods": 60}}), true);
    node.failing_starts.set(1);

    node.automatic_daemon().await;

    // A daemon that starts again does not know the pool's settings at first.
    let mut daemon = node.start_daemon();
    daemon.has_heard_from_the_cluster = false;
    daemon.round().await;
    let failure = report(&node).await.failure.unwrap();
    assert_eq!(node.starts(), 3);
    assert!(
        failure.reason == "RolledBack" && failure.message.contains(LATE_LINE),
        "{failure:?}"
    );
    let revision = offer(&node, json!({}), true);
    let PoolReport {
        applied,
        offered,
        failure,
        ..
    } = report(&node).await;
    assert_eq!(
        (applied, offered, failure),
        (revision.clone(), Some(revision), None)
    );
}

#[tokio::test(start_paused = true)]
async fn a_profile_whose_turn_has_ended_is_not_applied_later() {
    let node = FakeNode::joined(AUTOMATIC).await;
    let medium = json!({"latencyProfile": "MediumUpdateAverageReaction"});
    offer(&node, medium.clone(), true);
    node.start_daemon().round().await;
    assert!(node.status().await.pending.is_some());

    offer(&node, medium.clone(), false);
    assert!(node.daemon().await.pending.is_none());

    offer(&node, medium, true);
    node.automatic_daemon().await;
    assert_eq!(node.running_with("nodeStatusUpdateFrequency"), "20s");
}

#[tokio::test(start_paused = true)]
async fn a_label_that_the_pool_has_taken_over_is_left_to_it() {
    let node = FakeNode::joined("labels: {tier: own}").await;
    set(
        &node,
        json!({"labels": {"tier": "pools", crate::api::member::record_of_label("tier"): ""}}),
    );

    node.daemon().await;

    assert_eq!(node.cluster.label("tier"), "pools");
}

#[tokio::test(start_paused = true)]
async fn a_change_of_the_nodes_own_that_cannot_be_made_is_not_the_pools_failure() {
    let node = FakeNode::joined(AUTOMATIC).await;
    node.cluster.run_pod("a", json!({}));
    node.cluster.run_pod("b", json!({}));
    node.configure(&format!("{AUTOMATIC}\nkubelet: {{maxPods: 1}}"));
    offer(&node, json!({"kubelet": {"podsPerCore": 9}}), true);
    assert!(node.automatic_daemon().await.held().contains("PodLoss"));

    offer(&node, json!({}), true);

    assert_eq!(report(&node).await.failure, None);
}

#[tokio::test(start_paused = true)]
async fn a_turn_does_not_wait_for_the_spread() {
    let node = FakeNode::joined("restart: {policy: Automatic, spread: 1h}").await;
    offer(&node, json!({"kubelet": {"maxPods": 60}}), true);
    node.daemon().await;
    assert_eq!(node.running_with("maxPods"), 60);
}

#[tokio::test(start_paused = true)]
async fn a_members_own_profile_comes_and_goes_without_a_turn() {
    let node = FakeNode::joined("").await;
    offer(&node, json!({}), false);
    for (agent, frequency) in [("latencyProfile: Medium", Some("20s")), ("", None)] {
        node.configure(agent);
        node.apply().await.unwrap();
        assert_eq!(
            node.running_with("nodeStatusUpdateFrequency"),
            json!(frequency)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_repeated_join_takes_the_tokens_settings_and_is_a_member_before_its_label_comes() {
    let node = FakeNode::blank();
    node.failing_starts.set(1);
    node.join().await.unwrap_err();
    let mut state = node.state();
    if let crate::state::Phase::Joining { pool, .. } = &mut state.phase {
        let kubelet = &mut pool.insert(Default::default()).settings.kubelet;
        kubelet.insert("maxPods".into(), 60.into());
    }
    state.save(&node.root).unwrap();
    node.join().await.unwrap();
    assert_eq!(node.running_with("maxPods"), 60);
    let pass = node.plan(Default::default()).await.unwrap().pass;
    assert!(pass.observed.draft.pool.is_member);
}
