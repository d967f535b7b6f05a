//! The `NodeConfig` resource. `packaging/cluster.yaml` holds the definition that follows from it.

use kube::core::ObjectMeta;
use kube::{CustomResource, KubeSchema, Resource};
use serde::{Deserialize, Serialize};

use crate::model::profile::Profile;

/// The name of the one object.
pub const NAME: &str = "cluster";

/// The rule is at the root, because a rule on a field is skipped when either side lacks the field.
const NO_JUMP: &str = "[self, oldSelf].exists(o, has(o.spec) && has(o.spec.workerLatencyProfile) && \
    o.spec.workerLatencyProfile == 'MediumUpdateAverageReaction') || \
    ![self, oldSelf].exists_one(o, has(o.spec) && has(o.spec.workerLatencyProfile) && \
    o.spec.workerLatencyProfile == 'LowUpdateSlowReaction')";
const NO_JUMP_MESSAGE: &str = "a jump between Default (or unset) and LowUpdateSlowReaction is \
    prohibited: go through MediumUpdateAverageReaction";

#[derive(Clone, Debug, CustomResource, KubeSchema, Serialize, Deserialize)]
#[kube(
    group = "nodereg.io",
    version = "v1alpha1",
    kind = "NodeConfig",
    doc = "Settings that nodereg applies on every worker. There is one, named cluster, and it has no status.",
    printcolumn(name = "Profile", type_ = "string", json_path = ".spec.workerLatencyProfile"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    validation = Rule::new("self.metadata.name == 'cluster'").message("the only NodeConfig is the one named cluster"),
    validation = Rule::new(NO_JUMP).message(NO_JUMP_MESSAGE)
)]
#[serde(rename_all = "camelCase")]
pub struct NodeConfigSpec {
    /// Sets how often a worker's kubelet computes its status, to 10s, 20s or 1m.
    // The field is not nullable, so the API server drops a null instead of storing it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Profile")]
    pub worker_latency_profile: Option<Profile>,
}

/// A `NodeConfig` as it may be stored: without a spec, or with a later release's profile.
#[derive(Clone, Debug, Resource, Deserialize)]
#[resource(inherit = NodeConfig)]
pub struct StoredNodeConfig {
    pub metadata: ObjectMeta,
    #[serde(default)]
    pub spec: serde_json::Value,
}
