//! The daemon's pass: the restarts that it holds back, what it repairs, and what it reports.

use serde_json::{Value, json};

use super::fake::{FakeNode, kubelet};
use crate::api::report::{ALL_IS_WELL, Report};
use crate::api::{CONDITION, REPORT};
use crate::model::paths;

/// Makes a change due after `obstacle`, and expects it to be held back because of `cause`.
async fn assert_held_back(obstacle: impl FnOnce(&FakeNode), cause: &str) {
    let node = FakeNode::joined("").await;
    node.configure("kubelet: {maxPods: 1}");
    obstacle(&node);
    let files = node.files();
    node.wait(5).await;
    let held = node.automatic_daemon().await.held();
    assert!(held.contains(cause), "{held}");
    assert_eq!((node.starts(), node.files()), (1, files));
}

fn report(node: &FakeNode) -> Report {
    let text = &node.cluster.node()["metadata"]["annotations"][REPORT];
    serde_json::from_str(text.as_str().unwrap()).unwrap()
}

/// The status and the reason of the Node's condition.
fn condition(node: &FakeNode) -> [Value; 2] {
    let all = &node.cluster.node()["status"]["conditions"];
    let ours = all
        .as_array()
        .unwrap()
        .iter()
        .find(|it| it["type"] == CONDITION);
    ["status", "reason"].map(|field| ours.unwrap()[field].clone())
}

#[tokio::test(start_paused = true)]
async fn labels_follow_at_once_and_a_setting_waits_until_it_is_due() {
    let node = FakeNode::joined("kubelet: {maxPods: 40}").await;
    node.configure("labels: {tier: gold}\nkubelet: {maxPods: 50}");
    let pending = node.daemon().await.pending.unwrap();
    assert!(pending.diff.contains("+maxPods: 50"), "{}", pending.diff);
    assert_eq!(node.cluster.label("tier"), "gold");
    assert_eq!(
        (node.starts(), &node.config_on_disk()["maxPods"]),
        (1, &json!(40))
    );

    node.automatic_daemon().await;
    assert_eq!(
        (node.starts(), node.running_with("maxPods")),
        (2, json!(50))
    );
    assert!(node.daemon().await.pending.is_none());
}

#[tokio::test(start_paused = true)]
async fn a_change_waits_for_its_point_in_the_spread_and_again_after_an_edit() {
    let node = FakeNode::joined("").await;
    let mut daemon = node.start_daemon();
    let configure = |policy: &str, count: u32| {
        node.configure(&format!(
            "restart: {{policy: {policy}, spread: 1h}}\nkubelet: {{maxPods: {count}}}"
        ));
    };
    for (policy, count) in [("Automatic", 60), ("Manual", 50)] {
        configure("Automatic", 50);
        let (_, notes) = daemon.round().await;
        node.wait(notes.again_in.unwrap().as_secs() + 1).await;
        daemon.round().await;
        assert!(daemon.reconciler.schedule.due().is_some());
        configure(policy, count);
        assert!(daemon.settle().await.pending.is_some());
        assert_eq!(node.starts(), 1);
    }
    configure("Automatic", 50);
    daemon.settle().await;
    node.wait(3600).await;
    assert!(daemon.settle().await.pending.is_none());
    assert_eq!((node.starts(), daemon.reconciler.counts.restarts), (2, 1));
}

#[tokio::test(start_paused = true)]
async fn a_restart_that_was_held_back_is_tried_again_after_a_pause() {
    let node = FakeNode::joined("").await;
    node.configure("kubelet: {maxPods: 50}");
    node.has_runtime.set(false);
    let mut daemon = node.start_automatic_daemon();
    daemon.settle().await;
    node.has_runtime.set(true);
    node.wait(25).await;
    assert!(daemon.settle().await.held().contains("CRI"));
    node.wait(6).await;
    assert_eq!(daemon.settle().await.problems, []);
    assert_eq!(node.running_with("maxPods"), 50);
}

#[tokio::test(start_paused = true)]
async fn a_new_address_or_provider_id_holds_a_restart() {
    let address = "{kubeletExtraArgs: [{name: node-ip, value: 192.0.2.5}]}";
    assert_held_back(|node| node.configure_registration(address), "address").await;
    let provider = "{kubeletExtraArgs: [{name: provider-id, value: 'a://b'}]}";
    assert_held_back(|node| node.configure_registration(provider), "provider ID").await;
}

#[tokio::test(start_paused = true)]
async fn a_rollback_that_an_earlier_release_has_stored_is_not_tried_again() {
    let node = FakeNode::joined("").await;
    node.configure("kubelet: {maxPods: 50}");
    let mut state = node.state();
    state.note_rollback(Default::default(), &"0".repeat(64), "it died");
    state.save(&node.root).unwrap();
    assert!(node.automatic_daemon().await.pending.unwrap().rolled_back);

    node.configure("kubelet: {maxPods: 60}");
    node.automatic_daemon().await;
    assert_eq!(
        (node.starts(), node.running_with("maxPods")),
        (2, json!(60))
    );
}

#[tokio::test(start_paused = true)]
async fn version_skew_holds_a_restart() {
    assert_held_back(|node| node.cluster.objects().version = "1.32.0", "1.32").await;
}

#[tokio::test(start_paused = true)]
async fn a_kubelet_that_nobody_has_started_holds_a_restart() {
    assert_held_back(
        |node| node.installed.set(kubelet::NEW),
        "nobody has asked for that",
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn drift_holds_a_restart() {
    let edit = |node: &FakeNode| node.edit_by_hand(&json!({"podPidsLimit": 999}));
    assert_held_back(edit, "not as nodereg left it").await;
}

#[tokio::test(start_paused = true)]
async fn pod_loss_holds_a_restart_in_spite_of_a_waiver() {
    let crowd = |node: &FakeNode| {
        node.configure_registration("{ignorePreflightErrors: [all]}");
        node.cluster.run_pod("first", json!({}));
        node.cluster.run_pod("second", json!({}));
    };
    assert_held_back(crowd, "PodLoss").await;
}

#[tokio::test(start_paused = true)]
async fn a_stopped_kubelet_a_stopped_runtime_and_an_outage_each_hold_a_restart() {
    assert_held_back(FakeNode::stop, "has been stopped").await;
    assert_held_back(|node| node.has_runtime.set(false), "CRI").await;
    assert_held_back(|node| node.cluster.objects().is_down = true, "cannot tell").await;
}

#[tokio::test(start_paused = true)]
async fn a_label_that_a_pod_selects_stays_until_the_pod_has_gone() {
    let node = FakeNode::joined("labels: {tier: gold, rack: a}").await;
    node.cluster
        .run_pod("picky", json!({"nodeSelector": {"tier": "gold"}}));
    node.configure("");
    node.daemon().await;
    assert_eq!(
        node.cluster.node()["metadata"]["labels"],
        json!({"tier": "gold"})
    );
    assert_eq!(condition(&node), ["True", "PodLoss"]);

    node.cluster.objects().pods.clear();
    node.daemon().await;
    assert_eq!(node.cluster.label("tier"), json!(null));
}

#[tokio::test(start_paused = true)]
async fn an_unreadable_configuration_removes_nothing() {
    let node = FakeNode::joined("labels: {tier: gold}").await;
    let files = node.files();
    node.configure("labels: [");
    node.automatic_daemon().await;
    assert_eq!(condition(&node), ["True", "InvalidConfiguration"]);
    assert_eq!(
        (node.cluster.label("tier"), node.files()),
        (json!("gold"), files)
    );
}

#[tokio::test(start_paused = true)]
async fn an_edit_is_reported_and_is_undone_only_under_repair() {
    let node = FakeNode::joined("").await;
    let files = node.files();
    node.edit_by_hand(&json!({"maxPods": 7}));
    let edited = node.read(paths::KUBELET_CONFIG);
    node.wait(5).await;
    node.daemon().await;
    assert_eq!(report(&node).drift, [paths::KUBELET_CONFIG]);
    assert_eq!(condition(&node), ["False", ALL_IS_WELL]);
    assert_eq!(node.read(paths::KUBELET_CONFIG), edited);

    node.configure("drift: Repair");
    node.daemon().await;
    assert_eq!((node.starts(), node.files()), (1, files));
    assert_eq!(node.read("/var/lib/nodereg/backup/config.yaml"), edited);
    assert_eq!(node.cluster.events(), ["Drift", "DriftRepaired"]);
}

#[tokio::test(start_paused = true)]
async fn a_lost_file_is_restored_once_the_directory_is_quiet() {
    for path in [
        paths::KUBELET_CONFIG,
        paths::ENV_FILE,
        paths::KUBECONFIG,
        paths::CA_CERT,
    ] {
        let node = FakeNode::joined("").await;
        let text = node.read(path);
        node.remove(path);
        let (status, notes) = node.start_daemon().round().await;
        assert_eq!(status.unwrap().problems, []);
        assert!(notes.again_in.unwrap().as_secs() < 2, "{path}");
        assert_eq!(node.read(path), None);
        node.wait(2).await;
        node.daemon().await;
        assert_eq!((node.starts(), node.read(path)), (1, text));
        assert_eq!(node.cluster.events(), ["Restored"]);
    }
}

#[tokio::test(start_paused = true)]
async fn the_report_is_written_only_on_change() {
    let node = FakeNode::joined("").await;
    for (agent, is_pending) in [("", false), ("kubelet: {maxPods: 50}", true), ("", false)] {
        node.configure(agent);
        let writes = node.cluster.writes();
        node.daemon().await;
        assert_eq!(node.cluster.writes(), writes + 1);
        assert_eq!(report(&node).pending.is_some(), is_pending);
        assert_eq!(condition(&node), ["False", ALL_IS_WELL]);

        let before = node.traces();
        node.wait(600).await;
        node.daemon().await;
        assert_eq!(node.traces(), before);
    }
}

#[tokio::test(start_paused = true)]
async fn a_stopped_kubelet_is_reported_once_and_only_when_it_has_lasted() {
    let node = FakeNode::joined("").await;
    node.stop();
    let mut daemon = node.start_daemon();
    let (_, notes) = daemon.round().await;
    assert_eq!(condition(&node), ["False", ALL_IS_WELL]);

    node.wait(notes.again_in.unwrap().as_secs()).await;
    daemon.settle().await;
    assert_eq!(condition(&node), ["True", "KubeletDown"]);
    // A daemon that has just started keeps what the one before it has reported.
    let before = node.traces();
    node.daemon().await;
    assert_eq!(node.traces(), before);

    node.restart().await;
    node.daemon().await;
    assert_eq!(condition(&node), ["False", ALL_IS_WELL]);
    assert_eq!(node.cluster.events(), ["KubeletDown"]);
}

#[tokio::test(start_paused = true)]
async fn repair_goes_on_while_the_configuration_is_broken() {
    let node = FakeNode::joined("drift: Repair").await;
    let files = node.files();
    let mut daemon = node.start_daemon();
    daemon.settle().await;
    node.configure("drift: [");
    node.edit_by_hand(&json!({"podPidsLimit": 999}));
    node.wait(60).await;
    daemon.settle().await;
    assert_eq!(node.files(), files);
}

#[tokio::test(start_paused = true)]
async fn other_lines_of_the_env_file_outlive_every_write() {
    let node = FakeNode::joined("").await;
    let lines = "# ours\nKUBELET_EXTRA_ARGS=--node-ip=192.0.2.5\nOVS_SOCKDIR=\"/run/ovs/\"\n";
    node.write(paths::ENV_FILE, &(node.files().env.unwrap() + lines));
    let assert_kept = |flag: &str| {
        let text = node.files().env.unwrap();
        assert!(text.ends_with(lines) && text.contains(flag), "{text}");
    };

    node.configure("labels: {rack: r1}");
    node.wait(2).await;
    assert!(node.daemon().await.drift.is_empty());
    assert_kept("rack=r1");

    node.configure_registration("{kubeletExtraArgs: [{name: v, value: '3'}]}");
    node.failing_starts.set(1);
    node.apply().await.unwrap_err();
    assert_kept("rack=r1");
    node.apply().await.unwrap();
    assert_kept("--v=3");

    node.remove(paths::ENV_FILE);
    node.restart().await;
    assert_kept("--v=3");
}

#[tokio::test(start_paused = true)]
async fn the_kubelets_labels_are_claimed_only_on_a_node_that_has_registered_again() {
    for is_new in [false, true] {
        let node = FakeNode::joined("labels: {tier: gold}").await;
        let fields = json!({"f:metadata": {"f:labels": {"f:tier": {}}}});
        let uid = node.state().node_uid.filter(|_| !is_new);
        node.cluster.objects().patch_node(&json!({"metadata": {
            "uid": uid.unwrap_or("new".into()), "annotations": null,
            "managedFields": [{"manager": "kubelet", "fieldsV1": fields}],
        }}));
        node.daemon().await;
        node.configure("");
        node.daemon().await;
        assert_eq!(node.cluster.label("tier").is_null(), is_new);
    }
}

#[tokio::test(start_paused = true)]
async fn a_label_stays_while_the_pods_cannot_be_read() {
    use crate::pass::{Answer, ClusterAccess, Intent, Pass};
    let node = FakeNode::joined("labels: {tier: gold}").await;
    let seen = crate::cluster::Snapshot::fetch(&node.cluster.api, &"host".parse().unwrap()).await;
    let watched = ClusterAccess::Watched(Answer::from(seen).into());
    node.cluster.objects().is_down = true;
    node.configure("");
    let known = crate::state::known_node(Some(&node.state()));
    let intent = Intent::read_only(node.input().load(&known).unwrap().into());
    let pass = Pass::plan(&node.context(), node.state(), watched, intent).await;
    assert!(pass.unwrap().marks.held.contains("tier"));
}

#[tokio::test(start_paused = true)]
async fn a_worker_takes_nothing_from_the_configuration_of_a_control_plane() {
    let node = FakeNode::joined("").await;
    let applied = node.state().applied().cloned();
    node.configure_registration("{}\ncontrolPlane: {}");
    node.automatic_daemon().await;
    assert_eq!(node.state().applied().cloned(), applied);
}
