//! File access. A write is durable and atomic: a crash leaves the old file or the new one.

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder, File, OpenOptions, Permissions};
use std::io::ErrorKind::{
    NotFound, PermissionDenied, QuotaExceeded, ReadOnlyFilesystem, StorageFull,
};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::unistd::{AccessFlags, access};

use crate::error::{Cause, Error, ErrorContext, Result};
use crate::model::secret;

pub const PUBLIC: u32 = 0o644;
pub const PRIVATE: u32 = 0o600;

/// Followed by the writer's process ID.
const TEMPORARY_PREFIX: &str = ".nodereg-tmp-";

/// Where the host's files are: `/`, or a temporary directory in a unit test.
#[derive(Clone, Debug)]
pub struct Root(pub PathBuf);

impl Root {
    pub fn of_this_host() -> Self {
        Self("/".into())
    }

    pub fn of(&self, path: impl AsRef<Path>) -> PathBuf {
        let path = path.as_ref();
        self.0.join(path.strip_prefix("/").unwrap_or(path))
    }

    /// The opposite of `of`.
    pub fn within(&self, path: &Path) -> PathBuf {
        let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
        Path::new("/").join(path.strip_prefix(&self.0).unwrap_or(&path))
    }

    pub fn has(&self, path: impl AsRef<Path>) -> bool {
        self.of(path).exists()
    }

    pub fn read(&self, path: impl AsRef<Path>) -> Result<Option<String>> {
        read(self.of(path))
    }

    pub fn write(&self, path: impl AsRef<Path>, text: &str, mode: u32) -> Result<()> {
        write(self.of(path), text, mode)
    }

    /// Writes only what differs, so that an idle node's disk stays idle.
    pub fn update(&self, path: &str, text: &str, mode: u32) -> Result<()> {
        if self.read(path)?.as_deref() == Some(text) {
            return Ok(());
        }
        self.write(path, text, mode)
    }

    pub fn remove(&self, path: impl AsRef<Path>) -> Result<bool> {
        remove(self.of(path))
    }
}

/// The file's text, or `None` if it does not exist.
pub fn read(path: impl AsRef<Path>) -> Result<Option<String>> {
    let path = path.as_ref();
    let mut bytes = Vec::new();
    match open_regular(path).and_then(|mut file| file.read_to_end(&mut bytes)) {
        Ok(_) => Ok(Some(String::from_utf8_lossy(&bytes).into_owned())),
        Err(error) if error.kind() == NotFound => Ok(None),
        Err(error) => Err(error).context(format!("cannot read {}", path.display())),
    }
}

/// Refuses a FIFO or a device, where a read could wait for ever.
pub fn open_regular(path: &Path) -> io::Result<File> {
    let file = OpenOptions::new()
        .read(true)
        .custom_flags(OFlag::O_NONBLOCK.bits())
        .open(path)?;
    if file.metadata()?.is_file() {
        Ok(file)
    } else {
        Err(io::Error::other("not a regular file"))
    }
}

pub fn exists(path: impl AsRef<Path>) -> bool {
    path.as_ref().exists()
}

/// Whether only root can have written `path` and all that is under it, or put it there. A file of
/// root's under `/tmp` does not count, since anyone could have made that name lead to it.
pub fn only_root_can_write(path: &Path) -> bool {
    let is_roots = |metadata: &fs::Metadata| {
        let is_shared = !metadata.is_symlink() && metadata.mode() & 0o022 != 0;
        metadata.uid() == 0 && !is_shared
    };
    let mut waiting = vec![path.to_owned()];
    waiting.extend(files_under(path).unwrap_or_default());
    let mut seen = BTreeSet::new();
    while let Some(path) = waiting.pop() {
        let steps = path.ancestors();
        for step in steps.filter(|step| seen.insert(step.to_path_buf())) {
            if !step.metadata().is_ok_and(|target| is_roots(&target)) {
                return false;
            }
            if !step.symlink_metadata().is_ok_and(|own| is_roots(&own)) {
                return false;
            }
            waiting.extend(step.read_link().map(|target| parent(step).join(target)));
        }
    }
    true
}

pub fn modified(path: impl AsRef<Path>) -> Option<SystemTime> {
    path.as_ref().metadata().ok()?.modified().ok()
}

/// The mode for a file of settings, which others may read unless it holds a secret.
pub fn mode_for(text: &str) -> u32 {
    if secret::is_in(text) { PRIVATE } else { PUBLIC }
}

/// `mode` is for a new file. One that exists keeps its owner and mode, since someone may have
/// hardened it, but a private file never becomes readable by others.
pub fn write(path: impl AsRef<Path>, text: &str, mode: u32) -> Result<()> {
    let path = path.as_ref();
    let existing = path.metadata().ok();
    let mode = match &existing {
        Some(existing) if mode == PRIVATE => existing.mode() & PRIVATE,
        Some(existing) => existing.mode() & 0o777,
        None => mode,
    };
    replace(path, |temporary| {
        let mut file = OpenOptions::new()
            .write(true)
            .create_new(true)
            .mode(PRIVATE)
            .open(temporary)?;
        file.set_permissions(Permissions::from_mode(mode))?;
        if let Some(existing) = existing {
            // The daemon's sandbox forbids giving a file away, and the text matters more.
            drop(fchown(&file, Some(existing.uid()), Some(existing.gid())));
        }
        file.write_all(text.as_bytes())?;
        file.sync_all()
    })
}

/// Copies a program, for root alone.
pub fn copy_program(from: &Path, to: &Path) -> Result<()> {
    replace(to, |temporary| {
        let mut copy = OpenOptions::new()
            .write(true)
            .create_new(true)
            .mode(0o700)
            .open(temporary)?;
        io::copy(&mut File::open(from)?, &mut copy)?;
        copy.sync_all()
    })
}

/// Finds a full or read-only disk before work that would be in vain, by a file that never has a name.
pub fn check_writable(path: impl AsRef<Path>) -> Result<()> {
    let path = path.as_ref();
    let Some(directory) = parent(path).ancestors().find(|it| it.is_dir()) else {
        return Ok(());
    };
    let unnamed = OpenOptions::new()
        .write(true)
        .custom_flags(OFlag::O_TMPFILE.bits())
        .mode(PRIVATE)
        .open(directory);
    let lasting = [StorageFull, QuotaExceeded, ReadOnlyFilesystem];
    match unnamed.and_then(|mut file| file.write_all(b"\n")) {
        Err(error) if lasting.contains(&error.kind()) => Err(failure("write", path, &error)),
        // Not every file system has such files. The write itself will tell.
        _ => Ok(()),
    }
}

/// Finds a read-only disk or an immutable file before anything has been removed.
pub fn check_removable(path: &Path) -> Result<()> {
    for place in [parent(path), path] {
        if let Err(errno @ (Errno::EROFS | Errno::EPERM)) = access(place, AccessFlags::W_OK)
            && !(place == path && path.is_symlink())
        {
            return Err(failure("remove", path, &errno.into()));
        }
    }
    Ok(())
}

/// Whether a killed writer has left this file. It may hold a key.
pub fn is_temporary(name: &str) -> bool {
    name.starts_with(TEMPORARY_PREFIX)
}

pub fn link(path: &Path, target: &Path) -> Result<()> {
    replace(path, |temporary| {
        std::os::unix::fs::symlink(target, temporary)
    })
}

/// Removes a file, and says whether there was one.
pub fn remove(path: impl AsRef<Path>) -> Result<bool> {
    let path = path.as_ref();
    if path.symlink_metadata().is_err() {
        return Ok(false);
    }
    #[cfg(test)]
    crash::before_a_write();
    let removal = fs::remove_file(path).and_then(|()| sync(parent(path)));
    removal.map_err(|error| failure("remove", path, &error))?;
    Ok(true)
}

pub fn create_directory(directory: &Path) -> Result<()> {
    create_directories(directory).map_err(|error| failure("create", directory, &error))
}

/// Every file, subdirectories included, in the lexical order of Go's directory walk.
pub fn files_under(directory: &Path) -> io::Result<Vec<PathBuf>> {
    let mut entries = fs::read_dir(directory)?.collect::<Result<Vec<_>, _>>()?;
    entries.sort_by_key(fs::DirEntry::file_name);
    let mut files = Vec::new();
    for entry in entries {
        if entry.file_type()?.is_dir() {
            files.extend(files_under(&entry.path())?);
        } else {
            files.push(entry.path());
        }
    }
    Ok(files)
}

fn replace(path: &Path, create: impl FnOnce(&Path) -> io::Result<()>) -> Result<()> {
    #[cfg(test)]
    crash::before_a_write();
    let directory = parent(path);
    let temporary = directory.join(format!("{TEMPORARY_PREFIX}{}", std::process::id()));
    let steps = || {
        create_directories(directory)?;
        sweep(directory)?;
        create(&temporary)?;
        fs::rename(&temporary, path)?;
        sync(directory)
    };
    steps().map_err(|error| {
        drop(fs::remove_file(&temporary));
        failure("write", path, &error)
    })
}

/// Removes what a killed writer has left.
fn sweep(directory: &Path) -> io::Result<()> {
    let own = std::process::id().to_string();
    for entry in fs::read_dir(directory)?.flatten() {
        let name = entry.file_name();
        let writer = name
            .to_str()
            .and_then(|name| name.strip_prefix(TEMPORARY_PREFIX));
        if writer.is_some_and(|writer| writer == own || !Path::new("/proc").join(writer).exists()) {
            drop(fs::remove_file(entry.path()));
        }
    }
    Ok(())
}

fn create_directories(directory: &Path) -> io::Result<()> {
    if directory.is_dir() {
        return Ok(());
    }
    create_directories(parent(directory))?;
    let is_public = directory.starts_with("/etc");
    let mode = if is_public { 0o755 } else { 0o700 };
    DirBuilder::new()
        .recursive(true)
        .mode(mode)
        .create(directory)?;
    sync(parent(directory))
}

fn parent(path: &Path) -> &Path {
    path.parent()
        .filter(|parent| !parent.as_os_str().is_empty())
        .unwrap_or(Path::new("."))
}

fn sync(directory: &Path) -> io::Result<()> {
    File::open(directory)?.sync_all()
}

fn failure(verb: &str, path: &Path, error: &io::Error) -> Error {
    let failure =
        Error::other(format!("cannot {verb} {}: {error}", path.display())).caused_by(Cause::Disk);
    match error.kind() {
        StorageFull | QuotaExceeded => {
            failure.fix("free space on that file system, then run this again")
        }
        ReadOnlyFilesystem => failure.fix("mount that file system read-write, then run this again"),
        PermissionDenied => failure.fix("run this as root"),
        _ => failure,
    }
}

/// Lets a test end a pass between any two writes or removals, as a kill would.
#[cfg(test)]
pub mod crash {
    thread_local! {
        pub static WRITES_LEFT: std::cell::Cell<Option<usize>> = const { std::cell::Cell::new(None) };
    }

    pub fn before_a_write() {
        match WRITES_LEFT.take() {
            Some(0) => std::panic::resume_unwind(Box::new("killed")),
            left => WRITES_LEFT.set(left.map(|left| left - 1)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_sets_the_mode_and_sweeps_a_dead_writers_file() {
        let root = tempfile::tempdir().unwrap();
        let path = root.path().join("new/file");
        write(&path, "one", PUBLIC).unwrap();
        fs::write(root.path().join("new/.nodereg-tmp-999999999"), "key").unwrap();
        write(&path, "two", PRIVATE).unwrap();
        assert_eq!(read(&path).unwrap().as_deref(), Some("two"));
        assert_eq!(path.metadata().unwrap().mode() & 0o777, PRIVATE);
        assert_eq!(files_under(root.path()).unwrap(), [path]);
    }

    #[test]
    fn a_failed_write_leaves_nothing() {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir(root.path().join("taken")).unwrap();
        let error = write(root.path().join("taken"), "text", PUBLIC).unwrap_err();
        assert!(error.message.contains("taken"), "{error}");
        assert!(files_under(root.path()).unwrap().is_empty());
    }

    #[test]
    fn a_rewrite_keeps_a_hardened_mode() {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::set_permissions(&file, Permissions::from_mode(0o640)).unwrap();
        write(&file, "text", PUBLIC).unwrap();
        assert_eq!(file.path().metadata().unwrap().mode() & 0o777, 0o640);
    }

    #[test]
    fn a_fifo_is_refused_without_waiting() {
        let root = tempfile::tempdir().unwrap();
        let fifo = root.path().join("fifo");
        nix::unistd::mkfifo(&fifo, nix::sys::stat::Mode::S_IRWXU).unwrap();
        let error = read(&fifo).unwrap_err();
        assert!(error.message.contains("not a regular file"), "{error}");
    }

    #[test]
    fn nothing_under_a_shared_directory_is_roots_alone() {
        let shared = tempfile::tempdir().unwrap();
        fs::set_permissions(&shared, Permissions::from_mode(0o1777)).unwrap();
        write(shared.path().join("file"), "", PRIVATE).unwrap();
        assert!(!only_root_can_write(&shared.path().join("file")));
        assert!(only_root_can_write(Path::new("/etc/passwd")));
        assert!(!only_root_can_write(Path::new("/etc/no such file")));
    }
}
