//! A member, as its Node shows it.

use std::sync::Arc;

use kube::ResourceExt;

use super::pool::{Pool, Target};
use super::stakes::Stakes;
use crate::api::member::{Offer, Turn};
use crate::api::report::{
    MAX_MESSAGE_CHARS, PoolReport, ReportedProblem, Setback, Verdict, describe_overrides,
};
use crate::cluster::node_summary::NodeSummary;
use crate::controller::marks::Changes;
use crate::model::label::Labels;
use crate::model::printable;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Listed,
    ByToken,
    /// It is no longer a member, and still has some of what the pool gave it.
    Leaving,
    /// Another pool claims it too, or may. It is left as it is, but a turn that it has still counts.
    Contested,
}

impl Role {
    pub fn stays(self) -> bool {
        matches!(self, Self::Listed | Self::ByToken)
    }
}

/// Why a node does not count as updated. The first that any node has is the pool's reason.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lag {
    Failed,
    Refuses,
    Changing,
    Judging,
    Waiting,
    PodLoss,
    KubeletNotInstalled,
    Starting,
    NotReady,
    NeedsApply,
    Unwell,
    Conflict,
    NoNode,
    Overridden,
}

pub struct Member<'a> {
    pub pool: &'a Pool,
    pub node: Arc<NodeSummary>,
    pub role: Role,
    /// What its labels and taints need, and what that would cost.
    pub changes: Changes,
    pub stakes: Stakes,
    /// What of the pool's `startup` is not ready there, if that has been looked at.
    pub awaited: Option<String>,
    pub target: &'a Target,
    /// The turn and the offer that its Node shows.
    pub label: Option<Turn>,
    pub offer: Offer,
    /// Whether its kubelet has yet to get the target.
    pub lacks: bool,
    /// `None` also until its daemon has seen that it is a member.
    report: Option<PoolReport>,
    pub has_daemon: bool,
    is_stale: bool,
}

impl<'a> Member<'a> {
    pub fn new(pool: &'a Pool, node: Arc<NodeSummary>, role: Role) -> Self {
        let (changes, target) = match role {
            Role::Leaving => (Changes::to(&node, &Labels::new(), &[]), &pool.for_leavers),
            _ => (
                Changes::to(&node, &pool.labels, &pool.taints),
                &pool.for_members,
            ),
        };
        let whole = node.report().and_then(Result::ok);
        let is_stale = whole.as_ref().is_some_and(|it| node.may_have_outlived(it));
        let has_daemon = whole.is_some();
        let report = whole.and_then(|it| it.pool);
        Self {
            lacks: match &report {
                Some(report) => report.lacks(&target.offer),
                None => role != Role::Leaving && !target.is_empty,
            },
            label: Turn::in_labels(node.labels()),
            offer: node.offer().unwrap_or_default(),
            stakes: Stakes::default(),
            awaited: None,
            pool,
            node,
            role,
            changes,
            target,
            report,
            has_daemon,
            is_stale,
        }
    }

    pub fn name(&self) -> &str {
        self.node.name()
    }

    pub fn is_ready(&self) -> bool {
        self.node.readiness() == Some(true)
    }

    pub fn takes_turns(&self) -> bool {
        self.report
            .as_ref()
            .is_some_and(|it| it.takes_turns(self.pool.terms))
    }

    /// A daemon says this before it begins, and takes it back only once it has stopped.
    pub fn is_in_turn_for(&self, revision: &str) -> bool {
        self.report
            .as_ref()
            .is_some_and(|it| it.in_turn && it.offered.as_deref() == Some(revision))
    }

    /// Its report, if that is about the target.
    fn answer(&self) -> Option<&PoolReport> {
        self.report
            .as_ref()
            .filter(|it| it.offered.as_ref() == Some(&self.target.revision))
    }

    fn verdict(&self) -> Option<&Verdict> {
        let verdict = self.answer()?.verdict.as_ref();
        verdict.filter(|it| it.terms == self.pool.terms && !self.is_stale)
    }

    pub fn has_restarted(&self) -> bool {
        self.answer().is_some_and(|it| it.restarted)
    }

    /// A member that overrides a setting shows nothing about that setting.
    pub fn can_prove_the_change(&self) -> bool {
        let overridden = match self.verdict() {
            Some(verdict) => Some(&verdict.overridden),
            None => self.report.as_ref().map(|it| &it.overridden),
        };
        overridden.is_some_and(Vec::is_empty)
    }

    /// The reason for the halt, and what happened, if the change has touched this node and failed.
    pub fn failure(&self) -> Option<(&'static str, String)> {
        let failure = self.answer()?.failure.as_ref()?;
        let (reason, what) = match failure.setback() {
            Setback::RolledBack => (super::ROLLED_BACK, "rolled the change back"),
            Setback::Harmed => (super::HARMED, "has got worse"),
            Setback::LacksKubelet | Setback::Refuses => return None,
        };
        Some((reason, format!("{what}: {}", text_of(failure))))
    }

    /// Why it does not take the target, if it has said so under the present terms.
    pub fn objection(&self) -> Option<(Lag, String)> {
        let answer = self
            .answer()
            .filter(|it| it.in_turn || self.verdict().is_some())?;
        let failure = answer.failure.as_ref()?;
        let lag = match failure.setback() {
            Setback::LacksKubelet => Lag::KubeletNotInstalled,
            _ => Lag::Refuses,
        };
        Some((lag, text_of(failure)))
    }

    fn shortfall(&self) -> Option<(Lag, String)> {
        Some((
            Lag::Unwell,
            text_of(self.report.as_ref()?.shortfall.as_ref()?),
        ))
    }

    /// Why nobody can say that it runs well, if nobody can.
    pub fn unwell(&self) -> Option<(Lag, String)> {
        if !self.is_ready() {
            Some((Lag::NotReady, "it is not Ready".to_owned()))
        } else if self.node.daemon_has_stopped() {
            Some((Lag::Unwell, "its nodereg daemon is stopped".to_owned()))
        } else if self.is_stale || self.report.is_none() {
            Some((
                Lag::Judging,
                "its nodereg daemon has not answered".to_owned(),
            ))
        } else {
            self.shortfall().or(self.lag_of_startup())
        }
    }

    pub fn lag_of_startup(&self) -> Option<(Lag, String)> {
        self.awaited.clone().map(|awaited| (Lag::Starting, awaited))
    }

    /// What stands between its kubelet and the target, apart from a turn that it has.
    pub fn lag_of_kubelet(&self) -> Option<(Lag, String)> {
        let lag = |lag: Lag, text: &str| Some((lag, text.to_owned()));
        if let Some((_, what)) = self.failure() {
            return lag(Lag::Failed, &format!("it {what}"));
        }
        if !self.lacks {
            // Labels and taints are seen on the Node, so they need no word from a daemon.
            let has_spoken = self.report.is_some() || !self.has_daemon || self.is_stale;
            if self.role == Role::Leaving {
                return None;
            } else if self.target.is_empty && has_spoken {
                return self.shortfall();
            }
            let overrides = self
                .report
                .as_ref()
                .and_then(|it| describe_overrides(&it.overridden));
            return self
                .unwell()
                .or(overrides.map(|text| (Lag::Overridden, text)));
        }
        if !self.has_daemon {
            lag(Lag::NeedsApply, "it runs no nodereg daemon")
        } else if !self.is_ready() {
            lag(Lag::NotReady, "it is skipped until it is Ready")
        } else if self.node.daemon_has_stopped() {
            let kind = if self.takes_turns() {
                Lag::Judging
            } else {
                Lag::NeedsApply
            };
            lag(kind, "its nodereg daemon is stopped")
        } else if let Some(objection) = self.objection() {
            Some(objection)
        } else if self.verdict().is_none() {
            lag(Lag::Judging, "it has not checked the change yet")
        } else if self.takes_turns() {
            // Its turn could not end, so it is passed over.
            self.lag_of_startup()
                .or(lag(Lag::Waiting, "it waits for its turn"))
        } else {
            lag(Lag::NeedsApply, "run `nodereg apply` there")
        }
    }

    pub fn has_costly_changes(&self) -> bool {
        self.changes.harmless(&self.stakes.selected) != self.changes
    }

    pub fn lag_of_marks(&self) -> Option<(Lag, String)> {
        match self
            .stakes
            .obstacle(self.pool.terms)
            .filter(|_| self.has_costly_changes())
        {
            Some(obstacle) => Some((Lag::PodLoss, obstacle)),
            None if self.changes.is_empty() => None,
            None => Some((Lag::Waiting, "it waits for labels or taints".to_owned())),
        }
    }
}

fn text_of(problem: &ReportedProblem) -> String {
    printable(&problem.message, MAX_MESSAGE_CHARS)
}
