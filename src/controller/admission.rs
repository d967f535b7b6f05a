//! Pure: whether the holder of one of nodereg's tokens may have a node's first certificate. The
//! holder chooses the name, and the certificate opens that node's Secrets.

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;

use crate::api::grant::Grant;
use crate::api::node_pool::NodePoolMemberSpec;
use crate::cluster::node_summary::NodeSummary;
use crate::cluster::signing_request::{Claims, SigningRequest};
use crate::model::name::is_subdomain;
use crate::model::taint::CONTROL_PLANE_ROLE;

/// A name that was admitted this recently is taken, although its Node has yet to register.
const JOINING: SignedDuration = SignedDuration::from_mins(10);

/// What the cluster knows of a name.
pub struct Standing<'a> {
    pub node: Option<&'a NodeSummary>,
    /// The pools whose `nodeNames` have it.
    pub listed_in: Vec<String>,
    /// Its membership by token, in a pool that exists.
    pub record: Option<&'a NodePoolMemberSpec>,
}

pub fn claims_of(request: &SigningRequest) -> Result<Claims, String> {
    let is_plain = |it: &Claims| {
        is_subdomain(&it.node)
            && it.names.is_empty()
            && it.addresses.is_empty()
            && !it.has_other_names
    };
    let claims = request
        .claims()
        .filter(is_plain)
        .filter(|_| request.is_only_for("client auth"));
    claims.ok_or_else(|| "it is not for a node's client certificate alone".to_owned())
}

/// Why the token may not become the node `name`, if it may not.
pub fn refusal(
    grant: &Grant,
    name: &str,
    standing: &Standing<'_>,
    now: Timestamp,
) -> Option<String> {
    let pool = grant.pool.as_ref();
    let rival = standing.listed_in.iter().find(|other| Some(*other) != pool);
    match &grant.node {
        Some(only) if only != name => {
            return Some(format!(
                "the token is for the node {only}, and not for {name}"
            ));
        }
        // The token is the admin's word. A move would only leave the node in two pools.
        Some(_) => {
            return pool.and(rival).map(|other| {
                format!("the pool {other} lists {name}; remove it from its nodeNames first")
            });
        }
        None => {}
    }
    let recorded = standing.record.map(|record| &record.pool);
    let is_inside = pool
        .is_some_and(|pool| recorded.map_or(standing.listed_in.contains(pool), |it| it == pool));
    let is_joining = standing
        .record
        .is_some_and(|it| now.duration_since(it.requested_at.0) < JOINING);
    let cause = match (standing.node, rival) {
        (Some(node), _) if node.labels().contains_key(CONTROL_PLANE_ROLE) => {
            format!("Node {name} is a control plane")
        }
        (Some(node), _) if node.readiness() == Some(true) => format!("Node {name} is Ready"),
        (_, Some(other)) => format!("the pool {other} lists {name}"),
        (Some(_), _) if !is_inside => format!("Node {name} exists, and is not in the token's pool"),
        (None, _) if is_joining && !is_inside => {
            format!("{name} has only just been admitted to another pool")
        }
        _ if is_joining && standing.record.is_some_and(|it| it.named == Some(true)) => {
            format!("{name} has only just been admitted by a token of its own")
        }
        _ => return None,
    };
    let option = pool
        .map(|pool| format!(" --pool {pool}"))
        .unwrap_or_default();
    Some(format!(
        "{cause}; if this machine is meant to have that name, use a token from `nodereg token create{option} --node {name}`"
    ))
}
