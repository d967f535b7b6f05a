//! The JSON Schema of an `AgentConfiguration`, for editors. It describes the clean spelling of each
//! field; the reader forgives more.

use std::collections::BTreeMap;

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde_json::{Value, json};

use super::{DriftPolicy, RestartPolicy, agent};
use crate::model::fields::{self, Type};
use crate::model::profile::Profile;
use crate::model::reservation::Platform;

const DURATION: &str = "^(0|([0-9.]+(ns|us|ms|s|m|h))+)$";

/// nodereg's settings for one node.
#[derive(JsonSchema)]
#[serde(
    deny_unknown_fields,
    rename = "AgentConfiguration",
    rename_all = "camelCase"
)]
#[expect(dead_code, reason = "only its schema is used")]
struct Document {
    #[schemars(extend("const" = agent::API_VERSION))]
    api_version: String,
    #[schemars(extend("const" = agent::KIND))]
    kind: String,
    /// Labels for the Node. They change without a restart.
    labels: Option<BTreeMap<String, String>>,
    /// Annotations for the Node. They change without a restart.
    annotations: Option<BTreeMap<String, String>>,
    /// How to choose the node's address.
    #[serde(rename = "nodeIP")]
    node_ip: Option<NodeIp>,
    /// Fields of a KubeletConfiguration, merged over the cluster's. A null removes the cluster's setting.
    #[serde(default)]
    #[schemars(schema_with = "kubelet")]
    kubelet: (),
    /// This node's latency profile, in place of the cluster's.
    latency_profile: Option<Profile>,
    /// Whose formula computes kubeReserved and the eviction threshold from the size of the host.
    reservations: Option<Platform>,
    /// When the daemon may restart the kubelet.
    restart: Option<Restart>,
    /// What the daemon does about a kubelet file that someone else has edited.
    drift: Option<DriftPolicy>,
    /// The file that holds the bootstrap token.
    token_file: Option<String>,
    /// Where the daemon serves /metrics and /healthz, such as 127.0.0.1:10290.
    metrics_address: Option<String>,
}

#[derive(JsonSchema)]
#[serde(deny_unknown_fields)]
#[expect(dead_code, reason = "only its schema is used")]
struct NodeIp {
    /// The interface that has the address.
    interface: Option<String>,
    /// The subnets that it lies in, such as 192.0.2.0/24. The first gives the primary family.
    subnets: Option<Vec<String>>,
}

#[derive(JsonSchema)]
#[serde(deny_unknown_fields)]
#[expect(dead_code, reason = "only its schema is used")]
struct Restart {
    /// Under Manual, only `nodereg apply` restarts it.
    policy: Option<RestartPolicy>,
    /// Automatic restarts are spread over this time, such as 5m.
    #[schemars(regex(pattern = DURATION))]
    spread: Option<String>,
    /// Whether a short-lived pod shows that new pods still start after a restart. It does by default.
    canary: Option<bool>,
}

/// Other fields are allowed, because a later kubelet may have them.
fn kubelet(_: &mut SchemaGenerator) -> Schema {
    let of = |kind: Type| match kind {
        Type::Text => json!({"type": ["string", "null"]}),
        Type::Duration => json!({"type": ["string", "null"], "pattern": DURATION}),
        Type::Boolean => json!({"type": ["boolean", "null"]}),
        Type::Number => json!({"type": ["integer", "null"]}),
        Type::TextList => json!({"type": ["array", "null"], "items": {"type": "string"}}),
        Type::TextMap => {
            json!({"type": ["object", "null"], "additionalProperties": {"type": ["string", "number", "null"]}})
        }
        Type::BooleanMap => {
            json!({"type": ["object", "null"], "additionalProperties": {"type": ["boolean", "null"]}})
        }
        Type::Unchecked => json!({}),
    };
    let properties: BTreeMap<&str, Value> = fields::known()
        .map(|(name, kind)| (name, of(kind)))
        .collect();
    json_schema!({"type": ["object", "null"], "properties": properties})
}

/// An editor applies one schema to every document of a file, so a `JoinConfiguration` passes unchecked.
pub fn json_schema() -> Value {
    let mut settings = SchemaSettings::draft07();
    settings.inline_subschemas = true;
    let mut document = settings.into_generator().into_root_schema_for::<Document>();
    json!({
        "$schema": document.remove("$schema"),
        "if": {"required": ["kind"], "properties": {"kind": {"const": super::join::KIND}}},
        "else": document,
    })
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn it_has_the_fields_that_the_reader_has() {
        let document = &json_schema()["else"];
        for (section, names) in agent::SCHEMA {
            let part = if section.is_empty() {
                document
            } else {
                &document["properties"][section]
            };
            let described = BTreeSet::from_iter(
                part["properties"]
                    .as_object()
                    .unwrap()
                    .keys()
                    .map(String::as_str),
            );
            assert_eq!(
                described,
                BTreeSet::from_iter(names.iter().copied()),
                "{section}"
            );
        }
        assert_eq!(document["required"], json!(["apiVersion", "kind"]));
    }
}
