//! Settings that lose, the cluster's configuration, and changes on a drained node.

use serde_json::json;

use super::fake::{FakeNode, killed_after};
use crate::api::Reason;
use crate::commands::apply::Options;
use crate::error::Kind;
use crate::pass::Drain;

const USUAL: Options = Options {
    dry_run: false,
    offline: false,
    from_cluster: false,
    drain: Drain::Nobody,
};
const FROM_CLUSTER: Options = Options {
    from_cluster: true,
    ..USUAL
};
const DRAINED: Options = Options {
    drain: Drain::Done,
    ..USUAL
};
const STATIC: &str = "kubelet: {cpuManagerPolicy: static, kubeReserved: {cpu: '1'}}";
const CHECKPOINT: &str = "/var/lib/kubelet/cpu_manager_state";

async fn messages(node: &FakeNode, reason: Reason) -> Vec<String> {
    node.status().await.messages(reason)
}

fn drain(node: &FakeNode) {
    node.cluster.objects().pods.clear();
    node.cluster
        .objects()
        .patch_node(&json!({"spec": {"unschedulable": true}}));
}

#[tokio::test(start_paused = true)]
async fn a_field_that_loses_to_a_flag_is_named_and_restarts_nothing() {
    let node = FakeNode::blank();
    node.configure_registration(
        "{kubeletExtraArgs: [{name: max-pods, value: '30'}, {name: kube-reserved, value: cpu=1}]}",
    );
    node.join().await.unwrap();
    node.wait(60).await;

    node.configure("kubelet: {maxPods: 50, kubeReserved: {cpu: '1', memory: 1Gi}}");

    assert!(!node.apply().await.unwrap().restarted);
    let [pods, memory] = &messages(&node, Reason::SettingOverridden).await[..] else {
        panic!("two settings lose, and the third agrees with its flag");
    };
    for part in [
        "maxPods: 50",
        "/etc/nodereg/config.yaml",
        "--max-pods",
        "conf.d/join.yaml sets 30",
    ] {
        assert!(pods.contains(part), "{pods}");
    }
    assert!(memory.starts_with("kubeReserved.memory: 1Gi"), "{memory}");

    node.configure_registration("{}");
    assert!(node.apply().await.unwrap().restarted && node.running_with("maxPods") == 50);
}

#[tokio::test(start_paused = true)]
async fn a_generated_file_that_wins_is_named_and_an_admins_own_is_not() {
    let node = FakeNode::joined("labels: {a: one}\nkubelet: {maxPods: 50}").await;
    let text = "apiVersion: nodereg.io/v1alpha1\nkind: AgentConfiguration\nlabels: {a: two}\nkubelet: {maxPods: 60}";
    node.write("/etc/nodereg/conf.d/50-own.yaml", text);
    assert_eq!(messages(&node, Reason::SettingOverridden).await, [""; 0]);

    node.remove("/etc/nodereg/conf.d/50-own.yaml");
    for generated in [
        "/etc/nodereg/conf.d/00-adopted.yaml",
        "/etc/nodereg/conf.d/zz-join.yaml",
    ] {
        node.write(generated, text);
        let found = messages(&node, Reason::SettingOverridden).await;
        assert!(
            found.len() == 2
                && found
                    .iter()
                    .all(|it| it.contains(generated) && it.contains("config.yaml")),
            "{found:?}"
        );
        node.remove(generated);
    }
}

#[tokio::test(start_paused = true)]
async fn the_clusters_configuration_is_taken_only_when_asked_and_proved() {
    let node = FakeNode::joined("kubelet: {podsPerCore: 9}").await;
    node.cluster
        .objects()
        .kubelet_config
        .insert("podsPerCore".into(), 5.into());
    assert_eq!(messages(&node, Reason::ClusterConfigDiffers).await, [""; 0]);
    node.cluster
        .objects()
        .kubelet_config
        .insert("maxPods".into(), 49.into());
    assert!(!node.apply().await.unwrap().changed);

    node.failing_starts.set(1);
    assert_eq!(
        node.apply_with(FROM_CLUSTER).await.unwrap_err().kind,
        Kind::RolledBack
    );
    assert!(node.daemon().await.pending.is_none());
    assert!(messages(&node, Reason::ClusterConfigDiffers).await[0].ends_with("differs in maxPods"));

    node.apply_with(FROM_CLUSTER).await.unwrap();
    assert_eq!(
        [
            node.running_with("maxPods"),
            node.running_with("podsPerCore")
        ],
        [49, 9]
    );
    assert!(!node.apply().await.unwrap().changed);
}

#[tokio::test(start_paused = true)]
async fn a_manager_policy_changes_only_on_a_drained_node() {
    let node = FakeNode::joined("").await;
    node.write(CHECKPOINT, r#"{"policyName": "none"}"#);
    node.configure(STATIC);
    node.cluster.run_pod("web", json!({}));
    assert!(
        node.apply()
            .await
            .unwrap_err()
            .to_string()
            .contains("apply --drain")
    );
    node.cluster.objects().pods.clear();
    assert!(
        node.apply_with(DRAINED)
            .await
            .unwrap_err()
            .to_string()
            .contains("not cordoned")
    );
    drain(&node);
    node.cluster.run_pod("web", json!({}));
    assert!(
        node.apply_with(DRAINED)
            .await
            .unwrap_err()
            .to_string()
            .contains("default/web")
    );
    assert!(node.read(CHECKPOINT).is_some());

    node.cluster.objects().pods[0]["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z".into();
    assert!(node.apply_with(DRAINED).await.is_err());

    let owner = json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "a", "uid": "a", "controller": true});
    node.cluster.objects().pods[0]["metadata"]["ownerReferences"] = json!([owner]);
    node.apply_with(DRAINED).await.unwrap();

    assert!(node.running_with("cpuManagerPolicy") == "static" && node.read(CHECKPOINT).is_none());
}

#[tokio::test(start_paused = true)]
async fn a_drained_change_that_is_killed_and_undone_leaves_no_checkpoint() {
    for writes in 0.. {
        let node = FakeNode::joined("").await;
        drain(&node);
        node.configure(STATIC);
        assert!(
            killed_after(writes, node.apply_with(DRAINED))
                .await
                .is_none()
        );
        if node.running_with("cpuManagerPolicy") != "static" {
            continue;
        }
        node.write(CHECKPOINT, r#"{"policyName": "static"}"#);
        // The daemon undoes the change, because this kubelet has not stayed up.
        node.stop();
        node.daemon().await;

        node.restart().await;

        assert!(node.running_with("cpuManagerPolicy").is_null() && node.read(CHECKPOINT).is_none());
        node.write(CHECKPOINT, r#"{"policyName": "none"}"#);
        node.restart().await;
        return assert!(node.read(CHECKPOINT).is_some());
    }
}

#[tokio::test(start_paused = true)]
async fn reservations_follow_the_number_of_pods_and_yield_to_the_nodes_own() {
    let node =
        FakeNode::joined("reservations: EKS\nkubelet: {maxPods: 29, kubeReserved: {cpu: 1m}}")
            .await;

    assert_eq!(
        node.running_with("kubeReserved"),
        json!({"cpu": "1m", "memory": "574Mi", "ephemeral-storage": "1Gi"})
    );
    let thresholds = node.running_with("evictionHard");
    assert!(thresholds["memory.available"] == "100Mi" && thresholds["nodefs.available"] == "10%");
}

#[tokio::test(start_paused = true)]
async fn a_setting_needs_its_restart_once_what_won_over_it_has_gone() {
    let (node, drop_in) = (FakeNode::blank(), "/etc/kubelet.d/a.conf");
    node.write(drop_in, "maxPods: 60");
    node.configure_registration("{kubeletExtraArgs: [{name: config-dir, value: /etc/kubelet.d}]}");
    node.join().await.unwrap();
    node.wait(60).await;
    node.configure("kubelet: {maxPods: 200}");
    assert!(!node.apply().await.unwrap().restarted);

    node.remove(drop_in);

    assert!(node.status().await.pending.is_some());
    assert!(node.apply().await.unwrap().restarted && node.running_with("maxPods") == 200);
    assert!(!node.apply().await.unwrap().changed);
}

#[tokio::test(start_paused = true)]
async fn only_real_losers_to_the_saved_file_are_named() {
    let node = FakeNode::joined("labels: {a: b}").await;
    node.configure_registration("{kubeletExtraArgs: [{name: system-reserved, value: memory=1Gi}]}");
    node.write(
        "/etc/nodereg/conf.d/zz-join.yaml",
        "apiVersion: kubeadm.k8s.io/v1beta4\nkind: JoinConfiguration\n\
         nodeRegistration: {name: host, kubeletExtraArgs: [{name: system-reserved, value: cpu=1}]}\n---\n\
         apiVersion: nodereg.io/v1alpha1\nkind: AgentConfiguration\nreservations: EKS\nkubelet: {kubeReserved: {cpu: 1m}}",
    );

    let found = messages(&node, Reason::SettingOverridden).await;

    assert!(
        found.len() == 1 && found[0].starts_with("systemReserved: memory=1Gi"),
        "{found:?}"
    );
}
