//! One turn of the daemon's loop, and what it remembers between turns.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use sd_notify::NotifyState;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::configuration::Configuration;
use super::contest::Contests;
use super::files::FileWatch;
use super::metrics::{Counts, Metrics};
use super::session::Session;
use super::spread::{self, Queue};
use super::vitals::{Grace, Pulse};
use crate::api::{Level, Problem, Reason};
use crate::bootstrap::certificate;
use crate::bootstrap::credential::Credential;
use crate::cluster::proxy::ProxySettings;
use crate::cluster::{Backoff, Snapshot};
use crate::commands::join;
use crate::config::{Input, Loaded, RestartPolicy};
use crate::disk::Root;
use crate::error::{Error, Kind, Result, Warnings};
use crate::host::lock::Lock;
use crate::host::system::ThisHost;
use crate::model::sha256;
use crate::model::version::Version;
use crate::pass::status::{Phase, Status};
use crate::pass::{self, Caller, Cluster, Context, Decision, EVENT_BURST, Intent, Pass, Upkeep};
use crate::state::{Membership, State};

/// The least time between two attempts at a restart, and the most for which triggers are ignored.
const HELD_PAUSE: Duration = Duration::from_secs(30);
/// After a burst of Events, one more is allowed in each such span.
const EVENT_REFILL: Duration = Duration::from_mins(1);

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
    pulse: Option<Pulse>,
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
            pulse: None,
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
        match &self.pulse {
            Some(pulse) => pulse.change(&self.system).await,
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

    async fn join_or_idle(
        &mut self,
        membership: &Membership,
        loaded: &Result<Loaded>,
        notes: &mut Notes,
    ) -> Status {
        (self.session, self.pulse) = (None, None);
        let config = match loaded {
            Err(error) => {
                return Status::unjoined(
                    membership,
                    Some(Problem::of(
                        Level::Error,
                        Reason::InvalidConfiguration,
                        error,
                    )),
                );
            }
            Ok(loaded) if !join::may_join_unattended(membership, &loaded.config) => {
                return Status::unjoined(membership, None);
            }
            Ok(loaded) => &loaded.config,
        };
        let token = config.token().ok().flatten().map(|token| token.id);
        let attempt = sha256(format!("{token:?} {}", config.to_saved_text()).as_bytes());
        // Whoever denied the request would only have to deny it again.
        if let Some((_, denial)) = self
            .denied
            .as_ref()
            .filter(|(denied, _)| *denied == attempt)
        {
            notes
                .problems
                .push(Problem::of(Level::Error, Reason::JoinFailed, denial));
        } else {
            self.borrow_the_kubelets_proxy().await;
            match join::join(
                &self.configuration.input,
                &self.system,
                join::Options {
                    unattended: true,
                    ..Default::default()
                },
            )
            .await
            {
                Ok(outcome) => {
                    tracing::info!("joined as Node {}", outcome.node_name);
                    notes.again_in(Duration::ZERO);
                }
                Err(error) => {
                    self.fail(&error, Reason::JoinFailed, notes);
                    self.denied = if certificate::was_denied(&error) {
                        Some((attempt, error))
                    } else {
                        None
                    };
                }
            }
        }
        Status {
            phase: Phase::Joining,
            node: None,
            problems: Vec::new(),
        }
    }

    /// Runs the pass on a joined node.
    async fn keep(
        &mut self,
        state: &State,
        loaded: &Result<Loaded>,
        lock: Lock,
        notes: &mut Notes,
    ) -> Result<Option<Status>> {
        if loaded.is_ok() {
            self.configuration.remember()?;
        }
        let snapshot = self.snapshot(state).await;
        let due = self.due.take();
        let cluster = match &self.session {
            // A watch that died in silence would still show a Node, so a restart asks afresh.
            Some(session) if due.is_some() => Cluster::Through(session.api.clone()),
            _ => Cluster::Watched(snapshot.map(Box::new)),
        };
        let (lasting, was_due) = (self.grace.lasting(), due.is_some());
        let mut problems = [notes.problems.clone(), self.contests.problems()].concat();
        problems.extend(self.refused.clone());
        let upkeep = Upkeep {
            due,
            held: self.held.clone(),
            contested: self.contests.paused(),
            lasting: lasting.clone(),
            problems,
        };
        let show = |decision: &Decision| {
            if decision.change.is_some() {
                super::notify(&[NotifyState::Status("Applying a change")]);
            }
            Ok(())
        };
        let intent = Intent {
            show: &show,
            ..Intent::new(Caller::Daemon(upkeep), Some(loaded.as_ref()))
        };
        let events_left = Cell::new(self.event_budget());
        let context = Context {
            events_left,
            ..Context::new(&self.system, cluster)
        };
        let Pass {
            observed,
            decision,
            executed,
            published,
        } = pass::run(&context, &intent, Some(lock)).await?;
        self.events_left = context.events_left.get();
        self.pulse = Pulse::of(&observed);
        notes.warnings.extend(&decision.warnings);
        notes.again_in(decision.again_in);
        notes.again_in(self.grace.note(&decision.fleeting, &lasting));
        if let Ok(Credential { certificate, .. }) = &observed.credential {
            let until =
                |time: Timestamp| Duration::try_from(time.duration_since(observed.now)).ok();
            notes.again_in(until(certificate.overdue_from()).or(until(certificate.not_after)));
        }

        let held_before = self.held.clone();
        match executed {
            Err(error) if decision.change.is_none() => return Err(error),
            executed => self.schedule(&decision, executed.map(drop), was_due, notes),
        }
        // The decision lists the problems that were noted before it.
        notes.problems.clear();
        let refused_before = self.refused.take();
        match published {
            Ok(published) => {
                if refused_before.is_some() {
                    notes.again_in(Duration::ZERO);
                }
                self.backoff.reset();
                notes.again_in(self.contests.note(&published.changes));
            }
            Err(error) if error.disk_fault => self.fail(&error, Reason::PassFailed, notes),
            Err(error) if error.transient => self.fail(&error, Reason::Unreachable, notes),
            Err(error) => {
                self.fail(&error, Reason::RequestRefused, notes);
                self.refused = notes.problems.last().cloned();
                notes
                    .problems
                    .retain(|problem| Some(problem) != refused_before.as_ref());
            }
        }
        if decision.change.is_some() || self.due.is_some() || self.held != held_before {
            notes.again_in(Duration::ZERO);
            return Ok(None);
        }
        let policy = self
            .configuration
            .last_good
            .agent
            .restart_policy
            .unwrap_or_default();
        Ok(observed
            .cluster
            .as_ref()
            .map(|_| Status::of(&observed, &decision, policy)))
    }

    /// Notes how an automatic restart went, and when the next one is due.
    fn schedule(
        &mut self,
        decision: &Decision,
        executed: Result<()>,
        was_due: bool,
        notes: &mut Notes,
    ) {
        let agent = &self.configuration.last_good.agent;
        let is_automatic = agent.restart_policy == Some(RestartPolicy::Automatic);
        let pending = decision
            .pending
            .as_ref()
            .filter(|pending| is_automatic && pending.is_acceptable && !pending.was_rolled_back);
        let (Some(pending), Some(spec)) = (pending, decision.state.spec()) else {
            self.held = None;
            return self.queue.clear();
        };
        let offset = if pending.has_turn {
            Duration::ZERO
        } else {
            spread::offset(&spec.name, agent.restart_spread())
        };
        if was_due {
            self.queue.clear();
            self.held = None;
            match decision.veto.clone().map_or(executed, Err) {
                Ok(()) => self.counts.restarts += u64::from(decision.change.is_some()),
                Err(error) if error.kind == Kind::RolledBack => {
                    self.counts.rollbacks += 1;
                    tracing::error!(reason = %Reason::RolledBack, "{error}");
                }
                Err(error) => {
                    notes.ignore_triggers |= error.disk_fault;
                    let error = error.at("the pending change is held back");
                    self.held = Some((
                        pending.digest.clone(),
                        Problem::of(Level::Warning, Reason::RestartHeld, &error),
                    ));
                    // The wait starts again, or a fleet that an outage held back would restart as one.
                    self.queue
                        .hold(pending.digest.clone(), HELD_PAUSE.saturating_sub(offset));
                }
            }
            return notes.again_in(Duration::ZERO);
        }
        match self.queue.time_left(pending.digest.clone(), offset) {
            Duration::ZERO => self.due = Some(pending.digest.clone()),
            left => notes.again_in(left),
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

    fn event_budget(&mut self) -> u32 {
        while self.events_refilled.elapsed() >= EVENT_REFILL {
            self.events_refilled += EVENT_REFILL;
            self.events_left = EVENT_BURST.min(self.events_left + 1);
        }
        self.events_left
    }

    /// `None` until the cluster's first answer, whose arrival is a trigger.
    async fn snapshot(&mut self, state: &State) -> Option<Result<Snapshot>> {
        let session = match Credential::load(&Root::of_this_host(), Some(state))
            .and_then(Credential::unexpired)
        {
            Ok(credential) => match self
                .session
                .take()
                .filter(|session| session.uses(&credential))
            {
                Some(session) => Ok(session),
                None => {
                    self.borrow_the_kubelets_proxy().await;
                    Session::open(
                        &credential,
                        &state.spec()?.name,
                        &state.base,
                        self.wake.clone(),
                    )
                }
            },
            Err(error) => Err(error),
        };
        self.session = None;
        session.map_or_else(
            |error| Some(Err(error)),
            |mut session| {
                session.follow(&state.base);
                self.session.insert(session).snapshot()
            },
        )
    }

    fn fail(&mut self, error: &Error, reason: Reason, notes: &mut Notes) {
        self.counts.failed_passes += 1;
        notes.ignore_triggers |= error.disk_fault;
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
        self.metrics.publish(status, self.counts);
        super::notify(&[NotifyState::Status(&status.summary())]);
    }

    fn watch_files(&self) {
        if let Some(files) = &self.files {
            files.watch(self.configuration.paths_to_watch());
        }
    }
}
