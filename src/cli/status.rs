//! `nodereg status`, for people.

use crate::commands::status::Overview;
use crate::model::join;
use crate::pass::status::{Allocatable, NodeStatus, Pool, Status};

pub fn describe(overview: &Overview) -> String {
    let status = &overview.status;
    let problems = join(status.problems.iter().map(|it| format!("{it}\n")), "");
    let Some(node) = &status.node else {
        let hint = if overview.adoptable {
            "kubeadm has joined it: run `nodereg adopt` to have nodereg manage it.\n"
        } else {
            ""
        };
        let bare = Status {
            problems: Vec::new(),
            ..status.clone()
        };
        return format!("{}.\n{hint}{problems}", bare.summary());
    };
    let line = |(name, value)| format!("{:<15}{value}\n", format!("{name}:"));
    let rows = rows(node, overview.daemon_running);
    let rows: String = rows.into_iter().map(line).collect();
    let diff = node.pending.as_ref().map_or("", |pending| &pending.diff);
    let parts = [&rows, diff, &problems];
    join(parts.iter().filter(|part| !part.is_empty()), "\n")
}

pub fn describe_allocatable(allocatable: &Allocatable) -> String {
    let entry = |(resource, amount)| format!("{resource} {amount}");
    join(allocatable.iter().map(entry), ", ")
}

fn describe_pool(pool: &Pool) -> String {
    let mut text = pool.name.clone();
    if pool.behind {
        text += "; it has a change that this node has yet to take";
    }
    if !pool.overridden.is_empty() {
        text += &format!("; this node overrides {}", pool.overridden.join(", "));
    }
    text
}

fn rows(node: &NodeStatus, daemon_running: bool) -> Vec<(&'static str, String)> {
    let or_none = |text: Option<String>| {
        text.filter(|text| !text.is_empty())
            .unwrap_or_else(|| "none".to_owned())
    };
    let presence = match (node.registered, node.ready) {
        (None, _) => "state unknown",
        (Some(false), _) => "deleted",
        (_, Some(true)) => "Ready",
        _ => "not Ready",
    };
    let skew = match node.skew_supported {
        Some(true) => ", within the skew policy",
        Some(false) => ", outside the skew policy",
        None => "",
    };
    let pending = node.pending.as_ref().map(|it| match it.delay_seconds {
        _ if it.rolled_back => {
            "a change that was rolled back; correct it, or try again with `nodereg apply`"
                .to_owned()
        }
        _ if node.pool.as_ref().is_some_and(|pool| pool.in_turn) => {
            "a kubelet restart, which the daemon makes now".to_owned()
        }
        _ if node.awaits_upgrade() => {
            "the installed kubelet; run `nodereg apply --drain`".to_owned()
        }
        Some(seconds) => format!(
            "a kubelet restart, which the daemon makes {seconds} s after it sees the change"
        ),
        None => "a kubelet restart; run `nodereg apply`".to_owned(),
    });
    let certificate = node.certificates.first().map(|certificate| {
        let end = format!("{}, in {}", certificate.not_after, certificate.file);
        match certificate.seconds_left {
            ..=0 => format!("expired at {end}"),
            seconds @ ..172_800 => format!("{} min left, until {end}", seconds / 60),
            seconds => format!("{} days left, until {end}", seconds / 86_400),
        }
    });
    let role = if node.control_plane {
        "control plane"
    } else {
        "worker"
    };
    let ids = &node.machine;
    let machine = format!("ID {}, system UUID {}", ids.machine_id, ids.system_uuid);
    let version = node.control_plane_version.as_ref();
    let version = version.map_or("unreachable".to_owned(), ToString::to_string);
    let health = if node.kubelet_healthy {
        "healthy"
    } else {
        "not healthy"
    };
    let installed = &node.kubelet_version;
    let kubelet = match node
        .running_kubelet_version
        .as_ref()
        .filter(|running| *running != installed)
    {
        Some(running) => format!("{running}, {health}; {installed} is installed{skew}"),
        None => format!("{installed}, {health}{skew}"),
    };
    let info = &node.node_info;
    let proxy = or_none(Some(info.kube_proxy_version.clone()));
    let node_info = format!(
        "{}, {}, kernel {}, {}, kubeProxyVersion {proxy}",
        info.os_image, info.architecture, info.kernel_version, info.container_runtime_version
    );
    let mut rows = vec![
        ("Node", format!("{} ({role}, {presence})", node.node_name)),
        ("Machine", machine),
        ("Cluster", format!("{} ({version})", node.server)),
        ("Kubelet", kubelet),
        ("NodeInfo", node_info),
    ];
    for it in &node.node_info_differences {
        let values = format!("{} here and {} on the Node", it.host, it.node);
        rows.push(("  differs", format!("{} is {values}", it.field)));
    }
    let daemon = if daemon_running {
        "running"
    } else {
        "stopped, so nothing follows the configuration; run `systemctl start nodereg`"
    };
    let allocatable = node.allocatable.as_ref().map(describe_allocatable);
    let profile = node.latency_profile.map(|profile| profile.to_string());
    let rollback = node.last_rollback.as_ref();
    let rollback = rollback.map(|it| format!("{}: {}", it.time, it.reason));
    rows.extend([
        ("Daemon", daemon.to_owned()),
        ("Pool", or_none(node.pool.as_ref().map(describe_pool))),
        ("Allocatable", or_none(allocatable)),
        ("Certificate", or_none(certificate)),
        ("Profile", or_none(profile)),
        ("Pending", or_none(pending)),
        ("Drift", or_none(Some(node.drift.join(", ")))),
        ("Last rollback", or_none(rollback)),
    ]);
    rows
}
