//! A control plane's share of a join. kubeadm makes the certificates, static pods and etcd member.

use std::time::Duration;

use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};

use crate::bootstrap::credential::Credential;
use crate::cluster::kubeconfig::{Access, Trust};
use crate::cluster::pki::CaBundle;
use crate::cluster::{Api, retry};
use crate::config::{Config, DiscoveryFile, Timeout};
use crate::error::{Error, Kind, Result};
use crate::host::kubeadm;
use crate::model::endpoint::Endpoint;
use crate::model::kubeadm::ControlPlaneJoin;
use crate::model::paths::{self, manifest};
use crate::model::secret::{NEW_TOKEN_FIX, Token};
use crate::model::spec::NodeSpec;
use crate::{disk, yaml};

/// kubeadm's checks that nodereg has made in its own way, or that would trip over an unfinished join.
const CHECKED_ALREADY: [&str; 7] = [
    "CRI",
    "FileAvailable--etc-kubernetes-bootstrap-kubelet.conf",
    "FileAvailable--etc-kubernetes-kubelet.conf",
    "KubeletVersion",
    "Port-10250",
    "Swap",
    "SystemVerification",
];
const PREPARE: &str = "control-plane-prepare";
const PREPARE_STEPS: [&str; 4] = ["download-certs", "certs", "kubeconfig", "control-plane"];
const START_UP: Duration = Duration::from_secs(10);
const ENDPOINT_ANNOTATION: &str = "kubeadm.kubernetes.io/kube-apiserver.advertise-address.endpoint";

pub struct Delegate {
    pub config: Config,
    pub spec: NodeSpec,
    pub kubeadm: ControlPlaneJoin,
}

/// Whether kubeadm has written all that comes before the kubelet starts.
fn is_prepared() -> bool {
    let manifests = [
        "kube-apiserver",
        "kube-controller-manager",
        "kube-scheduler",
    ];
    disk::exists(paths::ADMIN_KUBECONFIG)
        && manifests.iter().all(|name| disk::exists(manifest(name)))
}

impl Delegate {
    /// Checks the ports, size and certificates of a control plane, and pulls its images.
    pub async fn preflight(&self) -> Result<()> {
        if self.config.join.skips("preflight") || disk::exists(paths::ADMIN_KUBECONFIG) {
            return Ok(());
        }
        tracing::info!("running kubeadm's checks for a control plane, and pulling its images");
        let checked = self.run_phase(&["preflight"]).await;
        checked.map_err(|error| error.of_kind(Kind::Check))
    }

    pub async fn prepare(&self) -> Result<()> {
        let steps = self.prepare_steps();
        if !is_prepared() && !steps.is_empty() {
            tracing::info!("kubeadm is writing the certificates and static pods");
            for step in steps {
                let prepared = self.run_phase(&[PREPARE, step]).await;
                let fix = "a certificate key lasts two hours; \
                    `kubeadm init phase upload-certs --upload-certs` gives a new one";
                prepared.map_err(|error| error.fix(fix))?;
            }
        }
        Ok(())
    }

    /// The kubelet.conf that leads to this host's API server, where kubeadm would write one.
    pub fn local_kubelet_conf(&self, credential: &Credential) -> Result<Option<String>> {
        // One that holds a secret is someone else's.
        if !self.kubeadm.kubelet_uses_local_server
            || !disk::exists(manifest("kube-apiserver"))
            || credential.access.embeds_a_secret()
        {
            return Ok(None);
        }
        let ca = credential.access.require_ca()?;
        credential.kubelet_conf(&local_server()?, ca).map(Some)
    }

    /// `kubeadm join phase` takes no `--skip-phases`, so the steps that remain are run one by one.
    fn prepare_steps(&self) -> Vec<&'static str> {
        let join = &self.config.join;
        let is_wanted =
            |step: &&str| !join.skips(PREPARE) && !join.skips(&format!("{PREPARE}/{step}"));
        let steps: Vec<_> = PREPARE_STEPS.into_iter().filter(is_wanted).collect();
        if steps == PREPARE_STEPS {
            vec!["all"]
        } else {
            steps
        }
    }

    async fn run_phase(&self, phase: &[&str]) -> Result<()> {
        let document = self.document(self.given_discovery()?);
        kubeadm::run(&[&["join", "phase"], phase].concat(), Some(&document)).await
    }

    /// Needs a running kubelet, and no token: admin.conf leads to the cluster.
    pub async fn join_etcd(&self) -> Result<()> {
        tracing::info!("kubeadm is adding the etcd member");
        // If the manifest exists, an earlier attempt added a member that would fail the check.
        let resumed = disk::exists(manifest("etcd")).then_some("check-etcd");
        let given = self.config.join.skipped_phases.clone().unwrap_or_default();
        let skipped = Vec::from_iter(self.kubeadm.phases_to_skip(&given.0).chain(resumed));
        let skip = format!("--skip-phases={}", skipped.join(","));
        let document = self.document(json!({"file": {"kubeConfigPath": paths::ADMIN_KUBECONFIG}}));
        let joined = kubeadm::run(&["join", &skip], Some(&document)).await;
        joined.map_err(|error| error.fix("run this again to resume"))
    }

    /// The local API server is ready only once it reaches its etcd member.
    pub async fn wait_healthy(&self, credential: Credential) -> Result<()> {
        if self.config.join.skips("wait-control-plane") || !disk::exists(manifest("kube-apiserver"))
        {
            return Ok(());
        }
        let api = Api::new(&credential.access.at(&local_server()?)?)?;
        let limit = self.config.join.timeout(Timeout::ControlPlaneHealth);
        let ready = async || {
            let fix = "it may still be starting; see `crictl ps -a`";
            let answer = api.fetch("/readyz").await;
            answer.map(drop).map_err(|error| error.fix(fix).transient())
        };
        tracing::info!("waiting for this host's API server");
        // It is expected to be down at first, so the first attempts are not reported.
        let start = tokio::time::Instant::now();
        while start.elapsed() < START_UP.min(limit) {
            if ready().await.is_ok() {
                return Ok(());
            }
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
        retry("waiting for this host's API server", limit, ready).await
    }

    fn given_discovery(&self) -> Result<Value> {
        let discovery = &self.config.join.discovery;
        let token = self.config.token()?;
        let text = |token: &Token| token.bearer().expose_secret().to_owned();
        let tls_token = discovery.tls_bootstrap_token.as_ref();
        let tls_token = tls_token.or(token.as_ref()).map(text);
        let by_file =
            |path: &str| json!({"file": {"kubeConfigPath": path}, "tlsBootstrapToken": tls_token});
        let needs_token = || Error::config("kubeadm needs the token").fix(NEW_TOKEN_FIX);
        Ok(match &discovery.file {
            Some(DiscoveryFile::Path(path)) => by_file(&path.to_string_lossy()),
            Some(DiscoveryFile::Url(url)) => by_file(&url.to_string()),
            Some(DiscoveryFile::Remembered {
                server, ca, pins, ..
            }) => {
                let pins = match ca {
                    Some(ca) => CaBundle::parse(ca)?.pins,
                    None => pins.clone(),
                };
                let token = tls_token.ok_or_else(needs_token)?;
                let endpoint = Endpoint::of_url(&Access::anonymous(server, Trust::System)?.server);
                json!({
                    "tlsBootstrapToken": token,
                    "bootstrapToken": {"apiServerEndpoint": endpoint, "token": token, "caCertHashes": pins},
                })
            }
            None => json!({
                "tlsBootstrapToken": tls_token,
                "bootstrapToken": {
                    "apiServerEndpoint": discovery.endpoint,
                    "token": text(&token.ok_or_else(needs_token)?),
                    "caCertHashes": discovery.pins,
                    "unsafeSkipCAVerification": discovery.skip_ca_verification,
                },
            }),
        })
    }

    fn document(&self, discovery: Value) -> SecretString {
        let join = &self.config.join;
        let given = join.registration.ignored_checks.iter().map(String::as_str);
        let mut ignored: Vec<&str> = given.chain(CHECKED_ALREADY).collect();
        if ignored.iter().any(|name| name.eq_ignore_ascii_case("all")) {
            ignored = vec!["all"];
        }
        let control_plane = join.control_plane.as_ref();
        let key = control_plane.and_then(|it| it.certificate_key.as_ref());
        let mut document = join.to_document();
        json_patch::merge(&mut document, &json!({"discovery": null}));
        let own = json!({
            "apiVersion": self.kubeadm.api_version,
            "discovery": discovery,
            "controlPlane": {"certificateKey": key.map(ExposeSecret::expose_secret)},
            "nodeRegistration": {
                "name": self.spec.name,
                "criSocket": self.spec.cri_socket,
                "ignorePreflightErrors": ignored,
                "kubeletExtraArgs": null,
                "taints": [],
            },
        });
        json_patch::merge(&mut document, &own);
        if self.kubeadm.api_version.ends_with("v1beta3") {
            let too_new = json!({"timeouts": null, "nodeRegistration": {"imagePullSerial": null}});
            json_patch::merge(&mut document, &too_new);
        }
        yaml::to_string(&document).into()
    }
}

/// Where this host's API server listens, as kubeadm decided it.
fn local_server() -> Result<String> {
    let path = manifest("kube-apiserver");
    let pod =
        yaml::to_json(&disk::read(&path)?.unwrap_or_default()).map_err(|error| error.at(&path))?;
    let problem = format!("{path} lacks the annotation {ENDPOINT_ANNOTATION}");
    let endpoint = pod["metadata"]["annotations"][ENDPOINT_ANNOTATION].as_str();
    let endpoint = endpoint.ok_or_else(|| Error::other(problem))?;
    Ok(format!("https://{endpoint}"))
}
