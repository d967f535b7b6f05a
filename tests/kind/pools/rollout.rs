//! A pool's kubelet settings, on real kubelets.

use serde_json::json;

use super::{cluster, members, row, wait_event, wait_one_at_a_time};
use crate::support::{Host, STATE, eventually};

#[test]
#[ignore = "needs Docker"]
fn a_bad_change_stops_at_the_first_node_and_a_good_one_goes_on() {
    let cluster = cluster();
    let (pool, [first, second, manual]) =
        members(&cluster, "rollout", ["", "", "restart: {policy: Manual}"]);
    let pids = || [&second, &manual].map(Host::kubelet_pid);
    let before = pids();

    pool.edit(json!({"kubelet": {"podPidsLimit": 2}, "rollout": {"maxUnavailable": 3}}));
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

    // The halt comes before the rollback has ended, and outlasts the daemon.
    first.wait_event("RolledBack");
    let pid = first.kubelet_pid();
    first.restart_daemon();
    first.after_a_pass();
    assert_eq!(pool.wait("Halted", "RolledBack"), message);

    // A correction that the kubelet refuses when it is asked.
    pool.edit(json!({"kubelet": {"podPidsLimit": null, "imageGCHighThresholdPercent": 200}}));
    assert!(
        pool.wait("Halted", "NodeRefused")
            .contains("imageGCHighThresholdPercent")
    );
    assert_eq!((first.kubelet_pid(), pids()), (pid, before));

    let preview = json!({"maxUnavailable": 1, "paused": true});
    pool.edit(json!({"kubelet": {"imageGCHighThresholdPercent": null, "maxPods": 60}, "rollout": preview}));
    pool.wait("Progressing", "Paused");
    assert!(row(&second)["rollout"] == "Accepts" && pids() == before);

    pool.edit(json!({"rollout": {"paused": false}}));
    wait_one_at_a_time(&cluster, &pool, "WaitingForApply");
    assert_eq!(
        [&first, &second, &manual].map(|host| host.configz()["maxPods"].take()),
        [60, 60, 110]
    );
    let row = row(&manual);
    assert!(row["pool"] == "rollout" && row["pending"] == true, "{row}");

    manual.run("nodereg apply").succeeds();
    pool.wait_updated();
    assert_eq!(manual.configz()["maxPods"], 60);
    assert_eq!(manual.status()["pool"]["name"], "rollout");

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
    cluster.kubectl("delete nrpool rollout");
}
