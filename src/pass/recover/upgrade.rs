//! Takes what `kubeadm upgrade node` wrote as the new base, under the node's own settings. It is a
//! change like any other: the kubelet is asked, the pods are held against it, and it can be undone.

use k8s_openapi::jiff::SignedDuration;

use super::running::{self, SUSTAINED};
use super::{Asking, Question, Recovery};
use crate::api::{Level, Reason};
use crate::error::Warnings;
use crate::model::spec::{Files, KubeletFile, NodeSpec};
use crate::model::{class, flag};
use crate::pass::Repair;
use crate::pass::observe::Facts;
use crate::preflight::drain;
use crate::remedy::have_same_security;
use crate::render;
use crate::state::Fallback;

/// An exit this soon after the first start on an upgrade's files is blamed on them.
const TRIAL: SignedDuration = SignedDuration::from_mins(2);

impl Recovery<'_> {
    pub(super) fn take_in_upgrade(&mut self) -> Asking<()> {
        let Facts {
            comparer,
            disk,
            host,
            now,
            ..
        } = self.facts;
        let (Some(upgrade), Some(spec)) = (&self.facts.upgrade, self.draft.state.spec().cloned())
        else {
            return Ok(());
        };
        // kubeadm's first write may have started this pass. Without the cluster, no pods are known.
        let is_early = self.facts.unsettled.is_some() || self.facts.cluster.is_missing();
        if is_early && self.intent.repair == Repair::ByPolicy {
            self.draft.awaits_upgrade = true;
            return Ok(());
        }
        // An upgrade that stopped after its backup must not lend its name to a later edit.
        if upgrade.config.is_some() || upgrade.is_over {
            self.draft.state.seen_upgrade = Some(upgrade.name.clone());
        }
        let Some(config) = &upgrade.config else {
            return Ok(());
        };
        let base = &mut self.draft.state.base;
        base.config = config.clone();
        if upgrade.rewritten.contains(&KubeletFile::Env) {
            let flags = disk.files.flags();
            let pause_image = flag::last(&flags, flag::PAUSE_IMAGE).map(Into::into);
            base.conventions.socket_in_flag &= flag::last(&flags, flag::RUNTIME_ENDPOINT).is_some();
            base.conventions.pause_image = base.conventions.pause_image.take().and(pause_image);
        }

        let old = self.draft.state.files();
        let new = comparer.keeping_text(&disk.files, &self.acceptable_files(spec.clone())?);
        if comparer.needs_restart(&old, &new) {
            let earlier = self.draft.state.fallback.take();
            self.draft.state.fallback = Some(Fallback {
                files: earlier.map_or(old.clone(), |earlier| earlier.files),
                tried: self.is_a_fair_trial(&spec)?.then_some(*now),
            });
        }
        let draft = &mut self.draft;
        for file in KubeletFile::ALL {
            if upgrade.rewritten.contains(&file) || comparer.same(file, &draft.disk.files, &old) {
                draft.disk.files.set(file, new.get(file));
            }
        }
        if host.kubelet.process().is_some() && comparer.needs_restart(&draft.read, &new) {
            draft.state.stale_invocation = host.kubelet.invocation();
        }
        draft.state.set_files(new);
        let message =
            "kubeadm has upgraded the kubelet's files; this node's own settings go on top of them";
        draft.log.push(message.to_owned());
        draft.state.announce(*now, Reason::Rebased, message);
        Ok(())
    }

    /// kubeadm 1.35 removes this flag in its last phase, which on a control plane is minutes after
    /// it has written config.yaml. The kubelet has no use for it.
    pub(super) fn follow_removal_of_pause_flag(&mut self) {
        let state = &mut self.draft.state;
        let applied = state.files();
        let mut flags = applied.flags();
        flags.retain(|flag| flag.name != flag::PAUSE_IMAGE);
        let stripped = applied.clone().with_flags(&flags);
        let is_on_disk = |files| {
            self.facts
                .comparer
                .same(KubeletFile::Env, &self.draft.disk.files, files)
        };
        if state.seen_upgrade.is_some() && !is_on_disk(&applied) && is_on_disk(&stripped) {
            state.base.conventions.pause_image = None;
            state.set_files(stripped);
        }
    }

    /// The node's files over the new base, or the old ones if the new would harm the kubelet or a pod.
    fn acceptable_files(&mut self, mut spec: NodeSpec) -> Asking<Files> {
        let base = &self.draft.state.base;
        let old = self.draft.state.files();
        render::drop_inapplicable_patches(&mut spec, base, &mut Warnings::default());
        let question = || Question::Render(Box::new(spec.clone()), base.clone());
        let new = self.replies.rendered.as_ref().ok_or_else(question)?;
        let harm = match &new.refusal {
            Some(refusal) if refusal.level == Level::Fatal => Some(refusal.message.clone()),
            _ => self.loss_between(&spec, &old, &new.files)?,
        };
        if let Some(harm) = harm
            && have_same_security(&old, &new.files)
        {
            let message = format!(
                "the last files that worked stay in place of those of `kubeadm upgrade`: {harm}"
            );
            self.draft
                .state
                .announce(self.facts.now, Reason::RolledBack, &message);
            self.draft.log.push(message);
            return Ok(old);
        }
        let rescued = self.replies.rescue(&new.files, &old)?;
        self.draft
            .remedies
            .extend([new.remedies.clone(), rescued.remedies].concat());
        Ok(rescued.files)
    }

    /// The first loss of a pod that a restart on the old files would not bring as well.
    fn loss_between(&self, spec: &NodeSpec, old: &Files, new: &Files) -> Asking<Option<String>> {
        if !self.facts.comparer.needs_restart(old, new) {
            return Ok(None);
        }
        let [old, new] = [old, new].map(|files| self.facts.host.kubelet.effective(files));
        let question = || Question::Load(spec.cri_socket.clone(), old.clone());
        let Some(load) = self.replies.load.as_ref().ok_or_else(question)?.given() else {
            return Ok(None);
        };
        let anyway = load.losses(&old, &old);
        let undrained = drain::loss(&class::needing_a_drain(&old, &new), &load.movable);
        let mut losses = load.losses(&old, &new).into_iter().chain(undrained);
        Ok(losses
            .find(|loss| !anyway.contains(loss))
            .map(|loss| loss.problem.message))
    }

    /// Whether the kubelet is about to start, and has its runtime. Without one, any kubelet exits.
    fn is_a_fair_trial(&self, spec: &NodeSpec) -> Asking<bool> {
        let question = || Question::Runtime(spec.cri_socket.clone());
        Ok(self.intent.start_is_underway() && self.replies.has_runtime.ok_or_else(question)?)
    }

    /// Forgets the files from before an upgrade once the new ones have worked, and goes back to
    /// them if the kubelet exits on the new ones.
    pub(super) fn end_trial_of_upgrade(&mut self) -> Asking<()> {
        let Facts { host, now, .. } = self.facts;
        let state = &self.draft.state;
        let (Some(Fallback { files, tried }), Some(spec)) = (state.fallback.clone(), state.spec())
        else {
            return Ok(());
        };
        let has_worked = if self.intent.start_is_underway() {
            tried.is_some_and(|tried| now.duration_since(tried).abs() > TRIAL)
        } else {
            host.kubelet
                .process()
                .is_some_and(|process| process.age > SUSTAINED)
                && !running::is_stale(self.facts, state)
                && !self.facts.starts_another_kubelet(&self.draft.disk)
        };
        let has_exited = host.kubelet.unit().is_some_and(|unit| unit.restarts > 0);
        self.draft.state.fallback = if has_worked {
            None
        } else if !self.intent.start_is_underway() {
            Some(Fallback { files, tried })
        } else if !self.is_a_fair_trial(spec)? {
            Some(Fallback { files, tried: None })
        } else if tried.is_some() && has_exited && have_same_security(&files, &state.files()) {
            self.fall_back_to(&files)?;
            None
        } else {
            Some(Fallback {
                files,
                tried: tried.or(Some(*now)),
            })
        };
        Ok(())
    }

    fn fall_back_to(&mut self, files: &Files) -> Asking<()> {
        let Facts { comparer, now, .. } = self.facts;
        let old = self.replies.rescue(files, files)?;
        let cause = self
            .replies
            .cause_of_exit
            .as_ref()
            .ok_or(Question::CauseOfExit)?;
        let reason = format!("the kubelet exited on the files of `kubeadm upgrade`: {cause}");
        let failed = self.draft.state.files();
        self.draft
            .state
            .note_rollback(*now, &comparer.digest(&failed), &reason);
        self.draft.log.push(format!(
            "{reason}; going back to the last files that worked"
        ));
        self.replace_applied(comparer.with_registration_flags(&old.files, &failed));
        Ok(())
    }
}
