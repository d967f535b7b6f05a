//! Choosing the node's addresses by subnet or interface.

use crate::support::{Cluster, agent_config, eventually};

/// The API server cannot reach these addresses, so nothing here may ask it for /configz or logs.
#[test]
#[ignore = "needs Docker"]
fn an_interface_or_subnets_give_the_fixed_addresses_and_never_a_floating_one() {
    let host = Cluster::shared().host();
    // The floating ones sort first, and are added both first and last: no simple order skips them.
    host.sh("ip link add eth1 type veth peer peer1; ip link set peer1 up; ip link set eth1 up
        sysctl net.ipv6.conf.eth1.disable_ipv6=0
        for address in 192.0.2.2/32 192.0.2.10/24 192.0.2.3/32; do ip address add $address dev eth1; done
        for address in 2001:db8::2/128 2001:db8::10/64 2001:db8::3/128; do
            ip address add $address dev eth1 nodad
        done");

    host.configure(agent_config("nodeIP: {interface: eth1}"));
    host.join("--dry-run")
        .succeeds()
        .prints("--node-ip=192.0.2.10,2001:db8::10");

    host.configure(agent_config(
        r#"nodeIP: {subnets: ["2001:db8::/64", 192.0.2.0/24]}"#,
    ));
    host.join("").succeeds();

    let args = host.kubelet_args();
    assert!(
        args.contains(&"--node-ip=2001:db8::10,192.0.2.10".to_owned()),
        "{args:?}"
    );
    let query = r#"jsonpath={.status.addresses[?(@.type=="InternalIP")].address}"#;
    eventually("the Node has those addresses", || {
        host.cluster
            .kubectl(&format!("get node {} -o '{query}'", host.name))
            == "2001:db8::10 192.0.2.10"
    });
}
