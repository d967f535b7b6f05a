//! Observes a joined node: its files against the applied ones, and those against the configuration.

use std::time::{Duration, SystemTime};

use super::upgrade;
use super::wanted::{self, Wanted};
use crate::config::Config;
use crate::error::{Error, Result, Warnings};
use crate::host::state::{Applied, State};
use crate::host::{Host, kubelet};
use crate::model::paths;
use crate::model::profile::{Prohibited, Published};
use crate::model::spec::{Files, KubeletFile, NodeSpec};
use crate::render::{Fit, Unresolved};
use crate::{apply, disk, plan};

/// Another writer, such as `kubeadm reset`, gets this long between two of its steps.
const QUIET: Duration = Duration::from_secs(1);

pub struct Review {
    pub host: Host,
    pub state: State,
    pub fit: Fit,
    pub observed: Files,
    /// The configuration's spec and files, or why there are none.
    pub wanted: Result<Wanted>,
    /// Why `wanted` may not be applied, though its labels and annotations may.
    pub refusal: Option<Error>,
    /// A change of latency profile that `wanted` leaves out.
    pub prohibited: Option<Prohibited>,
    pub warnings: Warnings,
    applied: Applied,
}

/// Whether a review holds the lock, and so may complete what others left half done.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Look,
    Settle,
}

/// Completes an interrupted change and takes in a kubeadm upgrade. Returns the files that result.
pub async fn settle(state: &mut State, host: &Host, mode: Mode) -> Result<Files> {
    if mode == Mode::Settle && state.joined {
        apply::recover(state, &host.kubelet).await?;
    }
    let observed = kubelet::read_files()?;
    let Some(absorbed) = upgrade::absorb(state, host, &observed)? else { return Ok(observed) };
    if mode == Mode::Settle {
        absorbed.commit(state)?;
    }
    Ok(absorbed.files)
}

impl Review {
    pub async fn take(
        mut state: State,
        config: Result<&Config, &Error>,
        published: &Published,
        mode: Mode,
    ) -> Result<Self> {
        let host = Host::observe(None).await;
        let observed = settle(&mut state, &host, mode).await?;
        let applied =
            state.applied.clone().ok_or_else(|| Error::other("this node's join has not finished"))?;
        let fit = Fit::new(&host, &applied.spec.name)?;
        let follows_profiles = config.ok().filter(|_| !applied.spec.control_plane);
        let prohibited =
            follows_profiles.and_then(|config| state.profile.follow(config.agent.latency_profile, published));
        let mut warnings = Warnings::default();
        let wanted = config.map_err(Clone::clone).and_then(|config| {
            let spec = wanted::spec(config, &host, Some(&applied.spec), Unresolved::Fail, &mut warnings)?;
            Wanted::new(spec.with_profile(state.profile.profile), &state.base, &host, &mut warnings)
        });
        let refusal =
            wanted.as_ref().ok().and_then(|wanted| wanted.clone().admissible(&host, Some(&state)).err());
        Ok(Self { host, state, fit, observed, wanted, refusal, prohibited, warnings, applied })
    }

    pub fn spec(&self) -> &NodeSpec {
        &self.state.applied.as_ref().unwrap_or(&self.applied).spec
    }

    /// The applied files, fitted to the kubelet that is installed now.
    pub fn applied(&self) -> Files {
        self.fit.files(&self.state.applied.as_ref().unwrap_or(&self.applied).files, &mut Warnings::default())
    }

    pub fn admissible(&self) -> Result<&Wanted> {
        match (&self.wanted, &self.refusal) {
            (Err(error), _) | (_, Some(error)) => Err(error.clone()),
            (Ok(wanted), None) => Ok(wanted),
        }
    }

    pub fn missing(&self) -> Vec<KubeletFile> {
        KubeletFile::ALL.into_iter().filter(|file| self.observed.get(*file).is_none()).collect()
    }

    /// The files that someone else has edited.
    pub fn drifted(&self) -> Vec<KubeletFile> {
        let applied = self.applied();
        let edited = |file: &KubeletFile| {
            let half_applied = self
                .state
                .journal
                .as_ref()
                .is_some_and(|journal| journal.next.files.get(*file) == self.observed.get(*file));
            self.observed.get(*file).is_some()
                && !half_applied
                && !plan::same(&self.fit, *file, &self.observed, &applied)
        };
        KubeletFile::ALL.into_iter().filter(edited).collect()
    }

    /// The diff of a change that waits for a restart. It is empty if only the restart is missing.
    pub fn pending(&self) -> Option<String> {
        let applied = self.applied();
        match self
            .admissible()
            .map(|wanted| plan::Plan::new(&self.fit, Some(&applied), &applied, &wanted.rendered.files))
        {
            Ok(plan) if plan.restart => Some(plan.diff()),
            _ => wanted::runs_stale_files(&self.state, &self.host, Some(&applied)).then(String::new),
        }
    }

    /// Whether the wanted change is the one that was last rolled back.
    pub fn was_rolled_back(&self) -> bool {
        let digest = self.wanted.as_ref().ok().map(|wanted| plan::digest(&self.fit, &wanted.rendered.files));
        digest.is_some()
            && self.state.last_rollback.as_ref().is_some_and(|rollback| rollback.change == digest)
    }
}

/// `kubeadm reset` removes these two, so without them a missing file is not an accident.
pub fn has_credentials(state: &State) -> bool {
    disk::exists(paths::KUBECONFIG) && disk::exists(&state.cluster.ca_cert_path)
}

/// How much longer to wait until the kubelet's directory has been quiet for a second.
pub fn time_to_quiet() -> Option<Duration> {
    let paths = KubeletFile::ALL.map(KubeletFile::path).into_iter().chain([paths::KUBELET_DIR]);
    let ages = paths.filter_map(|path| SystemTime::now().duration_since(disk::modified(path)?).ok());
    QUIET.checked_sub(ages.min()?)
}

/// Files are about to be replaced under a running kubelet. If it has read the old ones, it needs a restart.
pub fn note_stale_start(state: &mut State, host: &Host, fit: &Fit, observed: &Files, replacement: &Files) {
    let (Some(unit), Some(process)) = (&host.kubelet.unit, host.kubelet.process()) else { return };
    let mut read = replacement.clone();
    for file in KubeletFile::ALL.into_iter().filter(|file| process.started_on(file.path())) {
        read.set(file, observed.get(file));
    }
    if plan::needs_restart(fit, &read, replacement) {
        state.stale_invocation = Some(unit.invocation.clone());
    }
}
