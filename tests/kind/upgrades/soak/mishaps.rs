//! SIGKILL at seeded instants of a drain, an upgrade and its rollback, and a disk that fills.

use crate::support::{STATE, Workload, eventually};
use crate::upgrades::{
    UPGRADE, cluster, mend_the_installed_kubelet, spoil_the_installed_kubelet, worker,
};

const KILLS: usize = 16;

#[test]
#[ignore = "needs Docker"]
fn a_killed_upgrade_leaves_a_working_kubelet_and_no_cordon() {
    let workload = Workload::new(&cluster());
    let host = worker(&workload, "1.33.4");
    workload.run("Deployment", 2, 0);
    host.write(
        "/root/kill-at-step.pl",
        include_str!("../../soak/kill-at-step.pl"),
    );
    let mut random = fastrand::Rng::with_seed(22);
    for round in 0..KILLS {
        let (is_spoilt, old) = (round % 2 == 1, host.running_version());
        host.swap_kubelet(if old == "1.33.4" { "1.34.3" } else { "1.33.4" });
        if is_spoilt {
            spoil_the_installed_kubelet(&host);
        }
        // Without the daemon, only the guard can bring the kubelet back.
        host.sh("systemctl stop nodereg");
        let (step, nth) = if round % 4 < 2 {
            ("line", random.usize(1..=9))
        } else {
            ("write", random.usize(1..=18))
        };
        let end = host.sh(&format!(
            "perl /root/kill-at-step.pl {step} {nth} {UPGRADE}"
        ));
        eprintln!("round {round}: {step} {nth}: {end:?}");
        assert!(!host.is_cordoned() || host.read_yaml(STATE)["cordoned"] == true);
        if is_spoilt {
            let version = "pid=$(systemctl show --value -p MainPID kubelet); curl -sf 127.0.0.1:10248/healthz && /proc/$pid/exe --version";
            eventually("the last proved kubelet runs", || {
                host.run(version).stdout.contains(&old)
            });
        }

        host.sh("systemctl start nodereg");
        eventually("the Node is open and Ready", || {
            !host.is_cordoned() && host.is_ready()
        });
        assert_eq!(host.torn_files(""), [""; 0]);
        mend_the_installed_kubelet(&host);
        host.run(UPGRADE).succeeds();
        assert!(host.running_version() != old && host.status()["pending"].is_null());
        workload.wait_ready("deployment");
    }
}

#[test]
#[ignore = "needs Docker"]
fn an_upgrade_is_undone_on_a_disk_that_has_filled_since_it_began() {
    let workload = Workload::new(&cluster());
    let host = worker(&workload, "1.33.4");
    host.sh(
        "systemctl stop nodereg; mount -t tmpfs -o size=8m small /mnt
        for folder in /var/lib/nodereg /etc/systemd/system/kubelet.service.d; do
            cp -a $folder /mnt; mount --bind /mnt/${folder##*/} $folder
        done",
    );
    let fill =
        "[Service]\nExecStartPre=-/bin/sh -c 'test -e /mnt/filler || cat /dev/zero >/mnt/filler'\n";
    host.write("/etc/systemd/system/kubelet.service.d/95-filler.conf", fill);
    spoil_the_installed_kubelet(&host);
    host.swap_kubelet("1.34.3");

    host.run(UPGRADE)
        .exits(5)
        .says("the last proved kubelet runs again");
    assert!(
        host.exists("/mnt/filler") && host.running_version() == "1.33.4" && !host.is_cordoned()
    );
}

#[test]
#[ignore = "needs Docker"]
fn a_kubelet_behind_a_script_is_upgraded_only_with_a_waiver() {
    let workload = Workload::new(&cluster());
    let host = worker(&workload, "1.33.4");
    host.write(
        "/usr/bin/start-kubelet",
        "#!/bin/sh\nexec /usr/bin/kubelet \"$@\"\n",
    );
    host.sh("chmod +x /usr/bin/start-kubelet
        sed -i 's|^ExecStart=/usr/bin/|&start-|' /etc/systemd/system/kubelet.service.d/10-kubeadm.conf
        systemctl daemon-reload");
    host.restart_kubelet();
    host.swap_kubelet("1.34.3");

    host.run(UPGRADE)
        .exits(3)
        .says("a script chooses the binary");
    assert!(host.running_version() == "1.33.4" && !host.is_cordoned());

    host.run(&format!("{UPGRADE} --ignore-preflight-errors KeptKubelet"))
        .succeeds();
    assert_eq!(host.running_version(), "1.34.3");
}
