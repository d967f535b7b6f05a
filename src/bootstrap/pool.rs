//! What a node that joins with a pool's token starts with.

use std::time::Duration;

use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use kube::api::PostParams;

use crate::api::node_pool::{NodePool, pool_of_groups};
use crate::cluster::{Api, retry};
use crate::error::{Error, Result};
use crate::model::pool::{FromPool, PoolSettings};

/// `None` for a token of no pool. The node gets the pool's settings only if no rollout still doubts
/// them; otherwise they come in its turn.
pub async fn pool_of_the_token(api: &Api, patience: Duration) -> Result<Option<FromPool>> {
    let ask = async || groups(api).await;
    let groups = retry("asking for the token's groups", patience, ask).await?;
    let Some(pool) = pool_of_groups(&groups) else {
        return Ok(None);
    };
    tracing::info!("the token is for the pool {pool}");
    let advise = |error: Error| match error.status {
        Some(403) => error.fix("apply nodereg's cluster.yaml, which lets a token read its pool"),
        Some(404) => error.fix("create the pool, or join with another token"),
        _ => error,
    };
    let step = format!("reading NodePool {pool}");
    let pools = api.all::<NodePool>();
    let read = async || api.read(pools.get(pool)).await.map_err(advise);
    let object = retry(&step, patience, read).await?;
    let settings = if object.is_settled() {
        object.spec.settings()
    } else {
        PoolSettings::default()
    };
    let taints = settings.check().and_then(|()| object.spec.parsed_taints());
    Ok(Some(FromPool {
        taints: taints.map_err(|error| error.at(step))?,
        settings,
    }))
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
