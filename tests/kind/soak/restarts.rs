//! Restarts that must not happen, and what a rollback must come back to.

use crate::support::{
    Cluster, FATAL, FATAL_WORDS, Host, KUBELET_CONFIG, agent_config, eventually, join_config,
};

/// Edits config.yaml as an admin would, and waits until the kubelet has run on that long enough to count.
fn run_on_edit(host: &Host, edit: &str) {
    host.sh(&format!(
        "systemctl stop kubelet; echo '{edit}' >>{KUBELET_CONFIG}; rm -f /var/lib/kubelet/cpu_manager_state"
    ));
    host.restart_kubelet();
    let age = format!("ps -o etimes= -p {}", host.kubelet_pid());
    eventually("the kubelet has run for a while", || {
        host.sh(&age).trim().parse::<u32>().unwrap() > 11
    });
}

#[test]
#[ignore = "needs Docker"]
fn an_edit_that_the_kubelet_runs_on_is_the_last_good_state() {
    let host = Cluster::shared().host();
    host.join("").succeeds();

    run_on_edit(&host, "maxPods: 33");
    host.set(FATAL);
    host.run("nodereg apply").exits(5);
    assert_eq!(host.configz()["maxPods"], 33);

    // Undoing this one would leave a checkpoint on which the kubelet exits.
    run_on_edit(&host, "cpuManagerPolicy: static\nreservedSystemCPUs: \"0\"");
    host.run_pod();
    let pid = host.kubelet_pid();
    host.set("");
    host.run("nodereg apply")
        .exits(3)
        .says("cpuManagerPolicy")
        .says("apply --drain");
    assert_eq!(host.kubelet_pid(), pid);
}

#[test]
#[ignore = "needs Docker"]
fn the_daemon_repeats_no_join_that_killed_the_kubelet_until_the_setting_changes() {
    let host = Cluster::shared().blank_host();
    let discovery = host.cluster.token.discovery();
    host.configure(join_config(&discovery) + &agent_config(FATAL));
    host.install_deb("1.0.0");
    let starts = || host.sh("journalctl -u nodereg | grep -c 'starting the kubelet'");

    host.wait_status("it quotes the kubelet", |status| {
        status.contains(FATAL_WORDS)
    });
    host.after_a_pass();
    host.restart_daemon();
    assert_eq!((starts().as_str(), host.kubelet_pid()), ("1", 0));

    host.configure(join_config(&discovery));
    host.wait_status("it has joined", |status| status.contains("is joined"));
    assert_eq!(starts(), "2");
}
