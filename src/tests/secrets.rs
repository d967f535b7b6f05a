//! Secrets in the kubelet's settings.

use std::os::unix::fs::{MetadataExt, PermissionsExt};

use serde_json::json;

use super::fake::FakeNode;
use crate::api::Reason;
use crate::model::paths;
use crate::model::spec::KubeletFile;

#[tokio::test(start_paused = true)]
async fn a_secret_in_a_setting_is_in_no_diff_and_no_file_that_others_can_read() {
    let node = FakeNode::joined("").await;
    let mode = |path: &str| node.root.of(path).metadata().unwrap().mode() & 0o777;
    assert_eq!(KubeletFile::ALL.map(|file| mode(file.path())), [0o600; 3]);
    let as_kubeadm = std::fs::Permissions::from_mode(0o644);
    std::fs::set_permissions(node.root.of(paths::KUBELET_CONFIG), as_kubeadm).unwrap();
    node.configure("kubelet: {maxPods: 9}");
    node.apply().await.unwrap();
    assert_eq!(mode(paths::KUBELET_CONFIG), 0o644);

    node.wait(60).await;
    node.edit_by_hand(&json!({"staticPodURL": "https://me:s3cr3t-0@a/"}));
    node.configure(
        "kubelet: {staticPodURL: 'https://me:s3cr3t-1@a/', staticPodURLHeader: {A: [s3cr3t-2]}}",
    );
    node.configure_registration(
        "{kubeletExtraArgs: [{name: manifest-url, value: 'https://me:s3cr3t-3@b/'}, \
         {name: manifest-url-header, value: '\"A:Bearer s3cr3t-4\"'}]}",
    );
    let seen = node.daemon().await;
    assert!(
        seen.problems
            .iter()
            .any(|it| it.name == Reason::SettingOverridden)
    );
    let applied = node.apply().await.unwrap().diff;
    let shown = format!(
        "{applied} {:?} {:?} {}",
        seen.pending,
        seen.problems,
        node.cluster.node()
    );

    assert!(
        applied.contains("staticPodURLHeader") && !shown.contains("s3cr3t"),
        "{shown}"
    );
    assert_eq!(node.running_with("staticPodURLHeader")["A"][0], "s3cr3t-2");
    for path in [
        paths::KUBELET_CONFIG,
        paths::STATE_FILE,
        &KubeletFile::Config.backup_path(),
    ] {
        assert!(
            node.read(path).unwrap().contains("s3cr3t") && mode(path) == 0o600,
            "{path}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_misshapen_flag_is_named_without_its_secret() {
    let node = FakeNode::joined("").await;
    for item in [
        "'--manifest-url-header A:s3cr3t'",
        "{name: '--manifest-url-header=A:s3cr3t', value: ''}",
        "{name: 'manifest-url-header=A:s3cr3t', value: ''}",
    ] {
        node.configure_registration(&format!("{{kubeletExtraArgs: [{item}]}}"));
        let shown = super::answers::problems(&node).await.concat();
        assert!(
            shown.contains("manifest-url-header") && !shown.contains("s3cr3t"),
            "{shown}"
        );
    }
}
