//! The Events that a node posts.

use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::jiff::Timestamp;

use crate::cluster::{Api, events, node_config};
use crate::error::Result;
use crate::model::name::NodeName;
use crate::model::profile::NodeConfig;
use crate::model::sha256;
use crate::state::Notice;

/// The same notice on the same `occasion` is one Event, however often it is posted.
pub async fn post(api: &Api, node: &NodeName, notice: &Notice, occasion: Timestamp) -> Result<()> {
    let digest = sha256(format!("{occasion} {} {}", notice.reason, notice.message).as_bytes());
    // The kubelet, too, gives the name as the UID, and `kubectl describe node` looks for that.
    let object = ObjectReference {
        kind: Some("Node".into()),
        name: Some(node.to_string()),
        uid: Some(node.to_string()),
        ..Default::default()
    };
    events::post(
        api,
        format!("{node}.{digest:.16}"),
        object,
        Some(node),
        notice,
    )
    .await
}

/// Every node that sees this generation of the object arrives at the same name, and so at one Event.
pub async fn post_for_all(
    api: &Api,
    node: &NodeName,
    object: &NodeConfig,
    notice: &Notice,
) -> Result<()> {
    events::post(
        api,
        format!("nodeconfig.{}.{}", object.uid, object.generation),
        node_config::reference(object),
        Some(node),
        notice,
    )
    .await
}
