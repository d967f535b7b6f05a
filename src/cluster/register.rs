//! Creates the Node in the kubelet's place, and sets a control plane's marks.

use std::time::Duration;

use k8s_openapi::api::core::v1::Node;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use kube::api::PostParams;
use serde_json::{Map, Value, json};

use super::node_summary::{LiveTaint, NodeSummary};
use super::{Api, nodes};
use crate::error::Result;
use crate::model::label;
use crate::model::name::NodeName;
use crate::model::taint::Taint;

/// Well inside the node controller's grace period of 40 s or more.
const HEARTBEAT: Duration = Duration::from_secs(10);

/// A Node that has appeared meanwhile is not a failure, because later checks judge it.
pub async fn create(api: &Api, node: &Node) -> Result<()> {
    let nodes = api.all::<Node>();
    let params = PostParams::default();
    match api.call(nodes.create(&params, &node.clone().into())).await {
        Err(error) if error.status != Some(409) => Err(error),
        _ => Ok(()),
    }
}

/// Keeps a Node that nodereg created from turning unreachable, until the kubelet reports. Never returns.
pub async fn keep_alive<T>(api: &Api, name: &NodeName) -> T {
    let beat = async || {
        let node = nodes::get(api, name).await?;
        if !nodes::awaits_kubelet(&node) {
            return Ok(());
        }
        let since =
            nodes::readiness(&node).and_then(|waiting| waiting.last_transition_time.as_ref());
        let since = since.map_or_else(Timestamp::now, |time| time.0);
        // The version makes sure that a report from the kubelet is never overwritten.
        let metadata = json!({"resourceVersion": node.metadata.resource_version});
        let status = json!({"conditions": [nodes::awaiting_kubelet(since, Timestamp::now())]});
        let patch = json!({"metadata": metadata, "status": status});
        nodes::patch_status(api, name, patch).await.map(drop)
    };
    loop {
        tokio::time::sleep(HEARTBEAT).await;
        if let Err(error) = beat().await {
            tracing::debug!("heartbeat: {error}");
        }
    }
}

/// One attempt, with an admin's credential. A conflict is transient: read the Node again and repeat.
pub async fn mark_control_plane(admin: &Api, name: &NodeName, taints: &[Taint]) -> Result<bool> {
    let node = admin.read(admin.all().get(name.as_str())).await?;
    let Some(patch) = control_plane_patch(&node, taints) else {
        return Ok(false);
    };
    match nodes::patch(admin, name, patch).await {
        Err(error) if error.status == Some(409) => Err(error.transient()),
        patched => patched.map(|_| true),
    }
}

/// The list of taints is replaced whole, so the patch is tied to the version that it was made from.
fn control_plane_patch(node: &NodeSummary, wanted: &[Taint]) -> Option<Value> {
    let labels: Map<String, Value> = label::CONTROL_PLANE
        .into_iter()
        .filter(|key| !node.labels().contains_key(*key))
        .map(|key| (key.into(), "".into()))
        .collect();
    let mut taints = node.spec.taints.clone();
    let missing: Vec<&Taint> = wanted
        .iter()
        .filter(|ours| !taints.iter().any(|theirs| theirs.is(ours)))
        .collect();
    taints.retain(|theirs| !missing.iter().any(|ours| theirs.has_slot_of(ours)));
    taints.extend(missing.iter().copied().map(LiveTaint::from));
    if labels.is_empty() && missing.is_empty() {
        return None;
    }
    let metadata = json!({"resourceVersion": node.metadata.resource_version, "labels": labels});
    Some(json!({"metadata": metadata, "spec": {"taints": taints}}))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::mock::{Mock, Reply};

    fn node(taints: Value) -> Value {
        json!({"metadata": {"resourceVersion": "7"}, "spec": {"taints": taints}})
    }

    #[test]
    fn marking_keeps_other_taints_and_adds_each_of_its_own_once() {
        let theirs =
            json!({"key": "theirs", "effect": "NoExecute", "timeAdded": "9999-12-31T23:59:59Z"});
        let mut marked =
            node(json!([theirs, {"key": "a", "value": "old", "effect": "NoSchedule"}]));
        let wanted = ["a=new:NoSchedule".parse().unwrap()];
        let patch_of = |node: &Value| {
            control_plane_patch(&serde_json::from_value(node.clone()).unwrap(), &wanted)
        };
        let patch = patch_of(&marked).unwrap();
        let ours = json!({"key": "a", "value": "new", "effect": "NoSchedule"});
        assert_eq!(patch["spec"]["taints"], json!([theirs, ours]));
        assert_eq!(patch["metadata"]["resourceVersion"], "7");
        json_patch::merge(&mut marked, &patch);
        assert_eq!(patch_of(&marked), None);
    }

    #[tokio::test]
    async fn a_concurrent_change_makes_it_read_again() {
        let found = || Reply::json(200, node(json!([])));
        let mock = Mock::serve(vec![found(), Reply::json(409, json!({})), found(), found()]);
        let api = mock.api();
        let name = "a".parse().unwrap();
        let mark = async || mark_control_plane(&api, &name, &[Taint::control_plane()]).await;
        let marked = crate::cluster::retry("marking", Duration::from_secs(30), mark).await;
        assert_eq!(marked, Ok(true));
        let methods = crate::model::join(mock.requests().iter().map(|head| &head[..3]), " ");
        assert_eq!(methods, "GET PAT GET PAT");
    }
}
