//! The machine's identity and size, read where and how the kubelet reads them.

use k8s_openapi::jiff::Timestamp;
use sysinfo::{CpuRefreshKind, MemoryRefreshKind, RefreshKind, System};

use crate::model::spec::Identity;

const MACHINE_ID: [&str; 2] = ["/etc/machine-id", "/var/lib/dbus/machine-id"];
pub const PRODUCT_UUID: &str = "/sys/class/dmi/id/product_uuid";
const SYSTEM_UUID: [&str; 4] = [
    PRODUCT_UUID,
    "/proc/device-tree/system-id",
    "/proc/device-tree/vm,uuid",
    MACHINE_ID[0],
];
const OS_RELEASE: [&str; 2] = ["/etc/os-release", "/usr/lib/os-release"];

pub const UNKNOWN: &str = "Unknown";

#[derive(Clone, Debug, Default)]
pub struct Machine {
    pub hostname: String,
    pub identity: Identity,
    pub boot_id: String,
    pub boot_time: Option<Timestamp>,
    pub kernel: String,
    pub os_image: String,
    /// Go's name for it.
    pub architecture: &'static str,
    pub cpus: u64,
    /// Their numbers, such as `0-3`.
    pub online_cpus: String,
    pub memory_bytes: u64,
    pub swap_bytes: u64,
}

impl Machine {
    pub fn observe() -> Self {
        let memory = memory();
        let os_release = first_readable(&OS_RELEASE);
        let count_cpus = |mut system: System| {
            system.refresh_cpu_list(CpuRefreshKind::nothing());
            system.cpus().len() as u64
        };
        Self {
            hostname: System::host_name().unwrap_or_default(),
            identity: identity(),
            boot_id: id(&["/proc/sys/kernel/random/boot_id"]),
            boot_time: super::systemd::boot_time(),
            kernel: System::kernel_version().unwrap_or_else(|_| UNKNOWN.to_owned()),
            // sysinfo composes a name of its own, and the kubelet reports PRETTY_NAME.
            os_image: os_release.as_deref().map_or(UNKNOWN, pretty_name).into(),
            architecture: match std::env::consts::ARCH {
                "x86_64" => "amd64",
                "aarch64" => "arm64",
                "powerpc64" => "ppc64le",
                same => same,
            },
            cpus: System::new().map_or(0, count_cpus),
            online_cpus: id(&["/sys/devices/system/cpu/online"]),
            memory_bytes: memory.as_ref().map_or(0, System::total_memory),
            swap_bytes: memory.as_ref().map_or(0, System::total_swap),
        }
    }
}

/// sysinfo reads the UUID from DMI alone, where the kubelet goes on to other sources.
pub fn identity() -> Identity {
    Identity {
        machine_id: id(&MACHINE_ID),
        system_uuid: id(&SYSTEM_UUID),
    }
}

pub(super) fn memory() -> Option<System> {
    System::new_with_specifics(RefreshKind::nothing().with_memory(MemoryRefreshKind::everything()))
        .ok()
}

fn id(paths: &[&str]) -> String {
    let text = first_readable(paths).unwrap_or_default();
    text.trim_end_matches('\0').trim().to_owned()
}

fn first_readable(paths: &[&str]) -> Option<String> {
    paths.iter().find_map(|path| crate::disk::read(path).ok()?)
}

/// The kubelet takes the first match anywhere in the file, and unescapes nothing.
fn pretty_name(os_release: &str) -> &str {
    match os_release.split_once("PRETTY_NAME=") {
        Some((_, rest)) => rest.lines().next().unwrap_or_default().trim_matches('"'),
        None => "Linux",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_os_image_is_read_as_naively_as_the_kubelet_reads_it() {
        assert_eq!(pretty_name("ID=a\nPRETTY_NAME=\"A 1 (x)\"\n"), "A 1 (x)");
        assert_eq!(pretty_name("#PRETTY_NAME='A'\nPRETTY_NAME=B"), "'A'");
        assert_eq!(pretty_name("ID=a"), "Linux");
    }
}
