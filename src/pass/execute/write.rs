//! Takes the disk from one image to another.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::disk::{self, Root};
use crate::error::Result;
use crate::model::paths;
use crate::model::spec::KubeletFile;
use crate::pass::Pass;
use crate::pass::disk_image::DiskImage;
use crate::state::Journal;

/// Finds a full or read-only disk before anything is begun, and keeps what others have written.
pub fn prepare(root: &Root, pass: &Pass, from: &DiskImage, to: &DiskImage) -> Result<()> {
    for file in from.changed_files(to) {
        disk::check_writable(root.of(file.path()))?;
    }
    back_up(root, pass, from, to)
}

/// A text that the state holds needs no backup, unless a start replaces it with no proof.
pub fn back_up(root: &Root, pass: &Pass, from: &DiskImage, to: &DiskImage) -> Result<()> {
    let facts = &pass.observed.facts;
    let begun = facts.stored.journal.as_ref().map(|journal| match journal {
        Journal::Writes { next, .. } => next,
        Journal::Restart(attempt) => &attempt.next,
    });
    let own = [
        facts.stored.proved(),
        begun,
        pass.observed.draft.state.proved(),
    ];
    let holds_an_upgrade = facts.upgrade.as_ref().is_some_and(|it| it.is_in_backup);
    for file in from.changed_files(to) {
        let Some(text) = from.files.get(file) else {
            continue;
        };
        let is_own = own
            .iter()
            .flatten()
            .any(|applied| applied.files.get(file) == Some(text));
        if (is_own && !pass.intent.start_is_underway())
            || (file == KubeletFile::Config && holds_an_upgrade)
        {
            continue;
        }
        let backup = file.backup_path();
        root.write(&backup, text, disk::PRIVATE)?;
        tracing::info!("kept the previous {} as {backup}", file.path());
    }
    Ok(())
}

pub fn replace(root: &Root, from: &DiskImage, to: &DiskImage) -> Result<()> {
    let changed = from.changed_files(to);
    // Removals go in the opposite order, for the reason that writes go in this one.
    for file in changed
        .iter()
        .rev()
        .filter(|file| to.files.get(**file).is_none())
    {
        root.remove(file.path())?;
    }
    replace_others(root, from, to)?;
    for file in changed {
        if let Some(text) = to.files.get(file) {
            let path = root.of(file.path());
            let mode = if disk::exists(&path) {
                disk::mode_for(text)
            } else {
                disk::PRIVATE
            };
            disk::write(path, text, mode)?;
            tracing::info!("wrote {}", file.path());
        }
    }
    Ok(())
}

pub fn replace_others(root: &Root, from: &DiskImage, to: &DiskImage) -> Result<()> {
    for path in from.changed_others(to) {
        let mode = if path == Path::new(paths::KUBECONFIG) {
            disk::PRIVATE
        } else {
            disk::PUBLIC
        };
        match to.other(path) {
            Some(text) => {
                root.write(path, text, mode)?;
                tracing::info!("wrote {}", path.display());
            }
            None => drop(root.remove(path)?),
        }
    }
    Ok(())
}

/// Writes each text, and removes each file that has none.
pub fn set_all(root: &Root, files: &BTreeMap<PathBuf, Option<String>>) -> Result<()> {
    files.iter().try_for_each(|(path, text)| match text {
        Some(text) => root.write(path, text, disk::PRIVATE),
        None => remove(root, path),
    })
}

pub fn remove(root: &Root, path: &Path) -> Result<()> {
    if root.remove(path)? {
        tracing::info!("removed {}", path.display());
    }
    Ok(())
}
