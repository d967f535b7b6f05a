//! Recognises `kubeadm upgrade` by the backup that it makes just before it rewrites the kubelet's files.

use std::path::Path;
use std::time::{Duration, SystemTime};

use crate::disk;

const BACKUPS: &str = "/etc/kubernetes/tmp";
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

    pub fn is_over(&self) -> bool {
        self.time.elapsed().is_ok_and(|age| age > WINDOW)
    }

    pub fn precedes(&self, path: impl AsRef<Path>) -> bool {
        self.age_of(path).is_some()
    }

    fn age_of(&self, path: impl AsRef<Path>) -> Option<Duration> {
        disk::modified(path)?.duration_since(self.time).ok()
    }
}

pub fn latest() -> Option<Upgrade> {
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
    std::fs::read_dir(BACKUPS)
        .ok()?
        .flatten()
        .filter_map(upgrade)
        .max_by_key(|upgrade| upgrade.time)
}
