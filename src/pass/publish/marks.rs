//! Patches the Node's labels and annotations.

use k8s_openapi::api::core::v1::Node;
use serde_json::json;

use super::Published;
use crate::api::PREFIX;
use crate::cluster::{Api, nodes};
use crate::error::Result;
use crate::marks::{Marks, Rules};
use crate::model::spec::{Base, NodeSpec};

const MAX_CONFLICTS: usize = 8;

/// Plans and patches, again whenever another writer gets in between.
pub async fn patch(
    api: &Api,
    node: &Node,
    spec: &NodeSpec,
    base: &Base,
    rules: &Rules,
) -> Result<Published> {
    let mut node = node.clone();
    let mut conflicts = 0;
    let marks = loop {
        let marks = Marks::plan(&node, spec, base, rules);
        if marks.is_empty() {
            break marks;
        }
        let metadata = json!({"resourceVersion": node.metadata.resource_version, "labels": marks.labels, "annotations": marks.annotations});
        match nodes::patch(api, &spec.name, json!({"metadata": metadata})).await {
            Err(error) if error.status == Some(409) && conflicts < MAX_CONFLICTS => {
                node = nodes::get(api, &spec.name).await?
            }
            Err(error) if error.status == Some(409) => return Err(error.transient()),
            Err(error) => return Err(error),
            Ok(_) => {
                tracing::info!("updated the labels and annotations of Node {}", spec.name);
                break marks;
            }
        }
        conflicts += 1;
    };
    let marked = !marks.is_empty();
    let changes = marks
        .labels
        .into_iter()
        .chain(marks.annotations)
        .filter(|(key, _)| !key.starts_with(PREFIX))
        .collect();
    Ok(Published {
        marked,
        changes,
        refused: marks.refused,
        ..Published::default()
    })
}
