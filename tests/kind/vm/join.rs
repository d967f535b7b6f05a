//! The basic join, which `make vm ONLY=join` runs.

use crate::support::{Dist, ENV_FILE, Guest};

#[test]
#[ignore = "needs Docker"]
fn takes_the_cgroup_driver_from_the_runtime() {
    let guest = Guest::with_package();
    assert_eq!(
        guest.sh("stat --file-system --format %T /sys/fs/cgroup"),
        "cgroup2fs"
    );
    // containerd uses systemd. Without RuntimeConfig, the CgroupDriver check would refuse this.
    guest.set("kubelet: {cgroupDriver: cgroupfs}");

    let join = guest.join("--wait-ready").succeeds();

    join.never_mentions("CgroupDriver")
        .never_mentions("SystemVerification");
    guest.run_pod();
    assert!(guest.cgroup_of_the_pod().starts_with("0::/kubepods.slice/"));
    let info = guest.node()["status"]["nodeInfo"].take();
    let text = |field: &str| info[field].as_str().unwrap();
    assert!(
        text("containerRuntimeVersion").starts_with("containerd://2."),
        "{info}"
    );
    assert!(text("osImage").starts_with("Debian GNU/Linux 13"), "{info}");
    guest.wait_well();
}

#[test]
#[ignore = "needs Docker"]
fn a_host_with_a_read_only_usr_joins_from_the_system_extension() {
    let dist = Dist::new();
    let image = std::fs::read(dist.build("1.0.0").join("nodereg_1.0.0_amd64.raw")).unwrap();
    let guest = Guest::blank();
    guest.write("/var/lib/extensions/nodereg.raw", image);
    // The image needs a loop device, which the guests do without to boot sooner.
    guest.sh("systemctl unmask kmod-static-nodes systemd-tmpfiles-setup-dev{,-early}");
    guest.sh("systemctl enable systemd-sysext");
    guest.shut_down();
    guest.boot("");
    guest.run("systemctl status systemd-sysext").succeeds();
    guest.run("touch /usr/bin/other").exits(1).says("Read-only");

    guest.join("--wait-ready").succeeds();

    guest.wait_well();

    // The kubelet's job is queued before the extension is merged, and must get the guard even so.
    let flags = guest.read(ENV_FILE);
    guest.sh(&format!("systemctl mask --now nodereg; rm {ENV_FILE}"));
    guest.shut_down();
    guest.boot("");
    guest.wait_healthy();
    assert_eq!(guest.read(ENV_FILE), flags);
    assert_eq!(guest.daemon_pid(), 0);
}
