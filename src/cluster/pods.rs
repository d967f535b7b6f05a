//! The pods of one node, with only what the kubelet's admission looks at.

use std::collections::BTreeMap;

use kube::Resource;
use kube::api::ListParams;
use kube::core::ObjectMeta;
use serde::Deserialize;

use super::{Api, Decoded, Object};
use crate::error::{Error, Result};
use crate::model::label::Labels;
use crate::model::name::NodeName;
use crate::model::quantity::{self, Milli};
use crate::model::selector::{self, Affinity};

pub type Amounts = BTreeMap<String, String>;

/// k8s-openapi's own type would add a megabyte to the binary.
#[derive(Clone, Debug, Default, Resource, Deserialize)]
#[resource(inherit = k8s_openapi::api::core::v1::Pod)]
#[serde(default)]
pub struct Pod {
    pub metadata: ObjectMeta,
    spec: Spec,
    pub status: Status,
    /// Why its spec is unknown, if it is. Any change may then cost this pod.
    #[serde(skip)]
    pub unreadable: Option<Error>,
}

impl Object for Pod {
    const NOUN: &str = "pod";
}

impl From<Decoded<Pod>> for Pod {
    fn from(pod: Decoded<Self>) -> Self {
        pod.0.unwrap_or_else(|pod| Self {
            spec: Spec::default(),
            status: pod.part("/status").unwrap_or_default(),
            metadata: pod.metadata,
            unreadable: Some(pod.error),
        })
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    node_selector: Labels,
    affinity: Affinities,
    #[serde(flatten)]
    sizing: Sizing,
}

/// The parts of a pod's spec that decide what it requests.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Sizing {
    pub containers: Vec<Container>,
    pub init_containers: Vec<Container>,
    pub resources: Resources,
    pub overhead: Amounts,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Affinities {
    node_affinity: NodeAffinity,
}

#[derive(Clone, Debug, Default, Deserialize)]
struct NodeAffinity {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    required: Option<Affinity>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Container {
    pub resources: Resources,
    pub restart_policy: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Resources {
    pub requests: Amounts,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Status {
    pub phase: String,
    /// Set when the kubelet itself has rejected or evicted the pod.
    pub reason: String,
}

/// Oldest first, which is the order in which a kubelet admits them as it starts.
pub async fn of_node(api: &Api, node: &NodeName) -> Result<Vec<Pod>> {
    list(api, node, ListParams::default()).await
}

/// The same from the API server's cache, which has an index for it. It may be a moment behind.
pub async fn of_node_from_cache(api: &Api, node: &NodeName) -> Result<Vec<Pod>> {
    list(api, node, ListParams::default().match_any()).await
}

async fn list(api: &Api, node: &NodeName, params: ListParams) -> Result<Vec<Pod>> {
    let params = params.fields(&format!("spec.nodeName={node}"));
    let listed = api.call(api.all::<Pod>().list(&params)).await?;
    let mut pods: Vec<Pod> = listed.into_iter().map(Pod::from).collect();
    pods.sort_by_key(|pod| pod.metadata.creation_timestamp.clone());
    Ok(pods)
}

impl Pod {
    pub fn name(&self) -> String {
        let part = |text: &Option<String>| text.clone().unwrap_or_default();
        format!(
            "{}/{}",
            part(&self.metadata.namespace),
            part(&self.metadata.name)
        )
    }

    /// Whether it has neither finished nor been told to.
    pub fn is_live(&self) -> bool {
        self.metadata.deletion_timestamp.is_none() && !self.has_finished()
    }

    pub fn has_finished(&self) -> bool {
        ["Succeeded", "Failed"].contains(&self.status.phase.as_str())
    }

    /// A DaemonSet owns it, or the Node does, as it does a static pod's mirror.
    pub fn stays_through_a_drain(&self) -> bool {
        let mut owners = self.metadata.owner_references.iter().flatten();
        owners.any(|owner| {
            owner.controller == Some(true) && ["DaemonSet", "Node"].contains(&owner.kind.as_str())
        })
    }

    pub fn selects(&self, node: &NodeName, labels: &Labels) -> bool {
        let affinity = self.spec.affinity.node_affinity.required.as_ref();
        selector::selects(
            &self.spec.node_selector,
            affinity,
            &node.to_string(),
            labels,
        )
    }

    pub fn request(&self, resource: &str) -> Milli {
        self.spec.sizing.request(resource)
    }
}

impl Sizing {
    /// The most that the pod asks for at any time. A sidecar runs beside all that starts after it.
    pub fn request(&self, resource: &str) -> Milli {
        let amount =
            |amounts: &Amounts| amounts.get(resource).and_then(|text| quantity::parse(text));
        let request =
            |container: &Container| amount(&container.resources.requests).unwrap_or_default();
        let mut sidecars = 0;
        let mut peak = 0;
        for container in &self.init_containers {
            peak = peak.max(sidecars + request(container));
            if container.restart_policy == "Always" {
                sidecars += request(container);
            }
        }
        let running = sidecars + self.containers.iter().map(request).sum::<Milli>();
        amount(&self.resources.requests).unwrap_or(peak.max(running))
            + amount(&self.overhead).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_request_counts_sidecars_init_containers_and_overhead() {
        let asks = |cpu: &str, policy: &str| json!({"resources": {"requests": {"cpu": cpu}}, "restartPolicy": policy});
        let request = |init: &str| {
            let spec = json!({"initContainers": [asks("1", "Always"), asks(init, "")], "containers": [asks("2", "")], "overhead": {"cpu": "100m"}});
            serde_json::from_value::<Pod>(json!({"spec": spec}))
                .unwrap()
                .request("cpu")
        };
        assert_eq!([request("1"), request("5")], [3100, 6100]);
    }
}
