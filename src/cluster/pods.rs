//! The pods of one node, with only what the kubelet's admission and a restart's proof look at.

mod sizing;

use futures_util::StreamExt;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{OwnerReference, Time};
use k8s_openapi::jiff::Timestamp;
use kube::api::{ListParams, PostParams};
use kube::core::ObjectMeta;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Resource, ResourceExt};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::{Api, Decoded, Object};
use crate::error::{Error, Result};
use crate::model::effective::CANARY;
use crate::model::label::Labels;
use crate::model::name::NodeName;
use crate::model::quantity::Milli;
use crate::model::selector::{self, Affinity};
use crate::model::taint::{Taint, Toleration};
pub use sizing::{Amounts, Container, Resources, Sizing};

/// From this priority on, the kubelet evicts other pods to admit one.
const CRITICAL_PRIORITY: i64 = 2_000_000_000;

/// k8s-openapi's own type would add a megabyte to the binary.
#[derive(Clone, Debug, Default, Resource, Deserialize)]
#[resource(inherit = k8s_openapi::api::core::v1::Pod)]
#[serde(default)]
pub struct Pod {
    pub metadata: ObjectMeta,
    spec: Spec,
    pub status: Status,
    /// Why its spec is unknown, if it is. Any change may then cost this pod.
    #[serde(skip)]
    pub unreadable: Option<Error>,
}

impl Object for Pod {
    const NOUN: &str = "pod";
}

impl From<Decoded<Pod>> for Pod {
    fn from(pod: Decoded<Self>) -> Self {
        pod.0.unwrap_or_else(|pod| Self {
            spec: Spec::default(),
            status: pod.part("/status").unwrap_or_default(),
            metadata: pod.metadata,
            unreadable: Some(pod.error),
        })
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    node_selector: Labels,
    affinity: Affinities,
    restart_policy: String,
    priority: i64,
    security_context: SecurityContext,
    volumes: Vec<Volume>,
    tolerations: Vec<Toleration>,
    #[serde(flatten)]
    sizing: Sizing,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct SecurityContext {
    sysctls: Vec<Named>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Named {
    name: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Volume {
    empty_dir: Option<IgnoredAny>,
    host_path: Option<HostPath>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct HostPath {
    path: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Affinities {
    node_affinity: NodeAffinity,
}

#[derive(Clone, Debug, Default, Deserialize)]
struct NodeAffinity {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    required: Option<Affinity>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    pub phase: String,
    /// Set when the kubelet itself has rejected or evicted the pod.
    pub reason: String,
    conditions: Vec<Condition>,
    container_statuses: Vec<ContainerStatus>,
    init_container_statuses: Vec<ContainerStatus>,
    allocated_resources: Amounts,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: String,
    status: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ContainerStatus {
    name: String,
    allocated_resources: Option<Amounts>,
    state: ContainerState,
    last_state: ContainerState,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct ContainerState {
    running: Option<Running>,
    terminated: Option<Terminated>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Running {
    started_at: Option<Time>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Terminated {
    exit_code: i32,
}

/// When a container is expected to end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lifetime {
    Endless,
    /// Once its work is done.
    Completes,
    /// The kubelet stops it once the pod's work is done.
    Sidecar,
}

/// Oldest first, which is the order in which a kubelet admits them as it starts.
pub async fn of_node(api: &Api, node: &NodeName) -> Result<Vec<Pod>> {
    list(api, node, ListParams::default()).await
}

/// The same from the API server's cache, which has an index for it. It may be a moment behind.
pub async fn of_node_from_cache(api: &Api, node: &NodeName) -> Result<Vec<Pod>> {
    list(api, node, ListParams::default().match_any()).await
}

/// Shows `judge` every version of the node's pods, also of one that is deleted at once, until it has an answer.
pub async fn watch_until<T>(api: &Api, node: &NodeName, judge: impl Fn(Pod) -> Option<T>) -> T {
    let config = watcher::Config::default().fields(&format!("spec.nodeName={node}"));
    let versions = watcher(api.all::<Pod>(), config)
        .default_backoff()
        .touched_objects();
    let mut versions = versions.boxed_local();
    loop {
        let version = versions.next().await.and_then(Result::ok);
        if let Some(answer) = version.map(Pod::from).and_then(&judge) {
            return answer;
        }
    }
}

/// Asks for the end of this very pod, which a disruption budget may forbid. One that has gone is no error.
pub async fn evict(api: &Api, pod: &Pod) -> Result<()> {
    let (name, namespace) = (pod.name_any(), pod.namespace().unwrap_or_default());
    let eviction = json!({
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": name, "namespace": namespace},
        "deleteOptions": {"preconditions": {"uid": pod.uid()}},
    });
    let pods = api.within::<Pod>(&namespace);
    let params = PostParams::default();
    let request = pods.create_subresource::<_, Value>("eviction", &name, &params, &eviction);
    api.find(request).await.map(drop)
}

async fn list(api: &Api, node: &NodeName, params: ListParams) -> Result<Vec<Pod>> {
    let params = params.fields(&format!("spec.nodeName={node}"));
    let listed = api.call(api.all::<Pod>().list(&params)).await?;
    let mut pods: Vec<Pod> = listed.into_iter().map(Pod::from).collect();
    pods.sort_by_key(|pod| pod.metadata.creation_timestamp.clone());
    Ok(pods)
}

impl Pod {
    pub fn name(&self) -> String {
        let part = |text: &Option<String>| text.clone().unwrap_or_default();
        format!(
            "{}/{}",
            part(&self.metadata.namespace),
            part(&self.metadata.name)
        )
    }

    /// The kubelet and the runtime know a static pod by another UID than its mirror's.
    pub fn id(&self) -> String {
        let mirrored = self.annotations().get("kubernetes.io/config.mirror");
        mirrored.cloned().or(self.uid()).unwrap_or_default()
    }

    pub fn is_from_a_file(&self) -> bool {
        let source = self.annotations().get("kubernetes.io/config.source");
        source.is_some_and(|source| source == "file")
    }

    pub fn is_canary(&self) -> bool {
        self.is_from_a_file() && self.name_any().starts_with(CANARY)
    }

    pub fn is_critical(&self) -> bool {
        self.is_from_a_file() || self.spec.priority >= CRITICAL_PRIORITY
    }

    pub fn is_ready(&self) -> bool {
        let mut conditions = self.status.conditions.iter();
        self.is_live() && conditions.any(|it| it.r#type == "Ready" && it.status == "True")
    }

    /// Whether each of its containers runs, and has started no earlier than this.
    pub fn runs_since(&self, time: Timestamp) -> bool {
        let all = &self.status.container_statuses;
        !all.is_empty() && all.iter().all(|it| self.start_of(&it.name) >= Some(time))
    }

    /// To the second, if that container runs.
    pub fn start_of(&self, container: &str) -> Option<Timestamp> {
        let status = self
            .status
            .container_statuses
            .iter()
            .find(|it| it.name == container)?;
        Some(status.state.running.as_ref()?.started_at.as_ref()?.0)
    }

    /// Whether it has the directory through which a CSI driver registers with the kubelet.
    pub fn registers_a_plugin(&self) -> bool {
        let mut paths = self
            .spec
            .volumes
            .iter()
            .filter_map(|it| it.host_path.as_ref());
        paths.any(|it| it.path.trim_end_matches('/').ends_with("/plugins_registry"))
    }

    /// Whether the kubelet has refused or evicted it.
    pub fn is_rejected(&self) -> bool {
        self.status.phase == "Failed"
            && !self.status.reason.is_empty()
            && !self.is_past_its_deadline()
    }

    pub fn is_past_its_deadline(&self) -> bool {
        self.status.reason == "DeadlineExceeded"
    }

    pub fn controller(&self) -> Option<&OwnerReference> {
        self.owner_references()
            .iter()
            .find(|owner| owner.controller == Some(true))
    }

    pub fn has_an_empty_dir(&self) -> bool {
        self.spec
            .volumes
            .iter()
            .any(|volume| volume.empty_dir.is_some())
    }

    /// Whether a drain has to move it. One that is shutting down still counts.
    pub fn is_movable(&self) -> bool {
        !self.has_finished() && !self.stays_through_a_drain()
    }

    pub fn sysctls(&self) -> impl Iterator<Item = &str> {
        self.spec
            .security_context
            .sysctls
            .iter()
            .map(|it| it.name.as_str())
    }

    pub fn lifetime_of(&self, container: &str) -> Lifetime {
        let mut init_containers = self.spec.sizing.init_containers.iter();
        let pod_completes = ["Never", "OnFailure"].contains(&self.spec.restart_policy.as_str());
        match init_containers.find(|it| it.name == container) {
            Some(init) if init.restart_policy != "Always" => Lifetime::Completes,
            Some(_) if pod_completes => Lifetime::Sidecar,
            None if pod_completes => Lifetime::Completes,
            _ => Lifetime::Endless,
        }
    }

    /// How the container's run before the present one ended.
    pub fn last_exit_code(&self, container: &str) -> Option<i32> {
        let terminated = self.status.of(container)?.last_state.terminated.as_ref();
        terminated.map(|it| it.exit_code)
    }

    /// Whether it has neither finished nor been told to.
    pub fn is_live(&self) -> bool {
        self.metadata.deletion_timestamp.is_none() && !self.has_finished()
    }

    pub fn has_finished(&self) -> bool {
        ["Succeeded", "Failed"].contains(&self.status.phase.as_str())
    }

    /// A DaemonSet owns it, or the Node does, as it does a static pod's mirror.
    pub fn stays_through_a_drain(&self) -> bool {
        self.controller()
            .is_some_and(|owner| ["DaemonSet", "Node"].contains(&owner.kind.as_str()))
    }

    /// A toleration with a time limit only delays an eviction, and does not count.
    pub fn tolerates(&self, taint: &Taint) -> bool {
        let mut matching = self
            .spec
            .tolerations
            .iter()
            .filter(|it| it.matches(taint))
            .peekable();
        matching.peek().is_some() && matching.all(|it| it.toleration_seconds.is_none())
    }

    pub fn is_of_a_daemon_set(&self) -> bool {
        self.controller()
            .is_some_and(|owner| owner.kind == "DaemonSet")
    }

    pub fn selects(&self, node: &NodeName, labels: &Labels) -> bool {
        let affinity = self.spec.affinity.node_affinity.required.as_ref();
        selector::selects(
            &self.spec.node_selector,
            affinity,
            &node.to_string(),
            labels,
        )
    }

    /// The kubelet admits a pod by what it has granted it. The spec may ask for a resize that it has not.
    pub fn allocation(&self, resource: &str) -> Milli {
        let mut sizing = self.spec.sizing.clone();
        for container in sizing
            .containers
            .iter_mut()
            .chain(&mut sizing.init_containers)
        {
            let status = self.status.of(&container.name);
            if let Some(granted) = status.and_then(|it| it.allocated_resources.clone()) {
                container.resources.requests = granted;
            }
        }
        let granted = self.status.allocated_resources.get(resource);
        if let (Some(asked), Some(granted)) = (sizing.resources.requests.get_mut(resource), granted)
        {
            asked.clone_from(granted);
        }
        sizing.request(resource)
    }
}

impl Status {
    fn of(&self, container: &str) -> Option<&ContainerStatus> {
        let mut all = self
            .container_statuses
            .iter()
            .chain(&self.init_container_statuses);
        all.find(|status| status.name == container)
    }
}
