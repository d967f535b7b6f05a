//! The settings that kubeadm publishes for joining nodes.

use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::Value;

use super::Api;
use super::kubeconfig::Access;
use crate::error::{Error, Kind, Result};
use crate::model::version::Version;
use crate::yaml;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ClusterSettings {
    /// kubeadm's `ClusterConfiguration`.
    pub cluster: Value,
    /// The `KubeletConfiguration` that every node starts from.
    pub kubelet: Value,
}

impl ClusterSettings {
    /// The version that the cluster has, or is being upgraded to.
    pub fn version(&self) -> Option<Version> {
        self.cluster["kubernetesVersion"].as_str()?.parse().ok()
    }

    pub fn control_plane_endpoint(&self) -> Option<&str> {
        self.cluster["controlPlaneEndpoint"]
            .as_str()
            .filter(|text| !text.is_empty())
    }

    pub async fn fetch(api: &Api) -> Result<Self> {
        let (cluster, kubelet) = tokio::try_join!(
            of_the_cluster(api),
            document(api, "kubelet-config", "kubelet"),
        )?;
        Ok(Self { cluster, kubelet })
    }
}

/// kubeadm's `ClusterConfiguration`.
pub async fn of_the_cluster(api: &Api) -> Result<Value> {
    document(api, "kubeadm-config", "ClusterConfiguration").await
}

/// Where cluster-info sends a joining node, and whom it trusts there.
pub async fn published_access(api: &Api) -> Result<Access> {
    let text = entry(api, "kube-public", "cluster-info", "kubeconfig").await?;
    Access::parse_published(&text).map_err(|error| error.at("cluster-info"))
}

async fn document(api: &Api, name: &str, key: &str) -> Result<Value> {
    let text = entry(api, "kube-system", name, key).await?;
    let place = format!("ConfigMap kube-system/{name}");
    yaml::to_json(&text).map_err(|error| error.of_kind(Kind::Other).at(place))
}

async fn entry(api: &Api, namespace: &str, name: &str, key: &str) -> Result<String> {
    // A control plane that is still coming up signs tokens before it publishes these.
    let fix = "check that `kubeadm init` has finished on this cluster";
    let unpublished = |error: Error| match error.status {
        Some(403) => error
            .fix(format!(
                "{fix}; a token from `nodereg token create` also needs nodereg's cluster.yaml"
            ))
            .transient(),
        Some(404) => error.fix(fix).transient(),
        _ => error,
    };
    let map = api.read(api.within::<ConfigMap>(namespace).get(name)).await;
    let data = map.map_err(unpublished)?.data;
    let text = data.and_then(|mut data| data.remove(key));
    text.ok_or_else(|| Error::cluster(format!("ConfigMap {namespace}/{name} has no key {key}")))
}
