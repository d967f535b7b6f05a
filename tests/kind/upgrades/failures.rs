//! A drain that cannot finish, and a kubelet that does not work.

use super::{
    KEPT_DROP_IN, UPGRADE, cluster, mend_the_installed_kubelet, spoil_the_installed_kubelet, worker,
};
use crate::support::{KUBELET_CONFIG, Workload, eventually};

#[test]
#[ignore = "needs Docker"]
fn a_drain_that_cannot_finish_changes_nothing_and_only_its_own_cordon_is_lifted() {
    let workload = Workload::new(&cluster());
    let host = worker(&workload, "1.33.4");
    workload.run("Deployment", 1, 1);
    host.run_pod();
    let pod = workload
        .kubectl("get pods -o name")
        .replace("pod", &workload.name);
    let before = (host.kubelet_pid(), host.read(KUBELET_CONFIG));
    host.swap_kubelet("1.34.3");
    let never_cordons = |action: &dyn Fn()| {
        let versions = host.node_versions_during(action);
        assert!(
            versions
                .iter()
                .all(|node| node["spec"]["unschedulable"].is_null())
        );
    };

    never_cordons(&|| {
        drop(host.run(UPGRADE).exits(3).says(&format!(
            "no controller would replace these pods: default/{}",
            host.name
        )))
    });
    host.cluster
        .kubectl(&format!("delete pod {} --grace-period 1", host.name));
    never_cordons(&|| {
        host.run(&format!("{UPGRADE} --dry-run"))
            .succeeds()
            .prints(&format!("Would evict {pod}"));
        host.sh("mkdir -p /opt/nodereg; mount -t tmpfs -o size=1m,mode=755 full /opt/nodereg");
        host.run(UPGRADE)
            .exits(1)
            .says("cannot keep the running kubelet")
            .says("No space");
        host.sh("umount /opt/nodereg");
    });

    let impatient = format!("{UPGRADE} --drain-timeout 3s");
    host.run(&impatient)
        .exits(3)
        .says(&format!("waiting for {pod}"))
        .says("disruption budget deployment needs 1");
    assert!(!host.is_cordoned());
    host.cluster.kubectl(&format!("cordon {}", host.name));
    host.run(&impatient).exits(3);
    assert!(host.is_cordoned());
    host.cluster.kubectl(&format!("uncordon {}", host.name));

    host.sh(&format!(
        "{UPGRADE} 2>/tmp/log & until grep -qs waiting /tmp/log; do sleep 0.1; done; kill -9 $!"
    ));
    eventually("the daemon lifts the cordon", || !host.is_cordoned());
    assert_eq!((host.kubelet_pid(), host.read(KUBELET_CONFIG)), before);
    assert_eq!(
        workload
            .kubectl("get pods -o name")
            .replace("pod", &workload.name),
        pod
    );
}

#[test]
#[ignore = "needs Docker"]
fn a_kubelet_that_dies_gives_way_to_the_last_one_through_a_reboot_and_a_purge() {
    let workload = Workload::new(&cluster());
    let host = worker(&workload, "1.33.4");
    // The next kubelet has dropped this gate.
    host.set("kubelet: {featureGates: {DevicePluginCDIDevices: true}}");
    host.run("nodereg apply").succeeds();
    let config = host.read(KUBELET_CONFIG);
    workload.run("Deployment", 1, 0);
    host.swap_kubelet("1.34.3");
    spoil_the_installed_kubelet(&host);
    let assert_on_the_kept_one = || {
        host.wait_healthy();
        assert_eq!(
            (host.running_version().as_str(), &host.read(KUBELET_CONFIG)),
            ("1.33.4", &config)
        );
        assert!(host.sh("kubelet --version").ends_with("1.34.3") && !host.is_cordoned());
    };

    host.run(UPGRADE)
        .exits(5)
        .says("checkpoint")
        .says("the last proved kubelet runs again");
    assert_on_the_kept_one();
    host.wait_event("KeptKubelet");
    host.run("nodereg status")
        .prints("KeptKubelet")
        .prints("v1.34.3 is installed");
    host.reboot();
    assert_on_the_kept_one();

    host.sh(
        "tar -C /var/lib -cf /root/state nodereg kubelet/nodereg-managed; dpkg --purge nodereg",
    );
    host.reboot();
    assert_on_the_kept_one();
    host.sh("tar -C /var/lib -xf /root/state");
    host.install_deb("1.0.0");

    mend_the_installed_kubelet(&host);
    host.wait_ready();
    host.run(UPGRADE).succeeds();
    assert_eq!(host.running_version(), "1.34.3");
    assert!(
        !host.exists(KEPT_DROP_IN) && !host.exists("/opt/nodereg/kubelet") && !host.is_cordoned()
    );
    workload.wait_ready("deployment");
}
