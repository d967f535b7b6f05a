//! Reads the host, the disk and the cluster as they are. It judges nothing, and writes nothing.

use std::time::{Duration, SystemTime};

use k8s_openapi::api::core::v1::Node;
use k8s_openapi::jiff::Timestamp;

use super::disk_image::DiskImage;
use super::recover::PoolView;
use super::{Configured, Intent, Record};
use crate::bootstrap::credential::Credential;
use crate::cluster::settings::ClusterSettings;
use crate::cluster::{Api, Snapshot, nodes, retry, retry_if_busy};
use crate::disk::{self, Root};
use crate::error::{Error, Result, Warnings};
use crate::host::kubelet::Kubelet;
use crate::host::system::System;
use crate::host::upgrade::{self, Upgrade};
use crate::host::{Context, Host};
use crate::model::name::NodeName;
use crate::model::paths;
use crate::model::spec::{KubeletFile, NodeSpec};
use crate::model::version::{Version, VersionPattern};
use crate::render::compare::Comparer;
use crate::render::{self, Unresolved};
use crate::state::State;

/// Another writer counts as done once its files have been still for this long.
const SETTLING: Duration = Duration::from_secs(1);

/// How a pass learns of the cluster.
pub enum ClusterAccess {
    Offline,
    /// It asks, with the credential on disk.
    OwnCredential,
    Through(Api),
    /// It cannot go on without an answer, and waits this long for one.
    Awaited(Api, Duration),
    /// Watches keep this current.
    Watched(Box<Answer<Snapshot>>),
}

pub enum Answer<T> {
    /// Nobody was asked, or the answer has yet to come.
    Missing,
    Failed(Error),
    Given(T),
}

pub struct Facts {
    pub now: Timestamp,
    pub host: Host,
    pub comparer: Comparer,
    /// `comparer` has the version that a restart by this pass would start, which may be a kept kubelet's.
    pub installed: Version,
    /// `None` while no kubelet runs.
    pub running: Option<Version>,
    pub disk: DiskImage,
    /// The kubelet's files that have been as they are since the running kubelet started.
    pub older_than_kubelet: Vec<KubeletFile>,
    /// Another writer may still be at work for this long.
    pub unsettled: Option<Duration>,
    /// The state as it was before this pass.
    pub stored: State,
    /// The configuration, resolved against this host.
    pub spec: Result<NodeSpec>,
    /// A `kubeadm upgrade` that the state does not reflect.
    pub upgrade: Option<Upgrade>,
    /// What a pass that could not write the state has left out of the files, a line each.
    pub guard_notes: Option<String>,
    pub credential: Result<Credential>,
    pub cluster: Answer<Snapshot>,
    /// How long to wait for an API server that has gone away, if at all.
    pub patience: Option<Duration>,
}

pub async fn observe(
    context: &Context<'_, impl System>,
    stored: State,
    access: ClusterAccess,
    intent: &Intent,
    warnings: &mut Warnings,
) -> Result<Facts> {
    let Context { root, system } = context;
    let mut host = system.host().await;
    stored.refuse_a_copy(&host.machine.identity)?;
    // A kubelet that is starting needs its files, even if systemd does not answer.
    if let Err(error) = &host.kubelet.unit
        && !intent.start_is_underway()
    {
        return Err(error.clone());
    }
    let disk = DiskImage::read(root, &stored)?;
    host.kubelet.read_foreign_files(root, &disk.files.flags());
    let spec = match (&intent.config, stored.spec()) {
        (Configured::Loaded { loaded, .. }, applied) => {
            render::node_spec(&loaded.config, &host, applied, Unresolved::Fail, warnings)
        }
        (Configured::Unreadable { error, .. }, _) => Err(error.clone()),
        (Configured::AsApplied, Some(applied)) => Ok(applied.clone()),
        (Configured::AsApplied, None) => Err(Error::other("this node's join has not finished")),
    };
    if let Ok(spec) = &spec {
        host.kubelet.read_foreign_files(root, &spec.args);
    }
    let name = match stored.spec() {
        Some(applied) => applied.name.clone(),
        None => spec.clone()?.name,
    };
    let now = system.now();
    let started = host.kubelet.process().map(|process| process.started);
    let is_older = |file: &KubeletFile| {
        disk::modified(root.of(file.path())).is_some_and(|time| Some(time) <= started)
    };
    let credential = Credential::load(root, Some(&stored));
    let patience = match access {
        ClusterAccess::Awaited(_, patience) => Some(patience),
        _ => None,
    };
    let cluster = ask_cluster(*system, access, &credential, &name).await?;
    let node = cluster.given().and_then(|snapshot| snapshot.node.as_ref());
    let by_pool = PoolView::on(node, &stored, intent).version_to_start();
    let installed = find_installed(*system, &mut host.kubelet, intent, by_pool).await?;
    let comparer = Comparer::new(&host, &name)?;
    let mut running = None;
    if host.kubelet.process().is_some() && !intent.start_is_underway() {
        let seen = system.running_version(&host.kubelet).await;
        running = seen.or_else(|| last_started(&stored, &cluster, &comparer.kubelet));
    }
    Ok(Facts {
        installed,
        running,
        older_than_kubelet: KubeletFile::ALL.into_iter().filter(is_older).collect(),
        unsettled: time_to_settle(root, now.into()),
        upgrade: upgrade::unseen(root, stored.seen_upgrade.as_deref(), now.into())?,
        guard_notes: match intent.record {
            Record::Nothing => None,
            _ => root.read(paths::GUARD_NOTES)?,
        },
        patience,
        cluster,
        now,
        host,
        comparer,
        disk,
        stored,
        spec,
        credential,
    })
}

/// The daemon's sandbox hides which file a process runs. The guard records the version at each
/// start, and the Node shows one that it has missed.
fn last_started(stored: &State, cluster: &Answer<Snapshot>, next: &Version) -> Option<Version> {
    let shown = cluster
        .given()
        .and_then(|it| nodes::kubelet_version(it.node.as_ref()?));
    let recorded = stored.applied()?.kubelet.clone();
    shown
        .clone()
        .filter(|shown| shown == next)
        .or(recorded)
        .or(shown)
}

/// Where a kept kubelet runs, this puts the installed one in its place if the intent is about that.
async fn find_installed(
    system: &impl System,
    kubelet: &mut Kubelet,
    intent: &Intent,
    by_pool: Option<VersionPattern>,
) -> Result<Version> {
    let displaced = kubelet.displaced().filter(|_| !intent.start_is_underway());
    let Some(binary) = displaced else {
        return kubelet.version.clone();
    };
    let mut installed = Kubelet::clone(kubelet);
    installed.binary = Ok(binary);
    installed.version = system.version_of(&installed).await;
    let version = installed.version.clone().or(kubelet.version.clone());
    // A broken package must not keep `status` from showing the kubelet that runs.
    let is_asked_for = match &installed.version {
        Ok(version) => {
            intent.may_leave_a_kept_kubelet() || by_pool.is_some_and(|it| it.matches(version))
        }
        Err(_) => intent.may_leave_a_kept_kubelet() && intent.record > Record::Nothing,
    };
    if is_asked_for {
        *kubelet = installed;
    }
    version
}

impl Facts {
    /// The running and the installed version, if they differ.
    pub fn upgrade_in_view(&self) -> Option<(&Version, &Version)> {
        let running = self.running.as_ref()?;
        (*running != self.installed).then_some((running, &self.installed))
    }

    /// Whether a restart by this pass would start another binary than the one that runs, or that `disk` makes run.
    pub fn starts_another_kubelet(&self, disk: &DiskImage) -> bool {
        if disk.keeps_a_kubelet() {
            return !self.host.kubelet.is_the_kept_one();
        }
        self.running
            .as_ref()
            .is_some_and(|running| *running != self.comparer.kubelet)
    }

    pub fn node(&self) -> Option<&Node> {
        self.cluster.given()?.node.as_ref()
    }

    /// Whether the Node shows another machine, such as this one's replacement.
    pub fn node_is_taken(&self) -> bool {
        let identity = &self.host.machine.identity;
        self.node()
            .is_some_and(|node| nodes::shows_another_machine(node, identity))
    }
}

impl<T> Answer<T> {
    pub fn given(&self) -> Option<&T> {
        match self {
            Self::Given(value) => Some(value),
            _ => None,
        }
    }

    pub fn is_missing(&self) -> bool {
        matches!(self, Self::Missing)
    }
}

impl<T> From<Result<T>> for Answer<T> {
    fn from(result: Result<T>) -> Self {
        result.map_or_else(Self::Failed, Self::Given)
    }
}

async fn ask_cluster(
    system: &impl System,
    access: ClusterAccess,
    credential: &Result<Credential>,
    name: &NodeName,
) -> Result<Answer<Snapshot>> {
    let api = match access {
        ClusterAccess::Offline => return Ok(Answer::Missing),
        ClusterAccess::Watched(answer) => return Ok(*answer),
        // A joining node must start on the cluster's latency profile, so it waits for that too.
        ClusterAccess::Awaited(api, patience) => {
            let whole = async || {
                let snapshot = Snapshot::fetch(&api, name).await?;
                snapshot
                    .node_config
                    .clone()
                    .map(|_| Answer::Given(snapshot))
            };
            return retry("reading the Node and the latency profile", patience, whole).await;
        }
        ClusterAccess::Through(api) => Ok(api),
        ClusterAccess::OwnCredential => {
            let usable = credential.clone().and_then(Credential::unexpired);
            usable.and_then(|own| system.connect(&own.access))
        }
    };
    let api = match api {
        Ok(api) => api,
        Err(error) => return Ok(Answer::Failed(error)),
    };
    let (snapshot, settings) = tokio::join!(
        retry_if_busy(async || Snapshot::fetch(&api, name).await),
        retry_if_busy(async || ClusterSettings::fetch(&api).await)
    );
    let settings = Some(settings);
    Ok(snapshot
        .map(|snapshot| Snapshot {
            settings,
            ..snapshot
        })
        .into())
}

fn time_to_settle(root: &Root, now: SystemTime) -> Option<Duration> {
    let folders = [paths::KUBELET_DIR, "/etc/kubernetes", "/etc/kubernetes/pki"];
    let paths = KubeletFile::ALL
        .map(KubeletFile::path)
        .into_iter()
        .chain(folders);
    // A time in the future means that the clock has been set back since.
    let ages = paths.filter_map(|path| now.duration_since(disk::modified(root.of(path))?).ok());
    SETTLING.checked_sub(ages.min()?)
}
