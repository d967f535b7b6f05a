//! The machine's size, as a kubelet reports it.

use std::collections::BTreeMap;
use std::path::Path;

use sysinfo::{DiskRefreshKind, Disks};

use super::machine::Machine;

const HUGE_PAGES: &str = "/sys/kernel/mm/hugepages";

#[derive(Clone, Debug, Default)]
pub struct Capacity {
    pub cpus: u64,
    pub memory_bytes: u64,
    pub storage_bytes: u64,
    /// The number of huge pages, by their size in bytes.
    pub huge_pages: BTreeMap<u64, u64>,
}

impl Capacity {
    pub fn observe(machine: &Machine, kubelet_root: &Path) -> Self {
        let pool = |entry: std::fs::DirEntry| {
            let kibibytes: u64 = entry
                .file_name()
                .to_str()?
                .strip_prefix("hugepages-")?
                .strip_suffix("kB")?
                .parse()
                .ok()?;
            Some((
                kibibytes * 1024,
                crate::disk::read(entry.path().join("nr_hugepages"))
                    .ok()??
                    .trim()
                    .parse()
                    .ok()?,
            ))
        };
        Self {
            cpus: machine.cpus,
            memory_bytes: machine.memory_bytes,
            storage_bytes: size_of_disk(kubelet_root).unwrap_or_default(),
            huge_pages: std::fs::read_dir(HUGE_PAGES)
                .into_iter()
                .flatten()
                .flatten()
                .filter_map(pool)
                .collect(),
        }
    }
}

/// Asks only the disk that holds `path`: a node has many mounts, and one of them may hang.
fn size_of_disk(path: &Path) -> Option<u64> {
    let path = path.canonicalize().ok()?;
    let mut disks = Disks::new_with_refreshed_list_specifics(DiskRefreshKind::nothing()).ok()?;
    let holding = disks
        .iter_mut()
        .filter(|disk| path.starts_with(disk.mount_point()));
    let disk = holding.max_by_key(|disk| disk.mount_point().as_os_str().len())?;
    disk.refresh_specifics(DiskRefreshKind::nothing().with_storage());
    Some(disk.total_space())
}
