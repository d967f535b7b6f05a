//! The status of a `NodePool`. It is also the controller's only memory of a rollout.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use k8s_openapi::jiff::Timestamp;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

/// The conditions of a pool.
pub const UPDATED: &str = "Updated";
pub const PROGRESSING: &str = "Progressing";
pub const HALTED: &str = "Halted";
pub const CONFLICT: &str = "Conflict";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct NodePoolStatus {
    pub observed_generation: i64,
    /// The members that have a Node.
    pub nodes: i32,
    /// Those that are seen to have all of the pool's labels, taints and settings, and to be well.
    pub updated: i32,
    /// The first 50 of the others, each with its reason.
    pub not_updated: Vec<Note>,
    /// The revision of spec.kubelet, once a member has run well on it. Only then does a joining node start on it.
    pub proved_kubelet: Option<String>,
    pub rollout: RolloutStatus,
    #[schemars(schema_with = "conditions_schema")]
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Note {
    pub node: String,
    pub reason: String,
    pub message: String,
}

/// What must outlast a controller, and a Node.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct RolloutStatus {
    /// The places that are taken.
    pub turns: Vec<TurnRecord>,
    /// The revisions that a first member has taken alone, and stayed well on.
    pub tried: Vec<String>,
    /// The failures that halt the pool.
    pub failures: Vec<Failure>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TurnRecord {
    pub node: String,
    pub revision: String,
    /// The turn is for labels and taints, and not for the kubelet.
    pub for_labels: bool,
    #[schemars(with = "String")]
    pub since: Timestamp,
    #[schemars(with = "Option<String>")]
    pub well_since: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Failure {
    pub revision: String,
    pub node: String,
    pub reason: String,
    pub message: String,
}

fn conditions_schema(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "type": "array",
        "x-kubernetes-list-type": "map",
        "x-kubernetes-list-map-keys": ["type"],
        "items": {
            "type": "object",
            "required": ["type", "status", "reason", "message", "lastTransitionTime"],
            "properties": {
                "type": {"type": "string"},
                "status": {"type": "string"},
                "reason": {"type": "string"},
                "message": {"type": "string"},
                "observedGeneration": {"type": "integer"},
                "lastTransitionTime": {"type": "string", "format": "date-time"},
            },
        },
    })
}
