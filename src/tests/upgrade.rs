//! What `kubeadm upgrade` writes is a change like any other.

use std::time::Duration;

use serde_json::json;
use tokio::time::timeout;

use super::fake::kubelet::{FATAL_FIELD, LATE_LINE};
use super::fake::{FakeNode, killed_after};

const OWN_SETTING: &str = "kubelet: {podPidsLimit: 999}";

#[track_caller]
fn assert_runs_with(node: &FakeNode, max_pods: Option<u32>) {
    assert_eq!(node.running_with("maxPods"), json!(max_pods));
    assert_eq!(node.running_with("podPidsLimit"), 999);
}

#[tokio::test(start_paused = true)]
async fn a_good_upgrade_becomes_the_base_and_shows_a_pending_restart() {
    let node = FakeNode::joined(OWN_SETTING).await;
    node.kubeadm_upgrade(&json!({"maxPods": 70}));
    node.wait(2).await;
    assert!(node.daemon().await.pending.is_some());
    assert_runs_with(&node, None);
    assert_eq!(node.cluster.events(), ["Rebased"]);

    node.restart().await;
    node.wait(60).await;
    assert_runs_with(&node, Some(70));
    let seen = node.daemon().await;
    assert!(seen.pending.is_none() && seen.problems.is_empty());
    assert_eq!(node.state().fallback, None);
}

#[tokio::test(start_paused = true)]
async fn the_guard_takes_an_upgrade_in_with_or_without_the_lock() {
    for is_locked in [false, true] {
        let node = FakeNode::joined(OWN_SETTING).await;
        node.kubeadm_upgrade(&json!({"maxPods": 70}));
        let lock = is_locked.then(|| node.lock());
        node.restart().await;
        assert_runs_with(&node, Some(70));

        drop(lock);
        node.wait(60).await;
        let seen = node.daemon().await;
        assert!(seen.pending.is_none() && seen.drift.is_empty());
        assert_eq!(node.state().base.config["maxPods"], 70);
        assert_eq!(node.state().base.config["podPidsLimit"], json!(null));
    }
}

#[tokio::test(start_paused = true)]
async fn an_upgrade_survives_a_kill_at_any_write() {
    for writes in 0.. {
        let node = FakeNode::joined(OWN_SETTING).await;
        node.kubeadm_upgrade(&json!({"maxPods": 70}));
        node.wait(2).await;
        if killed_after(writes, node.daemon()).await.is_some() {
            return assert!(writes > 2, "taking it in makes only {writes} writes");
        }
        node.restart().await;
        assert_runs_with(&node, Some(70));
    }
}

#[tokio::test(start_paused = true)]
async fn an_upgrade_after_an_interrupted_change_is_not_lost() {
    let node = FakeNode::joined("").await;
    node.configure(OWN_SETTING);
    timeout(Duration::from_secs(3), node.apply())
        .await
        .unwrap_err();
    node.kubeadm_upgrade(&json!({"maxPods": 70}));
    node.apply().await.unwrap();
    assert_runs_with(&node, Some(70));
}

#[tokio::test(start_paused = true)]
async fn an_upgrade_that_the_kubelet_refuses_leaves_the_files_that_worked() {
    let node = FakeNode::joined(OWN_SETTING).await;
    let files = node.files();
    node.kubeadm_upgrade(&json!({"maxPods": -1}));
    let problems = node.status().await.problems;
    assert!(problems[0].blocks() && problems[0].message.contains("maxPods"));

    node.restart().await;
    node.wait(60).await;
    assert_runs_with(&node, None);
    node.automatic_daemon().await;
    assert_eq!((node.starts(), node.files()), (2, files));
    assert!(node.cluster.events().contains(&"RolledBack".to_owned()));
}

#[tokio::test(start_paused = true)]
async fn an_upgrade_that_would_cost_a_pod_is_not_left_for_the_next_restart() {
    let node = FakeNode::joined(OWN_SETTING).await;
    node.cluster.run_pod("first", json!({}));
    node.cluster.run_pod("second", json!({}));
    node.kubeadm_upgrade(&json!({"maxPods": 1}));
    node.wait(2).await;
    node.automatic_daemon().await;
    node.restart().await;
    assert_runs_with(&node, None);
}

#[tokio::test(start_paused = true)]
async fn the_guard_falls_back_when_the_kubelet_dies_late_on_an_upgrade() {
    for daemon_comes_first in [false, true] {
        let node = FakeNode::joined(OWN_SETTING).await;
        let files = node.files();
        node.kubeadm_upgrade(&json!({FATAL_FIELD: true}));
        node.wait(2).await;
        if daemon_comes_first {
            node.daemon().await;
        }
        node.restart().await;
        assert_eq!(node.running_with(FATAL_FIELD), true);

        node.wait(60).await;
        assert_runs_with(&node, None);
        assert!(
            node.state()
                .last_rollback
                .unwrap()
                .reason
                .contains(LATE_LINE)
        );
        let pending = node.automatic_daemon().await.pending;
        assert!(pending.unwrap().rolled_back);
        assert_eq!((node.starts(), node.files()), (3, files));
    }
}

#[tokio::test(start_paused = true)]
async fn the_daemon_rolls_a_fatal_upgrade_back_to_the_files_from_before_it() {
    let node = FakeNode::joined(OWN_SETTING).await;
    let files = node.files();
    node.kubeadm_upgrade(&json!({FATAL_FIELD: true}));
    node.wait(2).await;
    assert!(node.automatic_daemon().await.pending.unwrap().rolled_back);
    node.wait(60).await;
    node.automatic_daemon().await;
    assert_runs_with(&node, None);
    assert_eq!((node.starts(), node.files()), (3, files));
}

#[tokio::test(start_paused = true)]
async fn an_exit_for_lack_of_a_runtime_is_not_blamed_on_an_upgrade() {
    for outage in [5, 25] {
        let node = FakeNode::joined(OWN_SETTING).await;
        node.kubeadm_upgrade(&json!({"maxPods": 70}));
        node.has_runtime.set(false);
        node.restart().await;
        node.wait(outage).await;
        node.has_runtime.set(true);
        node.wait(60).await;
        assert_runs_with(&node, Some(70));
    }
}

#[tokio::test(start_paused = true)]
async fn neither_an_admins_restart_nor_a_much_later_exit_is_blamed_on_an_upgrade() {
    for (pause, exits) in [(5, 0), (180, 1)] {
        let node = FakeNode::joined(OWN_SETTING).await;
        node.kubeadm_upgrade(&json!({"maxPods": 70}));
        node.restart().await;
        node.wait(pause).await;
        node.failing_starts.set(exits);
        node.restart().await;
        node.wait(60).await;
        assert_runs_with(&node, Some(70));
    }
}

#[tokio::test(start_paused = true)]
async fn the_daemon_waits_for_kubeadm_and_the_cluster_and_then_follows_the_new_flags() {
    let node = FakeNode::blank();
    node.cluster.objects().version = super::fake::kubelet::OLD;
    node.join().await.unwrap();
    node.kubeadm_upgrade(&json!({}));
    node.write(crate::model::paths::ENV_FILE, "KUBELET_KUBEADM_ARGS=\"\"\n");
    for (pause, has_heard, waits) in [(0, true, true), (2, false, true), (0, true, false)] {
        node.wait(pause).await;
        let mut daemon = node.start_daemon();
        daemon.has_heard_from_the_cluster = has_heard;
        daemon.round().await;
        assert_eq!(node.state().base.conventions.socket_in_flag, waits);
    }
}

#[tokio::test(start_paused = true)]
async fn the_pause_flag_that_kubeadm_removes_in_its_last_phase_is_no_drift() {
    let node = FakeNode::joined("").await;
    node.kubeadm_upgrade(&json!({}));
    node.wait(60).await;
    node.daemon().await;

    let mut flags = node.files().flags();
    let count = flags.len();
    flags.retain(|flag| flag.name != crate::model::flag::PAUSE_IMAGE);
    assert_eq!(flags.len(), count - 1);
    let env = node.files().with_flags(&flags).env.unwrap();
    node.write(crate::model::paths::ENV_FILE, &env);
    node.wait(60).await;
    assert_eq!(node.daemon().await.drift, [""; 0]);
}
