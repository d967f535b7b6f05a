//! One turn of the daemon's loop, and what it remembers between turns.

mod joining;
mod keeping;
mod restarts;

use std::sync::Arc;
use std::time::Duration;

use sd_notify::NotifyState;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::configuration::Configuration;
use super::contest::Contests;
use super::files::FileWatch;
use super::metrics::{Counts, Metrics};
use super::session::Session;
use super::spread::Queue;
use super::vitals::{Grace, HealthWatch};
use crate::api::{Level, Problem, Reason};
use crate::cluster::Backoff;
use crate::cluster::proxy::ProxySettings;
use crate::config::Input;
use crate::disk::Root;
use crate::error::{Cause, Error, Kind, Result, Warnings};
use crate::host::lock::Lock;
use crate::host::system::ThisHost;
use crate::model::version::Version;
use crate::pass::EVENT_BURST;
use crate::pass::status::{Phase, Status};
use crate::state::{Membership, daemon_problems};

/// The least time between two attempts at a restart, and the most for which triggers are ignored.
const HELD_PAUSE: Duration = Duration::from_secs(30);

pub struct Daemon {
    system: ThisHost,
    configuration: Configuration,
    wake: Arc<Notify>,
    files: Option<Arc<FileWatch>>,
    session: Option<Session>,
    metrics: Metrics,
    counts: Counts,
    backoff: Backoff,
    queue: Queue,
    /// The change that the next pass makes.
    due: Option<String>,
    /// Why the last attempt at the change with this digest was held back.
    held: Option<(String, Problem)>,
    /// What the API server refused in the last pass, for the next one to report.
    refused: Option<Problem>,
    /// A refused request for a certificate, and a digest of the input that it was made with.
    denied: Option<(String, Error)>,
    health: Option<HealthWatch>,
    grace: Grace,
    contests: Contests,
    events_left: u32,
    events_refilled: Instant,
    /// What has been logged and still stands.
    logged: Warnings,
    is_up_to_date: bool,
}

/// What one turn gathers.
#[derive(Default)]
struct Notes {
    warnings: Warnings,
    problems: Vec<Problem>,
    again_in: Option<Duration>,
    /// The pass may have failed between two writes, and those would start the next one at once.
    ignore_triggers: bool,
}

impl Notes {
    fn again_in(&mut self, pause: impl Into<Option<Duration>>) {
        self.again_in = self.again_in.into_iter().chain(pause.into()).min();
    }
}

impl Daemon {
    pub fn new(input: Input, wake: Arc<Notify>) -> Self {
        let files = FileWatch::start(wake.clone())
            .inspect_err(|error| tracing::warn!("{error}; changes wait for the periodic pass"));
        Self {
            system: ThisHost::default(),
            configuration: Configuration::new(input),
            wake,
            files: files.ok(),
            session: None,
            metrics: Metrics::default(),
            counts: Counts::default(),
            backoff: Backoff::new(Duration::from_secs(1), Duration::from_secs(20)),
            queue: Queue::default(),
            due: None,
            held: None,
            refused: None,
            denied: None,
            health: None,
            grace: Grace::default(),
            contests: Contests::default(),
            events_left: EVENT_BURST,
            events_refilled: Instant::now(),
            logged: Warnings::default(),
            is_up_to_date: false,
        }
    }

    pub fn reconnect(&mut self) {
        self.session = None;
    }

    /// False while the last turn had to wait for a file or for the cluster's first answer.
    pub fn is_up_to_date(&self) -> bool {
        self.is_up_to_date
    }

    pub async fn vitals_change(&self) {
        match &self.health {
            Some(health) => health.change(&self.system).await,
            None => std::future::pending().await,
        }
    }

    pub async fn say_stopped(&self) {
        if let Some(session) = &self.session {
            session.say(None).await;
        }
    }

    /// Returns how soon another pass is needed, if it is.
    pub async fn pass(&mut self) -> Option<Duration> {
        let mut notes = Notes::default();
        let outcome = self.turn(&mut notes).await;
        // A turn that has only found that it must wait, or go on at once, is part of the next.
        self.counts.passes += u64::from(!matches!(outcome, Ok(None)));
        if let (Err(error), Some(session)) = (&outcome, &self.session) {
            session
                .say(Some(&Problem::of(Level::Error, Reason::PassFailed, error)))
                .await;
        }
        let status = outcome.unwrap_or_else(|error| {
            notes.ignore_triggers = true;
            self.fail(&error, Reason::PassFailed, &mut notes);
            let phase = Membership::load(&Root::of_this_host())
                .map_or(Phase::Unknown, |membership| Phase::of(&membership));
            Some(Status {
                phase,
                node: None,
                problems: Vec::new(),
            })
        });
        self.is_up_to_date = status.is_some();
        if let Some(mut status) = status {
            status.problems.append(&mut notes.problems);
            self.show(&status, notes.warnings);
        }
        if notes.ignore_triggers {
            tokio::time::sleep(notes.again_in.unwrap_or_default().min(HELD_PAUSE)).await;
            return Some(Duration::from_millis(1));
        }
        notes.again_in
    }

    /// `None` while there is nothing new to show yet.
    async fn turn(&mut self, notes: &mut Notes) -> Result<Option<Status>> {
        let root = Root::of_this_host();
        let is_joined =
            |membership: &Membership| membership.state().is_some_and(|state| state.joined);
        self.watch_files();
        let lock = if Membership::load(&root).is_ok_and(|it| is_joined(&it)) {
            Some(Lock::acquire(&root).await?)
        } else {
            None
        };
        let membership = Membership::load(&root);
        let loaded = match self
            .configuration
            .read(membership.as_ref().ok().and_then(Membership::state))
        {
            Ok(loaded) => loaded,
            Err(wait) => {
                notes.again_in(wait);
                return Ok(None);
            }
        };
        self.watch_files();
        notes.warnings.extend(
            loaded
                .as_ref()
                .map_or(&Warnings::default(), |loaded| &loaded.warnings),
        );
        if let Err(error) = self
            .metrics
            .listen_on(self.configuration.last_good.agent.metrics_address)
            .await
        {
            notes.problems.push(Problem::of(
                Level::Warning,
                Reason::MetricsUnavailable,
                &error,
            ));
        }
        match (membership?, lock) {
            (Membership::Member(state), Some(lock)) if state.joined => {
                self.keep(&state, &loaded, lock, notes).await
            }
            (membership, _) if is_joined(&membership) => {
                notes.again_in(Duration::ZERO);
                Ok(None)
            }
            (membership, lock) => {
                drop(lock);
                Ok(Some(self.join_or_idle(&membership, &loaded, notes).await))
            }
        }
    }

    /// Where the kubelet needs a proxy to reach the cluster, so does the daemon.
    async fn borrow_the_kubelets_proxy(&self) {
        let environment = self
            .system
            .host_assuming(Version::newest())
            .await
            .kubelet
            .environment;
        ProxySettings::of(|name| environment.get(name).cloned()).use_as_fallback();
    }

    fn fail(&mut self, error: &Error, reason: Reason, notes: &mut Notes) {
        self.counts.failed_passes += 1;
        notes.ignore_triggers |= error.is_caused_by(Cause::Disk);
        notes
            .problems
            .push(Problem::of(Level::Error, reason, error));
        // A kubelet that died on its settings will do so again until they change.
        if error.kind != Kind::RolledBack {
            notes.again_in(self.backoff.pause_after(error));
        }
    }

    fn show(&mut self, status: &Status, mut warnings: Warnings) {
        status
            .problems
            .iter()
            .for_each(|problem| warnings.add(problem));
        for warning in warnings
            .iter()
            .filter(|warning| self.logged.iter().all(|logged| logged != *warning))
        {
            let problem = status
                .problems
                .iter()
                .find(|problem| problem.to_string() == warning);
            let reason = problem.map_or("Configuration".to_owned(), |problem| {
                problem.name.to_string()
            });
            tracing::warn!(reason, "{warning}");
        }
        self.logged = warnings;
        if let Err(error) = daemon_problems::save(&Root::of_this_host(), &status.problems) {
            tracing::debug!("{error}");
        }
        self.metrics.publish(status, self.counts);
        super::notify(&[NotifyState::Status(&status.summary())]);
    }

    fn watch_files(&self) {
        if let Some(files) = &self.files {
            files.watch(self.configuration.paths_to_watch());
        }
    }
}
