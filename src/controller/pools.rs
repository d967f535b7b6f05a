//! Reconciles a `NodePool`: reads its members, has the rollout planned, and writes the result.

use std::collections::btree_map::{BTreeMap, Entry};
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use futures_util::stream::{self, FuturesUnordered};
use futures_util::{FutureExt, StreamExt};
use kube::ResourceExt;
use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};
use tokio::sync::{Notify, Semaphore};
use tokio::time::{Instant, sleep, timeout};

use super::census::Census;
use super::evictions::Evictions;
use super::rollout::{self, Halt, Member, Plan, Pool};
use super::startups::Startups;
use super::{RETRY, Shared, notice, status};
use crate::api::node_pool::NodePool;
use crate::api::pool_status::{NodePoolStatus, PROGRESSING, UPDATED};
use crate::cluster::node_summary::NodeSummary;
use crate::error::{Error, Result};

/// Requests that one pool has under way at a time.
const IN_FLIGHT: usize = 16;
const POOLS_AT_ONCE: usize = 4;
/// Lets a burst of changes become one reconciliation.
const DEBOUNCE: Duration = Duration::from_millis(100);

struct Reconciler<'a> {
    context: &'a Shared,
    name: String,
    evictions: Evictions,
    startups: Startups,
}

/// Each pool has a loop of its own, so that a slow one holds up no other.
pub async fn run(context: &Shared) {
    let permits = Semaphore::new(POOLS_AT_ONCE);
    let mut changes = pin!(context.fleet.changes());
    let mut bells: BTreeMap<String, Rc<Notify>> = BTreeMap::new();
    let mut loops = FuturesUnordered::new();
    loop {
        for name in context.fleet.take_due() {
            match bells.entry(name.clone()) {
                Entry::Occupied(bell) => bell.get().notify_one(),
                Entry::Vacant(vacant) => {
                    let reconciler = Reconciler {
                        context,
                        name,
                        evictions: Evictions::default(),
                        startups: Startups::default(),
                    };
                    loops.push(reconciler.follow(vacant.insert(Rc::default()).clone(), &permits));
                }
            }
        }
        tokio::select! {
            Some(gone) = loops.next() => drop(bells.remove(&gone)),
            _ = changes.next() => {}
        }
    }
}

/// Runs the requests side by side, each to its end, and fails if one has failed.
pub async fn run_all<T>(
    requests: impl Iterator<Item = impl Future<Output = Result<T>>>,
) -> Result<Vec<T>> {
    let running = stream::iter(requests).buffer_unordered(IN_FLIGHT);
    let results: Vec<Result<T>> = running.collect().await;
    results.into_iter().collect()
}

impl Reconciler<'_> {
    /// Reconciles the pool whenever the bell rings. Returns its name once nothing is left of it.
    async fn follow(self, bell: Rc<Notify>, permits: &Semaphore) -> String {
        loop {
            let permit = permits.acquire().await;
            let again_in = self.reconcile().await.unwrap_or_else(|error| {
                self.context
                    .note_failure(&format!("NodePool {}", self.name), &error);
                Some(RETRY)
            });
            drop(permit);
            let rested = Instant::now() + DEBOUNCE;
            if again_in.is_some() || self.context.fleet.pools.has(&self.name) {
                drop(timeout(again_in.unwrap_or(Duration::MAX), bell.notified()).await);
            } else if bell.notified().now_or_never().is_none() {
                self.context.metrics.forget(&self.name);
                return self.name;
            }
            sleep(rested.saturating_duration_since(Instant::now())).await;
        }
    }

    /// Returns how long the next reconciliation can wait if nothing changes.
    async fn reconcile(&self) -> Result<Option<Duration>> {
        let found = self.context.fleet.pool(&self.name);
        let census = Census::of(
            &self.context.fleet,
            &self.name,
            found.as_ref().map(|(pool, _)| &**pool),
        );
        let let_go = |node: &NodeSummary| Some((node.name().to_owned(), rollout::let_go(node)?));
        let orphans = Vec::from_iter(census.orphans.iter().filter_map(|node| let_go(node)));
        let mut plan = Plan::default();
        if let Some((object, unreadable)) = found {
            plan = self.plan(&object, unreadable, census).await?;
            let status = status::of(
                &object,
                std::mem::take(&mut plan.progress),
                (self.context.clock)(),
            );
            if !self.publish(&object, status).await? {
                return Ok(Some(DEBOUNCE));
            }
        }
        let patching = plan
            .patches
            .iter()
            .chain(&orphans)
            .map(|(node, patch)| self.patch_node(node, patch));
        let all_are_patched = !run_all(patching).await?.contains(&false);
        run_all(
            plan.evictions
                .iter()
                .map(|node| self.evictions.evict(self.context, node)),
        )
        .await?;
        Ok(if all_are_patched {
            plan.again_in
        } else {
            Some(DEBOUNCE)
        })
    }

    async fn plan(
        &self,
        object: &NodePool,
        unreadable: Option<Error>,
        census: Census,
    ) -> Result<Plan> {
        let fleet = &self.context.fleet;
        let record = object
            .status
            .as_ref()
            .map(|it| it.rollout.clone())
            .unwrap_or_default();
        let mut plan = Plan::default();
        match unreadable.map_or_else(|| Pool::of(object, fleet.latency_profile()), Err) {
            Ok(mut pool) => {
                let unreadable = fleet.unreadable_member_of(&self.name);
                pool.halt = unreadable.map(|message| Halt::new("Unreadable", message));
                let member = |(node, role)| Member::new(&pool, node, role);
                let mut members: Vec<Member<'_>> = census.members.into_iter().map(member).collect();
                self.evictions
                    .find_stakes(self.context, &mut members)
                    .await?;
                let now = (self.context.clock)();
                self.startups
                    .find_awaited(self.context, &mut members, now)
                    .await?;
                plan = rollout::plan(&pool, &members, &record, now);
            }
            Err(error) => {
                plan.progress.nodes = census
                    .members
                    .iter()
                    .filter(|(_, role)| role.stays())
                    .count();
                plan.progress.halt = Some(Halt::new("InvalidSpec", error.message));
                plan.progress.record = record;
            }
        }
        plan.progress.behind.extend(census.absent);
        Ok(plan)
    }

    /// False if the Node has changed or gone since it was read.
    async fn patch_node(&self, name: &str, patch: &Value) -> Result<bool> {
        let Shared {
            api,
            fleet,
            metrics,
            ..
        } = self.context;
        let params = PatchParams::default();
        let patch = Patch::Merge(patch);
        let nodes = api.all::<NodeSummary>();
        match api.call(nodes.patch(name, &params, &patch)).await {
            Ok(node) => fleet.nodes.update(node),
            Err(error) if matches!(error.status, Some(404 | 409)) => return Ok(false),
            Err(error) => return Err(error.at(format!("Node {name}"))),
        }
        metrics.node_patches.inc();
        Ok(true)
    }

    /// False if the pool has changed or gone since it was read, and the plan with it.
    async fn publish(&self, pool: &NodePool, status: NodePoolStatus) -> Result<bool> {
        let Shared {
            api,
            fleet,
            metrics,
            ..
        } = self.context;
        metrics.show(&self.name, &status);
        if pool.status.as_ref() == Some(&status) {
            let current = fleet.pool(&self.name);
            return Ok(
                current.is_some_and(|(now, _)| now.resource_version() == pool.resource_version())
            );
        }
        let params = PatchParams::default();
        let patch = Patch::Merge(
            json!({"metadata": {"resourceVersion": pool.resource_version()}, "status": status}),
        );
        let pools = api.all::<NodePool>();
        let stored = match api
            .call(pools.patch_status(&self.name, &params, &patch))
            .await
        {
            Err(error) if matches!(error.status, Some(404 | 409)) => return Ok(false),
            stored => stored?,
        };
        let kept = stored.0.as_ref().ok().and_then(|it| it.status.as_ref());
        let is_dropped = kept.is_some_and(|kept| kept.rollout != status.rollout);
        fleet.pools.update(stored);
        if is_dropped {
            let error = Error::cluster(
                "the cluster's definition of NodePool is older than this controller",
            );
            return Err(error.fix("run `kubectl apply -f /usr/share/doc/nodereg/cluster.yaml`"));
        }
        self.post_events(pool, &status).await;
        Ok(true)
    }

    async fn post_events(&self, pool: &NodePool, status: &NodePoolStatus) {
        for condition in status.conditions.iter().filter(|it| it.status == "True") {
            let kind = condition.type_.as_str();
            let is_warning = ![UPDATED, PROGRESSING].contains(&kind);
            let old = pool.condition(kind).filter(|old| old.status == "True");
            if old.is_none_or(|old| is_warning && old.message != condition.message) {
                let NodePoolStatus { updated, nodes, .. } = &status;
                let message = match condition.message.as_str() {
                    "" => format!("members that are up to date: {updated} of {nodes}"),
                    message => message.to_owned(),
                };
                let notice = notice(is_warning, kind, message);
                let occasion = status.observed_generation.to_string();
                // A quota on Events must not hold up the rollout.
                if let Err(error) = self.context.announce(pool, &occasion, &notice).await {
                    self.context
                        .note_failure(&format!("NodePool {}", self.name), &error);
                }
            }
        }
    }
}
