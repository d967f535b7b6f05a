//! Replicas that a drain can move, under a disruption budget.

use std::collections::BTreeMap;

use serde_json::{Value, json};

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

    /// Records each change of a pod from now on.
    pub fn watch(&self) -> PodWatch<'_> {
        let name = &self.name;
        self.cluster.control_plane.sh(&format!(
            "kubectl get --raw '/api/v1/namespaces/{name}/pods?watch=1&timeoutSeconds=3600' >/tmp/{name} 2>&1 &
            echo $! >/tmp/{name}.pid; until [[ -s /tmp/{name} ]]; do sleep 0.1; done"
        ));
        PodWatch(self)
    }
}

pub struct PodWatch<'a>(&'a Workload);

impl PodWatch<'_> {
    /// The fewest pods of `app` that were Ready and not being deleted, once all `replicas` had been. Also how many there were in all.
    pub fn fewest_ready(&self, app: &str, replicas: usize) -> (usize, usize) {
        let Workload { cluster, name } = self.0;
        let events = cluster.control_plane.sh(&format!(
            "kill -0 $(cat /tmp/{name}.pid); head -n $(wc -l </tmp/{name}) /tmp/{name}"
        ));
        let mut pods = BTreeMap::new();
        let mut counts = Vec::new();
        for event in events
            .lines()
            .map(|line| serde_json::from_str::<Value>(line).unwrap())
        {
            let (metadata, status) = (&event["object"]["metadata"], &event["object"]["status"]);
            if metadata["labels"]["app"] == app {
                let mut conditions = status["conditions"].as_array().into_iter().flatten();
                let is_ready = conditions.any(|it| it["type"] == "Ready" && it["status"] == "True");
                pods.insert(
                    metadata["uid"].to_string(),
                    is_ready && metadata["deletionTimestamp"].is_null(),
                );
                counts.push(pods.values().filter(|is_ready| **is_ready).count());
            }
        }
        let fewest = counts
            .into_iter()
            .skip_while(|count| *count < replicas)
            .min();
        (fewest.unwrap(), pods.len())
    }
}

impl Drop for PodWatch<'_> {
    fn drop(&mut self) {
        self.0
            .cluster
            .control_plane
            .run(&format!("kill $(cat /tmp/{}.pid)", self.0.name));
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
