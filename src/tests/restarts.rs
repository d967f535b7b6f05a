//! What is a reason to restart the kubelet, what is none, and what a restart writes besides its files.

use std::time::Duration;

use futures_util::FutureExt;
use serde_json::json;
use tokio::time::timeout;

use super::fake::FakeNode;
use crate::cluster::{mock::new_ca, pki::Certificate};
use crate::model::paths;
use crate::pass::{ClusterAccess, Intent, Pass, Plan};
use crate::pass::{Record, Registration, Repair, Restart};

/// The pass of an unattended join whose bootstrap has left this CA.
async fn rejoin(node: &FakeNode, new_credential: bool, ca: &str) -> Box<Pass> {
    let restart = Restart::ToRegister(Box::new(Registration {
        api: node.cluster.api.clone(),
        input: node.input(),
        new_credential,
        cluster_files: vec![(paths::CA_CERT.into(), ca.to_owned())],
        moved_to: None,
        delegate: None,
        may_repeat_a_failure: false,
    }));
    let known = crate::state::known_node(Some(&node.state()));
    let config = node.input().load(&known).unwrap().into();
    let intent = Intent::new(config, restart, Repair::Everything, Record::State);
    let (context, access) = (node.context(), ClusterAccess::OwnCredential);
    let pass = Pass::plan(&context, node.state(), access, intent);
    pass.boxed_local().await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn each_cause_alone_makes_a_second_join_restart() {
    for cause in ["none", "credential", "ca", "stopped", "deleted"] {
        let node = FakeNode::joined("").await;
        let mut ca = node.read(paths::CA_CERT).unwrap();
        match cause {
            "ca" => ca += &new_ca().pem,
            "stopped" => node.stop(),
            "deleted" => node.cluster.objects().node = None,
            _ => {}
        }
        let plan = rejoin(&node, cause == "credential", &ca).await.plan;
        let restarts = matches!(plan, Plan::Restart(..));
        assert_eq!(restarts, cause != "none", "{cause}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_new_ca_that_the_kubelet_runs_well_on_outlives_a_kill() {
    let node = FakeNode::joined("").await;
    let ca = node.read(paths::CA_CERT).unwrap() + &new_ca().pem;
    let (pass, context) = (rejoin(&node, false, &ca).await, node.context());
    let run = pass.run(&context, Some(node.lock())).boxed_local();
    assert!(timeout(Duration::from_secs(3), run).await.is_err());
    node.daemon().await;
    assert_eq!(node.read(paths::CA_CERT), Some(ca));
}

#[tokio::test(start_paused = true)]
async fn an_unattended_join_pauses_after_a_rollback() {
    let node = FakeNode::joined("").await;
    let ca = node.read(paths::CA_CERT).unwrap();
    node.configure("kubelet: {maxPods: 50}");
    node.failing_starts.set(1);
    node.apply().await.unwrap_err();
    for (pause, is_held) in [(200, true), (50, false)] {
        node.wait(pause).await;
        let plan = rejoin(&node, false, &ca).await.plan;
        assert_eq!(matches!(plan, Plan::Hold(..)), is_held);
    }
}

#[tokio::test(start_paused = true)]
async fn a_node_that_another_machine_has_taken_is_not_restarted() {
    let node = FakeNode::joined("").await;
    let other = json!({"status": {"nodeInfo": {"machineID": "b", "systemUUID": "b"}}});
    node.cluster.objects().patch_node(&other);
    node.configure("kubelet: {maxPods: 50}");
    assert!(node.apply().await.is_err() && node.starts() == 1);
}

#[tokio::test(start_paused = true)]
async fn a_kubelet_that_has_started_without_an_applied_flag_needs_a_restart() {
    let node = FakeNode::joined("").await;
    node.configure_registration("{kubeletExtraArgs: [{name: v, value: '3'}]}");
    node.apply().await.unwrap();
    let env = node.files().env.unwrap();
    node.write(paths::ENV_FILE, &env.replace("--v=3", ""));
    node.restart().await;
    node.write(paths::ENV_FILE, &env);
    assert!(node.apply().await.unwrap().restarted);
}

#[tokio::test(start_paused = true)]
async fn what_loses_to_a_drop_in_is_written_at_once_and_its_fault_can_be_waived() {
    let node = FakeNode::blank();
    let args = "kubeletExtraArgs: [{name: config-dir, value: /etc/kubelet.d}]";
    node.write("/etc/kubelet.d/a.conf", "maxPods: 60");
    node.configure_registration(&format!("{{{args}}}"));
    node.join().await.unwrap();
    node.wait(60).await;
    node.configure("kubelet: {maxPods: 200}");
    node.daemon().await;
    assert_eq!(node.config_on_disk()["maxPods"], 200);
    assert!(node.status().await.pending.is_none());

    // The simulated kubelet reads no drop-in, so its own file has the fault too.
    node.write("/etc/kubelet.d/a.conf", "maxPods: -1");
    node.configure("kubelet: {maxPods: -1, podsPerCore: 9}");
    node.configure_registration(&format!("{{{args}, ignorePreflightErrors: [all]}}"));
    let plan = node.plan(Default::default()).await.unwrap().pass.plan;
    assert!(matches!(plan, Plan::Restart(..)), "{plan:?}");

    // Nor does that fault keep an upgrade out: the old files would fail as well.
    node.configure("");
    node.daemon().await;
    node.kubeadm_upgrade(&json!({"maxPods": -1, "podsPerCore": 9}));
    node.wait(2).await;
    node.daemon().await;
    assert_eq!(node.config_on_disk()["podsPerCore"], 9);
}

#[tokio::test(start_paused = true)]
async fn the_serving_certificate_changes_only_with_the_address_and_follows_a_rollback() {
    let node = FakeNode::blank();
    let args = |ip| format!("{{kubeletExtraArgs: [{{name: node-ip, value: {ip}}}]}}");
    let certificate = || node.read("/var/lib/kubelet/pki/kubelet.crt").unwrap();
    node.configure_registration(&args("192.0.2.5"));
    node.join().await.unwrap();
    let first = certificate();
    node.configure("kubelet: {maxPods: 50}");
    node.apply().await.unwrap();
    assert_eq!(certificate(), first);

    node.configure_registration(&args("192.0.2.6"));
    node.failing_starts.set(1);
    node.apply().await.unwrap_err();
    let named = Certificate::parse(&certificate()).unwrap().addresses;
    assert_eq!(json!(named), json!(["192.0.2.5"]));
}
