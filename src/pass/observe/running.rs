//! Which files the running kubelet has read. They need not be those on disk.

use std::collections::BTreeSet;
use std::time::Duration;

use super::Scene;
use crate::disk;
use crate::host::kubelet::Kubelet;
use crate::host::system::System;
use crate::model::spec::{Files, KubeletFile};
use crate::render::compare::Comparer;
use crate::state::State;

/// How long one process must be healthy before its files count as good.
pub const SUSTAINED: Duration = Duration::from_secs(10);

/// The files on disk that have been as they are since the kubelet started. For the others, it is
/// taken to have read `applied`.
pub(super) fn read_at_start(scene: &Scene<'_, impl System>, applied: &Files) -> Files {
    let mut files = applied.clone();
    let Some(process) = scene.host.kubelet.process() else {
        return files;
    };
    for file in KubeletFile::ALL {
        if disk::modified(scene.context.root.of(file.path()))
            .is_some_and(|time| time <= process.started)
        {
            files.set(file, scene.disk.files.get(file));
        }
    }
    files
}

/// Whether the running kubelet started on other files than the applied ones.
pub(super) fn is_stale(scene: &Scene<'_, impl System>, state: &State, applied: &Files) -> bool {
    let kubelet = &scene.host.kubelet;
    let Some(process) = kubelet.process() else {
        return false;
    };
    // A process that systemd has only just forked has no command line yet.
    let lacks_flags =
        !process.flags.is_empty() && !scene.comparer.is_running_with(&process.flags, applied);
    // Flags that one restart has not brought are kept away by the unit, and another would not help.
    state.stale_invocation == kubelet.invocation()
        || !unmasked(scene.comparer, kubelet, state, applied).is_empty()
        || (lacks_flags && state.proved_invocation != kubelet.invocation())
}

/// The applied settings that the running kubelet lacks, because something won over them that has since gone.
pub fn unmasked(
    comparer: &Comparer,
    kubelet: &Kubelet,
    state: &State,
    applied: &Files,
) -> BTreeSet<String> {
    let then = state.masked_in(&kubelet.invocation().unwrap_or_default());
    if then.is_empty() {
        then
    } else {
        &then & &comparer.open_and_masked(applied).0
    }
}

/// How long to wait while another writer may still be at work on the kubelet's files.
pub(super) fn time_to_quiet(scene: &Scene<'_, impl System>) -> Option<Duration> {
    const QUIET: Duration = Duration::from_secs(1);
    let now = std::time::SystemTime::from(scene.context.system.now());
    let paths = KubeletFile::ALL.map(KubeletFile::path).into_iter();
    let paths = paths.chain([
        crate::model::paths::KUBELET_DIR,
        "/etc/kubernetes",
        "/etc/kubernetes/pki",
    ]);
    // A time in the future means that the clock has been set back since.
    let ages = paths.filter_map(|path| {
        now.duration_since(disk::modified(scene.context.root.of(path))?)
            .ok()
    });
    QUIET.checked_sub(ages.min()?)
}
