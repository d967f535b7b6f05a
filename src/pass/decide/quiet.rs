//! The writes that need no restart.

use std::path::Path;

use super::{Decision, restart};
use crate::api::Reason;
use crate::config::DriftPolicy;
use crate::model::paths;
use crate::model::pool::FromPool;
use crate::model::spec::{Files, KubeletFile, NodeSpec};
use crate::pass::Intent;
use crate::pass::observe::{Observed, Wanted};
use crate::preflight::drain;
use crate::render::diff;
use crate::state::{Applied, Notice};

/// Applies a configuration that a running kubelet need not know about.
pub fn take_all(observed: &Observed, wanted: &Wanted, decision: &mut Decision) {
    decision.state.base = wanted.base.clone();
    decision.quiet.files = observed
        .comparer
        .keeping_text(&decision.quiet.files, &wanted.files);
    set_applied(
        observed,
        decision,
        wanted.spec.clone(),
        decision.quiet.files.clone(),
    );
}

/// Puts back what is missing, unless the node has been taken apart on purpose.
pub fn for_the_guard(observed: &Observed, decision: &mut Decision) {
    if observed.credential.is_ok() || observed.disk.other(paths::KUBECONFIG).is_some() {
        restore_cluster_files(observed, decision);
        decision.quiet.files = decision.quiet.files.or(&observed.baseline.applied());
    }
    if std::mem::take(&mut decision.state.stale_checkpoints) {
        decision.stale_checkpoints = observed
            .effective(&decision.quiet.files)
            .checkpoints()
            .into();
    }
}

/// The files stay as the running kubelet has read them.
pub fn for_an_adoption(observed: &Observed, decision: &mut Decision) {
    let wanted = match &observed.wanted {
        Ok(wanted) => wanted,
        Err(error) => return decision.refusal = Some(error.clone()),
    };
    let present = decision.quiet.files.clone();
    if !observed.comparer.needs_restart(&present, &wanted.files) {
        return take_all(observed, wanted, decision);
    }
    let diff = diff::of_files(
        &present,
        &observed.comparer.keeping_text(&present, &wanted.files),
    );
    decision.warnings.add(format!("the files cannot be kept exactly as they are; the next `nodereg apply` changes this:\n{diff}"));
    decision.quiet.files = present.or(&wanted.files);
    set_applied(
        observed,
        decision,
        wanted.spec.clone(),
        decision.quiet.files.clone(),
    );
}

/// Restores lost files, undoes edits if the policy says so, and takes what needs no restart.
pub fn for_the_daemon(
    observed: &Observed,
    intent: &Intent<'_>,
    acceptable: Option<&Wanted>,
    decision: &mut Decision,
) {
    let (baseline, comparer, kubelet) = (
        &observed.baseline,
        &observed.comparer,
        &observed.host.kubelet,
    );
    let Some(spec) = baseline.state.spec() else {
        return;
    };
    if let (Ok(wanted), Some(rollback)) = (&observed.wanted, &mut decision.state.last_rollback) {
        rollback
            .change
            .take_if(|change| *change != comparer.digest(&wanted.files));
    }
    if baseline.awaits_upgrade {
        decision.again_in = baseline.unsettled;
        return;
    }
    let applied = baseline.applied();
    let is_quiet = baseline.unsettled.is_none();
    if is_quiet && kubelet.is_active() {
        restore_cluster_files(observed, decision);
    }
    let may_repair = is_quiet && decision.quiet.other(paths::KUBECONFIG).is_some();
    // An edit that the kubelet runs on may be one that only a drain can undo.
    let (in_use, restored) = (
        observed.effective(&restart::files_in_use(observed)),
        observed.effective(&applied),
    );
    let undoes_edits = intent.policies().and_then(|agent| agent.drift) == Some(DriftPolicy::Repair)
        && drain::refuse_if_disruptive((spec, &in_use), (spec, &restored)).is_ok()
        && in_use.node_ips() == restored.node_ips();

    let (spec, mut files) = live_part(observed, spec, acceptable);
    let target = comparer.keeping_text(&baseline.disk.files, &files);
    for file in KubeletFile::ALL {
        let is_missing = baseline.disk.files.get(file).is_none();
        if !comparer.same(file, &baseline.disk.files, &applied) {
            decision.again_in = baseline.unsettled;
            if !may_repair || !(is_missing || undoes_edits) {
                continue;
            }
            let (reason, fate) = if is_missing {
                (Reason::Restored, "missing")
            } else {
                (Reason::DriftRepaired, "edited by someone else")
            };
            decision.state.announce(Notice::new(
                observed.now,
                reason,
                format!("{} was {fate}, and has been restored", file.path()),
            ));
            let mut read = applied.clone();
            read.set(file, baseline.read.get(file));
            if comparer.needs_restart(&read, &applied) {
                decision.state.stale_invocation = kubelet.invocation();
            }
        }
        decision.quiet.files.set(file, target.get(file));
        files.set(file, target.get(file));
    }
    set_applied(observed, decision, spec, files);
}

/// The applied settings, with as much of the wanted ones as a running kubelet need not know about.
fn live_part(
    observed: &Observed,
    spec: &NodeSpec,
    acceptable: Option<&Wanted>,
) -> (NodeSpec, Files) {
    let (comparer, applied) = (&observed.comparer, observed.baseline.applied());
    match (acceptable, &observed.wanted) {
        (Some(wanted), _) if !comparer.needs_restart(&applied, &wanted.files) => {
            (wanted.spec.clone(), wanted.files.clone())
        }
        (_, Ok(wanted)) if wanted.spec.control_plane == spec.control_plane => {
            let NodeSpec {
                labels,
                annotations,
                taints,
                ..
            } = wanted.spec.clone();
            (
                NodeSpec {
                    labels,
                    annotations,
                    taints,
                    pool: FromPool {
                        taints: wanted.spec.pool.taints.clone(),
                        ..spec.pool.clone()
                    },
                    ..spec.clone()
                },
                comparer.with_registration_flags(&applied, &wanted.files),
            )
        }
        _ => (spec.clone(), applied),
    }
}

/// Without its client certificate, the node has no use for these.
pub fn restore_cluster_files(observed: &Observed, decision: &mut Decision) {
    let (Some(copies), Ok(_)) = (decision.state.cluster_files.clone(), &observed.credential) else {
        return;
    };
    let ca_path = decision.state.cluster.ca_cert_path.clone();
    for (path, copy) in [
        (Path::new(paths::KUBECONFIG), copies.kubeconfig),
        (&ca_path, copies.ca),
    ] {
        if decision.quiet.other(path).is_none() && copy.is_some() {
            decision.quiet.set_other(path, copy);
            let message = format!("{} was missing, and has been restored", path.display());
            decision
                .state
                .announce(Notice::new(observed.now, Reason::Restored, message));
        }
    }
}

fn set_applied(observed: &Observed, decision: &mut Decision, spec: NodeSpec, files: Files) {
    // A file that is only spelt differently is no reason to write the state.
    let files = observed
        .comparer
        .keeping_text(&observed.baseline.applied(), &files);
    let kubelet = decision
        .state
        .applied
        .as_ref()
        .and_then(|applied| applied.kubelet.clone());
    decision.state.set_applied(
        observed.now,
        Applied {
            spec,
            files,
            kubelet,
        },
    );
}
