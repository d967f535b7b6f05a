//! Pure: a pool, its record of the rollout and its Nodes in; the next record, a patch for each
//! Node and the pool's progress out.
//!
//! The record is written first, and only over the version of the pool that was read. So a turn is
//! counted before its node can see it, and a controller that is behind can give none.

mod member;
mod outcome;
mod patch;
mod pool;
mod stakes;
mod startup;
mod turn;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use serde_json::Value;

pub use member::{Lag, Member, Role};
pub use patch::of_orphan as let_go;
pub use pool::Pool;
pub use stakes::{Stakes, draining};
pub use startup::Evidence;

use crate::api::pool_status::{Failure, RolloutStatus, TurnRecord};
use crate::model::some_of;
use outcome::eviction;
use turn::Step;

/// The reasons of the halts that outlast their cause.
const ROLLED_BACK: &str = "RolledBack";
const HARMED: &str = "NodeHarmed";
const SILENT: &str = "NodeSilent";

/// This keeps the status small. Each node goes on reporting its own.
const MAX_FAILURES: usize = 100;

/// Why a pool is halted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Halt {
    pub reason: String,
    pub message: String,
}

impl Halt {
    pub fn new(reason: &str, message: impl Into<String>) -> Self {
        Self {
            reason: reason.to_owned(),
            message: message.into(),
        }
    }
}

/// A node that does not count as updated.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Behind {
    pub lag: Lag,
    pub node: String,
    pub message: String,
}

#[derive(Debug, Default)]
pub struct Progress {
    pub nodes: usize,
    pub updated: usize,
    pub halt: Option<Halt>,
    pub behind: Vec<Behind>,
    pub record: RolloutStatus,
}

#[derive(Default)]
pub struct Plan {
    /// Merge patches, by the name of the Node. Those that begin or end a turn or a start come first.
    pub patches: Vec<(String, Value)>,
    /// The Nodes whose pods at stake are to be evicted.
    pub evictions: Vec<String>,
    pub progress: Progress,
    /// When to plan again, should nothing change.
    pub again_in: Option<Duration>,
}

struct Planner<'a> {
    pool: &'a Pool,
    members: &'a [Member<'a>],
    /// For each member, why its kubelet is behind.
    lags: Vec<Option<(Lag, String)>>,
    turns: BTreeMap<String, (TurnRecord, Step)>,
    tried: Vec<String>,
    failures: Vec<Failure>,
    now: Timestamp,
}

/// `members` are in the order of their names.
pub fn plan(pool: &Pool, members: &[Member<'_>], record: &RolloutStatus, now: Timestamp) -> Plan {
    let mut planner = Planner {
        pool,
        members,
        lags: members.iter().map(Member::lag_of_kubelet).collect(),
        turns: BTreeMap::new(),
        tried: record.tried.clone(),
        failures: Vec::new(),
        now,
    };
    planner.follow_turns(&record.turns);
    planner.follow_failures(&record.failures);
    let halt = planner.halt();
    let may_begin = halt.is_none() && !pool.paused;
    if may_begin {
        planner.give_turns();
    }
    planner.into_plan(halt, may_begin)
}

impl<'a> Planner<'a> {
    fn member(&self, name: &str) -> Option<&'a Member<'a>> {
        let found = self
            .members
            .binary_search_by_key(&name, |member| member.name());
        found.ok().map(|position| &self.members[position])
    }

    fn lagging(&self) -> impl Iterator<Item = (&'a Member<'a>, Lag, &str)> {
        let all = self.members.iter().zip(&self.lags);
        let of_this_pool = all.filter(|(member, _)| member.role != Role::Contested);
        of_this_pool.filter_map(|(member, lag)| {
            lag.as_ref()
                .map(|(lag, text)| (member, *lag, text.as_str()))
        })
    }

    /// A turn that only its Node shows counts too, as after a restore that has lost the status.
    fn follow_turns(&mut self, recorded: &[TurnRecord]) {
        let shown = self
            .members
            .iter()
            .filter(|it| it.lacks)
            .filter_map(|member| {
                let label = member.label.clone()?;
                Some(TurnRecord {
                    node: member.name().to_owned(),
                    revision: label.revision?,
                    for_labels: false,
                    since: label.since,
                    well_since: None,
                })
            });
        let all = shown.chain(recorded.iter().cloned());
        for (name, mut turn) in BTreeMap::from_iter(all.map(|turn| (turn.node.clone(), turn))) {
            let member = self.member(&name);
            match turn::follow(self.pool, member, &mut turn, self.now) {
                Step::Void => {}
                Step::Done => {
                    let proves =
                        turn.for_labels || member.is_some_and(Member::can_prove_the_change);
                    if proves && !self.tried.contains(&turn.revision) {
                        self.tried.push(turn.revision);
                    }
                }
                step => drop(self.turns.insert(name, (turn, step))),
            }
        }
    }

    /// A failure stands until the change is another, or its node has taken it after all.
    fn is_over(&self, failure: &Failure) -> bool {
        let member = self.member(&failure.node);
        let is_leaving = member.is_some_and(|it| it.role == Role::Leaving);
        let is_wanted = failure.revision == self.pool.for_members.revision
            || (failure.revision == self.pool.for_leavers.revision
                && (is_leaving || member.is_none()));
        let has_succeeded = member.is_some_and(|it| {
            it.target.revision == failure.revision && !it.lacks && it.unwell().is_none()
        });
        !is_wanted
            || (has_succeeded && failure.reason != HARMED)
            || (is_leaving && failure.reason == SILENT)
    }

    fn follow_failures(&mut self, recorded: &[Failure]) {
        let failure_of = |member: &Member<'_>| {
            let (reason, what) =
                member
                    .failure()
                    .or_else(|| match self.turns.get(member.name())? {
                        (_, Step::Failed(reason, what)) => Some((*reason, what.clone())),
                        _ => None,
                    })?;
            Some(Failure {
                revision: member.target.revision.clone(),
                node: member.name().to_owned(),
                reason: reason.to_owned(),
                message: format!("Node {} {what}", member.name()),
            })
        };
        let standing = recorded.iter().filter(|it| !self.is_over(it)).cloned();
        let mut failures =
            Vec::from_iter(standing.chain(self.members.iter().filter_map(failure_of)));
        failures.sort_by_key(|it| it.reason == SILENT);
        let mut failed = BTreeSet::new();
        failures.retain(|it| failed.len() < MAX_FAILURES && failed.insert(it.node.clone()));
        if let Some(worst) = failures.first() {
            self.tried.clear();
            // A node that has failed may still succeed. Any other stops, even in its drain.
            let may_go_on = |node: &str| {
                failures
                    .iter()
                    .any(|it| it.node == node && (it.reason != SILENT || worst.reason == SILENT))
            };
            for (turn, step) in self.turns.values_mut() {
                if !turn.for_labels
                    && !may_go_on(&turn.node)
                    && matches!(step, Step::Going | Step::Failed(..))
                {
                    *step = Step::Withdrawn;
                }
            }
        }
        self.failures = failures;
    }

    fn halt(&self) -> Option<Halt> {
        let failed = self
            .failures
            .first()
            .map(|it| Halt::new(&it.reason, &it.message));
        let refusing = self
            .lagging()
            .filter(|(member, lag, _)| *lag == Lag::Refuses && member.role != Role::Leaving);
        let refusing = Vec::from_iter(refusing);
        let refused = refusing.first().map(|(first, _, cause)| {
            let mut message = format!("Node {} refuses the change: {cause}", first.name());
            if refusing.len() > 1 {
                let others = Vec::from_iter(refusing[1..].iter().map(|(member, ..)| member.name()));
                let verb = if others.len() == 1 { "does" } else { "do" };
                message += &format!("; so {verb} {}", some_of(&others));
            }
            Halt::new("NodeRefused", message)
        });
        let blocked = self.turns.values().find(|(_, step)| *step == Step::Blocked);
        let blocked = blocked
            .and_then(|(turn, _)| self.member(&turn.node))
            .map(|member| {
                let message = format!(
                    "Node {} was not drained in time: {}",
                    member.name(),
                    eviction(member)
                );
                Halt::new("DrainBlocked", message)
            });
        failed.or(refused).or(blocked).or(self.pool.halt.clone())
    }

    /// Whether every node that can judge the change has accepted it. Those that leave have a change of their own.
    fn all_accept(&self, leaving: bool) -> bool {
        !self.lagging().any(|(member, lag, _)| {
            let is_taking_it = self.is_changing(member)
                && self
                    .turns
                    .get(member.name())
                    .is_some_and(|(turn, _)| turn.revision == member.target.revision);
            let is_unheard = lag == Lag::Judging && member.lacks && !is_taking_it;
            let holds_up = lag == Lag::Refuses
                || (is_unheard && !(leaving && member.node.daemon_has_stopped()));
            holds_up && (member.role == Role::Leaving) == leaving
        })
    }

    fn is_changing(&self, member: &Member<'_>) -> bool {
        let step = self.turns.get(member.name()).map(|(_, step)| step);
        step.is_some_and(|step| !matches!(step, Step::Unbegun | Step::SetAside))
    }

    fn give_turns(&mut self) {
        let accepted = [false, true].map(|leaving| self.all_accept(leaving));
        let mut wanted = Vec::new();
        for (member, lag) in self.members.iter().zip(&self.lags) {
            let waits =
                |lag: Option<&(Lag, String)>| lag.is_some_and(|(lag, _)| *lag == Lag::Waiting);
            if waits(lag.as_ref()) && accepted[usize::from(member.role == Role::Leaving)] {
                wanted.push((member, &member.target.revision, false));
            } else if member.has_costly_changes()
                && member.awaited.is_none()
                && waits(member.lag_of_marks().as_ref())
            {
                wanted.push((member, &self.pool.marks_revision, true));
            }
        }
        wanted.retain(|(member, ..)| member.role != Role::Contested);
        wanted.sort_by_key(|(member, _, for_labels)| !for_labels && !member.can_prove_the_change());
        let staying = self.members.iter().filter(|it| it.role != Role::Leaving);
        let places = self.pool.places(staying.count());
        for (member, revision, for_labels) in wanted {
            let own = self.turns.get(member.name());
            if own.is_some_and(|(_, step)| *step != Step::Unbegun) {
                continue;
            }
            let others = self
                .turns
                .values()
                .filter(|(turn, step)| *step != Step::SetAside && turn.node != member.name());
            let others = Vec::from_iter(others.map(|(turn, _)| &turn.revision));
            let all_are_tried = || {
                others
                    .iter()
                    .chain([&revision])
                    .all(|it| self.tried.contains(it))
            };
            if others.is_empty() || (others.len() < places && all_are_tried()) {
                let turn = TurnRecord {
                    node: member.name().to_owned(),
                    revision: revision.clone(),
                    for_labels,
                    since: self.now,
                    well_since: None,
                };
                self.turns.insert(turn.node.clone(), (turn, Step::Going));
            }
        }
    }
}
