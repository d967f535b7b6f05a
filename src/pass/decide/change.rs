//! The change that a restart makes, and how it is undone.

use std::collections::BTreeSet;
use std::path::Path;

use super::{harm, version};
use crate::bootstrap::serving::{Key, Renewal};
use crate::error::Warnings;
use crate::model::effective::Effective;
use crate::model::spec::Base;
use crate::model::{class, paths};
use crate::pass::disk_image::DiskImage;
use crate::pass::probe::Wanted;
use crate::pass::{Eviction, Intent, Observed};
use crate::preflight::{self, server};
use crate::state::{Applied, PoolChange};

#[derive(Clone, Debug, PartialEq)]
pub struct Change {
    pub disk: DiskImage,
    pub serving: Option<Renewal>,
    /// What a rollback restores. With no config.yaml, it stops the kubelet.
    pub previous: DiskImage,
    pub previous_serving: Option<Renewal>,
    pub next: Applied,
    /// The cluster's `kubelet-config`, if the change takes that in.
    pub base: Option<Base>,
    /// The CPU and memory managers start afresh, and again after a rollback.
    pub clears_checkpoints: bool,
    pub drain: Option<Eviction>,
    /// If it starts another kubelet, the drop-in that brings back the last proved one.
    pub way_back: Option<String>,
    pub tolerance: Tolerance,
    /// If it is for a change of the pool's, what the state records of that.
    pub pool_change: Option<PoolChange>,
    /// Names the change in the record of a rollback.
    pub digest: String,
    pub old: Effective,
    pub new: Effective,
}

/// What the proof does not hold against the change.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tolerance {
    /// The IDs of the pods whose predicted loss an admin has waived.
    pub lost_pods: BTreeSet<String>,
    /// The change needs a drain, so the pods that stay through one may start again.
    pub restarts: bool,
    pub loss_of_server: bool,
}

impl Change {
    pub(super) fn to(
        observed: &Observed,
        intent: &Intent,
        wanted: &Wanted,
        present: &DiskImage,
        warnings: &mut Warnings,
    ) -> Self {
        let comparer = &observed.facts.comparer;
        let state = &observed.draft.state;
        let mut disk = present.clone();
        disk.files = comparer.keeping_text(&present.files, &wanted.files);
        if let Some(registration) = intent.registration() {
            disk.others.extend(registration.cluster_files.clone());
        }
        if let Some(text) = observed.kubelet().missing_drop_in.clone() {
            disk.set_other(Path::new(paths::DROP_IN), Some(text));
        }
        if observed.starts_another_kubelet() {
            disk.set_other(Path::new(paths::KEPT_DROP_IN), None);
        }
        let mut previous = DiskImage {
            files: observed.files_in_use(),
            others: present.others.clone(),
        };
        // Only a first join still has a journal here: that of an earlier attempt.
        if let Some(attempt) = state.attempt() {
            previous.others = present.without_writes_of(attempt).others;
            previous.files = previous.files.or(&attempt.previous);
        }
        let old = observed.effective(&previous.files);
        let new = wanted.effective.clone();

        let moves = state.is_joined() && old.node_ips() != new.node_ips();
        let moves_to = if moves { new.node_ips() } else { Vec::new() };
        let first = observed.serving.first(&new).filter(|_| !state.is_joined());
        let serving = first.or(observed.serving.renewal(&new, &moves_to, warnings));
        let has_to_move_back = moves && !old.node_ips().is_empty();
        let previous_serving =
            serving
                .clone()
                .filter(|_| has_to_move_back)
                .map(|renewal| Renewal {
                    key: Key::Kept,
                    addresses: old.node_ips(),
                    ..renewal
                });
        let losses = harm::losses_after_any_drain(observed, intent, wanted);
        Self {
            next: Applied {
                spec: wanted.spec.clone(),
                files: disk.files.clone(),
                kubelet: Some(comparer.kubelet.clone()),
            },
            base: Some(wanted.base.clone()).filter(|base| *base != state.base),
            clears_checkpoints: intent.is_drained()
                || state.stale_checkpoints
                || class::spoils_checkpoints(&observed.settings_in_use(), &new),
            drain: harm::drain(observed, intent, wanted),
            way_back: version::way_back(observed),
            tolerance: Tolerance {
                lost_pods: losses.into_iter().flat_map(|loss| loss.pods).collect(),
                restarts: intent.is_drained()
                    || !harm::needing_a_drain(observed, wanted).is_empty(),
                loss_of_server: intent.is_attended()
                    && preflight::is_ignored(server::CHECK, intent.waived()),
            },
            pool_change: observed.draft.pool.restart_record(&observed.facts),
            digest: comparer.digest(&wanted.files),
            disk,
            serving,
            previous,
            previous_serving,
            old,
            new,
        }
    }
}
