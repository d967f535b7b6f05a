//! Gathers all that a join must know, changing nothing. Host and cluster are asked at the same time.

use std::time::Duration;

use k8s_openapi::api::core::v1::Node;

use super::start::Start;
use crate::api::Finding;
use crate::bootstrap::connection::Connection;
use crate::bootstrap::credential::Credential;
use crate::cluster::pki::CaBundle;
use crate::cluster::proxy::ProxySettings;
use crate::cluster::settings::ClusterSettings;
use crate::cluster::{nodes, retry};
use crate::config::{Config, Timeout};
use crate::disk::Root;
use crate::error::{Error, Result, Warnings};
use crate::host::cri::{Failure, Runtime};
use crate::host::system::System;
use crate::host::{Context, Host, kubeadm};
use crate::model::effective::Effective;
use crate::model::endpoint::Endpoint;
use crate::model::kubeadm::ControlPlaneJoin;
use crate::model::spec::{Base, NodeSpec};
use crate::model::version::Version;
use crate::model::{flag, paths};
use crate::pass::vet::{Vetted, render_and_vet};
use crate::preflight::{self, ControlPlaneFacts, Facts, drain, settings};
use crate::render::{self, Unresolved};

/// How long the host's findings wait for the cluster's, when the cluster does not answer.
const FIRST_ANSWER: Duration = Duration::from_secs(3);

pub struct Checks {
    facts: Facts,
    base: Base,
    /// Warnings about the node's own settings.
    surprises: Vec<Finding>,
    pub refusal: Option<Finding>,
    pub connection: Result<Connection>,
    pub warnings: Warnings,
}

/// A join whose checks have passed.
pub struct Checked {
    pub host: Host,
    pub spec: NodeSpec,
    pub base: Base,
    pub effective: Effective,
    pub connection: Connection,
    /// The Node of this name, if one exists already.
    pub node: Option<Node>,
    /// For a control plane that has yet to join.
    pub kubeadm: Option<ControlPlaneJoin>,
}

/// What can be learnt without the cluster.
#[derive(Clone)]
struct Local {
    host: Host,
    spec: NodeSpec,
    runtime: Result<Runtime, Failure>,
    name_resolves: bool,
    warnings: Warnings,
}

impl Checks {
    /// Waits up to `patience` for the cluster, but only while the host itself is fit to join.
    pub async fn make(
        context: &Context<'_, impl System>,
        start: &Start,
        patience: Duration,
    ) -> Result<Self> {
        let config = &start.config;
        let Context { root, system } = context;
        let credential = credential(root, start);
        let mut opening = Box::pin(retry("discovery", patience, async || {
            Connection::open(context, config, &credential).await
        }));
        // A run of the kubelet takes longer than all the rest, so nothing waits for its version.
        let mut host = system.host_assuming(Version::newest()).await;
        let mut warnings = Warnings::default();
        let mut spec = render::node_spec(
            config,
            &host,
            start.joined().and_then(|state| state.spec()),
            Unresolved::Fail,
            &mut warnings,
        )?;
        if let Some(state) = start.joined() {
            spec = spec.with_profile(state.spec().and_then(|applied| applied.latency_profile));
        }
        host.kubelet.read_foreign_files(root, &spec.args);
        let first_answer = async {
            let connection = tokio::time::timeout(FIRST_ANSWER, &mut opening).await.ok();
            if let Some(Ok(connection)) = &connection {
                ask_the_kubelet_early(start, *system, &host, &spec, connection).await;
            }
            connection
        };
        let (version, runtime, name_resolves, connection) = tokio::join!(
            system.version_of(&host.kubelet),
            system.runtime(&spec.cri_socket),
            system.resolves(&spec.name),
            first_answer
        );
        host.kubelet.version = version;
        let local = Local {
            host,
            spec,
            runtime,
            name_resolves,
            warnings,
        };
        let connection = match connection {
            Some(connection) => connection,
            None => {
                let unanswered = Error::cluster("discovery has not succeeded so far").transient();
                let early = Self::assemble(context, start, local.clone(), Err(unanswered)).await?;
                if !patience.is_zero() && early.findings(config).iter().any(Finding::blocks) {
                    return Ok(early);
                }
                opening.await
            }
        };
        Self::assemble(context, start, local, connection).await
    }

    pub fn findings(&self, config: &Config) -> Vec<Finding> {
        let mut findings = preflight::run(&self.facts);
        findings.extend(self.refusal.clone());
        findings.extend(self.surprises.iter().cloned());
        preflight::ignore(&mut findings, &config.join.registration.ignored_checks);
        findings
    }

    pub fn passed(self) -> Result<Checked> {
        let connection = self.connection?;
        let Facts {
            host,
            spec,
            effective,
            control_plane,
            node,
            ..
        } = self.facts;
        tracing::info!(
            "the checks passed: kubelet {}, control plane {} at {}",
            host.kubelet.version()?,
            connection.server.version,
            connection.access.server_url()
        );
        let local_mode =
            connection.settings.cluster["featureGates"]["ControlPlaneKubeletLocalMode"].as_bool();
        let kubeadm = control_plane
            .map(|facts| facts.kubeadm)
            .transpose()?
            .map(|version| ControlPlaneJoin::of(&version, local_mode));
        Ok(Checked {
            host,
            spec,
            base: self.base,
            effective,
            connection,
            node,
            kubeadm,
        })
    }

    async fn assemble(
        context: &Context<'_, impl System>,
        start: &Start,
        local: Local,
        connection: Result<Connection>,
    ) -> Result<Self> {
        let Local {
            host,
            spec,
            runtime,
            name_resolves,
            mut warnings,
        } = local;
        let Context { root, system } = context;
        let config = &start.config;
        let reached = connection.as_ref().ok();
        // A missing kubelet is one finding among others, so the rest assume the cluster's version.
        let version = host.kubelet.version.clone().unwrap_or_else(|_| {
            reached.map_or_else(Version::newest, |it| it.server.version.clone())
        });
        let known_base = known_base(start, reached);
        let base = known_base
            .clone()
            .unwrap_or_else(|| render::base(&ClusterSettings::default(), &version));
        let stand_in = with_version(&host, version);
        let mut rendered_spec = spec.clone();
        if known_base.is_none() {
            render::drop_inapplicable_patches(&mut rendered_spec, &base, &mut warnings);
        }
        let (rendered, node) = tokio::join!(
            render_and_vet(*system, &stand_in, &rendered_spec, &base, &mut warnings),
            find_node(config, reached, &spec)
        );
        let (vetted, _) = rendered?;
        let effective = host.kubelet.effective(&vetted.files);
        if let Some(applied) = start.joined().and_then(|state| state.applied()) {
            drain::refuse_if_it_needs_a_reset(
                (&applied.spec, &host.kubelet.effective(&applied.files)),
                (&spec, &effective),
            )?;
        }
        let facts = Facts {
            control_plane: control_plane_facts(root, start, reached).await,
            probes: system.probes(&effective),
            base_is_assumed: known_base.is_none(),
            socket_is_guessed: config.join.registration.cri_socket.is_none()
                && start.joined().is_none()
                && host.kubelet.unit_flag(flag::RUNTIME_ENDPOINT).is_none(),
            // A kubelet that keeps restarting holds them now and then, so it need not have a process.
            kubelet_holds_ports: host.kubelet.is_active()
                && (start.membership.state().is_some() || root.has(paths::KUBECONFIG)),
            endpoint: reached
                .map(|it| Endpoint::of_url(&it.access.server))
                .or(config.join.discovery.endpoint.clone()),
            discovery_ip: config
                .join
                .discovery
                .endpoint
                .as_ref()
                .and_then(Endpoint::ip),
            proxy: ProxySettings::of_this_process(),
            server: reached.map(|it| it.server.clone()),
            target_version: reached.and_then(|it| it.settings.version()),
            foreign_ca: foreign_ca(root, start, reached)?,
            node: node?,
            effective,
            host,
            spec,
            runtime,
            name_resolves,
        };
        let surprises = surprises(&facts, &base, &vetted);
        Ok(Self {
            facts,
            base,
            surprises,
            refusal: vetted
                .refusal
                .filter(|_| known_base.is_some() || !vetted.refuses_cgroup_v1),
            connection,
            warnings,
        })
    }
}

fn credential(root: &Root, start: &Start) -> Result<Credential> {
    let mut credential = Credential::load(root, start.joined())?.unexpired()?;
    if let Some(endpoint) = &start.moves_to {
        credential.access = credential.access.at(&endpoint.url())?;
    } else if let Some(state) = start.membership.state().filter(|state| !state.is_joined()) {
        // The API server that an unfinished control plane's kubelet is pointed at does not run yet.
        credential.access = credential.access.at(&state.cluster.server)?;
    }
    Ok(credential)
}

fn known_base(start: &Start, reached: Option<&Connection>) -> Option<Base> {
    let own = start.joined().map(|state| state.base.clone());
    own.or_else(|| reached.map(|it| render::base(&it.settings, &it.server.version)))
}

fn with_version(host: &Host, version: Version) -> Host {
    let mut host = host.clone();
    host.kubelet.version = Ok(version);
    host
}

/// The kubelet usually has the cluster's version. Then its verdict is there by the time that it
/// has told its version, and is remembered.
async fn ask_the_kubelet_early(
    start: &Start,
    system: &impl System,
    host: &Host,
    spec: &NodeSpec,
    connection: &Connection,
) {
    let host = with_version(host, connection.server.version.clone());
    if let Some(base) = known_base(start, Some(connection)) {
        drop(render_and_vet(system, &host, spec, &base, &mut Warnings::default()).await);
    }
}

async fn find_node(
    config: &Config,
    reached: Option<&Connection>,
    spec: &NodeSpec,
) -> Result<Option<Node>> {
    let Some(connection) = reached else {
        return Ok(None);
    };
    let find = async || match nodes::find(&connection.api, &spec.name).await {
        // The certificate is that of an unfinished join under another name, and will be replaced.
        Err(error) if error.status == Some(403) && connection.is_node => Ok(None),
        found => found,
    };
    retry(
        "looking for the Node",
        config.join.timeout(Timeout::ApiCall),
        find,
    )
    .await
}

async fn control_plane_facts(
    root: &Root,
    start: &Start,
    reached: Option<&Connection>,
) -> Option<ControlPlaneFacts> {
    let join = &start.config.join;
    let (Some(given), None) = (&join.control_plane, start.joined()) else {
        return None;
    };
    Some(ControlPlaneFacts {
        kubeadm: kubeadm::version().await,
        has_shared_endpoint: reached.map(|it| it.settings.control_plane_endpoint().is_some()),
        can_get_certificates: given.certificate_key.is_some()
            || root.has(join.ca_cert_path().with_file_name("sa.key")),
    })
}

/// The path of the CA file, if it holds no CA that this cluster has or had.
fn foreign_ca(
    root: &Root,
    start: &Start,
    reached: Option<&Connection>,
) -> Result<Option<std::path::PathBuf>> {
    let path = start.config.join.ca_cert_path();
    let (Some(text), Some(connection)) = (root.read(&path)?, reached) else {
        return Ok(None);
    };
    let earlier = start
        .joined()
        .map(|state| state.cluster.ca_pins.as_slice())
        .unwrap_or_default();
    let is_own = CaBundle::parse(&text)
        .is_ok_and(|ca| ca.matches_any(&connection.ca.pins) || ca.matches_any(earlier));
    Ok(if is_own { None } else { Some(path) })
}

fn surprises(facts: &Facts, base: &Base, vetted: &Vetted) -> Vec<Finding> {
    let left_out = vetted
        .remedies
        .iter()
        .map(|remedy| settings::left_out(remedy));
    let others = settings::surprises(&facts.spec, base, &vetted.files, &facts.host.kubelet);
    left_out.chain(others).map(Finding::from).collect()
}
