//! How much of the machine is free, by the signals on which the kubelet evicts pods.
//!
//! sysinfo's available memory is the kernel's estimate, and it counts no inodes. The kubelet goes
//! by the working set of a cgroup and by `statfs`, so these do too.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::disk;
use crate::model::effective::{CGROUP_ROOT, Effective};
use crate::model::limits::MEMORY_SIGNAL;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Supply {
    pub available: u64,
    pub capacity: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Usage {
    /// By the name of the signal, such as `nodefs.available`. What cannot be read is absent.
    pub signals: BTreeMap<String, Supply>,
    /// The working set of all pods together, in bytes.
    pub memory_of_pods: Option<u64>,
}

impl Usage {
    pub fn observe(effective: &Effective, image_directory: Option<&Path>) -> Self {
        let mut signals = BTreeMap::new();
        let mut note = |signal: String, capacity: u64, available: u64| {
            if capacity > 0 {
                signals.insert(
                    signal,
                    Supply {
                        available,
                        capacity,
                    },
                );
            }
        };
        let memory = super::machine::memory().map_or(0, |system| system.total_memory());
        if let Some(used) = working_set(Path::new("")) {
            note(
                MEMORY_SIGNAL.to_owned(),
                memory,
                memory.saturating_sub(used),
            );
        }
        if let Some((used, limit)) = process_ids() {
            note(
                "pid.available".to_owned(),
                limit,
                limit.saturating_sub(used),
            );
        }
        let root = effective.root_dir();
        for (name, directory) in [
            ("nodefs", &*root),
            ("imagefs", image_directory.unwrap_or(&root)),
        ] {
            let Ok(disk) = nix::sys::statvfs::statvfs(directory) else {
                continue;
            };
            let bytes = |blocks: u64| blocks.saturating_mul(disk.fragment_size());
            note(
                format!("{name}.available"),
                bytes(disk.blocks()),
                bytes(disk.blocks_available()),
            );
            note(
                format!("{name}.inodesFree"),
                disk.files(),
                disk.files_free(),
            );
        }
        let memory_of_pods = pod_cgroups(&effective.text(CGROUP_ROOT))
            .iter()
            .find_map(|it| working_set(it));
        Self {
            signals,
            memory_of_pods,
        }
    }
}

/// Where the cgroup of all pods is under the systemd driver, and under cgroupfs.
fn pod_cgroups(root: &str) -> [PathBuf; 2] {
    let parts: Vec<&str> = root
        .split('/')
        .filter(|part| !part.is_empty())
        .chain(["kubepods"])
        .collect();
    let slices = (1..=parts.len()).map(|length| format!("{}.slice", parts[..length].join("-")));
    [slices.collect(), parts.iter().collect()]
}

/// The memory in use, less the file cache that has not been touched of late.
fn working_set(cgroup: &Path) -> Option<u64> {
    let (v1, v2) = (
        Path::new("/sys/fs/cgroup/memory").join(cgroup),
        Path::new("/sys/fs/cgroup").join(cgroup),
    );
    let statistic = |directory: &Path, name: &str| {
        let table = disk::read(directory.join("memory.stat")).ok()??;
        table.lines().find_map(|line| {
            line.strip_prefix(name)?
                .strip_prefix(' ')?
                .parse::<u64>()
                .ok()
        })
    };
    if let Some(usage) = number_in(v1.join("memory.usage_in_bytes")) {
        return Some(usage.saturating_sub(statistic(&v1, "total_inactive_file")?));
    }
    // The root of cgroup v2 has no total of its own.
    let usage = number_in(v2.join("memory.current"))
        .or_else(|| Some(statistic(&v2, "anon")? + statistic(&v2, "file")?))?;
    Some(usage.saturating_sub(statistic(&v2, "inactive_file")?))
}

/// The threads that exist, and how many there may be.
fn process_ids() -> Option<(u64, u64)> {
    let limits = ["/proc/sys/kernel/pid_max", "/proc/sys/kernel/threads-max"].map(number_in);
    let load = disk::read("/proc/loadavg").ok()??;
    let (_, threads) = load.split_whitespace().nth(3)?.split_once('/')?;
    Some((threads.parse().ok()?, limits.into_iter().flatten().min()?))
}

fn number_in(path: impl AsRef<Path>) -> Option<u64> {
    disk::read(path).ok()??.trim().parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cgroup_of_the_pods_lies_under_the_configured_root() {
        assert_eq!(
            pod_cgroups(""),
            ["kubepods.slice", "kubepods"].map(PathBuf::from)
        );
        assert_eq!(
            pod_cgroups("/kubelet"),
            ["kubelet.slice/kubelet-kubepods.slice", "kubelet/kubepods"].map(PathBuf::from)
        );
    }
}
