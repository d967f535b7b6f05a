//! Talks to the container runtime, over CRI. Only the fields that nodereg reads are declared.

pub mod pods;

use std::collections::HashMap;
use std::io::ErrorKind;
use std::path::PathBuf;
use std::time::Duration;

use http::uri::PathAndQuery;
use tokio::net::UnixStream;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Status};

use crate::error::root_cause;
use crate::model::endpoint::CriSocket;

const DEADLINE: Duration = Duration::from_secs(2);
/// This is the kubelet's own limit for a request about a pod.
const POD_DEADLINE: Duration = Duration::from_mins(2);
/// The kubelet takes as much, and a runtime with many dead pods needs it.
const MAX_REPLY_BYTES: usize = 16 << 20;
/// A network plugin often fails the first time, so kubeadm also tries this often.
const REMOVAL_ATTEMPTS: usize = 5;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Runtime {
    pub name: String,
    pub version: String,
    /// The runtime's reason, if it says that it is not ready.
    pub not_ready: Option<String>,
    pub cgroup_driver: Option<&'static str>,
    /// It answers `RuntimeConfig`, from which a kubelet can take the cgroup driver.
    pub tells_its_driver: bool,
    /// The image of its sandboxes, if it says.
    pub sandbox_image: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    #[error("no runtime is listening")]
    Absent,
    #[error("the runtime has exited: {cause}")]
    Exited { unit: &'static str, cause: String },
    #[error("the runtime does not answer within {DEADLINE:?}")]
    Silent,
    #[error("the runtime answers, but its CRI plugin is disabled")]
    CriDisabled,
    #[error("{0}")]
    Other(String),
}

#[derive(prost::Message)]
struct VersionResponse {
    #[prost(string, tag = "2")]
    runtime_name: String,
    #[prost(string, tag = "3")]
    runtime_version: String,
}

#[derive(prost::Message)]
struct StatusRequest {
    #[prost(bool, tag = "1")]
    verbose: bool,
}

#[derive(prost::Message)]
struct StatusResponse {
    #[prost(message, tag = "1")]
    status: Option<RuntimeStatus>,
    #[prost(map = "string, string", tag = "2")]
    info: HashMap<String, String>,
}

#[derive(prost::Message)]
struct RuntimeStatus {
    #[prost(message, repeated, tag = "1")]
    conditions: Vec<Condition>,
}

#[derive(prost::Message)]
struct Condition {
    #[prost(string, tag = "1")]
    kind: String,
    #[prost(bool, tag = "2")]
    status: bool,
    #[prost(string, tag = "4")]
    message: String,
}

#[derive(prost::Message)]
struct RuntimeConfigResponse {
    #[prost(message, tag = "1")]
    linux: Option<LinuxRuntimeConfig>,
}

#[derive(prost::Message)]
struct LinuxRuntimeConfig {
    /// 0 is systemd and 1 is cgroupfs.
    #[prost(int32, tag = "1")]
    cgroup_driver: i32,
}

#[derive(prost::Message)]
struct ImageFsInfoResponse {
    #[prost(message, repeated, tag = "1")]
    image_filesystems: Vec<FilesystemUsage>,
}

#[derive(prost::Message)]
struct FilesystemUsage {
    #[prost(message, tag = "2")]
    id: Option<FilesystemId>,
}

#[derive(prost::Message)]
struct FilesystemId {
    #[prost(string, tag = "1")]
    mountpoint: String,
}

#[derive(prost::Message)]
struct ListPodSandboxResponse {
    #[prost(message, repeated, tag = "1")]
    items: Vec<Sandbox>,
}

/// Also the request to stop or remove it.
#[derive(Clone, prost::Message)]
pub struct Sandbox {
    #[prost(string, tag = "1")]
    id: String,
}

pub async fn sandboxes(socket: &CriSocket) -> Result<Vec<Sandbox>, Failure> {
    let listed: ListPodSandboxResponse =
        call_once(socket, "/runtime.v1.RuntimeService/ListPodSandbox", ()).await?;
    Ok(listed.items)
}

/// Kills the pod's containers at once, takes down its network, and removes all of it.
pub async fn remove(socket: &CriSocket, sandbox: &Sandbox) -> Result<(), Failure> {
    for method in [
        "/runtime.v1.RuntimeService/StopPodSandbox",
        "/runtime.v1.RuntimeService/RemovePodSandbox",
    ] {
        let mut attempts = 1..REMOVAL_ATTEMPTS;
        while let Err(failure) = call_once::<_, ()>(socket, method, sandbox.clone()).await {
            attempts.next().ok_or(failure)?;
        }
    }
    Ok(())
}

async fn call_once<Q, R>(socket: &CriSocket, method: &'static str, request: Q) -> Result<R, Failure>
where
    Q: prost::Message + 'static,
    R: prost::Message + Default + 'static,
{
    let channel = tokio::time::timeout(DEADLINE, connect(socket))
        .await
        .unwrap_or(Err(Failure::Silent))?;
    match tokio::time::timeout(POD_DEADLINE, call(&channel, method, request)).await {
        Ok(answer) => answer.map_err(|status| Failure::Other(status.message().to_owned())),
        Err(_) => Err(Failure::Other(format!(
            "the runtime does not answer within {POD_DEADLINE:?}"
        ))),
    }
}

pub async fn live_sockets() -> Vec<CriSocket> {
    let mut live = Vec::new();
    for socket in CriSocket::known() {
        if is_listening(&socket).await {
            live.push(socket);
        }
    }
    live
}

/// Never waits: a frozen runtime whose queue is full refuses at once, and still counts.
pub async fn is_listening(socket: &CriSocket) -> bool {
    match UnixStream::connect(socket.path()).await {
        Ok(_) => true,
        Err(error) => error.kind() == ErrorKind::WouldBlock,
    }
}

/// Where the runtime keeps its images.
pub async fn image_directory(socket: &CriSocket) -> Option<PathBuf> {
    let ask = async {
        let channel = connect(socket).await.ok()?;
        let answer: ImageFsInfoResponse =
            call(&channel, "/runtime.v1.ImageService/ImageFsInfo", ())
                .await
                .ok()?;
        Some(
            answer
                .image_filesystems
                .into_iter()
                .next()?
                .id?
                .mountpoint
                .into(),
        )
    };
    tokio::time::timeout(DEADLINE, ask).await.ok()?
}

pub async fn probe(socket: &CriSocket) -> Result<Runtime, Failure> {
    tokio::time::timeout(DEADLINE, ask(socket))
        .await
        .unwrap_or(Err(Failure::Silent))
}

async fn connect(socket: &CriSocket) -> Result<Channel, Failure> {
    // A plain connection first: tonic's error does not tell these causes apart.
    UnixStream::connect(socket.path())
        .await
        .map_err(|error| match error.kind() {
            ErrorKind::NotFound | ErrorKind::ConnectionRefused => Failure::Absent,
            ErrorKind::WouldBlock => Failure::Silent,
            _ => Failure::Other(error.to_string()),
        })?;
    let transport = |error: tonic::transport::Error| Failure::Other(root_cause(&error));
    Endpoint::from_shared(socket.to_string())
        .map_err(transport)?
        .connect()
        .await
        .map_err(transport)
}

async fn ask(socket: &CriSocket) -> Result<Runtime, Failure> {
    let channel = connect(socket).await?;
    let (version, status, config) = tokio::join!(
        call::<_, VersionResponse>(&channel, "/runtime.v1.RuntimeService/Version", ()),
        call::<_, StatusResponse>(
            &channel,
            "/runtime.v1.RuntimeService/Status",
            StatusRequest { verbose: true }
        ),
        call::<_, RuntimeConfigResponse>(&channel, "/runtime.v1.RuntimeService/RuntimeConfig", ()),
    );
    let refused = |status: Status| match status.code() {
        Code::Unimplemented => Failure::CriDisabled,
        _ => Failure::Other(status.message().to_owned()),
    };
    let (version, status) = (version.map_err(refused)?, status.map_err(refused)?);
    let told = config
        .ok()
        .and_then(|config| config.linux)
        .map(|linux| linux.cgroup_driver == 0);
    let uses_systemd = told.or_else(|| containerd_uses_systemd(status.info.get("config")?));
    let mut conditions = status
        .status
        .into_iter()
        .flat_map(|status| status.conditions);
    Ok(Runtime {
        name: version.runtime_name,
        version: version.runtime_version,
        not_ready: conditions
            .find(|it| it.kind == "RuntimeReady" && !it.status)
            .map(|it| it.message),
        cgroup_driver: uses_systemd.map(|systemd| if systemd { "systemd" } else { "cgroupfs" }),
        tells_its_driver: told.is_some(),
        sandbox_image: status
            .info
            .get("config")
            .and_then(|config| sandbox_image(config)),
    })
}

async fn call<Q, R>(channel: &Channel, method: &'static str, request: Q) -> Result<R, Status>
where
    Q: prost::Message + 'static,
    R: prost::Message + Default + 'static,
{
    let mut client =
        tonic::client::Grpc::new(channel.clone()).max_decoding_message_size(MAX_REPLY_BYTES);
    client
        .ready()
        .await
        .map_err(|error| Status::unavailable(root_cause(&error)))?;
    let codec = tonic_prost::ProstCodec::default();
    Ok(client
        .unary(
            tonic::Request::new(request),
            PathAndQuery::from_static(method),
            codec,
        )
        .await?
        .into_inner())
}

/// containerd and CRI-O both have it there.
fn sandbox_image(config: &str) -> Option<String> {
    let config: serde_json::Value = serde_json::from_str(config).ok()?;
    let image = config["sandboxImage"].as_str().filter(|it| !it.is_empty());
    image.map(str::to_owned)
}

/// containerd 1.x has no `RuntimeConfig`, but shows its configuration in a verbose status.
fn containerd_uses_systemd(config: &str) -> Option<bool> {
    let config: serde_json::Value = serde_json::from_str(config).ok()?;
    let containerd = config.get("containerd")?;
    let runtime = containerd
        .get("runtimes")?
        .get(containerd.get("defaultRuntimeName")?.as_str()?)?;
    let is_runc = runtime.get("runtimeType")?.as_str()?.contains("runc");
    if !is_runc {
        return None;
    }
    Some(runtime["options"]["SystemdCgroup"] == true)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn socket_in(directory: &tempfile::TempDir) -> CriSocket {
        let path = directory.path().join("cri.sock");
        path.to_str().unwrap().parse().unwrap()
    }

    #[tokio::test]
    async fn tells_an_absent_runtime_from_a_silent_one() {
        let directory = tempfile::tempdir().unwrap();
        let socket = socket_in(&directory);
        assert_eq!(probe(&socket).await, Err(Failure::Absent));
        let _listener = std::os::unix::net::UnixListener::bind(socket.path()).unwrap();
        assert_eq!(probe(&socket).await, Err(Failure::Silent));
    }

    #[tokio::test]
    async fn a_runtime_whose_queue_is_full_holds_nothing_up() {
        let directory = tempfile::tempdir().unwrap();
        let socket = socket_in(&directory);
        let frozen = tokio::net::UnixSocket::new_stream().unwrap();
        frozen.bind(socket.path()).unwrap();
        let _listener = frozen.listen(1).unwrap();
        for _ in 0..5 {
            assert!(is_listening(&socket).await);
        }
    }

    /// A runtime that fails its first `failures` calls, and answers the rest with `reply`.
    fn runtime(directory: &std::path::Path, reply: Vec<u8>, failures: usize) -> CriSocket {
        use http_body_util::{BodyExt, Full};
        use hyper_util::rt::{TokioExecutor, TokioIo};

        let socket: CriSocket = directory
            .join("cri.sock")
            .to_str()
            .unwrap()
            .parse()
            .unwrap();
        let listener = tokio::net::UnixListener::bind(socket.path()).unwrap();
        let length = u32::try_from(reply.len()).unwrap().to_be_bytes();
        let frame = hyper::body::Bytes::from([&[0][..], &length, &reply].concat());
        let calls = std::sync::Arc::new(std::sync::atomic::AtomicUsize::new(0));
        let service = hyper::service::service_fn(move |_| {
            let fails = calls.fetch_add(1, std::sync::atomic::Ordering::Relaxed) < failures;
            let status = http::HeaderValue::from(if fails { 2 } else { 0 });
            let trailers = http::HeaderMap::from_iter([("grpc-status".parse().unwrap(), status)]);
            let body = Full::new(frame.clone()).with_trailers(async { Some(Ok(trailers)) });
            async { Ok::<_, std::convert::Infallible>(http::Response::new(body)) }
        });
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let server = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
                tokio::spawn(server.serve_connection(TokioIo::new(stream), service.clone()));
            }
        });
        socket
    }

    #[tokio::test]
    async fn takes_a_reply_as_large_as_the_kubelet_does() {
        let directory = tempfile::tempdir().unwrap();
        let items = vec![
            Sandbox {
                id: "a".repeat(1 << 20)
            };
            15
        ];
        let reply = prost::Message::encode_to_vec(&ListPodSandboxResponse { items });
        let listed = sandboxes(&runtime(directory.path(), reply, 0)).await;
        assert_eq!(listed.map(|all| all.len()), Ok(15));
    }

    #[tokio::test]
    async fn the_removal_of_a_pod_is_tried_again_but_not_for_ever() {
        for (failures, succeeds) in [(REMOVAL_ATTEMPTS - 1, true), (REMOVAL_ATTEMPTS, false)] {
            let directory = tempfile::tempdir().unwrap();
            let socket = runtime(directory.path(), Vec::new(), failures);
            assert_eq!(remove(&socket, &Sandbox::default()).await.is_ok(), succeeds);
        }
    }
}
