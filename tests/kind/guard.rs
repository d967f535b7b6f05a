//! Upgrades: a new kubelet binary, and `kubeadm upgrade node`.

use serde_json::json;

use crate::support::{Cluster, ENV_FILE, KUBELET_CONFIG, eventually, join_config};

#[test]
#[ignore = "needs Docker"]
fn a_new_kubelet_starts_although_its_flags_are_dead() {
    let host = Cluster::shared_at("1.33.4").blank_host();
    host.install_deb("1.0.0");
    host.write(ENV_FILE, "KUBELET_KUBEADM_ARGS=--network-plugin=cni");
    host.assert_writes_nothing(|| host.sh("nodereg guard"));
    // A flag that only later kubelets have dropped is tried on this one.
    host.configure(join_config(
        "nodeRegistration: {kubeletExtraArgs: [{name: register-schedulable, value: perhaps}]}",
    ));
    host.join("")
        .exits(3)
        .says("[ERROR KubeletFlags]")
        .says("perhaps");
    host.configure(join_config(
        "nodeRegistration: {kubeletExtraArgs: [{name: cloud-config, value: /dev/null}]}",
    ));
    host.join("").succeeds();
    assert!(
        host.kubelet_args()
            .contains(&"--cloud-config=/dev/null".into())
    );

    host.sh("systemctl stop nodereg");
    host.sh(&format!(
        "sed -i 's/\"$/ --register-schedulable=true\"/' {ENV_FILE}"
    ));
    host.swap_kubelet("1.34.3");
    // The lock is held throughout, as it is when `apply` restarts the kubelet.
    host.cut_off(|| host.sh("flock /run/nodereg/lock timeout 8 systemctl restart kubelet"));
    host.wait_healthy();
    assert!(
        !host
            .kubelet_args()
            .iter()
            .any(|arg| arg.contains("cloud-config") || arg.contains("schedulable"))
    );
    assert!(
        host.read("/var/lib/nodereg/backup/kubeadm-flags.env")
            .contains("--cloud-config")
    );
    let status = host.status();
    assert_eq!(
        json!([status["kubeletVersion"], status["drift"], status["pending"]]),
        json!(["v1.34.3", [], null])
    );
    host.sh("systemctl start nodereg");
    assert!(host.wait_event("VersionSkew").contains("v1.33.4"));

    host.sh("systemctl stop nodereg; rm /usr/bin/nodereg");
    host.restart_kubelet();
}

#[test]
#[ignore = "needs Docker"]
fn what_kubeadm_upgrade_writes_is_the_new_base_under_the_nodes_settings() {
    let host = Cluster::shared().managed_host("kubelet: {maxPods: 47}");
    // The patch stands in for what a new release changes in the cluster's configuration.
    let upgrade = |limit: u32| {
        host.write(
            "/root/patches/kubeletconfiguration.yaml",
            format!("podPidsLimit: {limit}"),
        );
        host.sh("kubeadm upgrade node --patches /root/patches --ignore-preflight-errors SystemVerification");
    };
    let in_force =
        || ["maxPods", "podPidsLimit"].map(|field| host.configz()[field].as_i64().unwrap());

    host.sh("systemctl stop nodereg");
    upgrade(1001);
    assert!(!host.read(KUBELET_CONFIG).contains("maxPods"));
    host.restart_kubelet();
    assert_eq!(in_force(), [47, 1001]);
    upgrade(1002);
    host.sh("flock /run/nodereg/lock systemctl restart kubelet");
    assert_eq!(in_force(), [47, 1002]);

    host.after_a_pass();
    upgrade(1003);
    eventually("the daemon has put the settings back", || {
        host.read(KUBELET_CONFIG).contains("maxPods: 47")
    });
    eventually("a restart is pending", || {
        !host.status()["pending"].is_null()
    });
    assert_eq!(in_force(), [47, 1002]);
    host.restart_kubelet();
    eventually("nothing is pending", || host.status()["pending"].is_null());
    assert_eq!(in_force(), [47, 1003]);
    assert_eq!(host.join("-o json").succeeds().json()["changed"], false);
    assert!(host.events("Drift").is_empty());
    host.set("");
    host.run("nodereg apply").succeeds();
    assert_eq!(in_force(), [110, 1003]);
}

#[test]
#[ignore = "needs Docker"]
fn the_guard_runs_the_kubelet_only_once_its_binary_has_changed() {
    let host = Cluster::shared().managed_host("");
    host.sh("systemctl stop nodereg");
    // The binary can be looked at but not run, which leaves its identity as it is.
    let guard_without_a_kubelet = || {
        host.run(
            "unshare --mount sh -ec 'mount --bind /usr/bin/kubelet /usr/bin/kubelet
                mount -o remount,bind,noexec /usr/bin/kubelet; nodereg guard'",
        )
    };
    let quiet = host.assert_writes_nothing(guard_without_a_kubelet);
    assert_eq!(quiet.succeeds().stderr, "");

    host.swap_kubelet("1.33.4");
    guard_without_a_kubelet().says("cannot learn the kubelet's version");
    host.restart_kubelet();
    assert_eq!(guard_without_a_kubelet().succeeds().stderr, "");
}
