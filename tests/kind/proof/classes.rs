//! A change meets running pods only if it is known to spare them.

use serde_json::json;

use super::cordoned_host;
use super::pods::{Pod, container, offer_devices, run_static_pod, run_workload, tasks, tuned};
use crate::support::{eventually, join_config};

const SYSCTL: &str = "allowedUnsafeSysctls: [net.core.somaxconn]";

#[test]
#[ignore = "needs Docker"]
fn what_may_cost_a_pod_is_refused_and_no_container_is_touched() {
    let host = cordoned_host(&format!("kubelet: {{{SYSCTL}}}"));
    let (daemon, static_pod) = (
        run_workload(&host, "DaemonSet", json!({})),
        run_static_pod(&host),
    );
    let pod = Pod::run(&host, "a", tuned());
    let before = (host.kubelet_pid(), tasks(&host));
    let refused = |fields: &str, options: &str| {
        host.set(&format!("kubelet: {{{fields}}}"));
        host.run(&format!("nodereg apply {options}"))
            .exits(3)
            .says("[ERROR PodLoss]")
    };

    for options in ["", "--offline"] {
        for setting in ["cgroupRoot: /", "featureGates: {QOSReserved: true}"] {
            refused(&format!("{SYSCTL}, {setting}"), options)
                .says("needs a drain")
                .says(&pod.id())
                .never_mentions(&daemon);
        }
        refused(&format!("{SYSCTL}, staticPodPath: /etc/other"), options).says(&static_pod);
    }
    refused("", "").says("net.core.somaxconn").says(&pod.id());
    host.configure(join_config(
        "nodeRegistration: {kubeletExtraArgs: [{name: root-dir, value: /var/data/kubelet}]}",
    ));
    refused(SYSCTL, "").says("--root-dir needs a drain");
    host.configure(join_config(""));
    host.swap_kubelet("1.33.4");
    refused(&format!("{SYSCTL}, maxPods: 50"), "").says("to v1.33.4 needs a drain");
    assert_eq!((host.kubelet_pid(), tasks(&host)), before);

    host.swap_kubelet(&crate::support::VERSION);
    pod.delete();
    host.set("kubelet: {featureGates: {QOSReserved: true}}");
    host.run("nodereg apply")
        .succeeds()
        .never_mentions("not proved");
    host.cluster.kubectl(&format!("delete daemonset {daemon}"));
}

#[test]
#[ignore = "needs Docker"]
fn a_pending_resize_holds_up_nothing_and_a_waiver_gives_up_only_the_device_pod() {
    let host = cordoned_host("");
    let resized = Pod::run_requesting(&host, "a", json!({"cpu": "100m"}), json!({}));
    // It would fit on the node alone, so no API server refuses it.
    let neighbour = Pod::run_requesting(&host, "b", json!({"cpu": "100m"}), json!({}));
    let all = host.node()["status"]["allocatable"]["cpu"].take();
    let patch = json!({"spec": {"containers": [{"name": "main", "resources": {"requests": {"cpu": all}}}]}});
    host.cluster.kubectl(&format!(
        "patch pod {} --subresource resize -p '{patch}'",
        resized.name
    ));
    eventually("the resize is pending", || {
        resized.status()["conditions"]
            .to_string()
            .contains("PodResizePending")
    });

    let mut device = offer_devices(&host);
    let main = container(&host, "main", device.clone());
    device["command"] = json!(["busybox", "true"]);
    let spec = json!({"initContainers": [container(&host, "probe", device)], "containers": [main]});
    let doomed = Pod::run(&host, "c", spec);

    host.set("kubelet: {containerLogMaxFiles: 7}");
    host.run("nodereg apply")
        .exits(3)
        .says("any restart")
        .says(&doomed.id())
        .never_mentions(&resized.id());
    host.run("nodereg apply --ignore-preflight-errors PodLoss")
        .succeeds();
    resized.assert_unharmed();
    neighbour.assert_unharmed();
}
