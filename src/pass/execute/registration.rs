//! The Node exists, is this host's, and has its taints.

use std::time::Duration;

use k8s_openapi::api::core::v1::Node;
use tokio::time::sleep;

use super::{Executed, Gaps, change};
use crate::bootstrap::credential::{self, Credential};
use crate::cluster::node_watch::NodeWatch;
use crate::cluster::{Api, nodes, register, retry};
use crate::config::{KnownNode, Timeout};
use crate::error::{Error, Result};
use crate::host::Context;
use crate::host::capacity::Capacity;
use crate::host::kubelet::Wiring;
use crate::host::network;
use crate::host::system::System;
use crate::model::effective::REGISTER_NODE;
use crate::pass::decide::Change;
use crate::pass::probe::Wanted;
use crate::pass::{Pass, Registration};
use crate::render::{self, NodeFacts};
use crate::state::{Phase, State};

/// An etcd member is added only for a kubelet that has been healthy for this long.
const STEADY: Duration = Duration::from_secs(1);

pub async fn complete(
    context: &Context<'_, impl System>,
    pass: &Pass,
    registration: &Registration,
    change: Option<&Change>,
    state: &mut State,
) -> Result<Executed> {
    let Pass {
        intent, observed, ..
    } = pass;
    let Registration { api, input, .. } = registration;
    let wanted = observed.wanted.as_ref().map_err(Clone::clone)?;
    let name = &wanted.spec.name;
    let was_joined = state.is_joined();
    let mut watch = NodeWatch::begin(api, name, intent.timeout(Timeout::ApiCall)).await?;
    let needs_heartbeat = watch.current.is_some() && !was_joined;
    let registered = register(context, pass, wanted, api, watch.current.as_ref()).await?;

    let verify = async {
        if let Some(delegate) = &registration.delegate {
            while !context.system.is_healthy(wanted.effective.healthz()).await {
                sleep(STEADY / 10).await;
            }
            sleep(STEADY).await;
            delegate.join_etcd().await?;
            delegate
                .wait_healthy(Credential::load(&context.root, None)?)
                .await?;
            tracing::info!("this host's etcd member and API server are healthy");
        }
        watch
            .registered_by(
                &observed.facts.host.machine.identity,
                intent.timeout(Timeout::TlsBootstrap),
            )
            .await?;
        if needs_heartbeat {
            watch
                .heard_from(intent.timeout(Timeout::TlsBootstrap))
                .await?;
        }
        tracing::info!("Node {name} is registered, with this host's machine ID and system UUID");
        if change.is_some() {
            watch.linger().await;
        }
        watch.current.clone().ok_or_else(|| {
            Error::cluster("the Node was deleted during the join").fix("run this again")
        })
    };
    // Each future that this passes through would otherwise hold a copy of it on the stack.
    let verify = Box::pin(verify);
    // A failure to verify undoes nothing, because a healthy kubelet's files are not to blame for it.
    let proved = async {
        match change {
            Some(change) => change::make(context, pass, change, state, verify).await,
            None => Ok((Gaps::default(), verify.await)),
        }
    };
    let (gaps, node) = tokio::select! {
        proved = proved => proved?,
        never = register::keep_alive(api, name) => never,
    };
    let node = node?;
    check_taints(wanted, state, watch.created.as_ref(), &node)?;

    // It is saved last, so that a setting that failed does not come back with the next attempt.
    if let Some(loaded) = intent.loaded() {
        input.save(loaded)?;
        let saved = input.load(&KnownNode::Unknown);
        state.config_folders = saved.map(|saved| saved.folders()).unwrap_or_default();
    }
    if let Some(server) = &registration.moved_to {
        state.cluster.server.clone_from(server);
    }
    if let Some(applied) = state.proved().cloned() {
        state.phase = Phase::Joined(applied);
    }
    state.save(&context.root)?;
    Ok(Executed {
        node: Some(node),
        registered: registered || !was_joined,
        gaps,
    })
}

/// Does the part of registration that the kubelet will not, before the kubelet starts.
async fn register(
    context: &Context<'_, impl System>,
    pass: &Pass,
    wanted: &Wanted,
    api: &Api,
    existing: Option<&Node>,
) -> Result<bool> {
    let Wanted {
        spec,
        effective,
        taints,
        ..
    } = wanted;
    let host = &pass.observed.facts.host;
    let state = &pass.observed.draft.state;
    let patience = pass.intent.timeout(Timeout::ApiCall);
    if let Some(node) = existing {
        // The marks are set once for each Node object: what an admin removes from it stays removed.
        let is_new = !state.is_joined() || state.node_uid != node.metadata.uid;
        if !spec.control_plane || !is_new || nodes::awaits_kubelet(node) {
            return Ok(false);
        }
        let admin = credential::admin(context)?;
        return retry(
            "setting the control plane's labels and taints",
            patience,
            async || register::mark_control_plane(&admin, &spec.name, taints).await,
        )
        .await;
    }
    // A unit that does not read the env file cannot bring the taints.
    let cannot_bring_taints = host.kubelet.wiring == Wiring::SelfContained
        && !(spec.taints.is_empty() && spec.pool.taints.is_empty());
    if !spec.control_plane
        && !cannot_bring_taints
        && effective.boolean(REGISTER_NODE) != Some(false)
    {
        return Ok(false);
    }
    let runtime = context.system.runtime(&spec.cri_socket).await;
    let facts = NodeFacts {
        info: render::node_info(host, runtime.as_ref().ok(), &effective.gates()),
        capacity: Capacity::observe(&host.machine, &context.root.of(effective.root_dir())),
        default_address: network::default_address(&host.addresses),
        now: context.system.now(),
    };
    let node = render::node(spec, taints, effective, &facts)?;
    let creator = if spec.control_plane {
        credential::admin(context)?
    } else {
        api.clone()
    };
    retry("creating the Node", patience, async || {
        register::create(&creator, &node).await
    })
    .await?;
    tracing::info!("created Node {}", spec.name);
    Ok(true)
}

/// A node may set taints only as its Node is created.
fn check_taints(
    wanted: &Wanted,
    state: &mut State,
    created: Option<&Node>,
    node: &Node,
) -> Result<()> {
    let live = nodes::taints(created.unwrap_or(node));
    for taint in &wanted.taints {
        let command = taint.add_command(&wanted.spec.name);
        if !live.contains(taint) && created.is_some() {
            return Err(
                Error::other(format!("the Node was registered without the taint {taint}"))
                    .fix(command),
            );
        } else if wanted.spec.pool.taints.contains(taint) {
            continue;
        } else if !live.contains(taint) {
            tracing::warn!(
                "the Node existed before and lacks the taint {taint}. An admin can add it: {command}"
            );
        } else if !state.registered_taints.contains(taint) {
            state.registered_taints.push(taint.clone());
        }
    }
    Ok(())
}
