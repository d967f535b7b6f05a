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
        let row = TABLE.iter().rfind(|row| row.since <= kubeadm.minor()).unwrap_or(&TABLE[0]);
        Self {
            socket_in_flag: !node_local_socket.filter(|_| row.gate_settable).unwrap_or(row.node_local_socket),
            pause_image: row.pause_tag.map(|tag| format!("{image_repository}/pause:{tag}")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_clusters_gate_counts_only_while_it_can_be_set() {
        let in_flag =
            |version: &str, gate| Conventions::of(&version.parse().unwrap(), "r", gate).socket_in_flag;
        assert!(in_flag("1.31.4", Some(true)) && in_flag("1.33.4", None) && in_flag("1.35.0", Some(false)));
        assert!(
            !in_flag("1.33.4", Some(true)) && !in_flag("1.34.3", None) && !in_flag("1.36.0", Some(false))
        );
    }
}
