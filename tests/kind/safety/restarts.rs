//! What the kubelet is started on, and when it is not restarted at all.

use super::{AUTOMATIC, has_problem};
use crate::support::{Cluster, ENV_FILE, Host, KUBELET_CONFIG, METRICS, STATE, eventually};

#[track_caller]
fn assert_names_a_failing_systemctl(host: &Host, command: &str) {
    host.write(
        "/root/bin/systemctl",
        "#!/bin/sh\necho 'Failed to connect to bus: Connection refused' >&2\nexit 1\n",
    );
    let output = host
        .run(&format!(
            "chmod +x /root/bin/systemctl; PATH=/root/bin:$PATH nodereg {command} 2>&1"
        ))
        .prints("systemctl failed")
        .never_mentions("no kubelet.service");
    assert!(output.code != Some(0), "{output}");
}

#[test]
#[ignore = "needs Docker"]
fn a_failing_systemctl_is_named_and_a_rewrite_keeps_mode_and_owner() {
    let host = Cluster::shared().host();
    assert_names_a_failing_systemctl(&host, "check");
    assert_names_a_failing_systemctl(&host, &format!("join {}", host.cluster.token));
    host.join("").succeeds();

    let files = format!("{ENV_FILE} {KUBELET_CONFIG}");
    host.sh(&format!("chmod 600 {files}; chown daemon:adm {files}"));
    host.set("kubelet: {maxPods: 57}\nlabels: {pool: a}");
    assert_names_a_failing_systemctl(&host, "apply");
    host.run("nodereg apply").succeeds();

    assert!(host.read(ENV_FILE).contains("pool=a"));
    assert_eq!(host.read_yaml(KUBELET_CONFIG)["maxPods"], 57);
    assert_eq!(
        host.sh(&format!("stat -c '%a %U:%G' {files}")),
        "600 daemon:adm\n600 daemon:adm"
    );
}

#[test]
#[ignore = "needs Docker"]
fn a_latency_profile_is_judged_against_the_one_that_was_applied() {
    let host = Cluster::shared().managed_host("latencyProfile: Default");

    host.sh("systemctl stop nodereg");
    host.set("latencyProfile: MediumUpdateAverageReaction");
    let dry_run = host.run("nodereg join --dry-run -o json").succeeds();
    assert_eq!(dry_run.json()["restarted"], true, "{dry_run}");
    host.sh("systemctl start nodereg");
    host.wait_status("the step is pending", |status| {
        status.contains("waits for a kubelet restart")
    });

    host.set("latencyProfile: LowUpdateSlowReaction");
    host.wait_event("ActionProhibited");
    host.run("nodereg apply").exits(2);
    assert_ne!(host.configz()["nodeStatusUpdateFrequency"], "1m0s");
    assert_ne!(
        host.read_yaml(KUBELET_CONFIG)["nodeStatusUpdateFrequency"],
        "1m0s"
    );
}

#[test]
#[ignore = "needs Docker"]
fn the_guard_drops_dead_flags_although_it_cannot_read_the_state() {
    let host = Cluster::shared().managed_host("");
    host.sh("systemctl stop nodereg");
    let mut newer = host.read_yaml(STATE);
    newer["formatVersion"] = 999.into();
    let states = [
        ("damaged", "{\"formatVersion\": 1, \"joi".to_owned()),
        ("newer", newer.to_string()),
    ];

    for (name, state) in states {
        let flag = format!("--network-plugin={name}");
        let add_flag = format!("sed -i 's/\"$/ {flag}\"/' {ENV_FILE}; grep -e {flag} {ENV_FILE}");
        host.write(STATE, &state);

        host.sh(&add_flag);
        host.run("nodereg guard").exits(1).says(STATE);
        assert!(!host.read(ENV_FILE).contains(&flag));
        let backup = host.read("/var/lib/nodereg/backup/kubeadm-flags.env");
        assert!(backup.contains(&flag), "{backup}");

        host.sh(&add_flag);
        host.restart_kubelet();
        assert_eq!(host.read(STATE), state);
    }
}

/// Asserts that the daemon holds the pending change back, and leaves this kubelet running.
#[track_caller]
fn assert_held(host: &Host, pid: u32) {
    eventually("the change is held", || has_problem(host, "RestartHeld"));
    host.after_a_pass();
    assert_eq!(host.kubelet_pid(), pid);
    assert!(!host.read(KUBELET_CONFIG).contains("maxPods"));
}

#[test]
#[ignore = "needs Docker"]
fn an_automatic_restart_starts_no_new_or_unsupported_kubelet() {
    let host = Cluster::shared_at("1.33.4").host_at("1.32.3");
    host.install_deb("1.0.0");
    host.join("--wait-ready").succeeds();

    // This version suits the cluster, but nobody has started it yet.
    let pid = host.kubelet_pid();
    host.swap_kubelet("1.33.4");
    host.set(&format!("{AUTOMATIC}\n{METRICS}\nkubelet: {{maxPods: 58}}"));
    host.wait_event("RestartHeld");
    assert_held(&host, pid);

    // An admin has started this one, but it is newer than the control plane.
    host.sh("systemctl stop nodereg");
    host.swap_kubelet("1.34.3");
    host.restart_kubelet();
    eventually("the Node reports the new version", || {
        host.node()["status"]["nodeInfo"]["kubeletVersion"] == "v1.34.3"
    });
    let pid = host.kubelet_pid();
    host.sh("systemctl start nodereg");
    assert_held(&host, pid);
}
