//! The cluster's half of the pass: labels and annotations, Events, the condition and the report.

mod events;
mod marks;
mod report;

use std::collections::BTreeSet;

use serde_json::{Map, Value};

pub use report::{say_without_a_pass, tell_the_pool_of_a_failure};

use super::execute::Executed;
use super::{Pass, Plan, Record};
use crate::api::{Problem, Reason};
use crate::cluster::{Api, retry, retry_if_busy};
use crate::disk::{self, Root};
use crate::error::{Error, Result};
use crate::host::Context;
use crate::host::lock::Lock;
use crate::host::system::System;
use crate::model::{paths, sha256};
use crate::state::{Membership, Notice, State};

/// The most Events that are posted in a row.
pub const EVENT_BURST: u32 = 25;
/// The last few Events of a burst are kept for errors.
const KEPT_FOR_ERRORS: u32 = 5;

/// What has reached the cluster.
#[derive(Debug, Default)]
pub struct Published {
    /// Whether the Node's labels or annotations were changed.
    pub marked: bool,
    /// The configured labels and annotations that were set or removed.
    pub changes: Map<String, Value>,
    /// Those that only an admin can set, each with its command.
    pub refused: Vec<String>,
    /// The first request or write that failed.
    pub failure: Option<Error>,
    node_uid: Option<String>,
    posted: Vec<Notice>,
    /// Digests of the problems that got an Event.
    reported: BTreeSet<String>,
}

impl Published {
    pub fn events(&self) -> u32 {
        u32::try_from(self.posted.len() + self.reported.len()).unwrap_or(u32::MAX)
    }

    fn note(&mut self, step: Result<()>) {
        self.failure = self.failure.take().or(step.err());
    }

    fn record_in(&self, state: &mut State, standing: Option<&BTreeSet<String>>) {
        state.outbox.retain(|notice| !self.posted.contains(notice));
        state.reported.extend(self.reported.iter().cloned());
        // A problem that has gone is forgotten, so that it is reported again if it returns.
        state
            .reported
            .retain(|digest| standing.is_none_or(|standing| standing.contains(digest)));
        state.node_uid = self.node_uid.clone().or(state.node_uid.take());
    }
}

pub async fn publish(
    context: &Context<'_, impl System>,
    pass: &Pass,
    executed: &Result<Executed>,
    state: &State,
    lock: Option<Lock>,
) -> Published {
    let facts = &pass.observed.facts;
    let record = pass.intent.record;
    let restarted = matches!(pass.plan, Plan::Restart(..));
    // A slow API server must not keep the guard, or an admin's command, from the lock.
    let lock = lock.filter(|_| record < Record::Events);
    let mut published = Published::default();
    let (state, verified) = match executed {
        _ if matches!(pass.plan, Plan::Refuse(..)) => return published,
        Err(_) if record < Record::Events => return published,
        // What the plan announces has not happened if its writes have failed.
        Err(_) if !restarted => (&facts.stored, None),
        Err(_) => (state, None),
        Ok(executed) if executed.gaps.has_lost_the_cluster && executed.node.is_none() => {
            tracing::warn!("the Node's labels were not looked at");
            return published;
        }
        Ok(executed) => (state, executed.node.as_ref()),
    };
    let (Some(snapshot), Some(spec)) = (facts.cluster.given(), state.spec()) else {
        return published;
    };
    let api = &snapshot.api;
    let node = verified.or(facts.node().filter(|_| !facts.node_is_taken()));
    if let Some(node) = node {
        let mark = async || marks::patch(api, node, spec, &state.base, &pass.marks).await;
        let marked = match facts.patience {
            Some(patience) => {
                retry("setting the Node's labels and annotations", patience, mark).await
            }
            None => retry_if_busy(mark).await,
        };
        match marked {
            Err(error) => published.failure = Some(error),
            Ok(marked) => published = marked,
        }
        // A control plane's new Node has its role and taints only once it has been verified.
        if published.failure.is_none() && (verified.is_some() || !spec.control_plane) {
            published.node_uid.clone_from(&node.metadata.uid);
        }
    }

    // After a restart, what was observed before it is out of date.
    let reports = matches!(record, Record::Report { .. }) && !restarted && executed.is_ok();
    let problems = pass.diagnosis.problems.iter();
    let standing: Vec<&Problem> = problems
        .filter(|it| reports || it.name == Reason::ActionProhibited)
        .collect();
    if record >= Record::Events {
        let posted = post_events(&context.root, api, pass, state, &standing, &mut published).await;
        published.note(posted);
    }
    if let Some(node) = node.filter(|_| reports) {
        published.note(report::patch(api, node, pass).await);
    }
    let standing: BTreeSet<String> = standing.into_iter().map(digest).collect();
    let is_complete = reports && facts.unsettled.is_none();
    if record >= Record::State {
        let record =
            |state: &mut State| published.record_in(state, is_complete.then_some(&standing));
        if let Err(error) = update_state(&context.root, state, lock, record).await {
            published.failure = Some(error);
        }
    }
    published
}

/// Someone else may have changed the stored state while the lock was free.
async fn update_state(
    root: &Root,
    state: &State,
    lock: Option<Lock>,
    update: impl Fn(&mut State),
) -> Result<()> {
    let mut updated = state.clone();
    update(&mut updated);
    if updated == *state {
        return Ok(());
    }
    let _lock = match lock {
        Some(lock) => lock,
        None => Lock::acquire(root).await?,
    };
    let mut latest = Membership::load(root)?.joined()?;
    update(&mut latest);
    latest.save(root)
}

/// Posts the queued Events, and one for each standing problem that has had none.
async fn post_events(
    root: &Root,
    api: &Api,
    pass: &Pass,
    state: &State,
    standing: &[&Problem],
    published: &mut Published,
) -> Result<()> {
    let facts = &pass.observed.facts;
    let name = &facts.comparer.name;
    let budget = match pass.intent.record {
        Record::Report { events } => events,
        _ => EVENT_BURST,
    };
    for notice in state.outbox.iter().take(budget as usize) {
        retry_if_busy(async || events::post(api, name, notice, notice.time).await).await?;
        published.posted.push(notice.clone());
    }
    // The Event is named after the state's date. If a full disk keeps the state from recording
    // that it was posted, the next pass arrives at the same name, and makes no second Event.
    let last_saved =
        disk::modified(root.of(paths::STATE_FILE)).and_then(|time| time.try_into().ok());
    let jump = pass.observed.draft.prohibited.as_ref();
    for problem in standing
        .iter()
        .filter(|it| !state.reported.contains(&digest(it)))
    {
        let kept = if problem.blocks() { 0 } else { KEPT_FOR_ERRORS };
        if published.events() + kept >= budget {
            break;
        }
        let notice = Notice::new(facts.now, problem.name, problem.with_fix());
        match jump.and_then(|jump| jump.object.as_ref()) {
            Some(object) if problem.name == Reason::ActionProhibited => {
                events::post_for_all(api, name, object, &notice).await?
            }
            _ => events::post(api, name, &notice, last_saved.unwrap_or_default()).await?,
        }
        published.reported.insert(digest(problem));
    }
    Ok(())
}

fn digest(problem: &Problem) -> String {
    format!(
        "{:.16}",
        sha256(format!("{} {}", problem.name, problem.message).as_bytes())
    )
}
