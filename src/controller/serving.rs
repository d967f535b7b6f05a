//! Pure: whether a member may have the serving certificate that it asks for. The signer copies
//! every name unchecked, and clients trust its CA for the API server too.

use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;
use kube::ResourceExt;

use crate::cluster::node_summary::NodeSummary;
use crate::cluster::signing_request::{Claims, NODES_GROUP, SigningRequest};
use crate::model::printable;
use crate::model::taint::CONTROL_PLANE_ROLE;

const MAX_NAME_CHARS: usize = 253;

/// What the request claims, or why `node`, which has filed it, may not have that.
pub fn own_claims(
    request: &SigningRequest,
    node: &NodeSummary,
    subnets: &[IpNet],
) -> Result<Claims, String> {
    let spec = &request.spec;
    let is_by_node = spec.groups.iter().any(|group| group == NODES_GROUP);
    let claims = request
        .claims()
        .filter(|claims| claims.node == node.name() && is_by_node)
        .ok_or("its subject is not that of the node that has filed it")?;
    let claims_nothing = claims.names.is_empty() && claims.addresses.is_empty();
    if !request.is_only_for("server auth") || claims.has_other_names || claims_nothing {
        return Err("it is not for serving under names and addresses alone".to_owned());
    }
    if node.labels().contains_key(CONTROL_PLANE_ROLE) {
        return Err("the node's name and address are an API server's too".to_owned());
    }
    // Some clients match an address against a certificate's names.
    let is_foreign = |name: &&String| *name != node.name() || name.parse::<IpAddr>().is_ok();
    if let Some(name) = claims.names.iter().find(is_foreign) {
        let name = printable(name, MAX_NAME_CHARS);
        return Err(format!("{name} is not the node's own host name"));
    }
    for address in &claims.addresses {
        let is_within = subnets.iter().any(|subnet| subnet.contains(address));
        if address.is_loopback() || address.is_unspecified() || !is_within {
            return Err(format!("{address} is outside the pool's subnets"));
        } else if !has_address(node, address) {
            return Err(format!("the Node does not show the address {address}"));
        }
    }
    Ok(claims)
}

/// Why the claims are another node's, if they are.
pub fn clash(claims: &Claims, nodes: &[Arc<NodeSummary>]) -> Option<String> {
    let mut others = nodes.iter().filter(|other| other.name() != claims.node);
    others.find_map(|other| {
        let shown = &other.status.addresses;
        let is_its_name =
            |name: &&String| shown.iter().any(|it| it.address.eq_ignore_ascii_case(name));
        let address = claims.addresses.iter().find(|it| has_address(other, it));
        let name = claims.names.iter().find(is_its_name);
        let taken = address.map(IpAddr::to_string).or(name.cloned())?;
        Some(format!("{taken} is also that of Node {}", other.name()))
    })
}

fn has_address(node: &NodeSummary, address: &IpAddr) -> bool {
    let texts = node.status.addresses.iter().map(|it| &it.address);
    let mut shown = texts.filter_map(|text| text.parse::<IpAddr>().ok());
    shown.any(|shown| shown.to_canonical() == *address)
}
