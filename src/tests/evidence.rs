//! What may meet running pods, and what the proof sees of them.

use std::time::Duration;

use serde_json::json;
use tokio::time::sleep;

use super::apply::assert_error;
use super::fake::FakeNode;
use crate::api::Reason;
use crate::commands::apply::Options;
use crate::error::{Kind, Result};
use crate::pass::Outcome;

const CANARY: &str = "/etc/kubernetes/manifests/nodereg-canary.yaml";

fn offline() -> Options {
    Options {
        offline: true,
        ..Options::default()
    }
}

async fn with_a_pod(agent: &str) -> FakeNode {
    let node = FakeNode::joined(agent).await;
    node.cluster.run_pod("web", json!({}));
    node
}

async fn apply_while(node: &FakeNode, options: Options, event: impl FnOnce()) -> Result<Outcome> {
    let later = async {
        sleep(Duration::from_secs(3)).await;
        event();
    };
    tokio::join!(node.apply_with(options), later).0
}

#[tokio::test(start_paused = true)]
async fn what_needs_a_drain_is_refused_under_a_pod_even_offline_and_passes_without_one() {
    let node = with_a_pod("").await;
    node.configure("kubelet: {cgroupRoot: /other}");
    for options in [Options::default(), offline()] {
        let error = node.apply_with(options).await.unwrap_err();
        assert_error(
            &error,
            Kind::Check,
            &["cgroupRoot needs a drain", "default/web"],
        );
    }
    assert!(node.automatic_daemon().await.held().contains("cgroupRoot"));
    assert_eq!(node.starts(), 1);

    let owner = json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "d", "uid": "d", "controller": true});
    node.cluster.objects().pods[0]["metadata"]["ownerReferences"] = json!([owner]);
    assert!(node.apply().await.unwrap().restarted);
}

#[tokio::test(start_paused = true)]
async fn an_unrelated_change_does_not_start_a_new_minor_version_under_a_pod() {
    let node = with_a_pod("").await;
    node.installed.set(super::fake::kubelet::NEW);
    node.configure("kubelet: {maxPods: 50}");
    assert_error(
        &node.apply().await.unwrap_err(),
        Kind::Check,
        &["the kubelet from", "needs a drain"],
    );
}

#[tokio::test(start_paused = true)]
async fn a_container_that_is_killed_undoes_the_change_also_offline() {
    for options in [Options::default(), offline()] {
        let node = with_a_pod("kubelet: {maxPods: 40}").await;
        node.configure("kubelet: {maxPods: 50}");
        let error = apply_while(&node, options, || node.container_restarts.set(1))
            .await
            .unwrap_err();
        assert_error(&error, Kind::RolledBack, &["main of default/web"]);
        assert_eq!(node.running_with("maxPods"), 40);
    }
}

#[tokio::test(start_paused = true)]
async fn a_deleted_pod_undoes_nothing_unless_the_kubelet_had_rejected_it() {
    for status in [
        json!({"phase": "Running"}),
        json!({"phase": "Failed", "reason": "Unforeseen"}),
    ] {
        let node = with_a_pod("").await;
        node.configure("kubelet: {maxPods: 50}");
        let delete = || {
            let mut objects = node.cluster.objects();
            let mut pod = objects.pods.remove(0);
            pod["status"] = status.clone();
            objects.deleted_pods.push(pod);
        };
        match apply_while(&node, Options::default(), delete).await {
            Ok(outcome) => assert!(status["phase"] == "Running" && outcome.unproved.is_empty()),
            Err(error) => assert_error(&error, Kind::RolledBack, &["default/web (Unforeseen)"]),
        }
        assert_eq!(
            node.running_with("maxPods") == 50,
            status["phase"] == "Running"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_stays_unready_undoes_the_change() {
    let node = with_a_pod("").await;
    node.configure("kubelet: {maxPods: 50}");
    let fail = || node.cluster.objects().pods[0]["status"]["conditions"] = json!([]);
    let error = apply_while(&node, Options::default(), fail)
        .await
        .unwrap_err();
    assert_error(&error, Kind::RolledBack, &["no longer Ready: default/web"]);
}

#[tokio::test(start_paused = true)]
async fn a_waiver_gives_up_the_predicted_pods_and_no_others() {
    let node = with_a_pod("kubelet: {allowedUnsafeSysctls: [net.core.somaxconn]}").await;
    let sysctls = json!([{"name": "net.core.somaxconn", "value": "1024"}]);
    node.cluster
        .run_pod("tuned", json!({"securityContext": {"sysctls": sysctls}}));
    node.configure("");
    assert_error(
        &node.apply().await.unwrap_err(),
        Kind::Check,
        &["default/tuned"],
    );

    node.configure_registration("{ignorePreflightErrors: [PodLoss]}");
    let error = apply_while(&node, Options::default(), || node.container_restarts.set(1))
        .await
        .unwrap_err();
    assert_error(&error, Kind::RolledBack, &["default/web"]);
    assert!(!error.message.contains("tuned"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn a_kubelet_that_starts_no_pod_is_rolled_back_unless_it_started_none_before() {
    let node = FakeNode::joined("").await;
    node.configure("kubelet: {podPidsLimit: 2}");
    assert_error(
        &node.apply().await.unwrap_err(),
        Kind::RolledBack,
        &["starts no new pod"],
    );
    assert_eq!(node.read(CANARY), None);

    node.configure("kubelet: {podPidsLimit: 2}\nrestart: {canary: false}");
    assert_eq!(
        node.apply().await.unwrap().unproved,
        ["a new pod starts (restart.canary is false)"]
    );
    node.configure("kubelet: {podPidsLimit: 2, maxPods: 50}");
    assert!(node.apply().await.unwrap().unproved[0].contains("before the change either"));
}

#[tokio::test(start_paused = true)]
async fn the_canary_takes_no_last_place_and_is_removed_after_a_crash() {
    let node = with_a_pod("").await;
    node.configure("kubelet: {maxPods: 4}");
    assert!(node.apply().await.unwrap().unproved.is_empty());
    node.configure("kubelet: {maxPods: 3}");
    assert!(node.apply().await.unwrap().unproved[0].contains("room"));

    let node = FakeNode::joined("").await;
    node.configure("kubelet: {podPidsLimit: 2}");
    assert!(
        tokio::time::timeout(Duration::from_secs(5), node.apply())
            .await
            .is_err()
    );
    assert!(node.read(CANARY).is_some());
    node.restart().await;
    assert_eq!(node.read(CANARY), None);
}

#[tokio::test(start_paused = true)]
async fn a_server_that_is_lost_is_refused_or_rolled_back_unless_that_is_meant() {
    let node = FakeNode::joined("").await;
    node.configure("kubelet: {tlsCipherSuites: [TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256]}");
    assert_error(
        &node.apply().await.unwrap_err(),
        Kind::RolledBack,
        &["logs and exec"],
    );
    node.configure("kubelet: {enableServer: false}");
    assert_error(
        &node.apply().await.unwrap_err(),
        Kind::Check,
        &["KubeletServer"],
    );
    node.configure_registration("{ignorePreflightErrors: [KubeletServer]}");
    assert!(node.apply().await.unwrap().restarted);
}

#[tokio::test(start_paused = true)]
async fn a_serving_request_that_waits_is_named_and_keeps_the_node_out_of_line() {
    let node = FakeNode::joined("").await;
    let request = |name: &str, node: &str, day: u8| {
        let metadata =
            json!({"name": name, "creationTimestamp": format!("2026-01-0{day}T00:00:00Z")});
        json!({"metadata": metadata, "spec": {"username": format!("system:node:{node}")}})
    };
    node.cluster.objects().requests = vec![
        request("new", "host", 2),
        request("old", "host", 1),
        request("other", "b", 3),
    ];
    node.configure("kubelet: {serverTLSBootstrap: true}");
    let applied = node.run(node.plan(Options::default()).await.unwrap()).await;
    assert!(applied.outcome.failure.is_none() && !applied.in_line);
    assert_eq!(applied.problems[0].name, Reason::ServingCertificate);
    assert!(applied.problems[0].fix.contains("approve new`"));
}
