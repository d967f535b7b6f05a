//! Writes a configuration back as the documents that it is read from, without its secrets.

use std::time::Duration;

use serde_json::{Value, json};

use super::documents::Documents;
use super::field::Quoting;
use super::{Agent, Config, DiscoveryFile, Join, agent, join};
use crate::error::Warnings;
use crate::model::envfile;
use crate::model::flag::Flag;
use crate::yaml;

const HEADER: &str = "\
# What `nodereg join` was given, without secrets. Edit it freely, then run `nodereg apply`.
# It wins over config.yaml and over files that sort before it. `nodereg reset` removes it.
";

impl Config {
    /// Reads back what `to_text` wrote.
    pub fn from_saved_text(text: &str) -> Option<Self> {
        let documents = Documents::parse(text, "", Quoting::AsKubeadm, &mut Warnings::default());
        documents.ok().map(Self::from)
    }

    pub fn to_saved_text(&self) -> String {
        self.to_text(HEADER)
    }

    /// `header` is a YAML comment.
    pub fn to_text(&self, header: &str) -> String {
        self.to_text_with(header, Quoting::AsKubeadm)
    }

    pub(super) fn to_text_with(&self, header: &str, quoting: Quoting) -> String {
        let mut documents = vec![yaml::to_string(&self.join.to_document_with(quoting))];
        if self.agent != Agent::default() {
            documents.push(yaml::to_string(&self.agent.to_document()));
        }
        format!("{header}{}", documents.join("---\n"))
    }
}

impl Join {
    /// A v1beta4 document without secrets, and without what is meant for one run only.
    pub fn to_document(&self) -> Value {
        self.to_document_with(Quoting::AsKubeadm)
    }

    fn to_document_with(&self, quoting: Quoting) -> Value {
        let discovery = &self.discovery;
        let registration = &self.registration;
        let written = |flag: &Flag| match quoting {
            Quoting::AsKubeadm => Flag::new(&flag.name, envfile::quote_word(&flag.value)),
            Quoting::Literal => flag.clone(),
        };
        let args: Vec<Flag> = registration.args.iter().map(written).collect();
        let file = discovery.file.as_ref().and_then(|file| match file {
            DiscoveryFile::Path(path) | DiscoveryFile::Remembered { path, .. } => {
                Some(path.display().to_string())
            }
            // A password or a signed query is a secret.
            DiscoveryFile::Url(url) => {
                Some(url.to_string()).filter(|url| !url.contains(['@', '?']))
            }
        });
        let timeouts = self.timeouts.iter();
        let timeouts = timeouts.map(|(which, duration)| (which.field(), go_duration(*duration)));
        let mut document = pruned(json!({
            "apiVersion": format!("{}/v1beta4", join::GROUP),
            "kind": join::KIND,
            "caCertPath": self.ca_cert_path.as_ref().map(|path| path.to_string_lossy()),
            "discovery": {
                "bootstrapToken": {
                    "apiServerEndpoint": discovery.endpoint,
                    "caCertHashes": non_empty(&discovery.pins),
                    "unsafeSkipCAVerification": discovery.skip_ca_verification,
                },
                "file": {"kubeConfigPath": file},
            },
            "nodeRegistration": {
                "name": registration.name,
                "criSocket": registration.cri_socket,
                "taints": registration.taints.as_ref().map(|taints| Vec::from_iter(taints.iter().map(|taint| taint.to_api()))),
                "kubeletExtraArgs": non_empty(&args),
                "imagePullPolicy": registration.image_pull_policy,
                "imagePullSerial": registration.image_pull_serial,
            },
            "patches": {"directory": self.patches.as_ref().map(|path| path.to_string_lossy())},
            "timeouts": timeouts.collect::<Value>(),
        }));
        if let Some(control_plane) = &self.control_plane {
            let endpoint = json!({"advertiseAddress": control_plane.advertise_address, "bindPort": control_plane.bind_port});
            document["controlPlane"] = pruned(json!({"localAPIEndpoint": endpoint}));
        }
        document
    }
}

impl Agent {
    pub fn to_document(&self) -> Value {
        let node_ip = self.node_ip.as_ref().map(|rule| {
            let subnets: Vec<String> = rule.subnets.iter().map(ToString::to_string).collect();
            json!({"interface": rule.interface, "subnets": non_empty(&subnets)})
        });
        let mut document = pruned(json!({
            "apiVersion": agent::API_VERSION,
            "kind": agent::KIND,
            "labels": self.labels,
            "annotations": self.annotations,
            "nodeIP": node_ip,
            "latencyProfile": self.latency_profile,
            "reservations": self.reservations,
            "restart": {"policy": self.restart_policy, "spread": self.restart_spread.map(go_duration), "canary": self.restart_canary},
            "drift": self.drift,
            "tokenFile": self.token_file.as_ref().map(|path| path.to_string_lossy()),
            "metricsAddress": self.metrics_address,
        }));
        if !self.kubelet.is_empty() {
            document["kubelet"] = self.kubelet.clone().into();
        }
        document
    }
}

fn go_duration(duration: Duration) -> String {
    format!("{}s", duration.as_secs_f64())
}

fn non_empty<T>(items: &[T]) -> Option<&[T]> {
    (!items.is_empty()).then_some(items)
}

/// Removes nulls and empty mappings. Empty lists stay: `taints: []` has a meaning.
fn pruned(value: Value) -> Value {
    let Value::Object(map) = value else {
        return value;
    };
    let is_blank =
        |value: &Value| value.is_null() || value.as_object().is_some_and(|map| map.is_empty());
    map.into_iter()
        .map(|(key, value)| (key, pruned(value)))
        .filter(|(_, value)| !is_blank(value))
        .collect()
}
