//! The proof after a restart, and after the rollback.

use serde_json::json;

use super::pods::Pod;
use super::{DIES_LATE, DYING_WORDS, EXTRA_ARGS, condition, items, set_by_config_dir, set_in_unit};
use crate::support::{Cluster, KUBELET_CONFIG, Output, eventually};

const DOWN: &str = "the node is down";

#[test]
#[ignore = "needs Docker"]
fn a_healthy_kubelet_fails_the_proof_by_new_pressure() {
    let host = Cluster::shared().host();
    host.join("--wait-ready").succeeds();
    host.cluster.kubectl(&format!("cordon {}", host.name));
    let config = host.read(KUBELET_CONFIG);

    // No pod runs yet, so nothing speaks against this beforehand.
    host.set("kubelet: {evictionHard: {pid.available: 99.999%}}");
    host.run("nodereg apply")
        .exits(5)
        .says("PIDPressure")
        .never_mentions(DOWN);
    assert_eq!(host.read(KUBELET_CONFIG), config);
    eventually("the pressure has gone", || {
        condition(&host.node(), "PIDPressure")["status"] == "False"
    });
}

#[test]
#[ignore = "needs Docker"]
fn the_rollback_is_proved_and_a_kubelet_that_is_cut_off_fails() {
    let host = Cluster::shared().host();
    host.join("--wait-ready").succeeds();
    let pod = Pod::run(&host, "a", json!({}));
    let config = host.read(KUBELET_CONFIG);

    host.set(&format!("kubelet: {{{DIES_LATE}}}"));
    host.run("nodereg apply --ignore-preflight-errors PodLoss")
        .exits(5)
        .says(DYING_WORDS)
        .says("rolled back")
        .never_mentions(DOWN);
    host.sh("curl -sf 127.0.0.1:10248/healthz");
    assert_eq!(host.read(KUBELET_CONFIG), config);
    pod.assert_unharmed();

    // This lies in wait for the next start, with the new files or the old.
    set_by_config_dir(&host, DIES_LATE);
    host.set("kubelet: {maxPods: 41}");
    host.run("nodereg apply")
        .exits(5)
        .says(DYING_WORDS)
        .says(DOWN);
    assert_eq!(host.read(KUBELET_CONFIG), config);
    host.sh(&format!("rm {EXTRA_ARGS}"));
    host.restart_kubelet();
    host.wait_ready();

    // Nothing listens there. The kubelet answers healthz all the same.
    set_in_unit(&host, "Environment=HTTPS_PROXY=http://127.0.0.1:3128");
    host.set("kubelet: {maxPods: 42}");
    host.run("nodereg apply").exits(5).says("Lease");
    assert_eq!(host.read(KUBELET_CONFIG), config);
}

#[test]
#[ignore = "needs Docker"]
fn an_outage_of_the_api_undoes_nothing_and_what_went_unproved_is_said() {
    let host = Cluster::shared().host();
    host.join("--wait-ready").succeeds();
    let stands_unproved = |output: Output, setting: &str| {
        let result = output.succeeds().says("not proved").json();
        assert!(items(&result["unproved"]).count() > 0, "{result:#}");
        assert!(host.read(KUBELET_CONFIG).contains(setting));
    };

    host.set("kubelet: {maxPods: 41}");
    let output = host.cut_off(|| host.run("nodereg apply --offline -o json"));
    stands_unproved(output, "maxPods: 41");

    // The API server is lost at the very moment of the restart.
    let rule = "OUTPUT -p tcp --dport 6443 -j REJECT --reject-with tcp-reset";
    set_in_unit(
        &host,
        &format!("ExecStartPre=/bin/sh -c 'iptables -I {rule}; ip6tables -I {rule}'"),
    );
    host.set("kubelet: {maxPods: 42}");
    stands_unproved(host.run("nodereg apply -o json"), "maxPods: 42");
    host.sh(&format!("iptables -D {rule}; ip6tables -D {rule}"));
    assert_eq!(host.configz()["maxPods"], 42);
    assert!(host.status()["lastRollback"].is_null());
}
