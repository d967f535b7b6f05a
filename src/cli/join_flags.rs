//! The flags of `kubeadm join`, as the topmost layer of the configuration.
//!
//! Secrets are taken as plain strings and parsed here, because clap repeats a value that it refuses.

use std::net::IpAddr;
use std::str::FromStr;

use clap::{ArgAction, Args};

use crate::config::{self, Agent, Config, ControlPlane, Discovery, Join, Registration};
use crate::error::{Error, Result};
use crate::model::endpoint::{CriSocket, Endpoint};
use crate::model::flag;
use crate::model::gates::Gates;
use crate::model::name::NodeName;
use crate::model::secret::{CaPin, Token};

#[derive(Args)]
pub struct JoinFlags {
    /// The API server, as host:port
    #[arg(value_name = "ENDPOINT")]
    endpoint: Option<String>,

    /// The bootstrap token, for both discovery and the certificate request
    #[arg(long)]
    token: Option<String>,
    /// A file that holds the token, which keeps it off the command line
    #[arg(long, value_name = "FILE", conflicts_with = "token")]
    token_file: Option<String>,
    /// The token that verifies the cluster
    #[arg(long, value_name = "TOKEN")]
    discovery_token: Option<String>,
    /// The token that requests the node's certificate
    #[arg(long, value_name = "TOKEN")]
    tls_bootstrap_token: Option<String>,
    /// The hash of the cluster's CA, as sha256:HEX; may be repeated
    #[arg(long, value_name = "HASH", value_delimiter = ',')]
    discovery_token_ca_cert_hash: Vec<String>,
    /// Join without a CA hash; anyone who has the token can then pose as the cluster
    #[arg(long, action = ArgAction::Set, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    #[arg(value_parser = boolean, value_name = "BOOL")]
    discovery_token_unsafe_skip_ca_verification: Option<bool>,
    /// A kubeconfig that names the cluster: a path or an https URL
    #[arg(long, value_name = "FILE", conflicts_with_all = ["discovery_token", "discovery_token_ca_cert_hash"])]
    discovery_file: Option<String>,

    /// The node's name [default: the host name]
    #[arg(long, value_name = "NAME")]
    node_name: Option<String>,
    /// The container runtime's socket [default: the one that is listening]
    #[arg(long, value_name = "SOCKET")]
    cri_socket: Option<String>,
    /// A directory of kubeadm patches
    #[arg(long, value_name = "DIRECTORY")]
    patches: Option<String>,
    /// Feature gates for the kubelet, as Name=true,Other=false
    #[arg(long, value_name = "GATES")]
    feature_gates: Vec<String>,
    /// Checks whose errors become warnings, or `all`
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    ignore_preflight_errors: Vec<String>,
    /// For join: phases of `kubeadm join` to skip, other than `kubelet-start`
    #[arg(long, value_name = "PHASES", value_delimiter = ',')]
    skip_phases: Option<Vec<String>>,
    /// For join: print what would change, and change nothing
    #[arg(long, action = ArgAction::Set, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    #[arg(value_parser = boolean, value_name = "BOOL")]
    dry_run: Option<bool>,

    /// Join as a control plane
    #[arg(long, action = ArgAction::Set, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    #[arg(value_parser = boolean, value_name = "BOOL")]
    control_plane: Option<bool>,
    /// The key that `kubeadm init phase upload-certs --upload-certs` printed
    #[arg(long, value_name = "KEY")]
    certificate_key: Option<String>,
    /// The address that this control plane's API server advertises
    #[arg(long, value_name = "IP")]
    apiserver_advertise_address: Option<IpAddr>,
    /// The port of this control plane's API server
    #[arg(long, value_name = "PORT")]
    apiserver_bind_port: Option<u16>,
}

fn boolean(text: &str) -> Result<bool, &'static str> {
    flag::parse_bool(text).ok_or("use true or false")
}

/// An empty value counts as absent, as in kubeadm: scripts pass unset variables.
fn parsed<T>(
    flag: &str,
    text: Option<&String>,
    parse: impl FnOnce(&str) -> Result<T>,
) -> Result<Option<T>> {
    let text = text.map(|text| text.trim()).filter(|text| !text.is_empty());
    text.map(parse).transpose().map_err(|error| error.at(flag))
}

pub fn gates(lists: &[String]) -> Result<Gates> {
    Gates::parse(&lists.join(",")).map_err(|error| error.at("--feature-gates"))
}

impl JoinFlags {
    pub fn to_config(&self) -> Result<Config> {
        let absolute = |path: &str| std::path::absolute(path).map_err(Error::config);
        let gates = gates(&self.feature_gates)?;
        let phases = |phases: &Vec<String>| {
            config::SkippedPhases::parse(phases).map_err(|error| error.at("--skip-phases"))
        };
        let key = self.certificate_key.as_ref();
        let control_plane = ControlPlane {
            advertise_address: self.apiserver_advertise_address,
            bind_port: self.apiserver_bind_port,
            certificate_key: parsed("--certificate-key", key, config::certificate_key)?,
        };
        let join = Join {
            discovery: self.discovery()?,
            registration: Registration {
                name: parsed("--node-name", self.node_name.as_ref(), NodeName::from_str)?,
                cri_socket: parsed(
                    "--cri-socket",
                    self.cri_socket.as_ref(),
                    CriSocket::from_str,
                )?,
                args: Vec::from_iter(gates.to_flag()),
                ignored_checks: self.ignore_preflight_errors.clone(),
                ..Registration::default()
            },
            control_plane: (self.control_plane == Some(true)).then(ControlPlane::default),
            control_plane_flags: control_plane,
            skipped_phases: self.skip_phases.as_ref().map(phases).transpose()?,
            patches: parsed("--patches", self.patches.as_ref(), absolute)?,
            dry_run: self.dry_run,
            forced_worker: self.control_plane == Some(false),
            ..Join::default()
        };
        let agent = Agent {
            token_file: parsed("--token-file", self.token_file.as_ref(), absolute)?,
            ..Agent::default()
        };
        Ok(Config::new(join, agent))
    }

    fn discovery(&self) -> Result<Discovery> {
        let token =
            |flag: &str, text: &Option<String>| parsed(flag, text.as_ref(), Token::from_str);
        let pin = |text| parsed("--discovery-token-ca-cert-hash", text, CaPin::from_str);
        let hashes = self.discovery_token_ca_cert_hash.iter();
        let pins = hashes.filter_map(|text| pin(Some(text)).transpose());
        let both = token("--token", &self.token)?;
        let file = self.discovery_file.as_ref();
        let file = parsed("--discovery-file", file, config::discovery_file)?;
        if self.endpoint.as_deref() == Some("phase") {
            return Err(Error::config("nodereg has no separate phases")
                .fix("run `nodereg join`: it does only what is missing"));
        }
        let mut endpoint = parsed("the endpoint", self.endpoint.as_ref(), Endpoint::from_str)?;
        if file.is_some() && endpoint.take().is_some() {
            tracing::warn!("the endpoint is not used: the discovery file names the server");
        }
        Ok(Discovery {
            endpoint,
            file,
            token: token("--discovery-token", &self.discovery_token)?.or(both.clone()),
            tls_bootstrap_token: token("--tls-bootstrap-token", &self.tls_bootstrap_token)?
                .or(both),
            pins: pins.collect::<Result<_>>()?,
            skip_ca_verification: self.discovery_token_unsafe_skip_ca_verification,
        })
    }
}
