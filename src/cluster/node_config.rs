//! Reads the cluster's one `NodeConfig`. nodereg never writes to it.

use k8s_openapi::api::core::v1::ObjectReference;
use kube::Resource;

use super::{Api, Watch};
use crate::api::node_config::{NAME, StoredNodeConfig};
use crate::error::{Error, Result};
use crate::model::profile::{NodeConfig, NodeConfigView};

pub struct NodeConfigWatch(Watch<StoredNodeConfig>);

impl NodeConfigWatch {
    pub fn new(api: &Api) -> Self {
        Self(Watch::new(api, NAME))
    }

    /// `None` where the resource, or the right to read it, has not been installed.
    pub async fn next(&mut self) -> Result<Option<NodeConfigView>> {
        match self.0.next().await {
            Err(error) if is_uninstalled(&error) => Ok(None),
            object => Ok(Some(object?.as_ref().map_or(NodeConfigView::Absent, read))),
        }
    }
}

pub async fn fetch(api: &Api) -> Result<NodeConfigView> {
    match api.read(api.all::<StoredNodeConfig>().get(NAME)).await {
        Err(error) if is_uninstalled(&error) => Ok(NodeConfigView::Absent),
        object => Ok(read(&object?)),
    }
}

fn is_uninstalled(error: &Error) -> bool {
    matches!(error.status, Some(403 | 404))
}

/// A profile from a later release is unknown here, and leaves the node as it is.
pub fn read(object: &StoredNodeConfig) -> NodeConfigView {
    let Ok(profile) = serde_json::from_value(object.spec["workerLatencyProfile"].clone()) else {
        return NodeConfigView::Unknown;
    };
    NodeConfigView::Object(NodeConfig {
        uid: object.metadata.uid.clone().unwrap_or_default(),
        generation: object.metadata.generation.unwrap_or_default(),
        profile,
    })
}

pub fn reference(object: &NodeConfig) -> ObjectReference {
    ObjectReference {
        api_version: Some(StoredNodeConfig::api_version(&()).into()),
        kind: Some(StoredNodeConfig::kind(&()).into()),
        name: Some(NAME.into()),
        uid: Some(object.uid.clone()),
        ..ObjectReference::default()
    }
}
