//! A change that is cut short: by a kill, or by an admin who stops or restarts the kubelet.

use std::time::Duration;

use serde_json::json;
use tokio::time::{Instant, sleep, timeout};

use super::fake::kubelet::{CHECKPOINT, FATAL_FIELD};
use super::fake::{FakeNode, killed_after};
use crate::error::Kind;
use crate::model::paths;
use crate::model::spec::{Files, KubeletFile};
use crate::pass::SUSTAINED;

const MID_PROOF: Duration = Duration::from_secs(3);

async fn node_with_a_pending_change() -> FakeNode {
    let node = FakeNode::joined("kubelet: {maxPods: 40}").await;
    node.configure("kubelet: {maxPods: 50}");
    node
}

#[tokio::test(start_paused = true)]
async fn a_kill_at_any_write_leaves_all_of_a_change_or_none_after_the_next_pass() {
    for writes in 0.. {
        let node = node_with_a_pending_change().await;
        node.configure_registration("{kubeletExtraArgs: [{name: v, value: '3'}]}");
        if let Some(outcome) = killed_after(writes, node.apply()).await {
            outcome.unwrap();
            return assert!(writes > 3, "a change makes only {writes} writes");
        }
        node.wait(2).await;
        node.daemon().await;
        let (state, has_flag) = (node.state(), node.running().flag("v").is_some());
        assert_eq!(state.journal, None);
        assert_eq!(state.files(), node.files());
        assert_eq!(node.config_on_disk(), node.running().config);
        assert_eq!(node.running_with("maxPods"), if has_flag { 50 } else { 40 });
    }
}

#[tokio::test(start_paused = true)]
async fn a_good_change_that_was_killed_in_its_proof_is_finished_without_a_restart() {
    let node = node_with_a_pending_change().await;
    timeout(MID_PROOF, node.apply()).await.unwrap_err();
    assert!(node.daemon().await.pending.is_none());
    assert_eq!(
        (node.starts(), node.running_with("maxPods")),
        (2, json!(50))
    );
    assert_eq!(node.state().journal, None);
}

#[tokio::test(start_paused = true)]
async fn a_latency_profile_that_the_daemon_finishes_is_announced() {
    let node = FakeNode::joined("").await;
    node.configure("latencyProfile: Medium");
    timeout(MID_PROOF, node.apply()).await.unwrap_err();
    let is_announced = || {
        let events = node.cluster.events();
        events.iter().any(|it| it == "LatencyProfileApplied")
    };
    assert!(!is_announced());
    node.daemon().await;
    assert!(is_announced());
}

#[tokio::test(start_paused = true)]
async fn stale_checkpoints_are_cleared_only_once_however_the_next_change_ends() {
    for is_fatal in [false, true] {
        let node = node_with_a_pending_change().await;
        let mut state = node.state();
        state.stale_checkpoints = true;
        state.save(&node.root).unwrap();
        node.write(CHECKPOINT, "stale");
        if is_fatal {
            node.configure(&format!("kubelet: {{{FATAL_FIELD}: true}}"));
            assert_eq!(node.apply().await.unwrap_err().kind, Kind::RolledBack);
        } else {
            timeout(MID_PROOF, node.apply()).await.unwrap_err();
            node.daemon().await;
        }
        assert_eq!(node.read(CHECKPOINT), None);

        node.write(CHECKPOINT, "in use");
        node.restart().await;

        assert_eq!(node.read(CHECKPOINT).as_deref(), Some("in use"));
    }
}

#[tokio::test(start_paused = true)]
async fn the_guard_undoes_a_fatal_change_whose_maker_was_killed() {
    let node = FakeNode::joined("").await;
    let files = node.files();
    node.configure(&format!("kubelet: {{{FATAL_FIELD}: true}}"));
    timeout(Duration::from_millis(100), node.apply())
        .await
        .unwrap_err();
    assert_eq!(node.running_with(FATAL_FIELD), true);
    node.wait(60).await;
    assert!(node.is_running());
    assert_eq!((node.files(), node.state().journal), (files, None));
}

#[tokio::test(start_paused = true)]
async fn three_interruptions_count_as_a_rollback() {
    let node = node_with_a_pending_change().await;
    for _ in 0..3 {
        assert_eq!(node.state().last_rollback, None);
        timeout(MID_PROOF, node.automatic_daemon())
            .await
            .unwrap_err();
        // The change has taken the machine down, and it boots again.
        node.restart().await;
        node.wait(60).await;
        assert_eq!(node.running_with("maxPods"), 40);
    }
    let starts = node.starts();
    let pending = node.automatic_daemon().await.pending;
    assert!(pending.unwrap().rolled_back);
    assert_eq!(node.starts(), starts);
    let reason = node.state().last_rollback.unwrap().reason;
    assert!(reason.contains("interrupted 3 times"), "{reason}");

    node.apply().await.unwrap();
    assert_eq!(node.running_with("maxPods"), 50);
}

#[tokio::test(start_paused = true)]
async fn a_stop_during_the_proof_is_not_blamed_on_the_change_and_stands() {
    let node = node_with_a_pending_change().await;
    let files = node.files();
    let (outcome, ()) = tokio::join!(node.apply(), async {
        sleep(MID_PROOF).await;
        node.stop();
    });
    let error = outcome.unwrap_err();
    assert_eq!(error.kind, Kind::Other);
    assert!(error.message.contains("someone stopped"), "{error}");
    assert!(node.starts() == 2 && !node.is_running());
    let state = node.state();
    assert_eq!(
        (node.files(), state.journal, state.last_rollback),
        (files, None, None)
    );
}

#[tokio::test(start_paused = true)]
async fn a_restart_during_the_proof_begins_the_proof_again() {
    let node = node_with_a_pending_change().await;
    let start = Instant::now();
    let (outcome, ()) = tokio::join!(node.apply(), async {
        sleep(MID_PROOF).await;
        node.restart().await;
    });
    assert!(outcome.unwrap().unproved.is_empty());
    assert!(start.elapsed() >= MID_PROOF + SUSTAINED);
    assert_eq!(
        (node.starts(), node.running_with("maxPods")),
        (3, json!(50))
    );
    assert_eq!(node.state().last_rollback, None);
}

#[tokio::test(start_paused = true)]
async fn a_reset_during_the_proof_brings_no_file_back() {
    let node = node_with_a_pending_change().await;
    let (outcome, ()) = tokio::join!(node.apply(), async {
        sleep(MID_PROOF).await;
        node.stop();
        sleep(Duration::from_millis(300)).await;
        node.remove(paths::MEMBER_MARKER);
        for file in KubeletFile::ALL {
            node.remove(file.path());
        }
    });
    assert!(outcome.unwrap_err().message.contains("was reset"));
    assert_eq!(node.files(), Files::default());
    assert!(!node.is_running());
}

#[tokio::test(start_paused = true)]
async fn a_killed_write_of_labels_is_finished_and_a_file_that_was_mended_meanwhile_stays() {
    for writes in 0.. {
        let node = FakeNode::joined("").await;
        let config = node.files().config.unwrap();
        node.edit_by_hand(&json!({"maxPods": 7}));
        node.configure("labels: {tier: gold}");
        node.wait(2).await;
        if killed_after(writes, node.daemon()).await.is_some() {
            return assert!(writes > 2, "it makes only {writes} writes");
        }
        node.write(paths::KUBELET_CONFIG, &config);
        node.restart().await;
        assert_eq!(node.state().files(), node.files(), "{writes}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_change_that_was_killed_before_its_restart_leaves_none_pending() {
    for writes in 0.. {
        let node = node_with_a_pending_change().await;
        if killed_after(writes, node.apply()).await.is_some() || node.starts() > 1 {
            return assert!(writes > 1, "it restarts after only {writes} writes");
        }
        node.configure("kubelet: {maxPods: 40}");
        assert!(!node.apply().await.unwrap().restarted, "{writes}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_killed_change_is_undone_after_an_edit_and_the_checkpoints_stay() {
    let node = node_with_a_pending_change().await;
    let checkpoint = "/var/lib/kubelet/cpu_manager_state";
    node.write(checkpoint, r#"{"policyName": "none"}"#);
    timeout(MID_PROOF, node.apply()).await.unwrap_err();
    let env = node.files().env.unwrap().replace("=\"", "=\"--v=3 ");
    node.write(paths::ENV_FILE, &env);
    node.daemon().await;
    node.restart().await;
    assert_eq!(node.running_with("maxPods"), 40);
    assert!(node.read(checkpoint).is_some());
}
