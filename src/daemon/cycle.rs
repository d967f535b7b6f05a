//! One round of the daemon's loop.

use std::sync::Arc;
use std::time::Duration;

use sd_notify::NotifyState;
use tokio::sync::Notify;

use super::configuration::Configuration;
use super::files::FileWatch;
use super::joining::Joiner;
use super::metrics::Metrics;
use super::notes::Notes;
use super::reconciler::Reconciler;
use super::session::Session;
use crate::api::{Level, Problem, Reason};
use crate::bootstrap::credential::Credential;
use crate::cluster::Backoff;
use crate::cluster::proxy::ProxySettings;
use crate::commands::join::may_join_unattended;
use crate::config::{Input, Loaded};
use crate::error::{Cause, Kind, Result, Warnings};
use crate::host::Context;
use crate::host::lock::Lock;
use crate::host::system::System;
use crate::model::version::Version;
use crate::pass::status::{Phase, Status};
use crate::pass::{Answer, ClusterAccess, Configured};
use crate::state::{Applied, Membership, State, daemon_problems};

/// The most for which triggers are ignored after a failure.
const LONGEST_REST: Duration = Duration::from_secs(30);

pub struct Daemon<'a, S> {
    context: &'a Context<'a, S>,
    configuration: Configuration,
    wake: Arc<Notify>,
    files: Option<Arc<FileWatch>>,
    session: Option<Session>,
    metrics: Metrics,
    backoff: Backoff,
    joiner: Joiner,
    pub reconciler: Reconciler,
    /// What has been logged and still stands.
    logged: Warnings,
}

pub struct Round {
    /// False if it had to wait for a file or for the cluster's first answer.
    pub is_complete: bool,
    pub again_in: Option<Duration>,
}

impl<'a, S: System> Daemon<'a, S> {
    pub fn new(context: &'a Context<'a, S>, input: Input, wake: Arc<Notify>) -> Self {
        let files = FileWatch::start(wake.clone())
            .inspect_err(|error| tracing::warn!("{error}; changes wait for the periodic pass"));
        Self {
            context,
            configuration: Configuration::new(context.root.clone(), input),
            wake,
            files: files.ok(),
            session: None,
            metrics: Metrics::default(),
            backoff: Backoff::new(Duration::from_secs(1), Duration::from_secs(20)),
            joiner: Joiner::default(),
            reconciler: Reconciler::default(),
            logged: Warnings::default(),
        }
    }

    pub fn reconnect(&mut self) {
        self.session = None;
    }

    pub async fn vitals_change(&self) {
        match &self.reconciler.health {
            Some(health) => health.change(self.context.system).await,
            None => std::future::pending().await,
        }
    }

    /// Sets the Node's condition to `problem`, or else to say that the daemon has stopped.
    pub async fn say(&self, problem: Option<&Problem>) {
        if let Some(session) = &self.session {
            session.say(&self.context.system.identity(), problem).await;
        }
    }

    pub async fn round(&mut self) -> Round {
        let mut notes = Notes::default();
        let outcome = self.look_and_act(&mut notes).await;
        // A failure may have come between two writes, and those would start the next round at once.
        let must_rest = outcome.is_err()
            || notes
                .failure
                .as_ref()
                .is_some_and(|it| it.is_caused_by(Cause::Disk));
        let status = match outcome {
            Ok(status) => status,
            Err(error) => {
                notes.fail(Reason::PassFailed, error);
                self.say(notes.problems.last()).await;
                let phase = Membership::load(&self.context.root).map(|it| Phase::of(&it));
                Some(Status::bare(phase.unwrap_or(Phase::Unknown), None))
            }
        };
        self.reconciler.counts.failed_passes += u64::from(notes.failure.is_some());
        match notes.failure.take() {
            // A kubelet that died on its settings will do so again until they change.
            Some(error) if error.kind == Kind::RolledBack => {}
            Some(error) => notes.again_in(self.backoff.pause_after(&error)),
            None if status.is_some() => self.backoff.reset(),
            None => {}
        }
        let is_complete = status.is_some();
        if let Some(mut status) = status {
            self.reconciler.counts.passes += 1;
            status.problems.append(&mut notes.problems);
            self.show(&status, notes.warnings);
        }
        let mut again_in = notes.again_in;
        if must_rest {
            tokio::time::sleep(again_in.unwrap_or_default().min(LONGEST_REST)).await;
            again_in = Some(Duration::from_millis(1));
        }
        Round {
            is_complete,
            again_in,
        }
    }

    /// `None` while there is nothing new to show yet.
    async fn look_and_act(&mut self, notes: &mut Notes) -> Result<Option<Status>> {
        let root = &self.context.root;
        self.watch_files();
        let mut lock = None;
        if Membership::load(root).is_ok_and(|it| it.joined_state().is_some()) {
            lock = Some(Lock::acquire(root).await?);
        }
        let membership = Membership::load(root);
        let state = membership.as_ref().ok().and_then(Membership::state);
        let loaded = match self.configuration.read(state) {
            Ok(loaded) => loaded,
            Err(wait) => {
                notes.again_in(wait);
                return Ok(None);
            }
        };
        self.watch_files();
        if let Ok(loaded) = &loaded {
            notes.warnings.extend(&loaded.warnings);
        }
        let address = self.configuration.last_good.agent.metrics_address;
        if let Err(error) = self.metrics.listen_on(address).await {
            notes.problems.push(Problem::of(
                Level::Warning,
                Reason::MetricsUnavailable,
                &error,
            ));
        }
        let membership = membership?;
        let Some((state, applied)) = membership.state().and_then(|it| Some((it, it.applied()?)))
        else {
            drop(lock);
            return Ok(Some(self.join_or_idle(&membership, loaded, notes).await));
        };
        // Someone else has finished a join since the first look.
        let Some(lock) = lock else {
            notes.again_in(Duration::ZERO);
            return Ok(None);
        };
        if loaded.is_ok() {
            self.configuration.remember()?;
        }
        let config = Configured::of(loaded, &self.configuration.last_good.agent);
        let is_due = self.reconciler.schedule.due().is_some();
        let cluster = match self.session(state, applied).await {
            // A watch that died in silence would still show a Node, so a restart asks afresh.
            Ok(session) if is_due => ClusterAccess::Through(session.api.clone()),
            Ok(session) => ClusterAccess::Watched(session.snapshot().into()),
            Err(error) => ClusterAccess::Watched(Answer::Failed(error).into()),
        };
        self.reconciler
            .reconcile(self.context, state.clone(), cluster, config, lock, notes)
            .await
    }

    async fn join_or_idle(
        &mut self,
        membership: &Membership,
        loaded: Result<Loaded>,
        notes: &mut Notes,
    ) -> Status {
        self.session = None;
        self.reconciler.health = None;
        match loaded {
            Err(error) => {
                let problem = Problem::of(Level::Error, Reason::InvalidConfiguration, &error);
                Status::bare(Phase::of(membership), Some(problem))
            }
            Ok(loaded) if may_join_unattended(&self.context.root, membership, &loaded.config) => {
                self.borrow_the_kubelets_proxy().await;
                let input = &self.configuration.input;
                self.joiner
                    .attempt(self.context, input, &loaded.config, notes)
                    .await;
                Status::bare(Phase::Joining, None)
            }
            Ok(_) => Status::bare(Phase::of(membership), None),
        }
    }

    /// The session for the credential that is on disk now.
    async fn session(&mut self, state: &State, applied: &Applied) -> Result<&Session> {
        let earlier = self.session.take();
        let credential = Credential::load(&self.context.root, Some(state))?.unexpired()?;
        let mut session = match earlier.filter(|session| session.uses(&credential)) {
            Some(session) => session,
            None => {
                self.borrow_the_kubelets_proxy().await;
                Session::open(
                    &credential,
                    &applied.spec.name,
                    &state.base,
                    self.wake.clone(),
                )?
            }
        };
        session.follow(&state.base);
        Ok(self.session.insert(session))
    }

    /// Where the kubelet needs a proxy to reach the cluster, so does the daemon.
    async fn borrow_the_kubelets_proxy(&self) {
        let host = self.context.system.host_assuming(Version::newest()).await;
        ProxySettings::of(|name| host.kubelet.environment.get(name).cloned()).use_as_fallback();
    }

    fn show(&mut self, status: &Status, mut warnings: Warnings) {
        let is_new = |text: &str| self.logged.iter().all(|logged| logged != text);
        for warning in warnings.iter().filter(|warning| is_new(warning)) {
            tracing::warn!(reason = "Configuration", "{warning}");
        }
        for problem in &status.problems {
            let text = problem.to_string();
            if is_new(&text) && warnings.iter().all(|warning| warning != text) {
                tracing::warn!(reason = %problem.name, "{text}");
            }
            warnings.add(text);
        }
        self.logged = warnings;
        if let Err(error) = daemon_problems::save(&self.context.root, &status.problems) {
            tracing::debug!("{error}");
        }
        self.metrics.publish(status, self.reconciler.counts);
        super::notify(&[NotifyState::Status(&status.summary())]);
    }

    fn watch_files(&self) {
        if let Some(files) = &self.files {
            files.watch(self.configuration.paths_to_watch());
        }
    }
}
