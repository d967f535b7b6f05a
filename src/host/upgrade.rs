//! Recognises `kubeadm upgrade` by the backup that it makes just before it rewrites the kubelet's files.

use std::path::Path;
use std::time::{Duration, SystemTime};

use crate::disk::{self, Root};

pub const BACKUPS: &str = "/etc/kubernetes/tmp";
const PREFIX: &str = "kubeadm-kubelet-config";
/// kubeadm writes within milliseconds of its backup. A much later write is somebody's edit.
const WINDOW: Duration = Duration::from_secs(30);

pub struct Upgrade {
    pub name: String,
    time: SystemTime,
}

impl Upgrade {
    pub fn wrote(&self, path: impl AsRef<Path>) -> bool {
        self.age_of(path).is_some_and(|age| age <= WINDOW)
    }

    /// A time in the future means that the clock has been set back since.
    pub fn is_over(&self, now: SystemTime) -> bool {
        now.duration_since(self.time)
            .unwrap_or_else(|ahead| ahead.duration())
            > WINDOW
    }

    pub fn precedes(&self, path: impl AsRef<Path>) -> bool {
        self.age_of(path).is_some()
    }

    fn age_of(&self, path: impl AsRef<Path>) -> Option<Duration> {
        disk::modified(path)?.duration_since(self.time).ok()
    }
}

pub fn latest(root: &Root) -> Option<Upgrade> {
    let upgrade = |entry: std::fs::DirEntry| {
        let name = entry
            .file_name()
            .into_string()
            .ok()
            .filter(|name| name.starts_with(PREFIX))?;
        Some(Upgrade {
            name,
            time: disk::modified(entry.path().join("config.yaml"))?,
        })
    };
    std::fs::read_dir(root.of(BACKUPS))
        .ok()?
        .flatten()
        .filter_map(upgrade)
        .max_by_key(|upgrade| upgrade.time)
}
