//! The daemon among other writers and clients: it takes only what is its own, and floods nobody.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::has_problem;
use crate::support::{Cluster, ENV_FILE, Host, METRICS, eventually, undisturbed};

#[track_caller]
fn label(host: &Host, change: &str) {
    let command = format!("label node {} {change}", host.name);
    host.cluster.kubectl(&command);
}

#[test]
#[ignore = "needs Docker"]
fn an_admins_labels_are_not_claimed_after_the_node_registers_again() {
    let host = Cluster::shared().managed_host("labels: {ours: a}");
    host.sh(&format!("systemctl stop nodereg; chmod 600 {ENV_FILE}"));
    host.cluster.kubectl(&format!("delete node {}", host.name));
    host.restart_kubelet();
    eventually("the kubelet has registered", || !host.node().is_null());

    // One label is there when the daemon first sees the new Node, and one comes later.
    label(&host, "early=a");
    host.set("labels: {ours: a, early: a, step: first}");
    host.sh("systemctl start nodereg");
    host.wait_label("step", "first");
    label(&host, "late=a");
    host.set("labels: {ours: a, early: a, late: a, step: second}");
    host.wait_label("step", "second");

    host.set("labels: {step: third}");
    host.wait_label("step", "third");
    let labels = host.node()["metadata"]["labels"].take();
    assert_eq!(
        json!(["ours", "early", "late"].map(|key| &labels[key])),
        json!([null, "a", "a"])
    );

    // The daemon rewrote the flags on the way, from within its sandbox.
    eventually("the flags have the new label", || {
        host.read(ENV_FILE).contains("step=third")
    });
    assert_eq!(host.sh(&format!("stat -c %a {ENV_FILE}")), "600");
}

/// Keeps removing a label for this long, and returns how often it came back.
fn restorations_while_fighting(host: &Host, key: &str, span: Duration) -> usize {
    let versions = host.node_versions_during(|| {
        let start = Instant::now();
        while start.elapsed() < span {
            label(host, &format!("{key}-"));
        }
    });
    let has_label = |node: &Value| !node["metadata"]["labels"][key].is_null();
    let pairs = versions.windows(2);
    pairs
        .filter(|pair| !has_label(&pair[0]) && has_label(&pair[1]))
        .count()
}

#[test]
#[ignore = "needs Docker"]
fn idle_clients_a_fight_over_a_label_and_many_problems_stay_within_bounds() {
    let host = Cluster::shared().managed_host(&format!("{METRICS}\nlabels: {{pool: a}}"));

    let crowded = "for _ in {1..100}; do exec {idle}<>/dev/tcp/127.0.0.1/10290; done
        curl -sS --max-time 3 127.0.0.1:10290/healthz";
    undisturbed(|| host.run(crowded)).succeeds().prints("ok");

    eventually("the daemon reports the fight", || {
        label(&host, "pool-");
        has_problem(&host, "MarkContested")
    });
    assert!(host.wait_event("MarkContested").contains("pool"));
    let restorations = restorations_while_fighting(&host, "pool", Duration::from_secs(10));
    assert!(restorations <= 4, "it came back {restorations} times");
    host.wait_label("pool", "a");

    // No node may set these labels, and each is a problem of its own.
    let roles: Vec<_> = (0..60)
        .map(|number| format!("node-role.kubernetes.io/role-{number}: ''"))
        .collect();
    host.set(&format!("labels: {{pool: a, {}}}", roles.join(", ")));
    host.wait_event("MarkRefused");
    host.after_a_pass();
    let events = host.events("MarkRefused").len();
    assert!(events <= 25, "it posted {events} Events");
}
