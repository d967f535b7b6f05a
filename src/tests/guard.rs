//! The pass before each start of the kubelet.

use serde_json::json;

use super::fake::FakeNode;
use super::fake::kubelet::{self, RETIRED_GATE};
use crate::commands::guard::guard;
use crate::model::paths;
use crate::model::spec::KubeletFile;

async fn node_with_a_retired_gate() -> FakeNode {
    let agent = format!("kubelet: {{featureGates: {{{RETIRED_GATE}: true, Kept: true}}}}");
    let node = FakeNode::joined(&agent).await;
    node.installed.set(kubelet::NEW);
    node
}

#[tokio::test(start_paused = true)]
async fn an_ordinary_restart_changes_nothing() {
    let node = FakeNode::joined("").await;
    let (files, state) = (node.files(), node.state());
    node.restart().await;
    assert_eq!((node.files(), node.state()), (files, state));
    assert!(node.is_running());
}

#[tokio::test(start_paused = true)]
async fn a_gate_that_a_new_kubelet_has_dropped_is_left_out_by_file_and_by_flag() {
    let node = node_with_a_retired_gate().await;
    node.installed.set(kubelet::OLD);
    node.configure_registration(&format!(
        "{{kubeletExtraArgs: [{{name: feature-gates, value: {RETIRED_GATE}=true}}]}}"
    ));
    node.apply().await.unwrap();
    node.installed.set(kubelet::NEW);
    let problems = node.status().await.problems;
    assert!(problems.iter().any(|it| it.message.contains(RETIRED_GATE)));

    node.restart().await;
    assert_eq!(node.running().gates().to_string(), "Kept=true");
    node.wait(60).await;
    assert!(!node.apply().await.unwrap().restarted);
}

#[tokio::test(start_paused = true)]
async fn without_the_lock_it_backs_the_files_up_and_fits_them_and_records_nothing() {
    let node = node_with_a_retired_gate().await;
    let (config, state, lock) = (node.files().config, node.state(), node.lock());
    node.restart().await;
    assert_eq!(node.running_with("featureGates"), json!({"Kept": true}));
    assert_eq!(node.read(KubeletFile::Config.backup_path()), config);
    assert_eq!(node.state(), state);

    drop(lock);
    node.wait(60).await;
    let seen = node.daemon().await;
    assert!(seen.drift.is_empty() && seen.pending.is_none());
}

#[tokio::test(start_paused = true)]
async fn lost_files_are_back_before_the_kubelet_starts() {
    let node = FakeNode::joined("kubelet: {maxPods: 40}").await;
    for path in [
        paths::KUBELET_CONFIG,
        paths::ENV_FILE,
        paths::KUBECONFIG,
        paths::CA_CERT,
    ] {
        let text = node.read(path);
        node.remove(path);
        node.restart().await;
        assert_eq!(node.read(path), text);
        assert_eq!(node.running_with("maxPods"), 40);
    }
}

#[tokio::test(start_paused = true)]
async fn a_fatal_edit_gives_way_to_the_proved_value_and_a_harmless_one_stays() {
    let node = FakeNode::joined("kubelet: {maxPods: 40}").await;
    node.edit_by_hand(&json!({"maxPods": -1, "podPidsLimit": 999}));
    node.restart().await;
    assert_eq!(node.running_with("maxPods"), 40);
    assert_eq!(node.running_with("podPidsLimit"), 999);
}

#[tokio::test(start_paused = true)]
async fn a_setting_of_tls_is_never_left_out() {
    let node = FakeNode::joined("").await;
    node.edit_by_hand(&json!({"tlsMinVersion": "VersionTLS99"}));
    node.restart().await;
    node.wait(35).await;
    assert!(!node.is_running());
    assert_eq!(node.config_on_disk()["tlsMinVersion"], "VersionTLS99");
    let problems = node.status().await.problems;
    assert!(
        problems[0].message.contains("unknown tls version"),
        "{problems:?}"
    );
}

#[tokio::test(start_paused = true)]
async fn with_a_damaged_state_it_still_fits_the_files_and_says_so() {
    let node = node_with_a_retired_gate().await;
    node.write(paths::STATE_FILE, "{");
    let error = guard(&node.context()).await.unwrap_err();
    assert!(error.message.contains("damaged"), "{error}");
    assert_eq!(node.config_on_disk()["featureGates"], json!({"Kept": true}));
    assert_eq!(node.read(paths::STATE_FILE).unwrap(), "{");
}

#[tokio::test(start_paused = true)]
async fn an_edit_outlives_the_fitting_of_its_file_to_a_new_kubelet() {
    let node = node_with_a_retired_gate().await;
    node.edit_by_hand(&json!({"podPidsLimit": 999}));
    node.restart().await;
    assert_eq!(node.running_with("podPidsLimit"), 999);
}

#[tokio::test(start_paused = true)]
async fn without_its_certificate_a_node_gets_a_file_back_only_if_it_has_a_kubeconfig() {
    let node = FakeNode::joined("").await;
    node.remove("/var/lib/kubelet/pki/kubelet-client-current.pem");
    for (lost, is_back) in [(paths::ENV_FILE, true), (paths::KUBECONFIG, false)] {
        node.remove(lost);
        node.remove(paths::KUBELET_CONFIG);
        node.restart().await;
        assert_eq!(node.files().config.is_some(), is_back);
    }
}
