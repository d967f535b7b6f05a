//! A node's life from its join to its reset, on a real kernel.

use serde_json::Value;

use crate::support::{FATAL, FATAL_WORDS, Guest, KUBELET_CONFIG, STATE, eventually};

/// `systemd-analyze security` rates from 0 to 10, and lower is tighter.
const MOST_EXPOSURE: &str = "25";

#[test]
#[ignore = "needs Docker"]
fn a_node_is_changed_rolled_back_rebooted_and_reset() {
    let guest = Guest::with_package();
    guest.join("--wait-ready").succeeds();
    guest.run_pod();
    let container = guest.cgroup_of_the_pod();

    // The daemon makes this change, from inside its sandbox.
    let automatic = "restart: {policy: Automatic, spread: 0s}";
    guest.set(&format!(
        "{automatic}\nlabels: {{rack: r1}}\nkubelet: {{maxPods: 50}}"
    ));
    guest.wait_event("Applied");
    guest.wait_label("rack", "r1");
    assert_eq!(guest.configz()["maxPods"], 50);
    let security = guest.sh(&format!(
        "systemd-analyze security --threshold {MOST_EXPOSURE} nodereg"
    ));
    eprintln!("{}", security.lines().last().unwrap());

    guest.set("kubelet: {maxPods: 50, evictionHard: {memory.available: 95%}}");
    guest.run("nodereg apply").exits(3).says("PodLoss");
    guest.set(FATAL);
    guest
        .run("nodereg apply --ignore-preflight-errors PodLoss")
        .exits(5)
        .says(FATAL_WORDS)
        .says("restored the last good files and restarted it");
    guest.set("kubelet: {maxPods: 50}");
    assert_eq!(guest.configz()["maxPods"], 50);
    assert_eq!(guest.cgroup_of_the_pod(), container);

    let before = guest.node();
    guest.shut_down();
    guest.boot("");
    let boot_id = |node: &Value| node["status"]["nodeInfo"]["bootID"].clone();
    eventually("the Node shows the new boot", || {
        boot_id(&guest.node()) != boot_id(&before)
    });
    guest.wait_well();
    assert_eq!(guest.node()["metadata"]["uid"], before["metadata"]["uid"]);
    assert_eq!(
        guest.run("nodereg apply -o json").succeeds().json()["changed"],
        false
    );

    guest.run("nodereg reset --force").succeeds();
    assert!(guest.kubelet_pid() == 0 && !guest.exists(KUBELET_CONFIG));
    assert_eq!(guest.read_yaml(STATE)["left"], true);
}

#[test]
#[ignore = "needs Docker"]
fn node_info_and_capacity_are_the_kubelets_with_huge_pages_and_swap() {
    let guest = Guest::with_package();
    guest.sh("echo 16 >/proc/sys/vm/nr_hugepages; mkswap /dev/vda; swapon /dev/vda");
    guest
        .join("")
        .exits(3)
        .says("swap is on (/dev/vda)")
        .says("failSwapOn");

    // With registerNode off, the first version of the Node is nodereg's alone.
    guest.set("kubelet: {registerNode: false, failSwapOn: false}");
    let versions = guest.node_versions_during(|| guest.join("--wait-ready").succeeds());

    let (ours, kubelets) = (&versions[0]["status"], &guest.node()["status"]);
    assert_eq!(ours["conditions"][0]["reason"], "AwaitingKubelet");
    assert_eq!(kubelets["capacity"]["hugepages-2Mi"], "32Mi");
    assert!(kubelets["nodeInfo"]["swap"]["capacity"].as_u64() > Some(0));
    for field in ["nodeInfo", "capacity", "addresses"] {
        assert_eq!(ours[field], kubelets[field], "{field}");
    }
}
