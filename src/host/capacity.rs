//! The machine's size, as a kubelet reports it.

use std::collections::BTreeMap;

use nix::unistd::{SysconfVar, sysconf};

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
    pub fn observe(kubelet_root: &str) -> Self {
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
            cpus: sysconf(SysconfVar::_NPROCESSORS_ONLN)
                .ok()
                .flatten()
                .map_or(0, i64::unsigned_abs),
            memory_bytes: super::machine::meminfo("MemTotal"),
            storage_bytes: nix::sys::statvfs::statvfs(kubelet_root)
                .map_or(0, |stats| stats.blocks() * stats.fragment_size()),
            huge_pages: std::fs::read_dir(HUGE_PAGES)
                .into_iter()
                .flatten()
                .flatten()
                .filter_map(pool)
                .collect(),
        }
    }
}
