//! The cluster's half of the pass: labels and annotations, Events, the condition and the report.

mod events;
mod marks;
mod report;

use std::collections::BTreeSet;

use serde_json::{Map, Value};

pub use report::say_without_a_pass;

use super::decide::is_taken;
use super::{Caller, Context, Decision, Executed, Intent, Observed};
use crate::api::{Problem, Reason};
use crate::cluster::{Api, retry, retry_if_busy};
use crate::config::Timeout;
use crate::disk;
use crate::error::Result;
use crate::host::lock::Lock;
use crate::host::system::System;
use crate::model::{paths, sha256};
use crate::state::{Membership, Notice, State};

/// The last few Events of a burst are kept for errors.
const KEPT_FOR_ERRORS: u32 = 5;

#[derive(Debug, Default)]
pub struct Published {
    /// Whether the Node's labels or annotations were changed.
    pub marked: bool,
    /// The configured labels and annotations that were set or removed.
    pub changes: Map<String, Value>,
}

/// What has reached the cluster, and the state should know.
#[derive(Default)]
struct Progress {
    posted: Vec<Notice>,
    reported: BTreeSet<String>,
    node_uid: Option<String>,
}

pub async fn publish(
    context: &Context<'_, impl System>,
    intent: &Intent<'_>,
    observed: &Observed,
    decision: &Decision,
    executed: &Result<Executed>,
    state: &State,
    mut lock: Option<Lock>,
) -> Result<Published> {
    if matches!(intent.caller, Caller::Adopt) && executed.is_ok() && decision.refusal.is_none() {
        return complete_adoption(context, observed, decision, state).await;
    }
    let enrols = matches!(intent.caller, Caller::Join(_) | Caller::Adopt);
    if !enrols {
        // A slow API server must not keep the guard, or an admin's command, from the lock.
        lock = None;
    }
    // What the decision announces has not happened if its writes have failed.
    let state = if executed.is_err() && decision.change.is_none() {
        &observed.stored
    } else {
        state
    };
    let has_failed = decision.refusal.is_some() || (enrols && executed.is_err());
    let (Some(cluster), Some(spec), false) = (&observed.cluster, state.spec(), has_failed) else {
        return Ok(Published::default());
    };
    let api = match cluster {
        Ok(snapshot) => &snapshot.api,
        Err(_) if intent.upkeep().is_some() => return Ok(Published::default()),
        Err(error) => {
            return Err(error
                .clone()
                .at("the files are in place, but the Node's labels were not looked at"));
        }
    };
    if executed
        .as_ref()
        .is_ok_and(|executed| !executed.unproved.is_empty())
        && !enrols
    {
        tracing::warn!("the Node's labels were not looked at");
        return Ok(Published::default());
    }

    let mut progress = Progress::default();
    let verified = executed
        .as_ref()
        .ok()
        .and_then(|executed| executed.node.as_ref());
    let own = verified.or(if is_taken(observed) {
        None
    } else {
        observed.node()
    });
    let mut published = Ok(Published::default());
    if let Some(node) = own {
        let mark =
            async || marks::patch(api, node, spec, &state.base, &decision.marks, enrols).await;
        published = if enrols {
            retry("marking the Node", intent.timeout(Timeout::ApiCall), mark).await
        } else {
            retry_if_busy(mark).await
        };
        // A control plane's new Node has its role and taints only after a join.
        if published.is_ok() && (enrols || !spec.control_plane) {
            progress.node_uid.clone_from(&node.metadata.uid);
        }
    }
    // After a restart, what was observed before it is out of date, and the daemon looks again.
    let is_current = intent.upkeep().is_some() && decision.change.is_none() && executed.is_ok();
    let standing: Vec<&Problem> = decision
        .problems
        .iter()
        .filter(|problem| is_current || problem.name == Reason::ActionProhibited)
        .collect();
    let mut told = Ok(());
    if !enrols {
        told = post_events(context, api, observed, state, &standing, &mut progress).await;
    }
    if let Some(node) = own
        && is_current
    {
        told =
            told.and(report::patch(api, node, observed, decision, intent.restart_policy()).await);
    }

    let forgets = is_current && observed.baseline.unsettled.is_none();
    let standing: BTreeSet<String> = standing.into_iter().map(digest).collect();
    let update = |state: &mut State| {
        state
            .outbox
            .retain(|notice| !progress.posted.contains(notice));
        state.reported.extend(progress.reported.iter().cloned());
        // A problem that has gone is forgotten, so that it is reported again if it returns.
        state
            .reported
            .retain(|digest| !forgets || standing.contains(digest));
        state.node_uid = progress.node_uid.clone().or(state.node_uid.take());
    };
    let mut updated = state.clone();
    update(&mut updated);
    if updated != *state {
        let _lock = match lock {
            Some(lock) => lock,
            None => Lock::acquire(&context.root).await?,
        };
        let mut latest = Membership::load(&context.root)?.joined()?;
        update(&mut latest);
        latest.save(&context.root)?;
    }
    told.and(published)
}

/// The state comes last: once it is there the daemon acts, and a repeat finds nothing to do.
async fn complete_adoption(
    context: &Context<'_, impl System>,
    observed: &Observed,
    decision: &Decision,
    state: &State,
) -> Result<Published> {
    let mut published = Published::default();
    if let Some(snapshot) = observed.cluster.clone().transpose()?
        && let Some(node) = &snapshot.node
    {
        let spec = &state.require_applied()?.spec;
        let mark = async || {
            marks::patch(
                &snapshot.api,
                node,
                spec,
                &state.base,
                &decision.marks,
                true,
            )
            .await
        };
        published = retry_if_busy(mark).await?;
    }
    state.begin(&context.root).map(|()| published)
}

/// Posts the queued Events, and one for each standing problem that has had none.
async fn post_events(
    context: &Context<'_, impl System>,
    api: &Api,
    observed: &Observed,
    state: &State,
    standing: &[&Problem],
    progress: &mut Progress,
) -> Result<()> {
    let (name, left) = (&observed.comparer.name, &context.events_left);
    for notice in state.outbox.iter().take(left.get() as usize) {
        retry_if_busy(async || events::post(api, name, notice, notice.time).await).await?;
        left.set(left.get().saturating_sub(1));
        progress.posted.push(notice.clone());
    }
    // While a full disk keeps the state from noting a report, this stays the same, and so does the Event.
    let last_saved = disk::modified(context.root.of(paths::STATE_FILE))
        .and_then(|time| time.try_into().ok())
        .unwrap_or_default();
    for problem in standing
        .iter()
        .filter(|problem| !state.reported.contains(&digest(problem)))
    {
        if left.get() <= if problem.blocks() { 0 } else { KEPT_FOR_ERRORS } {
            break;
        }
        let notice = Notice::new(observed.now, problem.name, problem.with_fix());
        match observed
            .prohibited
            .as_ref()
            .and_then(|jump| jump.object.as_ref())
        {
            Some(object) if problem.name == Reason::ActionProhibited => {
                events::post_for_all(api, name, object, &notice).await?
            }
            _ => events::post(api, name, &notice, last_saved).await?,
        }
        left.set(left.get() - 1);
        progress.reported.insert(digest(problem));
    }
    Ok(())
}

fn digest(problem: &Problem) -> String {
    format!(
        "{:.16}",
        sha256(format!("{} {}", problem.name, problem.message).as_bytes())
    )
}
