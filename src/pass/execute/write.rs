//! Takes the disk from one image to another.

use std::path::Path;

use crate::disk::{self, Root};
use crate::error::Result;
use crate::model::paths;
use crate::model::spec::KubeletFile;
use crate::pass::Observed;
use crate::pass::disk_image::DiskImage;

/// Finds a full or read-only disk before anything is begun, and keeps what others have written.
pub fn prepare(
    root: &Root,
    observed: &Observed,
    from: &DiskImage,
    to: &DiskImage,
    keeps_all: bool,
) -> Result<()> {
    for file in from.changed_files(to) {
        disk::check_writable(root.of(file.path()))?;
    }
    back_up(root, observed, from, to, keeps_all)
}

/// A text that the state holds is kept only with `keeps_all`.
pub fn back_up(
    root: &Root,
    observed: &Observed,
    from: &DiskImage,
    to: &DiskImage,
    keeps_all: bool,
) -> Result<()> {
    let stored = &observed.stored;
    let own = [
        stored.applied.as_ref(),
        stored.journal.as_ref().map(|journal| &journal.next),
        observed.baseline.state.applied.as_ref(),
    ];
    for file in from.changed_files(to) {
        let Some(text) = from.files.get(file) else {
            continue;
        };
        let is_own = own
            .iter()
            .flatten()
            .any(|applied| applied.files.get(file) == Some(text));
        if (is_own && !keeps_all)
            || (file == KubeletFile::Config && observed.baseline.needs_backup_kept)
        {
            continue;
        }
        let backup = file.backup_path();
        disk::write(root.of(&backup), text, disk::PRIVATE)?;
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
        disk::remove(root.of(file.path()))?;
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
                disk::write(root.of(path), text, mode)?;
                tracing::info!("wrote {}", path.display());
            }
            None => drop(disk::remove(root.of(path))?),
        }
    }
    Ok(())
}

pub fn remove_checkpoint(root: &Root, path: &Path) -> Result<()> {
    if disk::remove(root.of(path))? {
        tracing::info!("removed {}", path.display());
    }
    Ok(())
}
