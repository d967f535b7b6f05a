//! Facts that only the checks need. Gathering them changes nothing.

use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::command;
use crate::disk;
use crate::model::effective::{self, Effective};
use crate::model::name::NodeName;
use crate::model::paths;

const PROGRAMS: [&str; 3] = ["losetup", "mount", "cp"];
const CONTROLLERS: [&str; 4] = ["cpu", "cpuset", "memory", "pids"];

pub const IPV4_FORWARDING: &str = "/proc/sys/net/ipv4/ip_forward";
pub const IPV6_FORWARDING: &str = "/proc/sys/net/ipv6/conf/default/forwarding";
pub const BRIDGE_FILTERING: &str = "/proc/sys/net/bridge/bridge-nf-call-iptables";

/// The network plugins that put pods on a bridge.
const BRIDGING_PLUGINS: [&str; 2] = ["bridge", "flannel"];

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
    /// The network plugin uses a bridge, whose traffic passes iptables by.
    pub has_unfiltered_bridge: bool,
    /// Mount points in /etc/fstab that are empty now, and will hide files of the node.
    pub late_mounts: Vec<PathBuf>,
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
        let swap_devices = swaps.lines().skip(1);
        let swap_devices = swap_devices.filter_map(|line| line.split_whitespace().next());
        let fstab = read("/etc/fstab").unwrap_or_default();
        let mounted = read("/proc/self/mounts").unwrap_or_default();
        let is_off = |path: &str| read(path).is_none_or(|value| value.trim() != "1");
        let is_missing = |program: &str| command::find_all(program).next().is_none();
        Self {
            missing_programs: those_of(&PROGRAMS, is_missing),
            busy_ports: effective.ports().filter(|port| is_busy(*port)).collect(),
            active_swap: swap_devices.map(Into::into).collect(),
            swap_at_boot: swap_in_fstab(&fstab),
            cgroup_v1: unified.is_none(),
            missing_controllers: those_of(&CONTROLLERS, |name| !has_controller(name)),
            forwarding_off: those_of(&[IPV4_FORWARDING, IPV6_FORWARDING], is_off),
            has_unfiltered_bridge: is_off(BRIDGE_FILTERING)
                && cni_configuration().is_some_and(|text| uses_a_bridge(&text)),
            late_mounts: late_mounts(&fstab, &mounted, &effective.root_dir()),
            resolv_conf: resolver(effective.text(effective::RESOLV_CONF)),
        }
    }
}

fn those_of(names: &[&'static str], holds: impl Fn(&str) -> bool) -> Vec<&'static str> {
    names.iter().copied().filter(|name| holds(name)).collect()
}

/// `None` if there is no such file. One that cannot be read, such as `/dev/null`, names no server.
pub fn resolver(path: impl AsRef<Path>) -> Option<String> {
    disk::read(path).unwrap_or_else(|_| Some(String::new()))
}

fn is_busy(port: u16) -> bool {
    TcpListener::bind((Ipv4Addr::UNSPECIFIED, port))
        .is_err_and(|error| error.kind() == std::io::ErrorKind::AddrInUse)
}

/// A slow resolver counts as success: it must not hold up a join for a warning.
pub async fn resolves(name: &NodeName) -> bool {
    let lookup = tokio::net::lookup_host((name.as_str(), 0));
    let answer = tokio::time::timeout(Duration::from_millis(100), lookup).await;
    answer.map_or(true, |answer| answer.is_ok())
}

/// The runtime takes the first file by name.
fn cni_configuration() -> Option<String> {
    let is_configuration = |path: &PathBuf| {
        path.extension()
            .is_some_and(|it| it == "conf" || it == "conflist" || it == "json")
    };
    let files = disk::files_under(Path::new("/etc/cni/net.d")).ok()?;
    disk::read(files.into_iter().find(is_configuration)?).ok()?
}

fn uses_a_bridge(cni_configuration: &str) -> bool {
    let network: serde_json::Value = serde_json::from_str(cni_configuration).unwrap_or_default();
    let listed = network["plugins"].as_array().into_iter().flatten();
    let mut plugins = listed.chain([&network]);
    plugins.any(|plugin| BRIDGING_PLUGINS.iter().any(|name| plugin["type"] == *name))
}

/// The device, mount point and type of each line of /etc/fstab or /proc/mounts that a boot acts on.
fn mount_table(text: &str) -> impl Iterator<Item = [&str; 3]> {
    text.lines().filter_map(|line| {
        let [device, point, kind, options, ..] = Vec::from_iter(line.split_whitespace())[..] else {
            return None;
        };
        let is_skipped = device.starts_with('#') || options.split(',').any(|it| it == "noauto");
        (!is_skipped).then_some([device, point, kind])
    })
}

fn swap_in_fstab(fstab: &str) -> Vec<String> {
    mount_table(fstab)
        .filter(|[_, _, kind]| *kind == "swap")
        .map(|[device, ..]| device.to_owned())
        .collect()
}

fn late_mounts(fstab: &str, mounted: &str, kubelet_root: &Path) -> Vec<PathBuf> {
    let own = [paths::STATE_FILE, paths::KUBECONFIG, paths::KUBELET_DIR].map(Path::new);
    let own = [&own[..], &[kubelet_root]].concat();
    let is_mounted = |point: &Path| {
        let real = point.canonicalize().unwrap_or_else(|_| point.to_owned());
        mount_table(mounted).any(|[_, other, _]| real == Path::new(other))
    };
    mount_table(fstab)
        .map(|[_, point, _]| PathBuf::from(point))
        .filter(|point| own.iter().any(|path| path.starts_with(point)))
        .filter(|point| !is_mounted(point))
        .collect()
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

    #[test]
    fn only_a_missing_mount_over_the_nodes_files_is_late() {
        let fstab = "/dev/a / ext4 defaults\n/dev/b /var/lib/ xfs nofail\n/dev/c /var/log xfs defaults\n\
            /dev/d /etc/kubernetes xfs ro,noauto\n/dev/e /pods ext4 noauto_da_alloc";
        let late = |mounted: &str| late_mounts(fstab, mounted, Path::new("/pods/kubelet"));
        let both = ["/var/lib", "/pods"].map(PathBuf::from);
        assert_eq!(late("/dev/a / ext4 rw"), both);
        assert!(late("/dev/a / ext4 rw\n/dev/b /var/lib xfs rw\n/dev/e /pods ext4 rw").is_empty());
    }

    #[test]
    fn a_bridge_is_found_in_a_list_of_plugins_or_alone() {
        let texts = [
            r#"{"plugins": [{"type": "flannel"}, {"type": "portmap"}]}"#,
            r#"{"type": "bridge"}"#,
            r#"{"name": "bridge", "plugins": [{"type": "calico"}]}"#,
            "{",
        ];
        assert_eq!(texts.map(uses_a_bridge), [true, true, false, false]);
    }

    #[test]
    fn a_resolver_file_that_is_a_device_exists() {
        assert_eq!(resolver("/dev/null").as_deref(), Some(""));
        assert_eq!(resolver("/no/such/resolv.conf"), None);
    }
}
