//! Runs the pass on a joined node, and remembers what no single pass can know.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Node;
use k8s_openapi::jiff::Timestamp;
use sd_notify::NotifyState;
use tokio::time::Instant;

use super::contest::Contests;
use super::metrics::Counts;
use super::notes::Notes;
use super::schedule::Schedule;
use super::vitals::{Grace, HealthWatch};
use crate::api::{Level, Problem, Reason};
use crate::cluster::nodes;
use crate::error::{Cause, Error, Kind, Result};
use crate::host::Context;
use crate::host::lock::Lock;
use crate::host::system::System;
use crate::pass::status::Status;
use crate::pass::{
    Answer, ClusterAccess, Configured, EVENT_BURST, Intent, Pass, Plan, Published, Record, Repair,
    Restart,
};
use crate::state::State;

/// After a burst of Events, one more is allowed in each such span.
const EVENT_REFILL: Duration = Duration::from_mins(1);
/// How often a problem that may go without a trigger is looked at.
const RECHECK: Duration = Duration::from_secs(20);
/// The least time between two attempts at a restart.
const HELD_PAUSE: Duration = Duration::from_secs(30);

const NO_RESTART: &str = "no automatic restart";

#[derive(Default)]
pub struct Reconciler {
    pub schedule: Schedule,
    pub counts: Counts,
    pub health: Option<HealthWatch>,
    /// When the watchdog may take the present round for a hang. It is `None` between rounds.
    pub hung_from: Rc<Cell<Option<Instant>>>,
    grace: Grace,
    contests: Contests,
    /// What the API server refused in the last pass, for the next one to report.
    refused: Option<Problem>,
    /// When the Events that have been posted are all made up for.
    events_refilled: Option<Instant>,
}

impl Reconciler {
    /// `None` while the cluster has yet to answer, or another pass must follow at once.
    pub async fn reconcile(
        &mut self,
        context: &Context<'_, impl System>,
        state: State,
        cluster: ClusterAccess,
        config: Configured,
        lock: Lock,
        notes: &mut Notes,
    ) -> Result<Option<Status>> {
        let restart = Restart::ByPolicy {
            due: self.schedule.due(),
        };
        let record = Record::Report {
            events: self.events_left(),
        };
        let mut intent = Intent::new(config, restart, Repair::ByPolicy, record);
        intent.marks.held = self.contests.paused();
        let mut pass = Pass::plan(context, state, cluster, intent).await?;
        if pass.owes_a_verdict() {
            judge_the_offer(context, &mut pass).await?;
        }
        self.revise_problems(&mut pass, notes);
        notes.warnings.extend(&pass.warnings);
        notes.again_in(next_look(&pass));
        self.health = HealthWatch::of(&pass.observed);
        if let Plan::Restart(_, change) = &pass.plan {
            let drain = change.drain.map(|it| it.timeout).unwrap_or_default();
            self.hung_from.update(|time| time.map(|time| time + drain));
            super::notify(&[NotifyState::Status("Applying a change")]);
        }

        let done = pass.run(context, Some(lock)).await;
        let attempt = match (&pass.plan, done.executed) {
            (Plan::Restart(..), executed) => Some(executed.map(drop)),
            (_, Err(error)) => return Err(error),
            (Plan::Hold(_, _, reason), _) => Some(Err(reason.clone())),
            (Plan::Write(_) | Plan::Refuse(..), _) => None,
        };
        // The pass's own list has them now.
        notes.problems.clear();
        self.note_published(done.published, notes);
        let has_attempted = attempt.is_some();
        self.follow_pending(&pass, attempt, notes);
        if has_attempted || self.schedule.due().is_some() {
            notes.again_in(Duration::ZERO);
            return Ok(None);
        }
        let has_heard = !pass.observed.facts.cluster.is_missing();
        Ok(has_heard.then(|| Status::of(&pass)))
    }

    /// Adds what only the daemon knows, and leaves out what an ordinary restart or edit shows for a moment.
    fn revise_problems(&mut self, pass: &mut Pass, notes: &mut Notes) {
        let facts = &pass.observed.facts;
        let problems = &mut pass.diagnosis.problems;
        let is_of_files = |it: &Problem| [Reason::FileMissing, Reason::Drift].contains(&it.name);
        if facts.unsettled.is_some() && problems.iter().any(is_of_files) {
            problems.retain(|problem| !is_of_files(problem));
            notes.again_in(facts.unsettled);
        }
        let pending = pass.diagnosis.pending.as_ref();
        let held = pending.and_then(|it| self.schedule.held(&it.digest));
        problems.extend(held.cloned());
        if let Some(pool) = pass
            .diagnosis
            .pool
            .as_mut()
            .filter(|_| pass.observed.draft.pool.restarts_in_turn())
        {
            // The pool says in its own words that the node refuses.
            let cause = held.map(|it| Problem {
                message: it.message.replacen(&format!("{NO_RESTART}: "), "", 1),
                ..it.clone()
            });
            pool.failure = pool.failure.take().or(cause.as_ref().map(Into::into));
        }
        problems.extend([notes.problems.clone(), self.contests.problems()].concat());
        problems.extend(self.refused.clone());

        let reasons = problems.iter().map(|problem| problem.name);
        let transient = reasons.filter(|it| it.may_pass_by_itself()).collect();
        let young = self.grace.young_among(&transient);
        notes.again_in(young.values().min().copied());
        notes.again_in((!transient.is_empty()).then_some(RECHECK));
        // What an earlier daemon has reported has lasted.
        problems.retain(|it| !young.contains_key(&it.name) || is_reported(it.name, facts.node()));
        Problem::put_worst_first(problems);
    }

    fn follow_pending(&mut self, pass: &Pass, attempt: Option<Result<()>>, notes: &mut Notes) {
        let pending = pass.diagnosis.pending.as_ref();
        let Some((digest, delay)) = pending.and_then(|it| Some((&it.digest, it.delay?))) else {
            self.schedule = Schedule::Idle;
            return;
        };
        match attempt {
            None => return notes.again_in(self.schedule.wait_for(digest, delay)),
            Some(Ok(())) => self.counts.restarts += 1,
            Some(Err(error)) if error.kind == Kind::RolledBack => {
                self.counts.rollbacks += 1;
                tracing::error!(reason = %Reason::RolledBack, "{error}");
            }
            Some(Err(error)) => {
                let error = error.at(NO_RESTART);
                let problem = Problem::of(Level::Warning, Reason::RestartHeld, &error);
                return self
                    .schedule
                    .hold(digest, problem, HELD_PAUSE.saturating_sub(delay));
            }
        }
        self.schedule = Schedule::Idle;
    }

    fn note_published(&mut self, published: Published, notes: &mut Notes) {
        let refilled = self.events_refilled.max(Some(Instant::now()));
        self.events_refilled = refilled.map(|time| time + EVENT_REFILL * published.events());
        let refused_before = self.refused.take();
        let Some(error) = published.failure else {
            notes.again_in(refused_before.map(|_| Duration::ZERO));
            return notes.again_in(self.contests.note(&published.changes));
        };
        let reason = reason_of(&error);
        notes.fail(reason, error);
        if reason == Reason::RequestRefused {
            self.refused = notes.problems.last().cloned();
            notes
                .problems
                .retain(|problem| Some(problem) != refused_before.as_ref());
        }
    }

    fn events_left(&self) -> u32 {
        let owed = self
            .events_refilled
            .map(|time| time.saturating_duration_since(Instant::now()));
        let used = owed
            .unwrap_or_default()
            .as_secs()
            .div_ceil(EVENT_REFILL.as_secs());
        EVENT_BURST.saturating_sub(u32::try_from(used).unwrap_or(u32::MAX))
    }
}

/// Plans the pool's change as if this node's turn had come, and runs none of that.
async fn judge_the_offer(context: &Context<'_, impl System>, pass: &mut Pass) -> Result<()> {
    let facts = &pass.observed.facts;
    let Some(snapshot) = facts.cluster.given() else {
        return Ok(());
    };
    // An upgrade takes in the cluster's kubelet-config, which no watch follows.
    let cluster = match pass.observed.draft.pool.offer.kubelet_version {
        Some(_) => ClusterAccess::Through(snapshot.api.clone()),
        None => ClusterAccess::Watched(Answer::Given(snapshot.clone()).into()),
    };
    let config = pass.intent.config.clone();
    let intent = Intent::new(
        config,
        Restart::AsIfInTurn,
        Repair::ByPolicy,
        Record::Nothing,
    );
    let supposed = Pass::plan(context, facts.stored.clone(), cluster, intent).await?;
    pass.take_verdict_of(&supposed);
    Ok(())
}

fn reason_of(failure: &Error) -> Reason {
    if failure.is_caused_by(Cause::Disk) {
        Reason::PassFailed
    } else if failure.transient {
        Reason::Unreachable
    } else {
        Reason::RequestRefused
    }
}

fn is_reported(reason: Reason, node: Option<&Node>) -> bool {
    let report = node.and_then(nodes::report);
    report.is_some_and(|it| it.problems.iter().any(|it| it.is(reason)))
}

/// The time until something may have changed that no trigger announces.
fn next_look(pass: &Pass) -> Option<Duration> {
    let facts = &pass.observed.facts;
    // Pods come and go with no trigger, and a refusal may go with them.
    let pool = pass
        .diagnosis
        .pool
        .as_ref()
        .filter(|_| pass.observed.draft.pool.obstacle.is_none());
    let is_waiting = !pass.marks.held.is_empty()
        || pool.is_some_and(|it| it.verdict.is_some() && it.failure.is_some())
        || facts.node().is_some_and(|node| !nodes::is_ready(node))
        || pass.plan.writes().state.fallback.is_some();
    let until = |time: Timestamp| Duration::try_from(time.duration_since(facts.now)).ok();
    let certificate = facts.credential.as_ref().ok().map(|own| &own.certificate);
    let times = [
        is_waiting.then_some(RECHECK),
        facts
            .unsettled
            .filter(|_| pass.observed.draft.awaits_upgrade),
        certificate.and_then(|it| until(it.overdue_from()).or(until(it.not_after))),
    ];
    times.into_iter().flatten().min()
}
