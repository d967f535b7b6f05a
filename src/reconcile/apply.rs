//! `nodereg apply`: the pass alone, on a joined node.

use super::change::{carry_out, checked_change, may_restart};
use super::review::Review;
use super::settle::Mode;
use super::view::{self, View};
use super::{Outcome, diagnosis, report};
use crate::cluster::retry_if_busy;
use crate::config::{Input, SavedJoin};
use crate::error::Result;
use crate::host;
use crate::host::lock::Lock;
use crate::host::state::Membership;
use crate::model::profile::Prohibited;
use crate::node::marks::{Claim, Marks};
use crate::preflight::{Finding, Level};

#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub dry_run: bool,
    /// Do not ask the cluster, even whether the Node exists.
    pub offline: bool,
}

/// `show` is given the diff before anything is written.
pub async fn apply(
    input: &Input,
    options: Options,
    show: impl FnOnce(&str) -> Result<()>,
) -> Result<Outcome> {
    host::require_root()?;
    Membership::load()?.joined()?;
    let lock = if options.dry_run {
        None
    } else {
        Some(Lock::acquire().await?)
    };
    let loaded = input.load(SavedJoin::Keep)?;
    loaded.warnings.log();
    if input.has_file() && loaded.to_save.is_some() {
        tracing::warn!(
            "--config is not saved: the next pass goes back to {}",
            input.directory.display()
        );
    }
    let config = &loaded.config;
    let state = Membership::load()?.joined()?;
    let view = if options.offline {
        None
    } else {
        Some(View::fetch(&state).await)
    };
    let mut review = Review::take(
        state,
        Ok(config),
        &view::published(view.as_ref()),
        if lock.is_some() {
            Mode::Settle
        } else {
            Mode::Look
        },
    )
    .await?;
    review.warnings.log();
    let prohibited = review
        .prohibited
        .as_ref()
        .map(|jump| Finding::of(Level::Warning, Prohibited::REASON, &jump.to_error()));
    // A jump in this node's own configuration is an error, but one that holds up nothing else.
    let own_jump = review
        .prohibited
        .as_ref()
        .filter(|jump| jump.object.is_none())
        .map(Prohibited::to_error);
    prohibited
        .iter()
        .filter(|_| own_jump.is_none())
        .for_each(|finding| tracing::warn!("{finding}"));
    let conclude = |outcome: Outcome| own_jump.map_or(Ok(outcome), Err);
    let change = checked_change(&review, config).await?;
    let mut outcome = Outcome {
        changed: !change.plan.is_empty(),
        node_name: review.spec().name.clone(),
        dry_run: options.dry_run,
        restarted: change.plan.restart,
        diff: change.plan.diff(),
    };
    show(&outcome.diff)?;
    if options.dry_run {
        let node = view.and_then(|view| {
            view.inspect_err(|error| tracing::warn!("{error}"))
                .ok()?
                .node
        });
        outcome.changed |= node.is_some_and(|node| {
            !Marks::plan(&node, &change.next.spec, &review.state.base, Claim::Nothing).is_empty()
        });
        return conclude(outcome);
    }
    if let Some(view) = view.as_ref().filter(|_| change.plan.restart) {
        may_restart(view)?;
    }
    let applied = carry_out(&mut review, change).await;
    drop(lock);

    let Some(view) = view else {
        return applied.and_then(|()| conclude(outcome));
    };
    let marked = match &view {
        Ok(view) => {
            retry_if_busy(async || {
                report::mark_and_post(view, &review, prohibited.as_slice()).await
            })
            .await
        }
        Err(error) => Err(error
            .clone()
            .at("the files are in place, but the Node's labels were not looked at")),
    };
    applied?;
    outcome.changed |= marked?;
    diagnosis::for_admins(&review, view.iter().find_map(|view| view.node.as_ref()))
        .iter()
        .for_each(|finding| tracing::warn!("{finding}"));
    conclude(outcome)
}
