//! Wakes the daemon when a file that matters changes.
//!
//! Directories are watched, because a rename replaces a file's inode. So are their ancestors, because a
//! directory may not exist yet, or be replaced.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use nix::errno::Errno;
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify, InotifyEvent, WatchDescriptor};
use tokio::sync::Notify;

use crate::error::{ErrorContext, Result};

const CHANGES: AddWatchFlags = AddWatchFlags::IN_CLOSE_WRITE
    .union(AddWatchFlags::IN_CREATE)
    .union(AddWatchFlags::IN_DELETE)
    .union(AddWatchFlags::IN_MOVE);

#[derive(Default)]
struct Interest {
    /// Files, and directories whose every entry matters.
    paths: Vec<PathBuf>,
    /// Through links, one directory can have several names.
    directories: HashMap<WatchDescriptor, Vec<PathBuf>>,
}

pub struct FileWatch {
    inotify: Inotify,
    interest: Mutex<Interest>,
}

impl FileWatch {
    /// Reads on a thread of its own, because tokio has no safe way to adopt the descriptor.
    pub fn start(wake: Arc<Notify>) -> Result<Arc<Self>> {
        let doing = "cannot watch files";
        let watch = Arc::new(Self {
            inotify: Inotify::init(InitFlags::IN_CLOEXEC).context(doing)?,
            interest: Mutex::default(),
        });
        let reader = watch.clone();
        std::thread::Builder::new()
            .spawn(move || reader.forward(&wake))
            .context(doing)?;
        Ok(watch)
    }

    fn forward(&self, wake: &Notify) {
        loop {
            match self.inotify.read_events() {
                Ok(events) => {
                    let interest = self.interest.lock().unwrap_or_else(PoisonError::into_inner);
                    if events.iter().any(|event| interest.covers(event)) {
                        wake.notify_one();
                    }
                }
                Err(Errno::EINTR) => {}
                Err(error) => {
                    return tracing::warn!(
                        "cannot watch files: {error}; changes wait for the periodic pass"
                    );
                }
            }
        }
    }

    /// Call before reading the files, so that no change falls in between.
    pub fn watch(&self, mut paths: Vec<PathBuf>) {
        let targets = Vec::from_iter(paths.iter().flat_map(|path| path.canonicalize()));
        paths.extend(targets);
        let mut interest = self.interest.lock().unwrap_or_else(PoisonError::into_inner);
        let mut directories: HashMap<WatchDescriptor, Vec<PathBuf>> = HashMap::new();
        let candidates: BTreeSet<&Path> = paths.iter().flat_map(|path| path.ancestors()).collect();
        let mask = CHANGES | AddWatchFlags::IN_ONLYDIR;
        for directory in candidates {
            if let Ok(descriptor) = self.inotify.add_watch(directory, mask) {
                let names = directories.entry(descriptor).or_default();
                names.push(directory.to_owned());
            }
        }
        let old = std::mem::replace(&mut *interest, Interest { paths, directories });
        let descriptors = old.directories.into_keys();
        for descriptor in descriptors.filter(|old| !interest.directories.contains_key(old)) {
            // If its directory is gone, the kernel has removed the watch already.
            let _ = self.inotify.rm_watch(descriptor);
        }
    }
}

impl Interest {
    fn covers(&self, event: &InotifyEvent) -> bool {
        let Some(name) = &event.name else {
            return event.mask.contains(AddWatchFlags::IN_Q_OVERFLOW);
        };
        let mut directories = self.directories.get(&event.wd).into_iter().flatten();
        directories.any(|directory| {
            let changed = directory.join(name);
            let is_affected = |path: &PathBuf| path.starts_with(&changed) || path == directory;
            self.paths.iter().any(is_affected)
        })
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[tokio::test]
    async fn follows_a_file_whose_directory_comes_later() {
        let root = tempfile::tempdir().unwrap();
        let file = root.path().join("later/file");
        let wake = Arc::new(Notify::new());
        let woken = async || tokio::time::timeout(Duration::from_secs(30), wake.notified()).await;
        let watch = FileWatch::start(wake.clone()).unwrap();
        watch.watch(vec![file.clone()]);
        std::fs::create_dir(root.path().join("later")).unwrap();
        assert!(woken().await.is_ok());
        watch.watch(vec![file.clone()]);
        crate::disk::write(&file, "", crate::disk::PUBLIC).unwrap();
        assert!(woken().await.is_ok());
    }
}
