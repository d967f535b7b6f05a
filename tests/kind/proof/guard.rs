//! The guard asks the kubelet too: after a new binary, an edit by hand, or `kubeadm upgrade`.

use serde_json::{Value, json};

use super::pods::Pod;
use super::{DIES_LATE, wait_changes, wait_heartbeats};
use crate::support::{Cluster, Host, KUBELET_CONFIG, eventually, join_config};

#[track_caller]
fn wait_left_out(host: &Host, setting: &str) {
    eventually(&format!("an Event names {setting}"), || {
        host.events("SettingLeftOut").concat().contains(setting)
    });
}

#[test]
#[ignore = "needs Docker"]
fn gates_that_the_next_kubelet_removed_or_locked_are_named_and_survived() {
    // One removed and one locked, in the file and then in the flag.
    const DEAD: [&str; 4] = [
        "DevicePluginCDIDevices",
        "PodLifecycleSleepAction",
        "ElasticIndexedJob",
        "KubeletTracing",
    ];
    let host = Cluster::shared().host_at("1.33.4");
    host.install_deb("1.0.0");
    host.set("kubelet: {featureGates: {DevicePluginCDIDevices: true, PodLifecycleSleepAction: false, QOSReserved: true}}");
    host.configure(join_config(
        "nodeRegistration: {kubeletExtraArgs: [{name: feature-gates, \
            value: 'ElasticIndexedJob=true,KubeletTracing=false,CSIVolumeHealth=true'}]}",
    ));
    host.join("--wait-ready")
        .succeeds()
        .never_mentions("is left out");
    let pod = Pod::run(&host, "a", json!({}));
    let gates = host.configz()["featureGates"].take();
    assert!(DEAD.iter().all(|gate| gates[gate].is_boolean()), "{gates}");

    host.sh("systemctl stop nodereg");
    host.swap_kubelet("1.34.3");
    let mut check = host.run("nodereg check");
    for gate in DEAD {
        check = check.prints(gate);
    }

    host.restart_kubelet();
    assert_eq!(
        host.configz()["featureGates"],
        json!({"MatchLabelKeysInPodTopologySpread": true, "QOSReserved": true, "CSIVolumeHealth": true})
    );
    host.sh("systemctl start nodereg");
    for gate in DEAD {
        wait_left_out(&host, gate);
    }
    assert_eq!(pod.status()["phase"], "Running");
}

#[test]
#[ignore = "needs Docker"]
fn an_invalid_edit_is_left_out_unless_it_is_a_setting_of_security() {
    let host = Cluster::shared().managed_host("");
    let good = host.read_yaml(KUBELET_CONFIG);
    let start_with = |edit: &Value| {
        let mut config = good.clone();
        json_patch::merge(&mut config, edit);
        host.sh("systemctl stop kubelet");
        host.write(KUBELET_CONFIG, serde_yaml::to_string(&config).unwrap());
        host.run("systemctl start kubelet");
    };

    start_with(&json!({"containerLogMaxFiles": 1, "maxPods": 43}));
    let config = host.configz();
    assert_eq!(
        json!([config["containerLogMaxFiles"], config["maxPods"]]),
        json!([5, 43])
    );
    wait_left_out(&host, "containerLogMaxFiles");

    for (edit, value) in [
        (json!({"tlsMinVersion": "VersionTLS99"}), "VersionTLS99"),
        (
            json!({"authentication": {"anonymous": {"enabled": "perhaps"}}}),
            "perhaps",
        ),
        (
            json!({"authorization": {"webhook": {"cacheAuthorizedTTL": "awhile"}}}),
            "awhile",
        ),
    ] {
        start_with(&edit);
        wait_changes("systemd has tried again and again", 3, || {
            host.sh("systemctl show --value --property NRestarts kubelet")
        });
        assert!(host.read(KUBELET_CONFIG).contains(value));
        assert_ne!(host.run("curl -sf 127.0.0.1:10248/healthz").code, Some(0));
    }
}

#[test]
#[ignore = "needs Docker"]
fn what_kubeadm_upgrade_writes_is_pending_if_good_and_undone_if_bad() {
    let host = Cluster::shared().managed_host("kubelet: {maxPods: 47}");
    // The patch stands in for a change in the cluster's `kubelet-config`.
    let upgrade = |field: &str| {
        host.write("/root/patches/kubeletconfiguration.yaml", field);
        host.sh("kubeadm upgrade node --patches /root/patches --ignore-preflight-errors SystemVerification");
    };
    let assert_last_working_files_run = || {
        host.wait_healthy();
        let mut config = Value::Null;
        // A kubelet that is about to die may still answer.
        eventually("the kubelet has its old log directory", || {
            config = host.configz();
            config["podLogsDir"] == "/var/log/pods"
        });
        assert_eq!(
            json!(["maxPods", "podPidsLimit", "containerLogMaxFiles"].map(|field| &config[field])),
            json!([47, 1001, 5])
        );
    };
    host.wait_ready();
    let pod = Pod::run(&host, "a", json!({}));

    upgrade("podPidsLimit: 1001");
    host.wait_event("Rebased");
    host.after_a_pass();
    assert!(!host.status()["pending"].is_null());
    host.restart_kubelet();
    eventually("nothing is pending", || host.status()["pending"].is_null());
    // These files have now worked for a while, and the daemon has seen it.
    wait_heartbeats(&host, 2);
    host.after_a_pass();

    let pid = host.kubelet_pid();
    upgrade("imageGCLowThresholdPercent: 150");
    eventually("the daemon has put the working files back", || {
        let config = host.read_yaml(KUBELET_CONFIG);
        config["podPidsLimit"] == 1001 && config["imageGCLowThresholdPercent"] != 150
    });
    assert_eq!(host.kubelet_pid(), pid);

    host.sh("systemctl stop nodereg");
    upgrade("containerLogMaxFiles: 1");
    host.run("nodereg check")
        .exits(3)
        .prints("containerLogMaxFiles");
    host.restart_kubelet();
    assert_last_working_files_run();

    upgrade(DIES_LATE);
    host.restart_kubelet();
    assert_last_working_files_run();
    pod.assert_unharmed();
}
