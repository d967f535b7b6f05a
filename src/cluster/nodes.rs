//! Fetching, patching and reading a Node.

use std::net::IpAddr;

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Node, NodeCondition, NodeSystemInfo};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};

use super::{Api, LATEST};
use crate::api::REPORT;
use crate::api::report::Report;
use crate::error::Result;
use crate::model::name::NodeName;
use crate::model::spec::Identity;
use crate::model::taint::{CONTROL_PLANE_ROLE, Taint};
use crate::model::version::Version;

const AWAITING_KUBELET: &str = "AwaitingKubelet";

/// The labels that a kubelet gives every Node. They say what the machine is, so nobody should change them.
pub const DEFAULT_LABELS: [&str; 5] = [
    "kubernetes.io/hostname",
    "kubernetes.io/os",
    "beta.kubernetes.io/os",
    "kubernetes.io/arch",
    "beta.kubernetes.io/arch",
];

pub async fn find(api: &Api, name: &NodeName) -> Result<Option<Node>> {
    api.read_if_present(api.all::<Node>().get(name.as_str()))
        .await
}

pub async fn get(api: &Api, name: &NodeName) -> Result<Node> {
    api.read(api.all::<Node>().get(name.as_str())).await
}

/// A Node is patched and never replaced: a newer server's fields would be lost.
pub async fn patch(api: &Api, name: &NodeName, patch: Value) -> Result<Node> {
    let nodes = api.all::<Node>();
    let params = PatchParams::default();
    let patch = Patch::Merge(patch);
    api.read(nodes.patch(name.as_str(), &params, &patch)).await
}

/// Cordons the Node, or lifts that. The API server keeps the cordon for as long as any field manager
/// has it, so one that an admin has set, before or since, stays.
pub async fn set_own_cordon(api: &Api, node: &Node, is_cordoned: bool) -> Result<()> {
    // Without the UID, this would create a Node that has been deleted.
    let mut own = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": node.name_any(), "uid": node.uid()}});
    if is_cordoned {
        own["spec"] = json!({"unschedulable": true});
    }
    let params = PatchParams::apply("nodereg-drain").force();
    api.call(
        api.all::<Node>()
            .patch(&node.name_any(), &params, &Patch::Apply(own)),
    )
    .await
    .map(drop)
}

/// Conditions are merged by their type.
pub async fn patch_status(api: &Api, name: &NodeName, patch: Value) -> Result<Node> {
    let nodes = api.all::<Node>();
    let params = PatchParams::default();
    let patch = Patch::Strategic(patch);
    api.read(nodes.patch_status(name.as_str(), &params, &patch))
        .await
}

/// When the kubelet last renewed its Lease, by this host's clock.
pub async fn last_heartbeat(api: &Api, name: &NodeName) -> Result<Option<Timestamp>> {
    let leases = api.within::<Lease>("kube-node-lease");
    let lease = api.read_if_present(leases.get(name.as_str())).await?;
    let renewed = lease.and_then(|lease| Some(lease.spec?.renew_time?.0));
    // No kubelet has written such a time, so it proves nothing.
    Ok(renewed.filter(|time| *time < LATEST))
}

pub fn internal_ips(node: &Node) -> Vec<IpAddr> {
    node.status
        .iter()
        .flat_map(|status| status.addresses.iter().flatten())
        .filter(|it| it.type_ == "InternalIP")
        .filter_map(|it| it.address.parse().ok())
        .collect()
}

pub fn info(node: &Node) -> Option<&NodeSystemInfo> {
    node.status.as_ref()?.node_info.as_ref()
}

pub fn kubelet_version(node: &Node) -> Option<Version> {
    info(node)?.kubelet_version.parse().ok()
}

pub fn condition<'a>(node: &'a Node, kind: &str) -> Option<&'a NodeCondition> {
    let conditions = node.status.as_ref()?.conditions.as_ref()?;
    conditions.iter().find(|condition| condition.type_ == kind)
}

/// `None` until a machine has reported.
pub fn identity(node: &Node) -> Option<Identity> {
    let info = info(node)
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
    condition(node, "Ready")
}

pub fn is_ready(node: &Node) -> bool {
    readiness(node).is_some_and(|condition| condition.status == "True")
}

/// The conditions, such as `MemoryPressure`, under which the kubelet is evicting pods.
pub fn pressures(node: &Node) -> Vec<String> {
    let is_true = |kind: &&str| condition(node, kind).is_some_and(|it| it.status == "True");
    let kinds = ["MemoryPressure", "DiskPressure", "PIDPressure"].into_iter();
    kinds.filter(is_true).map(str::to_owned).collect()
}

/// What the node has last said about itself, if that can be read.
pub fn report(node: &Node) -> Option<Report> {
    serde_json::from_str(node.annotations().get(REPORT)?).ok()
}

/// The Ready condition of a Node that nodereg has created.
pub fn awaiting_kubelet(since: Timestamp, heartbeat: Timestamp) -> NodeCondition {
    let message = "nodereg has registered this node, and its kubelet has not reported yet";
    NodeCondition {
        type_: "Ready".into(),
        status: "False".into(),
        reason: Some(AWAITING_KUBELET.into()),
        message: Some(message.into()),
        last_transition_time: Some(Time(since)),
        last_heartbeat_time: Some(Time(heartbeat)),
    }
}

pub fn awaits_kubelet(node: &Node) -> bool {
    readiness(node).is_some_and(|condition| condition.reason.as_deref() == Some(AWAITING_KUBELET))
}

pub fn has_control_plane_role(node: &Node) -> bool {
    let labels = node.metadata.labels.as_ref();
    labels.is_some_and(|labels| labels.contains_key(CONTROL_PLANE_ROLE))
}

pub fn lasting_taints(node: &Node) -> Vec<Taint> {
    let mut taints = taints(node);
    taints.retain(|taint| !taint.is_automatic());
    taints
}

pub fn taints(node: &Node) -> Vec<Taint> {
    node.spec
        .iter()
        .flat_map(|spec| spec.taints.iter().flatten())
        .flat_map(Taint::from_api)
        .collect()
}
