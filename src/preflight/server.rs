//! The check `KubeletServer`: logs, exec and metrics need the API server to reach the kubelet.

use std::net::{IpAddr, SocketAddr};

use crate::api::{Finding, Level};
use crate::model::effective::{self, Effective};

pub const CHECK: &str = "KubeletServer";

/// One set of settings, as the API server meets it.
pub struct Server<'a> {
    pub settings: &'a Effective,
    /// The node's first address, if that is known.
    pub node_address: Option<IpAddr>,
}

impl Server<'_> {
    pub fn socket(&self) -> Option<SocketAddr> {
        Some(SocketAddr::new(
            self.node_address?,
            self.settings.port(effective::PORT)?,
        ))
    }

    fn is_off(&self, setting: effective::Setting) -> bool {
        self.settings.boolean(setting) == Some(false)
    }

    fn listens_elsewhere(&self) -> bool {
        let listening = self
            .settings
            .text(effective::ADDRESS)
            .parse::<IpAddr>()
            .ok();
        listening
            .zip(self.node_address)
            .is_some_and(|(listening, node)| !listening.is_unspecified() && listening != node)
    }

    fn signs_its_own_certificate(&self) -> bool {
        self.settings.requested_certificate().is_none()
            && self.settings.text(effective::TLS_CERT_FILE).is_empty()
    }
}

/// `had_certificate` says that a CA has issued the old one, and `trusts_cluster` that the new client CA holds the cluster's.
pub fn cut_off(
    old: &Server<'_>,
    new: &Server<'_>,
    had_certificate: bool,
    trusts_cluster: bool,
) -> Option<Finding> {
    let turns_off = |setting| new.is_off(setting) && !old.is_off(setting);
    let client_ca = new.settings.client_ca_file();
    let cause = if turns_off(effective::ENABLE_SERVER) {
        "enableServer is false".to_owned()
    } else if turns_off(effective::DEBUGGING_HANDLERS) {
        "enableDebuggingHandlers is false".to_owned()
    } else if new.listens_elsewhere() && !old.listens_elsewhere() {
        format!(
            "its address {} is not the node's",
            new.settings.text(effective::ADDRESS)
        )
    } else if client_ca != old.settings.client_ca_file() && !trusts_cluster {
        format!("its clientCAFile {client_ca:?} does not hold the cluster's CA")
    } else if had_certificate && new.signs_its_own_certificate() {
        "it would sign its own certificate, which an API server that verifies kubelets refuses"
            .to_owned()
    } else {
        return None;
    };
    let problem = format!("logs and exec would fail on this kubelet: {cause}");
    Some(Finding::new(
        Level::Error,
        CHECK,
        problem,
        "undo the change, unless that is meant",
    ))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn only_a_new_way_to_lose_logs_and_exec_is_named() {
        let is_cut_off = |old: &Value, new: &Value, had_certificate| {
            let [old, new] = [old, new].map(|config| Effective {
                flags: Vec::new(),
                config: config.clone(),
            });
            let server = |settings| Server {
                settings,
                node_address: Some([192, 0, 2, 5].into()),
            };
            let trusts_cluster = new.client_ca_file() == "/cluster.crt";
            cut_off(
                &server(&old),
                &server(&new),
                had_certificate,
                trusts_cluster,
            )
            .is_some()
        };
        let ca = |file: &str| json!({"authentication": {"x509": {"clientCAFile": file}}});
        for (harmless, harmful) in [
            (json!({"port": 1}), json!({"enableServer": false})),
            (
                json!({"address": "::"}),
                json!({"enableDebuggingHandlers": false}),
            ),
            (
                json!({"address": "192.0.2.5"}),
                json!({"address": "127.0.0.1"}),
            ),
            (ca("/cluster.crt"), ca("/other.crt")),
        ] {
            assert!(
                !is_cut_off(&json!({}), &harmless, false) && !is_cut_off(&harmful, &harmful, false)
            );
            assert!(is_cut_off(&json!({}), &harmful, false), "{harmful}");
        }
        let requested = json!({"serverTLSBootstrap": true});
        assert!(
            is_cut_off(&requested, &json!({}), true) && !is_cut_off(&requested, &json!({}), false)
        );
    }
}
