//! The turn of a joined node.

use std::cell::Cell;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use sd_notify::NotifyState;

use super::{Daemon, Notes};
use crate::api::Reason;
use crate::bootstrap::credential::Credential;
use crate::cluster::Snapshot;
use crate::config::Loaded;
use crate::daemon::session::Session;
use crate::daemon::vitals::HealthWatch;
use crate::disk::Root;
use crate::error::{Cause, Result};
use crate::host::lock::Lock;
use crate::pass::status::Status;
use crate::pass::{self, Caller, Cluster, Context, Decision, EVENT_BURST, Intent, Pass, Upkeep};
use crate::state::State;

/// After a burst of Events, one more is allowed in each such span.
const EVENT_REFILL: Duration = Duration::from_mins(1);

impl Daemon {
    /// Runs the pass on a joined node.
    pub(super) async fn keep(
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
        // The policy may have been changed since the last turn.
        let due = self.due.take().filter(|_| self.restarts_by_itself());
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
            last_good: self.configuration.last_good.agent.clone().into(),
        };
        let show = |decision: &Decision| {
            if decision.change.is_some() {
                crate::daemon::notify(&[NotifyState::Status("Applying a change")]);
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
        self.health = HealthWatch::of(&observed);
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
            Err(error) if error.is_caused_by(Cause::Disk) => {
                self.fail(&error, Reason::PassFailed, notes)
            }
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
        Ok(observed
            .cluster
            .as_ref()
            .map(|_| Status::of(&observed, &decision, intent.restart_policy())))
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
}
