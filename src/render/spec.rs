//! Resolves a configuration against this host, into the node's spec.

use super::compare::is_for_registration;
use super::node_ip;
use crate::config::Config;
use crate::error::{Error, Result, Warnings};
use crate::host::Host;
use crate::model::endpoint::CriSocket;
use crate::model::flag::{self, Flag};
use crate::model::label::{self, Labels};
use crate::model::name::NodeName;
use crate::model::reservation::{Platform, Reservation};
use crate::model::spec::NodeSpec;
use crate::model::taint::{self, Taint};
use crate::model::{join, paths};

/// What to do when `nodeIP` matches no address of this host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unresolved {
    Fail,
    /// The file may be meant for other hosts.
    Warn,
}

/// What `current` chose stays chosen, unless the configuration says otherwise.
pub fn node_spec(
    config: &Config,
    host: &Host,
    current: Option<&NodeSpec>,
    unresolved: Unresolved,
    warnings: &mut Warnings,
) -> Result<NodeSpec> {
    let registration = &config.join.registration;
    let control_plane =
        config.join.control_plane.is_some() || current.is_some_and(|spec| spec.control_plane);
    if control_plane && config.agent.latency_profile.is_some() {
        warnings.add("latencyProfile has no effect on a control plane");
    }
    let mut args = registration.args.clone();
    args.retain(|arg| !is_for_registration(arg));
    match chosen_node_ip(config, host, current, warnings) {
        Ok(chosen) => args.extend(chosen),
        Err(error) if unresolved == Unresolved::Warn => {
            warnings.add(format!("{}; --node-ip is left out", error.message))
        }
        Err(error) => return Err(error),
    }
    Ok(NodeSpec {
        name: node_name(config, host, current, warnings)?,
        control_plane,
        cri_socket: cri_socket(config, host, current, warnings)?,
        taints: taints(config, control_plane)?,
        labels: labels(config)?,
        annotations: config.agent.annotations.clone(),
        args,
        resolv_conf: match current {
            Some(spec) => spec.resolv_conf.clone(),
            None if host.runs_resolved => Some(paths::RESOLVED_CONF.to_owned()),
            None => None,
        },
        latency_profile: config.agent.latency_profile.filter(|_| !control_plane),
        patches: config.patches.clone(),
        overrides: config.agent.kubelet.clone(),
        keeps_default_thresholds: !config.has_adopted_thresholds,
        reservation: reservation(config, host, current),
        pool: current.map(|spec| spec.pool.clone()).unwrap_or_default(),
    })
}

fn reservation(config: &Config, host: &Host, current: Option<&NodeSpec>) -> Option<Reservation> {
    let platform = config.agent.reservations;
    let now = Reservation {
        platform: platform.filter(|platform| *platform != Platform::None)?,
        cpus: host.machine.cpus,
        memory_bytes: host.machine.memory_bytes,
    };
    let then = current.and_then(|spec| spec.reservation);
    then.filter(|then| then.is_close_to(&now)).or(Some(now))
}

fn node_name(
    config: &Config,
    host: &Host,
    current: Option<&NodeSpec>,
    warnings: &mut Warnings,
) -> Result<NodeName> {
    let configured = config.join.registration.name.as_ref();
    let given = |flags: &[Flag]| {
        let name = flag::last(flags, flag::HOSTNAME_OVERRIDE).filter(|name| !name.is_empty());
        name.map(str::parse::<NodeName>)
            .transpose()
            .map_err(|error| error.at("the kubelet unit's --hostname-override"))
    };
    if let Some(forced) = given(&host.kubelet.flags_after)? {
        if let Some(configured) = configured.filter(|configured| **configured != forced) {
            warnings.add(format!(
                "the node is named {forced} and not {configured}: KUBELET_EXTRA_ARGS has the last word"
            ));
        }
        return Ok(forced);
    }
    let known = configured.cloned().or(given(&host.kubelet.flags_before)?);
    if let Some(name) = known.or(current.map(|spec| spec.name.clone())) {
        return Ok(name);
    }
    host.machine.hostname.parse().map_err(|error: Error| {
        let hint = error.fix.as_deref().unwrap_or_default();
        let fix = format!("give --node-name or nodeRegistration.name; {hint}");
        error.at("the host name").fix(fix)
    })
}

fn cri_socket(
    config: &Config,
    host: &Host,
    current: Option<&NodeSpec>,
    warnings: &mut Warnings,
) -> Result<CriSocket> {
    let configured = config.join.registration.cri_socket.as_ref();
    let Some(forced) = host.kubelet.unit_flag(flag::RUNTIME_ENDPOINT) else {
        let known = configured.or(current.map(|spec| &spec.cri_socket));
        let socket = known.or(host.live_sockets.first());
        return Ok(socket.cloned().unwrap_or_default());
    };
    let forced = forced
        .parse::<CriSocket>()
        .map_err(|error| error.at("the kubelet unit's --container-runtime-endpoint"))?;
    if let Some(configured) = configured.filter(|it| it.canonical() != forced.canonical()) {
        warnings.add(format!(
            "the runtime is {forced} and not {configured}: the kubelet's unit sets it by flag"
        ));
    }
    Ok(forced)
}

fn taints(config: &Config, control_plane: bool) -> Result<Vec<Taint>> {
    let registration = &config.join.registration;
    let mut taints = match &registration.taints {
        Some(taints) => taints.clone(),
        None if control_plane => vec![Taint::control_plane()],
        None => Vec::new(),
    };
    for list in flag::values(&registration.args, flag::TAINTS) {
        taints.extend(taint::parse_list(list)?);
    }
    taint::unite(taints).map_err(|error| error.at("nodeRegistration.taints"))
}

fn labels(config: &Config) -> Result<Labels> {
    let mut labels = label::of_flags(&config.join.registration.args)?;
    labels.extend(config.agent.labels.clone());
    Ok(labels)
}

fn chosen_node_ip(
    config: &Config,
    host: &Host,
    current: Option<&NodeSpec>,
    warnings: &mut Warnings,
) -> Result<Option<Flag>> {
    let Some(rule) = &config.agent.node_ip else {
        return Ok(None);
    };
    let by_unit = host.kubelet.unit_flag(flag::NODE_IP);
    let explicit = by_unit.or(flag::last(&config.join.registration.args, flag::NODE_IP));
    if let Some(explicit) = explicit.filter(|text| !text.is_empty()) {
        warnings.add(format!(
            "nodeIP is not used, because the kubelet is given --node-ip={explicit}"
        ));
        return Ok(None);
    }
    let current = current.map_or(Vec::new(), |spec| flag::node_ips(&spec.args));
    let endpoint = config.join.discovery.endpoint.as_ref();
    let api_server = endpoint.and_then(|endpoint| endpoint.ip());
    let chosen = node_ip::choose(rule, &host.addresses, &current, api_server)?;
    let lacks_family = |v4: bool| chosen.iter().all(|ip| ip.is_ipv4() != v4);
    let subnets = rule.subnets.iter();
    for subnet in subnets.filter(|subnet| lacks_family(subnet.addr().is_ipv4())) {
        warnings.add(format!(
            "nodeIP: this host has no fixed address in {subnet}, so the node has one IP family"
        ));
    }
    Ok(Some(Flag::new(flag::NODE_IP, join(chosen, ","))))
}
