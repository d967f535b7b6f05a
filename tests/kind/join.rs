//! A worker's join from start to end: success, repetition, interruption and failure.

use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::json;

use crate::support::{Cluster, FATAL, FATAL_WORDS, agent_config, eventually, join_config};

#[test]
#[ignore = "needs Docker"]
fn the_printed_join_line_works_and_can_be_repeated() {
    let cluster = Cluster::shared();
    let host = cluster.host();
    let token = cluster.new_token("");

    // `Token` displays as the printed line after "kubeadm join", and refuses any other shape.
    host.join_with(&token, "").succeeds();

    assert_eq!(
        host.node()["status"]["nodeInfo"]["machineID"],
        host.read("/etc/machine-id")
    );
    assert!(
        host.exists("/etc/nodereg/conf.d/zz-join.yaml")
            && host.exists("/var/lib/nodereg/state.json")
    );
    host.assert_no_trace_of(&token);
    host.wait_ready();

    let pid = host.kubelet_pid();
    let repeat = || {
        let result =
            host.assert_writes_nothing(|| host.join_with(&token, "-o json").succeeds().json());
        assert_eq!(
            (&result["changed"], &result["nodeName"]),
            (&json!(false), &json!(host.name))
        );
        assert_eq!(host.kubelet_pid(), pid);
    };
    repeat();
    cluster
        .control_plane
        .sh(&format!("kubeadm token delete {}", token.id));
    repeat();
}

#[test]
#[ignore = "needs Docker"]
fn a_dry_run_writes_nothing_and_the_node_is_then_born_with_its_taints() {
    let host = Cluster::shared().host();
    let config = join_config(
        "
        nodeRegistration:
          taints:
            - {key: example.com/dedicated, value: batch, effect: NoSchedule}
            - {key: example.com/new, effect: NoExecute}",
    ) + &agent_config(
        "labels: {example.com/pool: batch}\nannotations: {example.com/rack: r12}",
    );
    host.write("/root/join.yaml", config);

    host.assert_writes_nothing(|| host.join("--config /root/join.yaml --dry-run"))
        .succeeds()
        .prints("+KUBELET_KUBEADM_ARGS=")
        .prints("--register-with-taints=example.com/dedicated=batch:NoSchedule,example.com/new:NoExecute");
    assert!(host.node().is_null() && host.kubelet_pid() == 0);

    let versions = host.node_versions_during(|| {
        assert_eq!(
            host.join("--config /root/join.yaml -o json")
                .succeeds()
                .json()["changed"],
            true
        );
    });

    let taints = versions[0]["spec"]["taints"]
        .as_array()
        .expect("the first version has taints");
    assert!(taints.contains(
        &json!({"key": "example.com/dedicated", "value": "batch", "effect": "NoSchedule"})
    ));
    assert!(
        taints
            .iter()
            .any(|taint| taint["key"] == "example.com/new" && taint["effect"] == "NoExecute")
    );
    let metadata = &host.node()["metadata"];
    assert_eq!(metadata["labels"]["example.com/pool"], "batch");
    assert_eq!(metadata["annotations"]["example.com/rack"], "r12");
}

#[test]
#[ignore = "needs Docker"]
fn a_host_of_another_cluster_is_refused() {
    let other = Cluster::shared_at("1.33.4");
    // A kubelet that both clusters accept, so that its version cannot be the reason.
    let host = Cluster::shared().host_at("1.33.4");
    host.join("--wait-ready").succeeds();
    let pid = host.kubelet_pid();

    host.assert_writes_nothing(|| host.join_with(&other.token, ""))
        .exits(3)
        .says("another cluster");

    assert_eq!(host.kubelet_pid(), pid);
    assert!(other.get(&format!("node {}", host.name)).is_null());
}

#[test]
#[ignore = "needs Docker"]
fn a_dying_kubelet_is_quoted_and_a_corrected_join_succeeds() {
    let host = Cluster::shared().host();
    host.write("/root/join.yaml", agent_config(FATAL));

    host.join("--config /root/join.yaml")
        .exits(5)
        .says(FATAL_WORDS);

    let told = SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap()
        .as_secs_f64();
    let journal = host.sh(&format!(
        "journalctl --unit kubelet --output short-unix | grep '{FATAL_WORDS}'"
    ));
    let died: f64 = journal.split(' ').next().unwrap().parse().unwrap();
    assert!(
        told - died < 5.0,
        "told {:.1} s after the kubelet died",
        told - died
    );
    host.assert_no_trace_of(&host.cluster.token);

    host.write("/root/join.yaml", agent_config("kubelet: {maxPods: 50}"));
    host.join("--config /root/join.yaml").succeeds();
    assert_eq!(host.configz()["maxPods"], 50);
}

#[test]
#[ignore = "needs Docker"]
fn only_wait_ready_waits_for_the_pod_network() {
    let host = Cluster::shared().host();
    host.sh(
        "mkdir -p /etc/cni/net.d; mount -t tmpfs -o ro none /etc/cni/net.d; systemctl restart containerd",
    );

    host.join("").succeeds();
    let mut join = host.spawn(&format!("nodereg join {} --wait-ready", host.cluster.token));
    join.says("Ready");
    eventually("the kubelet reports the missing network", || {
        host.node()["status"]["conditions"]
            .to_string()
            .contains("NetworkPluginNotReady")
    });
    assert!(join.is_running());

    host.sh("umount --lazy /etc/cni/net.d; systemctl restart containerd");
    join.finish().succeeds();
    assert!(host.is_ready());
}

#[test]
#[ignore = "needs Docker"]
fn the_node_can_be_named_otherwise_than_the_host() {
    let host = Cluster::shared().host();
    // The Node keeps the container's name, so that the harness finds and deletes it.
    host.sh("hostname something-else");

    let result = host
        .join(&format!("--node-name {} -o json", host.name))
        .succeeds()
        .json();

    assert_eq!(result["nodeName"], host.name);
    assert!(
        host.kubelet_args()
            .contains(&format!("--hostname-override={}", host.name))
    );
    host.wait_ready();
}
