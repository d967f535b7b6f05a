//! Which files the running kubelet has read. They need not be those on disk.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::model::spec::Files;
use crate::pass::observe::Facts;
use crate::state::State;

/// How long one process must be healthy before its files count as good.
pub const SUSTAINED: Duration = Duration::from_secs(10);

/// The files on disk that have been as they are since the kubelet started. For the others, it is
/// taken to have read `applied`.
pub(super) fn read_at_start(facts: &Facts, applied: &Files) -> Files {
    let mut files = applied.clone();
    for file in &facts.older_than_kubelet {
        files.set(*file, facts.disk.files.get(*file));
    }
    files
}

/// Whether the running kubelet started on other files than the applied ones.
pub(super) fn is_stale(facts: &Facts, state: &State) -> bool {
    let kubelet = &facts.host.kubelet;
    let Some(process) = kubelet.process() else {
        return false;
    };
    // A process that systemd has only just forked has no command line yet.
    let lacks_flags = !process.flags.is_empty()
        && !facts
            .comparer
            .is_running_with(&process.flags, &state.files());
    // Flags that one restart has not brought are kept away by the unit, and another would not help.
    state.stale_invocation == kubelet.invocation()
        || !unmasked(facts, state).is_empty()
        || (lacks_flags && state.proved_invocation != kubelet.invocation())
}

/// The applied settings that the running kubelet lacks, because something won over them that has since gone.
pub fn unmasked(facts: &Facts, state: &State) -> BTreeSet<String> {
    let masked_at_start = state.masked_in(&facts.host.kubelet.invocation().unwrap_or_default());
    if masked_at_start.is_empty() {
        return masked_at_start;
    }
    let (open, _) = facts.comparer.open_and_masked(&state.files());
    &masked_at_start & &open
}
