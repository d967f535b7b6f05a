//! Pure: observations and an intent in; what to write, whether to restart, and what is wrong out.

mod problems;
mod quiet;
mod restart;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use super::disk_image::DiskImage;
use super::observe::{Observed, Wanted};
use super::{Caller, Intent};
use crate::api::{Finding, Level, Problem, Reason};
use crate::cluster::nodes;
use crate::error::{Error, Warnings};
use crate::marks::{Marks, Ownership, Rules};
use crate::model::spec::{KubeletFile, NodeSpec};
use crate::preflight;
use crate::render::diff;
use crate::state::State;

pub use restart::{Change, files_in_use};

#[derive(Clone, Debug)]
pub struct Decision {
    /// The state, and the files, after the writes that need no restart.
    pub state: State,
    pub quiet: DiskImage,
    /// What the guard removes.
    pub stale_checkpoints: Vec<PathBuf>,
    /// The change that follows those, with a restart.
    pub change: Option<Change>,
    /// Why the configuration is not applied: it is invalid, or a check has failed.
    pub refusal: Option<Error>,
    /// Why `change` may not be made now, although nothing is wrong with it.
    pub veto: Option<Error>,
    /// How the Node's labels and annotations are kept.
    pub marks: Rules,
    pub marks_differ: bool,
    pub pending: Option<Pending>,
    /// The kubelet's files that stay edited or missing.
    pub drift: Vec<KubeletFile>,
    /// The worst comes first.
    pub problems: Vec<Problem>,
    /// Problems that are present and may pass by themselves, whether reported yet or not.
    pub fleeting: BTreeSet<Reason>,
    pub warnings: Warnings,
    /// All that would change on disk.
    pub diff: String,
    /// When the daemon should look again.
    pub again_in: Option<Duration>,
}

/// A change that waits for a restart.
#[derive(Clone, Debug)]
pub struct Pending {
    pub digest: String,
    /// Empty when the files are in place and only the restart is missing.
    pub diff: String,
    pub was_rolled_back: bool,
    /// False while the configuration is refused, and the kubelet is merely behind its files.
    pub is_acceptable: bool,
    /// A pool's rollout waits for it, and has spread the restarts already.
    pub has_turn: bool,
}

pub fn decide(observed: &Observed, intent: &Intent<'_>) -> Decision {
    let baseline = &observed.baseline;
    let mut decision = Decision {
        state: baseline.state.clone(),
        quiet: baseline.disk.clone(),
        stale_checkpoints: Vec::new(),
        change: None,
        refusal: None,
        veto: None,
        marks: Rules {
            claim: claim(observed, intent),
            held: BTreeSet::new(),
        },
        marks_differ: false,
        pending: None,
        drift: Vec::new(),
        problems: Vec::new(),
        fleeting: BTreeSet::new(),
        warnings: observed.warnings.clone(),
        diff: String::new(),
        again_in: None,
    };
    decision.state.kubelet_binary = observed.host.kubelet_binary.clone();
    let wanted = restart::acceptable(observed, intent);
    let label_loss = label_loss(observed, &mut decision.marks.held);
    match &intent.caller {
        Caller::Guard { .. } => quiet::for_the_guard(observed, &mut decision),
        Caller::Adopt => quiet::for_an_adoption(observed, &mut decision),
        Caller::Status => {}
        Caller::Daemon(upkeep) => {
            decision.marks.held.extend(upkeep.contested.iter().cloned());
            quiet::for_the_daemon(
                observed,
                intent,
                wanted.as_ref().ok().copied(),
                &mut decision,
            );
        }
        Caller::Apply(_) | Caller::Join(_) => {
            decision.marks.held.clear();
            match &wanted {
                Ok(wanted) => apply(observed, intent, wanted, label_loss.clone(), &mut decision),
                Err(error) => decision.refusal = Some(error.clone()),
            }
        }
    }
    if let (Some(invocation), Some(applied)) =
        (observed.host.kubelet.invocation(), &decision.state.applied)
    {
        let (_, masked) = observed.comparer.open_and_masked(&applied.files);
        decision.state.note_masked(&invocation, masked);
    }
    decision.pending = pending(observed, &decision.state, wanted.as_ref().ok().copied());
    if let (Some(upkeep), Some(pending), Ok(wanted)) = (intent.upkeep(), &decision.pending, &wanted)
        && upkeep.due.as_ref() == Some(&pending.digest)
        && !pending.was_rolled_back
    {
        restart::unattended(observed, intent, wanted, &mut decision);
    }
    if let Some(loaded) = intent.loaded.and_then(Result::ok)
        && decision.refusal.is_none()
        && !matches!(intent.caller, Caller::Join(_))
    {
        decision.state.config_folders = loaded.folders();
    }
    let target = decision
        .change
        .as_ref()
        .map_or(&decision.quiet, |change| &change.disk);
    decision.diff = observed.disk.diff(target);
    if let (Some(node), Some(spec)) = (observed.node(), marked_spec(observed)) {
        decision.marks_differ =
            !Marks::plan(node, spec, &decision.state.base, &decision.marks).is_empty();
    }
    problems::diagnose(observed, intent, label_loss, &mut decision);
    decision
}

/// What an admin's command does: all of the configuration, or none of it.
fn apply(
    observed: &Observed,
    intent: &Intent<'_>,
    wanted: &Wanted,
    label_loss: Option<Problem>,
    decision: &mut Decision,
) {
    let restarts = restart::is_needed(observed, intent, wanted);
    let mut findings: Vec<Finding> = Vec::from_iter(label_loss.map(Finding::from));
    if restarts {
        findings.extend(restart::checks(observed, intent, wanted));
    }
    preflight::ignore(&mut findings, intent.waived());
    for finding in findings.iter().filter(|finding| !finding.blocks()) {
        decision.warnings.add(finding);
    }
    if let Err(error) = preflight::require_passed(&findings) {
        decision.refusal = Some(error);
        return;
    }
    quiet::restore_cluster_files(observed, decision);
    if restarts {
        decision.change = Some(Change::to(observed, intent, wanted, &decision.quiet));
        decision.veto = restart::veto(observed, intent);
    } else {
        quiet::take_all(observed, wanted, decision);
    }
}

fn pending(observed: &Observed, state: &State, wanted: Option<&Wanted>) -> Option<Pending> {
    let (comparer, applied) = (&observed.comparer, &state.require_applied().ok()?.files);
    let files = wanted.map_or(applied, |wanted| &wanted.files);
    let differs = comparer.needs_restart(applied, files);
    let is_behind = observed.host.kubelet.process().is_some()
        && state.stale_invocation == observed.host.kubelet.invocation();
    if !differs && !is_behind && !observed.baseline.is_stale {
        return None;
    }
    let digest = comparer.digest(files);
    let diff = if differs {
        diff::of_files(applied, &comparer.keeping_text(applied, files))
    } else {
        String::new()
    };
    Some(Pending {
        was_rolled_back: state.rollback_of(&digest).is_some(),
        is_acceptable: wanted.is_some(),
        has_turn: observed.pool.has_turn,
        digest,
        diff,
    })
}

/// Labels and annotations follow the configuration even while its kubelet settings wait.
fn marked_spec(observed: &Observed) -> Option<&NodeSpec> {
    observed
        .wanted
        .as_ref()
        .map(|wanted| &wanted.spec)
        .ok()
        .or(observed.baseline.state.spec())
}

/// Adds to `held` the labels that cannot change without costing a pod at the next restart.
fn label_loss(observed: &Observed, held: &mut BTreeSet<String>) -> Option<Problem> {
    let marks = Marks::plan(
        observed.node()?,
        marked_spec(observed)?,
        &observed.baseline.state.base,
        &Rules::default(),
    );
    match observed.load.as_ref()? {
        Ok(load) => {
            let (keys, problem) = load.unselected(&marks.labels)?;
            held.extend(keys);
            Some(problem)
        }
        Err(_) if marks.labels.is_empty() => None,
        Err(error) => {
            held.extend(marks.labels.keys().cloned());
            Some(unknown_pods(error))
        }
    }
}

fn unknown_pods(error: &Error) -> Problem {
    Problem::of(
        Level::Error,
        Reason::PodLoss,
        &error
            .clone()
            .at("cannot tell whether the change would cost a pod"),
    )
}

fn claim(observed: &Observed, intent: &Intent<'_>) -> Ownership {
    let state = &observed.baseline.state;
    let is_known = observed
        .node()
        .is_some_and(|node| node.metadata.uid == state.node_uid);
    match intent.caller {
        Caller::Adopt => Ownership::Matching,
        Caller::Join(_) if !state.joined || observed.node().is_none() => Ownership::Matching,
        _ if is_known => Ownership::Nothing,
        _ => Ownership::SetByKubelet,
    }
}

/// Whether the Node shows another machine, such as this one's replacement.
pub fn is_taken(observed: &Observed) -> bool {
    observed
        .node()
        .is_some_and(|node| nodes::shows_another_machine(node, &observed.host.machine.identity))
}
