//! The container runtime: it runs each pod of the fake cluster, and the canary.

use serde_json::Value;

use super::{FakeNode, kubelet};
use crate::host::cri::pods::{Container, RuntimePod};
use crate::model::effective::CANARY;

impl FakeNode {
    pub(super) fn runtime_pods(&self) -> Vec<RuntimePod> {
        let objects = self.cluster.objects();
        let running = objects
            .pods
            .iter()
            .filter(|pod| pod["status"]["phase"] == "Running");
        let mut pods = Vec::from_iter(
            running.map(|pod| running_pod(pod, "main", self.container_restarts.get())),
        );
        if self.is_running() && kubelet::starts_pods(&self.last_settings()) {
            let manifest = self
                .last_settings()
                .canary_manifest()
                .and_then(|path| self.read(path));
            let canary =
                manifest.map(|text| running_pod(&serde_json::from_str(&text).unwrap(), CANARY, 0));
            pods.extend(canary.map(|pod| RuntimePod {
                is_static: true,
                ..pod
            }));
        }
        pods
    }
}

fn running_pod(pod: &Value, container: &str, attempt: u32) -> RuntimePod {
    let [namespace, name] = ["namespace", "name"].map(|key| pod["metadata"][key].as_str().unwrap());
    let container = Container {
        id: format!("{name}-{attempt}"),
        name: container.into(),
        attempt,
        is_running: true,
        ..Container::default()
    };
    RuntimePod {
        id: name.into(),
        name: format!("{namespace}/{name}"),
        is_up: true,
        containers: vec![container],
        ..RuntimePod::default()
    }
}
