//! The pods, containers and images that the runtime has.

use std::collections::{BTreeMap, HashMap};

use k8s_openapi::jiff::Timestamp;

use super::{Failure, call_once};
use crate::model::effective::CANARY;
use crate::model::endpoint::CriSocket;

const SANDBOX_READY: i32 = 0;
const CONTAINER_RUNNING: i32 = 1;

#[derive(Clone, Debug, Default)]
pub struct RuntimePod {
    /// The UID that the kubelet knows it by.
    pub id: String,
    /// With its namespace.
    pub name: String,
    pub is_up: bool,
    pub is_static: bool,
    pub is_of_a_daemon_set: bool,
    /// Those that have ended stay for a while.
    pub containers: Vec<Container>,
}

#[derive(Clone, Debug, Default)]
pub struct Container {
    pub id: String,
    pub name: String,
    /// How often it has run before.
    pub attempt: u32,
    pub created: Timestamp,
    pub is_running: bool,
}

#[derive(Clone, prost::Message)]
pub struct Exit {
    #[prost(int32, tag = "7")]
    pub code: i32,
    #[prost(string, tag = "10")]
    pub reason: String,
}

impl RuntimePod {
    pub fn is_canary(&self) -> bool {
        self.is_static && self.name.starts_with(&format!("kube-system/{CANARY}"))
    }

    pub fn stays_through_a_drain(&self) -> bool {
        self.is_static || self.is_of_a_daemon_set
    }

    pub fn runs(&self, container: &str) -> bool {
        self.containers
            .iter()
            .any(|it| it.is_running && it.name == container)
    }
}

#[derive(prost::Message)]
struct Sandboxes {
    #[prost(message, repeated, tag = "1")]
    items: Vec<Sandbox>,
}

#[derive(prost::Message)]
struct Sandbox {
    #[prost(string, tag = "1")]
    id: String,
    #[prost(message, tag = "2")]
    metadata: Option<SandboxMetadata>,
    #[prost(int32, tag = "3")]
    state: i32,
    #[prost(map = "string, string", tag = "5")]
    labels: HashMap<String, String>,
    #[prost(map = "string, string", tag = "6")]
    annotations: HashMap<String, String>,
}

#[derive(prost::Message)]
struct SandboxMetadata {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    uid: String,
    #[prost(string, tag = "3")]
    namespace: String,
}

#[derive(prost::Message)]
struct Containers {
    #[prost(message, repeated, tag = "1")]
    items: Vec<ListedContainer>,
}

#[derive(prost::Message)]
struct ListedContainer {
    #[prost(string, tag = "1")]
    id: String,
    #[prost(string, tag = "2")]
    sandbox: String,
    #[prost(message, tag = "3")]
    metadata: Option<ContainerMetadata>,
    #[prost(int32, tag = "6")]
    state: i32,
    #[prost(int64, tag = "7")]
    created_nanoseconds: i64,
}

#[derive(prost::Message)]
struct ContainerMetadata {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(uint32, tag = "2")]
    attempt: u32,
}

#[derive(prost::Message)]
struct ContainerStatus {
    #[prost(message, tag = "1")]
    status: Option<Exit>,
}

#[derive(prost::Message)]
struct Images {
    #[prost(message, repeated, tag = "1")]
    items: Vec<Image>,
}

#[derive(prost::Message)]
struct Image {
    #[prost(string, repeated, tag = "2")]
    tags: Vec<String>,
    #[prost(string, repeated, tag = "3")]
    digests: Vec<String>,
}

/// A pod whose sandbox has been made again has several, and is listed once.
pub async fn list(socket: &CriSocket) -> Result<Vec<RuntimePod>, Failure> {
    let (sandboxes, containers): (Sandboxes, Containers) = tokio::try_join!(
        call_once(socket, "/runtime.v1.RuntimeService/ListPodSandbox", ()),
        call_once(socket, "/runtime.v1.RuntimeService/ListContainers", ())
    )?;
    let mut by_sandbox: HashMap<String, Vec<Container>> = HashMap::new();
    for listed in containers.items {
        let ContainerMetadata { name, attempt } = listed.metadata.unwrap_or_default();
        let created = Timestamp::from_nanosecond(listed.created_nanoseconds.into());
        by_sandbox
            .entry(listed.sandbox)
            .or_default()
            .push(Container {
                id: listed.id,
                name,
                attempt,
                created: created.unwrap_or_default(),
                is_running: listed.state == CONTAINER_RUNNING,
            });
    }
    let mut pods: BTreeMap<String, RuntimePod> = BTreeMap::new();
    for sandbox in sandboxes.items {
        let SandboxMetadata {
            name,
            uid,
            namespace,
        } = sandbox.metadata.unwrap_or_default();
        let source = sandbox.annotations.get("kubernetes.io/config.source");
        let pod = pods.entry(uid.clone()).or_insert_with(|| RuntimePod {
            id: uid,
            name: format!("{namespace}/{name}"),
            is_static: source.is_some_and(|source| source != "api"),
            is_of_a_daemon_set: sandbox.labels.contains_key("pod-template-generation"),
            ..RuntimePod::default()
        });
        pod.is_up |= sandbox.state == SANDBOX_READY;
        pod.containers
            .extend(by_sandbox.remove(&sandbox.id).unwrap_or_default());
    }
    Ok(pods.into_values().collect())
}

/// `None` if the runtime no longer has the container.
pub async fn exit_of(socket: &CriSocket, container: &str) -> Option<Exit> {
    let method = "/runtime.v1.RuntimeService/ContainerStatus";
    // prost encodes a string as a message with that as its first field, which is the request.
    let reply: ContainerStatus = call_once(socket, method, container.to_owned()).await.ok()?;
    reply.status
}

/// The names of the images that are on this host.
pub async fn images(socket: &CriSocket) -> Result<Vec<String>, Failure> {
    let images: Images = call_once(socket, "/runtime.v1.ImageService/ListImages", ()).await?;
    let names = images
        .items
        .into_iter()
        .flat_map(|it| [it.tags, it.digests]);
    Ok(names.flatten().collect())
}
