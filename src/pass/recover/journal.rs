//! Finishes or undoes a change that was interrupted.

use super::{Asking, Question, Recovery, running};
use crate::api::Reason;
use crate::model::spec::{Files, KubeletFile};
use crate::state::{Attempt, Interruptions, Journal};

/// A change that is cut short this often may itself be the cause, and counts as rolled back.
const MAX_INTERRUPTIONS: u32 = 3;

impl Recovery<'_> {
    /// This never restarts the kubelet: one that is dying on the new files comes back by itself on
    /// the old ones.
    pub(super) fn close_journal(&mut self) -> Asking<()> {
        match self.draft.state.journal.take() {
            None => {}
            Some(Journal::Writes { disk, next }) => self.finish_writes(&disk, &next.files),
            Some(Journal::Restart(attempt)) if self.runs_well_on(&attempt)? => self.finish(attempt),
            Some(Journal::Restart(attempt)) => self.undo(&attempt),
        }
        Ok(())
    }

    /// What was written without a restart needs no proof, and stays.
    fn finish_writes(&mut self, target: &Files, next: &Files) {
        let disk = &mut self.draft.disk.files;
        let mut applied = self.draft.state.files();
        for file in KubeletFile::ALL {
            if target.get(file).is_some() && disk.get(file) != next.get(file) {
                disk.set(file, target.get(file));
            }
            if disk.get(file) == next.get(file) {
                applied.set(file, next.get(file));
            }
        }
        self.draft.state.set_files(applied);
    }

    /// A start that is underway has a new invocation too, and no kubelet yet.
    fn has_restarted(&self, attempt: &Attempt) -> bool {
        attempt.invocation != self.facts.host.kubelet.invocation()
            && !self.intent.start_is_underway()
    }

    fn runs_well_on(&self, attempt: &Attempt) -> Asking<bool> {
        let facts = self.facts;
        let files = &attempt.next.files;
        let mut others = attempt.others.iter();
        let has_started_on_them = self.has_restarted(attempt)
            && facts
                .stored
                .rollback_of(&facts.comparer.digest(files))
                .is_none()
            && facts.disk.files == *files
            && !(attempt.way_back.is_some() && facts.disk.keeps_a_kubelet())
            && others.all(|other| facts.disk.other(&other.path) == Some(&other.next))
            && running::read_at_start(facts, &attempt.previous) == *files;
        match facts.host.kubelet.process() {
            Some(process) if has_started_on_them => {
                let healthz = facts.host.kubelet.effective(files).healthz();
                let question = Question::StaysHealthy(process.clone(), healthz);
                self.replies.stays_healthy.ok_or(question.into())
            }
            _ => Ok(false),
        }
    }

    fn finish(&mut self, attempt: Attempt) {
        self.draft
            .log
            .push("finishing a change that was interrupted: the kubelet is healthy on it, but its pods were not watched".to_owned());
        let state = &mut self.draft.state;
        state.note_pool_change(attempt.pool_change.as_ref(), None);
        state.set_applied(self.facts.now, attempt.next);
        state.stale_checkpoints = false;
        state.interruptions = None;
        state.proved_invocation = self.facts.host.kubelet.invocation();
        if let Some(base) = attempt.base {
            state.base = base;
        }
    }

    fn undo(&mut self, attempt: &Attempt) {
        let facts = self.facts;
        let invocation = facts.host.kubelet.invocation();
        let has_restarted = self.has_restarted(attempt);
        let draft = &mut self.draft;
        draft
            .log
            .push("undoing a change that was interrupted".to_owned());
        draft.disk = draft.disk.without_writes_of(attempt);
        draft.disk.files = draft.disk.files.or(&attempt.previous);

        let state = &mut draft.state;
        if attempt.invocation != invocation {
            state.stale_checkpoints |= attempt.drained;
            if let Some(way_back) = &attempt.way_back {
                draft.checkpoints = way_back.checkpoints.clone();
            }
        }
        if attempt.way_back.is_some() && state.fallback.take().is_some() {
            state.set_files(attempt.previous.clone());
        }
        if has_restarted {
            state.stale_invocation = invocation;
        }
        let change = facts.comparer.digest(&attempt.next.files);
        let earlier = state.interruptions.take().filter(|it| it.change == change);
        let count = earlier.map_or(1, |earlier| earlier.count.saturating_add(1));
        if count >= MAX_INTERRUPTIONS {
            let reason = format!("it was interrupted {count} times before it was proved");
            state.note_rollback(facts.now, &change, &reason);
            state.note_pool_change(attempt.pool_change.as_ref(), Some(&reason));
        } else {
            let message = "a change was interrupted before it was proved, and has been undone";
            state.announce(facts.now, Reason::RolledBack, message);
        }
        state.interruptions = Some(Interruptions { change, count });
    }
}
