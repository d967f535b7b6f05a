//! Boots in which the network or a disk comes after nodereg's unit could start.

use crate::support::{Guest, STATE, agent_config, eventually, join_config};

/// Leaves the join to the daemon at the next boot.
fn prepare_unattended_join(guest: &Guest, fields: &str) {
    guest.sh("systemctl stop nodereg");
    guest.configure(join_config(&guest.cluster.token.discovery()) + &agent_config(fields));
}

/// Boots without waiting for the boot to end, which it cannot yet.
fn reboot(guest: &Guest) {
    guest.shut_down();
    guest.hypervisor.sh("power on");
}

#[test]
#[ignore = "needs Docker"]
fn a_late_network_delays_the_first_boot_and_harms_no_later_one() {
    let guest = Guest::with_package();
    prepare_unattended_join(
        &guest,
        &format!("nodeIP: {{subnets: [{}/16]}}", guest.address()),
    );
    let cable = |state: &str| guest.hypervisor.sh(&format!("ip link set cable0 {state}"));

    cable("nomaster");
    reboot(&guest);
    guest.wait_status("the daemon says what it lacks", |status| {
        status.contains("nodeIP")
    });
    cable("master lan");
    guest.wait_well();
    let state = guest.read_yaml(STATE)["applied"].take();

    cable("nomaster");
    reboot(&guest);
    guest.wait_status("the daemon has made a pass", |status| {
        status.contains("is joined")
    });
    cable("master lan");
    guest.wait_well();
    assert_eq!(guest.read_yaml(STATE)["applied"], state);
    assert_eq!(guest.events("RolledBack"), [""; 0]);
}

#[test]
#[ignore = "needs Docker"]
fn nothing_is_written_under_a_var_that_is_mounted_late() {
    let guest = Guest::with_package();
    prepare_unattended_join(&guest, "");
    // The mount waits for a file, as it might for a volume that a cloud has yet to attach.
    guest.write(
        "/etc/systemd/system/attach.service",
        "[Unit]\nDefaultDependencies=no\n[Service]\nType=oneshot\nRemainAfterExit=yes\n\
         ExecStart=sh -c 'until [ -e /run/attached ]; do sleep 1; done'\n",
    );
    // A stock boot waits for /var, which would prove nothing. This one is made to go on without it.
    guest.sh("mkfs.ext4 -q -d /var /dev/vda
        echo '/dev/vda /var ext4 nofail,x-systemd.requires=attach.service 0 0' >>/etc/fstab
        systemctl mask systemd-{journal-flush,journal-catalog-update,pstore,random-seed,tpm2-setup}
        sed /^RequiresMountsFor/d /usr/lib/systemd/system/basic.target >/etc/systemd/system/basic.target");
    let attach_late = || {
        reboot(&guest);
        eventually("the runtime is up", || {
            guest.run("systemctl is-active containerd").code == Some(0)
        });
        guest.run("nodereg check").prints("/var is in /etc/fstab");
        assert_eq!(guest.daemon_pid(), 0);
        assert!(!guest.exists(STATE));
        guest.sh("touch /run/attached");
        guest.wait_well();
    };

    attach_late();
    let uid = guest.node()["metadata"]["uid"].take();
    attach_late();

    assert_eq!(guest.node()["metadata"]["uid"], uid);
    assert_eq!(guest.problems(), [""; 0]);
}
