//! `nodereg apply`: the pass alone, on a joined node.

use super::Outcome;
use super::report;
use super::review::{Mode, Review};
use super::view::{self, View};
use super::wanted;
use crate::apply::{self, Change, unit};
use crate::config::{Config, Input, SavedJoin};
use crate::error::{Error, Result};
use crate::host::lock::Lock;
use crate::host::state::Membership;
use crate::model::effective::RESOLV_CONF;
use crate::model::profile::Prohibited;
use crate::node::marks::{Claim, Marks};
use crate::preflight::{Finding, Level};
use crate::{disk, host, preflight};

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
    let lock = if options.dry_run { None } else { Some(Lock::acquire().await?) };
    let loaded = input.load(SavedJoin::Keep)?;
    loaded.warnings.log();
    if input.has_file() && loaded.to_save.is_some() {
        tracing::warn!("--config is not saved: the next pass goes back to {}", input.directory.display());
    }
    let config = &loaded.config;
    let state = Membership::load()?.joined()?;
    let view = if options.offline { None } else { Some(View::fetch(&state).await) };
    let mut review = Review::take(
        state,
        Ok(config),
        &view::published(view.as_ref()),
        if lock.is_some() { Mode::Settle } else { Mode::Look },
    )
    .await?;
    review.warnings.log();
    let prohibited = review
        .prohibited
        .as_ref()
        .map(|jump| Finding::of(Level::Warning, Prohibited::REASON, &jump.to_error()));
    // A jump in this node's own configuration is an error, but one that holds up nothing else.
    let own_jump = review.prohibited.as_ref().filter(|jump| jump.object.is_none()).map(Prohibited::to_error);
    prohibited.iter().filter(|_| own_jump.is_none()).for_each(|finding| tracing::warn!("{finding}"));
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
        let node = view.and_then(|view| view.inspect_err(|error| tracing::warn!("{error}")).ok()?.node);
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

    let Some(view) = view else { return applied.and_then(|()| conclude(outcome)) };
    let marked = match &view {
        Ok(view) => report::mark_and_post(view, &review, prohibited.as_slice()).await,
        Err(error) => {
            Err(error.clone().at("the files are in place, but the Node's labels were not looked at"))
        }
    };
    applied?;
    outcome.changed |= marked?;
    super::diagnosis::for_admins(&review, view.iter().find_map(|view| view.node.as_ref()))
        .iter()
        .for_each(|finding| tracing::warn!("{finding}"));
    conclude(outcome)
}

/// The wanted change, unless it is known to fail. Health would not show a missing resolver file.
pub async fn checked_change(review: &Review, config: &Config) -> Result<Change> {
    let wanted = review.admissible()?;
    let change = wanted.change(&review.state, &review.host, &review.observed, config);
    if change.plan.restart {
        let resolver = wanted.effective.text(RESOLV_CONF);
        let mut findings = preflight::refused_flags(&wanted::flag_errors(&review.host, &wanted.spec).await);
        findings.extend(preflight::unusable_resolver(&resolver, disk::read(&resolver)?.as_deref()));
        findings.extend(preflight::unusable_unit(&review.host.kubelet));
        // Without its runtime any kubelet exits, and the change would get the blame.
        let socket = &wanted.spec.cri_socket;
        let runtime = host::cri::probe(socket).await.err();
        findings.extend(runtime.map(|failure| {
            Finding::new(Level::Error, "CRI", format!("{socket}: {failure}"), "start the runtime")
        }));
        preflight::ignore(&mut findings, &config.join.registration.ignored_checks);
        preflight::verdict(&findings)?;
    }
    Ok(change)
}

/// A kubelet registers as it starts, which would bring back a Node that an admin has deleted.
pub fn may_restart(view: &Result<View>) -> Result<()> {
    match view {
        Ok(view @ View { node: Some(_), .. }) if view.is_taken() => {
            Err(Error::other("another machine has taken over the Node").fix("run `nodereg reset` here"))
        }
        Ok(View { node: Some(_), .. }) => Ok(()),
        Ok(_) => Err(Error::other(
            "the Node has been deleted, and a restart of the kubelet would register it again",
        )
        .fix("run `nodereg join` if that is what you want, or `nodereg reset` to leave")),
        Err(error) => Err(error
            .clone()
            .at("cannot tell whether the Node still exists, so the kubelet is not restarted")
            .fix(format!(
                "{}; or run `nodereg apply --offline`",
                error.fix.as_deref().unwrap_or("try again")
            ))),
    }
}

pub async fn carry_out(review: &mut Review, change: Change) -> Result<()> {
    if change.plan.restart {
        unit::prepare(&review.host.kubelet).await?;
    }
    let restarted = change.plan.restart;
    let applied = apply::apply(&mut review.state, change, async { Ok(()) }).await;
    review.observed = host::kubelet::read_files()?;
    if restarted {
        review.host.kubelet.unit = host::systemd::Unit::observe().await?;
    }
    applied
}
