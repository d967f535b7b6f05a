//! Checks of the operating system and the container runtime.

use std::path::PathBuf;

use super::Level::{Error, Warning};
use super::{Check, Facts, Finding, path_check};
use crate::host::cri::{Failure, Runtime};
use crate::host::probes::{BRIDGE_FILTERING, IPV4_FORWARDING, IPV6_FORWARDING};
use crate::model::effective::{CGROUP_DRIVER, FAIL_CGROUP_V1, FAIL_SWAP_ON};
use crate::model::endpoint::{CriSocket, Endpoint};
use crate::model::gates::CGROUP_DRIVER_FROM_CRI;
use crate::model::join;
use crate::model::version::Version;

pub const CHECKS: &[Check] = &[
    runtime,
    cgroup_driver,
    cgroups,
    swap,
    programs,
    forwarding,
    bridge_filtering,
    mounts,
];

/// From this minor, `failCgroupV1` defaults to true and kubeadm warns of a runtime without `RuntimeConfig`.
const STRICT_ABOUT_CGROUPS_FROM: u64 = 35;
/// Upstream has announced this, and has not released it.
const RUNTIME_CONFIG_NEEDED_FROM: u64 = 38;

fn is_strict(facts: &Facts) -> bool {
    facts
        .host
        .kubelet
        .version()
        .is_ok_and(|version| version.minor() >= STRICT_ABOUT_CGROUPS_FROM)
}

fn runtime(facts: &Facts) -> Vec<Finding> {
    let socket = &facts.spec.cri_socket;
    let error = |problem: String, fix: &str| vec![Finding::new(Error, "CRI", problem, fix)];
    if facts.socket_is_guessed && facts.host.live_sockets.len() > 1 {
        let sockets = join(&facts.host.live_sockets, ", ");
        return error(
            format!("several runtimes are listening: {sockets}"),
            "choose one with --cri-socket or nodeRegistration.criSocket",
        );
    }
    if let Some(finding) = unusable_runtime(socket, &facts.runtime) {
        return vec![finding];
    }
    let kubelet = facts.host.kubelet.version().ok();
    let both = facts.runtime.as_ref().ok().zip(kubelet);
    Vec::from_iter(both.and_then(|(runtime, kubelet)| outdated_runtime(runtime, kubelet)))
}

pub fn outdated_runtime(runtime: &Runtime, kubelet: &Version) -> Option<Finding> {
    let (level, needed_by) = match kubelet.minor() {
        _ if runtime.tells_its_driver => return None,
        RUNTIME_CONFIG_NEEDED_FROM.. => (Error, "this kubelet needs"),
        STRICT_ABOUT_CGROUPS_FROM.. => (Warning, "later kubelets will need"),
        _ => return None,
    };
    let Runtime { name, version, .. } = runtime;
    let problem = format!("{name} {version} lacks the CRI call RuntimeConfig, which {needed_by}");
    Some(Finding::new(
        level,
        "ContainerRuntimeVersion",
        problem,
        "upgrade the runtime",
    ))
}

pub fn unusable_runtime(socket: &CriSocket, runtime: &Result<Runtime, Failure>) -> Option<Finding> {
    let problem = match runtime {
        Err(failure) => failure.to_string(),
        Ok(runtime) => format!("the runtime is not ready: {}", runtime.not_ready.as_ref()?),
    };
    let fix = match runtime {
        Err(Failure::Absent) => {
            "start it (systemctl start containerd), or name its socket with --cri-socket"
        }
        Err(Failure::Exited { unit, .. }) => {
            &format!("correct that, and restart it; its log has more: journalctl -u {unit}")
        }
        Err(Failure::CriDisabled) => {
            "remove \"cri\" from disabled_plugins in /etc/containerd/config.toml, and restart containerd"
        }
        _ => "restart the runtime, and read its log: journalctl -u containerd (or crio)",
    };
    Some(Finding::new(
        Error,
        "CRI",
        format!("{socket}: {problem}"),
        fix,
    ))
}

fn cgroup_driver(facts: &Facts) -> Vec<Finding> {
    let (Ok(runtime), Ok(version)) = (&facts.runtime, facts.host.kubelet.version()) else {
        return Vec::new();
    };
    let follows_runtime = runtime.tells_its_driver
        && facts
            .effective
            .gates()
            .enabled(CGROUP_DRIVER_FROM_CRI, version);
    let own = facts.effective.text(CGROUP_DRIVER);
    let mismatch = runtime
        .cgroup_driver
        .filter(|theirs| *theirs != own && !follows_runtime);
    Vec::from_iter(mismatch.map(|theirs| {
        Finding::new(
            facts.level_for(CGROUP_DRIVER),
            "CgroupDriver",
            format!("the kubelet would use the {own} cgroup driver and {} uses {theirs}, so pods would fail", runtime.name),
            "use systemd for both: SystemdCgroup = true in containerd's runc options, and the kubelet's cgroupDriver",
        )
    }))
}

fn cgroups(facts: &Facts) -> Vec<Finding> {
    let name = "SystemVerification";
    let mut findings = Vec::new();
    if facts.probes.cgroup_v1 {
        let switch = "boot with systemd.unified_cgroup_hierarchy=1";
        findings.push(
            if facts
                .effective
                .boolean(FAIL_CGROUP_V1)
                .unwrap_or(is_strict(facts))
            {
                let fix = format!("{switch}, or set the kubelet's failCgroupV1 to false");
                Finding::new(
                    facts.level_for(FAIL_CGROUP_V1),
                    name,
                    "this host has cgroup v1, on which this kubelet exits",
                    fix,
                )
            } else {
                Finding::new(
                    Warning,
                    name,
                    "this host has cgroup v1, which kubelets from 1.35 refuse by default",
                    switch,
                )
            },
        );
    }
    if !facts.probes.missing_controllers.is_empty() {
        let problem = format!(
            "cgroup controllers are missing: {}",
            facts.probes.missing_controllers.join(", ")
        );
        findings.push(Finding::new(
            Error,
            name,
            problem,
            "enable them on the kernel command line, such as cgroup_enable=memory",
        ));
    }
    findings
}

fn swap(facts: &Facts) -> Vec<Finding> {
    let fix =
        "turn it off (swapoff -a, and in /etc/fstab), or set the kubelet's failSwapOn to false";
    let (level, problem) = match (
        facts.probes.active_swap.join(", "),
        facts.probes.swap_at_boot.join(", "),
    ) {
        _ if facts.effective.boolean(FAIL_SWAP_ON) == Some(false) => return Vec::new(),
        (active, _) if !active.is_empty() => (
            facts.level_for(FAIL_SWAP_ON),
            format!("swap is on ({active}), so the kubelet would exit"),
        ),
        (_, at_boot) if !at_boot.is_empty() => (
            Warning,
            format!("swap returns at the next boot ({at_boot}), and the kubelet will then exit"),
        ),
        _ => return Vec::new(),
    };
    vec![Finding::new(level, "Swap", problem, fix)]
}

fn programs(facts: &Facts) -> Vec<Finding> {
    let missing = |program: &&str| {
        Finding::new(
            Error,
            format!("FileExisting-{program}"),
            format!("{program} is not on PATH"),
            "install it; the kubelet runs it",
        )
    };
    facts.probes.missing_programs.iter().map(missing).collect()
}

/// kubeadm looks only when the endpoint is a literal address. With a name, the family is a guess.
fn forwarding(facts: &Facts) -> Vec<Finding> {
    let server_ip = facts.endpoint.as_ref().and_then(Endpoint::ip);
    let (level, path, sysctl) = match facts.discovery_ip.or(server_ip) {
        Some(ip) if ip.is_ipv6() => (Error, IPV6_FORWARDING, "net.ipv6.conf.default.forwarding"),
        Some(_) => (Error, IPV4_FORWARDING, "net.ipv4.ip_forward"),
        None => (Warning, IPV4_FORWARDING, "net.ipv4.ip_forward"),
    };
    let fix = format!("set {sysctl}=1 in /etc/sysctl.d, and run sysctl --system");
    let finding = Finding::new(
        level,
        path_check("FileContent", path),
        format!("{path} is not 1, so pod traffic is not forwarded"),
        fix,
    );
    Vec::from_iter(
        facts
            .probes
            .forwarding_off
            .contains(&path)
            .then_some(finding),
    )
}

/// kubeadm has not looked since 1.30, because most network plugins use no bridge.
fn bridge_filtering(facts: &Facts) -> Vec<Finding> {
    if !facts.probes.has_unfiltered_bridge {
        return Vec::new();
    }
    vec![Finding::new(
        Warning,
        path_check("FileContent", BRIDGE_FILTERING),
        format!(
            "the network plugin uses a bridge and {BRIDGE_FILTERING} is not 1, so a pod cannot reach a Service on its own node"
        ),
        "run modprobe br_netfilter, name it in /etc/modules-load.d, and set net.bridge.bridge-nf-call-iptables=1",
    )]
}

fn mounts(facts: &Facts) -> Vec<Finding> {
    let late = |point: &PathBuf| {
        Finding::new(
            Warning,
            "Mount",
            format!(
                "{} is in /etc/fstab but not mounted, and will hide what is written there now",
                point.display()
            ),
            "mount it first, or remove its line",
        )
    };
    facts.probes.late_mounts.iter().map(late).collect()
}
