//! Recognises `kubeadm upgrade` by the backup that it makes just before it rewrites the kubelet's files.

use std::time::{Duration, SystemTime};

use serde_json::Value;

use crate::disk::{self, Root};
use crate::error::Result;
use crate::model::spec::KubeletFile;
use crate::yaml;

pub const BACKUPS: &str = "/etc/kubernetes/tmp";
const PREFIX: &str = "kubeadm-kubelet-config";
/// kubeadm writes within milliseconds of its backup. A much later write is somebody's edit.
const WINDOW: Duration = Duration::from_secs(30);

pub struct Upgrade {
    pub name: String,
    /// The kubelet configuration that kubeadm wrote, if it got that far.
    pub config: Option<Value>,
    /// A guard without the lock has replaced that file, so nodereg's backup is the only record of it.
    pub is_in_backup: bool,
    pub rewritten: Vec<KubeletFile>,
    /// kubeadm will write nothing more.
    pub is_over: bool,
}

/// The latest upgrade, unless it has the name `seen`.
pub fn unseen(root: &Root, seen: Option<&str>, now: SystemTime) -> Result<Option<Upgrade>> {
    let Some((time, name)) = latest_backup(root).filter(|(_, name)| Some(&**name) != seen) else {
        return Ok(None);
    };
    let delay_of = |path: &str| disk::modified(root.of(path))?.duration_since(time).ok();
    let wrote = |file: KubeletFile| delay_of(file.path()).is_some_and(|delay| delay <= WINDOW);
    let backup = KubeletFile::Config.backup_path();
    let is_in_backup = delay_of(&backup).is_some();
    let text = if is_in_backup {
        root.read(backup)?
    } else if wrote(KubeletFile::Config) {
        root.read(KubeletFile::Config.path())?
    } else {
        None
    };
    let config = text.and_then(|text| yaml::to_json(&text).ok());
    let is_rewritten = |file: &KubeletFile| *file == KubeletFile::Config || wrote(*file);
    // A time in the future means that the clock has been set back since.
    let age = now.duration_since(time);
    Ok(Some(Upgrade {
        name,
        config: config.filter(|config| config["kind"].is_string()),
        is_in_backup,
        rewritten: KubeletFile::ALL.into_iter().filter(is_rewritten).collect(),
        is_over: age.unwrap_or_else(|ahead| ahead.duration()) > WINDOW,
    }))
}

pub fn latest(root: &Root) -> Option<String> {
    latest_backup(root).map(|(_, name)| name)
}

fn latest_backup(root: &Root) -> Option<(SystemTime, String)> {
    let backup = |entry: std::fs::DirEntry| {
        let name = entry.file_name().into_string().ok()?;
        let time = disk::modified(entry.path().join("config.yaml"))?;
        name.starts_with(PREFIX).then_some((time, name))
    };
    let entries = std::fs::read_dir(root.of(BACKUPS)).ok()?;
    entries.flatten().filter_map(backup).max()
}
