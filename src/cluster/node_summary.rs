//! A Node as the fleet's tools read it. Most of a Node is its images and managed fields, which
//! this skips without decoding them.

use k8s_openapi::api::core::v1::{Node, NodeAddress};
use kube::core::ObjectMeta;
use kube::{Resource, ResourceExt};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};

use super::Object;
use crate::api::member::{OFFER, Offer, starting};
use crate::api::report::{DAEMON_STOPPED, Report};
use crate::api::{CONDITION, PREFIX, REPORT, SHUTDOWN};
use crate::model::taint::Taint;

#[derive(Clone, Debug, Default, Deserialize, Resource)]
#[resource(inherit = Node)]
#[serde(default)]
pub struct NodeSummary {
    #[serde(deserialize_with = "slim_metadata")]
    pub metadata: ObjectMeta,
    pub spec: Spec,
    pub status: Status,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Spec {
    pub unschedulable: bool,
    pub taints: Vec<LiveTaint>,
}

/// A Node's taints are replaced as a list, so each must be written back just as it was read.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct LiveTaint {
    pub key: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    value: String,
    pub effect: String,
    /// `timeAdded`, and whatever a later Kubernetes adds.
    #[serde(flatten)]
    rest: Map<String, Value>,
}

impl From<&Taint> for LiveTaint {
    fn from(taint: &Taint) -> Self {
        Self {
            key: taint.key.clone(),
            value: taint.value.clone(),
            effect: taint.effect.to_string(),
            rest: Map::new(),
        }
    }
}

impl LiveTaint {
    pub fn is(&self, taint: &Taint) -> bool {
        self.has_slot_of(taint) && self.value == taint.value
    }

    /// `None` if it has an effect of a later Kubernetes.
    pub fn parsed(&self) -> Option<Taint> {
        Taint::new(&self.key, &self.value, self.effect.parse().ok()?).ok()
    }

    /// A Node has at most one taint with a key and an effect.
    pub fn has_slot_of(&self, taint: &Taint) -> bool {
        self.key == taint.key && self.effect == taint.effect.to_string()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    #[serde(deserialize_with = "two_conditions")]
    conditions: Vec<Condition>,
    pub addresses: Vec<NodeAddress>,
    pub node_info: Info,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: String,
    status: String,
    reason: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Info {
    pub kubelet_version: String,
    #[serde(rename = "bootID")]
    pub boot_id: String,
}

/// Reads metadata without the annotations of other programs.
pub fn slim_metadata<'de, D: Deserializer<'de>>(deserializer: D) -> Result<ObjectMeta, D::Error> {
    let mut metadata = ObjectMeta::deserialize(deserializer)?;
    if let Some(annotations) = &mut metadata.annotations {
        annotations.retain(|key, _| key.starts_with(PREFIX));
    }
    metadata.annotations.take_if(|all| all.is_empty());
    Ok(metadata)
}

fn two_conditions<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Condition>, D::Error> {
    let mut conditions = Vec::<Condition>::deserialize(deserializer)?;
    conditions.retain(|condition| ["Ready", CONDITION].contains(&condition.r#type.as_str()));
    conditions.shrink_to_fit();
    Ok(conditions)
}

impl Object for NodeSummary {
    const NOUN: &str = "Node";
    const UNUSED: &[&str] = &[
        "metadata.finalizers",
        "metadata.managedFields",
        "metadata.ownerReferences",
        "status.allocatable",
        "status.capacity",
        "status.conditions.lastHeartbeatTime",
        "status.conditions.lastTransitionTime",
        "status.conditions.message",
        "status.images",
        "status.runtimeHandlers",
    ];
}

impl NodeSummary {
    pub fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    /// What the node says about itself, if it says anything.
    pub fn report(&self) -> Option<serde_json::Result<Report>> {
        let text = self.annotations().get(REPORT)?;
        Some(serde_json::from_str(text))
    }

    /// `None` while the kubelet does not report.
    pub fn readiness(&self) -> Option<bool> {
        match self.condition("Ready")?.status.as_str() {
            "True" => Some(true),
            "False" => Some(false),
            _ => None,
        }
    }

    pub fn daemon_has_stopped(&self) -> bool {
        self.condition(CONDITION)
            .is_some_and(|own| own.status == "Unknown" || own.reason == DAEMON_STOPPED)
    }

    /// Its daemon has said so as it stopped, and the host has not booted since.
    pub fn is_shutting_down(&self) -> bool {
        self.annotations().get(SHUTDOWN) == Some(&self.status.node_info.boot_id)
    }

    pub fn is_starting(&self) -> bool {
        self.spec
            .taints
            .iter()
            .any(|taint| taint.has_slot_of(&starting()))
    }

    /// Whether the node may have changed since it wrote this report.
    pub fn may_have_outlived(&self, report: &Report) -> bool {
        let boot = &self.status.node_info.boot_id;
        let has_rebooted =
            !boot.is_empty() && report.boot_id.as_ref().is_some_and(|then| then != boot);
        self.readiness().is_none() || has_rebooted || self.daemon_has_stopped()
    }

    /// What a pool asks of it, if one does and that can be read.
    pub fn offer(&self) -> Option<Offer> {
        serde_json::from_str(self.annotations().get(OFFER)?).ok()
    }

    /// False for a heartbeat, which changes nothing that is read here.
    pub fn differs_from(&self, other: &Self) -> bool {
        self.metadata.uid != other.metadata.uid
            || self.labels() != other.labels()
            || self.annotations() != other.annotations()
            || self.spec != other.spec
            || self.status != other.status
    }

    fn condition(&self, kind: &str) -> Option<&Condition> {
        self.status.conditions.iter().find(|it| it.r#type == kind)
    }
}
