//! A pool's kubelet settings, on real kubelets.

use serde_json::json;

use super::{AUTOMATIC, TURN, cluster, label, wait_event};
use crate::support::{Cluster, Host, Pool, STATE, eventually};

/// Joined hosts with these AgentConfiguration fields, in the order in which they get their turns.
fn members<const N: usize>(cluster: &Cluster, name: &str, fields: [&str; N]) -> (Pool, [Host; N]) {
    let mut hosts = fields.map(|_| cluster.managed_host(""));
    hosts.sort_by(|one, other| one.name.cmp(&other.name));
    for (host, fields) in hosts.iter().zip(fields) {
        host.set(fields);
        host.wait_ready();
        host.after_a_pass();
    }
    let pool = cluster.pool(
        name,
        json!({"nodeNames": Vec::from_iter(hosts.iter().map(|host| &host.name))}),
    );
    for host in &hosts {
        eventually("the member has reported", || {
            host.node()["metadata"]["annotations"]["nodereg.io/report"]
                .to_string()
                .contains("automatic")
        });
    }
    (pool, hosts)
}

/// Waits until the pool has this phase, and asserts that no two nodes have a turn on the way.
#[track_caller]
fn wait_one_at_a_time(cluster: &Cluster, pool: &Pool, phase: &str) {
    let selector = format!("{TURN},{}={}", super::POOL, pool.name);
    eventually(&format!("the pool is {phase}"), || {
        assert!(cluster.get(&format!("nodes --selector {selector}"))["items"][1].is_null());
        let object = cluster.get(&format!("nodepool {}", pool.name));
        object["status"]["observedGeneration"] == object["metadata"]["generation"]
            && object["status"]["conditions"][0]["reason"] == phase
    });
}

#[test]
#[ignore = "needs Docker"]
fn a_bad_change_stops_at_the_first_node_and_a_good_one_goes_on() {
    let cluster = cluster();
    let (pool, [first, second, manual]) = members(&cluster, "rollout", [AUTOMATIC, AUTOMATIC, ""]);
    let pids = || [&second, &manual].map(Host::kubelet_pid);
    let before = pids();

    pool.edit(json!({"kubelet": {"podPidsLimit": 2}}));
    let message = pool.wait("Halted", "RolledBack");
    assert!(
        message.contains(&first.name) && message.contains("starts no new pod"),
        "{message}"
    );
    assert_eq!(wait_event(&cluster, "rollout", "Halted"), message);
    // On a busy machine, a controller that is late with its Lease stands by for a moment.
    eventually("the metrics show the halt", || {
        let metrics = cluster
            .control_plane
            .sh("curl --silent 127.0.0.1:10291/metrics");
        metrics.contains("nodereg_pool_halted{pool=\"rollout\"} 1")
    });
    eventually("the manual node is offered nothing", || {
        manual.status()["pending"].is_null()
    });

    // A correction that the kubelet refuses when it is asked.
    let pid = first.kubelet_pid();
    pool.edit(json!({"kubelet": {"podPidsLimit": null, "imageGCHighThresholdPercent": 200}}));
    assert!(
        pool.wait("Halted", "NodeRefused")
            .contains("imageGCHighThresholdPercent")
    );
    assert_eq!((first.kubelet_pid(), pids()), (pid, before));

    pool.edit(json!({"kubelet": {"imageGCHighThresholdPercent": null, "maxPods": 60}}));
    wait_one_at_a_time(&cluster, &pool, "WaitingForApply");
    assert_eq!(
        [&first, &second, &manual].map(|host| host.configz()["maxPods"].take()),
        [60, 60, 110]
    );
    let rows = cluster
        .control_plane
        .run("nodereg nodes -o json")
        .succeeds()
        .json();
    let row = rows
        .as_array()
        .unwrap()
        .iter()
        .find(|row| row["name"] == manual.name)
        .unwrap();
    assert!(row["pool"] == "rollout" && row["pending"] == true, "{row}");

    manual.run("nodereg apply").succeeds();
    pool.wait_updated();
    assert_eq!(manual.configz()["maxPods"], 60);

    // A member that has lost its state goes on following its pool.
    manual.sh(&format!("rm {STATE}; nodereg adopt"));
    manual
        .run("nodereg settings maxPods")
        .succeeds()
        .prints("pool");
    assert!(manual.status()["pending"].is_null());
    assert!(
        !manual
            .read("/etc/nodereg/conf.d/00-adopted.yaml")
            .contains("maxPods")
    );
    cluster.kubectl("delete nodepool rollout");
}

#[test]
#[ignore = "needs Docker"]
fn a_profile_is_rolled_out_across_silence_a_pause_and_a_change_of_leader() {
    let cluster = Cluster::own(&crate::support::VERSION);
    let control_plane = &cluster.control_plane;
    cluster.run_controller_unit();
    let (pool, [first, second]) = members(&cluster, "slow", [AUTOMATIC; 2]);
    let frequency = |host: &Host| host.configz()["nodeStatusUpdateFrequency"].take();

    first.sh("systemctl stop nodereg");
    let spec = json!({"workerLatencyProfile": "MediumUpdateAverageReaction"});
    cluster.apply(&json!({"apiVersion": "nodereg.io/v1alpha1", "kind": "NodeConfig", "metadata": {"name": "cluster"}, "spec": spec}));
    assert!(pool.wait("Halted", "NodeSilent").contains(&first.name));
    second.after_a_pass();
    assert!(second.status()["pending"].is_null());

    // The turn outlives its leader, and no other begins without one.
    let leader = cluster.leader();
    control_plane.sh("systemd-run --unit standby nodereg controller --kubeconfig /etc/kubernetes/nodereg-controller.conf");
    pool.edit(json!({"rollout": {"paused": true}}));
    pool.wait("Halted", "NodeSilent");
    control_plane.sh("systemctl kill --signal STOP nodereg-controller");
    first.sh("systemctl start nodereg");
    eventually("the other controller leads", || cluster.leader() != leader);
    pool.wait("Progressing", "Paused");
    assert_eq!([frequency(&first), frequency(&second)], ["20s", "10s"]);
    control_plane.sh("systemctl kill --signal CONT nodereg-controller");
    eventually("the old leader stands down", || {
        control_plane
            .sh("curl --silent 127.0.0.1:10291/metrics")
            .contains("nodereg_controller_leader 0")
    });

    control_plane.sh("systemctl stop nodereg-controller standby");
    assert_eq!(cluster.leader(), "");
    pool.edit(json!({"rollout": {"paused": false}}));
    second.after_a_pass();
    assert!(second.status()["pending"].is_null() && label(&second.node(), TURN).is_null());

    control_plane.sh("systemctl start nodereg-controller");
    wait_one_at_a_time(&cluster, &pool, "Updated");
    assert_eq!(frequency(&second), "20s");
}
