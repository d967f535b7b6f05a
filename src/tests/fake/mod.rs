//! A node in miniature: real files, and a simulated kubelet, systemd, clock and API server.

mod clock;
pub mod cluster;
mod commands;
mod files;
pub mod kubelet;
mod runtime;
mod systemd;

use std::cell::{Cell, RefCell};
use std::net::SocketAddr;

use k8s_openapi::jiff::Timestamp;
use tempfile::TempDir;

pub use commands::{killable, killed_after};

use crate::cluster::Api;
use crate::cluster::kubeconfig::Access;
use crate::disk::Root;
use crate::error::Result;
use crate::host::Host;
use crate::host::cri::pods::{Exit, RuntimePod};
use crate::host::cri::{Failure, Runtime};
use crate::host::kubelet::{Kubelet, Launch};
use crate::host::kubelet_server::Usability;
use crate::host::probes::Probes;
use crate::host::system::System;
use crate::host::systemd::{Action, Process, Unit};
use crate::host::usage::Usage;
use crate::host::verdict::Verdict;
use crate::model::effective::Effective;
use crate::model::endpoint::CriSocket;
use crate::model::name::NodeName;
use crate::model::paths;
use crate::model::spec::Identity;
use crate::model::version::{KnownBinary, Version};
use clock::Clock;
use cluster::FakeCluster;
use systemd::Service;

pub struct FakeNode {
    pub root: Root,
    pub cluster: FakeCluster,
    /// The version of the kubelet that the next start runs.
    pub installed: Cell<&'static str>,
    /// The version of the kept binary.
    kept: Cell<&'static str>,
    /// Whether systemd has loaded the drop-in that starts it.
    starts_the_kept_one: Cell<bool>,
    /// This version rewrites a checkpoint, and then dies.
    pub broken: Cell<&'static str>,
    /// So many of the next starts die late, whatever their settings.
    pub failing_starts: Cell<u32>,
    /// So many of the next starts are healthy, and never reach the cluster.
    pub cut_off_starts: Cell<u32>,
    pub has_runtime: Cell<bool>,
    /// As the daemon's sandbox does.
    pub hides_processes: Cell<bool>,
    /// How often each container has been killed and started again.
    pub container_restarts: Cell<u32>,
    /// What each kubelet that nodereg has started was given.
    pub started_by_nodereg: RefCell<Vec<Effective>>,
    clock: Clock,
    service: RefCell<Service>,
    _directory: TempDir,
}

impl FakeNode {
    /// A host with a credential, which has yet to join.
    pub fn blank() -> Self {
        // Every write is synced, and that is slow on a disk.
        let directory = tempfile::tempdir_in("/dev/shm")
            .or_else(|_| tempfile::tempdir())
            .unwrap();
        let node = Self {
            root: Root(directory.path().into()),
            cluster: FakeCluster::new(),
            installed: Cell::new(kubelet::OLD),
            kept: Cell::new(""),
            starts_the_kept_one: Cell::new(false),
            broken: Cell::new(""),
            failing_starts: Cell::new(0),
            cut_off_starts: Cell::new(0),
            has_runtime: Cell::new(true),
            hides_processes: Cell::new(false),
            container_restarts: Cell::new(0),
            started_by_nodereg: RefCell::default(),
            clock: Clock::start(),
            service: RefCell::default(),
            _directory: directory,
        };
        node.provision();
        node
    }

    /// A node that joined a minute ago, with these lines as its `AgentConfiguration`.
    pub async fn joined(agent: &str) -> Self {
        let node = Self::blank();
        node.configure(agent);
        node.join().await.unwrap();
        node.wait(60).await;
        node
    }

    /// The one that a start runs, by the unit as it is loaded or else as it is on disk.
    fn next_kubelet(&self, as_loaded: bool) -> Kubelet {
        let is_kept = if as_loaded {
            self.starts_the_kept_one.get()
        } else {
            self.root.has(paths::KEPT_DROP_IN)
        };
        let mut kubelet = Kubelet::new(
            &self.root,
            Ok(Version::newest()),
            Ok(Some(self.unit_that(is_kept))),
        );
        kubelet.version = self.version_in(&kubelet).parse();
        kubelet
    }

    fn version_in(&self, kubelet: &Kubelet) -> &'static str {
        if kubelet.is_the_kept_one() {
            assert!(
                self.root.has(paths::KEPT_KUBELET),
                "the kept kubelet is gone"
            );
            self.kept.get()
        } else {
            self.installed.get()
        }
    }
}

impl System for FakeNode {
    fn now(&self) -> Timestamp {
        self.clock.date_new_files(&self.root);
        self.clock.now()
    }

    async fn host(&self) -> Host {
        self.clock.date_new_files(&self.root);
        Host {
            kubelet: self.next_kubelet(self.is_guarding()),
            ..Host::sample(self.installed.get())
        }
    }

    async fn host_assuming(&self, _: Version) -> Host {
        self.host().await
    }

    async fn version_of(&self, kubelet: &Kubelet) -> Result<Version> {
        self.version_in(kubelet).parse()
    }

    fn remember(&self, _: KnownBinary) {}

    fn identity(&self) -> Identity {
        Host::sample(kubelet::OLD).machine.identity
    }

    fn connect(&self, _: &Access) -> Result<Api> {
        Ok(self.cluster.api.clone())
    }

    fn probes(&self, _: &Effective) -> Probes {
        Probes {
            resolv_conf: self.read("/etc/resolv.conf"),
            ..Probes::default()
        }
    }

    async fn resolves(&self, _: &NodeName) -> bool {
        true
    }

    async fn unit(&self) -> Result<Option<Unit>> {
        Ok(Some(self.unit_that(self.starts_the_kept_one.get())))
    }

    async fn control(&self, action: Action) -> Result<()> {
        match action {
            Action::Reload => self
                .starts_the_kept_one
                .set(self.root.has(paths::KEPT_DROP_IN)),
            Action::Restart => {
                self.restart().await;
                let settings = self.last_settings();
                self.started_by_nodereg.borrow_mut().push(settings);
            }
            Action::Stop => self.stop(),
        }
        Ok(())
    }

    fn is_alive(&self, process: &Process) -> bool {
        self.is_running() && process.pid == self.starts()
    }

    async fn is_healthy(&self, _: Option<SocketAddr>) -> bool {
        self.renew_lease_if_due();
        self.is_running()
    }

    async fn cause_of_exit(&self, invocation: Option<&str>) -> Option<String> {
        self.last_fatal_line(invocation)
    }

    async fn verdict(&self, kubelet: &Kubelet, launch: &Launch) -> Verdict {
        let settings = kubelet::settings_of(launch);
        match kubelet::refusal(kubelet.version().unwrap(), &settings) {
            Some(reason) => Verdict::Exits(reason),
            None => Verdict::Accepts {
                ignored: Vec::new(),
            },
        }
    }

    async fn runtime(&self, _: &CriSocket) -> Result<Runtime, Failure> {
        if self.has_runtime.get() {
            Ok(Runtime::default())
        } else {
            Err(Failure::Absent)
        }
    }

    async fn usage(&self, _: &Effective, _: &CriSocket) -> Usage {
        Usage::default()
    }

    async fn pods(&self, socket: &CriSocket) -> Result<Vec<RuntimePod>, Failure> {
        self.runtime(socket).await.map(|_| self.runtime_pods())
    }

    async fn exit_of(&self, _: &CriSocket, _: &str) -> Option<Exit> {
        Some(Exit {
            code: 137,
            reason: "Error".into(),
        })
    }

    async fn images(&self, _: &CriSocket) -> Result<Vec<String>, Failure> {
        Ok(vec!["example.invalid/pause:3.10".into()])
    }

    async fn kubelet_server(&self, _: &Access, _: SocketAddr) -> Usability {
        if self.is_running() && kubelet::serves(&self.last_settings()) {
            Usability::Unverified
        } else {
            Usability::Closed
        }
    }

    async fn running_version(&self, _: &Kubelet) -> Option<Version> {
        (!self.hides_processes.get()).then(|| self.last_version().parse().unwrap())
    }

    async fn keep_kubelet(&self, _: &Process) -> Result<()> {
        self.kept.set(self.last_version());
        self.root.write(paths::KEPT_KUBELET, "", 0o700)
    }
}
