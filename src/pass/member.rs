//! Pure: what a member tells its pool.

use super::decide::Plan;
use super::recover::{Stance, is_unfinished};
use super::{Observed, Pass};
use crate::api::report::{MAX_PROBLEMS, PoolReport, ReportedProblem, Verdict};
use crate::api::{Level, Problem, Reason};
use crate::cluster::nodes;
use crate::host::systemd::Activity;
use crate::model::effective::Effective;
use crate::model::pool::PoolSettings;
use crate::render::sources;
use crate::state::State;

/// The problems that keep a node from taking a change.
const OBSTACLES: [Reason; 4] = [
    Reason::InvalidConfiguration,
    Reason::ChangeRefused,
    Reason::PodLoss,
    Reason::ActionProhibited,
];
/// With any of these, nobody can say that the node runs well on what its pool has given it.
const SHORTFALLS: [Reason; 6] = [
    Reason::RuntimeDown,
    Reason::KubeletDown,
    Reason::LateHarm,
    Reason::ServingCertificate,
    Reason::Cordoned,
    Reason::NodeNotReady,
];

/// `state` is as the plan's writes leave it.
pub(super) fn report(
    observed: &Observed,
    state: &State,
    problems: &[Problem],
) -> Option<PoolReport> {
    let pool = Some(&observed.draft.pool).filter(|pool| pool.is_member())?;
    let settings = &state.spec()?.pool.settings;
    let first_of = |reasons: &[Reason]| {
        problems
            .iter()
            .find(|it| reasons.contains(&it.name))
            .cloned()
    };
    let mut report = PoolReport {
        applied: settings.revision(),
        unfinished: is_unfinished(&observed.facts, state),
        overridden: overridden(settings, &observed.settings_in_use()),
        shortfall: first_of(&SHORTFALLS).as_ref().map(ReportedProblem::from),
        restarted: pool.last_restart(state).is_some(),
        ..pool.standing.clone()
    };
    // A change of the node's own that cannot be made is no business of the pool's.
    let is_behind = pool.stance != Stance::Leaves && report.lacks(&pool.offer);
    let rollback = pool.failure(state).filter(|_| report.lacks(&pool.offer));
    let failure = rollback
        .map(|cause| Problem::new(Level::Error, Reason::RolledBack, cause, ""))
        .or(first_of(&[Reason::LateHarm]))
        .or(pool.obstacle.clone())
        .or(first_of(&OBSTACLES).filter(|_| is_behind && pool.standing.in_turn));
    report.failure = failure.as_ref().map(ReportedProblem::from);
    if pool.obstacle.is_some() {
        report.verdict = Some(Verdict {
            terms: pool.offer.terms,
            ..Verdict::default()
        });
    }
    Some(report)
}

fn overridden(settings: &PoolSettings, kubelet: &Effective) -> Vec<String> {
    let mut names = sources::without_effect(&settings.kubelet, kubelet);
    names.truncate(MAX_PROBLEMS);
    names
}

/// How the node has got worse since the proof of a change that its pool is still rolling out.
pub(super) fn late_harm(
    observed: &Observed,
    state: &State,
    problems: &[Problem],
) -> Option<Problem> {
    let facts = &observed.facts;
    let restart = observed.draft.pool.last_restart(state)?;
    if restart.failure.is_some() || restart.boot_id != facts.host.machine.boot_id {
        return None;
    }
    let unit = observed.kubelet().unit()?;
    let mut pressures = nodes::pressures(facts.node()?).into_iter();
    let has_started_again =
        unit.restarts > 0 && state.proved_invocation.as_ref() != Some(&unit.invocation);
    let harm =
        if has_started_again || matches!(unit.activity, Activity::Restarting | Activity::Failed) {
            "the kubelet has exited".to_owned()
        } else if let Some(pressure) = pressures.find(|it| !restart.pressures.contains(it)) {
            format!("the node has come under {pressure}")
        } else {
            problems
                .iter()
                .find(|it| it.name == Reason::NodeNotReady)?
                .message
                .clone()
        };
    let problem = format!("since the pool's change, {harm}");
    let fix = "see `journalctl -u kubelet`, and revert the change if it is the cause";
    Some(Problem::new(Level::Error, Reason::LateHarm, problem, fix))
}

impl Pass {
    /// Whether the pool waits to hear what this node would make of its change.
    pub fn owes_a_verdict(&self) -> bool {
        let offer = &self.observed.draft.pool.offer;
        let report = self.diagnosis.pool.as_ref();
        report.is_some_and(|it| it.lacks(offer) && it.failure.is_none() && !it.in_turn)
    }

    /// Adds the verdict to the report. `supposed` is a pass that was planned `AsIfInTurn`.
    pub fn take_verdict_of(&mut self, supposed: &Self) {
        let pool = &supposed.observed.draft.pool;
        let is_of_this_offer = |it: &&mut PoolReport| it.offered == pool.standing.offered;
        let Some(report) = self.diagnosis.pool.as_mut().filter(is_of_this_offer) else {
            return;
        };
        let mut problems = supposed.diagnosis.problems.iter();
        // An admin may waive a loss or drain for it, so the plan has the last word on that.
        let obstacle =
            problems.find(|it| OBSTACLES.contains(&it.name) && it.name != Reason::PodLoss);
        let held = match &supposed.plan {
            Plan::Hold(_, _, reason) => {
                Some(Problem::of(Level::Error, Reason::RestartHeld, reason))
            }
            _ => None,
        };
        let failure = pool.obstacle.as_ref().or(obstacle).or(held.as_ref());
        report.failure = failure.map(ReportedProblem::from);
        let wanted = supposed.observed.wanted.as_ref();
        report.verdict = Some(Verdict {
            terms: pool.offer.terms,
            drains: supposed.pods_to_evict().is_some(),
            overridden: wanted.map_or(Vec::new(), |it| {
                overridden(&it.spec.pool.settings, &it.effective)
            }),
        });
    }
}
