//! The one lock that every command and the daemon take before they change the node.

use std::fs::{File, OpenOptions, TryLockError};
use std::os::unix::fs::OpenOptionsExt;
use std::rc::Rc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::disk::{self, Root};
use crate::error::{Error, ErrorContext, Result};
use crate::model::paths::LOCK_FILE;

const DOING: &str = "cannot take nodereg's lock";
/// This allows for a change that fails at the end of the default health check, and its rollback.
const PATIENCE: Duration = Duration::from_mins(10);
const POLL: Duration = Duration::from_millis(20);

/// Held until its last clone is dropped. The kernel releases it when the process dies.
#[derive(Clone)]
pub struct Lock {
    _file: Rc<File>,
}

impl Lock {
    /// `None` if another process holds it.
    pub fn try_acquire(root: &Root) -> Result<Option<Self>> {
        let path = root.of(LOCK_FILE);
        path.parent().map_or(Ok(()), disk::create_directory)?;
        let file = OpenOptions::new()
            .append(true)
            .create(true)
            .mode(disk::PRIVATE)
            .open(path)
            .context(DOING)?;
        match file.try_lock() {
            Ok(()) => Ok(Some(Self {
                _file: Rc::new(file),
            })),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error).context(DOING),
        }
    }

    pub async fn acquire(root: &Root) -> Result<Self> {
        if let Some(lock) = Self::try_acquire(root)? {
            return Ok(lock);
        }
        tracing::info!("waiting for the lock: another nodereg is at work on this node");
        let start = Instant::now();
        while start.elapsed() < PATIENCE {
            sleep(POLL).await;
            if let Some(lock) = Self::try_acquire(root)? {
                return Ok(lock);
            }
        }
        let problem = format!("another process has held {LOCK_FILE} for {PATIENCE:?}");
        let fix = "find it with `lslocks`, let it finish or end it, then run this again";
        Err(Error::other(problem).fix(fix))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn the_wait_for_the_lock_ends() {
        let directory = tempfile::tempdir().unwrap();
        let root = Root(directory.path().into());
        let _held = Lock::acquire(&root).await.unwrap();
        let error = Lock::acquire(&root).await.err().unwrap();
        assert!(error.message.contains("has held"), "{error}");
    }
}
