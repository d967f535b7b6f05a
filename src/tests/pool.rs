//! A member's side of a rollout, with the controller's writes made by hand.

use std::time::Duration;

use serde_json::{Value, json};

use super::fake::FakeNode;
use super::fake::kubelet::{LATE_LINE, NEW, OLD};
use crate::api::member::{OFFER, Offer, POOL, TURN};
use crate::api::report::{PoolReport, Report, ReportedProblem};
use crate::api::{REPORT, Reason};

const AUTOMATIC: &str = "restart: {policy: Automatic}";

/// Offers these settings. Returns the revision.
fn offer(node: &FakeNode, settings: Value, has_turn: bool) -> String {
    offer_all(node, json!({"settings": settings}), has_turn)
}

fn offer_all(node: &FakeNode, mut offer: Value, has_turn: bool) -> String {
    offer["nodeConfigUID"] = "u".into();
    let offer: Offer = serde_json::from_value(offer).unwrap();
    let revision = offer.revision().unwrap();
    let turn = Some(format!("1.{revision}")).filter(|_| has_turn);
    set(
        node,
        json!({"labels": {POOL: "gpu", TURN: turn}, "annotations": {OFFER: json!(offer).to_string()}}),
    );
    revision
}

fn draining() -> Value {
    json!({"Drain": {"timeoutSeconds": 60, "deleteEmptyDirData": false}})
}

fn upgrade(node: &FakeNode, has_turn: bool) {
    let offer = json!({"settings": {}, "kubeletVersion": "1.34", "terms": draining(), "preview": !has_turn});
    offer_all(node, offer, has_turn);
}

fn set(node: &FakeNode, metadata: Value) {
    json_patch::merge(
        &mut node.cluster.objects().node.as_mut().unwrap()["metadata"],
        &metadata,
    );
}

async fn report(node: &FakeNode) -> PoolReport {
    node.daemon().await;
    shown(node)
}

async fn failure(node: &FakeNode) -> ReportedProblem {
    report(node).await.failure.unwrap()
}

fn shown(node: &FakeNode) -> PoolReport {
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
async fn a_join_that_failed_on_the_pools_value_names_the_pool_and_works_once_that_is_corrected() {
    let node = FakeNode::blank();
    node.failing_starts.set(1);
    node.join().await.unwrap_err();
    let mut state = node.state();
    if let crate::state::Phase::Joining { pool, .. } = &mut state.phase {
        pool.insert(Default::default()).name = Some("gpu".into());
    }
    state.save(&node.root).unwrap();
    let set_pool = |max_pods: i32, proved: i32| {
        let settings = |count: i32| json!({"kubelet": {"maxPods": count}});
        let proved = crate::model::pool::revision_of(settings(proved));
        node.cluster.objects().pool = Some(
            json!({"metadata": {"name": "gpu"}, "spec": settings(max_pods), "status": {"provedKubelet": proved}}),
        );
    };

    set_pool(-1, -1);
    let error = node.join().await.unwrap_err();
    assert!(
        error.message.ends_with("the pool gpu sets maxPods"),
        "{error}"
    );

    set_pool(60, -1);
    node.join().await.unwrap();
    assert!(
        node.running_with("maxPods").is_null(),
        "no member has proved it"
    );
    assert_eq!(
        node.state().spec().unwrap().pool.name.as_deref(),
        Some("gpu")
    );
}

#[tokio::test(start_paused = true)]
async fn a_pool_restarts_a_node_unless_it_says_manual_in_so_many_words() {
    for (agent, terms, restarts) in [
        ("", "Manual", false),
        ("", "Restart", true),
        ("restart: {policy: Manual}", "Restart", false),
    ] {
        let node = FakeNode::joined(agent).await;
        offer_all(
            &node,
            json!({"settings": {"kubelet": {"maxPods": 60}}, "terms": terms}),
            true,
        );
        node.daemon().await;
        assert_eq!(
            node.running_with("maxPods") == 60,
            restarts,
            "{agent} {terms}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_member_judges_a_change_as_it_would_take_it_and_touches_nothing() {
    let node = FakeNode::joined("kubelet: {podsPerCore: 20}").await;
    node.cluster.run_replica("a", json!({}));
    node.cluster.run_replica("b", json!({}));
    let files = node.files();
    for (kubelet, terms, refusal, drains, overridden) in [
        (json!({"maxPods": 60}), json!("Restart"), "", false, ""),
        (json!({"maxPods": -1}), draining(), "negative", false, ""),
        (
            json!({"maxPods": 1}),
            json!("Restart"),
            "default/b",
            false,
            "",
        ),
        (json!({"maxPods": 1}), draining(), "", true, ""),
        (json!({"maxPods": 1}), json!("Manual"), "", true, ""),
        (
            json!({"podsPerCore": 5}),
            json!("Restart"),
            "",
            false,
            "podsPerCore",
        ),
    ] {
        let case = format!("{kubelet} {terms}");
        offer_all(
            &node,
            json!({"settings": {"kubelet": kubelet}, "terms": terms, "preview": true}),
            false,
        );
        assert!(node.daemon().await.pending.is_none(), "{case}");
        let PoolReport {
            verdict, failure, ..
        } = shown(&node);
        let (verdict, cause) = (verdict.unwrap(), failure.unwrap_or_default().message);
        assert!(
            cause.contains(refusal) && cause.is_empty() == refusal.is_empty(),
            "{case}: {cause}"
        );
        assert_eq!(
            (verdict.drains, verdict.overridden.concat().as_str()),
            (drains, overridden),
            "{case}"
        );
    }
    assert_eq!(
        (
            node.files(),
            node.starts(),
            node.cluster.objects().pods.len()
        ),
        (files, 1, 2)
    );
}

#[tokio::test(start_paused = true)]
async fn a_member_names_what_its_running_kubelet_has_otherwise() {
    let node = FakeNode::joined(AUTOMATIC).await;
    node.configure_registration(
        "{kubeletExtraArgs: [{name: kube-reserved, value: 'cpu=100m,memory=1Gi'}]}",
    );
    let reserved = json!({"cpu": "100m", "memory": "2Gi"});
    offer(
        &node,
        json!({"kubelet": {"maxPods": 60, "kubeReserved": reserved}}),
        true,
    );
    assert_eq!(report(&node).await.overridden, ["kubeReserved.memory"]);
}

#[tokio::test(start_paused = true)]
async fn a_failure_is_on_the_node_before_the_rollback_is_proved() {
    let node = FakeNode::joined(AUTOMATIC).await;
    offer(&node, json!({"kubelet": {"maxPods": 60}}), true);
    node.failing_starts.set(1);
    tokio::select! {
        _ = node.daemon() => panic!("a rollback is watched for 10 s"),
        () = tokio::time::sleep(Duration::from_secs(2)) => assert!(shown(&node).failure.unwrap().is(Reason::RolledBack)),
    }
}

#[tokio::test(start_paused = true)]
async fn a_retry_is_a_new_change() {
    let node = FakeNode::joined(AUTOMATIC).await;
    let settings = json!({"kubelet": {"maxPods": 60}});
    offer(&node, settings.clone(), true);
    node.failing_starts.set(1);
    assert!(report(&node).await.failure.is_some());
    offer_all(&node, json!({"settings": settings, "retry": "1"}), true);
    assert!(report(&node).await.failure.is_none() && node.running_with("maxPods") == 60);
}

#[tokio::test(start_paused = true)]
async fn a_good_change_stands_when_the_node_is_deleted_during_its_proof() {
    let node = FakeNode::joined(AUTOMATIC).await;
    offer(&node, json!({"kubelet": {"maxPods": 60}}), true);
    let (seen, ()) = tokio::join!(node.daemon(), async {
        tokio::time::sleep(Duration::from_secs(3)).await;
        node.cluster.objects().delete_node();
    });
    assert!(node.running_with("maxPods") == 60 && !seen.messages(Reason::NodeDeleted).is_empty());
}

#[tokio::test(start_paused = true)]
async fn new_pressure_is_late_harm_for_as_long_as_the_change_is_offered() {
    let node = FakeNode::joined(AUTOMATIC).await;
    let press = |kind: &str| {
        node.cluster
            .objects()
            .patch_node(&json!({"status": {"conditions": [{"type": kind, "status": "True"}]}}))
    };
    press("DiskPressure");
    offer(&node, json!({"kubelet": {"maxPods": 60}}), true);
    assert_eq!(report(&node).await.failure, None);

    press("MemoryPressure");
    assert!(failure(&node).await.message.ends_with("MemoryPressure"));

    set(&node, json!({"annotations": {OFFER: "{}"}}));
    assert_eq!(report(&node).await.failure, None);
}

#[tokio::test(start_paused = true)]
async fn an_upgrade_waits_for_the_control_plane_the_package_and_the_turn() {
    let node = FakeNode::joined("").await;
    node.hides_processes.set(true);
    node.cluster.run_replica("web", json!({}));
    upgrade(&node, false);
    node.cluster.objects().version = OLD;
    assert!(
        failure(&node)
            .await
            .message
            .contains("beyond the control plane's")
    );
    node.cluster.objects().version = NEW;
    assert!(failure(&node).await.is(Reason::KubeletNotInstalled));
    node.installed.set(NEW);
    assert!(report(&node).await.verdict.unwrap().drains && node.last_version() == OLD);

    node.cluster
        .objects()
        .kubelet_config
        .insert("maxPods".into(), 77.into());
    upgrade(&node, true);
    assert_eq!(report(&node).await.kubelet_version, NEW.parse().ok());
    assert!(node.running_with("maxPods") == 77 && node.cluster.objects().pods.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_kubelet_that_dies_is_tried_once_and_again_only_after_a_retry() {
    let node = FakeNode::joined("").await;
    node.hides_processes.set(true);
    node.installed.set(NEW);
    node.broken.set(NEW);
    upgrade(&node, true);
    for _ in 0..2 {
        assert!(failure(&node).await.is(Reason::RolledBack));
        assert_eq!((node.last_version(), node.starts()), (OLD, 3));
    }
    node.broken.set("");
    offer_all(
        &node,
        json!({"settings": {}, "kubeletVersion": "1.34", "terms": draining(), "retry": "1"}),
        true,
    );
    assert!(report(&node).await.failure.is_none() && node.last_version() == NEW);
}

#[tokio::test(start_paused = true)]
async fn a_drain_stops_when_the_turn_is_withdrawn() {
    let node = FakeNode::joined("").await;
    node.cluster.run_replica("web", json!({}));
    node.cluster.objects().forbids_evictions = true;
    node.installed.set(NEW);
    upgrade(&node, true);
    tokio::join!(node.daemon(), async {
        tokio::time::sleep(Duration::from_secs(5)).await;
        upgrade(&node, false);
        node.cluster.objects().forbids_evictions = false;
    });
    assert!(node.starts() == 1 && node.cluster.objects().pods.len() == 1 && !node.state().cordoned);
}

#[tokio::test(start_paused = true)]
async fn a_member_of_a_deleted_pool_keeps_its_settings_and_follows_the_latency_profile_again() {
    let node = FakeNode::joined(AUTOMATIC).await;
    offer(&node, json!({"kubelet": {"maxPods": 60}}), true);
    node.daemon().await;
    node.cluster.objects().node_config = Some(
        json!({"metadata": {"uid": "u"}, "spec": {"workerLatencyProfile": "MediumUpdateAverageReaction"}}),
    );
    set(
        &node,
        json!({"labels": {TURN: null}, "annotations": {OFFER: "{}"}}),
    );
    assert!(node.daemon().await.pending.is_none());

    set(&node, json!({"annotations": {OFFER: null}}));
    node.automatic_daemon().await;

    assert!(
        node.running_with("nodeStatusUpdateFrequency") == "20s"
            && node.running_with("maxPods") == 60
    );
}
