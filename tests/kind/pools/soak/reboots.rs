//! A member's start-up taint through a shutdown and a power cut.

use serde_json::{Value, json};

use crate::pools::startup::Gated;
use crate::support::eventually;

/// A container shares its kernel's boot ID, so it gives itself one.
const NEW_BOOT_ID: &str = "[Unit]\nBefore=kubelet.service nodereg.service\n[Install]\nWantedBy=multi-user.target\n[Service]\nType=oneshot\n\
    ExecStart=sh -c 'cat /proc/sys/kernel/random/uuid >/run/boot_id; mount --bind /run/boot_id /proc/sys/kernel/random/boot_id'\n";
/// The daemon's sandbox has a /proc of its own, with the kernel's.
const FOR_THE_DAEMON: &str =
    "[Service]\nBindReadOnlyPaths=-/run/boot_id:/proc/sys/kernel/random/boot_id\n";

#[test]
#[ignore = "needs Docker"]
fn a_reboot_closes_a_member_until_its_driver_is_ready_again_and_the_pools_end_frees_it() {
    let gated = Gated::new("rebooting", json!({}));
    let Gated {
        cluster,
        pool,
        host,
    } = &gated;
    host.write("/etc/systemd/system/boot-id.service", NEW_BOOT_ID);
    host.write(
        "/etc/systemd/system/nodereg.service.d/boot-id.conf",
        FOR_THE_DAEMON,
    );
    host.sh("systemctl enable boot-id");
    gated.run_driver(json!({"operator": "Exists"}));
    gated.ready_the_driver();
    gated.join();
    pool.wait_updated();
    let wait_for_the_new_boot = |old: Value| {
        eventually("the Node is Ready on a new boot", || {
            let node = host.node();
            let new = node["status"]["nodeInfo"]["bootID"].as_str().unwrap();
            let report = node["metadata"]["annotations"]["nodereg.io/report"].to_string();
            old != new && report.contains(new) && host.is_ready()
        });
        gated.wait_until_it_awaits("is not Ready here");
    };
    let wait_for_the_drivers_pod = || {
        eventually("the driver's pod shows this boot", || {
            cluster
                .kubectl("get pods -l app=rebooting")
                .contains("0/1     Running")
        });
    };
    let boot = || host.node()["status"]["nodeInfo"]["bootID"].take();

    host.run("systemctl poweroff");
    eventually("the Node is closed", || gated.is_closed());
    assert!(host.is_ready(), "the cluster has not noticed by itself");
    let (pod, old) = (gated.add_pod("work"), boot());
    host.reboot();
    wait_for_the_new_boot(old);
    wait_for_the_drivers_pod();
    assert!(gated.is_closed() && !gated.is_bound(&pod));
    gated.ready_the_driver();
    eventually("the pod is bound", || gated.is_bound(&pod));

    // Through a power cut, the driver's pod goes on showing Ready.
    let old = boot();
    let versions = host.node_versions_during(|| {
        host.reboot();
        wait_for_the_new_boot(old);
        wait_for_the_drivers_pod();
    });
    let mut closed = Vec::from_iter(
        versions
            .iter()
            .map(|node| node["spec"].to_string().contains("nodereg.io/starting")),
    );
    closed.dedup();
    assert_eq!(closed, [false, true]);

    cluster.kubectl("delete nrpool rebooting");
    eventually("the Node is free", || !gated.is_closed());
}
