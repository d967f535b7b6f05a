//! How a turn stands.

use k8s_openapi::jiff::{SignedDuration, Timestamp};

use super::member::{Lag, Member, Role};
use super::pool::Pool;
use super::{HARMED, SILENT};
use crate::api::member::Turn;
use crate::api::pool_status::TurnRecord;

/// A daemon answers within a second, and within half a minute after the API server has restarted.
const ANSWER_LIMIT: SignedDuration = SignedDuration::from_secs(60);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    /// The node has the change, and has stayed well.
    Done,
    /// The turn is over, and shows nothing about the change.
    Void,
    /// The node changes its kubelet, or is being watched afterwards.
    Going,
    Evicting,
    /// No pod stands in the way of its labels and taints any more.
    Marking,
    /// A disruption budget has outlasted the drain's timeout.
    Blocked,
    /// The node is to stop, or is gone. It may be in mid-change, so it keeps its place.
    Withdrawn,
    /// The Node does not show the turn, but a write that gives it may still be on its way.
    Unbegun,
    /// A silent node that is leaving holds nobody up, or there would be no way to be rid of it.
    SetAside,
    /// The reason for the halt, and what happened.
    Failed(&'static str, String),
}

impl TurnRecord {
    pub fn label(&self) -> Turn {
        Turn {
            since: self.since,
            revision: (!self.for_labels).then(|| self.revision.clone()),
        }
    }

    fn has_soaked(&self, pool: &Pool, now: Timestamp) -> bool {
        self.well_since
            .is_some_and(|since| now.duration_since(since) >= pool.soak)
    }
}

impl Member<'_> {
    pub fn shows(&self, turn: &TurnRecord) -> bool {
        self.label
            .as_ref()
            .is_some_and(|label| label.revision == turn.label().revision)
    }
}

/// `member` is `None` if the Node is gone, or is another pool's by now.
pub fn follow(
    pool: &Pool,
    member: Option<&Member<'_>>,
    turn: &mut TurnRecord,
    now: Timestamp,
) -> Step {
    let age = now.duration_since(turn.since);
    match member {
        Some(member) if turn.for_labels => of_marks(member, turn, now),
        Some(member)
            if turn.revision == member.target.revision && !member.lacks && member.has_daemon =>
        {
            soak(member, turn, now)
        }
        Some(member) => of_a_change(member, turn, age),
        None if turn.for_labels || turn.has_soaked(pool, now) || age > pool.turn_limit() => {
            Step::Void
        }
        None => Step::Withdrawn,
    }
}

fn silence(member: &Member<'_>, age: SignedDuration) -> Option<String> {
    let limit = member.pool.turn_limit();
    if member.node.readiness().is_none() {
        Some("has a kubelet that no longer reports".to_owned())
    } else if member.node.daemon_has_stopped() {
        Some("has a stopped nodereg daemon".to_owned())
    } else if member.lacks && age > ANSWER_LIMIT && !member.is_in_turn_for(&member.target.revision)
    {
        Some(format!("has not answered within {ANSWER_LIMIT:#}"))
    } else {
        (age > limit).then(|| format!("has not finished within {limit:#}"))
    }
}

fn of_a_change(member: &Member<'_>, turn: &mut TurnRecord, age: SignedDuration) -> Step {
    turn.well_since = None;
    let objection = member.objection().map(|(lag, _)| lag);
    // A member that is held back tries again for as long as it has the turn, and a pause ends that.
    let is_wanted = turn.revision == member.target.revision
        && member.takes_turns()
        && !(member.pool.paused && objection.is_some())
        && objection != Some(Lag::KubeletNotInstalled);
    if is_wanted && member.shows(turn) {
        match silence(member, age).filter(|_| objection.is_none()) {
            None => return Step::Going,
            Some(silence) if member.role != Role::Leaving => return Step::Failed(SILENT, silence),
            Some(_) => {}
        }
    }
    // A Node that its kubelet has only just registered again has no report, and is not Ready yet.
    let is_dead = member.has_daemon && member.node.readiness().is_none();
    // With one place, a dead node would block even a revert.
    if is_dead || age > member.pool.turn_limit() {
        Step::Void
    } else if member.shows(turn) || member.is_in_turn_for(&turn.revision) || !member.has_daemon {
        Step::Withdrawn
    } else if member.offer.revision().as_ref() != Some(&turn.revision) {
        Step::Void
    } else if age <= ANSWER_LIMIT {
        Step::Unbegun
    } else if member.role == Role::Leaving {
        Step::SetAside
    } else {
        Step::Void
    }
}

fn soak(member: &Member<'_>, turn: &mut TurnRecord, now: Timestamp) -> Step {
    let Some((lag, cause)) = member.unwell() else {
        turn.well_since.get_or_insert(now);
        return match member.has_restarted() {
            false => Step::Void,
            true if turn.has_soaked(member.pool, now) => Step::Done,
            true => Step::Going,
        };
    };
    let was_well = turn.well_since.take().is_some();
    match silence(member, now.duration_since(turn.since)) {
        _ if was_well && lag == Lag::NotReady => {
            Step::Failed(HARMED, "has not stayed Ready after the change".to_owned())
        }
        None => Step::Going,
        Some(_) if member.role == Role::Leaving => Step::Void,
        Some(silence) => Step::Failed(SILENT, format!("{silence}: {cause}")),
    }
}

fn of_marks(member: &Member<'_>, turn: &mut TurnRecord, now: Timestamp) -> Step {
    let pool = member.pool;
    let is_wanted = turn.revision == pool.marks_revision && member.role != Role::Contested;
    if turn.well_since.is_some() || !member.has_costly_changes() {
        turn.well_since.get_or_insert(now);
        if let Some(awaited) = member.awaited.as_ref().filter(|_| is_wanted) {
            let silence = silence(member, now.duration_since(turn.since));
            return silence.map_or(Step::Going, |it| {
                Step::Failed(SILENT, format!("{it}: {awaited}"))
            });
        }
        match turn.has_soaked(pool, now) {
            false => Step::Going,
            true if is_wanted => Step::Done,
            true => Step::Void,
        }
    } else if !is_wanted || !member.shows(turn) || member.stakes.obstacle(pool.terms).is_some() {
        Step::Void
    } else if member.stakes.pods.is_empty() {
        Step::Marking
    } else if now.duration_since(turn.since) > pool.drain_timeout() {
        Step::Blocked
    } else {
        Step::Evicting
    }
}
