//! This host's IP addresses.
//!
//! sysinfo gives them as a set. Their order tells a primary address from one that was added, and
//! the kubelet takes the first, so they come from `getifaddrs`.

use std::net::{IpAddr, Ipv6Addr};

use ipnet::IpNet;
use nix::net::if_::InterfaceFlags;
use nix::sys::socket::SockaddrStorage;

/// The flags of /proc/net/if_inet6 for temporary, duplicate and deprecated addresses.
const SHORT_LIVED_FLAGS: u8 = 0x01 | 0x08 | 0x20;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    /// With its label, as in `eth0:1`.
    pub interface: String,
    pub net: IpNet,
    pub short_lived: bool,
}

/// The addresses of interfaces that are up, oldest first within each interface and family.
pub fn addresses() -> Vec<Address> {
    let table = kernel_table("/proc/net/if_inet6");
    let short_lived: Vec<IpAddr> = table.lines().filter_map(short_lived_address).collect();
    let all = nix::ifaddrs::getifaddrs().into_iter().flatten();
    let up = all.filter(|entry| entry.flags.contains(InterfaceFlags::IFF_UP));
    let (mut v4, v6): (Vec<_>, Vec<_>) = up
        .filter_map(|entry| {
            let net = IpNet::with_netmask(ip(&entry.address?)?, ip(&entry.netmask?)?).ok()?;
            Some(Address {
                interface: entry.interface_name,
                net,
                short_lived: short_lived.contains(&net.addr()),
            })
        })
        .partition(|address| address.net.addr().is_ipv4());
    // The kernel lists IPv6 addresses newest first.
    v4.extend(v6.into_iter().rev());
    v4
}

/// Those of `wanted` that none of `addresses` is.
pub fn lacking(wanted: &[IpAddr], addresses: &[Address]) -> Vec<IpAddr> {
    let is_lacking = |ip: &IpAddr| addresses.iter().all(|address| address.net.addr() != *ip);
    wanted.iter().copied().filter(is_lacking).collect()
}

/// The first address on the interface of the default route, which is what a kubelet takes.
pub fn default_address(addresses: &[Address]) -> Option<IpAddr> {
    let routes = kernel_table("/proc/net/route");
    let default_via = |line: &'_ str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [interface, "00000000", ..] => Some(interface.to_owned()),
        _ => None,
    };
    let interface = routes.lines().find_map(default_via)?;
    let first = addresses.iter().find(|it| it.interface == interface)?;
    Some(first.net.addr())
}

/// A table that cannot be read counts as empty.
fn kernel_table(path: &str) -> String {
    crate::disk::read(path).ok().flatten().unwrap_or_default()
}

fn ip(address: &SockaddrStorage) -> Option<IpAddr> {
    let v4 = address.as_sockaddr_in().map(|v4| v4.ip().into());
    v4.or_else(|| Some(address.as_sockaddr_in6()?.ip().into()))
}

fn short_lived_address(line: &str) -> Option<IpAddr> {
    let mut columns = line.split_whitespace();
    let address = Ipv6Addr::from(u128::from_str_radix(columns.next()?, 16).ok()?);
    let flags = u8::from_str_radix(columns.nth(3)?, 16).ok()?;
    (flags & SHORT_LIVED_FLAGS != 0).then_some(address.into())
}

#[cfg(test)]
impl Address {
    pub fn sample(interface: &str, net: &str) -> Self {
        Self {
            interface: interface.into(),
            net: net.parse().unwrap(),
            short_lived: false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn privacy_addresses_are_short_lived_and_permanent_ones_are_not() {
        let line = |flags| format!("20010db8000000000000000000000001 02 40 00 {flags} eth0");
        assert_eq!(short_lived_address(&line("01")), "2001:db8::1".parse().ok());
        assert_eq!(short_lived_address(&line("80")), None);
    }
}
