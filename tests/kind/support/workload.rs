//! Replicas that a drain can move, under a disruption budget.

use serde_json::json;

use super::{Cluster, join_config};

/// A namespace whose pods run only on the hosts that have joined with [`Workload::registration`].
pub struct Workload {
    cluster: Cluster,
    pub name: String,
}

impl Workload {
    pub fn new(cluster: &Cluster) -> Self {
        let name = super::lab::unique_name("workload");
        cluster.kubectl(&format!("create namespace {name}"));
        Self {
            cluster: cluster.clone(),
            name,
        }
    }

    /// The fields of a JoinConfiguration.
    pub fn registration(&self) -> String {
        let name = &self.name;
        format!(
            "nodeRegistration: {{taints: [{{key: {name}, effect: NoSchedule}}], kubeletExtraArgs: [{{name: node-labels, value: group={name}}}]}}"
        )
    }

    pub fn configuration(&self) -> String {
        join_config(&self.registration())
    }

    #[track_caller]
    pub fn kubectl(&self, args: &str) -> String {
        self.cluster.kubectl(&format!("-n {} {args}", self.name))
    }

    /// Runs a Deployment or a StatefulSet, named as its kind in lower case, until it is Ready.
    #[track_caller]
    pub fn run(&self, kind: &str, replicas: u32, min_available: u32) {
        let app = kind.to_lowercase();
        let metadata = json!({"name": app, "namespace": self.name});
        let selector = json!({"matchLabels": {"app": app}});
        let probe = json!({"exec": {"command": ["busybox", "true"]}, "periodSeconds": 3, "timeoutSeconds": 30});
        let pod = json!({
            "nodeSelector": {"group": self.name},
            "tolerations": [{"key": self.name, "operator": "Exists"}],
            "automountServiceAccountToken": false,
            "terminationGracePeriodSeconds": 1,
            "containers": [{"name": "main", "image": "localhost/pause:lab", "imagePullPolicy": "Never", "readinessProbe": probe}],
        });
        let spec = json!({"replicas": replicas, "selector": selector, "template": {"metadata": {"labels": {"app": app}}, "spec": pod}});
        self.cluster.apply(
            &json!({"apiVersion": "apps/v1", "kind": kind, "metadata": metadata, "spec": spec}),
        );
        let budget = json!({"selector": selector, "minAvailable": min_available});
        self.cluster.apply(&json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": metadata, "spec": budget}));
        self.wait_ready(&app);
    }

    #[track_caller]
    pub fn wait_ready(&self, app: &str) {
        self.kubectl(&format!("rollout status {app} {app} --timeout 10m"));
    }
}

impl Drop for Workload {
    fn drop(&mut self) {
        self.cluster.control_plane.run(&format!(
            "timeout 10 kubectl delete namespace {} --wait=false",
            self.name
        ));
    }
}
