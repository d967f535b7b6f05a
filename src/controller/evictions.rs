//! Finds the pods that a pool's labels and taints would cost, and evicts them where the pool drains.

use std::cell::RefCell;
use std::collections::HashMap;
use std::time::Duration;

use tokio::time::Instant;

use super::Shared;
use super::marks::{Changes, has_taint};
use super::pools::run_all;
use super::rollout::{Member, Stakes, draining};
use crate::cluster::pods::{self, Pod};
use crate::error::Result;

/// A long rollout would otherwise ask for the pods of every waiting node, again and again.
const KEPT_FOR: Duration = Duration::from_secs(30);

/// What was last found on each node that has a costly change.
#[derive(Default)]
pub struct Evictions(RefCell<HashMap<String, Found>>);

struct Found {
    at: Instant,
    changes: Changes,
    stakes: Stakes,
    /// The pods at stake, on a node whose turn it is.
    pods: Vec<Pod>,
}

impl Evictions {
    pub async fn find_stakes(&self, context: &Shared, members: &mut [Member<'_>]) -> Result<()> {
        self.0
            .borrow_mut()
            .retain(|_, found| found.at.elapsed() < KEPT_FOR);
        let may_cost = |it: &&mut Member<'_>| {
            !it.changes.labels.is_empty() || it.changes.evicting_taints().next().is_some()
        };
        let finding = members
            .iter_mut()
            .filter(may_cost)
            .map(|member| self.find(context, member));
        run_all(finding).await.map(drop)
    }

    async fn find(&self, context: &Shared, member: &mut Member<'_>) -> Result<()> {
        let has_turn = member
            .label
            .as_ref()
            .is_some_and(|it| it.revision.is_none());
        let known = self
            .0
            .borrow()
            .get(member.name())
            .map(|it| (it.changes == member.changes, it.stakes.clone()));
        let refusal = match known {
            Some((true, stakes)) if !has_turn => {
                member.stakes = stakes;
                return Ok(());
            }
            known => known.and_then(|(_, stakes)| stakes.refusal),
        };
        let on_node = match member.name().parse() {
            Ok(name) if has_turn => pods::of_node(&context.api, &name).await?,
            Ok(name) => pods::of_node_from_cache(&context.api, &name).await?,
            Err(_) => Vec::new(),
        };
        let (stakes, mut pods) = Stakes::of(&member.node, &member.changes, on_node);
        member.stakes = stakes;
        member.stakes.refusal = refusal;
        pods.retain(|_| has_turn);
        if member.has_costly_changes() {
            let changes = member.changes.clone();
            let found = Found {
                at: Instant::now(),
                changes,
                stakes: member.stakes.clone(),
                pods,
            };
            self.0.borrow_mut().insert(member.name().to_owned(), found);
        }
        Ok(())
    }

    /// Does nothing until the Node keeps the pods' replacements away.
    pub async fn evict(&self, context: &Shared, name: &str) -> Result<()> {
        let node = context.fleet.nodes.get(name);
        let pods = self
            .0
            .borrow_mut()
            .get_mut(name)
            .map(|found| std::mem::take(&mut found.pods));
        let is_closed = node.is_some_and(|node| has_taint(&node.spec.taints, &draining()));
        let mut refusal = None;
        for pod in pods.iter().flatten().filter(|_| is_closed) {
            refusal = pods::evict(&context.api, pod)
                .await
                .err()
                .map(|it| it.message)
                .or(refusal);
        }
        if let Some(found) = self.0.borrow_mut().get_mut(name) {
            found.stakes.refusal = refusal;
        }
        Ok(())
    }
}
