//! Checks of how this host stands to the cluster.

use k8s_openapi::api::core::v1::Node;

use super::Level::{Error, Fatal, Warning};
use super::{Check, Facts, Finding, path_check};
use crate::cluster::nodes;
use crate::cluster::proxy::ProxySettings;
use crate::model::endpoint::Endpoint;
use crate::model::join;

pub const CHECKS: &[Check] = &[name_taken, hostname, ca_file, clock, proxy];

const NOTABLE_SKEW_SECONDS: i64 = 30;
/// The cluster backdates the certificates that it signs by this much, and no more.
const FATAL_SKEW_SECONDS: i64 = 300;

fn name_taken(facts: &Facts) -> Vec<Finding> {
    let name = &facts.spec.name;
    let others = |node: &&Node| nodes::shows_another_machine(node, &facts.host.machine.identity);
    Vec::from_iter(facts.node.as_ref().filter(others).map(|node| {
        if nodes::is_ready(node) {
            let fix = format!("choose another name with --node-name; if that machine is gone, run `kubectl delete node {name}`");
            return Finding::new(Fatal, "NodeName", format!("Node {name} is Ready on another machine"), fix);
        }
        let problem = format!("this machine replaces the one behind Node {name}, and inherits {}", inheritance(node));
        Finding::new(Warning, "NodeName", problem, format!("for a clean start, run `kubectl delete node {name}` first"))
    }))
}

fn inheritance(node: &Node) -> String {
    let spec = node.spec.clone().unwrap_or_default();
    let labels = node
        .metadata
        .labels
        .iter()
        .flatten()
        .filter(|(key, _)| !nodes::DEFAULT_LABELS.contains(&key.as_str()));
    let taints = nodes::lasting_taints(node);
    let parts = [
        (
            "labels",
            join(labels.map(|(key, value)| format!("{key}={value}")), ","),
        ),
        ("taints", join(taints, ",")),
        ("pod range", spec.pod_cidr.unwrap_or_default()),
        ("provider ID", spec.provider_id.unwrap_or_default()),
    ];
    let parts = parts
        .iter()
        .filter(|(_, value)| !value.is_empty())
        .map(|(what, value)| format!("its {what} {value}"));
    let cordon = spec
        .unschedulable
        .filter(|cordoned| *cordoned)
        .map(|_| "its cordon".to_owned());
    join(
        parts
            .chain(cordon)
            .chain(["the pods bound to it".to_owned()]),
        "; ",
    )
}

fn hostname(facts: &Facts) -> Vec<Finding> {
    if facts.name_resolves {
        return Vec::new();
    }
    let problem = format!("the node name {} does not resolve", facts.spec.name);
    vec![Finding::new(
        Warning,
        "Hostname",
        problem,
        "add it to DNS or /etc/hosts",
    )]
}

fn ca_file(facts: &Facts) -> Vec<Finding> {
    Vec::from_iter(facts.foreign_ca.as_ref().map(|path| {
        let path = path.display();
        Finding::new(
            Error,
            path_check("FileAvailable", &path),
            format!("{path} exists, and is not this cluster's CA"),
            "remove it",
        )
    }))
}

fn clock(facts: &Facts) -> Vec<Finding> {
    let skew = facts
        .server
        .as_ref()
        .and_then(|server| server.clock_skew)
        .map(|skew| skew.as_secs());
    Vec::from_iter(
        skew.filter(|skew| skew.abs() > NOTABLE_SKEW_SECONDS)
            .map(|skew| {
                Finding::new(
                    if skew.abs() > FATAL_SKEW_SECONDS {
                        Error
                    } else {
                        Warning
                    },
                    "ClockSkew",
                    format!(
                        "this host's clock is {} s {} the API server's",
                        skew.abs(),
                        if skew > 0 { "ahead of" } else { "behind" }
                    ),
                    "turn on time synchronisation: timedatectl set-ntp true",
                )
            }),
    )
}

fn proxy(facts: &Facts) -> Vec<Finding> {
    let Some(endpoint) = &facts.endpoint else {
        return Vec::new();
    };
    let route = |settings: &ProxySettings| match settings.proxy_for(endpoint) {
        Ok(Some(proxy)) => Some(format!("through the proxy {}", Endpoint::of_url(&proxy))),
        _ => None,
    };
    let kubelets = ProxySettings::of(|name| facts.host.kubelet.environment.get(name).cloned());
    let problem = match [route(&facts.proxy), route(&kubelets)] {
        [None, None] => return Vec::new(),
        [Some(ours), Some(theirs)] if ours == theirs => format!("{endpoint} is reached {ours}"),
        routes => {
            let [ours, theirs] = routes.map(|route| route.unwrap_or_else(|| "directly".to_owned()));
            format!("nodereg reaches {endpoint} {ours}, but the kubelet would reach it {theirs}")
        }
    };
    let fix = format!(
        "unless that is meant, add {} to NO_PROXY, both here and in the kubelet's unit",
        endpoint.host
    );
    vec![Finding::new(Warning, "HTTPProxy", problem, fix)]
}
