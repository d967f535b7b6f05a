//! Membership by token. A node's first certificate request is the only link between the two, and
//! the cluster deletes it after an hour, so the link is kept as a `NodePoolMember`.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use kube::api::{DeleteParams, Patch, PatchParams};
use serde_json::json;

use super::{Shared, notice};
use crate::api::node_pool::{NodePoolMember, NodePoolMemberSpec, pool_of_groups};
use crate::cluster::node_summary::NodeSummary;
use crate::cluster::signing_request::SigningRequest;
use crate::error::Result;
use crate::model::name::is_subdomain;

const TOKEN_USER: &str = "system:bootstrap:";
/// Marks a request as handled, so that it cannot count again after its Node is deleted. The value is
/// the request's UID, which whoever files a request cannot know.
const SEEN: &str = "nodereg.io/seen";

#[derive(Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The machine is in the token's pool, or in none if the token has none.
    Counts,
    NodeExisted,
    /// A later request has decided already.
    Superseded,
}

/// Times have whole seconds, so a Node from the same second as the request counts as made by that join.
pub fn outcome(requested: &Time, node_created: Option<&Time>, recorded: Option<&Time>) -> Outcome {
    if recorded.is_some_and(|recorded| recorded >= requested) {
        Outcome::Superseded
    } else if node_created.is_some_and(|created| created < requested) {
        Outcome::NodeExisted
    } else {
        Outcome::Counts
    }
}

pub async fn record(context: &Shared, request: &SigningRequest) -> Result<()> {
    let is_new =
        request.is_issued() && request.annotations().get(SEEN) != request.metadata.uid.as_ref();
    let user = &request.spec.username;
    let token_id = user.strip_prefix(TOKEN_USER).filter(|_| is_new);
    let (Some(token_id), Some(requested)) = (token_id, &request.metadata.creation_timestamp) else {
        return Ok(());
    };
    let pool = pool_of_groups(&request.spec.groups);
    let name = request.claims().map(|claims| claims.node);
    let name = name.filter(|name| is_subdomain(name));
    let Some(name) = name.filter(|name| pool.is_some() || context.fleet.records.has(name)) else {
        return Ok(());
    };
    let api = &context.api;
    let nodes = api.all::<NodeSummary>();
    let records = api.all::<NodePoolMember>();
    let (node, record) = tokio::try_join!(
        api.find(nodes.get(&name)),
        api.read_if_present(records.get(&name))
    )?;
    let created = node.and_then(|node| node.creation_timestamp());
    let recorded = record.as_ref().map(|record| &record.spec);
    let recorded_at = recorded.map(|it| &it.requested_at);
    match (outcome(requested, created.as_ref(), recorded_at), pool) {
        (Outcome::Counts, Some(pool)) => {
            let spec = NodePoolMemberSpec {
                pool: pool.to_owned(),
                token_id: token_id.to_owned(),
                requested_at: requested.clone(),
            };
            // An earlier record has its own pool as its owner.
            api.find(records.delete(&name, &DeleteParams::default()))
                .await?;
            let params = PatchParams::apply("nodereg").force();
            let record = Patch::Apply(json!(NodePoolMember::new(&name, spec)));
            api.call(records.patch(&name, &params, &record)).await?;
            tracing::info!("{name} is a member of the pool {pool}, by the token {token_id}");
        }
        (Outcome::Counts, None) => {
            let params = DeleteParams::default();
            api.find(records.delete(&name, &params)).await?;
        }
        (Outcome::NodeExisted, Some(pool)) if recorded.is_none_or(|it| it.pool != pool) => {
            let message = format!(
                "Node {name} exists, so the token {token_id} does not move it into the pool {pool}"
            );
            let notice = notice(true, "NotEnrolled", message);
            context.announce(request, "", &notice).await?;
        }
        _ => {}
    }
    let seen = Patch::Merge(json!({"metadata": {"annotations": {SEEN: request.uid()}}}));
    let requests = api.all::<SigningRequest>();
    let name = request.name_any();
    let params = PatchParams::default();
    api.find(requests.patch(&name, &params, &seen)).await?;
    Ok(())
}
