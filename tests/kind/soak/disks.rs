//! A disk that fails, a state that cannot be read, and commands that meet.

use super::{assert_converged, tainted_host};
use crate::support::{
    Cluster, ENV_FILE, Host, KUBELET_CONFIG, METRICS, STATE, TAINTED, agent_config, eventually,
    join_config,
};

/// Gives the state a file system of its own, which a test can fill.
fn shrink_state_disk(host: &Host) {
    host.sh("mkdir /var/lib/nodereg; mount -t tmpfs -o size=256k none /var/lib/nodereg");
}

fn while_full<T>(host: &Host, action: impl FnOnce() -> T) -> T {
    host.sh("cat /dev/zero >/var/lib/nodereg/filler || true");
    let result = action();
    host.sh("rm /var/lib/nodereg/filler");
    result
}

fn while_read_only<T>(host: &Host, directory: &str, action: impl FnOnce() -> T) -> T {
    host.sh(&format!(
        "mkdir -p {directory}; mount --bind -o ro {directory} {directory}"
    ));
    let result = action();
    host.sh(&format!("umount --lazy {directory}"));
    result
}

fn certificate_requests(host: &Host, token_id: &str) -> usize {
    host.cluster
        .kubectl("get csr")
        .lines()
        .filter(|line| line.contains(token_id))
        .count()
}

#[test]
#[ignore = "needs Docker"]
fn a_full_or_read_only_disk_is_named_and_the_next_run_succeeds() {
    let host = tainted_host();
    let token = host.cluster.new_token("");
    shrink_state_disk(&host);
    while_full(&host, || host.join_with(&token, ""))
        .exits(1)
        .says("No space left")
        .says("free space");
    for directory in ["/etc/kubernetes", "/var/lib/kubelet"] {
        while_read_only(&host, directory, || host.join_with(&token, ""))
            .exits(1)
            .says("Read-only")
            .says(directory);
    }
    assert_eq!(certificate_requests(&host, &token.id), 0);
    host.join_with(&token, "").succeeds();
    assert_eq!(certificate_requests(&host, &token.id), 1);

    let before = (host.kubelet_pid(), host.read(KUBELET_CONFIG));
    host.set("kubelet: {maxPods: 51}");
    while_full(&host, || host.run("nodereg apply"))
        .exits(1)
        .says("No space left");
    while_read_only(&host, "/var/lib/kubelet", || host.run("nodereg apply"))
        .exits(1)
        .says("Read-only file system");
    assert_eq!((host.kubelet_pid(), host.read(KUBELET_CONFIG)), before);
    host.run("nodereg apply").succeeds();
    assert_converged(&host);
}

#[test]
#[ignore = "needs Docker"]
fn on_a_failing_disk_the_daemon_backs_off_repeats_no_event_and_catches_up() {
    let host = Cluster::shared().blank_host();
    shrink_state_disk(&host);
    host.set(METRICS);
    host.install_deb("1.0.0");
    host.join("").succeeds();
    host.wait_status("the daemon has seen the join", |status| {
        status.contains("is joined")
    });
    let wait_for_failures = |count: u64| {
        let (start, first) = (
            std::time::Instant::now(),
            host.metric("failed_passes_total").unwrap(),
        );
        eventually("more passes have failed", || {
            host.metric("failed_passes_total") >= Some(first + count)
        });
        start.elapsed().as_secs()
    };

    while_full(&host, || {
        host.sh(&format!("echo 'maxPods: 7' >>{KUBELET_CONFIG}"));
        host.wait_event("Drift");
        assert!(wait_for_failures(4) >= 5, "the pauses do not grow");
        assert_eq!(host.events("Drift").len(), 1);

        // The kubelet must come up on a full disk too, with its dead flags dropped.
        host.write(
            "/root/patches/kubeletconfiguration.yaml",
            "podPidsLimit: 1001",
        );
        host.sh("kubeadm upgrade node --patches /root/patches --ignore-preflight-errors SystemVerification");
        host.sh(&format!(
            "sed -i 's/\"$/ --network-plugin=cni\"/' {ENV_FILE}"
        ));
        host.restart_kubelet();
        assert_eq!(host.configz()["podPidsLimit"], 1001);
    });
    host.wait_event("Rebased");

    host.sh(&format!("systemctl stop nodereg; rm {ENV_FILE}"));
    while_read_only(&host, "/var/lib/kubelet", || {
        host.restart_daemon();
        host.wait_status("it names the disk", |status| {
            status.contains("Read-only file system")
        });
        assert!(wait_for_failures(4) >= 5, "the pauses do not grow");
    });
    host.wait_event("Restored");
    assert!(host.exists(ENV_FILE) && host.events("Restored").len() == 1);

    host.sh("systemctl stop nodereg");
    host.set(&format!(
        "{METRICS}\nrestart: {{policy: Automatic, spread: 0s}}\nkubelet: {{maxPods: 54}}"
    ));
    while_read_only(&host, "/var/lib/kubelet", || {
        host.restart_daemon();
        assert!(
            host.wait_event("RestartHeld")
                .contains("Read-only file system")
        );
    });
    host.wait_event("Applied");
    assert!(
        host.events("RestartHeld").len() == 1
            && host
                .metric("passes_total")
                .is_some_and(|passes| passes < 10)
    );
}

#[test]
#[ignore = "needs Docker"]
fn a_state_that_cannot_be_read_is_left_alone_and_so_is_the_kubelet() {
    let host = Cluster::shared().managed_host(METRICS);
    host.wait_ready();
    let (state, pid) = (host.read(STATE), host.kubelet_pid());
    let newer = state.replace("\"formatVersion\": 1", "\"formatVersion\": 999");

    for (text, cause) in [
        (newer.as_str(), "from a newer nodereg"),
        (&state[..state.len() / 2], "is damaged"),
    ] {
        host.write(STATE, text);
        host.wait_status("the daemon names the cause", |status| {
            status.contains(cause)
        });
        assert_eq!(host.metric("joined"), Some(0));
        for command in ["join", "apply", "adopt", "status", "check", "guard"] {
            host.assert_writes_nothing(|| host.run(&format!("nodereg {command}")))
                .exits(1)
                .says(cause);
        }
    }
    host.write(STATE, newer);
    host.assert_writes_nothing(|| host.run("nodereg reset --force"))
        .exits(1)
        .says("newer nodereg");

    host.sh(&format!("rm {STATE}; nodereg adopt"));
    eventually("the daemon is back at work", || {
        host.metric("joined") == Some(1)
    });
    assert_eq!(host.kubelet_pid(), pid);

    // A reset is the way out of any damage, and takes along a key that a killed writer has left.
    host.sh(&format!(
        "echo '{{' >{STATE}; touch /var/lib/kubelet/pki/.nodereg-tmp-1"
    ));
    host.run("nodereg reset --force")
        .succeeds()
        .says("is damaged");
    assert_eq!(host.sh("ls -A /var/lib/kubelet/pki"), "");
    host.join("").succeeds();
}

#[test]
#[ignore = "needs Docker"]
fn commands_that_meet_take_turns() {
    let host = tainted_host();
    let both = |command: &str| {
        let runs = [(); 2].map(|()| host.spawn(&format!("nodereg {command} -o json")));
        let mut changed = runs.map(|run| run.finish().succeeds().json()["changed"] == true);
        changed.sort_unstable();
        assert_eq!(changed, [false, true], "{command}");
    };
    both(&format!("join {}", host.cluster.token));
    assert_converged(&host);
    host.configure(join_config(TAINTED) + &agent_config("kubelet: {maxPods: 52}"));
    both("apply");
    assert_converged(&host);
    assert_eq!(host.events("Applied").len(), 1);
}
