//! Where Node objects live, and how to read one.

use k8s_openapi::api::core::v1::{Node, NodeCondition};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;

use crate::model::name::NodeName;
use crate::model::spec::Identity;
use crate::model::taint::{CONTROL_PLANE_ROLE, Taint};

const AWAITING_KUBELET: &str = "AwaitingKubelet";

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
    Some(Identity {
        machine_id: info.machine_id.clone(),
        system_uuid: info.system_uuid.clone(),
    })
}

/// False also while no machine has reported.
pub fn shows_another_machine(node: &Node, machine: &Identity) -> bool {
    identity(node).is_some_and(|identity| identity != *machine)
}

pub fn readiness(node: &Node) -> Option<&NodeCondition> {
    node.status
        .as_ref()?
        .conditions
        .as_ref()?
        .iter()
        .find(|condition| condition.type_ == "Ready")
}

pub fn is_ready(node: &Node) -> bool {
    readiness(node).is_some_and(|condition| condition.status == "True")
}

/// The Ready condition of a Node that nodereg has created.
pub fn awaiting_kubelet(since: Timestamp, heartbeat: Timestamp) -> NodeCondition {
    NodeCondition {
        type_: "Ready".into(),
        status: "False".into(),
        reason: Some(AWAITING_KUBELET.into()),
        message: Some(
            "nodereg has registered this node, and its kubelet has not reported yet".into(),
        ),
        last_transition_time: Some(Time(since)),
        last_heartbeat_time: Some(Time(heartbeat)),
    }
}

pub fn awaits_kubelet(node: &Node) -> bool {
    readiness(node).is_some_and(|condition| condition.reason.as_deref() == Some(AWAITING_KUBELET))
}

pub fn has_control_plane_role(node: &Node) -> bool {
    node.metadata
        .labels
        .as_ref()
        .is_some_and(|labels| labels.contains_key(CONTROL_PLANE_ROLE))
}

pub fn lasting_taints(node: &Node) -> Vec<Taint> {
    taints(node)
        .into_iter()
        .filter(|taint| !taint.is_automatic())
        .collect()
}

pub fn taints(node: &Node) -> Vec<Taint> {
    node.spec
        .iter()
        .flat_map(|spec| spec.taints.iter().flatten())
        .flat_map(Taint::from_api)
        .collect()
}
