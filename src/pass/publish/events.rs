//! Events on the Node. They are core/v1, the only kind that every node may post.

use k8s_openapi::api::core::v1::{Event, EventSource, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::api::PostParams;
use kube::core::ObjectMeta;

use crate::cluster::{Api, node_config};
use crate::error::Result;
use crate::model::name::NodeName;
use crate::model::profile::NodeConfig;
use crate::model::sha256;
use crate::state::Notice;

const MAX_MESSAGE_CHARS: usize = 1000;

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
    post_as(api, format!("{node}.{digest:.16}"), object, node, notice).await
}

/// Every node that sees this generation of the object arrives at the same name, and so at one Event.
pub async fn post_for_all(
    api: &Api,
    node: &NodeName,
    object: &NodeConfig,
    notice: &Notice,
) -> Result<()> {
    post_as(
        api,
        format!("nodeconfig.{}.{}", object.uid, object.generation),
        node_config::reference(object),
        node,
        notice,
    )
    .await
}

/// The name decides what is the same Event: one that exists already counts as posted.
async fn post_as(
    api: &Api,
    name: String,
    object: ObjectReference,
    node: &NodeName,
    notice: &Notice,
) -> Result<()> {
    let event = Event {
        metadata: ObjectMeta {
            name: Some(name),
            ..ObjectMeta::default()
        },
        involved_object: object,
        type_: Some(if notice.warning { "Warning" } else { "Normal" }.into()),
        reason: Some(notice.reason.clone()),
        message: Some(notice.message.chars().take(MAX_MESSAGE_CHARS).collect()),
        source: Some(EventSource {
            component: Some("nodereg".into()),
            host: Some(node.to_string()),
        }),
        first_timestamp: Some(Time(notice.time)),
        last_timestamp: Some(Time(notice.time)),
        count: Some(1),
        ..Event::default()
    };
    match api
        .call(
            api.within::<Event>("default")
                .create(&PostParams::default(), &event),
        )
        .await
    {
        // One that the server will never take must not hold up those behind it.
        Err(error) if matches!(error.status, Some(400 | 403 | 422)) => {
            tracing::warn!("a {} Event was refused: {error}", notice.reason);
            Ok(())
        }
        Err(error) if error.status != Some(409) => Err(error),
        _ => Ok(()),
    }
}
