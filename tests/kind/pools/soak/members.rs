//! What a host that joins a pool starts on, and how long its membership lasts.

use serde_json::json;

use crate::pools::{POOL, cluster, label};
use crate::support::{eventually, lasting_taints};

#[test]
#[ignore = "needs Docker"]
fn a_host_whose_node_was_deleted_registers_with_the_taints_of_its_next_pool_alone() {
    let cluster = cluster();
    let host = cluster.blank_host();
    host.install_deb("1.0.0");
    for name in ["former", "next"] {
        let pool = cluster.pool(
            name,
            json!({"taints": [{"key": name, "effect": "NoSchedule"}]}),
        );
        let token = cluster.nodereg_token(&format!("--pool {name} --node {}", host.name));

        let versions = host.node_versions_during(|| host.join_with(&token, "").succeeds());

        assert_eq!(
            lasting_taints(&versions[0]),
            [format!("{name}=:NoSchedule")]
        );
        host.wait_label(POOL, name);
        pool.wait_updated();
        assert_eq!(host.taints(), [format!("{name}=:NoSchedule")]);
        cluster.kubectl(&format!("delete node {}", host.name));
    }
    cluster.kubectl("delete nrpool former next");
}

#[test]
#[ignore = "needs Docker"]
fn a_host_starts_on_proved_settings_alone_and_its_record_goes_with_the_pool() {
    let cluster = cluster();
    let rollout = json!({"strategy": "Restart", "soak": "1s"});
    let pool = cluster.pool(
        "lasting",
        json!({"kubelet": {"imageGCHighThresholdPercent": 200}, "rollout": rollout}),
    );
    let token = |options: &str| {
        cluster
            .control_plane
            .sh(&format!("nodereg token create --pool lasting {options}"))
    };
    let first = cluster.blank_host();
    first.install_deb("1.0.0");

    first.run(&token("")).succeeds().says("starts without them");
    pool.wait("Halted", "NodeRefused");
    pool.edit(json!({"kubelet": {"imageGCHighThresholdPercent": null, "maxPods": 60}}));
    pool.wait_updated();

    // Another machine takes its name, and has no daemon that could take a turn.
    first.sh("systemctl stop nodereg kubelet");
    eventually("the Node is not Ready", || !first.is_ready());
    let second = cluster.host();
    let join = format!("{} --node-name {}", token(""), first.name);
    second.run(&join).succeeds().says("joins the pool lasting");
    assert_eq!(first.configz()["maxPods"], 60);

    cluster.kubectl("delete nrpool lasting");
    let again = cluster.pool("lasting", json!({"labels": {"again": ""}}));
    again.wait_updated();
    eventually("the record is gone", || {
        cluster
            .get(&format!("nodepoolmember {}", first.name))
            .is_null()
    });
    assert_eq!(again.object()["status"]["nodes"], 0);
    assert!(label(&first.node(), "again").is_null() && label(&first.node(), POOL) == "lasting");
    cluster.kubectl("delete nrpool lasting");
}
