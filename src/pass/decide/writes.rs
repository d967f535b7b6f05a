//! The writes that need no restart.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::api::Reason;
use crate::bootstrap::serving::Renewal;
use crate::config::DriftPolicy;
use crate::error::Warnings;
use crate::model::effective::Effective;
use crate::model::spec::{Files, KubeletFile, NodeSpec};
use crate::model::{class, paths};
use crate::pass::disk_image::DiskImage;
use crate::pass::probe::Wanted;
use crate::pass::{Intent, Observed};
use crate::preflight::drain;
use crate::state::{Applied, State};

#[derive(Clone, Debug, PartialEq)]
pub struct Writes {
    pub state: State,
    pub disk: DiskImage,
    pub serving: Option<Renewal>,
    /// Checkpoints, and what an interrupted change has left. `None` removes the file.
    pub leftovers: BTreeMap<PathBuf, Option<String>>,
    /// systemd has yet to load the drop-in of a kept kubelet.
    pub reloads: bool,
}

impl Writes {
    /// What recovery has decided, and no more.
    pub(super) fn of(observed: &Observed) -> Self {
        let Observed { facts, draft, .. } = observed;
        let needs_reload = observed
            .kubelet()
            .unit()
            .is_some_and(|unit| unit.needs_reload);
        let mut writes = Self {
            state: draft.state.clone(),
            disk: draft.disk.clone(),
            serving: None,
            leftovers: draft.checkpoints.clone(),
            reloads: draft.disk.keeps_a_kubelet()
                && (needs_reload || !facts.disk.keeps_a_kubelet()),
        };
        if let Some(attempt) = facts.stored.attempt() {
            let settings =
                [&attempt.previous, &attempt.next.files].map(|it| observed.effective(it));
            let canaries = settings.iter().filter_map(Effective::canary_manifest);
            writes.leftovers.extend(canaries.map(|path| (path, None)));
        }
        writes.state.kubelet_binary = observed.facts.host.kubelet_binary.clone();
        writes.disk.remember_cluster_files(&mut writes.state);
        writes.note_masked(observed);
        writes
    }

    /// The kubelet's files that stay edited or missing.
    pub fn drift(&self, observed: &Observed) -> Vec<KubeletFile> {
        let comparer = &observed.facts.comparer;
        let has_drifted = |file: &KubeletFile| {
            let applied = self.state.applied();
            applied.is_some_and(|applied| !comparer.same(*file, &self.disk.files, &applied.files))
        };
        KubeletFile::ALL.into_iter().filter(has_drifted).collect()
    }

    /// Puts back what is missing, unless the node has been taken apart on purpose.
    pub(super) fn with_missing_files(mut self, observed: &Observed) -> Self {
        self.restore_cluster_files(observed);
        if let Some(applied) = self.state.applied()
            && (observed.facts.credential.is_ok() || self.disk.other(paths::KUBECONFIG).is_some())
        {
            self.disk.files = self.disk.files.or(&applied.files);
        }
        self
    }

    /// Applies a configuration that a running kubelet need not know about.
    pub(super) fn with_all_of(mut self, observed: &Observed, wanted: &Wanted) -> Self {
        self.state.base = wanted.base.clone();
        self.disk.files = observed
            .facts
            .comparer
            .keeping_text(&self.disk.files, &wanted.files);
        self.set_applied(observed, wanted.spec.clone(), self.disk.files.clone());
        self
    }

    /// What can be put right only while no kubelet runs.
    pub(super) fn before_a_start(mut self, observed: &Observed, warnings: &mut Warnings) -> Self {
        let settings = observed.effective(&self.disk.files);
        self.serving = observed.serving.renewal(&settings, &[], warnings);
        if std::mem::take(&mut self.state.stale_checkpoints) {
            self.leftovers
                .extend(settings.checkpoints().map(|path| (path, None)));
        }
        self
    }

    /// Restores lost files, undoes edits if the policy says so, and takes what needs no restart.
    pub(super) fn with_live_settings(
        mut self,
        observed: &Observed,
        intent: &Intent,
        acceptable: Option<&Wanted>,
    ) -> Self {
        let comparer = &observed.facts.comparer;
        let draft = &observed.draft;
        self.forget_a_rollback_that_is_not_wanted(observed);
        let Some(applied) = draft.state.applied().filter(|_| !draft.awaits_upgrade) else {
            return self;
        };
        let is_settled = observed.facts.unsettled.is_none();
        if is_settled && observed.kubelet().is_active() {
            self.restore_cluster_files(observed);
        }
        let may_repair = is_settled && self.disk.other(paths::KUBECONFIG).is_some();
        let (spec, mut files) = live_part(observed, applied, acceptable);
        let target = comparer.keeping_text(&draft.disk.files, &files);
        for file in KubeletFile::ALL {
            if !comparer.same(file, &draft.disk.files, &applied.files) {
                let (reason, fate) = match draft.disk.files.get(file) {
                    None if may_repair => (Reason::Restored, "missing"),
                    Some(_) if may_repair && may_undo_edits(observed, intent, applied) => {
                        (Reason::DriftRepaired, "edited by someone else")
                    }
                    _ => continue,
                };
                let message = format!("{} was {fate}, and has been restored", file.path());
                self.state.announce(observed.facts.now, reason, message);
                let mut read = applied.files.clone();
                read.set(file, draft.read.get(file));
                if comparer.needs_restart(&read, &applied.files) {
                    self.state.stale_invocation = observed.kubelet().invocation();
                }
            }
            self.disk.files.set(file, target.get(file));
            files.set(file, target.get(file));
        }
        self.set_applied(observed, spec, files);
        self
    }

    /// Whoever asks for that change again later means it. Without the Node, a pool's part in what
    /// is wanted is not known.
    fn forget_a_rollback_that_is_not_wanted(&mut self, observed: &Observed) {
        if let (Ok(wanted), Some(rollback)) = (&observed.wanted, &mut self.state.last_rollback)
            && observed.facts.node().is_some()
        {
            let digest = observed.facts.comparer.digest(&wanted.files);
            rollback.change = rollback.is_of(&digest).then_some(digest);
        }
    }

    /// Without its client certificate, the node has no use for these.
    fn restore_cluster_files(&mut self, observed: &Observed) {
        let (Some(copies), Ok(_)) = (self.state.cluster_files.clone(), &observed.facts.credential)
        else {
            return;
        };
        let ca_path = self.state.cluster.ca_cert_path.clone();
        for (path, copy) in [
            (Path::new(paths::KUBECONFIG), copies.kubeconfig),
            (&ca_path, copies.ca),
        ] {
            if self.disk.other(path).is_none() && copy.is_some() {
                self.disk.set_other(path, copy);
                let message = format!("{} was missing, and has been restored", path.display());
                self.state
                    .announce(observed.facts.now, Reason::Restored, message);
            }
        }
    }

    fn set_applied(&mut self, observed: &Observed, spec: NodeSpec, files: Files) {
        let next = Applied {
            spec,
            // A file that is only spelt differently is no reason to write the state.
            files: observed
                .facts
                .comparer
                .keeping_text(&self.state.files(), &files),
            kubelet: self.state.proved().and_then(|it| it.kubelet.clone()),
        };
        if Some(&next) != self.state.proved() {
            self.state.set_applied(observed.facts.now, next);
            self.note_masked(observed);
        }
    }

    fn note_masked(&mut self, observed: &Observed) {
        if let (Some(invocation), Some(applied)) =
            (observed.kubelet().invocation(), self.state.proved())
        {
            let (_, masked) = observed.facts.comparer.open_and_masked(&applied.files);
            self.state.note_masked(&invocation, masked);
        }
    }
}

/// An edit that the kubelet runs on may be one that only a drain, or an admin, can undo.
fn may_undo_edits(observed: &Observed, intent: &Intent, applied: &Applied) -> bool {
    let in_use = observed.settings_in_use();
    let restored = observed.effective(&applied.files);
    intent.policies().and_then(|agent| agent.drift) == Some(DriftPolicy::Repair)
        && class::needing_a_drain(&in_use, &restored).is_empty()
        && drain::change_of_identity(&in_use, &restored).is_none()
}

/// The applied settings, with as much of the wanted ones as a running kubelet need not know about.
fn live_part(
    observed: &Observed,
    applied: &Applied,
    acceptable: Option<&Wanted>,
) -> (NodeSpec, Files) {
    let comparer = &observed.facts.comparer;
    let mut spec = applied.spec.clone();
    match (acceptable, &observed.wanted) {
        (Some(wanted), _) if !comparer.needs_restart(&applied.files, &wanted.files) => {
            (wanted.spec.clone(), wanted.files.clone())
        }
        (_, Ok(wanted)) if wanted.spec.control_plane == spec.control_plane => {
            spec.labels.clone_from(&wanted.spec.labels);
            spec.annotations.clone_from(&wanted.spec.annotations);
            spec.taints.clone_from(&wanted.spec.taints);
            spec.pool.name.clone_from(&wanted.spec.pool.name);
            spec.pool.taints.clone_from(&wanted.spec.pool.taints);
            (
                spec,
                comparer.with_registration_flags(&applied.files, &wanted.files),
            )
        }
        _ => (spec, applied.files.clone()),
    }
}
