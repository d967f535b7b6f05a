//! What keeps a pool from saying `Updated`, and what halts it.

use serde_json::json;

use crate::pools::{TURN, cluster, label, members, row};
use crate::support::{Workload, eventually};

#[test]
#[ignore = "needs Docker"]
fn neither_an_override_nor_broken_logs_count_as_updated() {
    let cluster = cluster();
    let (pool, [host]) = members(&cluster, "evidence", ["kubelet: {maxPods: 110}"]);

    pool.edit(json!({"kubelet": {"maxPods": 60}}));
    assert!(pool.wait("Updated", "Overridden").contains("maxPods"));

    pool.edit(json!({"kubelet": {"maxPods": null, "serverTLSBootstrap": true}}));
    eventually(
        "the pool names the certificate that nobody approves",
        || {
            let status = pool.object()["status"].take();
            assert_eq!(status["updated"], 0, "{status:#}");
            status["notUpdated"]
                .to_string()
                .contains("serving certificate")
        },
    );
    let address = host.sh("hostname -I | cut -d ' ' -f 1");
    pool.edit(json!({"servingCertificates": "Approve", "subnets": [format!("{address}/32")]}));
    pool.wait_updated();
    cluster.kubectl("delete nrpool evidence");
}

#[test]
#[ignore = "needs Docker"]
fn a_rollback_by_hand_halts_a_manual_pool() {
    let cluster = cluster();
    let (pool, [first, second]) = members(&cluster, "by-hand", [""; 2]);
    pool.edit(json!({"kubelet": {"podPidsLimit": 2}, "rollout": {"strategy": null}}));
    eventually("both are invited", || {
        [&first, &second]
            .iter()
            .all(|host| host.status()["pending"].is_object())
    });

    first.run("nodereg apply").exits(5);

    assert!(pool.wait("Halted", "RolledBack").contains(&first.name));
    eventually("the other is no longer invited", || {
        second.status()["pending"].is_null()
    });
    assert_eq!(row(&first)["rollout"], "Failed");
    cluster.kubectl("delete nrpool by-hand");
}

#[test]
#[ignore = "needs Docker"]
fn a_node_that_is_deleted_in_its_turn_keeps_its_place_and_the_change() {
    let cluster = cluster();
    let (pool, [first, second]) = members(&cluster, "deleted", [""; 2]);
    let pid = first.kubelet_pid();
    pool.edit(json!({"kubelet": {"maxPods": 60}}));
    eventually("the first has restarted", || {
        ![0, pid].contains(&first.kubelet_pid())
    });
    first.wait_healthy();

    cluster.kubectl(&format!("delete node {}", first.name));

    assert!(
        pool.wait_note(&first.name, "Changing")
            .contains("keeps its place")
            || first.node().is_object()
    );
    first.after_a_pass();
    assert!(first.status()["lastRollback"].is_null());
    assert!(label(&second.node(), TURN).is_null() || first.node().is_object());
    first.run("nodereg join").succeeds();
    pool.wait_updated();
    assert_eq!(
        [&first, &second].map(|host| host.configz()["maxPods"].take()),
        [60; 2]
    );
    cluster.kubectl("delete nrpool deleted");
}

#[test]
#[ignore = "needs Docker"]
fn a_no_execute_taint_waits_for_its_pods_or_evicts_them_within_their_budget() {
    let cluster = cluster();
    let workload = Workload::new(&cluster);
    let join = || {
        let host = cluster.host();
        host.configure(workload.configuration());
        host.join("--wait-ready").succeeds();
        host
    };
    let member = join();
    workload.run("StatefulSet", 2, 1);
    let pods = workload.watch();
    let taints = json!([{"key": "hard", "effect": "NoExecute"}]);
    let pool = cluster.pool(
        "expelling",
        json!({"nodeNames": [member.name], "taints": taints}),
    );
    assert!(
        pool.wait("Progressing", "WaitingForPods")
            .contains("statefulset-1")
    );

    // The first pod has nowhere to go, so the budget holds the second.
    pool.edit(json!({"rollout": {"strategy": "Drain", "soak": "1s", "drain": {"timeout": "15s"}}}));
    assert!(
        pool.wait("Halted", "DrainBlocked")
            .contains("disruption budget")
    );
    assert!(!member.taints().contains(&"hard=:NoExecute".to_owned()));

    workload.wait_ready("statefulset");
    let _outsider = join();
    pool.edit(json!({"rollout": {"drain": null}}));
    pool.wait_updated();
    workload.wait_ready("statefulset");
    assert_eq!(member.taints()[1..], ["hard=:NoExecute"]);
    // The first pod came back while the pool was halted, and so was evicted twice.
    assert_eq!(pods.fewest_ready("statefulset", 2), (1, 5));
    cluster.kubectl("delete nrpool expelling");
}
