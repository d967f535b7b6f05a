//! Gathers all that a join must know, changing nothing. Host and cluster are asked at the same time.

use std::time::Duration;

use super::link::Link;
use super::wanted::{self, Wanted};
use crate::bootstrap::credential::Credential;
use crate::cluster::pki::CaBundle;
use crate::cluster::proxy::ProxySettings;
use crate::cluster::settings::Settings;
use crate::cluster::{nodes, retry};
use crate::config::{Config, Timeout};
use crate::disk;
use crate::error::{Error, Result, Warnings};
use crate::host::cri::{self, Failure, Runtime};
use crate::host::probes::{self, Probes};
use crate::host::state::State;
use crate::host::{Host, kubeadm, kubelet};
use crate::model::endpoint::Endpoint;
use crate::model::spec::{Base, NodeSpec};
use crate::model::version::Version;
use crate::model::{flag, paths};
use crate::preflight::{self, ControlPlaneFacts, Facts, Finding};
use crate::render::{self, Unresolved};

/// How long the host's findings wait for the cluster's, when the cluster does not answer.
const FIRST_ANSWER: Duration = Duration::from_secs(3);

pub struct Survey {
    pub facts: Facts,
    pub base: Base,
    pub wanted: Wanted,
    pub link: Result<Link>,
    pub warnings: Warnings,
}

/// What can be learnt without the cluster.
#[derive(Clone)]
struct Local {
    host: Host,
    spec: NodeSpec,
    runtime: Result<Runtime, Failure>,
    flag_errors: Vec<String>,
    name_resolves: bool,
    warnings: Warnings,
}

impl Survey {
    /// Waits up to `patience` for the cluster, but only while the host itself is fit to join.
    /// `host` is observed here unless the caller has done that.
    pub async fn take(
        config: &Config,
        state: Option<&State>,
        host: Option<Host>,
        patience: Duration,
    ) -> Result<Self> {
        let mut credential = Credential::load_unexpired();
        // The API server that an unfinished control plane's kubelet is pointed at does not run yet.
        if let (Ok(credential), Some(state)) =
            (&mut credential, state.filter(|state| !state.joined))
        {
            credential.access.server = state
                .cluster
                .server
                .parse()
                .unwrap_or_else(|_| credential.access.server.clone());
        }
        let mut opening = Box::pin(retry("discovery", patience, async || {
            Link::open(config, &credential).await
        }));
        let first_answer =
            async { Ok(tokio::time::timeout(FIRST_ANSWER, &mut opening).await.ok()) };
        let (local, link) = tokio::try_join!(Local::observe(config, state, host), first_answer)?;
        let link = match link {
            Some(link) => link,
            None => {
                let unanswered = Error::cluster("discovery has not succeeded so far").transient();
                let early = Self::assemble(config, state, local.clone(), Err(unanswered)).await?;
                if !patience.is_zero() && early.findings(config).iter().any(Finding::blocks) {
                    return Ok(early);
                }
                opening.await
            }
        };
        Self::assemble(config, state, local, link).await
    }

    pub fn findings(&self, config: &Config) -> Vec<Finding> {
        let mut findings = preflight::run(&self.facts);
        preflight::ignore(&mut findings, &config.join.registration.ignored_checks);
        findings
    }

    async fn assemble(
        config: &Config,
        state: Option<&State>,
        local: Local,
        link: Result<Link>,
    ) -> Result<Self> {
        let Local {
            host,
            spec,
            runtime,
            flag_errors,
            name_resolves,
            mut warnings,
        } = local;
        let reached = link.as_ref().ok();
        let stand_in = with_some_version(&host, reached);
        let own_base = state
            .filter(|state| state.joined)
            .map(|state| state.base.clone());
        let known_base = own_base
            .or_else(|| reached.map(|link| render::base(&link.settings, &link.server.version)));
        let base = known_base.clone().unwrap_or(render::base(
            &Settings::default(),
            stand_in.kubelet.version()?,
        ));
        let render = if known_base.is_some() {
            Wanted::new
        } else {
            Wanted::assuming
        };
        let wanted =
            render(spec.clone(), &base, &stand_in, &mut warnings)?.admissible(&host, state)?;

        let node = match reached {
            Some(link) => {
                let find = async || match link.api.find(&nodes::path(&spec.name)).await {
                    // The certificate of an unfinished join under another name; a new one will be requested.
                    Err(error) if error.status == Some(403) && link.is_node => Ok(None),
                    found => found,
                };
                retry(
                    "looking for the Node",
                    config.join.timeout(Timeout::ApiCall),
                    find,
                )
                .await?
            }
            None => None,
        };
        let ca_path = config.join.ca_cert_path();
        let is_foreign = |text: &String| {
            reached.is_some_and(|link| {
                !CaBundle::parse(text).is_ok_and(|ca| ca.matches_any(&link.ca.pins))
            })
        };
        let control_plane = match &config.join.control_plane {
            Some(given) if !state.is_some_and(|state| state.joined) => Some(ControlPlaneFacts {
                kubeadm: kubeadm::version().await,
                has_shared_endpoint: reached.map(|link| {
                    link.settings.cluster["controlPlaneEndpoint"]
                        .as_str()
                        .is_some_and(|text| !text.is_empty())
                }),
                can_get_certificates: given.certificate_key.is_some()
                    || disk::exists(ca_path.with_file_name("sa.key")),
            }),
            _ => None,
        };
        let facts = Facts {
            control_plane,
            probes: Probes::gather(&wanted.effective),
            effective: wanted.effective.clone(),
            base_is_assumed: known_base.is_none(),
            socket_is_guessed: config.join.registration.cri_socket.is_none()
                && state.and_then(State::spec).is_none()
                && host.kubelet.unit_flag(flag::RUNTIME_ENDPOINT).is_none(),
            // Not only while it has a process: one that keeps restarting holds them now and then.
            kubelet_holds_ports: host.kubelet.is_active()
                && (state.is_some() || disk::exists(paths::KUBECONFIG)),
            endpoint: reached
                .map(|link| Endpoint::of_url(&link.access.server))
                .or(config.join.discovery.endpoint.clone()),
            proxy: ProxySettings::of_this_process(),
            server: reached.map(|link| link.server.clone()),
            foreign_ca: disk::read(&ca_path)?.filter(is_foreign).map(|_| ca_path),
            host,
            spec,
            runtime,
            flag_errors,
            name_resolves,
            node,
        };
        Ok(Self {
            facts,
            base,
            wanted,
            link,
            warnings,
        })
    }
}

/// A missing kubelet is one finding among others, so the rest are made as if the cluster's were installed.
fn with_some_version(host: &Host, link: Option<&Link>) -> Host {
    let fallback = link.map_or_else(Version::newest, |link| link.server.version.clone());
    let mut host = host.clone();
    host.kubelet.version = host.kubelet.version.or(Ok(fallback));
    host
}

impl Local {
    /// Each run of the kubelet takes longer than all the rest, so nothing waits for its version.
    async fn observe(
        config: &Config,
        state: Option<&State>,
        observed: Option<Host>,
    ) -> Result<Self> {
        let known_version = observed.as_ref().map(|host| host.kubelet.version.clone());
        let mut host = match observed {
            Some(host) => host,
            None => Host::observe(Some(Version::newest())).await,
        };
        let mut warnings = Warnings::default();
        let mut spec = wanted::spec(
            config,
            &host,
            state.and_then(State::spec),
            Unresolved::Fail,
            &mut warnings,
        )?;
        if let Some(state) = state.filter(|state| state.joined) {
            spec = spec.with_profile(state.profile.profile);
        }
        let version = async {
            match known_version {
                Some(version) => version,
                None => kubelet::version_of(&host.kubelet.binary).await,
            }
        };
        let tried = wanted::flags_to_try(&host, &spec);
        let (version, mut flag_errors, runtime, name_resolves) = tokio::join!(
            version,
            host.kubelet.flag_errors(&tried),
            cri::probe(&spec.cri_socket),
            probes::resolves(&spec.name)
        );
        host.kubelet.version = version;
        // An older kubelet is also given the flags that a later one dropped.
        let to_try = wanted::flags_to_try(&host, &spec);
        if to_try != tried {
            flag_errors = host.kubelet.flag_errors(&to_try).await;
        }
        Ok(Self {
            host,
            spec,
            runtime,
            flag_errors,
            name_resolves,
            warnings,
        })
    }
}
