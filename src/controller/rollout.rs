//! Pure: a pool and its Nodes in; a patch for each Node, and the pool's progress, out.

use std::collections::BTreeSet;
use std::sync::Arc;

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use serde_json::{Map, Value, json};

use super::marks::{Changes, has_taint};
use crate::api::Reason;
use crate::api::member::{LEAVING, OFFER, Offer, POOL, TURN, Turn};
use crate::api::node_pool::NodePool;
use crate::api::report::{MAX_MESSAGE_CHARS, PoolReport};
use crate::cluster::node_summary::NodeSummary;
use crate::error::{Error, Result};
use crate::model::label::Labels;
use crate::model::pool::PoolSettings;
use crate::model::printable;
use crate::model::profile::NodeConfigView;
use crate::model::taint::Taint;

/// A daemon answers within a second, and within half a minute after the API server has restarted.
const ANSWER_LIMIT: SignedDuration = SignedDuration::from_secs(60);
/// This allows for a change and its rollback that each wait four minutes for the kubelet.
const TURN_LIMIT: SignedDuration = SignedDuration::from_mins(10);
/// The time that evictions get to begin, and an admin to see them.
const SETTLING: SignedDuration = SignedDuration::from_secs(15);

/// A `NodePool` whose spec has been checked.
#[derive(Clone, Debug)]
pub struct Pool {
    name: String,
    labels: Labels,
    taints: Vec<Taint>,
    settings: PoolSettings,
    node_config_uid: Option<String>,
    max_unavailable: usize,
    paused: bool,
    /// A halt with a cause outside the members' turns, such as a member that cannot be read.
    pub halt: Option<Halt>,
}

impl Pool {
    pub fn of(object: &NodePool, profile: NodeConfigView) -> Result<Self> {
        let spec = &object.spec;
        let name = object.name_any();
        let node_config = match profile {
            NodeConfigView::Object(node_config) => Some(node_config),
            NodeConfigView::Absent => None,
            NodeConfigView::Unknown => {
                let problem = "the NodeConfig is of a later release than this controller";
                return Err(Error::config(problem));
            }
        };
        let settings = PoolSettings {
            latency_profile: node_config.as_ref().and_then(|it| it.profile),
            ..spec.settings()
        };
        settings.check()?;
        spec.parsed_subnets()?;
        let mut labels = spec.checked_labels()?.clone();
        labels.insert(POOL.to_owned(), name.clone());
        Ok(Self {
            name,
            labels,
            taints: spec.parsed_taints()?,
            settings,
            node_config_uid: node_config.map(|it| it.uid),
            max_unavailable: usize::try_from(spec.rollout.max_unavailable).unwrap_or_default(),
            paused: spec.rollout.paused,
            halt: None,
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Listed,
    ByToken,
    /// It is no longer a member, and still has some of what the pool gave it.
    Leaving,
    /// Another pool claims it too, or may. It is left as it is, but a turn that it has still counts.
    Contested,
}

#[derive(Clone, Debug)]
pub struct Member {
    pub node: Arc<NodeSummary>,
    pub changes: Changes,
    /// The labels among `changes` that its pods select.
    pub selected: BTreeSet<String>,
    /// Whether pods that were told to go during its turn are still there.
    pub is_evicting: bool,
    role: Role,
    settings: PoolSettings,
    revision: String,
    turn: Option<Turn>,
    report: Option<PoolReport>,
}

/// Why a pool is halted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Halt {
    pub reason: &'static str,
    pub message: String,
}

#[derive(Debug, Default)]
pub struct Progress {
    pub nodes: usize,
    pub updated: usize,
    pub halt: Option<Halt>,
    /// The nodes whose turn it is.
    pub busy: Vec<String>,
    /// How many have more to come from the controller, at once or in a turn.
    pub waiting: usize,
    /// The nodes that get their settings only from `nodereg apply`.
    pub manual: Vec<String>,
    /// The nodes that are passed over until they are Ready.
    pub not_ready: Vec<String>,
}

#[derive(Default)]
pub struct Plan {
    /// Merge patches, by the name of the Node.
    pub patches: Vec<(String, Value)>,
    pub progress: Progress,
}

/// How a turn stands.
#[derive(Debug)]
enum MemberState {
    Over,
    Busy,
    /// The spec has changed under it. The node may be in mid-restart, so it keeps its place until
    /// it has seen that the offer is withdrawn.
    Outdated,
    /// A silent node that is leaving holds nobody up, or there would be no way to be rid of it.
    SetAside,
    Failed(Halt),
}

impl Member {
    pub fn new(pool: &Pool, node: Arc<NodeSummary>, role: Role) -> Self {
        let mut changes = Changes::to(&node, &pool.labels, &pool.taints);
        let mut settings = pool.settings.clone();
        if role == Role::Leaving {
            changes = Changes::to(&node, &Labels::new(), &[]);
            settings.kubelet.clear();
        }
        let report = node.report().and_then(|report| report.ok());
        Self {
            turn: Turn::in_labels(node.labels()),
            report: report.and_then(|report| report.pool),
            revision: settings.revision(),
            selected: BTreeSet::new(),
            is_evicting: false,
            node,
            role,
            changes,
            settings,
        }
    }

    /// When its turn for labels and taints began, if it has one.
    pub fn marks_turn(&self) -> Option<Timestamp> {
        let turn = self.turn.as_ref()?;
        turn.revision.is_none().then_some(turn.since)
    }

    fn lacks_settings(&self) -> bool {
        match &self.report {
            Some(report) => report.applied != self.revision,
            None => self.role != Role::Leaving && self.settings != PoolSettings::default(),
        }
    }

    fn is_automatic(&self) -> bool {
        self.report.as_ref().is_some_and(|report| report.automatic)
    }

    fn is_ready(&self) -> bool {
        self.node.readiness() == Some(true)
    }

    fn has_costly_changes(&self) -> bool {
        self.changes.harmless(&self.selected) != self.changes
    }

    /// The settings come first: a kubelet does not restart while a pod selects a label that it has lost.
    fn next_turn(&self, now: Timestamp) -> Option<Turn> {
        let takes_settings = self.lacks_settings() && self.is_automatic() && self.is_ready();
        let needs_turn = takes_settings || self.has_costly_changes();
        (needs_turn && self.role != Role::Contested).then(|| Turn {
            since: now,
            revision: takes_settings.then(|| self.revision.clone()),
        })
    }

    fn verdict(&self, now: Timestamp) -> MemberState {
        let Some(turn) = &self.turn else {
            return MemberState::Over;
        };
        let age = now.duration_since(turn.since);
        match &turn.revision {
            Some(revision) => self.verdict_on_settings(revision, age),
            None if age < SETTLING => MemberState::Busy,
            // The pods of a node that is down never end.
            None if self.is_evicting && self.is_ready() && age < TURN_LIMIT => MemberState::Busy,
            None => MemberState::Over,
        }
    }

    fn verdict_on_settings(&self, revision: &str, age: SignedDuration) -> MemberState {
        let report = self.report.as_ref();
        let answer = report.filter(|report| report.offered.as_deref() == Some(revision));
        let silence = if self.node.readiness().is_none() {
            Some("has a kubelet that no longer reports".to_owned())
        } else if answer.is_none() && age > ANSWER_LIMIT {
            Some(format!("has not answered within {ANSWER_LIMIT:#}"))
        } else if self.node.daemon_has_stopped() {
            Some("has a stopped nodereg daemon".to_owned())
        } else if age > TURN_LIMIT {
            Some(format!("has not finished within {TURN_LIMIT:#}"))
        } else {
            None
        };
        let failure = answer.and_then(|answer| answer.failure.as_ref());
        if revision != self.revision {
            // A daemon answers before it restarts the kubelet, so a node without an answer has not begun.
            let may_be_restarting = answer.is_some() && failure.is_none() && silence.is_none();
            return if may_be_restarting {
                MemberState::Outdated
            } else {
                MemberState::Over
            };
        }
        if let Some(failure) = failure {
            let message = printable(&failure.message, MAX_MESSAGE_CHARS);
            return if failure.reason == Reason::RolledBack.to_string() {
                self.failed("RolledBack", &format!("rolled the change back: {message}"))
            } else {
                self.failed("NodeRefused", &format!("refused the change: {message}"))
            };
        }
        let is_done =
            |answer: &PoolReport| !self.lacks_settings() && !answer.unfinished && self.is_ready();
        match (answer, silence) {
            (Some(answer), _) if is_done(answer) || !answer.automatic => MemberState::Over,
            (_, Some(_)) if self.role == Role::Leaving => MemberState::SetAside,
            (_, Some(silence)) => self.failed("NodeSilent", &silence),
            (_, None) => MemberState::Busy,
        }
    }

    fn failed(&self, reason: &'static str, what: &str) -> MemberState {
        let message = format!("Node {} {what}", self.node.name());
        MemberState::Failed(Halt { reason, message })
    }

    fn is_updated(&self) -> bool {
        self.changes.is_empty() && !self.lacks_settings()
    }

    /// `None` if the Node is as it should be.
    fn patch(&self, pool: &Pool, turn: Option<&Turn>, may_begin: bool) -> Option<Value> {
        let node = &self.node;
        let begins_costly =
            turn.is_some_and(|turn| turn.revision.is_none()) && turn != self.turn.as_ref();
        let changes = if begins_costly {
            self.changes.clone()
        } else {
            self.changes.harmless(&self.selected)
        };
        let brought: &[Taint] = match self.role {
            Role::ByToken => &pool.taints,
            _ => &[],
        };
        let is_new = !node.labels().contains_key(POOL);
        let (mut labels, taints) = changes.applied_to(node, if is_new { brought } else { &[] });

        let stays = self.role != Role::Leaving || turn.is_some() || !self.is_updated();
        let leaving = (stays && self.role == Role::Leaving).then(|| pool.name.clone());
        for (key, value) in [(TURN, turn.map(Turn::to_string)), (LEAVING, leaving)] {
            match value {
                Some(value) => labels.insert(key.to_owned(), value),
                None => labels.remove(key),
            };
        }
        let present = brought.iter().filter(|taint| has_taint(&taints, taint));
        let mut offer = Offer {
            taints: present.cloned().collect(),
            ..Offer::default()
        };
        let has_turn = turn.is_some_and(|turn| turn.revision.as_ref() == Some(&self.revision));
        if has_turn || (may_begin && self.lacks_settings() && !self.is_automatic()) {
            offer.settings = Some(self.settings.clone());
            offer.node_config_uid.clone_from(&pool.node_config_uid);
        }
        // A node that has left keeps its empty offer, which tells it to register without the taints.
        let offer = json!(offer).to_string();

        let labels = difference(node.labels(), &labels);
        let has_offer = node.annotations().get(OFFER) == Some(&offer);
        if labels.is_empty() && taints == node.spec.taints && has_offer {
            return None;
        }
        // Taints are replaced as a list, and the plan holds only for this version of the Node.
        let metadata = json!({"resourceVersion": node.metadata.resource_version, "labels": labels, "annotations": {OFFER: offer}});
        Some(json!({"metadata": metadata, "spec": {"taints": taints}}))
    }
}

fn difference(old: &Labels, new: &Labels) -> Map<String, Value> {
    old.keys()
        .chain(new.keys())
        .filter(|key| old.get(*key) != new.get(*key))
        .map(|key| (key.clone(), json!(new.get(key))))
        .collect()
}

/// `members` are in the order in which they get their turns.
pub fn plan(pool: &Pool, members: &[Member], now: Timestamp) -> Plan {
    let verdicts: Vec<MemberState> = members.iter().map(|member| member.verdict(now)).collect();
    let halt = verdicts.iter().find_map(|verdict| match verdict {
        MemberState::Failed(halt) => Some(halt.clone()),
        _ => None,
    });
    let halt = halt.or_else(|| pool.halt.clone());
    let may_begin = halt.is_none() && !pool.paused;
    let holds_place = |it: &&MemberState| !matches!(it, MemberState::Over | MemberState::SetAside);
    let taken = verdicts.iter().filter(holds_place).count();
    let places = if may_begin { pool.max_unavailable } else { 0 };
    let mut free = places.saturating_sub(taken);

    let mut plan = Plan::default();
    plan.progress.halt = halt;
    for (member, verdict) in members.iter().zip(verdicts) {
        let turn = match verdict {
            MemberState::Over if free == 0 => None,
            MemberState::Over => member.next_turn(now).inspect(|_| free -= 1),
            _ => member.turn.clone(),
        };
        if member.role == Role::Contested {
            continue;
        } else if matches!(verdict, MemberState::SetAside) {
            plan.progress.not_ready.push(member.node.name().to_owned());
        } else {
            plan.progress.count(member, turn.is_some(), now);
        }
        if let Some(patch) = member.patch(pool, turn.as_ref(), may_begin) {
            plan.patches.push((member.node.name().to_owned(), patch));
        }
    }
    plan
}

impl Progress {
    fn count(&mut self, member: &Member, has_turn: bool, now: Timestamp) {
        let name = member.node.name().to_owned();
        let stays = member.role != Role::Leaving;
        self.nodes += usize::from(stays);
        if has_turn {
            self.busy.push(name);
        } else if member.is_updated() {
            self.updated += usize::from(stays);
        } else if !member.changes.is_empty() || member.next_turn(now).is_some() {
            self.waiting += 1;
        } else if member.is_automatic() {
            self.not_ready.push(name);
        } else {
            self.manual.push(name);
        }
    }
}
