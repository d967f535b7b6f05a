//! The one lock that every command and the daemon take before they change the node.

use std::fs::{File, OpenOptions, TryLockError};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use crate::disk;
use crate::error::{Context, Result};
use crate::model::paths::LOCK_FILE;

const DOING: &str = "cannot take nodereg's lock";

/// Held until dropped. The kernel releases it when the process dies.
pub struct Lock {
    _file: File,
}

impl Lock {
    /// `None` if another process holds it.
    pub fn try_acquire() -> Result<Option<Self>> {
        let file = open()?;
        match file.try_lock() {
            Ok(()) => Ok(Some(Self { _file: file })),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error).context(DOING),
        }
    }

    pub async fn acquire() -> Result<Self> {
        if let Some(lock) = Self::try_acquire()? {
            return Ok(lock);
        }
        tracing::info!("waiting for the lock: another nodereg is at work on this node");
        let file = open()?;
        tokio::task::spawn_blocking(move || file.lock().map(|()| Self { _file: file }))
            .await
            .context(DOING)?
            .context(DOING)
    }
}

fn open() -> Result<File> {
    Path::new(LOCK_FILE)
        .parent()
        .map_or(Ok(()), disk::create_directory)?;
    OpenOptions::new()
        .append(true)
        .create(true)
        .mode(disk::PRIVATE)
        .open(LOCK_FILE)
        .context(DOING)
}
