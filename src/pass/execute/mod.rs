//! Carries out a decision: journal, write, restart, prove, and undo. No other code writes the
//! kubelet's files or restarts it.

mod change;
mod prove;
mod registration;
mod write;

use std::path::Path;

use k8s_openapi::api::core::v1::Node;

use super::disk_image::DiskImage;
use super::{Caller, Context, Decision, Intent, Observed};
use crate::bootstrap::serving;
use crate::cluster::kubeconfig::Access;
use crate::cluster::pki::{CaBundle, holds_a_private_key};
use crate::disk;
use crate::error::Result;
use crate::host::system::System;
use crate::model::paths;
use crate::state::{Journal, State};

#[derive(Debug, Default)]
pub struct Executed {
    /// The Node, as a join has last seen it.
    pub node: Option<Node>,
    /// A join has created or marked the Node, or completed.
    pub registered: bool,
    pub unproved: Vec<String>,
}

pub async fn execute(
    context: &Context<'_, impl System>,
    intent: &Intent<'_>,
    observed: &Observed,
    decision: &Decision,
    state: &mut State,
) -> Result<Executed> {
    observed
        .baseline
        .news
        .iter()
        .chain(&observed.baseline.remedies)
        .for_each(|news| tracing::warn!("{news}"));
    if intent.is_guard() {
        for path in &decision.stale_checkpoints {
            if let Err(error) = write::remove_checkpoint(&context.root, path) {
                tracing::warn!("{error}");
            }
        }
        let settings = observed.effective(&decision.quiet.files);
        let cert_dir = context.root.of(settings.cert_dir());
        if let Err(error) =
            serving::follow_cipher_suites(&cert_dir, &observed.comparer.name, &settings)
        {
            tracing::warn!("{error}");
        }
        return write_for_the_guard(context, intent, observed, decision, state)
            .map(|()| Executed::default());
    }
    write_quietly(context, intent, observed, decision, state)?;
    let mut executed = Executed::default();
    if decision.refusal.is_some() || decision.veto.is_some() {
        return Ok(executed);
    }
    if let Some(joining) = intent.joining() {
        return registration::join(context, intent, joining, observed, decision, state).await;
    }
    if let Some(change) = &decision.change {
        (executed.unproved, ()) = change::make(
            context,
            intent,
            observed,
            &decision.quiet,
            change,
            state,
            async {},
        )
        .await?;
    }
    Ok(executed)
}

/// Makes the writes that need no restart. After a crash, the journal finishes them.
fn write_quietly(
    context: &Context<'_, impl System>,
    intent: &Intent<'_>,
    observed: &Observed,
    decision: &Decision,
    state: &mut State,
) -> Result<()> {
    let root = &context.root;
    remember_cluster_files(state, &decision.quiet);
    if matches!(intent.caller, Caller::Adopt) {
        // There is no state yet to hold a journal. After a crash, a repeat makes these writes again.
        return write::replace(root, &observed.disk, &decision.quiet);
    }
    if observed.disk != decision.quiet {
        write::prepare(
            root,
            observed,
            &observed.disk,
            &decision.quiet,
            intent.is_guard(),
        )?;
        let unfinished = state.journal.take();
        if let Some(next) = state.applied.clone() {
            // A file that the undoing of a change restores must stay in the journal until it is back.
            let is_undoing = observed
                .stored
                .journal
                .as_ref()
                .is_some_and(|journal| !journal.others.is_empty());
            if is_undoing {
                write::replace_others(root, &observed.disk, &decision.quiet)?;
            }
            state.journal = Some(Journal {
                previous: decision.quiet.files.clone(),
                next,
                restart: false,
                others: Vec::new(),
                invocation: None,
                digest: None,
                base: None,
                drained: false,
            });
        }
        state.save(root)?;
        write::replace(root, &observed.disk, &decision.quiet)?;
        state.journal = unfinished;
    }
    // The journal of a first join's change saves the state, and each write costs the join time.
    if state.joined || decision.change.is_none() {
        state.save(root)?;
    }
    if observed.baseline.guard_notes.is_some() {
        disk::remove(root.of(paths::GUARD_NOTES))?;
    }
    Ok(())
}

/// Whatever fails, such as a write of the state to a full disk, the kubelet needs files to start on.
fn write_for_the_guard(
    context: &Context<'_, impl System>,
    intent: &Intent<'_>,
    observed: &Observed,
    decision: &Decision,
    state: &mut State,
) -> Result<()> {
    if intent.keeps_state() {
        match write_quietly(context, intent, observed, decision, state) {
            Ok(()) => return Ok(()),
            Err(error) => tracing::warn!("{error}"),
        }
    }
    let notes = observed.baseline.remedies.join("\n");
    if !notes.is_empty()
        && let Err(error) = disk::write(context.root.of(paths::GUARD_NOTES), &notes, disk::PRIVATE)
    {
        tracing::warn!("{error}");
    }
    let mut target = decision.quiet.clone();
    if let Err(error) = write::back_up(&context.root, observed, &observed.disk, &target, true) {
        tracing::warn!("{error}");
        // Without a backup, kubeadm's file is the only record of the new base.
        if state.seen_upgrade != observed.stored.seen_upgrade {
            target.files.config.clone_from(&observed.disk.files.config);
        }
    }
    write::replace(&context.root, &observed.disk, &target)
}

/// Keeps copies to restore from, and the pin of every CA that the node has trusted.
fn remember_cluster_files(state: &mut State, disk: &DiskImage) {
    let mut copies = state.cluster_files.clone().unwrap_or_default();
    if let Some(text) = disk.other(paths::KUBECONFIG)
        && let Ok(access) = Access::parse(text, Path::new("/etc/kubernetes"))
    {
        copies.kubeconfig = if access.embeds_a_secret() {
            None
        } else {
            Some(text.to_owned())
        };
        for pin in access.ca().into_iter().flat_map(|ca| &ca.pins) {
            if !state.cluster.ca_pins.contains(pin) {
                state.cluster.ca_pins.push(pin.clone());
            }
        }
    }
    if let Some(text) = disk.other(&state.cluster.ca_cert_path)
        && CaBundle::parse(text).is_ok()
        && !holds_a_private_key(text)
    {
        copies.ca = Some(text.to_owned());
    }
    state.cluster_files = Some(copies);
}
