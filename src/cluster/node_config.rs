//! Reads the cluster's one `NodeConfig`. nodereg never writes to it.

use k8s_openapi::api::core::v1::ObjectReference;
use serde_json::Value;

use super::{Api, Watch};
use crate::error::Result;
use crate::model::profile::{NodeConfig, Published};

const API_VERSION: &str = "nodereg.io/v1alpha1";
const NAME: &str = "cluster";

pub struct NodeConfigWatch(Watch<Value>);

impl NodeConfigWatch {
    pub fn new(api: &Api) -> Self {
        Self(Watch::new(
            api,
            &format!("/apis/{API_VERSION}/nodeconfigs"),
            NAME,
        ))
    }

    /// `None` where the resource, or the right to read it, has not been installed.
    pub async fn next(&mut self) -> Result<Option<Published>> {
        match self.0.next().await {
            Err(error) if matches!(error.status, Some(403 | 404)) => Ok(None),
            object => Ok(Some(object?.as_ref().map_or(Published::Absent, read))),
        }
    }
}

pub async fn fetch(api: &Api) -> Result<Published> {
    Ok(NodeConfigWatch::new(api)
        .next()
        .await?
        .unwrap_or(Published::Absent))
}

/// A profile from a later release is unknown here, and leaves the node as it is.
fn read(object: &Value) -> Published {
    serde_json::from_value(object["spec"]["workerLatencyProfile"].clone()).map_or(
        Published::Unknown,
        |profile| {
            Published::Object(NodeConfig {
                uid: object["metadata"]["uid"]
                    .as_str()
                    .unwrap_or_default()
                    .to_owned(),
                generation: object["metadata"]["generation"]
                    .as_i64()
                    .unwrap_or_default(),
                profile,
            })
        },
    )
}

pub fn reference(object: &NodeConfig) -> ObjectReference {
    ObjectReference {
        api_version: Some(API_VERSION.into()),
        kind: Some("NodeConfig".into()),
        name: Some(NAME.into()),
        uid: Some(object.uid.clone()),
        ..ObjectReference::default()
    }
}
