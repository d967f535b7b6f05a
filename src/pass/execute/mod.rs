//! Carries out a plan: journal, write, restart, prove, and undo. No other code writes the
//! kubelet's files or restarts it.

mod canary;
mod change;
mod drain;
mod evidence;
mod prepare;
mod prove;
mod registration;
mod write;

use std::path::Path;

use k8s_openapi::api::core::v1::Node;

use super::{Pass, Plan, Record};
use crate::disk::{self, Root};
use crate::error::Result;
use crate::host::Context;
use crate::host::system::System;
use crate::host::systemd::Action;
use crate::model::paths;
use crate::state::{self, Journal, State};
use evidence::Gaps;

#[derive(Debug, Default)]
pub struct Executed {
    /// The Node, as a registration has last seen it.
    pub node: Option<Node>,
    /// A registration has created or marked the Node, or has completed the join.
    pub registered: bool,
    pub gaps: Gaps,
}

/// `state` starts as the plan's, and follows what happens.
pub async fn execute(
    context: &Context<'_, impl System>,
    pass: &Pass,
    state: &mut State,
) -> Result<Executed> {
    let executed = carry_out(context, pass, state).await;
    if pass.intent.record >= Record::State && state::is_member(&context.root) {
        warn_of(context.root.remove(paths::RESERVE).map(drop));
        if state.cordoned {
            warn_of(Box::pin(drain::lift_cordon(context, pass, state)).await);
        }
        // After a failure, a journal that needs the kept kubelet may still be on disk.
        if executed.is_ok() && !context.root.has(paths::KEPT_DROP_IN) {
            warn_of(write::remove(&context.root, Path::new(paths::KEPT_KUBELET)));
        }
    }
    executed
}

async fn carry_out(
    context: &Context<'_, impl System>,
    pass: &Pass,
    state: &mut State,
) -> Result<Executed> {
    let draft = &pass.observed.draft;
    for line in draft.log.iter().chain(&draft.remedies) {
        tracing::warn!("{line}");
    }
    make_writes(&context.root, pass)?;
    if pass.plan.writes().reloads {
        context.system.control(Action::Reload).await?;
    }
    let change = match &pass.plan {
        Plan::Refuse(..) | Plan::Hold(..) => return Ok(Executed::default()),
        Plan::Write(_) => None,
        Plan::Restart(_, change) => Some(change),
    };
    let mut executed = Executed::default();
    if let Some(registration) = pass.intent.registration() {
        executed = registration::complete(context, pass, registration, change, state).await?;
    } else if let Some(change) = change {
        (executed.gaps, ()) = change::make(context, pass, change, state, async {}).await?;
    }
    Ok(executed)
}

/// A kubelet that is starting needs its files whatever else fails, such as a write to a full disk.
fn make_writes(root: &Root, pass: &Pass) -> Result<()> {
    let writes = pass.plan.writes();
    if pass.observed.facts.stored.attempt().is_some() {
        warn_of(root.remove(paths::RESERVE).map(drop));
    }
    warn_of(write::set_all(root, &writes.leftovers));
    if let Some(renewal) = &writes.serving {
        warn_of(renewal.write(root, &pass.observed.facts.comparer.name));
    }
    if pass.intent.record >= Record::State {
        match write_with_journal(root, pass) {
            Err(error) if pass.intent.start_is_underway() => tracing::warn!("{error}"),
            written => return written,
        }
    }
    write_without_journal(root, pass)
}

fn write_with_journal(root: &Root, pass: &Pass) -> Result<()> {
    let facts = &pass.observed.facts;
    let writes = pass.plan.writes();
    if facts.disk != writes.disk {
        write::prepare(root, pass, &facts.disk, &writes.disk)?;
        // The journal of an undone change is the only record of these files until they are back.
        if facts
            .stored
            .attempt()
            .is_some_and(|it| !it.others.is_empty() || it.way_back.is_some())
        {
            write::replace_others(root, &facts.disk, &writes.disk)?;
        }
        let mut state = writes.state.clone();
        if let Some(next) = state.applied().cloned() {
            let disk = writes.disk.files.clone();
            state.journal = Some(Journal::Writes { disk, next });
            state.save(root)?;
        }
        write::replace(root, &facts.disk, &writes.disk)?;
    }
    // The journal of a first join's restart saves the state, and each write costs the join time.
    if writes.state.is_joined() || !matches!(pass.plan, Plan::Restart(..)) {
        writes.state.save(root)?;
    }
    if facts.guard_notes.is_some() {
        root.remove(paths::GUARD_NOTES)?;
    }
    Ok(())
}

fn write_without_journal(root: &Root, pass: &Pass) -> Result<()> {
    let facts = &pass.observed.facts;
    let writes = pass.plan.writes();
    let notes = pass.observed.draft.remedies.join("\n");
    if !notes.is_empty() {
        warn_of(root.write(paths::GUARD_NOTES, &notes, disk::PRIVATE));
    }
    let mut target = writes.disk.clone();
    if let Err(error) = write::back_up(root, pass, &facts.disk, &target) {
        tracing::warn!("{error}");
        // Without a backup, kubeadm's file is the only record of the new base.
        if writes.state.seen_upgrade != facts.stored.seen_upgrade {
            target.files.config.clone_from(&facts.disk.files.config);
        }
    }
    write::replace(root, &facts.disk, &target)
}

fn warn_of(step: Result<()>) {
    if let Err(error) = step {
        tracing::warn!("{error}");
    }
}
