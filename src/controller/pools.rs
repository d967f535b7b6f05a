//! Reconciles a `NodePool`: reads its members, has the rollout planned, and writes the result.

use std::collections::{BTreeSet, HashMap};
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::{self, FuturesUnordered};
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use kube::api::{Patch, PatchParams};
use serde_json::{Map, Value, json};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use super::fleet::Place;
use super::rollout::{self, Halt, Member, Plan, Pool, Role};
use super::{DEBOUNCE, RETRY, Shared, lock, notice, status};
use crate::api::member::{self, OFFER, TURN};
use crate::api::node_pool::{NodePool, NodePoolStatus, PROGRESSING, UPDATED};
use crate::cluster::node_summary::NodeSummary;
use crate::cluster::pods;
use crate::error::Result;
use crate::model::join;
use crate::preflight::pods::unselected;

/// Requests that one pool has under way at a time.
const IN_FLIGHT: usize = 16;
const POOLS_AT_ONCE: usize = 4;
const UNTIL_A_CHANGE: Duration = Duration::MAX;
/// A turn can end by the clock or as pods go, and no watch shows either.
const TURN_POLL: Duration = Duration::from_secs(2);

/// For each node, the label changes that wait, and the keys among them that its pods select.
type Selections = HashMap<String, (Map<String, Value>, BTreeSet<String>)>;

struct Reconciler<'a> {
    context: &'a Shared,
    /// Spares a long rollout asking for the pods of every waiting node, again and again.
    selections: Mutex<Selections>,
    permits: Semaphore,
}

/// Each pool has a loop of its own, so that a slow one holds up no other.
pub async fn run(context: &Shared) {
    let reconciler = Reconciler {
        context,
        selections: Mutex::default(),
        permits: Semaphore::new(POOLS_AT_ONCE),
    };
    let mut changes = pin!(context.fleet.changes_of_pools());
    let mut followed = BTreeSet::new();
    let mut loops = FuturesUnordered::new();
    loop {
        for pool in context.fleet.all_pools() {
            if followed.insert(pool.name_any()) {
                loops.push(reconciler.follow(pool.name_any()));
            }
        }
        tokio::select! {
            Some(gone) = loops.next() => drop(followed.remove(&gone)),
            _ = changes.next() => {}
        }
    }
}

/// The members of a deleted pool keep all that they have, and are asked for nothing more.
pub async fn let_go_of_orphans(context: &Shared) {
    let fleet = &context.fleet;
    let mut changes = pin!(fleet.changes());
    loop {
        let pools = Vec::from_iter(fleet.all_pools().iter().map(|pool| pool.name_any()));
        context.metrics.keep_only(&pools);
        let roster = fleet.roster();
        let mut has_failed = false;
        for node in fleet.nodes.all() {
            let is_gone = |pool: &str| pools.iter().all(|name| name != pool);
            let place = roster.place_of(node.name());
            let is_orphan = member::pool_in(node.labels()).is_some_and(is_gone)
                && !matches!(place, Place::In { .. } | Place::Unknown);
            let is_asked =
                node.labels().contains_key(TURN) || node.annotations().contains_key(OFFER);
            if is_orphan && is_asked {
                let metadata = json!({"resourceVersion": node.resource_version(), "labels": {TURN: null}, "annotations": {OFFER: null}});
                let patched =
                    patch_node(context, node.name(), &json!({"metadata": metadata})).await;
                has_failed |= !patched
                    .inspect_err(|error| context.note_failure(node.name(), error))
                    .unwrap_or(false);
            }
        }
        sleep(RETRY).await;
        if !has_failed {
            changes.next().await;
        }
    }
}

/// Runs the requests side by side, each to its end, and fails if one has failed.
async fn run_all<T>(
    requests: impl Iterator<Item = impl Future<Output = Result<T>>>,
) -> Result<Vec<T>> {
    let running = stream::iter(requests).buffer_unordered(IN_FLIGHT);
    let results: Vec<Result<T>> = running.collect().await;
    results.into_iter().collect()
}

/// False if the Node has changed or gone since it was read.
async fn patch_node(context: &Shared, name: &str, patch: &Value) -> Result<bool> {
    let api = &context.api;
    let params = PatchParams::default();
    let patch = Patch::Merge(patch);
    let nodes = api.all::<NodeSummary>();
    match api.call(nodes.patch(name, &params, &patch)).await {
        Ok(node) => context.fleet.nodes.update(node),
        Err(error) if matches!(error.status, Some(404 | 409)) => return Ok(false),
        Err(error) => return Err(error.at(format!("Node {name}"))),
    }
    context.metrics.node_patches.inc();
    Ok(true)
}

impl Reconciler<'_> {
    /// Reconciles the pool after every change in the fleet. Returns its name once it is gone.
    async fn follow(&self, name: String) -> String {
        let fleet = &self.context.fleet;
        while fleet.pools.has(&name) {
            let mut changes = pin!(fleet.changes());
            let pause = self.reconcile(&name).await.unwrap_or_else(|error| {
                self.context
                    .note_failure(&format!("NodePool {name}"), &error);
                RETRY
            });
            if timeout(pause, changes.next()).await.is_ok() {
                sleep(DEBOUNCE).await;
            }
        }
        name
    }

    /// Returns how long the next reconciliation can wait if nothing changes.
    async fn reconcile(&self, name: &str) -> Result<Duration> {
        let _permit = self.permits.acquire().await;
        let fleet = &self.context.fleet;
        let Some((object, unreadable)) = fleet.pool(name) else {
            return Ok(UNTIL_A_CHANGE);
        };
        let (nodes, conflicts) = self.nodes_of(name);
        let pool = unreadable.map_or_else(|| Pool::of(&object, fleet.latency_profile()), Err);
        let Plan { patches, progress } = match pool {
            Ok(mut pool) => {
                pool.halt = fleet.unreadable_member_of(name).map(|message| Halt {
                    reason: "Unreadable",
                    message,
                });
                let member = |(node, role)| Member::new(&pool, node, role);
                let mut members: Vec<Member> = nodes.into_iter().map(member).collect();
                run_all(members.iter_mut().map(|member| self.look_at_pods(member))).await?;
                rollout::plan(&pool, &members, Timestamp::now())
            }
            Err(error) => {
                let mut plan = Plan::default();
                let stays = |role: Role| matches!(role, Role::Listed | Role::ByToken);
                plan.progress.nodes = nodes.iter().filter(|(_, role)| stays(*role)).count();
                plan.progress.halt = Some(Halt {
                    reason: "InvalidSpec",
                    message: error.message,
                });
                plan
            }
        };
        // Asking for pods takes time, and an admin may have corrected or paused the pool meanwhile.
        let current = fleet.pool(name);
        if current.is_none_or(|(now, _)| now.metadata.generation != object.metadata.generation) {
            return Ok(UNTIL_A_CHANGE);
        }
        let status = status::of(&object, &progress, &conflicts, Timestamp::now());
        self.publish(&object, status).await?;

        let patching = patches
            .iter()
            .map(|(node, patch)| patch_node(self.context, node, patch));
        Ok(if run_all(patching).await?.contains(&false) {
            DEBOUNCE
        } else if progress.busy.is_empty() && conflicts.is_empty() {
            UNTIL_A_CHANGE
        } else {
            TURN_POLL
        })
    }

    /// The Nodes that this pool's rollout is for, and a text for each that is in another pool too.
    fn nodes_of(&self, name: &str) -> (Vec<(Arc<NodeSummary>, Role)>, Vec<String>) {
        let roster = self.context.fleet.roster();
        let mut nodes = Vec::new();
        let mut conflicts = Vec::new();
        for node in self.context.fleet.nodes.all() {
            let place = roster.place_of(node.name());
            if let Place::Conflict(pools) = &place
                && pools.contains(&name)
            {
                conflicts.push(format!("{} (in {})", node.name(), join(pools, " and ")));
            }
            let role = match place {
                Place::In { pool, by_token } if pool == name && by_token => Role::ByToken,
                Place::In { pool, .. } if pool == name => Role::Listed,
                _ if member::pool_in(node.labels()) != Some(name) => continue,
                Place::Nowhere => Role::Leaving,
                Place::Conflict(pools) if pools.contains(&name) => Role::Contested,
                Place::Unknown => Role::Contested,
                Place::In { .. } | Place::Conflict(_) => continue,
            };
            nodes.push((node, role));
        }
        (nodes, conflicts)
    }

    async fn look_at_pods(&self, member: &mut Member) -> Result<()> {
        let node = member.node.clone();
        let mut changes = member.changes.labels.clone();
        let known = lock(&self.selections).remove(node.name());
        let known = known.filter(|(known, _)| *known == changes);
        let is_known = known.is_some() || changes.is_empty();
        member.selected = known.map(|(_, selected)| selected).unwrap_or_default();
        // A kubelet can have no name that this refuses, so such a Node runs no pods.
        if let Ok(name) = node.name().parse()
            && (!is_known || member.marks_turn().is_some())
        {
            let mut pods = pods::of_node_from_cache(&self.context.api, &name).await?;
            let since = member.marks_turn();
            member.is_evicting = pods.iter().any(|pod| {
                let deleted = pod.metadata.deletion_timestamp.as_ref();
                deleted.is_some_and(|time| Some(time.0) >= since)
            });
            pods.retain(pods::Pod::is_live);
            member.selected = unselected(&name, node.labels(), &pods, &changes).0;
        }
        if !member.selected.is_empty() {
            changes.retain(|key, _| member.selected.contains(key));
            let waiting = (changes, member.selected.clone());
            lock(&self.selections).insert(node.name().to_owned(), waiting);
        }
        Ok(())
    }

    async fn publish(&self, pool: &NodePool, status: NodePoolStatus) -> Result<()> {
        let context = &self.context;
        let name = pool.name_any();
        context.metrics.show(&name, &status);
        if pool.status.as_ref() == Some(&status) {
            return Ok(());
        }
        for condition in status.conditions.iter().filter(|it| it.status == "True") {
            let kind = condition.type_.as_str();
            let is_warning = ![UPDATED, PROGRESSING].contains(&kind);
            let old = pool.condition(kind).filter(|old| old.status == "True");
            if old.is_none_or(|old| is_warning && old.message != condition.message) {
                let NodePoolStatus { updated, nodes, .. } = &status;
                let message = match condition.message.as_str() {
                    "" => format!("{updated} of {nodes} members are up to date"),
                    message => message.to_owned(),
                };
                let notice = notice(is_warning, kind, message);
                let occasion = status.observed_generation.to_string();
                // A quota on Events must not hold up the status, or the rollout.
                if let Err(error) = context.announce(pool, &occasion, &notice).await {
                    context.note_failure(&name, &error);
                }
            }
        }
        let params = PatchParams::default();
        let patch = Patch::Merge(json!({"status": status}));
        let pools = context.api.all::<NodePool>();
        let patching = pools.patch_status(&name, &params, &patch);
        if let Some(pool) = context.api.find(patching).await? {
            context.fleet.pools.update(pool);
        }
        Ok(())
    }
}
