//! The cluster's share of a node's files, completed as kubeadm completes it.

use ipnet::IpNet;
use serde_json::{Value, json};

use crate::cluster::settings::ClusterSettings;
use crate::model::kubeadm::{Conventions, DEFAULT_IMAGE_REPOSITORY};
use crate::model::paths;
use crate::model::spec::Base;
use crate::model::version::Version;

const DEFAULT_SERVICE_SUBNET: &str = "10.96.0.0/12";
const DNS_ADDRESS_INDEX: usize = 10;

/// Empty `settings` give kubeadm's defaults. `version` stands in for the cluster's own, if it names none.
pub fn base(settings: &ClusterSettings, version: &Version) -> Base {
    let text = |pointer: &str| {
        let text = settings.cluster.pointer(pointer)?.as_str();
        text.filter(|text| !text.is_empty())
    };
    let service_subnet = text("/networking/serviceSubnet").unwrap_or(DEFAULT_SERVICE_SUBNET);
    let mut config = json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "authentication": {
            "anonymous": {"enabled": false},
            "webhook": {"enabled": true},
            "x509": {"clientCAFile": text("/certificatesDir").map_or(paths::CA_CERT.to_owned(), |directory| format!("{directory}/ca.crt"))},
        },
        "authorization": {"mode": "Webhook"},
        "cgroupDriver": "systemd",
        "clusterDNS": Vec::from_iter(dns_address(service_subnet)),
        "clusterDomain": text("/networking/dnsDomain").unwrap_or("cluster.local"),
        "healthzBindAddress": "127.0.0.1",
        "healthzPort": 10248,
        "staticPodPath": paths::MANIFESTS,
    });
    overlay(&mut config, &settings.kubelet);
    config["rotateCertificates"] = true.into();

    let kubeadm = settings.version();
    let conventions = Conventions::of(
        kubeadm.as_ref().unwrap_or(version),
        text("/imageRepository").unwrap_or(DEFAULT_IMAGE_REPOSITORY),
        settings.cluster["featureGates"]["NodeLocalCRISocket"].as_bool(),
    );
    Base {
        config,
        conventions,
    }
}

/// To kubeadm, a null or an empty string is unset and keeps the default.
fn overlay(defaults: &mut Value, given: &Value) {
    for (key, value) in given.as_object().into_iter().flatten() {
        match defaults.get_mut(key) {
            Some(default) if default.is_object() => overlay(default, value),
            Some(_) if value.is_null() || value == "" => {}
            _ => defaults[key] = value.clone(),
        }
    }
}

fn dns_address(service_subnets: &str) -> Option<String> {
    let first = crate::model::split_list(service_subnets).next()?;
    // The IPv4 iterator skips the network's own address, and the IPv6 one does not.
    match first.parse::<IpNet>().ok()? {
        IpNet::V4(subnet) => Some(subnet.hosts().nth(DNS_ADDRESS_INDEX - 1)?.to_string()),
        IpNet::V6(subnet) => Some(subnet.hosts().nth(DNS_ADDRESS_INDEX)?.to_string()),
    }
}
