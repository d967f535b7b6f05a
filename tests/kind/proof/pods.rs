//! Real pods on a host's kubelet.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::items;
use crate::support::{Host, eventually};

pub struct Pod<'a> {
    host: &'a Host,
    pub name: String,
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
        let mut full = minimal_spec(host);
        full["containers"][0]["resources"] = json!({"requests": requests});
        json_patch::merge(&mut full, &spec);
        let name = format!("{}-{suffix}", host.name);
        host.cluster.apply(
            &json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": full}),
        );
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

/// A container that sleeps, with `more` merged in.
pub fn container(host: &Host, name: &str, more: Value) -> Value {
    // The runtime's sandbox image is the one image that every host has.
    let image =
        host.sh(r#"sed -n 's/^ *sandbox_image = "\(.*\)"/\1/p' /etc/containerd/config.toml"#);
    let mut container = json!({"name": name, "image": image, "imagePullPolicy": "Never"});
    json_patch::merge(&mut container, &more);
    container
}

pub fn minimal_spec(host: &Host) -> Value {
    json!({
        "nodeName": host.name,
        "automountServiceAccountToken": false,
        "terminationGracePeriodSeconds": 0,
        "tolerations": [{"operator": "Exists"}],
        "containers": [container(host, "main", json!({}))],
    })
}

/// Makes a Deployment, DaemonSet or StatefulSet on `host`, waits until it is Ready, and returns its name.
pub fn run_workload(host: &Host, kind: &str, spec: Value) -> String {
    let name = format!("{}-{}", host.name, kind.to_lowercase());
    let labels = json!({"app": name});
    let mut template = json!({"metadata": {"labels": labels}, "spec": minimal_spec(host)});
    json_patch::merge(&mut template["spec"], &spec);
    let spec = json!({"selector": {"matchLabels": labels}, "template": template});
    host.cluster.apply(
        &json!({"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}),
    );
    host.cluster
        .kubectl(&format!("rollout status {kind} {name} --timeout 3m"));
    name
}

/// Returns its name, as messages have it.
pub fn run_static_pod(host: &Host) -> String {
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "static"}, "spec": minimal_spec(host)});
    host.write("/etc/kubernetes/manifests/static.yaml", pod.to_string());
    let name = format!("static-{}", host.name);
    eventually("the static pod runs", || {
        host.cluster.get(&format!("pod {name}"))["status"]["phase"] == "Running"
    });
    format!("default/{name}")
}

/// Starts a plugin with two devices, and returns what a container needs to ask for one.
pub fn offer_devices(host: &Host) -> Value {
    host.write("/opt/device-plugin.pl", include_str!("device-plugin.pl"));
    host.sh("systemd-run --unit device-plugin perl /opt/device-plugin.pl");
    eventually("the Node has the devices", || {
        host.node()["status"]["allocatable"]["example.com/toy"] == "2"
    });
    json!({"resources": {"limits": {"example.com/toy": 1}}})
}

/// The spec of a pod that sets a sysctl which the kubelet must allow.
pub fn tuned() -> Value {
    json!({"securityContext": {"sysctls": [{"name": "net.core.somaxconn", "value": "1024"}]}})
}

/// The ID and the process of each container and sandbox that runs.
pub fn tasks(host: &Host) -> BTreeSet<String> {
    let list = host.sh("ctr -n k8s.io tasks list | awk '$3 == \"RUNNING\" { print $1, $2 }'");
    list.lines().map(str::to_owned).collect()
}

#[track_caller]
pub fn wait_no_canary(host: &Host) {
    assert!(!host.exists("/etc/kubernetes/manifests/nodereg-canary.yaml"));
    let pods = format!(
        "-n kube-system pods --field-selector spec.nodeName={}",
        host.name
    );
    eventually("no canary is left", || {
        let sandboxes =
            host.sh("ctr -n k8s.io containers list -q 'labels.\"io.kubernetes.pod.name\"~=canary'");
        let runs = |task: &String| sandboxes.lines().any(|id| task.starts_with(id));
        items(&host.cluster.get(&pods)["items"]).count() == 0 && !tasks(host).iter().any(runs)
    });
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
