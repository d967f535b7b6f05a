//! What must hold after every step, whatever has gone wrong.

use std::collections::BTreeSet;

use serde_json::Value;
use tokio::time::Instant;

use super::Simulation;
use super::member::Member;
use crate::api::pool_status::NodePoolStatus;

pub struct Rollback {
    node: String,
    revision: String,
    at: Instant,
}

/// What has happened since an admin last changed the kubelet's settings or version, or asked for a retry.
#[derive(Default)]
pub struct History {
    rollbacks: Vec<Rollback>,
    is_halted: bool,
    /// The members that were changing at that edit, and may still roll the change before it back.
    busy_before: BTreeSet<String>,
}

impl History {
    pub fn begin(members: &[Member]) -> Self {
        let busy = members.iter().filter(|it| it.is_changing());
        Self {
            busy_before: busy.map(|it| it.name.clone()).collect(),
            ..Self::default()
        }
    }
}

impl Simulation<'_> {
    pub(super) fn check_members(&mut self) {
        let changing = Vec::from_iter(self.members.iter().filter(|it| it.is_changing()));
        let names = Vec::from_iter(changing.iter().map(|it| &it.name));
        assert!(
            changing.len() <= self.places,
            "the budget is broken by {names:?}"
        );
        self.seen.most_at_once = self.seen.most_at_once.max(changing.len());
        self.history
            .busy_before
            .retain(|name| names.contains(&name));
        for member in changing {
            let Some(revision) = member.new_rollback() else {
                continue;
            };
            self.seen.rollbacks += 1;
            if self.history.busy_before.contains(&member.name) {
                continue;
            }
            let mut earlier = self.history.rollbacks.iter();
            let is_repeat = earlier.any(|it| it.node == member.name && it.revision == revision);
            assert!(
                !is_repeat,
                "{} has tried a change again that it had rolled back",
                member.name
            );
            self.history.rollbacks.push(Rollback {
                node: member.name.clone(),
                revision,
                at: Instant::now(),
            });
        }
    }

    pub(super) fn check_node(&self, member: &Member) {
        let expels = member.host.cluster.node()["spec"]["taints"]
            .to_string()
            .contains("NoExecute");
        assert!(
            !expels || member.host.cluster.objects().pods.is_empty(),
            "a taint has cost {} its pod",
            member.name
        );
    }

    /// `status` is about to be stored.
    pub(super) fn check_status(&mut self, status: &Value) {
        let parse = |status: &Value| {
            serde_json::from_value::<NodePoolStatus>(status.clone()).unwrap_or_default()
        };
        let (old, new) = (parse(&self.pool["status"]), parse(status));
        let holds = |kind: &str| {
            new.conditions
                .iter()
                .any(|it| it.type_ == kind && it.status == "True")
        };

        assert!(holds("Halted") || !self.history.is_halted, "a halt is lost");
        let is_of_this_change = old.observed_generation >= self.generation_of_change;
        self.history.is_halted |= is_of_this_change
            && new
                .rollout
                .failures
                .iter()
                .any(|it| it.reason != "NodeSilent");

        let is_new = |turn: &&_| !old.rollout.turns.contains(turn);
        for turn in new
            .rollout
            .turns
            .iter()
            .filter(is_new)
            .filter(|it| it.since == super::clock())
        {
            assert!(
                !holds("Halted") && self.pool["spec"]["rollout"]["paused"] != true,
                "{} begins although the pool stands still",
                turn.node
            );
            // The controller knows of a failure once it has seen all that the node could tell it.
            for rollback in self
                .history
                .rollbacks
                .iter()
                .filter(|it| it.revision == turn.revision)
            {
                let failed = self
                    .members
                    .iter()
                    .find(|it| it.name == rollback.node)
                    .unwrap();
                let is_known = failed.is_changing()
                    && failed.killed_at.get() < Some(rollback.at)
                    && failed
                        .version_of_node()
                        .is_some_and(|it| Some(it) == self.leader.version_of_node(&failed.name));
                assert!(
                    !is_known,
                    "{} begins although {} has failed",
                    turn.node, failed.name
                );
            }
        }

        if holds("Updated") {
            self.seen.updates += 1;
            self.members
                .iter()
                .for_each(|member| self.assert_updated(member));
        }
    }

    pub(super) fn assert_updated(&self, member: &Member) {
        let (spec, host) = (&self.pool["spec"], &member.host);
        let is_so = ["maxPods", "podPidsLimit"]
            .iter()
            .all(|it| host.last_settings().config[it] == spec["kubelet"][it])
            && host
                .last_version()
                .starts_with(spec["kubeletVersion"].as_str().unwrap())
            && !member.is_changing();
        assert!(is_so, "the pool says Updated, and {} is not", member.name);
    }
}
