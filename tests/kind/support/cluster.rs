//! Kind clusters and their bootstrap tokens.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::{env, fmt};

use serde_json::Value;

use super::container::Container;
use super::{Host, eventually, lab};

/// What a join needs. It displays as the arguments of `kubeadm join`.
#[derive(Clone)]
pub struct Token {
    pub endpoint: String,
    pub id: String,
    pub secret: String,
    pub pin: String,
}

impl Token {
    pub fn value(&self) -> String {
        format!("{}.{}", self.id, self.secret)
    }

    /// The `discovery` field of a JoinConfiguration.
    pub fn discovery(&self) -> String {
        self.discovery_with(&format!("token: {}", self.value()))
    }

    pub fn discovery_without_token(&self) -> String {
        self.discovery_with("")
    }

    fn discovery_with(&self, more: &str) -> String {
        let Self { endpoint, pin, .. } = self;
        format!(
            "discovery: {{bootstrapToken: {{apiServerEndpoint: '{endpoint}', caCertHashes: ['{pin}'], {more}}}}}"
        )
    }

    fn create(control_plane: &Container, options: &str) -> Self {
        Self::printed_by(
            control_plane,
            &format!("kubeadm token create --ttl 2h {options} --print-join-command"),
        )
    }

    fn printed_by(control_plane: &Container, command: &str) -> Self {
        let line = control_plane.sh(command);
        let words: Vec<_> = line.split_whitespace().collect();
        let [
            _,
            "join",
            endpoint,
            "--token",
            token,
            "--discovery-token-ca-cert-hash",
            pin,
            ..,
        ] = words[..]
        else {
            panic!("unexpected join line: {line}");
        };
        let (id, secret) = token.split_once('.').expect("a token has two parts");
        eventually("cluster-info is signed for the new token", || {
            control_plane
                .sh("kubectl -n kube-public get configmap cluster-info -o json")
                .contains(id)
        });
        Self {
            endpoint: endpoint.into(),
            id: id.into(),
            secret: secret.into(),
            pin: pin.into(),
        }
    }
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(
            f,
            "{} --token {} --discovery-token-ca-cert-hash {}",
            self.endpoint,
            self.value(),
            self.pin
        )
    }
}

/// A handle on a cluster. The cluster itself lasts until the end of the run.
#[derive(Clone)]
pub struct Cluster {
    pub control_plane: Container,
    /// Shared between tests: one that deletes a token takes [`Cluster::new_token`].
    pub token: Token,
    version: &'static str,
}

pub struct OwnCluster {
    cluster: Cluster,
    name: String,
    _turn: MutexGuard<'static, ()>,
}

impl std::ops::Deref for OwnCluster {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl Drop for OwnCluster {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            lab::run("remove", &[&format!("{}-", self.name)]);
        }
    }
}

impl Cluster {
    /// The shared cluster of the default version. A test may change only what it created there.
    pub fn shared() -> Self {
        Self::shared_at(&lab::VERSION)
    }

    /// The shared cluster of this version, started on first use.
    pub fn shared_at(version: &'static str) -> Self {
        static CLUSTERS: Mutex<BTreeMap<&str, Arc<OnceLock<Cluster>>>> =
            Mutex::new(BTreeMap::new());
        let slot = Arc::clone(CLUSTERS.lock().unwrap().entry(version).or_default());
        slot.get_or_init(|| Self::start_shared(version, version))
            .clone()
    }

    /// The cluster that virtual machines share. Its kubelet configuration is a stock kubeadm's,
    /// without what kind adds for nodes that are containers.
    pub fn for_guests() -> Self {
        static CLUSTER: OnceLock<Cluster> = OnceLock::new();
        let start = || {
            let cluster = Self::start_shared("guests", "1.34.3");
            let mut map = cluster.get("-n kube-system configmap kubelet-config");
            let text = map["data"]["kubelet"].as_str().unwrap();
            let mut config: serde_json::Map<String, Value> = serde_yaml::from_str(text).unwrap();
            for field in [
                "cgroupRoot",
                "evictionHard",
                "failSwapOn",
                "imageGCHighThresholdPercent",
            ] {
                config.remove(field);
            }
            map["data"]["kubelet"] = serde_yaml::to_string(&config).unwrap().into();
            cluster.apply(&map);
            cluster
        };
        CLUSTER.get_or_init(start).clone()
    }

    /// `suffix` tells it from the other clusters that `NODEREG_KEEP` keeps.
    fn start_shared(suffix: &str, version: &'static str) -> Self {
        match env::var("NODEREG_KEEP") {
            Ok(name) if !name.is_empty() => {
                Self::start(&format!("{name}-{suffix}").replace('.', "-"), version)
            }
            _ => Self::start(&lab::unique_name("cluster"), version),
        }
    }

    /// A cluster for one test, which may change anything in it. It lasts as long as the result.
    pub fn own(version: &'static str) -> OwnCluster {
        // Two cores carry one of these beside the shared ones, and no more.
        static TURN: Mutex<()> = Mutex::new(());
        let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        let name = lab::unique_name("cluster");
        OwnCluster {
            cluster: Self::start(&name, version),
            name,
            _turn: turn,
        }
    }

    /// Like [`Cluster::host`], with the images of a control plane.
    pub fn control_plane_host(&self) -> Host {
        let host = Host::boot(self, "control-plane", self.version);
        host.install_binary();
        host
    }

    fn start(name: &str, version: &'static str) -> Self {
        lab::run("create-cluster", &[name, version]);
        let control_plane = Container::named(format!("{name}-control-plane"));
        Self {
            token: Token::create(&control_plane, ""),
            control_plane,
            version,
        }
    }

    /// A fresh host with nodereg and the cluster's version of the kubelet. It has not joined.
    pub fn host(&self) -> Host {
        self.host_at(self.version)
    }

    /// Like [`Cluster::host`], with this version of the kubelet and kubeadm.
    pub fn host_at(&self, version: &str) -> Host {
        let host = Host::boot(self, "worker", version);
        host.install_binary();
        host
    }

    /// A fresh host without nodereg.
    pub fn blank_host(&self) -> Host {
        Host::boot(self, "worker", self.version)
    }

    /// `options` are those of `kubeadm token create`.
    pub fn new_token(&self, options: &str) -> Token {
        Token::create(&self.control_plane, options)
    }

    /// `options` are those of `nodereg token create`.
    pub fn nodereg_token(&self, options: &str) -> Token {
        Token::printed_by(
            &self.control_plane,
            &format!("nodereg token create {options}"),
        )
    }

    /// Runs kubectl as the admin. It must succeed.
    #[track_caller]
    pub fn kubectl(&self, args: &str) -> String {
        self.control_plane.sh(&format!("kubectl {args}"))
    }

    /// `kubectl get` as JSON; null if the object does not exist.
    #[track_caller]
    pub fn get(&self, args: &str) -> Value {
        match self
            .kubectl(&format!("get {args} --ignore-not-found -o json"))
            .as_str()
        {
            "" => Value::Null,
            text => serde_json::from_str(text).expect("kubectl prints JSON"),
        }
    }

    #[track_caller]
    pub fn apply(&self, object: &Value) {
        let object = object.to_string();
        self.control_plane
            .spawn_with_input("kubectl apply -f -", object.as_bytes())
            .finish()
            .succeeds();
    }
}
