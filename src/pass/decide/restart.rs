//! The one answer to "may the kubelet restart now?", and the change that a restart makes.

use std::path::Path;

use super::{Decision, is_taken, problems, unknown_pods};
use crate::api::{Finding, Level, Problem, Reason};
use crate::cluster::nodes;
use crate::error::{Error, Result};
use crate::host::kubelet::Wiring;
use crate::model::effective::{Effective, RESOLV_CONF};
use crate::model::paths;
use crate::model::spec::{Base, Files};
use crate::pass::Intent;
use crate::pass::disk_image::DiskImage;
use crate::pass::observe::{Observed, SUSTAINED, Wanted};
use crate::preflight::{self, drain};
use crate::state::Applied;

#[derive(Clone, Debug)]
pub struct Change {
    pub disk: DiskImage,
    /// What a rollback restores. With no config.yaml, it stops the kubelet.
    pub previous: DiskImage,
    pub next: Applied,
    /// The cluster's `kubelet-config`, if the change takes that in.
    pub base: Option<Base>,
    /// The node is drained, so the managers start afresh, and again after a rollback.
    pub drained: bool,
    /// Names the change in the record of a rollback.
    pub digest: String,
    pub old: Effective,
    pub new: Effective,
}

impl Change {
    pub(super) fn to(
        observed: &Observed,
        intent: &Intent<'_>,
        wanted: &Wanted,
        present: &DiskImage,
    ) -> Self {
        let mut disk = present.clone();
        disk.files = observed
            .comparer
            .keeping_text(&present.files, &wanted.files);
        disk.others.extend(
            intent
                .joining()
                .into_iter()
                .flat_map(|joining| joining.cluster_files.clone()),
        );
        if let Some(text) = observed.host.kubelet.missing_drop_in.clone() {
            disk.set_other(Path::new(paths::DROP_IN), Some(text));
        }
        let mut previous = DiskImage {
            files: files_in_use(observed),
            others: present.others.clone(),
        };
        // Only a first join still has a journal here: that of an earlier attempt.
        if let Some(journal) = &observed.baseline.state.journal {
            previous.others = present.without_writes_of(journal).others;
            previous.files = previous.files.or(&journal.previous);
        }
        Self {
            next: Applied {
                spec: wanted.spec.clone(),
                files: disk.files.clone(),
                kubelet: Some(observed.comparer.kubelet.clone()),
            },
            base: Some(wanted.base.clone()).filter(|base| *base != observed.baseline.state.base),
            drained: intent.applying().drained || observed.baseline.state.stale_checkpoints,
            digest: observed.comparer.digest(&wanted.files),
            old: observed.effective(&previous.files),
            new: wanted.effective.clone(),
            disk,
            previous,
        }
    }
}

/// The files that a kubelet has been running on for a while: the applied ones, unless it started on others.
pub fn files_in_use(observed: &Observed) -> Files {
    let baseline = &observed.baseline;
    let has_run = observed
        .host
        .kubelet
        .process()
        .is_some_and(|process| process.age > SUSTAINED);
    match &baseline.state.fallback {
        Some(fallback) => fallback.files.clone(),
        None if has_run && baseline.state.joined => baseline.read.or(&baseline.applied()),
        None => baseline.applied(),
    }
}

/// The wanted settings, unless the kubelet would exit on them or the pods would not survive them.
pub(super) fn acceptable<'a>(observed: &'a Observed, intent: &Intent<'_>) -> Result<&'a Wanted> {
    let wanted = observed.wanted.as_ref().map_err(Clone::clone)?;

    if let Some(spec) = observed.baseline.state.spec() {
        let refuse = if intent.applying().drained {
            drain::refuse_if_it_needs_a_reset
        } else {
            drain::refuse_if_disruptive
        };
        refuse(
            (spec, &observed.effective(&files_in_use(observed))),
            (&wanted.spec, &wanted.effective),
        )?;
    }
    if let Some(refusal) = &wanted.refusal
        && refusal.check.is_none()
    {
        return Err(refusal.error.clone());
    }
    Ok(wanted)
}

pub(super) fn is_needed(observed: &Observed, intent: &Intent<'_>, wanted: &Wanted) -> bool {
    let baseline = &observed.baseline;
    if !baseline.state.joined || baseline.needs_restart_for(&observed.comparer, &wanted.files) {
        return true;
    }
    let Some(joining) = intent.joining() else {
        return false;
    };
    let has_news = joining
        .cluster_files
        .iter()
        .any(|(path, text)| baseline.disk.other(path) != Some(text));
    let is_running = observed
        .vitals
        .as_ref()
        .is_some_and(|vitals| vitals.is_healthy);
    // A kubelet registers only as it starts, and reads its credential only then.
    has_news
        || joining.new_credential
        || !is_running
        || observed.node().is_none()
        || observed.host.kubelet.wiring == Wiring::NeedsDropIn
}

/// What is known to fail at a restart. A join has made most of these checks already.
pub(super) fn checks(observed: &Observed, intent: &Intent<'_>, wanted: &Wanted) -> Vec<Finding> {
    let mut findings: Vec<Finding> = pod_losses(observed, wanted)
        .into_iter()
        .map(Finding::from)
        .collect();
    if intent.joining().is_some() {
        return findings;
    }
    if intent.applying().drained {
        findings.extend(not_drained(observed));
    }
    findings.extend(wanted.refusal.as_ref().map(|refusal| refusal.finding()));
    findings.extend(preflight::unusable_resolver(
        &wanted.effective.text(RESOLV_CONF),
        observed.resolver.as_deref(),
    ));
    findings.extend(preflight::unusable_unit(&observed.host.kubelet));
    // Without its runtime any kubelet exits, and the change would get the blame.
    if let Some(vitals) = &observed.vitals {
        findings.extend(preflight::unusable_runtime(
            &wanted.spec.cri_socket,
            &vitals.runtime,
        ));
    }
    findings
}

fn not_drained(observed: &Observed) -> Option<Finding> {
    let why = match &observed.load {
        Some(Ok(load)) => load.undrained.clone()?,
        _ => "its Node and its pods could not be read".to_owned(),
    };
    let fix = format!("run `{}` first", drain::command(&observed.comparer.name));
    Some(Finding::new(
        Level::Fatal,
        "Drained",
        format!("the node does not count as drained: {why}"),
        fix,
    ))
}

pub(super) fn pod_losses(observed: &Observed, wanted: &Wanted) -> Vec<Problem> {
    match &observed.load {
        Some(Ok(load)) => load.losses(
            &observed.effective(&files_in_use(observed)),
            &wanted.effective,
        ),
        Some(Err(error)) => vec![unknown_pods(error)],
        None => Vec::new(),
    }
}

/// A kubelet registers as it starts, which would bring back a Node that an admin has deleted.
pub(super) fn veto(observed: &Observed, intent: &Intent<'_>) -> Option<Error> {
    match observed.cluster.as_ref()? {
        Err(error) if intent.joining().is_some() => Some(error.clone()),
        Err(error) => {
            let fix = format!(
                "{}; or run `nodereg apply --offline`",
                error.fix.as_deref().unwrap_or("try again")
            );
            Some(error.clone().at("cannot tell whether the Node still exists, so the kubelet is not restarted").fix(fix))
        }
        Ok(_) if intent.joining().is_some() => None,
        Ok(_) if is_taken(observed) => Some(
            Error::other("another machine has taken over the Node").fix("run `nodereg reset` here"),
        ),
        Ok(snapshot) if snapshot.node.is_none() => Some(
            Error::other(
                "the Node has been deleted, and a restart of the kubelet would register it again",
            )
            .fix("run `nodereg join` if that is what you want, or `nodereg reset` to leave"),
        ),
        Ok(_) => None,
    }
}

/// The daemon's restart, which nobody watches. It never waives `PodLoss`.
pub(super) fn unattended(
    observed: &Observed,
    intent: &Intent<'_>,
    wanted: &Wanted,
    decision: &mut Decision,
) {
    let (losses, mut findings): (Vec<Finding>, Vec<Finding>) = checks(observed, intent, wanted)
        .into_iter()
        .partition(|finding| finding.name == Reason::PodLoss.to_string());
    preflight::ignore(&mut findings, intent.waived());
    let failed = losses.into_iter().chain(findings).find(Finding::blocks);
    let failed = failed.map(|finding| {
        Error::check(format!("[ERROR {}]: {}", finding.name, finding.message)).fix(finding.fix)
    });
    decision.veto = needs_an_admin(observed, wanted, decision)
        .or(failed)
        .or_else(|| veto(observed, intent));
    if decision.veto.is_none() {
        decision.change = Some(Change::to(observed, intent, wanted, &decision.quiet));
    }
}

fn needs_an_admin(observed: &Observed, wanted: &Wanted, decision: &Decision) -> Option<Error> {
    let installed = &observed.comparer.kubelet;
    if let Some(file) = problems::drift(observed, decision).first() {
        return Some(
            Error::other(format!("{} is not as nodereg left it", file.path()))
                .fix("run `nodereg apply`, or set drift: Repair"),
        );
    }
    if !observed.host.kubelet.is_active() {
        return Some(
            Error::other("the kubelet has been stopped").fix("start it, or run `nodereg apply`"),
        );
    }
    if observed.effective(&files_in_use(observed)).node_ips() != wanted.effective.node_ips() {
        return Some(Error::other("it would change the node's address").fix("run `nodereg apply`"));
    }
    if wanted.only_adds_thresholds && !observed.baseline.is_stale {
        let problem = "it only turns on default eviction thresholds that this node runs without";
        return Some(
            Error::other(problem)
                .fix("run `nodereg apply`, after setting any that is to stay off to 0%"),
        );
    }
    if observed.cluster.is_none() {
        return Some(Error::cluster("the API server has not answered yet"));
    }
    if let Some(running) = observed.node().and_then(nodes::kubelet_version)
        && running != *installed
    {
        let problem = format!(
            "a restart would replace kubelet {running} with {installed}, which nobody has started yet"
        );
        return Some(
            Error::other(problem)
                .fix("restart the kubelet when you are ready for it, or run `nodereg apply`"),
        );
    }
    installed
        .check_skew(&observed.snapshot()?.server.version)
        .err()
}
