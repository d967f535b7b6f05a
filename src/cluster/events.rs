//! Events. They are core/v1, the only kind that every node may post.

use k8s_openapi::api::core::v1::{Event, EventSource, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::PostParams;
use kube::core::ObjectMeta;

use super::Api;
use crate::error::Result;
use crate::model::name::NodeName;
use crate::model::shortened;
use crate::state::Notice;

const MAX_MESSAGE_CHARS: usize = 1000;

/// The name decides what is the same Event: one that exists already counts as posted.
pub async fn post(
    api: &Api,
    name: String,
    object: ObjectReference,
    host: Option<&NodeName>,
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
        message: Some(shortened(&notice.message, MAX_MESSAGE_CHARS)),
        source: Some(EventSource {
            component: Some("nodereg".into()),
            host: host.map(NodeName::to_string),
        }),
        first_timestamp: Some(Time(notice.time)),
        last_timestamp: Some(Time(notice.time)),
        count: Some(1),
        ..Event::default()
    };
    let events = api.within::<Event>("default");
    let params = PostParams::default();
    match api.call(events.create(&params, &event.into())).await {
        // An Event that the server will never accept is dropped, so that later ones can be posted.
        Err(error) if matches!(error.status, Some(400 | 403 | 422)) => {
            tracing::warn!("a {} Event was refused: {error}", notice.reason);
            Ok(())
        }
        Err(error) if error.status != Some(409) => Err(error),
        _ => Ok(()),
    }
}
