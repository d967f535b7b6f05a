//! Chooses the node's addresses: one of each family, stable, and never one that can move to another host.

use std::net::IpAddr;

use crate::config::NodeIpRule;
use crate::error::{Error, Result};
use crate::host::network::Address;
use crate::model::join;

/// These carry addresses of Services or pods, or addresses that every node has.
const BORROWED_INTERFACES: [&str; 8] = [
    "kube-ipvs",
    "nodelocaldns",
    "cilium_",
    "cni0",
    "flannel",
    "tunl0",
    "vxlan.calico",
    "docker0",
];

/// `current` is kept for as long as the rule allows it. `api_server` is the control plane's shared address.
pub fn choose(
    rule: &NodeIpRule,
    addresses: &[Address],
    current: &[IpAddr],
    api_server: Option<IpAddr>,
) -> Result<Vec<IpAddr>> {
    let on_interface = |address: &&Address| match &rule.interface {
        Some(name) => device(address) == name,
        None => !BORROWED_INTERFACES
            .iter()
            .any(|prefix| address.interface.starts_with(prefix)),
    };
    let rank = |ip: IpAddr| match rule.subnets.as_slice() {
        [] => Some(usize::from(ip.is_ipv6())),
        subnets => subnets.iter().position(|subnet| subnet.contains(&ip)),
    };
    let floats = |address: &Address| {
        let siblings = || {
            addresses.iter().filter(|other| {
                device(other) == device(address)
                    && other.net.addr().is_ipv4() == address.net.addr().is_ipv4()
                    && is_usable(other.net.addr())
                    && !other.short_lived
            })
        };
        let is_single =
            |address: &Address| address.net.prefix_len() == address.net.max_prefix_len();
        let mut earlier = siblings().take_while(|other| *other != address);
        let is_secondary = earlier.any(|other| other.net.trunc() == address.net.trunc());
        let is_shared = Some(address.net.addr()) == api_server && siblings().count() > 1;
        let is_add_on = is_single(address)
            && (address.interface == "lo" || siblings().any(|other| !is_single(other)));
        address.short_lived || is_secondary || is_shared || is_add_on
    };
    let (fixed, floating): (Vec<&Address>, Vec<&Address>) = addresses
        .iter()
        .filter(on_interface)
        .filter(|address| is_usable(address.net.addr()) && rank(address.net.addr()).is_some())
        .partition(|address| current.contains(&address.net.addr()) || !floats(address));
    let mut fixed: Vec<IpAddr> = fixed.iter().map(|address| address.net.addr()).collect();
    fixed.sort_by_key(|ip| (!current.contains(ip), rank(*ip)));

    let first_of = |v4: bool| fixed.iter().copied().find(|ip| ip.is_ipv4() == v4);
    let mut chosen: Vec<IpAddr> = [true, false].into_iter().filter_map(first_of).collect();
    chosen.sort_by_key(|ip| rank(*ip));
    // A family that the subnets do not insist on is not added to a running node.
    let keeps_current = !current.is_empty() && current.iter().all(|ip| chosen.contains(ip));
    if rule.subnets.is_empty() && keeps_current {
        return Ok(current.to_vec());
    }
    if !chosen.is_empty() {
        return Ok(chosen);
    }
    let describe = |address: &Address| format!("{} on {}", address.net, address.interface);
    let problem = if floating.is_empty() {
        let usable = addresses.iter().filter(|it| is_usable(it.net.addr()));
        let usable = join(usable.map(describe), ", ");
        let usable = if usable.is_empty() { "none" } else { &usable };
        format!("matches no address; this host has {usable}")
    } else {
        let floating = join(floating.into_iter().map(describe), ", ");
        format!("matches only floating addresses: {floating}")
    };
    Err(Error::config(problem)
        .at("nodeIP")
        .fix("correct the subnets or the interface, or set node-ip in kubeletExtraArgs")
        .transient())
}

/// The interface without its label, as `eth0` for `eth0:1`.
fn device(address: &Address) -> &str {
    address.interface.split(':').next().unwrap_or_default()
}

fn is_usable(ip: IpAddr) -> bool {
    let link_local = match ip {
        IpAddr::V4(ip) => ip.is_link_local(),
        IpAddr::V6(ip) => ip.is_unicast_link_local(),
    };
    !(link_local || ip.is_loopback() || ip.is_multicast() || ip.is_unspecified())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn addresses() -> Vec<Address> {
        let mut addresses = [
            ("eth1", "2001:db8::99/64"),
            ("eth0", "198.51.100.4/32"),
            ("eth1", "192.0.2.200/32"),
            ("eth1", "192.0.2.5/24"),
            ("eth1:vip", "192.0.2.2/24"),
            ("eth1", "fe80::1/64"),
            ("eth1", "2001:db8::5/64"),
            ("kube-ipvs0", "203.0.113.1/32"),
        ]
        .map(|(interface, net)| Address::sample(interface, net));
        addresses[0].short_lived = true;
        addresses.into()
    }

    fn chosen(interface: Option<&str>, subnets: &[&str], current: &[&str]) -> Result<String> {
        let rule = NodeIpRule {
            interface: interface.map(Into::into),
            subnets: subnets.iter().map(|s| s.parse().unwrap()).collect(),
        };
        let current: Vec<IpAddr> = current.iter().map(|ip| ip.parse().unwrap()).collect();
        choose(&rule, &addresses(), &current, None).map(|ips| join(ips, ","))
    }

    #[test]
    fn takes_one_fixed_address_of_each_family_in_the_order_of_the_subnets() {
        let by_interface = chosen(Some("eth1"), &[], &[]);
        assert_eq!(by_interface.unwrap(), "192.0.2.5,2001:db8::5");
        let by_subnets = chosen(None, &["2001:db8::/32", "192.0.2.0/24"], &[]);
        assert_eq!(by_subnets.unwrap(), "2001:db8::5,192.0.2.5");
    }

    #[test]
    fn a_lone_host_address_is_the_hosts_own() {
        assert_eq!(chosen(Some("eth0"), &[], &[]).unwrap(), "198.51.100.4");
    }

    #[test]
    fn refuses_floating_and_borrowed_addresses() {
        let refusal = |subnet: &str| chosen(None, &[subnet], &[]).unwrap_err().message;
        assert!(refusal("192.0.2.128/25").contains("floating"));
        assert!(refusal("192.0.2.2/32").contains("floating"));
        assert!(refusal("203.0.113.0/24").contains("192.0.2.5/24 on eth1"));
    }

    #[test]
    fn keeps_the_current_choice() {
        let current = ["192.0.2.5"];
        assert_eq!(chosen(None, &["0.0.0.0/0"], &current).unwrap(), current[0]);
        assert_eq!(chosen(Some("eth1"), &[], &current).unwrap(), current[0]);
    }
}
