//! Real pods on a host's kubelet.

use serde_json::{Value, json};

use crate::support::{Host, eventually};

pub struct Pod<'a> {
    host: &'a Host,
    name: String,
}

impl<'a> Pod<'a> {
    /// Runs a pod on `host`. `spec` is a merge patch for a minimal one.
    #[track_caller]
    pub fn run(host: &'a Host, suffix: &str, spec: Value) -> Self {
        Self::run_requesting(host, suffix, json!({}), spec)
    }

    /// Like [`Pod::run`], with resource requests for its container.
    #[track_caller]
    pub fn run_requesting(host: &'a Host, suffix: &str, requests: Value, spec: Value) -> Self {
        // The runtime's sandbox image is the one image that every host has.
        let image =
            host.sh(r#"sed -n 's/^ *sandbox_image = "\(.*\)"/\1/p' /etc/containerd/config.toml"#);
        let name = format!("{}-{suffix}", host.name);
        let mut pod = json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": name},
            "spec": {
                "nodeName": host.name,
                "automountServiceAccountToken": false,
                "terminationGracePeriodSeconds": 0,
                "tolerations": [{"operator": "Exists"}],
                "containers": [{
                    "name": "main",
                    "image": image,
                    "imagePullPolicy": "Never",
                    "resources": {"requests": requests},
                }],
            },
        });
        json_patch::merge(&mut pod["spec"], &spec);
        host.cluster.apply(&pod);
        let pod = Self { host, name };
        eventually("the pod runs", || pod.status()["phase"] == "Running");
        pod
    }

    /// As messages name it.
    pub fn id(&self) -> String {
        format!("default/{}", self.name)
    }

    #[track_caller]
    pub fn status(&self) -> Value {
        self.host.cluster.get(&format!("pod {}", self.name))["status"].take()
    }

    /// Asserts that its first container still runs.
    #[track_caller]
    pub fn assert_unharmed(&self) {
        let status = self.status();
        assert!(
            status["phase"] == "Running" && status["containerStatuses"][0]["restartCount"] == 0,
            "{}: {status:#}",
            self.name
        );
    }

    pub fn delete(self) {
        let command = format!("delete pod {}", self.name);
        self.host.cluster.kubectl(&command);
    }
}

/// The spec of a pod that selects a label by `nodeSelector`.
pub fn selecting(key: &str, value: &str) -> Value {
    json!({"nodeSelector": {key: value}})
}

/// The spec of a pod that selects a label by required node affinity.
pub fn requiring(key: &str, value: &str) -> Value {
    let term = json!({"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]});
    json!({"affinity": {"nodeAffinity": {
        "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]},
    }}})
}
