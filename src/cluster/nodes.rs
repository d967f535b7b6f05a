//! Where Node objects live, and how to read one.

use k8s_openapi::api::core::v1::{Node, NodeCondition};

use crate::model::name::NodeName;
use crate::model::spec::Identity;
use crate::model::taint::Taint;

pub const COLLECTION: &str = "/api/v1/nodes";

/// The labels that a kubelet gives every Node.
pub const DEFAULT_LABELS: [&str; 5] = [
    "kubernetes.io/hostname",
    "kubernetes.io/os",
    "beta.kubernetes.io/os",
    "kubernetes.io/arch",
    "beta.kubernetes.io/arch",
];

pub fn path(name: &NodeName) -> String {
    format!("{COLLECTION}/{name}")
}

/// `None` until a machine has reported.
pub fn identity(node: &Node) -> Option<Identity> {
    let info = node
        .status
        .as_ref()?
        .node_info
        .as_ref()
        .filter(|info| !info.kubelet_version.is_empty() || !info.machine_id.is_empty())?;
    Some(Identity { machine_id: info.machine_id.clone(), system_uuid: info.system_uuid.clone() })
}

pub fn readiness(node: &Node) -> Option<&NodeCondition> {
    node.status.as_ref()?.conditions.as_ref()?.iter().find(|condition| condition.type_ == "Ready")
}

pub fn is_ready(node: &Node) -> bool {
    readiness(node).is_some_and(|condition| condition.status == "True")
}

pub fn taints(node: &Node) -> Vec<Taint> {
    node.spec.iter().flat_map(|spec| spec.taints.iter().flatten()).flat_map(Taint::from_api).collect()
}
