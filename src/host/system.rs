//! What nodereg asks of the machine, apart from files. A unit test supplies a machine of its own.

use std::cell::RefCell;
use std::net::SocketAddr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use http_body_util::Empty;
use hyper::body::Bytes;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use k8s_openapi::jiff::Timestamp;

use super::cri::pods::{Exit, RuntimePod};
use super::cri::{self, Failure, Runtime};
use super::kubelet::{Kubelet, Launch};
use super::kubelet_server::{self, Usability};
use super::machine::{self, Machine};
use super::probes::{self, Probes};
use super::systemd::{self, Action, Process, Unit};
use super::usage::Usage;
use super::verdict::{self, Verdict};
use super::{Host, kubelet_binary, kubelet_log, network, runtime_exit};
use crate::cluster::Api;
use crate::cluster::kubeconfig::Access;
use crate::disk::{self, Root};
use crate::error::{Error, Result};
use crate::model::effective::Effective;
use crate::model::endpoint::CriSocket;
use crate::model::name::NodeName;
use crate::model::spec::Identity;
use crate::model::version::{KnownBinary, Version};
use crate::model::{paths, sha256};

const HEALTHZ_LIMIT: Duration = Duration::from_secs(2);
/// Each setting that is left out takes one, and a pass asks about several sets of files.
const REMEMBERED_VERDICTS: usize = 2048;
/// Every kubelet is larger than this, and every known wrapper is smaller.
const SMALLEST_KUBELET: u64 = 32 << 20;

pub trait System {
    fn now(&self) -> Timestamp;
    fn identity(&self) -> Identity;
    fn connect(&self, access: &Access) -> Result<Api>;
    async fn host(&self) -> Host;
    /// Everything but the kubelet's version, for a caller that has other work to start first.
    async fn host_assuming(&self, version: Version) -> Host;
    async fn version_of(&self, kubelet: &Kubelet) -> Result<Version>;
    /// Spares a run of the kubelet, if its binary is still this one.
    fn remember(&self, binary: KnownBinary);
    fn probes(&self, effective: &Effective) -> Probes;
    async fn resolves(&self, name: &NodeName) -> bool;
    /// The kubelet's unit, or `None` if systemd has none.
    async fn unit(&self) -> Result<Option<Unit>>;
    async fn control(&self, action: Action) -> Result<()>;
    fn is_alive(&self, process: &Process) -> bool;
    /// With healthz turned off, a live process counts as healthy.
    async fn is_healthy(&self, healthz: Option<SocketAddr>) -> bool;
    /// Why the kubelet ended: in the given start of its unit, or else the last time that it failed.
    async fn cause_of_exit(&self, invocation: Option<&str>) -> Option<String>;
    async fn verdict(&self, kubelet: &Kubelet, launch: &Launch) -> Verdict;
    async fn runtime(&self, socket: &CriSocket) -> Result<Runtime, Failure>;
    async fn usage(&self, effective: &Effective, socket: &CriSocket) -> Usage;
    async fn pods(&self, socket: &CriSocket) -> Result<Vec<RuntimePod>, Failure>;
    async fn exit_of(&self, socket: &CriSocket, container: &str) -> Option<Exit>;
    async fn images(&self, socket: &CriSocket) -> Result<Vec<String>, Failure>;
    async fn kubelet_server(&self, own: &Access, address: SocketAddr) -> Usability;
    /// The version of the running kubelet, whose file may have been replaced since it started.
    /// It takes the right to trace that process.
    async fn running_version(&self, kubelet: &Kubelet) -> Option<Version>;
    /// Copies its binary to `KEPT_KUBELET`.
    async fn keep_kubelet(&self, running: &Process) -> Result<()>;
}

/// The real machine. A run of the kubelet is slow, so its answers are remembered for as long as
/// its binary stays the same.
#[derive(Default)]
pub struct ThisHost {
    pub kubelet: WhichKubelet,
    /// A start is under way, so the unit counts as it is loaded, whatever its files say.
    is_starting: bool,
    version: RefCell<Option<KnownBinary>>,
    verdicts: RefCell<Vec<(String, Verdict)>>,
}

#[derive(Clone, Debug, Default)]
pub enum WhichKubelet {
    #[default]
    Installed,
    At(PathBuf),
    /// There is no binary to ask, so tables stand in for it.
    OfVersion(Version),
}

impl ThisHost {
    pub fn with(kubelet: WhichKubelet) -> Self {
        Self {
            kubelet,
            ..Self::default()
        }
    }

    /// For use inside a start of the kubelet's unit.
    pub fn during_a_start() -> Self {
        Self {
            is_starting: true,
            ..Self::default()
        }
    }
}

impl System for ThisHost {
    fn now(&self) -> Timestamp {
        Timestamp::now()
    }

    fn identity(&self) -> Identity {
        machine::identity()
    }

    fn connect(&self, access: &Access) -> Result<Api> {
        Api::new(access)
    }

    fn remember(&self, binary: KnownBinary) {
        self.version.replace(Some(binary));
    }

    fn probes(&self, effective: &Effective) -> Probes {
        Probes::gather(effective)
    }

    async fn resolves(&self, name: &NodeName) -> bool {
        probes::resolves(name).await
    }

    async fn host_assuming(&self, version: Version) -> Host {
        let unit = async {
            if self.is_starting {
                Unit::observe().await
            } else {
                Unit::observe_as_edited().await
            }
        };
        // systemctl takes longest, so it starts first and the rest is read meanwhile.
        let (unit, runs_resolved, live_sockets, (machine, addresses)) =
            tokio::join!(unit, runs_resolved(), cri::live_sockets(), async {
                (Machine::observe(), network::addresses())
            });
        let mut kubelet = Kubelet::new(&Root::of_this_host(), Ok(version), unit);
        if let WhichKubelet::At(binary) = &self.kubelet {
            kubelet.binary = Ok(binary.clone());
        }
        Host {
            kubelet,
            kubelet_binary: None,
            machine,
            addresses,
            live_sockets,
            runs_resolved,
        }
    }

    async fn version_of(&self, kubelet: &Kubelet) -> Result<Version> {
        if let WhichKubelet::OfVersion(version) = &self.kubelet {
            return Ok(version.clone());
        }
        let binary = kubelet.binary.as_ref().map_err(Clone::clone)?;
        let identity = identity_of(binary);
        if let Some(known) = self.version.borrow().clone()
            && known.identity == identity
        {
            return Ok(known.version);
        }
        let version = kubelet_binary::version_of(binary).await?;
        self.remember(KnownBinary {
            identity,
            version: version.clone(),
        });
        Ok(version)
    }

    async fn host(&self) -> Host {
        let mut host = self.host_assuming(Version::newest()).await;
        host.kubelet.version = self.version_of(&host.kubelet).await;
        let mut file = host
            .kubelet
            .binary
            .iter()
            .flat_map(|binary| binary.metadata());
        if file.any(|file| file.len() >= SMALLEST_KUBELET) {
            host.kubelet_binary = self.version.borrow().clone();
        }
        host
    }

    async fn unit(&self) -> Result<Option<Unit>> {
        Unit::observe().await
    }

    async fn control(&self, action: Action) -> Result<()> {
        action.run().await
    }

    fn is_alive(&self, process: &Process) -> bool {
        process.is_alive()
    }

    async fn is_healthy(&self, healthz: Option<SocketAddr>) -> bool {
        let Some(address) = healthz else { return true };
        let Ok(url) = format!("http://{address}/healthz").parse() else {
            return false;
        };
        let client = Client::builder(TokioExecutor::new())
            .pool_max_idle_per_host(0)
            .build_http::<Empty<Bytes>>();
        let answer = tokio::time::timeout(HEALTHZ_LIMIT, client.get(url)).await;
        matches!(answer, Ok(Ok(response)) if response.status() == http::StatusCode::OK)
    }

    async fn cause_of_exit(&self, invocation: Option<&str>) -> Option<String> {
        kubelet_log::cause_of_exit(invocation).await
    }

    async fn verdict(&self, kubelet: &Kubelet, launch: &Launch) -> Verdict {
        let (Ok(binary), WhichKubelet::Installed | WhichKubelet::At(_)) =
            (&kubelet.binary, &self.kubelet)
        else {
            return Verdict::Unknown;
        };
        let question = sha256(format!("{} {launch:?}", identity_of(binary)).as_bytes());
        if let Some((_, verdict)) = self
            .verdicts
            .borrow()
            .iter()
            .find(|(asked, _)| *asked == question)
        {
            return verdict.clone();
        }
        let verdict = verdict::ask(binary, launch).await;
        // A refusal may be about a file or directory that is there the next time.
        if verdict.holds_for_good() {
            let mut verdicts = self.verdicts.borrow_mut();
            verdicts.insert(0, (question, verdict.clone()));
            verdicts.truncate(REMEMBERED_VERDICTS);
        }
        verdict
    }

    async fn runtime(&self, socket: &CriSocket) -> Result<Runtime, Failure> {
        match cri::probe(socket).await {
            Err(Failure::Absent) => Err(runtime_exit::of(socket).await.unwrap_or(Failure::Absent)),
            answer => answer,
        }
    }

    async fn usage(&self, effective: &Effective, socket: &CriSocket) -> Usage {
        Usage::observe(effective, cri::image_directory(socket).await.as_deref())
    }

    async fn pods(&self, socket: &CriSocket) -> Result<Vec<RuntimePod>, Failure> {
        cri::pods::list(socket).await
    }

    async fn exit_of(&self, socket: &CriSocket, container: &str) -> Option<Exit> {
        cri::pods::exit_of(socket, container).await
    }

    async fn images(&self, socket: &CriSocket) -> Result<Vec<String>, Failure> {
        cri::pods::images(socket).await
    }

    async fn kubelet_server(&self, own: &Access, address: SocketAddr) -> Usability {
        kubelet_server::try_out(own, address).await
    }

    async fn running_version(&self, kubelet: &Kubelet) -> Option<Version> {
        let program = &kubelet.process()?.executable;
        let running = program.metadata().ok()?;
        let installed = kubelet.binary.as_ref().ok()?.metadata().ok()?;
        if (running.dev(), running.ino()) == (installed.dev(), installed.ino()) {
            kubelet.version.clone().ok()
        } else if running.len() >= SMALLEST_KUBELET {
            kubelet_binary::version_of(program).await.ok()
        } else {
            None
        }
    }

    async fn keep_kubelet(&self, running: &Process) -> Result<()> {
        let kept = Path::new(paths::KEPT_KUBELET);
        if running.executable.exists() {
            disk::copy_program(&running.executable, kept)?;
        } else {
            running.have_systemd_keep_it().await?;
        }
        if !disk::only_root_can_write(kept) {
            let problem = format!(
                "others than root can write a folder above {}",
                paths::KEPT_KUBELET
            );
            return Err(Error::check(problem).fix("give those folders to root, with mode 755"));
        }
        // This finds a file system that is mounted with noexec.
        kubelet_binary::version_of(kept).await.map(drop)
    }
}

/// Changes whenever the file is replaced or rewritten.
fn identity_of(binary: &Path) -> String {
    let identity = binary
        .metadata()
        .map(|file| (file.ino(), file.len(), file.ctime(), file.ctime_nsec()));
    format!("{} {:?}", binary.display(), identity.ok())
}

/// The service leaves its file behind when it is stopped.
async fn runs_resolved() -> bool {
    disk::exists(paths::RESOLVED_CONF) && systemd::is_active("systemd-resolved.service").await
}
