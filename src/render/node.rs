//! The Node that a kubelet would have registered. It adds little to one that exists, so all must be here.

use std::collections::BTreeMap;
use std::net::IpAddr;

use k8s_openapi::api::core::v1::{Node, NodeSystemInfo};
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use crate::cluster::nodes;
use crate::error::{ErrorContext, Result};
use crate::host::capacity::Capacity;
use crate::model::effective::{self, Effective};
use crate::model::label::{self, Labels};
use crate::model::quantity::{Milli, ONE};
use crate::model::spec::NodeSpec;
use crate::model::taint::{self, Effect, Taint};
use crate::model::{flag, join, limits, quantity};

pub struct NodeFacts {
    pub info: NodeSystemInfo,
    pub capacity: Capacity,
    /// The address that the kubelet takes when it is given none.
    pub default_address: Option<IpAddr>,
    pub now: Timestamp,
}

pub fn node(
    spec: &NodeSpec,
    taints: &[Taint],
    effective: &Effective,
    facts: &NodeFacts,
) -> Result<Node> {
    let info = &facts.info;
    let name = spec.name.to_string();
    let os = &info.operating_system;
    let arch = &info.architecture;
    let keys = nodes::DEFAULT_LABELS.map(String::from);
    let values = [&name, os, os, arch, arch].map(String::clone);
    let mut labels: Labels = keys.into_iter().zip(values).collect();
    let own = spec.labels.clone().into_iter();
    labels.extend(own.filter(|(key, _)| label::node_may_set(key)));
    labels.extend(label::of_flags(&effective.flags)?);
    if spec.control_plane {
        labels.extend(label::CONTROL_PLANE.map(|key| (key.to_owned(), String::new())));
    }

    let mut annotations = Labels::new();
    if effective.boolean(effective::ATTACH_DETACH) == Some(true) {
        let key = "volumes.kubernetes.io/controller-managed-attach-detach";
        annotations.insert(key.into(), "true".into());
    }
    let by_flag = effective.flag(flag::TAINTS).unwrap_or_default();
    let mut taints = [taints.to_vec(), taint::parse_list(by_flag)?].concat();
    let mut addresses: Vec<IpAddr> = effective.node_ips();
    addresses.retain(|ip| !ip.is_unspecified());
    if effective.uses_external_cloud() {
        let key = "node.cloudprovider.kubernetes.io/uninitialized";
        taints.push(Taint::new(key, "true", Effect::NoSchedule)?);
        if !addresses.is_empty() {
            let key = "alpha.kubernetes.io/provided-node-ip";
            annotations.insert(key.into(), join(&addresses, ","));
        }
    } else if addresses.is_empty() {
        addresses.extend(facts.default_address);
    }
    let addresses = addresses
        .iter()
        .map(|ip| json!({"type": "InternalIP", "address": ip}));

    let node = json!({
        "metadata": {"name": name, "labels": labels, "annotations": annotations},
        "spec": {
            "taints": Vec::from_iter(taint::unite(taints)?.iter().map(Taint::to_api)),
            "providerID": Some(effective.text(effective::PROVIDER_ID)).filter(|id| !id.is_empty()),
            "unschedulable": effective.flag("register-schedulable").and_then(flag::parse_bool).map(|schedulable| !schedulable),
        },
        "status": {
            "nodeInfo": info,
            "capacity": capacity(&facts.capacity, effective),
            "addresses": Vec::from_iter(addresses.chain([json!({"type": "Hostname", "address": name})])),
            "daemonEndpoints": {"kubeletEndpoint": {"Port": effective.port(effective::PORT).unwrap_or_default()}},
            // Without a condition, the node controller takes a new Node for unreachable.
            "conditions": [nodes::awaiting_kubelet(facts.now, facts.now)],
        },
    });
    serde_json::from_value(node).context("cannot build the Node")
}

/// What the kubelet offers to pods. Huge pages are set aside from the memory.
pub fn allocatable(capacity: &Capacity, effective: &Effective) -> BTreeMap<&'static str, String> {
    let left = |resource: &str, units: u64| {
        limits::allocatable(effective, resource, Milli::from(units) * ONE)
    };
    let bytes =
        |resource: &str, all: u64| u64::try_from(left(resource, all) / ONE).unwrap_or_default();
    let huge_pages = capacity.huge_pages.iter();
    let huge: u64 = huge_pages.map(|(size, count)| size * count).sum();
    let memory = bytes("memory", capacity.memory_bytes).saturating_sub(huge);
    let storage = bytes("ephemeral-storage", capacity.storage_bytes);
    let pods = limits::max_pods(effective, capacity.cpus);
    BTreeMap::from([
        ("cpu", format!("{}m", left("cpu", capacity.cpus))),
        ("memory", quantity::of_bytes(memory)),
        ("ephemeral-storage", quantity::of_bytes(storage)),
        ("pods", pods.to_string()),
    ])
}

fn capacity(capacity: &Capacity, effective: &Effective) -> Value {
    let mut amounts = json!({
        "cpu": capacity.cpus.to_string(),
        "memory": quantity::of_bytes(capacity.memory_bytes),
        "ephemeral-storage": quantity::of_bytes(capacity.storage_bytes),
        "pods": limits::max_pods(effective, capacity.cpus).to_string(),
    });
    for (size, count) in &capacity.huge_pages {
        let name = format!("hugepages-{}", quantity::of_bytes(*size));
        amounts[name] = quantity::of_bytes(size * count).into();
    }
    amounts
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::flag::Flag;

    #[test]
    fn an_external_cloud_gets_its_taint_and_no_guessed_address() {
        let facts = NodeFacts {
            info: NodeSystemInfo::default(),
            capacity: Capacity {
                cpus: 4,
                huge_pages: [(2 << 20, 512)].into(),
                ..Capacity::default()
            },
            default_address: "192.0.2.5".parse().ok(),
            now: Timestamp::UNIX_EPOCH,
        };
        let effective = Effective {
            flags: vec![Flag::new("cloud-provider", "external")],
            config: json!({"podsPerCore": 10}),
        };
        let node = json!(node(&NodeSpec::sample(), &[], &effective, &facts).unwrap());
        let taint = &node["spec"]["taints"][0]["key"];
        assert_eq!(taint, "node.cloudprovider.kubernetes.io/uninitialized");
        let only_the_name = json!([{"type": "Hostname", "address": "host"}]);
        assert_eq!(node["status"]["addresses"], only_the_name);
        assert_eq!(node["status"]["capacity"]["pods"], "40");
        assert_eq!(node["status"]["capacity"]["hugepages-2Mi"], "1Gi");
    }
}
