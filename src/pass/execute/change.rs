//! A change that needs a restart, and its undoing.

use std::path::Path;

use super::evidence::Gaps;
use super::prove::{Disproof, Proof};
use super::{prepare, warn_of, write};
use crate::api::Reason;
use crate::error::{Error, Kind, Result};
use crate::host::Context;
use crate::host::kubelet::{Kubelet, Wiring};
use crate::host::system::System;
use crate::host::systemd::{Action, Unit};
use crate::model::{envfile, join, paths};
use crate::pass::Pass;
use crate::pass::decide::Change;
use crate::pass::disk_image::DiskImage;
use crate::pass::publish::tell_the_pool_of_a_failure;
use crate::state::{self, Attempt, Journal, State};

/// `meanwhile` runs while the new kubelet is watched. Returns what went unproved, and its result.
pub async fn make<T>(
    context: &Context<'_, impl System>,
    pass: &Pass,
    change: &Change,
    state: &mut State,
    meanwhile: impl Future<Output = T>,
) -> Result<(Gaps, T)> {
    let Context { root, system } = context;
    let kubelet = pass.observed.kubelet();
    write::prepare(root, pass, &pass.plan.writes().disk, &change.disk)?;
    if kubelet.unit().is_some_and(|unit| unit.needs_reload) && !pass.plan.writes().reloads {
        reload(*system, kubelet).await?;
    }
    let present = &Box::pin(prepare::kubelet_and_pods(context, pass, change, state)).await?;
    let attempt = Attempt {
        previous: change.previous.files.clone(),
        next: change.next.clone(),
        others: change.previous.journal_of_others(&change.disk),
        invocation: kubelet.invocation(),
        base: change.base.clone(),
        drained: change.clears_checkpoints,
        way_back: prepare::way_back(root, change)?,
        pool_change: change.pool_change.clone(),
    };
    state.journal = Some(Journal::Restart(attempt));
    state.save(root)?;
    let proof = Proof::begin(context, pass, change).await;
    if let Err(error) = put_in_place(context, kubelet, present, change).await {
        // If this fails too the journal stays, and the next run takes it from there.
        drop(
            restore(context, change, state)
                .await
                .and_then(|()| close_journal(context, state)),
        );
        return Err(error);
    }

    tracing::info!("starting the kubelet");
    let (proved, result) = match proof.of_a_restart(meanwhile).await {
        Ok(proved) => proved,
        Err(Disproof::Harm(cause)) => {
            let tell = async {
                if change.pool_change.is_some() {
                    warn_of(tell_the_pool_of_a_failure(pass, &cause).await);
                }
            };
            let undo = roll_back(context, &proof, change, state, &cause);
            return Err(tokio::join!(biased; undo, Box::pin(tell)).0);
        }
        Err(Disproof::Stopped) => return Err(stand_down(context, change, state).await),
    };
    if state.is_joined() {
        let changed = present.changed_files(&change.disk);
        let files = join(changed.iter().map(|file| file.path()), " and ");
        let what = if files.is_empty() {
            "its files".to_owned()
        } else {
            format!("the new {files}")
        };
        let version = &pass.observed.facts.comparer.kubelet;
        let message = format!("restarted the kubelet, {version}, which is healthy with {what}");
        state.announce(system.now(), Reason::Applied, message);
    }
    if !proved.gaps.unproved.is_empty() {
        tracing::warn!(
            "the change stands, but these are not proved: {}",
            proved.gaps.unproved.join("; ")
        );
    }
    state.set_applied(system.now(), change.next.clone());
    if let Some(base) = &change.base {
        state.base = base.clone();
    }
    let (_, masked) = pass
        .observed
        .facts
        .comparer
        .open_and_masked(&change.next.files);
    state.note_masked(&proved.invocation, masked);
    state.proved_invocation = Some(proved.invocation);
    state.note_pool_change(change.pool_change.as_ref(), None);
    state.stale_checkpoints = false;
    state.interruptions = None;
    state.fallback = None;
    if let Some(rollback) = state
        .last_rollback
        .as_mut()
        .filter(|it| it.is_of(&change.digest))
    {
        rollback.change = None;
    }
    DiskImage::read(root, state)?.remember_cluster_files(state);
    close_journal(context, state)?;
    Ok((proved.gaps, result))
}

async fn put_in_place(
    context: &Context<'_, impl System>,
    kubelet: &Kubelet,
    present: &DiskImage,
    change: &Change,
) -> Result<()> {
    let system = context.system;
    if let Some(renewal) = &change.serving {
        renewal.write(&context.root, &change.next.spec.name)?;
    }
    write::replace(&context.root, present, &change.disk)?;
    clear_checkpoints(context, change)?;
    if kubelet.wiring == Wiring::NeedsDropIn || present.has_another_unit_than(&change.disk) {
        system.control(Action::Reload).await?;
    }
    if kubelet.wiring == Wiring::NeedsDropIn
        && system.host().await.kubelet.wiring != Wiring::ReadsEnvFile
    {
        let problem = format!(
            "another drop-in overrides the ExecStart= of {}",
            paths::DROP_IN
        );
        return Err(Error::other(problem).fix(format!(
            "see `systemctl cat kubelet`, and add ${} to that command",
            envfile::VARIABLE
        )));
    }
    Ok(())
}

/// The checks went by nodereg's own reading of the unit's files, and systemd must agree with it.
async fn reload(system: &impl System, checked: &Kubelet) -> Result<()> {
    system.control(Action::Reload).await?;
    let service = |unit: &Unit| unit.service.clone();
    if system.unit().await?.as_ref().map(service) == checked.unit().map(service) {
        return Ok(());
    }
    Err(Error::check(
        "the kubelet's unit is now loaded, and is not as it was checked, so the kubelet is not restarted",
    )
    .fix("see `systemctl cat kubelet`, then run this again"))
}

/// The kubelet need not be stopped for this, because it writes them only as pods come and go.
fn clear_checkpoints(context: &Context<'_, impl System>, change: &Change) -> Result<()> {
    let mut paths = change
        .new
        .checkpoints()
        .into_iter()
        .filter(|_| change.clears_checkpoints);
    paths.try_for_each(|path| write::remove(&context.root, &path))
}

async fn roll_back(
    context: &Context<'_, impl System>,
    proof: &Proof<'_, impl System>,
    change: &Change,
    state: &mut State,
    cause: &str,
) -> Error {
    state.note_rollback(context.system.now(), &change.digest, cause);
    state.note_pool_change(change.pool_change.as_ref(), Some(cause));
    tracing::warn!("{cause}; rolling back");
    warn_of(context.root.remove(paths::RESERVE).map(drop));
    // The verdict comes first, or a crash would let the next pass finish the change.
    warn_of(state.save(&context.root));
    let undo = async {
        restore(context, change, state).await?;
        state.stale_checkpoints = false;
        if state.fallback.take().is_some() {
            state.set_files(change.previous.files.clone());
        }
        // A full disk is no reason to leave the kubelet on the harmful settings.
        warn_of(state.save(&context.root));
        let done = if change.previous.files.config.is_none() {
            context.system.control(Action::Stop).await?;
            "removed its new files and stopped it".to_owned()
        } else {
            match proof.of_a_rollback().await {
                Ok(()) if change.way_back.is_some() => {
                    format!(
                        "the last proved kubelet runs again, from {}, with its files and checkpoints",
                        paths::KEPT_KUBELET
                    )
                }
                Ok(()) => "restored the last good files and restarted it".to_owned(),
                Err(Disproof::Stopped) => {
                    "restored the last good files; someone has stopped the kubelet since".to_owned()
                }
                Err(Disproof::Harm(cause)) => format!(
                    "restored the last good files, but they fail as well, so the node is down: {cause}"
                ),
            }
        };
        close_journal(context, state).map(|()| done)
    };
    match undo.await {
        Err(error) => error.at(format!("{cause}; and the rollback failed")),
        Ok(done) => Error::new(Kind::RolledBack, format!("{cause}\n  rolled back: {done}"))
            .fix("correct the setting that it names, then run this again; its log is in `journalctl -u kubelet`"),
    }
}

async fn restore(context: &Context<'_, impl System>, change: &Change, state: &State) -> Result<()> {
    let present = DiskImage::read(&context.root, state)?;
    let mut previous = DiskImage {
        files: change
            .previous
            .files
            .clone()
            .with_other_lines_of(&present.files),
        others: present.others.clone(),
    };
    for path in change.previous.changed_others(&change.disk) {
        previous.set_other(path, change.previous.other(path).map(str::to_owned));
    }
    let way_back = state
        .attempt()
        .and_then(|attempt| attempt.way_back.as_ref());
    if let Some(way_back) = way_back {
        previous.set_other(
            Path::new(paths::KEPT_DROP_IN),
            Some(way_back.drop_in.clone()),
        );
    }
    write::replace(&context.root, &present, &previous)?;
    if present.has_another_unit_than(&previous) {
        context.system.control(Action::Reload).await?;
    }
    // These come after the reload, so that no start of the new kubelet can write them again.
    if let Some(way_back) = way_back {
        warn_of(write::set_all(&context.root, &way_back.checkpoints));
    }
    if let Some(renewal) = &change.previous_serving {
        warn_of(renewal.write(&context.root, &change.next.spec.name));
    }
    clear_checkpoints(context, change)
}

/// Someone has stopped the kubelet, or reset the node. That says nothing about the change, and the
/// kubelet stays as they left it.
async fn stand_down(
    context: &Context<'_, impl System>,
    change: &Change,
    state: &mut State,
) -> Error {
    let root = &context.root;
    if !state::is_member(root) {
        return Error::other(
            "the node was reset and its kubelet stopped while the change was being proved",
        );
    }
    state.stale_checkpoints |= change.clears_checkpoints;
    let undone = restore(context, change, state).await;
    match undone.and_then(|()| close_journal(context, state)) {
        Err(error) => error,
        Ok(()) => Error::other(
            "someone stopped the kubelet before the change was proved, so it is undone",
        )
        .fix("run this again when the kubelet may run"),
    }
}

fn close_journal(context: &Context<'_, impl System>, state: &mut State) -> Result<()> {
    state.journal = None;
    state.save(&context.root)
}
