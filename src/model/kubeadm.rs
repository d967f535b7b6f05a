//! What each kubeadm minor expects of a node, so that `kubeadm upgrade node` can read what nodereg wrote.

use serde::{Deserialize, Serialize};

use super::version::Version;

pub const CRI_SOCKET_ANNOTATION: &str = "kubeadm.alpha.kubernetes.io/cri-socket";
pub const DEFAULT_IMAGE_REPOSITORY: &str = "registry.k8s.io";

struct Row {
    since: u64,
    /// The default of kubeadm's gate `NodeLocalCRISocket`, and whether a cluster can change it.
    node_local_socket: bool,
    gate_settable: bool,
    pause_tag: Option<&'static str>,
}

#[rustfmt::skip]
const TABLE: [Row; 6] = [
    Row { since: 0,  node_local_socket: false, gate_settable: false, pause_tag: Some("3.9") },
    Row { since: 31, node_local_socket: false, gate_settable: false, pause_tag: Some("3.10") },
    Row { since: 32, node_local_socket: false, gate_settable: true,  pause_tag: Some("3.10") },
    Row { since: 34, node_local_socket: true,  gate_settable: true,  pause_tag: Some("3.10.1") },
    Row { since: 35, node_local_socket: true,  gate_settable: true,  pause_tag: None },
    Row { since: 36, node_local_socket: true,  gate_settable: false, pause_tag: None },
];

/// What the cluster's kubeadm adds to a node by itself.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Conventions {
    /// The runtime's socket travels in a kubelet flag and a Node annotation.
    pub socket_in_flag: bool,
    pub pause_image: Option<String>,
}

impl Conventions {
    pub fn of(kubeadm: &Version, image_repository: &str, node_local_socket: Option<bool>) -> Self {
        let row = TABLE.iter().rfind(|row| row.since <= kubeadm.minor());
        let row = row.unwrap_or(&TABLE[0]);
        Self {
            socket_in_flag: match node_local_socket {
                Some(is_local) if row.gate_settable => !is_local,
                _ => !row.node_local_socket,
            },
            pause_image: row
                .pause_tag
                .map(|tag| format!("{image_repository}/pause:{tag}")),
        }
    }
}

/// The first minor whose `kubeadm join` has each phase that nodereg replaces. What remains joins etcd,
/// under whichever name that minor gives it.
const REPLACED_PHASES: [(u64, &str); 6] = [
    (0, "preflight"),
    (0, "control-plane-prepare"),
    (0, "kubelet-start"),
    (0, "control-plane-join/mark-control-plane"),
    (30, "wait-control-plane"),
    (31, "kubelet-wait-bootstrap"),
];
/// The phases that check or join etcd, or hold one that does, under each minor's name.
const ETCD_PHASES: [&str; 5] = [
    "check-etcd",
    "etcd-join",
    "control-plane-join",
    "control-plane-join/all",
    "control-plane-join/etcd",
];
const V1BETA4_FROM: u64 = 31;
/// The default of kubeadm's gate `ControlPlaneKubeletLocalMode`, and whether a cluster can change it.
const LOCAL_MODE: [(u64, bool, bool); 4] = [
    (0, false, false),
    (31, false, true),
    (33, true, true),
    (35, true, false),
];

/// How one kubeadm joins a control plane.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ControlPlaneJoin {
    minor: u64,
    pub api_version: &'static str,
    pub kubelet_uses_local_server: bool,
}

impl ControlPlaneJoin {
    pub fn of(kubeadm: &Version, local_mode: Option<bool>) -> Self {
        let minor = kubeadm.minor();
        let row = LOCAL_MODE.into_iter().rfind(|row| row.0 <= minor);
        let (_, default, settable) = row.unwrap_or_default();
        Self {
            minor,
            api_version: if minor >= V1BETA4_FROM {
                "kubeadm.k8s.io/v1beta4"
            } else {
                "kubeadm.k8s.io/v1beta3"
            },
            kubelet_uses_local_server: local_mode.filter(|_| settable).unwrap_or(default),
        }
    }

    /// What kubeadm skips as it joins etcd. It refuses a name that its minor lacks, so of the
    /// phases that the user has `given`, only those that concern etcd are passed on.
    pub fn phases_to_skip(self, given: &[String]) -> impl Iterator<Item = &str> {
        let given = given.iter().map(String::as_str);
        REPLACED_PHASES
            .into_iter()
            .filter(move |(since, _)| *since <= self.minor)
            .map(|(_, phase)| phase)
            .chain(given.filter(|phase| ETCD_PHASES.contains(phase)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_clusters_gate_counts_only_while_it_can_be_set() {
        let in_flag = |version: &str, gate| {
            Conventions::of(&version.parse().unwrap(), "r", gate).socket_in_flag
        };
        assert!(in_flag("1.31.4", Some(true)) && !in_flag("1.33.4", Some(true)));
        assert!(in_flag("1.33.4", None) && !in_flag("1.34.3", None));
        assert!(in_flag("1.35.0", Some(false)) && !in_flag("1.36.0", Some(false)));
    }

    #[test]
    fn kubeadm_hears_only_of_the_skipped_phases_that_concern_etcd() {
        let kubeadm = ControlPlaneJoin::of(&"1.29.4".parse().unwrap(), None);
        let given = ["wait-control-plane", "check-etcd"].map(str::to_owned);
        let skipped = Vec::from_iter(kubeadm.phases_to_skip(&given));
        assert!(skipped.contains(&"check-etcd") && skipped.contains(&"kubelet-start"));
        assert!(!skipped.contains(&"wait-control-plane"));
    }
}
