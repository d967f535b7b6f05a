//! The one answer to "may the kubelet restart now?".

use k8s_openapi::jiff::SignedDuration;

use super::{Change, Pending, Writes, harm, version};
use crate::api::{Finding, Level};
use crate::cluster::nodes;
use crate::error::{Error, Kind, Result};
use crate::host::kubelet::Wiring;
use crate::model::effective::RESOLV_CONF;
use crate::pass::probe::Wanted;
use crate::pass::recover::Stance;
use crate::pass::{Answer, Intent, Observed, Restart};
use crate::preflight::{self, amounts, drain};

/// A daemon's own writes wake it, so it would otherwise start a doomed kubelet again at once.
const PAUSE_AFTER_ROLLBACK: SignedDuration = SignedDuration::from_mins(4);

/// The wanted settings, unless the kubelet would exit on them or they need a reset.
pub fn acceptable(observed: &Observed) -> Result<&Wanted> {
    let wanted = observed.wanted.as_ref().map_err(Clone::clone)?;
    if let Some(spec) = observed.draft.state.spec() {
        let old = (spec, &observed.settings_in_use());
        drain::refuse_if_it_needs_a_reset(old, (&wanted.spec, &wanted.effective))?;
    }
    match &wanted.refusal {
        Some(refusal) if refusal.level == Level::Fatal => Err(refusal.to_error()),
        _ => Ok(wanted),
    }
}

pub(super) fn is_needed(observed: &Observed, intent: &Intent, wanted: &Wanted) -> bool {
    if !observed.draft.state.is_joined() || observed.needs_restart_for(&wanted.files) {
        return true;
    }
    let Some(registration) = intent.registration() else {
        return false;
    };
    let mut cluster_files = registration.cluster_files.iter();
    // A kubelet registers only as it starts, and reads its credential only then.
    registration.new_credential
        || cluster_files.any(|(path, text)| observed.draft.disk.other(path) != Some(text))
        || !observed.is_healthy()
        || observed.facts.node().is_none()
        || observed.kubelet().wiring == Wiring::NeedsDropIn
}

/// The settings to restart on, if the intent asks for a restart now.
pub(super) fn is_asked_for<'a>(
    observed: &'a Observed,
    intent: &Intent,
    writes: &Writes,
) -> Option<&'a Wanted> {
    let wanted = acceptable(observed).ok()?;
    let is_asked_for = match &intent.restart {
        Restart::Never | Restart::Underway | Restart::ByPolicy { due: None } => false,
        Restart::ByPolicy { due: Some(due) } => {
            Pending::of(observed, intent, &writes.state, Some(wanted))
                .is_some_and(|pending| pending.delay.is_some() && pending.digest == *due)
        }
        Restart::AsIfInTurn => Pending::of(observed, intent, &writes.state, Some(wanted)).is_some(),
        Restart::IfNeeded(_) | Restart::ToRegister(_) => is_needed(observed, intent, wanted),
    };
    is_asked_for.then_some(wanted)
}

/// Says why a restart that is asked for has to wait, if it does.
pub(super) fn allow(
    observed: &Observed,
    intent: &Intent,
    wanted: &Wanted,
    writes: &Writes,
    change: &Change,
) -> Result<()> {
    match &intent.restart {
        Restart::ToRegister(registration) => match writes.state.rollback_of(&change.digest) {
            Some(failed)
                if !registration.may_repeat_a_failure
                    && observed.facts.now.duration_since(failed.time).abs()
                        < PAUSE_AFTER_ROLLBACK =>
            {
                Err(Error::new(Kind::RolledBack, &failed.reason)
                    .fix("correct the setting that it names"))
            }
            _ => Ok(()),
        },
        Restart::ByPolicy { .. } | Restart::AsIfInTurn => {
            let mut findings = checks(observed, intent, wanted);
            preflight::ignore(&mut findings, intent.waived());
            // A member that an admin will restart judges the change as `apply` would.
            if observed.draft.pool.stance != Stance::Invited
                || matches!(intent.restart, Restart::ByPolicy { .. })
            {
                allow_unattended(observed, wanted, writes, change)?;
                // Nobody watches this restart, so no waiver of harm to the pods or the server counts.
                findings.splice(..0, harm::findings(observed, intent, wanted));
            }
            if let Some(failed) = findings.into_iter().find(Finding::blocks) {
                let problem = format!("[ERROR {}]: {}", failed.name, failed.message);
                return Err(Error::check(problem).fix(failed.fix));
            }
            require_own_node(observed)?;
            require_that_the_pool_knows(observed, intent)
        }
        _ => require_own_node(observed),
    }
}

/// What is known to fail at a restart.
pub(super) fn checks(observed: &Observed, intent: &Intent, wanted: &Wanted) -> Vec<Finding> {
    if matches!(intent.restart, Restart::Never | Restart::Underway) {
        return Vec::new();
    }
    let mut findings = harm::findings(observed, intent, wanted);
    findings.extend(version::findings(observed));
    // The other checks of a join have come before the bootstrap.
    if intent.registration().is_some() {
        return findings;
    }
    if intent.is_drained() {
        findings.extend(not_drained(observed));
    }
    findings.extend(wanted.refusal.clone());
    let machine = &observed.facts.host.machine;
    findings.extend(amounts::beyond_the_host(&wanted.effective, machine));
    // A slip that the kubelet already runs with must not block every other change.
    let known = amounts::slips(&observed.settings_in_use());
    let slips = amounts::slips(&wanted.effective).into_iter();
    let as_error = |slip| Finding {
        level: Level::Error,
        ..Finding::from(slip)
    };
    findings.extend(slips.filter(|slip| !known.contains(slip)).map(as_error));
    let resolver = wanted.effective.text(RESOLV_CONF);
    findings.extend(preflight::unusable_resolver(
        &resolver,
        observed.resolver.as_deref(),
    ));
    findings.extend(preflight::unusable_unit(observed.kubelet()));
    // Without its runtime any kubelet exits, and the change would get the blame.
    if let Some(vitals) = &observed.vitals {
        findings.extend(preflight::unusable_runtime(
            &wanted.spec.cri_socket,
            &vitals.runtime,
        ));
        let installed = &observed.facts.comparer.kubelet;
        let runtime = vitals.runtime.as_ref().ok();
        let outdated = runtime.and_then(|it| preflight::outdated_runtime(it, installed));
        findings.extend(outdated.filter(Finding::blocks));
    }
    findings
}

fn not_drained(observed: &Observed) -> Option<Finding> {
    let why = match observed.load.given() {
        Some(load) => drain::what_is_left(&load.node, &load.movable)?,
        None => "its Node and its pods could not be read".to_owned(),
    };
    let problem = format!("the node does not count as drained: {why}");
    let fix = format!(
        "use --drain instead, or run `{}` first",
        drain::command(&observed.facts.comparer.name)
    );
    Some(Finding::new(Level::Fatal, "Drained", problem, fix))
}

/// A kubelet registers as it starts, which would bring back a Node that an admin has deleted.
fn require_own_node(observed: &Observed) -> Result<()> {
    match &observed.facts.cluster {
        Answer::Failed(error) => {
            let fix = error.fix.as_deref().unwrap_or("try again");
            let error = error
                .clone()
                .fix(format!("{fix}; or run `nodereg apply --offline`"));
            Err(error
                .at("cannot tell whether the Node still exists, so the kubelet is not restarted"))
        }
        _ if observed.facts.node_is_taken() => {
            Err(Error::other("another machine has taken over the Node")
                .fix("run `nodereg reset` here"))
        }
        Answer::Given(snapshot) if snapshot.node.is_none() => {
            let problem =
                "the Node has been deleted, and a restart of the kubelet would register it again";
            let fix = "run `nodereg join` if that is what you want, or `nodereg reset` to leave";
            Err(Error::other(problem).fix(fix))
        }
        _ => Ok(()),
    }
}

/// The controller gives the place of a member that has not answered to another, if it withdraws the turn.
fn require_that_the_pool_knows(observed: &Observed, intent: &Intent) -> Result<()> {
    let pool = &observed.draft.pool;
    let shown = observed
        .facts
        .node()
        .and_then(nodes::report)
        .and_then(|it| it.pool);
    let has_answered = shown.is_some_and(|it| it.in_turn && it.offered == pool.standing.offered);
    if has_answered || !pool.restarts_in_turn() || matches!(intent.restart, Restart::AsIfInTurn) {
        return Ok(());
    }
    Err(Error::cluster(
        "the Node does not show yet that its turn has begun",
    ))
}

/// What only an admin may decide.
fn allow_unattended(
    observed: &Observed,
    wanted: &Wanted,
    writes: &Writes,
    change: &Change,
) -> Result<()> {
    let facts = &observed.facts;
    let installed = &facts.comparer.kubelet;
    let running = observed.last_version();
    let (problem, fix) = if let Some(file) = writes.drift(observed).first() {
        (
            format!("{} is not as nodereg left it", file.path()),
            "run `nodereg apply`, or set drift: Repair",
        )
    } else if !observed.kubelet().is_active() {
        (
            "the kubelet has been stopped".to_owned(),
            "start it, or run `nodereg apply`",
        )
    } else if let Some(what) = drain::change_of_identity(&change.old, &change.new) {
        (
            format!("it would change the node's {what}"),
            "run `nodereg apply`",
        )
    } else if wanted.only_adds_thresholds && !observed.draft.is_stale {
        (
            "it only turns on default eviction thresholds that this node runs without".to_owned(),
            "run `nodereg apply`, after setting any that is to stay off to 0%",
        )
    } else if let Some(running) =
        running.filter(|running| running != installed && !observed.draft.pool.starts(installed))
    {
        (
            format!(
                "a restart would start the installed kubelet {installed} in place of {running}, and nobody has asked for that"
            ),
            "run `nodereg apply --drain`, or set the pool's kubeletVersion",
        )
    } else {
        return match &facts.cluster {
            Answer::Missing => Err(Error::cluster("the API server has not answered yet")),
            Answer::Failed(_) => Ok(()),
            Answer::Given(snapshot) => installed.check_skew(&snapshot.server.version),
        };
    };
    Err(Error::other(problem).fix(fix))
}
