//! The check `PodLoss`: a change that would cost a running pod is refused before it is made.

use std::time::Duration;

use serde_json::{Value, json};

use super::pods::{Pod, requiring, selecting};
use super::wait_heartbeats;
use crate::support::{Cluster, KUBELET_CONFIG, eventually, join_config, undisturbed};

#[test]
#[ignore = "needs Docker"]
fn apply_refuses_what_would_cost_a_pod_and_passes_the_very_limit() {
    const LABELS: &str = "labels: {disk: ssd, rack: r1, spare: x}";
    let host = Cluster::shared().host();
    host.set(LABELS);
    host.join("--wait-ready").succeeds();
    // No pod of another test may count against the limits.
    host.cluster.kubectl(&format!("cordon {}", host.name));
    let requests = json!({"cpu": "500m", "memory": "512Mi"});
    let older = Pod::run_requesting(&host, "a", requests, selecting("disk", "ssd"));
    let newer = Pod::run(&host, "b", requiring("rack", "r1"));
    let (pid, config) = (host.kubelet_pid(), host.read(KUBELET_CONFIG));
    let refused = |fields: &str, setting: &str| {
        host.set(fields);
        let output = host.run("nodereg apply").exits(3);
        output.says("[ERROR PodLoss]").says(setting)
    };
    let kubelet = |fields: &str| format!("{LABELS}\nkubelet: {{{fields}}}");

    // Pods made within one second are admitted in either order.
    let either = format!("default/{}-", host.name);
    refused(&kubelet("maxPods: 1"), "maxPods").says(&either);

    let capacity = host.node()["status"]["capacity"].take();
    let number = |resource: &str| -> u64 {
        let text = capacity[resource].as_str().unwrap();
        text.trim_end_matches("Ki").parse().unwrap()
    };
    let cpu = format!("kubeReserved: {{cpu: {}m}}", number("cpu") * 1000 - 400);
    refused(&kubelet(&cpu), "kubeReserved").says(&older.id());
    let memory = number("memory") - 400 * 1024;
    let memory = format!("systemReserved: {{memory: {memory}Ki}}");
    refused(&kubelet(&memory), "systemReserved").says(&older.id());

    for signal in ["memory.available", "nodefs.available", "pid.available"] {
        let threshold = format!("evictionHard: {{{signal}: 99.999%}}");
        refused(&kubelet(&threshold), signal).says(&either);
    }

    refused("labels: {rack: r1, spare: x}", "disk")
        .says(&older.id())
        .never_mentions(&newer.id());
    refused("labels: {disk: ssd, rack: r2, spare: x}", "rack")
        .says(&newer.id())
        .never_mentions(&older.id());
    let labels = || {
        let node = host.node();
        json!(["disk", "rack", "spare"].map(|key| &node["metadata"]["labels"][key]))
    };
    assert_eq!(labels(), json!(["ssd", "r1", "x"]));
    assert_eq!(
        (host.kubelet_pid(), host.read(KUBELET_CONFIG)),
        (pid, config)
    );

    // As many pods as run, and without a label that none of them selects.
    host.set("labels: {disk: ssd, rack: r1}\nkubelet: {maxPods: 2}");
    let output = undisturbed(|| host.run("nodereg apply -o json"));
    let unproved = output.succeeds().within(Duration::from_secs(20)).json()["unproved"].take();
    assert_eq!(
        unproved,
        json!(["a new pod starts (the node has room for fewer than 3 more pods)"])
    );
    assert_eq!(host.configz()["maxPods"], 2);
    older.assert_unharmed();
    newer.assert_unharmed();

    refused("labels: {rack: r1}\nkubelet: {maxPods: 2}", "disk");
    host.run("nodereg apply --ignore-preflight-errors PodLoss")
        .succeeds()
        .says("[WARNING PodLoss]");
    assert_eq!(labels(), json!([null, "r1", null]));
}

#[test]
#[ignore = "needs Docker"]
fn the_daemon_keeps_a_selected_label_and_holds_a_restart_that_would_cost_a_pod() {
    let host = Cluster::shared().managed_host("labels: {disk: ssd}");
    host.wait_ready();
    host.cluster.kubectl(&format!("cordon {}", host.name));
    // A waiver in the configuration is for an admin's commands alone.
    host.configure(join_config(
        "nodeRegistration: {ignorePreflightErrors: [PodLoss]}",
    ));
    let picky = Pod::run(&host, "a", selecting("disk", "ssd"));
    let plain = Pod::run(&host, "b", json!({}));

    host.set("labels: {other: x}");
    let message = host.wait_event("PodLoss");
    assert!(
        message.contains(&picky.id()) && message.contains("disk"),
        "{message}"
    );
    host.after_a_pass();
    assert_eq!(host.node()["metadata"]["labels"]["disk"], "ssd");

    // The restart that the label's loss would have struck at.
    host.restart_kubelet();
    wait_heartbeats(&host, 1);
    picky.assert_unharmed();

    let pid = host.kubelet_pid();
    host.set(
        "labels: {disk: ssd}\nrestart: {policy: Automatic, spread: 0s}\nkubelet: {maxPods: 1}",
    );
    host.wait_event("RestartHeld");
    eventually("an Event names the setting", || {
        let messages = [host.events("RestartHeld"), host.events("PodLoss")].concat();
        messages.iter().any(|message| message.contains("maxPods"))
    });
    host.after_a_pass();
    assert_eq!(host.kubelet_pid(), pid);
    picky.assert_unharmed();
    plain.assert_unharmed();

    picky.delete();
    host.set("");
    host.wait_label("disk", Value::Null);
}

#[test]
#[ignore = "needs Docker"]
fn pods_per_core_is_held_against_the_pods() {
    let host = Cluster::shared().host();
    host.join("--wait-ready").succeeds();
    let cores = host.node()["status"]["capacity"]["cpu"].take();
    let cores: usize = cores.as_str().unwrap().parse().unwrap();
    let pods = Vec::from_iter((0..=cores).map(|n| Pod::run(&host, &n.to_string(), json!({}))));

    host.set("kubelet: {podsPerCore: 1}");
    host.run("nodereg apply")
        .exits(3)
        .says("[ERROR PodLoss]")
        .says("podsPerCore")
        .says(&format!("default/{}-", host.name));
    pods.iter().for_each(Pod::assert_unharmed);
}
