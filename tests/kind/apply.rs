//! `nodereg apply`: when it restarts the kubelet, and what it does when that goes wrong.

use std::time::Duration;

use crate::support::{
    Cluster, ENV_FILE, FATAL, FATAL_SETTING, FATAL_WORDS, KUBELET_CONFIG, STATE, eventually,
    join_config,
};

#[test]
#[ignore = "needs Docker"]
fn it_restarts_only_for_a_change_of_meaning_and_rolls_back_a_fatal_one() {
    let host = Cluster::shared().host();
    host.join("").succeeds();
    let pid = host.kubelet_pid();

    host.set("labels: {pool: a}");
    host.run("nodereg apply")
        .succeeds()
        .prints("--node-labels=pool=a");
    assert_eq!(
        (
            host.node()["metadata"]["labels"]["pool"].as_str(),
            host.kubelet_pid()
        ),
        (Some("a"), pid)
    );

    host.set("kubelet: {maxPods: 42}");
    host.assert_writes_nothing(|| host.run("nodereg apply --dry-run"))
        .succeeds()
        .prints("+maxPods: 42");
    host.cut_off(|| host.run("nodereg apply").exits(4).says("--offline"));
    assert_eq!(host.kubelet_pid(), pid);
    let applied = host.run("nodereg apply").succeeds().prints("+maxPods: 42");
    assert!(
        applied.elapsed >= Duration::from_secs(10),
        "health is held for 10 s\n{applied}"
    );
    assert_eq!(host.configz()["maxPods"], 42);
    host.sh(&format!(
        "echo '# a comment means nothing' >>{KUBELET_CONFIG}"
    ));
    assert_eq!(
        host.assert_writes_nothing(|| host.run("nodereg apply -o json"))
            .succeeds()
            .json()["changed"],
        false
    );

    let pid = host.kubelet_pid();
    host.set("kubelet: {cpuManagerPolicy: static}");
    host.run("nodereg apply")
        .exits(2)
        .says("the static policy needs CPU");
    host.set("kubelet: {resolvConf: /nonexistent}");
    host.run("nodereg apply").exits(3).says("ResolvConf");
    host.set("kubelet: {imageGCHighThresholdPercent: 150}");
    host.assert_writes_nothing(|| host.run("nodereg apply"))
        .exits(2)
        .says("imageGCHighThresholdPercent");
    host.run("nodereg check")
        .exits(3)
        .prints("[ERROR ChangeRefused]");
    assert_eq!(host.kubelet_pid(), pid);

    host.set(FATAL);
    host.run("nodereg apply")
        .exits(5)
        .says(FATAL_WORDS)
        .says("rolled back");
    assert_eq!(host.configz()["maxPods"], 42);
    assert!(
        host.status()["lastRollback"]["reason"]
            .as_str()
            .unwrap()
            .contains(FATAL_WORDS)
    );
    assert_eq!(
        (
            host.events("Applied").len(),
            host.events("RolledBack").len()
        ),
        (1, 1)
    );
}

#[test]
#[ignore = "needs Docker"]
fn a_killed_apply_is_finished_or_undone_and_a_second_one_waits() {
    let host = Cluster::shared().host();
    host.join("").succeeds();
    let kill_once = |condition: &str| {
        host.sh(&format!(
            "nodereg apply & until {condition}; do :; done; kill -9 $!"
        ))
    };

    host.set(FATAL);
    kill_once(&format!("grep -q '{FATAL_SETTING}' {KUBELET_CONFIG}"));
    host.set("");
    host.run("nodereg apply")
        .succeeds()
        .says("undoing a change that was interrupted");
    host.wait_healthy();
    assert!(!host.read(KUBELET_CONFIG).contains(FATAL_SETTING));

    host.configure(join_config(
        "nodeRegistration: {kubeletExtraArgs: [{name: max-pods, value: '43'}]}",
    ));
    kill_once(
        "grep -qs max-pods=43 /proc/$(systemctl show --value --property MainPID kubelet)/cmdline",
    );
    let pid = host.kubelet_pid();
    let first = host.spawn("nodereg apply");
    eventually("the first holds the lock", || {
        host.run("flock --nonblock /run/nodereg/lock true").code != Some(0)
    });
    host.run("nodereg apply")
        .succeeds()
        .says("waiting for the lock")
        .prints("nothing to change");
    first
        .finish()
        .succeeds()
        .says("finishing a change that was interrupted");
    assert!(host.read(ENV_FILE).contains("--max-pods=43") && host.kubelet_pid() == pid);
    assert!(host.read_yaml(STATE)["journal"].is_null());
}

#[test]
#[ignore = "needs Docker"]
fn status_and_check_name_what_is_wrong_on_a_joined_node() {
    // Later kubelets have locked the gate that this edits.
    let host = Cluster::shared().host_at("1.34.3");
    assert_eq!(host.status()["phase"], "NotJoined");
    host.join("--wait-ready").succeeds();
    let status = host.status();
    assert_eq!(status["nodeInfo"], host.node()["status"]["nodeInfo"]);
    assert!(
        status["ready"] == true
            && status["skewSupported"] == true
            && status["problems"] == serde_json::json!([])
    );
    assert!(status["certificate"]["secondsLeft"].as_i64().unwrap() > 300 * 86_400);
    host.run("nodereg check").succeeds();

    host.sh(&format!(
        "echo '  DisableNodeKubeProxyVersion: false' | sed -i '/^featureGates:/r /dev/stdin' {KUBELET_CONFIG}"
    ));
    host.run("nodereg status")
        .succeeds()
        .prints("kubeProxyVersion is \"v1.34.3\" here and \"\" on the Node")
        .prints("Drift");

    // With no guard installed, the kubelet comes back without its flags.
    host.sh(&format!(
        "rm {ENV_FILE}; echo 'maxPods: -1' >>{KUBELET_CONFIG}; systemctl restart kubelet"
    ));
    eventually("check names the fatal line", || {
        let findings = host.run("nodereg check").stdout;
        findings
            .lines()
            .any(|line| line.contains("KubeletDown") && line.contains("maxPods"))
    });
    host.run("nodereg check")
        .exits(3)
        .prints("[ERROR KubeletDown]")
        .prints("[ERROR FileMissing]")
        .prints("nodereg apply");
    host.run("nodereg apply").succeeds();
    host.run("nodereg check").succeeds();
    assert!(
        host.read("/var/lib/nodereg/backup/config.yaml")
            .contains("maxPods: -1")
    );
}
