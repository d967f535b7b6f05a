//! Observes a joined node: its files against the applied ones, and those against the configuration.

use super::running;
use super::settle::{Mode, settle};
use super::wanted::{self, Wanted};
use crate::config::Config;
use crate::error::{Error, Result, Warnings};
use crate::host::state::{Applied, State};
use crate::host::{Host, kubelet};
use crate::model::profile::{Prohibited, Published};
use crate::model::spec::{Files, KubeletFile, NodeSpec};
use crate::plan;
use crate::render::{Fit, Unresolved};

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

impl Review {
    pub async fn take(
        mut state: State,
        config: Result<&Config, &Error>,
        published: &Published,
        mode: Mode,
    ) -> Result<Self> {
        let host = Host::observe(None).await;
        let observed = settle(&mut state, &host, mode).await?;
        let applied = state.require_applied()?.clone();
        let fit = Fit::new(&host, &applied.spec.name)?;
        let follows_profiles = config.ok().filter(|_| !applied.spec.control_plane);
        let prohibited = follows_profiles.and_then(|config| {
            state
                .profile
                .follow(config.agent.latency_profile, published)
        });
        let mut warnings = Warnings::default();
        let wanted = config.map_err(Clone::clone).and_then(|config| {
            let spec = wanted::spec(
                config,
                &host,
                Some(&applied.spec),
                Unresolved::Fail,
                &mut warnings,
            )?;
            Wanted::new(
                spec.with_profile(state.profile.profile),
                &state.base,
                &host,
                &mut warnings,
            )
        });
        let refusal = wanted
            .as_ref()
            .ok()
            .and_then(|wanted| wanted.clone().admissible(&host, Some(&state)).err());
        Ok(Self {
            host,
            state,
            fit,
            observed,
            wanted,
            refusal,
            prohibited,
            warnings,
            applied,
        })
    }

    /// Takes in a change that was made since.
    pub fn refresh(&mut self) -> Result<()> {
        self.applied = self.state.require_applied()?.clone();
        self.observed = kubelet::read_files()?;
        Ok(())
    }

    pub fn spec(&self) -> &NodeSpec {
        &self.applied.spec
    }

    /// The applied files, fitted to the kubelet that is installed now.
    pub fn applied(&self) -> Files {
        self.fit
            .files(&self.applied.files, &mut Warnings::default())
    }

    pub fn admissible(&self) -> Result<&Wanted> {
        match (&self.wanted, &self.refusal) {
            (Err(error), _) | (_, Some(error)) => Err(error.clone()),
            (Ok(wanted), None) => Ok(wanted),
        }
    }

    pub fn missing(&self) -> Vec<KubeletFile> {
        KubeletFile::ALL
            .into_iter()
            .filter(|file| self.observed.get(*file).is_none())
            .collect()
    }

    /// The files that someone else has edited.
    pub fn drifted(&self) -> Vec<KubeletFile> {
        let applied = self.applied();
        let edited = |file: &KubeletFile| {
            let half_applied =
                self.state.journal.as_ref().is_some_and(|journal| {
                    journal.next.files.get(*file) == self.observed.get(*file)
                });
            self.observed.get(*file).is_some()
                && !half_applied
                && !plan::same(&self.fit, *file, &self.observed, &applied)
        };
        KubeletFile::ALL.into_iter().filter(edited).collect()
    }

    /// The diff of a change that waits for a restart. It is empty if only the restart is missing.
    pub fn pending(&self) -> Option<String> {
        let applied = self.applied();
        match self.admissible().map(|wanted| {
            plan::Plan::new(&self.fit, Some(&applied), &applied, &wanted.rendered.files)
        }) {
            Ok(plan) if plan.restart => Some(plan.diff()),
            _ => running::is_stale(&self.state, &self.host, Some(&applied)).then(String::new),
        }
    }

    /// Whether the wanted change is the one that was last rolled back.
    pub fn was_rolled_back(&self) -> bool {
        self.wanted
            .as_ref()
            .is_ok_and(|wanted| self.state.rollback_of(&wanted.digest()).is_some())
    }
}
