//! What a container cannot have: kernel settings, a clock and an address of its own.

use crate::support::{ENV_FILE, Guest, Token, eventually};

#[test]
#[ignore = "needs Docker"]
fn missing_forwarding_and_bridge_filtering_are_named() {
    let guest = Guest::with_package();
    let cluster = &guest.cluster;
    let by_address = Token {
        endpoint: format!(
            "{}:6443",
            cluster.control_plane.sh("hostname -I | cut -d ' ' -f 1")
        ),
        ..cluster.token.clone()
    };
    let check = || guest.run(&format!("nodereg check {by_address}"));
    guest.sh("sysctl net.ipv4.ip_forward=0; modprobe --remove br_netfilter");

    // The lab's network plugin uses no bridge.
    let refused = guest.join_with(&by_address, "").exits(3);
    refused
        .says("net.ipv4.ip_forward=1")
        .never_mentions("br_netfilter");

    guest.sh("sysctl net.ipv4.ip_forward=1; sed -i s/ptp/bridge/ /etc/cni/net.d/10-lab.conflist");
    check().succeeds().prints("modprobe br_netfilter");
    guest.sh("modprobe br_netfilter");
    check().succeeds().never_mentions("br_netfilter");
}

#[test]
#[ignore = "needs Docker"]
fn a_wrong_clock_is_named_and_its_steps_undo_nothing() {
    let guest = Guest::unpowered();
    guest.hypervisor.sh("RTC='5 hours ago' power on");
    guest.wait_booted();
    guest.install_deb("1.0.0");
    let set_clock = |hours: i32| {
        let time = guest
            .hypervisor
            .sh(&format!("date --date '{hours} hours' +%s"));
        guest.sh(&format!("date --set @{time}"));
    };

    // Behind, no certificate of the cluster is valid yet. The join waits for the clock.
    let mut join = guest.spawn(&format!(
        "nodereg join {} --wait-ready",
        guest.cluster.token
    ));
    join.says("clock");
    set_clock(0);
    join.finish().succeeds();
    guest.wait_well();

    set_clock(5);
    guest.run("nodereg check").exits(3).prints("ClockSkew");

    // Each step falls into the proof of a change.
    for (max_pods, hours) in [(50, 0), (60, 3)] {
        guest.set(&format!("kubelet: {{maxPods: {max_pods}}}"));
        let mut apply = guest.spawn("nodereg apply");
        apply.says("must stay healthy");
        set_clock(hours);
        apply.finish().succeeds();
        assert_eq!(guest.configz()["maxPods"], max_pods);
    }

    let pid = guest.kubelet_pid();
    set_clock(0);
    guest.after_a_pass();
    assert!(guest.status()["pending"].is_null());
    assert_eq!(guest.problems(), [""; 0]);
    assert_eq!(guest.kubelet_pid(), pid);
}

#[test]
#[ignore = "needs Docker"]
fn a_new_address_from_dhcp_is_named_and_followed() {
    let guest = Guest::with_package();
    let first = guest.address();
    guest.set(&format!("nodeIP: {{subnets: [{first}/16]}}"));
    guest.join("--wait-ready").succeeds();
    guest.wait_well();
    let uid = guest.node()["metadata"]["uid"].take();

    let second = guest.hypervisor.sh("lease 1");
    guest.sh("networkctl reconfigure eth0");

    let query = r#"jsonpath={.status.conditions[?(@.type=="RegistrationProblem")].message}"#;
    eventually("the Node says that its address has gone", || {
        let message = guest
            .cluster
            .kubectl(&format!("get node {} -o '{query}'", guest.name));
        message.contains(&first)
    });
    assert!(guest.problems().contains(&"AddressGone".to_owned()));
    assert!(guest.read(ENV_FILE).contains(&format!("--node-ip={first}")));

    guest.run("nodereg apply").succeeds();
    let node = guest.node();
    assert_eq!(node["status"]["addresses"][0]["address"], second);
    assert_eq!(node["metadata"]["uid"], uid);
    assert_eq!(guest.configz()["maxPods"], 110);
    guest.wait_well();
}
