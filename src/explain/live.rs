//! The cluster of the user's kubeconfig. It is only read.

use std::collections::BTreeSet;
use std::path::Path;

use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams};
use serde_json::{Value, json};

use super::objects::Objects;
use super::placement::Rules;
use super::subjects::Reference;
use crate::cluster::{Api, Decoded, user};
use crate::error::Result;
use crate::model::flag;
use crate::model::gates::Gates;
use crate::model::version::Version;

const UNFINISHED: &str = "status.phase!=Succeeded,status.phase!=Failed";
const UNBOUND: &str = "status.phase=Pending,spec.nodeName=";

pub struct Live {
    api: Api,
    pub version: Version,
    /// The context's.
    pub namespace: String,
}

/// Untyped, so that an object from the cluster is read exactly as one from a file.
type Listed = Decoded<DynamicObject>;

/// An object that kube cannot read is passed on too, because `Objects` may need only its readable parts.
fn json_of(listed: Listed) -> Value {
    match listed.0 {
        Ok(object) => json!(object),
        Err(unreadable) => unreadable.part("").unwrap_or_default(),
    }
}

impl Live {
    /// `None` if no kubeconfig is named or found.
    pub async fn connect(file: Option<&Path>, context: Option<&str>) -> Result<Option<Self>> {
        let Some((api, namespace)) = user::connect(file, context)? else {
            return Ok(None);
        };
        Ok(Some(Self {
            version: api.server().await?.version,
            api,
            namespace,
        }))
    }

    pub async fn nodes(&self, objects: &mut Objects) -> Result<()> {
        self.list(&ApiResource::erase::<Node>(&()), None, "", objects)
            .await
    }

    /// False if the user may not list them.
    pub async fn device_classes(&self, objects: &mut Objects) -> Result<bool> {
        let kind = GroupVersionKind::gvk("resource.k8s.io", "v1", "DeviceClass");
        let classes = ApiResource::from_gvk_with_plural(&kind, "deviceclasses");
        match self.list(&classes, None, "", objects).await {
            // The cluster has no DRA.
            Err(error) if error.status == Some(404) => Ok(true),
            listed => was_allowed(listed),
        }
    }

    /// The Pending pods that have no node, in one namespace or in all.
    pub async fn pending(&self, namespace: Option<&str>, objects: &mut Objects) -> Result<()> {
        self.list(&pods(), namespace, UNBOUND, objects).await
    }

    /// Adds the pod or workload, if there is one.
    pub async fn named(
        &self,
        reference: &Reference,
        namespace: &str,
        objects: &mut Objects,
    ) -> Result<()> {
        let kind = reference.kind;
        let versioned = GroupVersionKind::gvk(kind.group, "v1", kind.name);
        let resource = ApiResource::from_gvk_with_plural(&versioned, &kind.plural());
        let all = self.all(&resource, Some(namespace));
        match self.api.find(all.get(&reference.name)).await? {
            Some(object) => objects.add(json_of(object), kind.name),
            None => Ok(()),
        }
    }

    /// Spread counts within a namespace, so only the pods of these are fetched.
    pub async fn bound(&self, namespaces: BTreeSet<&str>, objects: &mut Objects) -> Result<()> {
        let fields = format!("{UNFINISHED},spec.nodeName!=");
        for namespace in namespaces {
            self.list(&pods(), Some(namespace), &fields, objects)
                .await?;
        }
        Ok(())
    }

    /// Adds the pods of all namespaces on one node, or on any. False if the user may not list them.
    pub async fn tenants(&self, node: Option<&str>, objects: &mut Objects) -> Result<bool> {
        let fields = match node {
            Some(node) => format!("{UNFINISHED},spec.nodeName={node}"),
            None => format!("{UNFINISHED},spec.nodeName!="),
        };
        was_allowed(self.list(&pods(), None, &fields, objects).await)
    }

    async fn list(
        &self,
        resource: &ApiResource,
        namespace: Option<&str>,
        fields: &str,
        objects: &mut Objects,
    ) -> Result<()> {
        let all = self.all(resource, namespace);
        let add = |object| objects.add(json_of(object), &resource.kind);
        let params = ListParams::default().fields(fields);
        self.api.for_each(&all, params, add).await
    }

    fn all(&self, resource: &ApiResource, namespace: Option<&str>) -> kube::Api<Listed> {
        match namespace {
            Some(namespace) => kube::Api::namespaced_with(self.api.client(), namespace, resource),
            None => kube::Api::all_with(self.api.client(), resource),
        }
    }

    /// The API server's departures from its version's defaults. `None` if the user may not see them.
    pub async fn gates(&self) -> Option<Gates> {
        let metrics = self.api.fetch("/metrics").await.unwrap_or_default();
        let mut gates = gates_of_metrics(&String::from_utf8_lossy(&metrics));
        if gates.0.is_empty() {
            let params = ListParams::default().labels("component=kube-apiserver");
            let system_pods = self.all(&pods(), Some("kube-system"));
            let pods = self.api.call(system_pods.list(&params)).await.ok()?;
            gates = Gates::of_flags(&flag::of_pod(&json_of(pods.into_iter().next()?)));
        }
        let states = Rules::GATES.map(|gate| (gate.to_owned(), gates.enabled(gate, &self.version)));
        let departs =
            |(gate, on): &(String, bool)| *on != Gates::default().enabled(gate, &self.version);
        Some(Gates(states.into_iter().filter(departs).collect()))
    }
}

fn pods() -> ApiResource {
    ApiResource::erase::<Pod>(&())
}

fn was_allowed(listed: Result<()>) -> Result<bool> {
    match listed {
        Err(error) if error.status == Some(403) => Ok(false),
        listed => listed.map(|()| true),
    }
}

fn gates_of_metrics(metrics: &str) -> Gates {
    let gate = |line: &str| {
        let sample = line.strip_prefix("kubernetes_feature_enabled{")?;
        let (labels, value) = sample.split_once("} ")?;
        let name = labels.split(',').find_map(|it| it.strip_prefix("name="))?;
        Some((name.trim_matches('"').to_owned(), value.trim() == "1"))
    };
    Gates(metrics.lines().filter_map(gate).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::mock::{Mock, Reply};
    use crate::model::gates::{MATCH_LABEL_KEYS, SELECTOR_MERGE};

    fn live(replies: Vec<Reply>) -> Live {
        Live {
            api: Mock::serve(replies).api(),
            version: "1.34.3".parse().unwrap(),
            namespace: String::new(),
        }
    }

    async fn gates(replies: Vec<Reply>) -> Option<String> {
        live(replies).gates().await.map(|gates| gates.to_string())
    }

    #[tokio::test]
    async fn a_refusal_to_list_all_pods_is_no_failure() {
        let live = live(vec![Reply::json(403, json!({}))]);
        let allowed = live.tenants(Some("a"), &mut Objects::default()).await;
        assert_eq!(allowed, Ok(false));
    }

    #[tokio::test]
    async fn an_odd_pod_costs_no_list() {
        let deep = r#"{"f:a":"#.repeat(500) + "{}" + &"}".repeat(500);
        let pod = |containers: &str| {
            format!(
                r#"{{"metadata": {{"name": "p", "uid": "u", "managedFields": [{{"time": "9999-12-31T23:59:59Z", "fieldsV1": {deep}}}]}},
                "spec": {{"nodeName": "a", "containers": {containers}}}}}"#
            )
        };
        let items = [pod("5"), pod("[]")].join(", ");
        let list = format!(r#"{{"metadata": {{}}, "items": [{items}]}}"#);
        let live = live(vec![Reply::Text(200, list)]);
        let mut objects = Objects::default();
        assert_eq!(live.tenants(None, &mut objects).await, Ok(true));
        let incomplete = objects.bound.iter().map(|pod| pod.demand.incomplete);
        assert!(incomplete.eq([true, false]));
        assert_eq!(objects.warnings.iter().count(), 1);
    }

    #[tokio::test]
    async fn device_classes_are_known_unless_they_may_not_be_listed() {
        let list =
            json!({"metadata": {}, "items": [{"spec": {"extendedResourceName": "x.io/gpu"}}]});
        for (status, has_all, resources) in [
            (200, true, &["x.io/gpu"][..]),
            (404, true, &[]),
            (403, false, &[]),
        ] {
            let live = live(vec![Reply::json(status, list.clone())]);
            let mut objects = Objects::default();
            assert_eq!(live.device_classes(&mut objects).await, Ok(has_all));
            assert_eq!(objects.device_classes, resources);
        }
    }

    #[tokio::test]
    async fn gates_come_from_the_metrics_or_else_the_static_pod() {
        let off = Some(format!("{SELECTOR_MERGE}=false"));
        let line = |gate, value| {
            format!("kubernetes_feature_enabled{{name=\"{gate}\",stage=\"BETA\"}} {value}\n")
        };
        let metrics = line(MATCH_LABEL_KEYS, 1) + &line(SELECTOR_MERGE, 0);
        assert_eq!(gates(vec![Reply::Text(200, metrics)]).await, off);

        let forbidden = || Reply::json(403, json!({}));
        let flag = format!("--feature-gates=Other=true,{SELECTOR_MERGE}=false");
        let command = ["kube-apiserver", &flag];
        let pods = json!({"metadata": {}, "items": [{"metadata": {}, "spec": {"containers": [{"command": command}]}}]});
        assert_eq!(gates(vec![forbidden(), Reply::json(200, pods)]).await, off);
        assert_eq!(gates(vec![forbidden(), forbidden()]).await, None);
    }
}
