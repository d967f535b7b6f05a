//! Reconciles a `NodePool`: reads its members, has the rollout planned, and writes the result.

use std::collections::{BTreeSet, HashMap};
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::{StreamExt, stream};
use k8s_openapi::jiff::Timestamp;
use kube::api::{Patch, PatchParams};
use kube::runtime::controller::{self, Action, Controller};
use kube::{Resource, ResourceExt};
use serde_json::{Map, Value, json};

use super::fleet::Place;
use super::rollout::{self, Halt, Member, Plan, Pool, Progress, Role};
use super::{DEBOUNCE, RETRY, Shared, lock, notice, status, watch_config};
use crate::api::member::{self, OFFER, TURN};
use crate::api::node_pool::{NodePool, NodePoolStatus, PROGRESSING, UPDATED};
use crate::cluster::node_summary::NodeSummary;
use crate::cluster::{Decoded, pods};
use crate::error::{Error, Result};
use crate::model::join;
use crate::preflight::pods::unselected;

/// Requests that one pool has under way at a time.
const IN_FLIGHT: usize = 16;
/// A turn can end by the clock, or as pods go. Neither is a trigger.
const TURN_POLL: Duration = Duration::from_secs(2);

/// By node: a change of labels, and those among them that were found selected.
type Selections = HashMap<String, (Map<String, Value>, BTreeSet<String>)>;

struct Reconciler {
    context: Arc<Shared>,
    /// Spares a long rollout asking for the pods of every waiting node, again and again.
    selections: Mutex<Selections>,
}

pub async fn run(context: &Arc<Shared>) {
    let reconciler = Reconciler {
        context: context.clone(),
        selections: Mutex::default(),
    };
    let reconcile = |pool: Arc<Decoded<NodePool>>, reconciler: Arc<Reconciler>| async move {
        reconciler.reconcile(&pool.name_any()).await
    };
    let retry = |pool: Arc<Decoded<NodePool>>, error: &Error, reconciler: Arc<Reconciler>| {
        reconciler
            .context
            .note_failure(&format!("NodePool {}", pool.name_any()), error);
        Action::requeue(RETRY)
    };
    // A debounce in the scheduler would put off a reconciliation for as long as changes keep coming.
    let changes = context
        .fleet
        .changes()
        .then(|()| tokio::time::sleep(DEBOUNCE));
    Controller::new(context.api.all::<NodePool>(), watch_config())
        .with_config(controller::Config::default().concurrency(4))
        .reconcile_all_on(changes)
        .run(reconcile, retry, Arc::new(reconciler))
        .count()
        .await;
}

/// The members of a deleted pool keep all that they have, and are asked for nothing more.
pub async fn let_go_of_orphans(context: &Shared) {
    let fleet = &context.fleet;
    let mut changes = pin!(fleet.changes());
    loop {
        let pools: Vec<String> = fleet
            .all_pools()
            .iter()
            .map(|pool| pool.name_any())
            .collect();
        context.metrics.keep_only(&pools);
        let (roster, mut has_failed) = (fleet.roster(), false);
        for node in fleet.nodes.all() {
            let is_orphan = member::pool_in(node.labels())
                .is_some_and(|pool| pools.iter().all(|name| name != pool))
                && !matches!(
                    roster.place_of(node.name()),
                    Place::In { .. } | Place::Unknown
                );
            if is_orphan
                && (node.labels().contains_key(TURN) || node.annotations().contains_key(OFFER))
            {
                let metadata = json!({"resourceVersion": node.resource_version(), "labels": {TURN: null}, "annotations": {OFFER: null}});
                let patched = patch_node(context, node.name(), json!({"metadata": metadata})).await;
                has_failed |= !patched
                    .inspect_err(|error| context.note_failure(node.name(), error))
                    .unwrap_or(false);
            }
        }
        tokio::time::sleep(RETRY).await;
        if !has_failed {
            changes.next().await;
        }
    }
}

/// False if the Node has changed or gone since it was read.
async fn patch_node(context: &Shared, name: &str, patch: Value) -> Result<bool> {
    let (api, params, patch) = (&context.api, PatchParams::default(), Patch::Merge(patch));
    match api
        .call(api.all::<NodeSummary>().patch(name, &params, &patch))
        .await
    {
        Ok(node) => context.fleet.nodes.update(node),
        Err(error) if matches!(error.status, Some(404 | 409)) => return Ok(false),
        Err(error) => return Err(error.at(format!("Node {name}"))),
    }
    context.metrics.node_patches.inc();
    Ok(true)
}

impl Reconciler {
    async fn reconcile(&self, name: &str) -> Result<Action> {
        let Shared { fleet, .. } = &*self.context;
        // The roster follows this copy of the pool, so the two always agree.
        let Some((object, unreadable)) = fleet.pool(name) else {
            return Ok(Action::await_change());
        };
        let (nodes, conflicts) = self.nodes_of(name);
        let pool = unreadable.map_or_else(|| Pool::of(&object, fleet.latency_profile()), Err);
        let Plan { patches, progress } = match pool {
            Ok(mut pool) => {
                pool.halt = fleet.unreadable_member_of(name).map(|message| Halt {
                    reason: "Unreadable",
                    message,
                });
                let members = nodes
                    .into_iter()
                    .map(|(node, role)| Member::new(&pool, node, role));
                rollout::plan(
                    &pool,
                    &self.with_pods(members.collect()).await?,
                    Timestamp::now(),
                )
            }
            Err(error) => {
                let halt = Some(Halt {
                    reason: "InvalidSpec",
                    message: error.message,
                });
                let nodes = nodes
                    .iter()
                    .filter(|(_, role)| matches!(role, Role::Listed | Role::ByToken))
                    .count();
                Plan {
                    patches: Vec::new(),
                    progress: Progress {
                        nodes,
                        halt,
                        ..Progress::default()
                    },
                }
            }
        };
        // Asking for pods takes time, and an admin may have corrected or paused the pool meanwhile.
        if fleet
            .pool(name)
            .is_none_or(|(now, _)| now.metadata.generation != object.metadata.generation)
        {
            return Ok(Action::await_change());
        }
        self.publish(
            &object,
            status::of(&object, &progress, &conflicts, Timestamp::now()),
        )
        .await?;

        let patching = patches
            .into_iter()
            .map(|(node, patch)| async move { patch_node(&self.context, &node, patch).await });
        let results: Vec<Result<bool>> = stream::iter(Vec::from_iter(patching))
            .buffer_unordered(IN_FLIGHT)
            .collect()
            .await;
        Ok(
            if results
                .into_iter()
                .collect::<Result<Vec<bool>>>()?
                .contains(&false)
            {
                Action::requeue(DEBOUNCE)
            } else if progress.busy.is_empty() && conflicts.is_empty() {
                Action::await_change()
            } else {
                Action::requeue(TURN_POLL)
            },
        )
    }

    /// The Nodes that this pool's rollout is for, and a text for each that is in another pool too.
    fn nodes_of(&self, name: &str) -> (Vec<(Arc<NodeSummary>, Role)>, Vec<String>) {
        let (roster, mut nodes, mut conflicts) =
            (self.context.fleet.roster(), Vec::new(), Vec::new());
        for node in self.context.fleet.nodes.all() {
            match roster.place_of(node.name()) {
                Place::In { pool, by_token } if pool == name => {
                    nodes.push((
                        node,
                        if by_token {
                            Role::ByToken
                        } else {
                            Role::Listed
                        },
                    ));
                }
                Place::Nowhere if member::pool_in(node.labels()) == Some(name) => {
                    nodes.push((node, Role::Leaving))
                }
                Place::Conflict(pools) if pools.contains(&name) => {
                    conflicts.push(format!("{} (in {})", node.name(), join(pools, " and ")));
                    if member::pool_in(node.labels()) == Some(name) {
                        nodes.push((node, Role::Contested));
                    }
                }
                Place::Unknown if member::pool_in(node.labels()) == Some(name) => {
                    nodes.push((node, Role::Contested));
                }
                _ => {}
            }
        }
        (nodes, conflicts)
    }

    async fn with_pods(&self, mut members: Vec<Member>) -> Result<Vec<Member>> {
        let looking: Vec<_> = members
            .iter_mut()
            .map(|member| self.look_at_pods(member))
            .collect();
        let results: Vec<Result<()>> = stream::iter(looking)
            .buffer_unordered(IN_FLIGHT)
            .collect()
            .await;
        results
            .into_iter()
            .collect::<Result<()>>()
            .map(|()| members)
    }

    async fn look_at_pods(&self, member: &mut Member) -> Result<()> {
        let (node, changes) = (member.node.clone(), member.changes.labels.clone());
        let known = lock(&self.selections)
            .remove(node.name())
            .filter(|(known, _)| *known == changes);
        let is_known = known.is_some() || changes.is_empty();
        member.selected = known.map(|(_, selected)| selected).unwrap_or_default();
        // A kubelet can have no name that this refuses, so such a Node runs no pods.
        if let Ok(name) = node.name().parse()
            && (!is_known || member.marks_turn().is_some())
        {
            let mut pods = pods::of_node_from_cache(&self.context.api, &name).await?;
            let since = member.marks_turn();
            member.is_evicting = pods.iter().any(|pod| {
                pod.metadata
                    .deletion_timestamp
                    .as_ref()
                    .is_some_and(|time| Some(time.0) >= since)
            });
            pods.retain(pods::Pod::is_live);
            member.selected = unselected(&name, node.labels(), &pods, &changes).0;
        }
        if !member.selected.is_empty() {
            let waiting = changes
                .into_iter()
                .filter(|(key, _)| member.selected.contains(key));
            lock(&self.selections).insert(
                node.name().to_owned(),
                (waiting.collect(), member.selected.clone()),
            );
        }
        Ok(())
    }

    async fn publish(&self, pool: &NodePool, status: NodePoolStatus) -> Result<()> {
        let (context, name) = (&self.context, pool.name_any());
        context.metrics.show(&name, &status);
        if pool.status.as_ref() == Some(&status) {
            return Ok(());
        }
        for condition in status
            .conditions
            .iter()
            .filter(|condition| condition.status == "True")
        {
            let is_warning = ![UPDATED, PROGRESSING].contains(&condition.type_.as_str());
            let old = pool
                .condition(&condition.type_)
                .filter(|old| old.status == "True");
            if old.is_none_or(|old| is_warning && old.message != condition.message) {
                let message = match condition.message.as_str() {
                    "" => format!(
                        "{} of {} members are up to date",
                        status.updated, status.nodes
                    ),
                    message => message.to_owned(),
                };
                let notice = notice(is_warning, &condition.type_, message);
                let occasion = status.observed_generation.to_string();
                let announced = context.announce(pool.object_ref(&()), &occasion, &notice);
                // A quota on Events must not hold up the status, or the rollout.
                if let Err(error) = announced.await {
                    context.note_failure(&name, &error);
                }
            }
        }
        let (params, patch) = (
            PatchParams::default(),
            Patch::Merge(json!({"status": status})),
        );
        let pools = context.api.all::<NodePool>();
        if let Some(pool) = context
            .api
            .find(pools.patch_status(&name, &params, &patch))
            .await?
        {
            context.fleet.pools.update(pool);
        }
        Ok(())
    }
}
