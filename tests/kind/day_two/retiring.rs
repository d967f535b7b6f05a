//! `reset` on a node that has pods.

use serde_json::json;

use crate::support::{CURRENT, Cluster, TAINTED, eventually, join_config};

#[test]
#[ignore = "needs Docker"]
fn reset_warns_checks_keeps_the_configuration_and_removes_pods() {
    let host = Cluster::shared().host();
    host.write("/root/join.yaml", join_config(TAINTED));
    host.join("--config /root/join.yaml --wait-ready")
        .succeeds();
    host.run_pod();
    assert_eq!(
        host.configz()["registerWithTaints"],
        json!([{"key": "a", "effect": "NoSchedule"}])
    );
    let volume = "/var/lib/kubelet/plugins/test/my volume";
    host.sh(&format!("mkdir -p /srv/data '{volume}'; echo kept >/srv/data/file; mount --bind /srv/data '{volume}'"));
    let (saved, pid) = (
        host.read("/etc/nodereg/conf.d/zz-join.yaml"),
        host.kubelet_pid(),
    );
    let containers = || {
        host.sh("ctr -n k8s.io containers list --quiet")
            .lines()
            .count()
    };

    let unconfirmed = host.run("nodereg reset").exits(1);
    unconfirmed.says(&format!(
        "is not drained: it still runs default/{}",
        host.name
    ));
    let read_only = "unshare --mount sh -c 'mount --rbind -o ro /etc /etc; nodereg reset --force --remove-pods'";
    host.run(read_only)
        .exits(1)
        .says("nothing was changed")
        .says("/etc/");
    assert!(
        host.kubelet_pid() == pid && host.exists(CURRENT) && host.status()["phase"] == "Joined"
    );
    assert_eq!(containers(), 2);

    let reset = host
        .run("nodereg reset --force --remove-pods -o json")
        .succeeds()
        .json();

    assert!(reset["removedPods"] == 1 && containers() == 0, "{reset}");
    eventually("the pod's processes have ended", || {
        host.run("pgrep --exact busybox").code == Some(1)
    });
    assert!(
        !host
            .read("/proc/self/mounts")
            .contains("/var/lib/kubelet/p")
    );
    assert_eq!(host.read("/srv/data/file"), "kept");
    assert_eq!(
        host.read(&format!(
            "{}/etc/nodereg/conf.d/zz-join.yaml",
            reset["keptIn"].as_str().unwrap()
        )),
        saved
    );
    assert_eq!(
        reset["commands"],
        json!([format!("kubectl delete node {}", host.name)])
    );
    assert_eq!(
        host.run("nodereg reset --remove-pods -o json")
            .succeeds()
            .json()["changed"],
        false
    );
}
