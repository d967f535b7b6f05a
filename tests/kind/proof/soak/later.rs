//! An upgrade to the lab's newest kubelet, which may be stricter than the packaged ones.

use crate::support::{Cluster, VERSION};

#[test]
#[ignore = "needs Docker"]
fn the_guard_carries_a_node_past_a_gate_that_others_depend_on_and_past_cgroup_v1() {
    let host = Cluster::shared().host_at("1.33.4");
    host.install_deb("1.0.0");
    host.set("kubelet: {failCgroupV1: null, featureGates: {GracefulNodeShutdown: false}}");
    host.join("--wait-ready").succeeds();
    host.swap_kubelet(&VERSION);
    host.restart_kubelet();

    let is_strict = VERSION.as_str() > "1.35";
    let gates = host.configz()["featureGates"].take();
    assert_eq!(
        gates["GracefulNodeShutdown"].is_null(),
        is_strict,
        "{gates}"
    );
    if is_strict {
        host.run("nodereg apply")
            .exits(2)
            .says("GracefulNodeShutdown");
        host.set("kubelet: {failCgroupV1: null}");
        if !host.exists("/sys/fs/cgroup/cgroup.controllers") {
            host.run("nodereg apply")
                .exits(2)
                .says("set failCgroupV1 to false");
        }
    }
    host.set("");
    host.run("nodereg apply").succeeds();
}
