//! Drains, and upgrades of the kubelet.

use std::time::Duration;

use serde_json::json;

use super::apply::assert_error;
use super::fake::kubelet::{CHECKPOINT, FATAL_FIELD, NEW, OLD, RETIRED_GATE};
use super::fake::{FakeNode, killed_after};
use crate::api::Reason;
use crate::commands::apply::Options;
use crate::error::{Kind, Result};
use crate::model::paths;
use crate::pass::{Drain, Eviction, Outcome};

fn draining(delete_emptydir_data: bool) -> Options {
    let timeout = Duration::from_mins(1);
    Options {
        drain: Drain::IfNeeded(Eviction {
            timeout,
            delete_emptydir_data,
        }),
        ..Options::default()
    }
}

/// It runs a replica on the old kubelet, with a gate that the installed one has dropped.
async fn before_an_upgrade() -> FakeNode {
    let node = FakeNode::joined(&format!(
        "kubelet: {{featureGates: {{{RETIRED_GATE}: true}}}}"
    ))
    .await;
    node.write(CHECKPOINT, "old");
    node.cluster.run_replica("web", json!({}));
    node.installed.set(NEW);
    node
}

fn is_cordoned(node: &FakeNode) -> bool {
    node.cluster.node()["spec"]["unschedulable"] == true
}

fn pods(node: &FakeNode) -> usize {
    node.cluster.objects().pods.len()
}

#[tokio::test(start_paused = true)]
async fn only_a_change_that_needs_it_drains() {
    let node = FakeNode::joined("").await;
    node.cluster.run_replica("web", json!({}));
    for (setting, left) in [
        ("maxPods: 50", 1),
        ("kubeReserved: {cpu: '1'}, cpuManagerPolicy: static", 0),
    ] {
        node.configure(&format!("kubelet: {{{setting}}}"));
        let preview = node
            .plan(Options {
                dry_run: true,
                ..draining(false)
            })
            .await
            .unwrap();
        assert_eq!(
            node.run(preview).await.drain,
            (left == 0).then(|| vec!["default/web".to_owned()])
        );
        assert_eq!(pods(&node), 1);
        assert!(node.apply_with(draining(false)).await.unwrap().restarted);
        assert!(pods(&node) == left && !is_cordoned(&node) && !node.state().cordoned);
    }
}

#[tokio::test(start_paused = true)]
async fn a_predicted_loss_is_drained_for_unless_the_pod_would_stay() {
    for (kind, succeeds) in [("ReplicaSet", true), ("DaemonSet", false)] {
        let node = FakeNode::joined("kubelet: {allowedUnsafeSysctls: [net.*]}").await;
        node.cluster.run_replica(
            "web",
            json!({"securityContext": {"sysctls": [{"name": "net.core.somaxconn"}]}}),
        );
        node.cluster.objects().pods[0]["metadata"]["ownerReferences"][0]["kind"] = kind.into();
        node.configure("");
        assert_eq!(node.apply_with(draining(false)).await.is_ok(), succeeds);
        assert_eq!(pods(&node) == 0, succeeds);
    }
}

#[tokio::test(start_paused = true)]
async fn a_bare_pod_data_or_skew_refuses_the_drain_before_the_cordon() {
    let node = before_an_upgrade().await;
    let refused = async |options, words: &str| {
        assert_error(
            &node.apply_with(options).await.unwrap_err(),
            Kind::Check,
            &[words],
        );
        assert_eq!(
            (node.starts(), is_cordoned(&node), node.state().cordoned),
            (1, false, false)
        );
    };
    node.cluster.objects().version = OLD;
    refused(draining(false), "a newer minor than").await;
    refused(draining(false), "fix: upgrade every control plane").await;
    node.cluster.objects().version = "1.39.0";
    refused(draining(false), "fix: install a kubelet from 1.36 to 1.39").await;
    node.cluster.objects().version = NEW;
    node.configure_registration("{ignorePreflightErrors: [all]}");
    node.cluster.run_pod("bare", json!({}));
    refused(draining(true), "replace these pods: default/bare").await;
    node.cluster.objects().pods.clear();
    node.cluster
        .run_replica("web", json!({"volumes": [{"emptyDir": {}}]}));
    refused(draining(false), "emptyDir: default/web").await;
    node.apply_with(draining(true)).await.unwrap();

    let node = before_an_upgrade().await;
    node.stop();
    node.configure("kubelet: {maxPods: 50}");
    assert_error(
        &node.apply_with(draining(false)).await.unwrap_err(),
        Kind::Check,
        &["the kubelet is down"],
    );
    assert!(pods(&node) == 1 && !is_cordoned(&node));
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_ignores_the_cordon_ends_the_drain() {
    let node = before_an_upgrade().await;
    let outcome = upgrade_around(&node, async || {
        node.cluster.objects().pods[0]["metadata"]["uid"] = "replacement".into();
    })
    .await;
    assert_error(
        &outcome.unwrap_err(),
        Kind::Check,
        &["in spite of the cordon"],
    );
    assert!(!is_cordoned(&node) && node.read(paths::KEPT_DROP_IN).is_none());
}

/// Upgrades with a drain that a budget holds up until `meanwhile` has happened.
async fn upgrade_around(node: &FakeNode, meanwhile: impl AsyncFnOnce()) -> Result<Outcome> {
    node.cluster.objects().forbids_evictions = true;
    let (outcome, ()) = tokio::join!(node.apply_with(draining(false)), async {
        tokio::time::sleep(Duration::from_secs(10)).await;
        meanwhile().await;
        node.cluster.objects().forbids_evictions = false;
    });
    outcome
}

#[tokio::test(start_paused = true)]
async fn a_kubelet_that_is_edited_replaced_or_restarted_during_the_drain_is_left_alone() {
    for meddling in ["edited", "replaced", "restarted"] {
        let node = before_an_upgrade().await;
        let outcome = upgrade_around(&node, async || match meddling {
            "edited" => node.write(paths::ENV_FILE, "KUBELET_KUBEADM_ARGS=--v=9\n"),
            "replaced" => node.installed.set("1.34.2"),
            _ => node.restart().await,
        });
        let error = outcome.await.unwrap_err();
        assert_error(&error, Kind::Other, &["during the drain"]);
        assert_eq!(node.last_version(), OLD, "{meddling}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_the_drain_has_made_unready_is_not_blamed_on_the_new_kubelet() {
    let node = before_an_upgrade().await;
    node.cluster.run_replica("web", json!({}));
    let stays = json!({"name": "agent", "uid": "agent", "ownerReferences": [
        {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "d", "uid": "d", "controller": true}]});
    json_patch::merge(&mut node.cluster.objects().pods[0]["metadata"], &stays);
    let outcome = upgrade_around(&node, async || {
        node.cluster.objects().pods[0]["status"]["conditions"] = json!([]);
    });
    assert!(outcome.await.unwrap().restarted && node.last_version() == NEW);
}

#[tokio::test(start_paused = true)]
async fn a_blocked_drain_changes_nothing_and_lifts_its_cordon() {
    let node = before_an_upgrade().await;
    let files = node.files();
    node.cluster.objects().forbids_evictions = true;
    let error = node.apply_with(draining(false)).await.unwrap_err();
    assert_error(&error, Kind::Check, &["within 60s", "default/web"]);
    assert_eq!(
        (node.files(), node.starts(), is_cordoned(&node)),
        (files, 1, false)
    );
}

#[tokio::test(start_paused = true)]
async fn a_node_that_stays_down_stays_cordoned_until_it_is_healthy() {
    let node = FakeNode::joined("").await;
    node.configure(&format!("kubelet: {{cgroupRoot: /a, {FATAL_FIELD}: true}}"));
    node.failing_starts.set(2);
    let applied = node.run(node.plan(draining(false)).await.unwrap()).await;
    assert!(
        is_cordoned(&node)
            && applied
                .problems
                .iter()
                .any(|it| it.name == Reason::Cordoned)
    );
    node.daemon().await;
    assert!(is_cordoned(&node) && !node.status().await.messages(Reason::Cordoned).is_empty());
    node.wait(60).await;
    node.daemon().await;
    assert!(!is_cordoned(&node) && !node.state().cordoned);
}

#[tokio::test(start_paused = true)]
async fn an_installed_kubelet_is_pending_and_a_patch_version_needs_no_drain() {
    let node = FakeNode::joined("").await;
    node.cluster.run_replica("web", json!({}));
    node.installed.set("1.33.5");
    assert!(
        node.status()
            .await
            .pending
            .unwrap()
            .diff
            .contains("-v1.33.4\n+v1.33.5")
    );
    assert!(
        node.automatic_daemon()
            .await
            .held()
            .contains("nobody has asked")
    );
    node.apply_with(draining(false)).await.unwrap();
    assert_eq!((node.last_version(), pods(&node)), ("1.33.5", 1));
    assert!(node.status().await.pending.is_none() && node.read(paths::KEPT_KUBELET).is_none());
}

#[tokio::test(start_paused = true)]
async fn a_kubelet_that_fails_gives_way_to_the_last_one_with_its_files_and_checkpoints() {
    let node = before_an_upgrade().await;
    let files = node.files();
    node.hides_processes.set(true);
    assert!(node.daemon().await.pending.is_some());
    node.hides_processes.set(false);
    node.broken.set(NEW);
    for _ in 0..2 {
        let error = node.apply_with(draining(false)).await.unwrap_err();
        assert_error(
            &error,
            Kind::RolledBack,
            &["the last proved kubelet runs again"],
        );
        node.reboot().await;
        node.wait(60).await;
        assert!(node.daemon().await.messages(Reason::KeptKubelet)[0].contains(NEW));
        assert!(node.is_running() && !is_cordoned(&node));
        assert_eq!(
            (node.last_version(), &node.files(), node.read(CHECKPOINT)),
            (OLD, &files, Some("old".into()))
        );
    }
    node.broken.set("");
    node.apply_with(draining(false)).await.unwrap();
    assert_eq!(
        (
            node.last_version(),
            node.read(paths::KEPT_KUBELET),
            node.read(paths::KEPT_DROP_IN)
        ),
        (NEW, None, None)
    );
}

#[tokio::test(start_paused = true)]
async fn a_kill_at_any_write_of_an_upgrade_leaves_a_running_kubelet_and_no_unknown_cordon() {
    for (broken, reboots) in [("", false), ("", true), (NEW, false), (NEW, true)] {
        for writes in 0.. {
            let node = before_an_upgrade().await;
            node.broken.set(broken);
            if killed_after(writes, node.apply_with(draining(false)))
                .await
                .is_some()
            {
                assert!(writes > 6);
                break;
            }
            let case = format!("{broken} {reboots} {writes}");
            assert!(node.state().cordoned || !is_cordoned(&node), "{case}");
            // Before the upgrade has begun, a reboot starts the installed kubelet as it would without nodereg.
            if reboots && (node.state().cordoned || node.starts() > 1) {
                node.reboot().await;
            }
            node.wait(60).await;
            node.daemon().await;
            assert_eq!(
                (node.is_running(), is_cordoned(&node)),
                (true, false),
                "{case}"
            );
            assert_ne!(node.last_version(), broken, "{case}");

            node.broken.set("");
            node.apply_with(draining(false)).await.unwrap();
            assert_eq!(
                (node.last_version(), node.status().await.pending.is_none()),
                (NEW, true),
                "{case}"
            );
        }
    }
}
