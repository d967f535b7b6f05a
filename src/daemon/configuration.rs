//! The daemon's reading of its configuration, and the files that it watches for it.

use std::path::PathBuf;
use std::time::Duration;

use tokio::time::Instant;

use crate::bootstrap::credential::{self, Credential};
use crate::config::{Config, DiscoveryFile, Input, Loaded};
use crate::disk::{self, Root};
use crate::error::{Error, Result};
use crate::model::paths;
use crate::model::spec::KubeletFile;
use crate::state::{self, State};

/// A tool that replaces a file may remove it first. A file counts as removed only after this.
const ABSENCE: Duration = Duration::from_secs(2);

pub struct Configuration {
    root: Root,
    pub input: Input,
    /// The last one that could be read.
    pub last_good: Config,
    files: Vec<PathBuf>,
    absent_since: Option<Instant>,
}

impl Configuration {
    pub fn new(root: Root, input: Input) -> Self {
        let text = root.read(paths::LAST_GOOD_CONFIG).ok().flatten();
        let last_good = text
            .and_then(|text| Config::from_saved_text(&text))
            .unwrap_or_default();
        Self {
            files: input.installed_files(),
            root,
            input,
            last_good,
            absent_since: None,
        }
    }

    /// The outer error is the time to wait for a file that has only just gone.
    pub fn read(&mut self, state: Option<&State>) -> Result<Result<Loaded, Error>, Duration> {
        let loaded = self.input.load(&state::known_node(state));
        let files = loaded.as_ref().map_or_else(
            |_| self.input.installed_files(),
            |loaded| loaded.files.clone(),
        );
        if self.files.iter().any(|file| !files.contains(file))
            && let Some(left) =
                ABSENCE.checked_sub(self.absent_since.get_or_insert_with(Instant::now).elapsed())
        {
            return Err(left);
        }
        (self.files, self.absent_since) = (files, None);
        if let Ok(loaded) = &loaded {
            self.last_good = loaded.config.clone();
        }
        Ok(loaded)
    }

    /// On disk, the policies and the metrics outlive a restart with a broken configuration.
    pub fn remember(&self) -> Result<()> {
        let text = self.last_good.to_text(
            "# The last configuration that the daemon could read. Edit /etc/nodereg instead.\n",
        );
        self.root
            .update(paths::LAST_GOOD_CONFIG, &text, disk::PRIVATE)
    }

    pub fn paths_to_watch(&self) -> Vec<PathBuf> {
        let input = &self.input;
        let Config { join, agent, .. } = &self.last_good;
        let mut watched: Vec<PathBuf> =
            [paths::KUBECONFIG, paths::STATE_FILE, paths::MEMBER_MARKER]
                .map(Into::into)
                .into();
        watched.extend(KubeletFile::ALL.map(|file| file.path().into()));
        watched.extend([
            input.directory.clone(),
            input.drop_in_folder(),
            join.ca_cert_path(),
        ]);
        watched.extend(input.installed_files());
        watched.extend(agent.token_file.iter().chain(&join.patches).cloned());
        if let Some(DiscoveryFile::Path(path)) = &join.discovery.file {
            watched.push(path.clone());
        }
        watched.extend(
            Credential::load(&self.root, None)
                .ok()
                .and_then(|own| own.access.user.client_certificate)
                .map(PathBuf::from),
        );
        let certificates = [credential::CURRENT, "kubelet-server-current.pem"];
        watched.extend(certificates.map(|name| PathBuf::from(paths::CERT_DIR).join(name)));
        watched
    }
}
