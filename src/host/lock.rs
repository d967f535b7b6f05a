//! The one lock that every command and the daemon take before they change the node.

use std::fs::{File, OpenOptions, TryLockError};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use crate::disk;
use crate::error::{Context, Result};
use crate::model::paths::LOCK_FILE;

/// Held until dropped. The kernel releases it when the process dies.
pub struct Lock {
    _file: File,
}

impl Lock {
    pub async fn acquire() -> Result<Self> {
        let doing = format!("cannot lock {LOCK_FILE}");
        Path::new(LOCK_FILE).parent().map_or(Ok(()), disk::create_directory)?;
        let file = OpenOptions::new()
            .append(true)
            .create(true)
            .mode(disk::PRIVATE)
            .open(LOCK_FILE)
            .context(&doing)?;
        match file.try_lock() {
            Ok(()) => Ok(Self { _file: file }),
            Err(TryLockError::Error(error)) => Err(error).context(doing),
            Err(TryLockError::WouldBlock) => {
                tracing::info!("waiting for the lock: another nodereg is at work on this node");
                let waiting = tokio::task::spawn_blocking(move || file.lock().map(|()| Self { _file: file }));
                waiting.await.context(&doing)?.context(&doing)
            }
        }
    }
}
