//! `join`, on a host that has a credential.

use serde_json::json;

use super::fake::kubelet::LATE_LINE;
use super::fake::{FakeNode, killed_after};
use crate::error::Kind;
use crate::model::spec::Files;

fn tainted_host() -> FakeNode {
    let node = FakeNode::blank();
    node.configure("labels: {tier: gold}\nannotations: {owner: ops}\nkubelet: {maxPods: 50}");
    node.configure_registration("{taints: [{key: gpu, effect: NoSchedule}]}");
    node
}

#[track_caller]
fn assert_joined(node: &FakeNode) {
    let (registered, state) = (node.cluster.node(), node.state());
    let taints = json!([{"key": "gpu", "effect": "NoSchedule"}]);
    assert_eq!(registered["spec"]["taints"], taints);
    assert_eq!(registered["metadata"]["labels"]["tier"], "gold");
    assert_eq!(registered["metadata"]["annotations"]["owner"], "ops");
    assert_eq!(node.running_with("maxPods"), 50);
    assert_eq!(registered["metadata"]["uid"], json!(state.node_uid));
    assert_eq!(state.applied().unwrap().files, node.files());
    assert_eq!(state.journal, None);
}

#[tokio::test(start_paused = true)]
async fn a_first_join_registers_the_node_and_a_second_does_nothing() {
    let node = tainted_host();
    let first = node.join().await.unwrap();
    assert!(first.changed && first.restarted);
    assert_eq!(node.starts(), 1);
    assert_joined(&node);

    let before = node.traces();
    assert!(!node.join().await.unwrap().changed);
    assert_eq!(node.traces(), before);
}

#[tokio::test(start_paused = true)]
async fn a_first_join_that_kills_the_kubelet_leaves_no_files_and_can_be_repeated() {
    let node = tainted_host();
    node.failing_starts.set(1);
    let error = node.join().await.unwrap_err();
    assert_eq!(error.kind, Kind::RolledBack);
    assert!(error.message.contains(LATE_LINE), "{error}");
    assert_eq!(node.files(), Files::default());
    node.wait(60).await;
    assert!(!node.state().is_joined() && !node.is_running());

    node.join().await.unwrap();
    assert_joined(&node);
}

#[tokio::test(start_paused = true)]
async fn a_join_that_is_killed_at_any_write_is_finished_by_the_next() {
    for writes in 0.. {
        let node = tainted_host();
        if let Some(outcome) = killed_after(writes, node.join()).await {
            outcome.unwrap();
            return assert!(writes > 5, "a join makes only {writes} writes");
        }
        node.join().await.unwrap();
        assert_joined(&node);
    }
}

#[tokio::test(start_paused = true)]
async fn only_a_join_brings_a_deleted_node_back() {
    let node = tainted_host();
    node.join().await.unwrap();
    node.cluster.objects().node = None;
    node.configure("labels: {tier: gold}\nannotations: {owner: ops}\nkubelet: {maxPods: 50, podPidsLimit: 999}");
    assert!(node.apply().await.unwrap_err().message.contains("deleted"));
    assert!(node.automatic_daemon().await.held().contains("deleted"));
    assert_eq!((node.starts(), node.cluster.node()), (1, json!(null)));

    node.join().await.unwrap();
    assert_joined(&node);
}
