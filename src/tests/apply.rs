//! An admin's change: what it restarts, what it refuses, and what it undoes.

use std::time::Duration;

use serde_json::json;
use tokio::time::sleep;

use super::fake::FakeNode;
use super::fake::kubelet::{FATAL_FIELD, LATE_LINE, UNKNOWN_FLAG};
use crate::commands::apply::Options;
use crate::error::{Error, Kind};
use crate::model::paths;

#[track_caller]
pub fn assert_error(error: &Error, kind: Kind, parts: &[&str]) {
    assert_eq!(error.kind, kind, "{error}");
    for part in parts {
        assert!(error.message.contains(part), "no {part:?} in: {error}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_setting_restarts_the_kubelet_once_and_a_second_pass_does_nothing() {
    let node = FakeNode::joined("").await;
    node.configure("kubelet: {maxPods: 50}");
    let outcome = node.apply().await.unwrap();
    assert!(outcome.restarted && outcome.unproved.is_empty());
    assert!(outcome.diff.contains("+maxPods: 50"), "{}", outcome.diff);
    assert_eq!(
        (node.starts(), node.running_with("maxPods")),
        (2, json!(50))
    );
    assert_eq!(node.cluster.events(), ["Applied"]);

    let before = node.traces();
    assert!(!node.apply().await.unwrap().changed);
    assert_eq!(node.traces(), before);
}

#[tokio::test(start_paused = true)]
async fn labels_and_a_lost_file_need_no_restart() {
    let node = FakeNode::joined("labels: {old: one}").await;
    let config = node.read(paths::KUBELET_CONFIG);
    node.remove(paths::KUBELET_CONFIG);
    node.configure("labels: {new: two}");
    let outcome = node.apply().await.unwrap();
    assert!(outcome.changed && !outcome.restarted);
    assert_eq!(node.starts(), 1);
    assert_eq!(
        node.cluster.node()["metadata"]["labels"],
        json!({"new": "two"})
    );
    assert!(node.files().env.unwrap().contains("new=two"));
    assert_eq!(node.read(paths::KUBELET_CONFIG), config);
}

#[tokio::test(start_paused = true)]
async fn a_value_that_the_kubelet_refuses_changes_nothing() {
    let node = FakeNode::joined("").await;
    node.configure("labels: {tier: gold}\nkubelet: {maxPods: -1}");
    let before = node.traces();
    assert_error(&node.apply().await.unwrap_err(), Kind::Config, &["maxPods"]);
    assert_eq!(node.traces(), before);
}

#[tokio::test(start_paused = true)]
async fn an_unknown_flag_is_left_out_and_the_rest_is_applied() {
    let node = FakeNode::joined("").await;
    node.configure_registration(&format!(
        "{{kubeletExtraArgs: [{{name: {UNKNOWN_FLAG}, value: a}}, {{name: v, value: '3'}}]}}"
    ));
    node.apply().await.unwrap();
    assert_eq!(node.running().flag("v"), Some("3"));
    assert_eq!(node.running().flag(UNKNOWN_FLAG), None);
    assert!(!node.apply().await.unwrap().changed);
}

#[tokio::test(start_paused = true)]
async fn a_change_that_would_cost_a_pod_needs_a_waiver() {
    let node = FakeNode::joined("").await;
    node.cluster.run_pod("first", json!({}));
    node.cluster.run_pod("second", json!({}));
    node.configure("kubelet: {maxPods: 2}");
    assert!(node.apply().await.unwrap().restarted);

    node.configure("kubelet: {maxPods: 1}");
    let before = node.traces();
    let error = node.apply().await.unwrap_err();
    assert_error(
        &error,
        Kind::Check,
        &["PodLoss", "default/second", "maxPods"],
    );
    assert_eq!(node.traces(), before);

    node.configure_registration("{ignorePreflightErrors: [PodLoss]}");
    node.apply().await.unwrap();
    assert_eq!(node.running_with("maxPods"), 1);
}

#[tokio::test(start_paused = true)]
async fn a_late_death_is_rolled_back_and_the_daemon_does_not_retry_it() {
    let node = FakeNode::joined("").await;
    let files = node.files();
    node.configure(&format!("kubelet: {{{FATAL_FIELD}: true}}"));
    let error = node.apply().await.unwrap_err();
    assert_error(&error, Kind::RolledBack, &[LATE_LINE, "and restarted it"]);
    assert_eq!((node.files(), node.state().journal), (files, None));
    assert_eq!(node.cluster.events(), ["RolledBack"]);

    node.wait(600).await;
    let pending = node.automatic_daemon().await.pending;
    assert!(pending.unwrap().rolled_back);
    assert!(node.starts() == 3 && node.is_running());
}

#[tokio::test(start_paused = true)]
async fn a_rollback_that_fails_too_says_that_the_node_is_down() {
    let node = FakeNode::joined("").await;
    node.configure("kubelet: {maxPods: 50}");
    node.failing_starts.set(2);
    let error = node.apply().await.unwrap_err();
    assert_error(&error, Kind::RolledBack, &["the node is down"]);
}

#[tokio::test(start_paused = true)]
async fn a_healthy_kubelet_that_does_not_reach_the_cluster_is_rolled_back() {
    let node = FakeNode::joined("kubelet: {maxPods: 40}").await;
    node.configure("kubelet: {maxPods: 50}");
    node.cut_off_starts.set(1);
    let error = node.apply().await.unwrap_err();
    assert_error(&error, Kind::RolledBack, &["Lease", "and restarted it"]);
    assert_eq!(node.running_with("maxPods"), 40);
}

#[tokio::test(start_paused = true)]
async fn losing_the_api_server_during_the_proof_undoes_nothing() {
    let node = FakeNode::joined("").await;
    node.configure("kubelet: {maxPods: 50}");
    let (outcome, ()) = tokio::join!(node.apply(), async {
        sleep(Duration::from_secs(3)).await;
        node.cluster.objects().is_down = true;
    });
    assert!(outcome.unwrap().unproved[0].contains("Lease"));
    assert_eq!(
        (node.starts(), node.running_with("maxPods")),
        (2, json!(50))
    );

    node.cluster.objects().is_down = false;
    assert!(node.daemon().await.pending.is_none());
    assert_eq!(node.cluster.events(), ["Applied"]);
}

#[tokio::test(start_paused = true)]
async fn a_control_plane_waits_for_its_api_server_and_gives_up_at_the_limit() {
    for (outage, is_proved) in [(90, true), (900, false)] {
        let node = FakeNode::joined("").await;
        let mut state = node.state();
        let mut applied = state.applied().cloned().unwrap();
        applied.spec.control_plane = true;
        state.phase = crate::state::Phase::Joined(applied);
        state.save(&node.root).unwrap();
        node.configure("kubelet: {maxPods: 50}");
        let (outcome, ()) = tokio::join!(node.apply(), async {
            sleep(Duration::from_secs(3)).await;
            node.cluster.objects().is_down = true;
            sleep(Duration::from_secs(outage)).await;
            node.cluster.objects().is_down = false;
        });
        let unproved = outcome.unwrap().unproved;
        let has_seen_the_lease = !unproved.iter().any(|it| it.contains("Lease"));
        assert_eq!(has_seen_the_lease, is_proved, "{unproved:?}");
        assert_eq!(node.starts(), 2);
    }
}

#[tokio::test(start_paused = true)]
async fn without_the_api_server_only_an_offline_apply_restarts() {
    let node = FakeNode::joined("").await;
    node.configure("kubelet: {maxPods: 50}");
    node.cluster.objects().is_down = true;
    let error = node.apply().await.unwrap_err();
    assert_error(&error, Kind::Cluster, &["not restarted"]);
    assert_eq!(node.starts(), 1);

    let offline = Options {
        offline: true,
        ..Options::default()
    };
    assert!(node.apply_with(offline).await.unwrap().unproved[0].contains("Lease"));
    assert_eq!(node.running_with("maxPods"), 50);
}

#[tokio::test(start_paused = true)]
async fn a_rollback_restarts_the_kubelet_although_the_state_cannot_be_saved() {
    let node = FakeNode::joined("kubelet: {maxPods: 40}").await;
    node.configure("kubelet: {maxPods: 50}");
    node.cut_off_starts.set(1);
    let (outcome, ()) = tokio::join!(node.apply(), async {
        sleep(Duration::from_secs(3)).await;
        // This is in the way of every write beside the state, even for root.
        let temporary = format!("/var/lib/nodereg/.nodereg-tmp-{}", std::process::id());
        std::fs::create_dir(node.root.of(temporary)).unwrap();
    });
    assert!(outcome.unwrap_err().message.contains("state.json"));
    assert_eq!(node.running_with("maxPods"), 40);
}

#[tokio::test(start_paused = true)]
async fn a_write_counts_as_a_change_although_the_cluster_cannot_be_told() {
    let node = FakeNode::joined("").await;
    node.remove(paths::ENV_FILE);
    node.cluster.objects().is_down = true;
    let outcome = node
        .run(node.plan(Options::default()).await.unwrap())
        .await
        .outcome;
    assert!(outcome.changed && node.read(paths::ENV_FILE).is_some());
    assert_error(&outcome.failure.unwrap(), Kind::Cluster, &["in place"]);
}
