//! One pass of the daemon, and what it remembers between passes.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use sd_notify::NotifyState;
use tokio::sync::Notify;

use super::files::FileWatch;
use super::metrics::{Counts, Metrics};
use super::session::Session;
use super::spread::{self, Queue};
use crate::bootstrap::credential::Credential;
use crate::cluster::Backoff;
use crate::config::{Config, DiscoveryFile, Input, RestartPolicy, SavedJoin};
use crate::disk;
use crate::error::{Error, Kind, Result, Warnings};
use crate::host::kubelet;
use crate::host::lock::Lock;
use crate::host::state::Membership;
use crate::model::name::NodeName;
use crate::model::paths;
use crate::model::spec::KubeletFile;
use crate::preflight::{Finding, Level};
use crate::reconcile::review::Review;
use crate::reconcile::settle::Mode;
use crate::reconcile::status::{Phase, Status, UNREACHABLE};
use crate::reconcile::view::{self, View};
use crate::reconcile::{join, report, tend, upgrade};

/// The least time between two attempts at a restart, and the most for which triggers are ignored.
const HELD_PAUSE: Duration = Duration::from_secs(30);

pub struct Daemon {
    input: Input,
    /// The last configuration that could be read.
    config: Config,
    config_error: Option<Error>,
    wake: Arc<Notify>,
    files: Option<Arc<FileWatch>>,
    session: Option<Session>,
    metrics: Metrics,
    counts: Counts,
    queue: Queue,
    /// Why the last attempt at the pending change was held back.
    held: Option<Finding>,
    backoff: Backoff,
    /// What has been logged and still stands.
    logged: Warnings,
}

/// What one pass gathers.
#[derive(Default)]
struct Notes {
    warnings: Warnings,
    problems: Vec<Finding>,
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
        let last_good = disk::read(paths::LAST_GOOD_CONFIG)
            .ok()
            .flatten()
            .and_then(|text| Config::from_saved_text(&text));
        Self {
            input,
            config: last_good.unwrap_or_default(),
            config_error: None,
            wake,
            files: files.ok(),
            session: None,
            metrics: Metrics::default(),
            counts: Counts::default(),
            queue: Queue::default(),
            held: None,
            backoff: Backoff::new(Duration::from_secs(1), Duration::from_secs(20)),
            logged: Warnings::default(),
        }
    }

    pub fn reconnect(&mut self) {
        self.session = None;
    }

    /// Returns how soon another pass is needed, if it is.
    pub async fn pass(&mut self) -> Option<Duration> {
        let mut notes = Notes::default();
        self.watch_files();
        self.read_config(&mut notes);
        self.watch_files();
        if let Err(error) = self
            .metrics
            .listen_on(self.config.agent.metrics_address)
            .await
        {
            notes
                .problems
                .push(Finding::of(Level::Warning, "MetricsUnavailable", &error));
        }
        let outcome = match Membership::load() {
            Ok(membership) if membership.state().is_some_and(|state| state.joined) => {
                self.tend(&mut notes).await
            }
            Ok(membership) => self.join_or_idle(&membership, &mut notes).await.map(Some),
            Err(error) => Err(error),
        };
        self.counts.passes += 1;
        notes.ignore_triggers |= outcome.is_err();
        let status = outcome.unwrap_or_else(|error| {
            self.fail(&error, "PassFailed", &mut notes);
            Some(Status {
                phase: Membership::load()
                    .map_or(Phase::Unknown, |membership| Phase::of(&membership)),
                node: None,
                problems: Vec::new(),
            })
        });
        if let Some(mut status) = status {
            status.problems.append(&mut notes.problems);
            self.publish(&status, notes.warnings);
        }
        if notes.ignore_triggers {
            tokio::time::sleep(notes.again_in.unwrap_or_default().min(HELD_PAUSE)).await;
            return Some(Duration::ZERO);
        }
        notes.again_in
    }

    fn fail(&mut self, error: &Error, reason: &str, notes: &mut Notes) {
        self.counts.failed_passes += 1;
        notes.ignore_triggers |= error.disk_fault;
        notes
            .problems
            .push(Finding::of(Level::Error, reason, error));
        // A kubelet that died on its settings will do so again until they change.
        notes.again_in((error.kind != Kind::RolledBack).then(|| self.backoff.pause()));
    }

    fn publish(&mut self, status: &Status, mut warnings: Warnings) {
        status
            .problems
            .iter()
            .for_each(|problem| warnings.add(problem));
        for warning in warnings
            .iter()
            .filter(|warning| !self.logged.iter().any(|logged| logged == *warning))
        {
            let problem = status
                .problems
                .iter()
                .find(|problem| problem.to_string() == warning);
            tracing::warn!(
                reason = problem.map_or("Configuration", |problem| &problem.name),
                "{warning}"
            );
        }
        self.logged = warnings;
        self.metrics.publish(status, self.counts);
        super::notify(&[NotifyState::Status(&status.summary())]);
    }

    fn watch_files(&self) {
        let directory = &self.input.directory;
        let fixed = [paths::KUBECONFIG, paths::STATE_FILE, paths::MEMBER_MARKER]
            .into_iter()
            .chain(KubeletFile::ALL.map(KubeletFile::path));
        let mut watched: Vec<PathBuf> = fixed
            .map(PathBuf::from)
            .chain([directory.clone(), directory.join("conf.d")])
            .collect();
        watched.extend(self.input.installed_files());
        watched.extend(
            self.config
                .agent
                .token_file
                .iter()
                .chain(&self.config.join.patches)
                .cloned(),
        );
        if let Some(DiscoveryFile::Path(path)) = &self.config.join.discovery.file {
            watched.push(path.clone());
        }
        watched.extend(
            Credential::load()
                .ok()
                .and_then(|credential| credential.access.user.client_certificate)
                .map(PathBuf::from),
        );
        watched.push(PathBuf::from(paths::CERT_DIR).join(crate::bootstrap::credential::CURRENT));
        self.files
            .iter()
            .for_each(|files| files.watch(watched.clone()));
    }

    fn read_config(&mut self, notes: &mut Notes) {
        self.config_error = match self.input.load(SavedJoin::Keep) {
            Ok(loaded) => {
                (self.config, notes.warnings) = (loaded.config, loaded.warnings);
                None
            }
            Err(error) => Some(error),
        };
    }

    async fn join_or_idle(&mut self, membership: &Membership, notes: &mut Notes) -> Result<Status> {
        self.session = None;
        let invalid = self
            .config_error
            .as_ref()
            .map(|error| Finding::of(Level::Error, "InvalidConfiguration", error));
        if invalid.is_some() || !join::may_join_unattended(membership, &self.config) {
            return Ok(Status::unjoined(membership, invalid));
        }
        match join::join(
            &self.input,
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
            Err(error) => self.fail(&error, "JoinFailed", notes),
        }
        Ok(Status {
            phase: Phase::Joining,
            node: None,
            problems: Vec::new(),
        })
    }

    /// `None` while the cluster's first answer is awaited; its arrival is a trigger.
    async fn tend(&mut self, notes: &mut Notes) -> Result<Option<Status>> {
        let lock = Lock::acquire().await?;
        let config = self.config_error.as_ref().map_or(Ok(&self.config), Err);
        let state = Membership::load()?.joined()?;
        if upgrade::is_under_way(&state) {
            notes.again_in(kubelet::time_to_quiet().unwrap_or_default());
            return Ok(None);
        }
        let published = view::published(self.session.as_ref().and_then(Session::view).as_ref());
        let mut review = Review::take(state, config, &published, Mode::Settle).await?;
        notes.warnings.extend(&review.warnings);
        let unsettled = tend::mend(&mut review, self.config.agent.drift.unwrap_or_default())?;
        notes.again_in(unsettled);
        self.remember_config()?;
        self.restart_if_due(&mut review, notes).await;
        notes.problems.extend(self.held.clone());
        drop(lock);

        let Some(view) = self.view(&review.spec().name) else {
            return Ok(None);
        };
        // What was concluded without the cluster's latest word must not be reported.
        if view::published(Some(&view)) != published {
            notes.again_in(Duration::ZERO);
            return Ok(None);
        }
        let mut status = Status::of(
            &review,
            &view,
            self.config.agent.restart_policy.unwrap_or_default(),
        )
        .await;
        status.problems.append(&mut notes.problems);
        if unsettled.is_some() {
            status
                .problems
                .retain(|problem| !["Drift", "FileMissing"].contains(&problem.name.as_str()));
        }
        if let Ok(Credential { certificate, .. }) = Credential::load() {
            let until =
                |time: Timestamp| Duration::try_from(time.duration_since(Timestamp::now())).ok();
            notes.again_in(until(certificate.overdue_from()).or(until(certificate.not_after)));
        }
        let reported = async {
            let Ok(view) = &view else { return Ok(()) };
            let standing: Vec<Finding> = status
                .problems
                .iter()
                .filter(|problem| problem.name != UNREACHABLE)
                .cloned()
                .collect();
            report::mark_and_post(view, &review, &standing).await?;
            if unsettled.is_some() {
                Ok(())
            } else {
                report::forget_resolved(&review.state, &standing).await
            }
        };
        match reported.await {
            Ok(()) => self.backoff.reset(),
            Err(error) if error.disk_fault => self.fail(&error, "PassFailed", notes),
            Err(error) if error.transient => self.fail(&error, UNREACHABLE, notes),
            Err(error) => self.fail(&error, "RequestRefused", notes),
        }
        Ok(Some(status))
    }

    /// Kept on disk, so that the policies and the metrics outlive a restart with a broken configuration.
    fn remember_config(&self) -> Result<()> {
        let text = self.config.to_text(
            "# The last configuration that the daemon could read. Edit /etc/nodereg instead.\n",
        );
        if self.config_error.is_some()
            || disk::read(paths::LAST_GOOD_CONFIG)?.as_ref() == Some(&text)
        {
            return Ok(());
        }
        disk::write(paths::LAST_GOOD_CONFIG, &text, disk::PRIVATE)
    }

    async fn restart_if_due(&mut self, review: &mut Review, notes: &mut Notes) {
        let automatic = self.config.agent.restart_policy == Some(RestartPolicy::Automatic);
        let wanted = review
            .admissible()
            .ok()
            .filter(|_| automatic && review.pending().is_some() && !review.was_rolled_back());
        let Some(wanted) = wanted else {
            self.held = None;
            return self.queue.clear();
        };
        let offset = spread::offset(&wanted.spec.name, self.config.agent.restart_spread());
        let left = self.queue.time_left(wanted.digest(), offset);
        if !left.is_zero() {
            return notes.again_in(left);
        }
        self.held = None;
        super::notify(&[NotifyState::Status("Applying a change")]);
        match tend::restart(review, &self.config).await {
            Ok(()) => self.counts.restarts += 1,
            Err(error) if error.kind == Kind::RolledBack => {
                self.counts.rollbacks += 1;
                tracing::error!(reason = "RolledBack", "{error}");
            }
            Err(error) => {
                notes.ignore_triggers |= error.disk_fault;
                // The wait starts again, or a fleet that an outage held back would restart as one.
                self.held = Some(Finding::of(
                    Level::Warning,
                    "RestartHeld",
                    &error.at("the pending change is held back"),
                ));
                notes.again_in(offset.max(HELD_PAUSE));
            }
        }
        self.queue.clear();
    }

    fn view(&mut self, name: &NodeName) -> Option<Result<View>> {
        let opened = Credential::load_unexpired().and_then(|credential| {
            self.session
                .take()
                .filter(|session| session.uses(&credential))
                .map_or_else(|| Session::open(&credential, name, self.wake.clone()), Ok)
        });
        self.session = None;
        opened.map_or_else(
            |error| Some(Err(error)),
            |session| self.session.insert(session).view(),
        )
    }
}
