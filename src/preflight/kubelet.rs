//! Checks of the kubelet's unit, flags and settings.

use std::net::IpAddr;

use super::Level::{Error, Fatal, Warning};
use super::{Check, Facts, Finding};
use crate::host::kubelet::{Kubelet, Wiring};
use crate::host::network;
use crate::model::effective::RESOLV_CONF;

use crate::model::{flag, join, label, paths, taint};

pub const CHECKS: &[Check] = &[
    version,
    service,
    extra_args,
    ports,
    resolver,
    node_ip,
    reservations,
];

fn reservations(facts: &Facts) -> Vec<Finding> {
    Vec::from_iter(super::amounts::beyond_the_host(
        &facts.effective,
        &facts.host.machine,
    ))
}

fn version(facts: &Facts) -> Vec<Finding> {
    let name = "KubeletVersion";
    let skew = facts
        .host
        .kubelet
        .version()
        .and_then(|kubelet| match facts.cluster_version() {
            Some(cluster) => kubelet.check_skew(cluster).map(|()| kubelet),
            None => Ok(kubelet),
        });
    Vec::from_iter(match skew {
        Err(error) => Some(Finding::of(Error, name, &error)),
        Ok(kubelet) => kubelet
            .untested_warning()
            .map(|warning| Finding::new(Warning, name, warning, "")),
    })
}

fn service(facts: &Facts) -> Vec<Finding> {
    unusable_unit(&facts.host.kubelet)
}

pub fn unusable_unit(kubelet: &Kubelet) -> Vec<Finding> {
    let name = "Service-kubelet";
    let (level, problem, fix) = match &kubelet.unit {
        Err(error) => return vec![Finding::of(Fatal, name, error)],
        Ok(None) => (
            Fatal,
            "systemd has no kubelet.service, or it is masked",
            "install the kubelet's package",
        ),
        Ok(Some(unit)) if !unit.enabled => (
            Warning,
            "the kubelet will not start at boot",
            "systemctl enable kubelet",
        ),
        Ok(Some(_)) => return Vec::new(),
    };
    vec![Finding::new(level, name, problem, fix)]
}

/// nodereg does not edit the admin's own flags, so it can only say what they would do.
fn extra_args(facts: &Facts) -> Vec<Finding> {
    const NAME: &str = "KubeletExtraArgs";
    let kubelet = &facts.host.kubelet;
    let mut problems = Vec::new();
    if let Some(list) = flag::last(&kubelet.flags_after, flag::TAINTS) {
        let forced = taint::parse_list(list).unwrap_or_default();
        let lost = join(
            facts
                .spec
                .taints
                .iter()
                .filter(|taint| !forced.contains(taint)),
            ", ",
        );
        // nodereg itself creates the Node of a control plane, and of a self-contained unit.
        if !lost.is_empty() && !facts.spec.control_plane && kubelet.wiring != Wiring::SelfContained
        {
            problems.push(format!(
                "its --register-with-taints replaces the node's taints, and loses {lost}"
            ));
        }
    }
    let labels = flag::values(&kubelet.flags_after, flag::NODE_LABELS)
        .flat_map(label::parse_list)
        .flatten();
    problems.extend(
        labels
            .filter(|(key, _)| !label::node_may_set(key))
            .map(|(key, _)| format!("the kubelet would exit on the label {key}")),
    );
    let fix = "edit KUBELET_EXTRA_ARGS in /etc/default/kubelet or /etc/sysconfig/kubelet";
    let finding =
        |problem: &String| Finding::new(Error, NAME, format!("KUBELET_EXTRA_ARGS: {problem}"), fix);
    problems.iter().map(finding).collect()
}

fn ports(facts: &Facts) -> Vec<Finding> {
    if facts.kubelet_holds_ports {
        return Vec::new();
    }
    let busy = facts.probes.busy_ports.iter();
    let finding = |port: &u16| {
        Finding::new(
            Error,
            format!("Port-{port}"),
            format!("port {port} is in use"),
            format!("stop what listens there: ss -ltnp sport = :{port}"),
        )
    };
    busy.map(finding).collect()
}

fn resolver(facts: &Facts) -> Vec<Finding> {
    unusable_resolver(
        &facts.effective.text(RESOLV_CONF),
        facts.probes.resolv_conf.as_deref(),
    )
}

pub fn unusable_resolver(path: &str, text: Option<&str>) -> Vec<Finding> {
    let fix =
        "set resolvConf under `kubelet` in an AgentConfiguration to a file with real name servers";
    let (level, problem) = match text {
        _ if path.is_empty() => return Vec::new(),
        None if path == paths::RESOLVED_CONF => (
            Error,
            format!(
                "{path} does not exist, because systemd-resolved does not run here; no pod would start"
            ),
        ),
        None => (
            Error,
            format!("{path} does not exist, so no pod would start"),
        ),
        Some(text) if has_only_loopback_servers(text) => (
            Warning,
            format!("{path} names only loopback servers, which pods cannot reach"),
        ),
        Some(_) => return Vec::new(),
    };
    vec![Finding::new(level, "ResolvConf", problem, fix)]
}

fn has_only_loopback_servers(resolv_conf: &str) -> bool {
    let server = |line: &str| {
        line.trim()
            .strip_prefix("nameserver")?
            .trim()
            .parse::<IpAddr>()
            .ok()
    };
    let servers: Vec<IpAddr> = resolv_conf.lines().filter_map(server).collect();
    !servers.is_empty() && servers.iter().all(IpAddr::is_loopback)
}

fn node_ip(facts: &Facts) -> Vec<Finding> {
    let foreign = network::lacking(&facts.effective.local_node_ips(), &facts.host.addresses);
    let finding = |ip: IpAddr| {
        Finding::new(
            Warning,
            "NodeIP",
            format!("{ip} is not an address of this host, so the Node would have none"),
            "correct --node-ip",
        )
    };
    foreign.into_iter().map(finding).collect()
}
