//! What runs on the node, by the API server and by the runtime.

use crate::cluster::pods::{self, Pod};
use crate::cluster::retry_if_busy;
use crate::error::Error;
use crate::host::cri::pods::RuntimePod;
use crate::host::system::System;
use crate::host::{Context, devices};
use crate::model::effective::Effective;
use crate::model::endpoint::CriSocket;
use crate::pass::Answer;
use crate::pass::observe::Facts;
use crate::preflight::drain;
use crate::preflight::pods::Load;

pub async fn find(
    context: &Context<'_, impl System>,
    facts: &Facts,
    socket: &CriSocket,
    settings: &Effective,
) -> (Answer<Load>, Answer<Vec<RuntimePod>>) {
    let system = context.system;
    let in_runtime = system.pods(socket).await;
    let in_runtime = Answer::from(in_runtime.map_err(|failure| Error::other(failure).at(socket)));
    let Some((snapshot, node)) = facts.cluster.given().zip(facts.node()) else {
        return (Answer::Missing, in_runtime);
    };
    let name = &facts.comparer.name;
    let pods = retry_if_busy(async || pods::of_node(&snapshot.api, name).await);
    let (pods, usage) = tokio::join!(pods, system.usage(settings, socket));

    let is_idle = |[id, container]: &[String; 2]| {
        let mut pods = in_runtime.given().into_iter().flatten();
        pods.any(|pod| pod.id == *id && !pod.runs(container))
    };
    let idle = devices::holders(&context.root).into_iter().filter(is_idle);
    let with_idle_devices = idle.map(|[id, _]| id).collect();
    let load = pods.map(|all| {
        let movable = drain::movable(&all);
        let mut pods: Vec<Pod> = all
            .into_iter()
            .filter(|it| it.is_live() && !it.is_canary())
            .collect();
        // The kubelet evicts other pods to make room for a critical one.
        pods.sort_by_key(|pod| !pod.is_critical());
        Load {
            name: name.clone(),
            node: node.clone(),
            pods,
            movable,
            with_idle_devices,
            usage,
        }
    });
    (load.into(), in_runtime)
}
