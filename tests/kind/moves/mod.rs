//! A node outlives its address, its cluster's address and its cluster's CA.

mod address;
mod endpoint;
mod soak;

use crate::support::{Host, eventually};

const KUBELET_CONF: &str = "/etc/kubernetes/kubelet.conf";

/// What no move may change: the Node object, the Pod object, and the pod's process.
#[derive(Debug, PartialEq)]
struct Life {
    node: String,
    pod: String,
    process: String,
}

impl Life {
    /// Runs a pod on a joined host.
    fn begin(host: &Host) -> Self {
        host.run_pod();
        Self::of(host)
    }

    #[track_caller]
    fn of(host: &Host) -> Self {
        let pod = host.cluster.get(&format!("pod {}", host.name));
        let container = pod["status"]["containerStatuses"][0]["containerID"].as_str();
        let container = container.and_then(|id| id.strip_prefix("containerd://"));
        let container = container.unwrap_or_else(|| panic!("no container: {pod:#}"));
        Self {
            node: host.node()["metadata"]["uid"].to_string(),
            pod: pod["metadata"]["uid"].to_string(),
            process: host.sh(&format!(
                "ctr -n k8s.io tasks ls | grep '{container}.*RUNNING' | tr -s ' '"
            )),
        }
    }

    /// Asserts that nothing was replaced, and that no change is left half done.
    #[track_caller]
    fn assert_goes_on(&self, host: &Host) {
        host.wait_ready();
        assert_eq!(&Self::of(host), self);
        let status = host.status();
        assert!(
            status["registered"] == true && status["pending"].is_null(),
            "{status:#}"
        );
    }
}

/// Waits until a process of this name has a connection to `address`.
#[track_caller]
fn wait_connected(host: &Host, process: &str, address: &str) {
    eventually(&format!("{process} is connected to {address}"), || {
        host.sh(&format!("ss -Htnp state established dst {address}"))
            .contains(&format!("\"{process}\""))
    });
}
