//! What a node that joins a pool starts with.

use std::time::Duration;

use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use kube::ResourceExt;
use kube::api::PostParams;

use crate::api::grant::Grant;
use crate::api::node_pool::{NodePool, NodePoolMember};
use crate::cluster::{Api, retry};
use crate::error::{Error, Result};
use crate::model::name::NodeName;
use crate::model::pool::{FromPool, PoolSettings};

pub async fn grant_of_the_token(api: &Api, patience: Duration) -> Result<Grant> {
    let ask = async || groups(api).await;
    Ok(Grant::of(
        &retry("asking for the token's groups", patience, ask).await?,
    ))
}

pub async fn read(api: &Api, name: &str, patience: Duration) -> Result<Option<NodePool>> {
    let pools = api.all::<NodePool>();
    let read = async || api.read_if_present(pools.get(name)).await.map_err(advise);
    retry(&format!("reading NodePool {name}"), patience, read).await
}

pub async fn of_the_token(api: &Api, name: &str, patience: Duration) -> Result<NodePool> {
    read(api, name, patience).await?.ok_or_else(|| {
        Error::cluster(format!(
            "the token is for NodePool {name}, which does not exist"
        ))
        .fix("create the pool, or join with another token")
    })
}

/// Whether the pool lists the node or has a record of it, even if its Node does not show that yet.
pub async fn has(api: &Api, pool: &NodePool, node: &NodeName, patience: Duration) -> Result<bool> {
    let records = api.all::<NodePoolMember>();
    let read = async || {
        api.read_if_present(records.get(node.as_str()))
            .await
            .map_err(advise)
    };
    let record = retry(&format!("reading NodePoolMember {node}"), patience, read).await?;
    let is_listed = pool.spec.node_names.iter().any(|it| it == node.as_str());
    Ok(record.map_or(is_listed, |record| record.is_of(pool)))
}

fn advise(error: Error) -> Error {
    match error.status {
        Some(403) => {
            error.fix("apply nodereg's cluster.yaml, which lets a joining node read its pool")
        }
        _ => error,
    }
}

/// The node gets the pool's settings only if a member has run well on them, or one slip would fail
/// every join. Otherwise they come with the rollout.
pub fn start_in(pool: &NodePool) -> Result<FromPool> {
    let name = pool.name_any();
    let mut settings = pool.spec.settings();
    if !settings.kubelet.is_empty() && !pool.has_proved_settings() {
        tracing::warn!(
            "no member has proved the kubelet settings of the pool {name}, so this node starts without them, and gets them in the pool's rollout"
        );
        settings = PoolSettings::default();
    }
    let taints = settings
        .check()
        .and_then(|()| pool.spec.registration_taints());
    Ok(FromPool {
        taints: taints.map_err(|error| error.at(format!("NodePool {name}")))?,
        name: Some(name),
        settings,
    })
}

/// A cluster that does not say must not stop a join that kubeadm would make.
async fn groups(api: &Api) -> Result<Vec<String>> {
    let question = SelfSubjectReview::default().into();
    let reviews = api.all::<SelfSubjectReview>();
    let params = PostParams::default();
    match api.read(reviews.create(&params, &question)).await {
        Ok(answer) => {
            let groups = answer.status.and_then(|status| status.user_info?.groups);
            Ok(groups.unwrap_or_default())
        }
        Err(error) if matches!(error.status, Some(403 | 404)) => Ok(Vec::new()),
        Err(error) => Err(error),
    }
}
