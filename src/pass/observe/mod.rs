//! Reads the host, the state, the configuration and the cluster, and asks the kubelet. It writes nothing.

mod asked;
mod baseline;
mod pool;
mod running;
mod upgrade;
pub mod vet;
mod vitals;
mod wanted;

use std::time::Duration;

use k8s_openapi::api::core::v1::Node;
use k8s_openapi::jiff::Timestamp;

pub use baseline::Baseline;
pub use pool::Standing;
pub use running::SUSTAINED;
pub use vitals::Vitals;
pub use wanted::Wanted;

use super::disk_image::DiskImage;
use super::{Cluster, Context, Intent};
use crate::bootstrap::credential::Credential;
use crate::cluster::settings::ClusterSettings;
use crate::cluster::{Api, Snapshot, pods, retry, retry_if_busy};
use crate::config::Timeout;
use crate::error::{Error, Result, Warnings};
use crate::host::capacity::Capacity;
use crate::host::system::System;
use crate::host::{Host, probes};
use crate::marks::{Marks, Rules};
use crate::model::effective::{Effective, RESOLV_CONF};
use crate::model::name::NodeName;
use crate::model::profile::Prohibited;
use crate::model::spec::{Files, NodeSpec};
use crate::preflight::drain;
use crate::preflight::pods::Load;
use crate::render::compare::Comparer;
use crate::render::{self, Unresolved};
use crate::state::{Membership, State};

pub struct Observed {
    pub now: Timestamp,
    pub host: Host,
    pub comparer: Comparer,
    pub disk: DiskImage,
    /// The state as it was before this pass.
    pub stored: State,
    pub baseline: Baseline,
    pub credential: Result<Credential>,
    /// `None` if the cluster was not asked, or has yet to answer.
    pub cluster: Option<Result<Snapshot>>,
    /// What the configuration asks for, or why that is not known.
    pub wanted: Result<Wanted>,
    pub pool: Standing,
    /// A change of latency profile that `wanted` leaves out.
    pub prohibited: Option<Prohibited>,
    /// Read only when a restart or a change of labels is in view.
    pub load: Option<Result<Load>>,
    /// `None` for the guard and for a first join, where no kubelet runs yet.
    pub vitals: Option<Vitals>,
    /// The text of the resolver file that `wanted` names.
    pub resolver: Option<String>,
    /// Read only for an admin.
    pub capacity: Option<Capacity>,
    pub warnings: Warnings,
}

pub async fn observe(context: &Context<'_, impl System>, intent: &Intent<'_>) -> Result<Observed> {
    let stored = match &intent.state {
        Some(state) => state.clone(),
        None => Membership::load(&context.root)?.joined()?,
    };
    let mut host = context.system.host().await;
    stored.refuse_a_copy(&host.machine.identity)?;
    if let Err(error) = &host.kubelet.unit
        && !intent.is_guard()
    {
        return Err(error.clone());
    }
    let disk = DiskImage::read(&context.root, &stored)?;
    host.kubelet
        .read_foreign_files(&context.root, &disk.files.flags());
    let mut warnings = Warnings::default();
    let spec = match intent.loaded {
        Some(Ok(loaded)) => render::node_spec(
            &loaded.config,
            &host,
            stored.spec(),
            Unresolved::Fail,
            &mut warnings,
        ),
        Some(Err(error)) => Err(error.clone()),
        None => stored.require_applied().map(|applied| applied.spec.clone()),
    };
    let name = match stored.spec() {
        Some(applied) => applied.name.clone(),
        None => spec.clone()?.name,
    };
    if let Ok(spec) = &spec {
        host.kubelet.read_foreign_files(&context.root, &spec.args);
    }
    let comparer = Comparer::new(&host, &name)?;
    let credential = Credential::load(&context.root, Some(&stored));
    let cluster = ask_cluster(context, intent, &credential, &name).await;
    let snapshot = cluster.as_ref().and_then(|cluster| cluster.as_ref().ok());

    let scene = Scene {
        context,
        intent,
        host: &host,
        comparer: &comparer,
        disk: &disk,
        snapshot,
    };
    let mut baseline = Baseline::of(&scene, &stored).await?;
    let pool = asked::standing(&scene, &baseline.state);
    let prohibited = asked::follow_profile(&scene, &pool, &mut baseline.state);
    let wanted = match spec {
        _ if intent.is_guard() => Err(Error::other("the guard reads no configuration")),
        Ok(spec) => {
            let spec = NodeSpec {
                pool: pool.share.clone(),
                ..spec
            };
            Wanted::of(&scene, spec, &baseline.state, &mut warnings).await
        }
        Err(error) => Err(error),
    };
    let (mut load, mut vitals, mut resolver) = (None, None, None);
    if let Some(applied) = baseline.state.spec()
        && !intent.is_guard()
    {
        let seen = Vitals::observe(&scene, &baseline, applied).await;
        if may_touch_pods(&scene, &baseline, applied, &wanted) {
            load = scene.load(applied, &seen.effective).await;
        }
        vitals = Some(seen);
    }
    if let Ok(wanted) = &wanted {
        resolver = probes::resolver(context.root.of(wanted.effective.text(RESOLV_CONF)));
    }
    let kubelet_root = || {
        context
            .root
            .of(host.kubelet.effective(&baseline.applied()).root_dir())
    };
    Ok(Observed {
        capacity: intent
            .is_attended()
            .then(|| Capacity::observe(&host.machine, &kubelet_root())),
        now: context.system.now(),
        host,
        comparer,
        disk,
        stored,
        baseline,
        credential,
        cluster,
        wanted,
        pool,
        prohibited,
        load,
        vitals,
        resolver,
        warnings,
    })
}

impl Observed {
    pub fn snapshot(&self) -> Option<&Snapshot> {
        self.cluster.as_ref()?.as_ref().ok()
    }

    pub fn node(&self) -> Option<&Node> {
        self.snapshot()?.node.as_ref()
    }

    pub fn unmasked(&self) -> std::collections::BTreeSet<String> {
        running::unmasked(
            &self.comparer,
            &self.host.kubelet,
            &self.baseline.state,
            &self.baseline.applied(),
        )
    }

    pub fn effective(&self, files: &Files) -> Effective {
        self.host.kubelet.effective(files)
    }
}

/// The first observations, which the later ones build on.
struct Scene<'a, S> {
    context: &'a Context<'a, S>,
    intent: &'a Intent<'a>,
    host: &'a Host,
    comparer: &'a Comparer,
    disk: &'a DiskImage,
    snapshot: Option<&'a Snapshot>,
}

impl<S: System> Scene<'_, S> {
    /// `None` where there is no Node to ask about.
    async fn load(&self, spec: &NodeSpec, effective: &Effective) -> Option<Result<Load>> {
        let snapshot = self.snapshot?;
        let node = snapshot.node.clone()?;
        let pods = retry_if_busy(async || pods::of_node(&snapshot.api, &spec.name).await);
        let (pods, usage) =
            tokio::join!(pods, self.context.system.usage(effective, &spec.cri_socket));
        Some(pods.map(|pods| Load {
            name: spec.name.clone(),
            undrained: drain::what_is_left(&node, &pods),
            node,
            pods: pods.into_iter().filter(pods::Pod::is_live).collect(),
            usage,
        }))
    }
}

async fn ask_cluster(
    context: &Context<'_, impl System>,
    intent: &Intent<'_>,
    credential: &Result<Credential>,
    name: &NodeName,
) -> Option<Result<Snapshot>> {
    let api = match &context.cluster {
        Cluster::Offline => return None,
        Cluster::Watched(snapshot) => return snapshot.as_deref().cloned(),
        Cluster::Through(api) => Ok(api.clone()),
        Cluster::OwnCredential => credential
            .clone()
            .and_then(Credential::unexpired)
            .and_then(|own| Api::new(&own.access)),
    };
    let api = match api {
        Ok(api) => api,
        Err(error) => return Some(Err(error)),
    };
    if intent.joining().is_none() {
        let settings = async {
            if intent.is_attended() {
                Some(retry_if_busy(async || ClusterSettings::fetch(&api).await).await)
            } else {
                None
            }
        };
        let (snapshot, settings) = tokio::join!(
            retry_if_busy(async || Snapshot::fetch(&api, name).await),
            settings
        );
        return Some(snapshot.map(|snapshot| Snapshot {
            settings,
            ..snapshot
        }));
    }
    // A joining node must start on the cluster's latency profile, so it waits for that too.
    let whole = async || {
        let snapshot = Snapshot::fetch(&api, name).await?;
        snapshot.node_config.clone().map(|_| snapshot)
    };
    let patience: Duration = intent.timeout(Timeout::ApiCall);
    Some(retry("reading the Node and the latency profile", patience, whole).await)
}

/// An idle node asks for no pods.
fn may_touch_pods(
    scene: &Scene<'_, impl System>,
    baseline: &Baseline,
    applied: &NodeSpec,
    wanted: &Result<Wanted>,
) -> bool {
    let Some(node) = scene.snapshot.and_then(|snapshot| snapshot.node.as_ref()) else {
        return false;
    };
    let spec = wanted.as_ref().map_or(applied, |wanted| &wanted.spec);
    let relabels = !Marks::plan(node, spec, &baseline.state.base, &Rules::default())
        .labels
        .is_empty();
    let moves = scene
        .intent
        .joining()
        .is_some_and(|joining| joining.new_credential || !joining.cluster_files.is_empty());
    relabels
        || moves
        || wanted
            .as_ref()
            .is_ok_and(|wanted| baseline.needs_restart_for(scene.comparer, &wanted.files))
}
