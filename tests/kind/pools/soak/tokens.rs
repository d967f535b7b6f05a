//! Joins with nodereg's tokens while the controller is down, and by kubeadm.

use serde_json::json;

use crate::control_plane;
use crate::pools::POOL;
use crate::pools::admission::ask;
use crate::support::{Cluster, VERSION, eventually};

#[test]
#[ignore = "needs Docker"]
fn a_join_names_a_missing_controller_and_resumes_and_kubeadm_joins_too() {
    let cluster = Cluster::own(&VERSION);
    let admin = &cluster.control_plane;
    cluster.run_controller_unit();
    cluster.pool("gpu", json!({})).wait_updated();
    let (host, rival) = (cluster.host(), cluster.host());
    let once = cluster.nodereg_token(&format!("--pool gpu --node {}", host.name));
    let revoked = cluster.nodereg_token("--pool gpu");

    admin.sh("systemctl stop nodereg-controller");
    admin
        .run("nodereg token create")
        .succeeds()
        .says("no nodereg controller leads");
    let mut join = host.spawn(&format!("echo $$ >/run/join.pid; exec nodereg join {once}"));
    join.says("no nodereg controller has answered");
    host.sh("kill -9 $(cat /run/join.pid)");
    let waiting = ask(&cluster, &revoked, "revoked", 1).remove(0);
    admin.sh(&format!("nodereg token delete {}", revoked.id));
    assert!(cluster.get(&waiting).is_null());

    // The request of the killed join takes the token's one use.
    admin.sh("systemctl start nodereg-controller");
    eventually("the name is admitted", || {
        cluster
            .get(&format!("nodepoolmember {}", host.name))
            .is_object()
    });
    rival
        .join_with(&once, &format!("--node-name {}", host.name))
        .exits(4)
        .says("has been used");
    host.join_with(&once, "").succeeds();
    host.wait_label(POOL, "gpu");
    host.join_with(&once, "").succeeds();
    assert!(!host.sh("ls /var/lib/kubelet/pki").contains("nodereg"));

    let token = cluster.nodereg_token("--pool gpu");
    rival.sh(&format!(
        "kubeadm join {token} --ignore-preflight-errors SystemVerification"
    ));
    rival.wait_label(POOL, "gpu");

    let second = cluster.control_plane_host();
    control_plane::configure(&second, "");
    let key = control_plane::upload_certificates(&cluster);
    second
        .join_with(&token, &format!("--control-plane --certificate-key {key}"))
        .exits(2)
        .says("cannot join a control plane");
}
