//! Empties the node with its own credential, and opens it again.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::{Duration, SystemTime};

use futures_util::future::join_all;
use kube::ResourceExt;
use tokio::time::{Instant, sleep};

use crate::api::member::Turn;
use crate::cluster::pods::{self, Pod};
use crate::cluster::{Api, nodes, retry};
use crate::error::{Error, Result};
use crate::host::Context;
use crate::host::system::System;
use crate::model::{paths, some_of};
use crate::pass::recover::SUSTAINED;
use crate::pass::{Eviction, Pass, Plan};
use crate::preflight::drain;
use crate::state::State;

const POLL: Duration = Duration::from_millis(250);
/// How often an eviction that was refused is asked for again.
const RETRY: Duration = Duration::from_secs(1);
/// A scheduler has seen the cordon by then.
const LAST_ARRIVAL: Duration = Duration::from_secs(3);
/// On a control plane, a new kubelet may start the API server again.
const API_PATIENCE: Duration = Duration::from_mins(2);

/// Cordons the Node, and returns once only the pods that stay through a drain are left.
pub async fn drain(
    context: &Context<'_, impl System>,
    pass: &Pass,
    eviction: Eviction,
    state: &mut State,
) -> Result<()> {
    let facts = &pass.observed.facts;
    let (Some(snapshot), Some(node)) = (facts.cluster.given(), facts.node()) else {
        return Err(Error::cluster("a drain needs the API server, and the Node"));
    };
    let api = &snapshot.api;
    state.cordoned = true;
    state.save(&context.root)?;
    retry("cordoning the Node", API_PATIENCE, async || {
        nodes::set_own_cordon(api, node, true).await
    })
    .await?;
    tracing::info!("cordoned Node {}", facts.comparer.name);

    let start = Instant::now();
    let mut refusals = BTreeMap::new();
    let mut asked: Option<Instant> = None;
    let mut shown = String::new();
    // The scheduler may be binding a pod as the cordon arrives, so it is never one look that decides.
    let mut was_empty = false;
    let mut known = BTreeSet::new();
    loop {
        let list = async || pods::of_node(api, &facts.comparer.name).await;
        let mut left = retry("listing the pods", API_PATIENCE, list).await?;
        left.retain(Pod::is_movable);
        if std::mem::replace(&mut was_empty, left.is_empty()) && left.is_empty() {
            tracing::info!("the node is drained");
            return require_the_turn(api, pass).await;
        }
        if let Some(obstacle) = drain::obstacle(&left, eviction.delete_emptydir_data) {
            return Err(Error::check(obstacle.message).fix(obstacle.fix));
        }
        if start.elapsed() < LAST_ARRIVAL || known.is_empty() {
            known.extend(left.iter().map(Pod::id));
        }
        if let Some(pod) = left.iter().find(|pod| !known.contains(&pod.id())) {
            let problem = format!(
                "the pod {} has come in spite of the cordon, so the node cannot be drained",
                pod.name()
            );
            return Err(Error::check(problem).fix(
                "remove its nodeName, or its toleration of node.kubernetes.io/unschedulable",
            ));
        }
        if asked.is_none_or(|asked| asked.elapsed() >= RETRY) {
            require_the_turn(api, pass).await?;
            refusals = evict(api, &left).await;
            asked = Some(Instant::now());
        }
        let described = |pod: &Pod| match refusals.get(&pod.id()) {
            Some(refusal) => format!("{} ({refusal})", pod.name()),
            None => pod.name(),
        };
        let awaited = some_of(&Vec::from_iter(left.iter().map(described)));
        if start.elapsed() >= eviction.timeout && !left.is_empty() {
            let problem = format!(
                "the drain did not finish within {:?}, so the kubelet is as it was. Left: {awaited}",
                eviction.timeout
            );
            return Err(Error::check(problem)
                .fix("make room for these pods elsewhere, or give the drain more time"));
        }
        if awaited != shown && !left.is_empty() {
            tracing::info!("waiting for {awaited}");
            shown = awaited;
        }
        sleep(POLL).await;
    }
}

/// A pool withdraws a turn when another member fails, or its change is reverted.
async fn require_the_turn(api: &Api, pass: &Pass) -> Result<()> {
    let pool = &pass.observed.draft.pool;
    if pool.eviction.is_none() {
        return Ok(());
    }
    let read = async || nodes::get(api, &pass.observed.facts.comparer.name).await;
    let node = retry("reading the Node", API_PATIENCE, read).await?;
    if Turn::in_labels(node.labels()).and_then(|turn| turn.revision) == pool.standing.offered {
        return Ok(());
    }
    Err(Error::other(
        "the pool has withdrawn this node's turn, so the kubelet is as it was",
    ))
}

/// Returns why each pod that stays was refused, by its ID.
async fn evict(api: &Api, pods: &[Pod]) -> BTreeMap<String, String> {
    let ask = async |pod: &Pod| Some((pod.id(), pods::evict(api, pod).await.err()?.message));
    let answers = join_all(pods.iter().filter(|pod| pod.is_live()).map(ask)).await;
    answers.into_iter().flatten().collect()
}

/// Lifts nodereg's own cordon, if the node is seen to be healthy.
pub async fn lift_cordon(
    context: &Context<'_, impl System>,
    pass: &Pass,
    state: &mut State,
) -> Result<()> {
    let Context { root, system } = context;
    let Some(snapshot) = pass
        .observed
        .facts
        .cluster
        .given()
        .filter(|_| state.journal.is_none())
    else {
        return Ok(());
    };
    let Some((process, invocation)) = system
        .unit()
        .await?
        .and_then(|it| Some((it.process?, it.invocation)))
    else {
        return Ok(());
    };
    // An upgrade that was undone on disk may have left its kubelet running.
    let is_undone = state.stale_invocation == Some(invocation)
        && root.has(paths::KEPT_DROP_IN)
        && process.program != Path::new(paths::KEPT_KUBELET);
    if process.age < SUSTAINED || is_undone {
        return Ok(());
    }
    if !system
        .is_healthy(pass.observed.effective(&state.files()).healthz())
        .await
    {
        return Ok(());
    }
    let (api, name) = (&snapshot.api, &pass.observed.facts.comparer.name);
    let lift = async || {
        let Some(node) = nodes::find(api, name).await? else {
            return Ok(true);
        };
        // A Node stays Ready for a while after its kubelet has lost the cluster.
        let heartbeat = nodes::last_heartbeat(api, name)
            .await?
            .map(SystemTime::from);
        if !nodes::is_ready(&node) || heartbeat < Some(process.started) {
            return Ok(false);
        }
        nodes::set_own_cordon(api, &node, false)
            .await
            .map(|()| true)
    };
    let patience = if matches!(pass.plan, Plan::Restart(..)) {
        API_PATIENCE
    } else {
        Duration::ZERO
    };
    if retry("lifting the cordon", patience, lift).await? {
        tracing::info!("lifted nodereg's cordon of Node {name}");
        state.cordoned = false;
        state.save(root)?;
    }
    Ok(())
}
