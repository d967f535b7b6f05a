//! `nodereg status`, for people.

use crate::commands::status::Overview;
use crate::config::RestartPolicy;
use crate::model::join;
use crate::pass::status::{Allocatable, NodeStatus, Status};

pub fn describe(overview: &Overview) -> String {
    let status = &overview.status;
    let problems = join(
        status.problems.iter().map(|problem| format!("{problem}\n")),
        "",
    );
    let Some(node) = &status.node else {
        let hint = if overview.adoptable {
            "kubeadm has joined it: run `nodereg adopt` to have nodereg manage it.\n"
        } else {
            ""
        };
        return format!(
            "{}.\n{hint}{problems}",
            Status {
                problems: Vec::new(),
                ..status.clone()
            }
            .summary()
        );
    };
    let rows = join(
        rows(node, overview.daemon_running)
            .iter()
            .map(|(name, value)| format!("{:<15}{value}\n", format!("{name}:"))),
        "",
    );
    let diff = node.pending.as_ref().map_or("", |pending| &pending.diff);
    join(
        [&rows, diff, &problems]
            .iter()
            .filter(|part| !part.is_empty()),
        "\n",
    )
}

pub fn describe_allocatable(allocatable: &Allocatable) -> String {
    join(
        allocatable
            .iter()
            .map(|(resource, amount)| format!("{resource} {amount}")),
        ", ",
    )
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
    let pending = node
        .pending
        .as_ref()
        .map(|pending| match pending.restart_policy {
            _ if pending.rolled_back => {
                "a change that was rolled back; correct it, or try again with `nodereg apply`"
                    .to_owned()
            }
            RestartPolicy::Manual => "a kubelet restart; run `nodereg apply`".to_owned(),
            RestartPolicy::Automatic => {
                "a kubelet restart, at this node's point in restart.spread".to_owned()
            }
        });
    let certificate = node
        .certificate
        .as_ref()
        .map(|certificate| match certificate.seconds_left {
            ..=0 => format!("expired at {}", certificate.not_after),
            seconds @ ..172_800 => format!(
                "{} minutes left, until {}",
                seconds / 60,
                certificate.not_after
            ),
            seconds => format!(
                "{} days left, until {}",
                seconds / 86_400,
                certificate.not_after
            ),
        });
    let info = &node.node_info;
    let proxy = or_none(Some(info.kube_proxy_version.clone()));
    let mut rows = vec![
        (
            "Node",
            format!(
                "{} ({}, {presence})",
                node.node_name,
                if node.control_plane {
                    "control plane"
                } else {
                    "worker"
                }
            ),
        ),
        (
            "Machine",
            format!(
                "ID {}, system UUID {}",
                node.machine.machine_id, node.machine.system_uuid
            ),
        ),
        (
            "Cluster",
            format!(
                "{} ({})",
                node.server,
                node.control_plane_version
                    .as_ref()
                    .map_or("unreachable".to_owned(), ToString::to_string)
            ),
        ),
        (
            "Kubelet",
            format!(
                "{}, {}{skew}",
                node.kubelet_version,
                if node.kubelet_healthy {
                    "healthy"
                } else {
                    "not healthy"
                }
            ),
        ),
        (
            "NodeInfo",
            format!(
                "{}, {}, kernel {}, {}, kubeProxyVersion {proxy}",
                info.os_image,
                info.architecture,
                info.kernel_version,
                info.container_runtime_version
            ),
        ),
    ];
    rows.extend(node.node_info_differences.iter().map(|it| {
        (
            "  differs",
            format!(
                "{} is {} here and {} on the Node",
                it.field, it.host, it.node
            ),
        )
    }));
    let daemon = if daemon_running {
        "running"
    } else {
        "stopped, so nothing follows the configuration; run `systemctl start nodereg`"
    };
    rows.extend([
        ("Daemon", daemon.to_owned()),
        (
            "Allocatable",
            or_none(node.allocatable.as_ref().map(describe_allocatable)),
        ),
        ("Certificate", or_none(certificate)),
        (
            "Profile",
            or_none(node.latency_profile.map(|profile| profile.to_string())),
        ),
        ("Pending", or_none(pending)),
        ("Drift", or_none(Some(node.drift.join(", ")))),
        (
            "Last rollback",
            or_none(
                node.last_rollback
                    .as_ref()
                    .map(|rollback| format!("{}: {}", rollback.time, rollback.reason)),
            ),
        ),
    ]);
    rows
}
