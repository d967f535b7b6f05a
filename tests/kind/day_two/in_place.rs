//! Changes that take more than a plain `apply`.

use serde_json::Value;

use crate::support::{Cluster, FATAL_SETTING, Host, eventually};

const STATIC: &str = "cpuManagerPolicy: static, kubeReserved: {cpu: 500m}";
const STATIC_MEMORY: &str = "memoryManagerPolicy: Static, systemReserved: {memory: 100Mi}, \
    evictionHard: {memory.available: 100Mi}, reservedMemory: [{numaNode: 0, limits: {memory: 200Mi}}]";

#[test]
#[ignore = "needs Docker"]
fn a_drained_node_changes_its_policies_and_can_go_back() {
    let host = Cluster::shared().managed_host("");
    host.run_pod();
    let uid = host.node()["metadata"]["uid"].take();
    let policy = || {
        (
            host.configz()["cpuManagerPolicy"].take(),
            host.read_yaml("/var/lib/kubelet/cpu_manager_state")["policyName"].take(),
        )
    };

    host.set(&format!("kubelet: {{{STATIC}}}"));
    host.run("nodereg apply")
        .exits(3)
        .says("nodereg apply --drain");
    host.cluster.kubectl(&format!("cordon {}", host.name));
    let refused = host.run("nodereg apply --drained --ignore-preflight-errors all");
    refused
        .exits(3)
        .says(&format!("still runs default/{}", host.name));
    host.cluster
        .kubectl(&format!("drain {} --force --grace-period 1", host.name));

    // This kubelet writes its checkpoint before it exits on the other setting.
    host.set(&format!(
        "kubelet: {{{STATIC}, podLogsDir: /proc/pod-logs}}"
    ));
    host.run("nodereg apply --drained")
        .exits(5)
        .says("restored the last good files and restarted it");
    assert_eq!(policy(), ("none".into(), "none".into()));

    host.set(&format!("kubelet: {{{STATIC}}}"));
    host.run("nodereg apply --drained").succeeds();
    assert_eq!(policy(), ("static".into(), "static".into()));

    host.set(&format!("kubelet: {{{STATIC}, {STATIC_MEMORY}}}"));
    // A node without pods needs no drain.
    host.run("nodereg apply").succeeds();
    assert_eq!(host.configz()["memoryManagerPolicy"], "Static");
    assert_eq!(
        host.read_yaml("/var/lib/kubelet/memory_manager_state")["policyName"],
        "Static"
    );
    assert_eq!(host.node()["metadata"]["uid"], uid);
    assert_eq!(
        host.run("nodereg apply -o json").succeeds().json()["changed"],
        false
    );
}

/// In thousandths.
fn amount(quantity: &Value) -> u128 {
    let text = quantity.as_str().unwrap();
    let digits = text.trim_end_matches(char::is_alphabetic);
    let unit = ["", "Ki", "Mi", "Gi", "Ti"]
        .iter()
        .position(|unit| *unit == &text[digits.len()..]);
    digits.parse::<u128>().unwrap() * unit.map_or(1, |power| 1000 << (10 * power))
}

#[track_caller]
fn wait_allocatable(host: &Host, predicted: &Value) {
    let resources = ["cpu", "memory", "ephemeral-storage", "pods"];
    let amounts = |allocatable: &Value| resources.map(|resource| amount(&allocatable[resource]));
    eventually(&format!("the Node's allocatable is {predicted}"), || {
        amounts(&host.node()["status"]["allocatable"]) == amounts(predicted)
    });
}

#[test]
#[ignore = "needs Docker"]
fn reservations_give_the_allocatable_that_was_predicted() {
    let host = Cluster::shared().managed_host("reservations: GKE");
    wait_allocatable(&host, &host.status()["allocatable"]);
    let capacity = host.node()["status"]["capacity"].take();
    assert!(
        amount(&host.status()["allocatable"]["memory"]) < amount(&capacity["memory"]) / 100 * 98
    );

    host.set("reservations: EKS\nkubelet: {maxPods: 29, evictionHard: {nodefs.available: 0.7%}}");
    host.run("nodereg apply --dry-run")
        .succeeds()
        .prints("Allocatable: cpu ");
    let predicted = host
        .run("nodereg apply --dry-run -o json")
        .succeeds()
        .json()["allocatable"]
        .take();
    host.run("nodereg apply").succeeds();

    let running = host.configz();
    assert!(
        running["kubeReserved"]["memory"] == "574Mi"
            && running["evictionHard"]["memory.available"] == "100Mi"
    );
    wait_allocatable(&host, &predicted);
}

mod soak {
    use super::*;

    /// The ConfigMap is every node's, so the cluster is the test's own.
    #[test]
    #[ignore = "needs Docker"]
    fn a_changed_kubelet_config_is_reported_and_taken_in_only_when_asked() {
        let cluster = Cluster::own(&crate::support::VERSION);
        let host = cluster.managed_host("restart: {policy: Automatic, spread: 0s}");
        host.wait_ready();
        let edit = |script: &str| {
            cluster.kubectl(&format!("-n kube-system get configmap kubelet-config -o yaml | sed '{script}' | kubectl replace -f -"))
        };
        let report = || host.node()["metadata"]["annotations"]["nodereg.io/report"].to_string();
        let pid = host.kubelet_pid();

        edit(&format!(
            r"s/^    kind: KubeletConfiguration/&\n    maxPods: 49\n    {FATAL_SETTING}/"
        ));
        host.run("nodereg status")
            .succeeds()
            .prints("kubelet-config differs in imageServiceEndpoint, maxPods");
        host.after_a_pass();
        assert!(report().contains("ClusterConfigDiffers"));
        host.run("nodereg apply --from-cluster --dry-run")
            .succeeds()
            .prints("+maxPods: 49");
        assert_eq!(host.kubelet_pid(), pid);

        host.run("nodereg apply --from-cluster").exits(5);
        assert!(host.configz()["maxPods"] == 110 && host.status()["pending"].is_null());

        edit("/imageServiceEndpoint/d");
        host.run("nodereg apply --from-cluster")
            .succeeds()
            .prints("is in line");
        assert_eq!(host.configz()["maxPods"], 49);
        // The daemon's own copy of the ConfigMap is older than the one that was taken in.
        eventually("the report follows", || {
            !report().contains("ClusterConfigDiffers")
        });
    }
}
