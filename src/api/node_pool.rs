//! The `NodePool` and `NodePoolMember` resources. `packaging/cluster.yaml` holds the definitions
//! that follow from them.
//!
//! What the schema cannot check is plain text here, so that one bad value cannot break a list of all.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::{CustomResource, ResourceExt};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::member::{OWN_LABELS, starting};
use super::pool_status::NodePoolStatus;
use crate::error::{Error, Result};
use crate::model::label::Labels;
use crate::model::name::{check_key, check_value};
use crate::model::pool::{FieldType, PoolSettings, allowed_fields};
use crate::model::taint::{self, Taint};

/// Any new value of this annotation has a halted pool try its change again.
pub const RETRY: &str = "nodereg.io/retry";

const KEY_PATTERN: &str =
    "^([a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$";
const DURATION_PATTERN: &str = "^(0|([0-9.]+(ms|s|m|h))+)$";
const VALUE_PATTERN: &str = "^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$";

#[derive(Clone, Debug, Default, CustomResource, JsonSchema, Serialize, Deserialize)]
#[kube(
    group = "nodereg.io",
    version = "v1alpha1",
    kind = "NodePool",
    shortname = "nrpool",
    status = "NodePoolStatus",
    doc = "A group of nodes with the same labels, taints and kubelet settings.",
    printcolumn(name = "Nodes", type_ = "integer", json_path = ".status.nodes"),
    printcolumn(name = "Updated", type_ = "integer", json_path = ".status.updated"),
    printcolumn(name = "Status", type_ = "string", json_path = ".status.conditions[?(@.type==\"Progressing\")].reason"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(name = "Message", type_ = "string", priority = 1, json_path = ".status.conditions[?(@.type==\"Progressing\")].message"),
    validation = Rule::new("size(self.metadata.name) <= 63 && !self.metadata.name.contains('.')")
        .message("a pool's name has no dot and at most 63 characters, because a token's group and a label hold it")
)]
#[serde(default, rename_all = "camelCase")]
pub struct NodePoolSpec {
    /// The names of Nodes that are members. Other nodes become members by joining with the pool's token.
    #[schemars(
        length(max = 5000),
        inner(length(max = 253), pattern(r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$"))
    )]
    pub node_names: Vec<String>,
    /// Where the members' addresses lie. A serving certificate is approved only for addresses in them.
    #[schemars(length(max = 256), inner(pattern(r"^[0-9a-fA-F:.]+/[0-9]{1,3}$")))]
    pub subnets: Vec<String>,
    /// Labels for every member. They may be roles, or others that a node may not set itself.
    #[schemars(schema_with = "labels_schema")]
    pub labels: Labels,
    /// Taints for every member.
    #[schemars(length(max = 64), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["key", "effect"]))]
    pub taints: Vec<PoolTaint>,
    pub serving_certificates: ServingCertificates,
    /// Kubelet settings, which are rolled out node by node. A node's own configuration wins over them.
    #[schemars(schema_with = "kubelet_schema")]
    pub kubelet: Map<String, Value>,
    /// The kubelet that members run, such as "1.35" or "1.35.2". Each starts it in its turn, once it is installed there.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = r"^v?1\.[0-9]{1,3}(\.[0-9]{1,3})?$"))]
    pub kubelet_version: Option<String>,
    pub rollout: Rollout,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub startup: Option<Startup>,
}

/// What must be ready on a member before it gets new pods, after it has joined and after each boot. Until then it has the taint nodereg.io/starting.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Startup {
    /// Each is NAMESPACE/NAME, and must tolerate that taint.
    #[schemars(
        length(max = 16),
        inner(
            length(max = 317),
            pattern(r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?/[a-z0-9]([-a-z0-9.]*[a-z0-9])?$")
        )
    )]
    pub daemon_sets: Vec<String>,
    /// The CSI drivers that must be registered there.
    #[schemars(
        length(max = 16),
        inner(
            length(max = 63),
            pattern(r"^[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$")
        )
    )]
    pub csi_drivers: Vec<String>,
    /// More taints that a member by token registers with. Their owners lift them, and nothing puts them back.
    #[schemars(length(max = 16), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["key", "effect"]))]
    pub taints: Vec<PoolTaint>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct PoolTaint {
    #[schemars(regex(pattern = KEY_PATTERN))]
    pub key: String,
    #[serde(default)]
    #[schemars(regex(pattern = VALUE_PATTERN))]
    pub value: String,
    #[schemars(extend("enum" = ["NoSchedule", "PreferNoSchedule", "NoExecute"]))]
    pub effect: String,
}

/// Who approves the members' requests for serving certificates: an admin, or the controller.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ServingCertificates {
    #[default]
    Manual,
    Approve,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Rollout {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub strategy: Option<Strategy>,
    /// How many members may take a change at the same time: a number, or a percentage. The first goes alone.
    #[schemars(schema_with = "budget_schema")]
    pub max_unavailable: IntOrString,
    /// How long a member must stay healthy after a change before it stops counting against maxUnavailable. The default is 30s.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = DURATION_PATTERN))]
    pub soak: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub drain: Option<DrainOptions>,
    /// While this is true, no member begins a change. Each still reports whether it could take it.
    pub paused: bool,
}

impl Default for Rollout {
    fn default() -> Self {
        Self {
            strategy: None,
            max_unavailable: IntOrString::Int(1),
            soak: None,
            drain: None,
            paused: false,
        }
    }
}

/// Whether the pool restarts its members' kubelets, and drains them first where a change needs that. With Manual, the default, each node's restart.policy decides.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Strategy {
    #[default]
    Manual,
    Restart,
    Drain,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct DrainOptions {
    /// How long a disruption budget may hold a drain up. The default is 10m.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = DURATION_PATTERN))]
    pub timeout: Option<String>,
    /// Also evict pods that have an emptyDir volume, whose data is then lost.
    pub delete_empty_dir_data: bool,
}

#[expect(
    clippy::duplicated_attributes,
    reason = "columns of one type are no duplicates"
)]
#[derive(Clone, Debug, PartialEq, CustomResource, JsonSchema, Serialize, Deserialize)]
#[kube(
    group = "nodereg.io",
    version = "v1alpha1",
    kind = "NodePoolMember",
    doc = "Records that the node of this name joined with a pool's token. Delete it to take the node out of the pool.",
    printcolumn(name = "Pool", type_ = "string", json_path = ".spec.pool"),
    printcolumn(name = "Token", type_ = "string", json_path = ".spec.tokenID"),
    printcolumn(
        name = "Age",
        type_ = "date",
        json_path = ".metadata.creationTimestamp"
    )
)]
#[serde(rename_all = "camelCase")]
pub struct NodePoolMemberSpec {
    pub pool: String,
    /// The public half of the token.
    #[serde(rename = "tokenID")]
    pub token_id: String,
    /// When the node asked for its first certificate.
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub requested_at: Time,
    /// An admin made the token for this very name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub named: Option<bool>,
}

fn parse_taints(taints: &[PoolTaint]) -> Result<Vec<Taint>> {
    let parse = |it: &PoolTaint| match it.key == starting().key {
        true => Err(Error::config(format!("{} is nodereg's own", it.key))),
        false => Taint::new(&it.key, &it.value, it.effect.parse()?),
    };
    taints
        .iter()
        .map(parse)
        .collect::<Result<Vec<Taint>>>()
        .and_then(taint::unite)
}

impl NodePoolSpec {
    pub fn checked_labels(&self) -> Result<&Labels> {
        for (key, value) in &self.labels {
            let checked = check_key(key).and_then(|()| check_value(value));
            checked.map_err(|error| error.at("spec.labels"))?;
            if key.starts_with(OWN_LABELS) {
                return Err(Error::config(format!("{key} is nodereg's own")).at("spec.labels"));
            }
        }
        Ok(&self.labels)
    }

    pub fn parsed_taints(&self) -> Result<Vec<Taint>> {
        parse_taints(&self.taints).map_err(|error| error.at("spec.taints"))
    }

    /// Those of `startup`, with nodereg's own.
    pub fn startup_taints(&self) -> Result<Vec<Taint>> {
        let Some(startup) = &self.startup else {
            return Ok(Vec::new());
        };
        let mut taints =
            parse_taints(&startup.taints).map_err(|error| error.at("spec.startup.taints"))?;
        taints.push(starting());
        let lasting = self.parsed_taints()?;
        match taints
            .iter()
            .find(|taint| lasting.iter().any(|it| it.same_slot(taint)))
        {
            Some(taint) => Err(Error::config(format!(
                "{taint} is in spec.taints too, so it could never be lifted"
            ))
            .at("spec.startup")),
            None => Ok(taints),
        }
    }

    pub fn registration_taints(&self) -> Result<Vec<Taint>> {
        Ok([self.parsed_taints()?, self.startup_taints()?].concat())
    }

    pub fn parsed_subnets(&self) -> Result<Vec<ipnet::IpNet>> {
        let parse = |text: &String| {
            let problem = format!("spec.subnets: {text:?} is not a subnet, such as 192.0.2.0/24");
            text.parse().map_err(|_| Error::config(problem))
        };
        self.subnets.iter().map(parse).collect()
    }

    pub fn settings(&self) -> PoolSettings {
        PoolSettings {
            kubelet: self.kubelet.clone(),
            latency_profile: None,
        }
    }
}

impl NodePool {
    pub fn condition(&self, kind: &str) -> Option<&Condition> {
        let mut conditions = self.status.iter().flat_map(|status| &status.conditions);
        conditions.find(|condition| condition.type_ == kind)
    }

    pub fn has_proved_settings(&self) -> bool {
        let proved = self
            .status
            .as_ref()
            .and_then(|it| it.proved_kubelet.as_ref());
        proved == Some(&self.spec.settings().revision())
    }
}

impl NodePoolMember {
    /// False for the record of an earlier pool of that name, which the cluster is about to delete.
    pub fn is_of(&self, pool: &NodePool) -> bool {
        let mut owners = self
            .owner_references()
            .iter()
            .filter(|it| it.kind == "NodePool");
        self.spec.pool == pool.name_any()
            && owners.all(|owner| Some(&owner.uid) == pool.metadata.uid.as_ref())
    }
}

fn budget_schema(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"x-kubernetes-int-or-string": true, "minimum": 1, "maximum": 5000, "pattern": "^([1-9][0-9]?|100)%$"})
}

fn labels_schema(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "type": "object",
        "maxProperties": 64,
        "additionalProperties": {"type": "string", "pattern": VALUE_PATTERN},
        "x-kubernetes-validations": [
            {"rule": format!("self.all(key, key.matches('{KEY_PATTERN}'))"), "message": "a key is not a valid label key"},
            {
                "rule": format!("self.all(key, !key.startsWith('{OWN_LABELS}'))"),
                "message": format!("labels that start with {OWN_LABELS} are nodereg's own"),
            },
        ],
    })
}

fn kubelet_schema(_: &mut SchemaGenerator) -> Schema {
    let schema = |kind: FieldType| match kind {
        FieldType::Boolean => json!({"type": "boolean"}),
        FieldType::Count => json!({"type": "integer", "minimum": 0}),
        FieldType::Duration => json!({"type": "string", "pattern": DURATION_PATTERN}),
        FieldType::Text => json!({"type": "string"}),
        FieldType::TextMap => json!({"type": "object", "additionalProperties": {"type": "string"}}),
    };
    let fields: BTreeMap<&str, Value> = allowed_fields()
        .map(|(name, kind)| (name, schema(kind)))
        .collect();
    json_schema!({"type": "object", "properties": fields})
}
