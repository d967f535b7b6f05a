//! What follows once the turns are settled: a patch for each Node, the pool's progress, and when to look again.

use std::time::Duration;

use super::member::{Lag, Member, Role};
use super::patch::{self, Orders};
use super::startup::Gate;
use super::turn::Step;
use super::{Behind, Halt, Plan, Planner};
use crate::api::pool_status::{RolloutStatus, TurnRecord};
use crate::model::some_of;

/// No watch shows that pods have gone or are Ready, or that a turn has run out of time.
const POD_POLL: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_secs(10);

impl Planner<'_> {
    fn lag_of(
        &self,
        member: &Member<'_>,
        of_kubelet: Option<(Lag, String)>,
        gate: Gate,
    ) -> Option<(Lag, String)> {
        let doing = match self
            .turns
            .get(member.name())
            .filter(|_| self.is_changing(member))
        {
            None => None,
            Some((_, Step::Evicting | Step::Blocked)) => Some(eviction(member)),
            Some(_) if member.awaited.is_some() && !member.lacks => member.awaited.clone(),
            Some((turn, _)) if turn.well_since.is_some() => {
                Some("it must stay healthy for rollout.soak".to_owned())
            }
            Some(_) if member.lacks || of_kubelet.is_none() => {
                Some("it is taking the change".to_owned())
            }
            Some(_) => of_kubelet.clone().map(|(_, cause)| cause),
        };
        let lags = [
            doing.map(|it| (Lag::Changing, it)),
            of_kubelet,
            member.lag_of_marks(),
            gate.awaited.map(|it| {
                (
                    if member.awaited.is_some() {
                        Lag::Starting
                    } else {
                        Lag::NotReady
                    },
                    it,
                )
            }),
        ];
        lags.into_iter().flatten().min()
    }

    pub fn into_plan(mut self, halt: Option<Halt>, may_begin: bool) -> Plan {
        let mut plan = Plan::default();
        let is_behind = |member: &Member<'_>| {
            member.role != Role::Contested && member.lacks && member.has_daemon && member.is_ready()
        };
        let lasts = !self.failures.is_empty()
            || !self.turns.is_empty()
            || self.members.iter().any(is_behind);
        let accepted = [false, true].map(|leaving| may_begin && self.all_accept(leaving));
        for (member, lag) in self.members.iter().zip(&self.lags) {
            let name = member.name().to_owned();
            let turn = self.turns.get(&name);
            let is_shown = |(_, step): &&(TurnRecord, Step)| {
                !matches!(step, Step::Withdrawn | Step::Unbegun | Step::SetAside)
            };
            let has_failed = self.failures.iter().any(|it| it.node == name);
            let is_accepted = accepted[usize::from(member.role == Role::Leaving)];
            let orders = Orders {
                gate: member.gate(self.now),
                step: turn.map(|(_, step)| step),
                turn: turn.filter(is_shown).map(|(turn, _)| turn.label()),
                closes: turn.is_some_and(|(turn, step)| {
                    turn.for_labels
                        && turn.well_since.is_none()
                        && matches!(step, Step::Going | Step::Evicting)
                }),
                offers_the_change: member.lacks
                    || (lasts && member.offer.revision().as_ref() == Some(&member.target.revision)),
                invites: member.lacks
                    && member.has_daemon
                    && !member.takes_turns()
                    && (is_accepted || has_failed),
            };
            if let Some(patch) = patch::of_member(member, &orders) {
                let is_urgent = turn.is_some()
                    || member.label.is_some()
                    || orders.gate.awaited.is_some() != member.node.is_starting();
                plan.patches.insert(
                    if is_urgent { 0 } else { plan.patches.len() },
                    (name.clone(), patch),
                );
            }
            if orders.step == Some(&Step::Evicting) && self.failures.is_empty() {
                plan.evictions.push(name.clone());
            }
            let stays = usize::from(member.role.stays());
            plan.progress.nodes += stays;
            match self
                .lag_of(member, lag.clone(), orders.gate)
                .filter(|_| member.role != Role::Contested)
            {
                Some((lag, message)) => plan.progress.behind.push(Behind {
                    lag,
                    node: name,
                    message,
                }),
                None => plan.progress.updated += stays,
            }
        }
        let gone = self.turns.keys().filter(|name| self.member(name).is_none());
        plan.progress.behind.extend(gone.map(|name| Behind {
            lag: Lag::Changing,
            node: name.clone(),
            message: "it left the pool or lost its Node in its turn, and keeps its place until that turn would have ended".to_owned(),
        }));
        // Whoever needs this change later goes alone again.
        if plan
            .progress
            .behind
            .iter()
            .all(|it| it.lag > Lag::NeedsApply)
        {
            self.tried.clear();
        }
        let pool = self.pool;
        let wanted = [
            &pool.for_members.revision,
            &pool.for_leavers.revision,
            &pool.marks_revision,
        ];
        self.tried.retain(|revision| wanted.contains(&revision));
        plan.again_in = self.next_look(&plan);
        plan.progress.halt = halt;
        plan.progress.record = RolloutStatus {
            turns: self.turns.into_values().map(|(turn, _)| turn).collect(),
            tried: self.tried,
            failures: self.failures,
        };
        plan
    }

    fn next_look(&self, plan: &Plan) -> Option<Duration> {
        let of_turn = |(turn, _): &(TurnRecord, Step)| {
            let left = turn
                .well_since
                .map(|since| self.pool.soak - self.now.duration_since(since));
            left.and_then(|it| it.try_into().ok())
                .unwrap_or(POLL)
                .min(POLL)
        };
        let awaits_pods = plan.progress.behind.iter().any(|it| it.lag == Lag::PodLoss);
        let is_urgent =
            !plan.evictions.is_empty() || self.members.iter().any(|it| it.awaited.is_some());
        let polls = [awaits_pods.then_some(POLL), is_urgent.then_some(POD_POLL)];
        self.turns
            .values()
            .map(of_turn)
            .chain(polls.into_iter().flatten())
            .min()
    }
}

pub fn eviction(member: &Member<'_>) -> String {
    let refusal = member.stakes.refusal.iter().map(|it| format!(" ({it})"));
    format!(
        "{} must be evicted first{}",
        some_of(&member.stakes.pods),
        String::from_iter(refusal)
    )
}
