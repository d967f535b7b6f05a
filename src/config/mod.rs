//! Input: configuration files, read into layers that merge in rising precedence.

mod agent;
mod args;
mod documents;
mod field;
mod folders;
mod join;
mod known_node;
pub mod kubelet_fields;
mod load;
pub mod patches;
mod phases;
mod save;
pub mod schema;
mod stray;
mod text;
mod token;

use std::collections::{BTreeMap, HashSet};
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use ipnet::IpNet;
use secrecy::SecretString;
use serde_json::{Map, Value};

use crate::model::effective::EVICTION_HARD;
use crate::model::endpoint::{CriSocket, Endpoint};
use crate::model::flag::Flag;
use crate::model::label::Labels;
use crate::model::name::NodeName;
use crate::model::paths;
use crate::model::profile::Profile;
use crate::model::reservation::Platform;
use crate::model::secret::{CaPin, Token};
use crate::model::spec::Patch;
use crate::model::taint::Taint;
pub use join::{certificate_key, discovery_file};
pub use known_node::{JoinedNode, KnownNode};
pub use load::{Input, Layer, Loaded};
pub use phases::SkippedPhases;
pub use text::{decode, read_text};

/// One file, the command line, or several of those merged.
#[derive(Clone, Debug, Default)]
pub struct Config {
    pub join: Join,
    pub agent: Agent,
    /// What `join.patches` holds. Only `Input::load` fills it.
    pub patches: Vec<Patch>,
    /// Whether `adopt` found the `evictionHard`, which then keeps the meaning that it had for the kubelet.
    pub has_adopted_thresholds: bool,
    /// The token and `tokenFile` compete: the one from the higher layer is tried first.
    token_file_first: bool,
}

/// kubeadm's `JoinConfiguration`.
#[derive(Clone, Debug, Default)]
pub struct Join {
    pub ca_cert_path: Option<PathBuf>,
    pub discovery: Discovery,
    pub registration: Registration,
    pub control_plane: Option<ControlPlane>,
    /// Flags that adjust a control plane, and that do not by themselves make the node one.
    pub control_plane_flags: ControlPlane,
    /// `--control-plane=false`, which overrules a file.
    pub forced_worker: bool,
    pub skipped_phases: Option<SkippedPhases>,
    pub patches: Option<PathBuf>,
    pub dry_run: Option<bool>,
    pub timeouts: BTreeMap<Timeout, Duration>,
}

#[derive(Clone, Debug, Default)]
pub struct Discovery {
    pub endpoint: Option<Endpoint>,
    pub token: Option<Token>,
    pub pins: Vec<CaPin>,
    pub skip_ca_verification: Option<bool>,
    pub file: Option<DiscoveryFile>,
    pub tls_bootstrap_token: Option<Token>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DiscoveryFile {
    Path(PathBuf),
    Url(http::Uri),
    /// A file that is gone or not safe to read again, and the cluster that it stood for.
    Remembered {
        path: PathBuf,
        server: String,
        ca: Option<String>,
        pins: Vec<CaPin>,
    },
}

#[derive(Clone, Debug, Default)]
pub struct Registration {
    pub name: Option<NodeName>,
    pub cri_socket: Option<CriSocket>,
    /// `None` and an empty list differ on a control plane.
    pub taints: Option<Vec<Taint>>,
    pub args: Vec<Flag>,
    pub ignored_checks: Vec<String>,
    pub image_pull_policy: Option<&'static str>,
    pub image_pull_serial: Option<bool>,
}

#[derive(Clone, Debug, Default)]
pub struct ControlPlane {
    pub advertise_address: Option<IpAddr>,
    pub bind_port: Option<u16>,
    pub certificate_key: Option<SecretString>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Timeout {
    Discovery,
    TlsBootstrap,
    KubeletHealth,
    ApiCall,
    ControlPlaneHealth,
    EtcdCall,
    UpgradeManifests,
}

impl Timeout {
    const ALL: [Self; 7] = [
        Self::Discovery,
        Self::TlsBootstrap,
        Self::KubeletHealth,
        Self::ApiCall,
        Self::ControlPlaneHealth,
        Self::EtcdCall,
        Self::UpgradeManifests,
    ];

    /// The field's name under `timeouts`, and kubeadm's default in minutes.
    const fn row(self) -> (&'static str, u64) {
        match self {
            Self::Discovery => ("discovery", 5),
            Self::TlsBootstrap => ("tlsBootstrap", 5),
            Self::KubeletHealth => ("kubeletHealthCheck", 4),
            Self::ApiCall => ("kubernetesAPICall", 1),
            Self::ControlPlaneHealth => ("controlPlaneComponentHealthCheck", 4),
            Self::EtcdCall => ("etcdAPICall", 2),
            Self::UpgradeManifests => ("upgradeManifests", 5),
        }
    }

    pub const fn field(self) -> &'static str {
        self.row().0
    }

    const fn default_duration(self) -> Duration {
        Duration::from_mins(self.row().1)
    }
}

/// nodereg's `AgentConfiguration`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Agent {
    pub labels: Labels,
    pub annotations: Labels,
    pub node_ip: Option<NodeIpRule>,
    /// A merge patch: a null removes the cluster's setting.
    pub kubelet: Map<String, Value>,
    pub latency_profile: Option<Profile>,
    pub reservations: Option<Platform>,
    pub restart_policy: Option<RestartPolicy>,
    pub restart_spread: Option<Duration>,
    pub restart_canary: Option<bool>,
    pub drift: Option<DriftPolicy>,
    pub token_file: Option<PathBuf>,
    pub metrics_address: Option<SocketAddr>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeIpRule {
    pub interface: Option<String>,
    pub subnets: Vec<IpNet>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, schemars::JsonSchema)]
pub enum RestartPolicy {
    #[default]
    Manual,
    Automatic,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, schemars::JsonSchema)]
pub enum DriftPolicy {
    #[default]
    Report,
    Repair,
}

impl Config {
    pub fn new(join: Join, agent: Agent) -> Self {
        Self {
            token_file_first: agent.token_file.is_some(),
            join,
            agent,
            patches: Vec::new(),
            has_adopted_thresholds: false,
        }
    }

    pub fn overridden_by(mut self, over: Self) -> Self {
        let over_has_token = over.join.discovery.token.is_some();
        // Like --token, a higher layer's token replaces both the discovery and the TLS bootstrap token.
        if over_has_token || over.agent.token_file.is_some() {
            self.join.discovery.tls_bootstrap_token = None;
        }
        Self {
            has_adopted_thresholds: self.has_adopted_thresholds || over.has_adopted_thresholds,
            token_file_first: over.token_file_first || (self.token_file_first && !over_has_token),
            patches: if over.join.patches.is_some() {
                over.patches
            } else {
                self.patches
            },
            join: self.join.overridden_by(over.join),
            agent: self.agent.overridden_by(over.agent),
        }
    }
}

impl Join {
    pub fn timeout(&self, which: Timeout) -> Duration {
        let given = self.timeouts.get(&which).copied();
        given.unwrap_or(which.default_duration())
    }

    pub fn skips(&self, phase: &str) -> bool {
        self.skipped_phases.iter().any(|it| it.covers(phase))
    }

    pub fn ca_cert_path(&self) -> PathBuf {
        self.ca_cert_path.clone().unwrap_or(paths::CA_CERT.into())
    }

    fn overridden_by(mut self, over: Self) -> Self {
        self.timeouts.extend(over.timeouts);
        let layers = self.control_plane.into_iter().chain(over.control_plane);
        let control_plane = layers
            .reduce(ControlPlane::overridden_by)
            .filter(|_| !over.forced_worker)
            .map(|merged| merged.overridden_by(over.control_plane_flags.clone()));
        Self {
            ca_cert_path: over.ca_cert_path.or(self.ca_cert_path),
            discovery: self.discovery.overridden_by(over.discovery),
            registration: self.registration.overridden_by(over.registration),
            control_plane,
            control_plane_flags: over.control_plane_flags,
            forced_worker: over.forced_worker,
            skipped_phases: over.skipped_phases.or(self.skipped_phases),
            patches: over.patches.or(self.patches),
            dry_run: over.dry_run.or(self.dry_run),
            timeouts: self.timeouts,
        }
    }
}

impl Discovery {
    pub fn names_a_cluster(&self) -> bool {
        self.endpoint.is_some() || self.file.is_some()
    }

    /// The two ways to find a cluster exclude each other, and so do two ways to trust it.
    fn overridden_by(self, over: Self) -> Self {
        let own_trust = over.file.is_some() || !over.pins.is_empty();
        let moved = over.skip_ca_verification == Some(true)
            && over.endpoint.is_some()
            && over.endpoint != self.endpoint;
        let trust = if own_trust || moved { &over } else { &self };
        let place = if over.names_a_cluster() { &over } else { &self };
        Self {
            endpoint: place.endpoint.clone(),
            file: place.file.clone(),
            pins: trust.pins.clone(),
            skip_ca_verification: over.skip_ca_verification.or(trust.skip_ca_verification),
            token: over.token.or(self.token),
            tls_bootstrap_token: over.tls_bootstrap_token.or(self.tls_bootstrap_token),
        }
    }
}

impl Registration {
    fn overridden_by(mut self, over: Self) -> Self {
        // Flags such as --node-labels add up, so only the same value replaces one of those.
        let slot = |flag: &Flag| {
            let value = flag.is_additive().then(|| flag.value.clone());
            (flag.name.clone(), value)
        };
        let replaced: HashSet<_> = over.args.iter().map(slot).collect();
        self.args.retain(|old| !replaced.contains(&slot(old)));
        Self {
            name: over.name.or(self.name),
            cri_socket: over.cri_socket.or(self.cri_socket),
            taints: over.taints.or(self.taints),
            args: [self.args, over.args].concat(),
            ignored_checks: [self.ignored_checks, over.ignored_checks].concat(),
            image_pull_policy: over.image_pull_policy.or(self.image_pull_policy),
            image_pull_serial: over.image_pull_serial.or(self.image_pull_serial),
        }
    }
}

impl ControlPlane {
    fn overridden_by(self, over: Self) -> Self {
        Self {
            advertise_address: over.advertise_address.or(self.advertise_address),
            bind_port: over.bind_port.or(self.bind_port),
            certificate_key: over.certificate_key.or(self.certificate_key),
        }
    }
}

impl Agent {
    pub fn sets_thresholds(&self) -> bool {
        self.kubelet.contains_key(EVICTION_HARD.field)
    }

    pub fn restart_spread(&self) -> Duration {
        self.restart_spread.unwrap_or(Duration::from_mins(5))
    }

    fn overridden_by(mut self, over: Self) -> Self {
        self.labels.extend(over.labels);
        self.annotations.extend(over.annotations);
        merge_keeping_nulls(&mut self.kubelet, over.kubelet);
        Self {
            node_ip: over.node_ip.or(self.node_ip),
            latency_profile: over.latency_profile.or(self.latency_profile),
            reservations: over.reservations.or(self.reservations),
            restart_policy: over.restart_policy.or(self.restart_policy),
            restart_spread: over.restart_spread.or(self.restart_spread),
            restart_canary: over.restart_canary.or(self.restart_canary),
            drift: over.drift.or(self.drift),
            token_file: over.token_file.or(self.token_file),
            metrics_address: over.metrics_address.or(self.metrics_address),
            ..self
        }
    }
}

fn merge_keeping_nulls(under: &mut Map<String, Value>, over: Map<String, Value>) {
    for (key, value) in over {
        match (under.get_mut(&key), value) {
            (Some(Value::Object(under)), Value::Object(over)) => merge_keeping_nulls(under, over),
            (_, value) => drop(under.insert(key, value)),
        }
    }
}

#[cfg(test)]
mod tests;
#[cfg(test)]
mod tests_of_loading;
