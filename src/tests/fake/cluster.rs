//! An API server in memory, with one Node, its Lease, its pods and its Events.

use std::io;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use http::{Request, Response};
use k8s_openapi::jiff::Timestamp;
use kube::client::Body;
use serde_json::{Value, json};

use super::kubelet;
use crate::cluster::Api;
use crate::host::Host;
use crate::model::effective::{Effective, MAX_PODS};
use crate::model::{flag, label, taint};

const NODES: &str = "/api/v1/nodes";
const NODE: &str = "/api/v1/nodes/host";
const STATUS: &str = "/api/v1/nodes/host/status";
const LEASE: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/host";
const PODS: &str = "/api/v1/pods";
const REQUESTS: &str = "/apis/certificates.k8s.io/v1/certificatesigningrequests";
const EVENTS: &str = "/api/v1/namespaces/default/events";

pub struct FakeCluster {
    pub api: Api,
    objects: Arc<Mutex<Objects>>,
}

#[derive(Default)]
pub struct Objects {
    pub version: &'static str,
    pub is_down: bool,
    pub node: Option<Value>,
    pub pool: Option<Value>,
    pub node_config: Option<Value>,
    pub heartbeat: Option<Timestamp>,
    pub pods: Vec<Value>,
    /// The last version of pods that are gone, which only a watch sees.
    pub deleted_pods: Vec<Value>,
    pub requests: Vec<Value>,
    pub forbids_evictions: bool,
    /// The fields of the `kubelet-config` ConfigMap.
    pub kubelet_config: serde_json::Map<String, Value>,
    events: Vec<Value>,
    revision: u64,
    writes: usize,
}

impl FakeCluster {
    pub fn new() -> Self {
        let objects = Arc::new(Mutex::new(Objects {
            version: kubelet::NEW,
            ..Objects::default()
        }));
        let served = objects.clone();
        let service = tower::service_fn(move |request| serve(served.clone(), request));
        Self {
            api: Api::over(kube::Client::new(service, "default"), "the fake".into()),
            objects,
        }
    }

    pub fn objects(&self) -> MutexGuard<'_, Objects> {
        self.objects.lock().unwrap()
    }

    pub fn node(&self) -> Value {
        self.objects().node.clone().unwrap_or_default()
    }

    pub fn label(&self, key: &str) -> Value {
        self.node()["metadata"]["labels"][key].clone()
    }

    /// The reason of each Event so far.
    pub fn events(&self) -> Vec<String> {
        let reason = |event: &Value| event["reason"].as_str().unwrap().to_owned();
        self.objects().events.iter().map(reason).collect()
    }

    /// How many requests have asked for a change.
    pub fn writes(&self) -> usize {
        self.objects().writes
    }

    pub fn run_pod(&self, name: &str, spec: Value) {
        self.objects().pods.push(json!({
            "metadata": {"namespace": "default", "name": name, "uid": name},
            "spec": spec,
            "status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]},
        }));
    }

    pub fn run_replica(&self, name: &str, spec: Value) {
        self.run_pod(name, spec);
        let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "r", "uid": "r", "controller": true});
        self.objects().pods.last_mut().unwrap()["metadata"]["ownerReferences"] = json!([owner]);
    }

    /// A kubelet that dies late has registered, and never turns Ready.
    pub(super) fn set_ready(&self, is_ready: bool) {
        let ready = json!({"type": "Ready", "status": if is_ready { "True" } else { "False" }});
        self.objects()
            .patch_node(&json!({"status": {"conditions": [ready]}}));
    }

    /// A kubelet that starts registers, renews its Lease, and admits its pods again.
    pub(super) fn hear_from(&self, version: &str, settings: &Effective, now: Timestamp) {
        let mut objects = self.objects();
        if objects.is_down {
            return;
        }
        if objects.node.is_none() {
            objects.node = Some(registration(settings, objects.revision));
        }
        objects.patch_node(&json!({"status": {"nodeInfo": {"kubeletVersion": version}}}));
        objects.heartbeat = Some(now);
        let limit: usize = settings.text(MAX_PODS).parse().unwrap();
        for (index, pod) in objects.pods.iter_mut().enumerate() {
            let needs_sysctls = pod["spec"]["securityContext"]["sysctls"].is_array();
            if index >= limit {
                pod["status"] = json!({"phase": "Failed", "reason": "OutOfpods"});
            } else if needs_sysctls && settings.config["allowedUnsafeSysctls"].is_null() {
                pod["status"] = json!({"phase": "Failed", "reason": "SysctlForbidden"});
            }
        }
    }
}

fn registration(settings: &Effective, revision: u64) -> Value {
    let list = |name: &str| settings.flag(name).unwrap_or_default();
    let labels = label::parse_list(list(flag::NODE_LABELS)).unwrap();
    let taints = taint::parse_list(list(flag::TAINTS)).unwrap();
    json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": "host", "uid": format!("uid-{revision}"), "labels": labels},
        "spec": {"taints": Vec::from_iter(taints.iter().map(|taint| taint.to_api()))},
        "status": {
            "nodeInfo": Host::sample(kubelet::OLD).machine.identity,
            "addresses": [{"type": "InternalIP", "address": "192.0.2.5"}],
            "capacity": {"cpu": "4", "memory": "8Gi"},
            "conditions": [],
        },
    })
}

async fn serve(objects: Arc<Mutex<Objects>>, request: Request<Body>) -> io::Result<Response<Body>> {
    let (head, body) = request.into_parts();
    let body = serde_json::from_slice(&body.collect_bytes().await.unwrap()).unwrap_or_default();
    if objects.lock().unwrap().is_down {
        return Err(io::ErrorKind::ConnectionRefused.into());
    }
    let query = head.uri.query().unwrap_or_default();
    let (status, answer) = if query.contains("watch=true") && head.uri.path() == PODS {
        (200, next_rejection(&objects).await)
    } else if query.contains("watch=true") {
        (200, next_version(&objects, query).await)
    } else {
        let mut objects = objects.lock().unwrap();
        objects.answer(head.method.as_str(), head.uri.path(), body)
    };
    let body = Body::from(format!("{answer}\n").into_bytes());
    Ok(Response::builder().status(status).body(body).unwrap())
}

/// A watch ends after one piece of news, and the client opens the next.
async fn next_version(objects: &Mutex<Objects>, query: &str) -> Value {
    let mut parameters = query.split('&');
    let seen = parameters.find_map(|pair| pair.strip_prefix("resourceVersion="));
    while seen == Some(&objects.lock().unwrap().revision.to_string()) {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    json!({"type": "MODIFIED", "object": objects.lock().unwrap().node})
}

async fn next_rejection(objects: &Mutex<Objects>) -> Value {
    loop {
        if let Some(mut pod) = objects.lock().unwrap().deleted_pods.pop() {
            pod["metadata"]["resourceVersion"] = "1".into();
            return json!({"type": "DELETED", "object": pod});
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

impl Objects {
    fn answer(&mut self, method: &str, path: &str, body: Value) -> (u16, Value) {
        self.writes += usize::from(method != "GET");
        let revision = json!(self.revision.to_string());
        let list =
            |items: Value| json!({"metadata": {"resourceVersion": revision}, "items": items});
        let metadata = &body["metadata"];
        let is_outdated = ![&Value::Null, &revision].contains(&&metadata["resourceVersion"]);
        let is_posted = |event: &Value| event["metadata"]["name"] == metadata["name"];
        let found = match (method, path) {
            ("GET", "/version") => Some(json!({"gitVersion": self.version})),
            ("GET", NODES) => Some(list(Value::from_iter(self.node.clone()))),
            ("GET", NODE) => self.node.clone(),
            ("GET", LEASE) => self.node.as_ref().and(self.heartbeat).map(lease),
            ("GET", PODS) => Some(list(json!(self.pods))),
            ("GET", REQUESTS) => Some(list(json!(self.requests))),
            ("GET", _) if path.contains("/configmaps/") => {
                let data = json!({"ClusterConfiguration": "{}", "kubelet": json!(self.kubelet_config).to_string()});
                Some(json!({"metadata": {}, "data": data}))
            }
            ("GET", _) if path.contains("/nodeconfigs/") => self.node_config.clone(),
            ("GET", _) if path.contains("/nodepools/") => self.pool.clone(),
            ("GET", _) if path.contains("/endpoints/") => None,
            ("POST", _) if path.ends_with("/eviction") && self.forbids_evictions => {
                return failure(429);
            }
            ("POST", _) if path.ends_with("/eviction") => {
                self.pods
                    .retain(|pod| pod["metadata"]["name"] != metadata["name"]);
                Some(json!({}))
            }
            // Only a cordon is applied on the server's side, and so names its kind.
            ("PATCH", NODE) if body["kind"] == "Node" => {
                self.patch_node(&json!({"spec": {"unschedulable": body["spec"]["unschedulable"]}}))
            }
            ("PATCH", NODE | STATUS) if is_outdated => return failure(409),
            ("PATCH", NODE | STATUS) => self.patch_node(&body),
            ("POST", EVENTS) if self.events.iter().any(is_posted) => return failure(409),
            ("POST", EVENTS) => {
                self.events.push(body.clone());
                Some(body)
            }
            _ => panic!("the pass has no business with {method} {path}"),
        };
        found.map_or(failure(404), |object| (200, object))
    }

    /// The cluster then deletes its pods too.
    pub fn delete_node(&mut self) {
        self.node = None;
        self.pods.clear();
        self.revision += 1;
    }

    /// Conditions are merged by their type.
    pub fn patch_node(&mut self, patch: &Value) -> Option<Value> {
        let node = self.node.as_mut()?;
        let mut patch = patch.clone();
        if let Some(Value::Array(new)) = patch.pointer_mut("/status/conditions") {
            for old in node["status"]["conditions"].as_array().unwrap() {
                if new.iter().all(|new| new["type"] != old["type"]) {
                    new.push(old.clone());
                }
            }
        }
        json_patch::merge(node, &patch);
        self.revision += 1;
        node["metadata"]["resourceVersion"] = self.revision.to_string().into();
        Some(node.clone())
    }
}

fn lease(renewed: Timestamp) -> Value {
    json!({"metadata": {}, "spec": {"renewTime": format!("{renewed:.6}")}})
}

pub fn failure(code: u16) -> (u16, Value) {
    let status = json!({"kind": "Status", "status": "Failure", "code": code});
    (code, status)
}
