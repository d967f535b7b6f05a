//! A wall clock that follows tokio's paused one.

use std::cell::Cell;
use std::fs::File;
use std::path::Path;
use std::time::{Duration, SystemTime};

use k8s_openapi::jiff::Timestamp;
use tokio::time::Instant;

use crate::disk::{self, Root};
use crate::model::paths;
use crate::model::spec::KubeletFile;

/// The simulated day lies long in the past, so a later date on a file comes from the real clock.
const BEGINNING: Duration = Duration::from_secs(1_000_000_000);
const DAY: Duration = Duration::from_hours(24);

pub struct Clock {
    started: Instant,
    readings: Cell<u64>,
}

impl Clock {
    pub fn start() -> Self {
        Self {
            started: Instant::now(),
            readings: Cell::new(0),
        }
    }

    /// No two readings are equal, so the order of events shows in their times.
    pub fn now(&self) -> Timestamp {
        self.readings.set(self.readings.get() + 1);
        let elapsed = self.started.elapsed() + Duration::from_micros(self.readings.get());
        Timestamp::UNIX_EPOCH + BEGINNING + elapsed
    }

    pub fn date(&self, path: &Path) {
        let file = File::open(path).unwrap();
        file.set_modified(self.now().into()).unwrap();
    }

    /// Moves what has just been written to the simulated time, where the pass looks at its date.
    pub fn date_new_files(&self, root: &Root) {
        let backup = KubeletFile::Config.backup_path();
        let others = [
            paths::STATE_FILE,
            paths::KUBELET_DIR,
            "/etc/kubernetes",
            "/etc/kubernetes/pki",
        ];
        let files = KubeletFile::ALL.map(KubeletFile::path);
        for path in [backup.as_str()].into_iter().chain(files).chain(others) {
            let path = root.of(path);
            if disk::modified(&path) > Some(SystemTime::UNIX_EPOCH + BEGINNING + DAY) {
                self.date(&path);
            }
        }
    }
}
