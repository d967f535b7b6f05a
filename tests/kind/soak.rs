//! Slow suites, for `make soak`: kills at every step, failing disks, and the other ways to install.

use std::process::Command;

use crate::support::{Cluster, ENV_FILE, Host, KUBELET_CONFIG, STATE, join_config};

/// Forgets the join, without the help of the program under test.
fn wipe(host: &Host) {
    host.sh("systemctl stop kubelet; rm -rf /etc/kubernetes/{pki,kubelet.conf} /etc/nodereg/conf.d/zz-join.yaml /var/lib/nodereg /var/lib/kubelet/{pki,*.yaml,*.env,nodereg-managed}");
    host.cluster.kubectl(&format!("delete node {} --ignore-not-found", host.name));
}

/// Runs `command`, and kills it at its nth creation or renaming of a file.
/// Returns false if it had finished first.
fn kill_at_write(host: &Host, command: &str, nth: usize) -> bool {
    host.write("/root/kill-at-write.pl", include_str!("kill-at-write.pl"));
    host.sh(&format!("perl /root/kill-at-write.pl {nth} {command}")) == "killed"
}

fn assert_whole_files(host: &Host) {
    for path in
        [STATE, KUBELET_CONFIG, "/etc/kubernetes/kubelet.conf"].into_iter().filter(|path| host.exists(path))
    {
        assert!(host.read_yaml(path).is_object(), "{path} is torn");
    }
    assert!(!host.exists(ENV_FILE) || host.read(ENV_FILE).ends_with('"'), "the env file is torn");
}

fn assert_converged(host: &Host) {
    assert_eq!(host.taints(), ["a=:NoSchedule"]);
    assert_eq!(host.run("nodereg apply -o json").succeeds().json()["changed"], false);
}

fn tainted_host() -> Host {
    let host = Cluster::shared().host();
    host.configure(join_config("nodeRegistration: {taints: [{key: a, effect: NoSchedule}]}"));
    host
}

#[test]
#[ignore = "needs Docker"]
fn a_join_killed_at_any_write_is_finished_by_the_next() {
    let host = tainted_host();
    let join = format!("nodereg join {}", host.cluster.token);
    let mut kills = 0;
    while kill_at_write(&host, &join, kills + 1) {
        kills += 1;
        assert_whole_files(&host);
        host.join("").succeeds();
        assert_converged(&host);
        wipe(&host);
    }
    assert!(kills >= 20, "only {kills} writes were seen");
    host.assert_no_trace_of(&host.cluster.token);
}

#[test]
#[ignore = "needs Docker"]
fn a_join_killed_at_a_random_instant_is_finished_by_the_next() {
    let host = tainted_host();
    let span = host.join("").succeeds().elapsed.as_secs_f64();
    let mut random = fastrand::Rng::with_seed(6);
    for _ in 0..50 {
        wipe(&host);
        // Squared, because the writes are early and most of a join is spent waiting for the kubelet.
        let instant = 0.01 + span * random.f64().powi(2);
        host.run(&format!(
            "timeout --foreground --signal KILL {instant:.3} nodereg join {}",
            host.cluster.token
        ));
        assert_whole_files(&host);
        host.join("").succeeds();
        assert_converged(&host);
    }
    host.assert_no_trace_of(&host.cluster.token);
}

#[test]
#[ignore = "needs Docker"]
fn an_apply_killed_at_any_write_is_finished_by_the_next() {
    let host = tainted_host();
    host.join("").succeeds();
    let mut kills = 0;
    loop {
        host.set(&format!("kubelet: {{maxPods: {}}}", 60 + kills));
        if !kill_at_write(&host, "nodereg apply", kills + 1) {
            break;
        }
        assert_whole_files(&host);
        host.run("nodereg apply").succeeds();
        assert_eq!(host.configz()["maxPods"], 60 + kills);
        assert_converged(&host);
        kills += 1;
    }
    assert!(kills >= 6, "only {kills} writes were seen");
}

#[test]
#[ignore = "needs Docker"]
fn a_full_or_read_only_disk_is_named_and_the_next_run_succeeds() {
    let host = tainted_host();
    host.sh("mkdir /var/lib/nodereg; mount -t tmpfs -o size=256k none /var/lib/nodereg");
    let fill = "cat /dev/zero >/var/lib/nodereg/filler || true";
    host.sh(fill);
    host.join("").exits(1).says("No space left").says("free space");
    host.sh("rm /var/lib/nodereg/filler");
    host.join("").succeeds();

    let (pid, config) = (host.kubelet_pid(), host.read(KUBELET_CONFIG));
    host.set("kubelet: {maxPods: 51}");
    host.sh(fill);
    host.run("nodereg apply").exits(1).says("No space left");
    host.sh("rm /var/lib/nodereg/filler; mount --bind -o ro /var/lib/kubelet /var/lib/kubelet");
    host.run("nodereg apply").exits(1).says("Read-only file system");
    host.sh("umount --lazy /var/lib/kubelet");
    assert_eq!((host.kubelet_pid(), host.read(KUBELET_CONFIG)), (pid, config));
    host.run("nodereg apply").succeeds();
    assert_converged(&host);

    host.sh(&format!("sed -i 's/\"formatVersion\": [0-9]*/\"formatVersion\": 999/' {STATE}"));
    host.assert_writes_nothing(|| host.join("")).exits(1).says("newer nodereg");
}

#[test]
#[ignore = "needs Docker"]
fn two_joins_at_once_make_one_node() {
    let host = tainted_host();
    let joins = [(); 2].map(|()| host.spawn(&format!("nodereg join {} -o json", host.cluster.token)));
    let mut changed = joins.map(|join| join.finish().succeeds().json()["changed"] == true);
    changed.sort_unstable();
    assert_eq!(changed, [false, true]);
    assert_converged(&host);
}

#[test]
#[ignore = "needs Docker"]
fn cargo_install_gives_a_binary_that_joins() {
    let source = env!("CARGO_MANIFEST_DIR");
    for from in [["--path", source], ["--git", &format!("file://{source}")]] {
        let root = tempfile::tempdir().unwrap();
        let mut install = Command::new(env!("CARGO"));
        install
            .args(["install", "--locked", "--debug", "--target-dir", &format!("{source}/target")])
            .args(from);
        let installed = install.arg("--root").arg(root.path()).output().unwrap();
        assert!(installed.status.success(), "{}", String::from_utf8_lossy(&installed.stderr));
        let host = Cluster::shared().host();
        host.write("/usr/bin/nodereg", std::fs::read(root.path().join("bin/nodereg")).unwrap());
        host.join("--wait-ready").succeeds();
    }
}
