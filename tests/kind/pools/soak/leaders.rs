//! A latency profile, while members fall silent and controllers come and go.

use serde_json::json;

use crate::pools::{TURN, label, members, wait_one_at_a_time};
use crate::support::{Cluster, Host, VERSION, eventually};

#[test]
#[ignore = "needs Docker"]
fn a_profile_is_rolled_out_across_silence_a_pause_and_a_change_of_leader() {
    let cluster = Cluster::own(&VERSION);
    let control_plane = &cluster.control_plane;
    cluster.run_controller_unit();
    let (pool, [first, second]) = members(
        &cluster,
        "slow",
        ["restart: {policy: Automatic, spread: 0s}"; 2],
    );
    let frequency = |host: &Host| host.configz()["nodeStatusUpdateFrequency"].take();
    let set_profile = |profile: &str| {
        let spec = json!({"workerLatencyProfile": profile});
        cluster.apply(&json!({"apiVersion": "nodereg.io/v1alpha1", "kind": "NodeConfig", "metadata": {"name": "cluster"}, "spec": spec}));
    };

    second.sh("systemctl stop nodereg");
    pool.edit(json!({"rollout": {"strategy": null}}));
    set_profile("MediumUpdateAverageReaction");
    pool.wait_note(&first.name, "Waiting");
    assert!(
        pool.wait("Progressing", "WaitingForVerdicts")
            .contains(&second.name)
    );
    assert!(label(&first.node(), TURN).is_null());
    pool.edit(json!({"rollout": {"paused": true}}));
    second.sh("systemctl start nodereg");
    pool.wait("Progressing", "Paused");

    // The turn outlives its leader, and no other begins without one.
    let leader = cluster.leader();
    control_plane.sh("systemd-run --unit standby nodereg controller --kubeconfig /etc/kubernetes/nodereg-controller.conf");
    first.cut_off(|| {
        pool.edit(json!({"rollout": {"paused": false}}));
        assert!(pool.wait("Halted", "NodeSilent").contains(&first.name));
        pool.edit(json!({"rollout": {"paused": true}}));
        pool.wait("Halted", "NodeSilent");
        control_plane.sh("systemctl kill --signal STOP nodereg-controller");
    });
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
    control_plane
        .run("nodereg nodes")
        .succeeds()
        .says("no nodereg controller leads");

    control_plane.sh("systemctl start nodereg-controller");
    wait_one_at_a_time(&cluster, &pool, "Updated");
    assert_eq!(frequency(&second), "20s");

    // Without their pool, they follow the NodeConfig by themselves again.
    cluster.kubectl("delete nrpool slow");
    set_profile("Default");
    eventually("both have the new profile", || {
        [frequency(&first), frequency(&second)] == ["10s"; 2]
    });
}
