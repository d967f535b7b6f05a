//! Facts that only the checks need. Gathering them changes nothing.

use std::net::{Ipv4Addr, TcpListener};
use std::time::Duration;

use super::command;
use crate::disk;
use crate::model::effective::{self, Effective};
use crate::model::name::NodeName;

const PROGRAMS: [&str; 3] = ["losetup", "mount", "cp"];
const CONTROLLERS: [&str; 4] = ["cpu", "cpuset", "memory", "pids"];

pub const IPV4_FORWARDING: &str = "/proc/sys/net/ipv4/ip_forward";
pub const IPV6_FORWARDING: &str = "/proc/sys/net/ipv6/conf/default/forwarding";

#[derive(Clone, Debug, Default)]
pub struct Probes {
    pub missing_programs: Vec<&'static str>,
    pub busy_ports: Vec<u16>,
    pub active_swap: Vec<String>,
    /// Swap that /etc/fstab turns on at the next boot.
    pub swap_at_boot: Vec<String>,
    pub cgroup_v1: bool,
    pub missing_controllers: Vec<&'static str>,
    /// The forwarding switches that are not on.
    pub forwarding_off: Vec<&'static str>,
    /// The text of the kubelet's resolver file.
    pub resolv_conf: Option<String>,
}

impl Probes {
    pub fn gather(effective: &Effective) -> Self {
        let read = |path: &str| disk::read(path).ok().flatten();
        let unified = read("/sys/fs/cgroup/cgroup.controllers");
        let has_controller = |name: &str| match &unified {
            Some(list) => list.split_whitespace().any(|listed| listed == name),
            None => disk::exists(format!("/sys/fs/cgroup/{name}")),
        };
        let swaps = read("/proc/swaps").unwrap_or_default();
        Self {
            missing_programs: PROGRAMS
                .into_iter()
                .filter(|program| command::find_all(program).next().is_none())
                .collect(),
            busy_ports: effective.ports().filter(|port| is_busy(*port)).collect(),
            active_swap: swaps
                .lines()
                .skip(1)
                .filter_map(|line| line.split_whitespace().next())
                .map(Into::into)
                .collect(),
            swap_at_boot: swap_in_fstab(&read("/etc/fstab").unwrap_or_default()),
            cgroup_v1: unified.is_none(),
            missing_controllers: CONTROLLERS
                .into_iter()
                .filter(|name| !has_controller(name))
                .collect(),
            forwarding_off: [IPV4_FORWARDING, IPV6_FORWARDING]
                .into_iter()
                .filter(|path| read(path).is_none_or(|value| value.trim() != "1"))
                .collect(),
            resolv_conf: read(&effective.text(effective::RESOLV_CONF)),
        }
    }
}

pub fn is_busy(port: u16) -> bool {
    TcpListener::bind((Ipv4Addr::UNSPECIFIED, port))
        .is_err_and(|error| error.kind() == std::io::ErrorKind::AddrInUse)
}

/// A slow resolver counts as success: it must not hold up a join for a warning.
pub async fn resolves(name: &NodeName) -> bool {
    let lookup = tokio::time::timeout(
        Duration::from_millis(100),
        tokio::net::lookup_host((name.as_str(), 0)),
    );
    lookup.await.map_or(true, |answer| answer.is_ok())
}

fn swap_in_fstab(fstab: &str) -> Vec<String> {
    let device = |line: &str| match line.split_whitespace().collect::<Vec<_>>().as_slice() {
        [device, _, "swap", options, ..]
            if !device.starts_with('#') && !options.contains("noauto") =>
        {
            Some((*device).to_owned())
        }
        _ => None,
    };
    fstab.lines().filter_map(device).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_swap_that_a_boot_turns_on_counts() {
        let fstab =
            "/dev/a / ext4 defaults\n#/b none swap sw\n/c none swap sw 0 0\n/d none swap noauto";
        assert_eq!(swap_in_fstab(fstab), ["/c"]);
    }
}
