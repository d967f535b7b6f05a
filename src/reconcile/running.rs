//! Which files the running kubelet has read. They need not be those on disk.

use crate::apply::health::SUSTAINED;
use crate::host::Host;
use crate::host::state::State;
use crate::model::spec::{Files, KubeletFile};
use crate::render::Fit;
use crate::{disk, plan};

/// The files that a kubelet has been running on for a while: the applied ones, unless it started on an edit.
pub fn in_use(host: &Host, applied: &Files) -> Files {
    let mut files = applied.clone();
    let Some(process) = host
        .kubelet
        .process()
        .filter(|process| process.started.elapsed().is_ok_and(|age| age > SUSTAINED))
    else {
        return files;
    };
    for file in KubeletFile::ALL
        .into_iter()
        .filter(|file| process.started_on(file.path()))
    {
        files.set(
            file,
            disk::read(file.path())
                .ok()
                .flatten()
                .as_deref()
                .or(applied.get(file)),
        );
    }
    files
}

/// Whether the running kubelet started on other files than the applied ones.
pub fn is_stale(state: &State, host: &Host, applied: Option<&Files>) -> bool {
    let (Some(unit), Some(process), Some(applied)) =
        (&host.kubelet.unit, host.kubelet.process(), applied)
    else {
        return false;
    };
    // A process that systemd has only just forked has no command line yet.
    let flags = process.flags();
    let lacks_flags = !flags.is_empty() && !plan::is_running_with(&flags, applied);
    // Flags that a restart has not brought are kept away by the unit, and another would not bring them either.
    state.stale_invocation.as_ref() == Some(&unit.invocation)
        || (lacks_flags && state.proved_invocation.as_ref() != Some(&unit.invocation))
}

/// Files are about to be replaced under a running kubelet. If it has read the old ones, it needs a restart.
pub fn note_stale_start(
    state: &mut State,
    host: &Host,
    fit: &Fit,
    observed: &Files,
    replacement: &Files,
) {
    let (Some(unit), Some(process)) = (&host.kubelet.unit, host.kubelet.process()) else {
        return;
    };
    let mut read = replacement.clone();
    for file in KubeletFile::ALL
        .into_iter()
        .filter(|file| process.started_on(file.path()))
    {
        read.set(file, observed.get(file));
    }
    if plan::needs_restart(fit, &read, replacement) {
        state.stale_invocation = Some(unit.invocation.clone());
    }
}
