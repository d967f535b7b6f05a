//! A member gets no pod before its driver is ready.

use serde_json::{Value, json};

use super::{cluster, row};
use crate::support::{Cluster, Host, Pool, eventually, lasting_taints};

pub const STARTING: &str = "nodereg.io/starting=:NoSchedule";

/// A pool, whose name is also that of its DaemonSet and of a taint that keeps other tests' pods away.
pub struct Gated {
    pub cluster: Cluster,
    pub pool: Pool,
    pub host: Host,
}

impl Gated {
    pub fn new(name: &str, mut startup: Value) -> Self {
        let cluster = cluster();
        startup["daemonSets"] = json!([format!("default/{name}")]);
        let taints = json!([{"key": name, "effect": "NoSchedule"}]);
        let pool = cluster.pool(
            name,
            json!({"labels": {"gated": name}, "taints": taints, "startup": startup}),
        );
        let host = cluster.blank_host();
        host.install_deb("1.0.0");
        Self {
            cluster,
            pool,
            host,
        }
    }

    pub fn join(&self) {
        let token = self
            .cluster
            .nodereg_token(&format!("--pool {}", self.pool.name));
        self.host.join_with(&token, "").succeeds();
    }

    fn pod_spec(&self, tolerations: Value) -> Value {
        let container =
            json!({"name": "main", "image": "localhost/pause:lab", "imagePullPolicy": "Never"});
        json!({"nodeSelector": {"gated": self.pool.name}, "tolerations": tolerations, "automountServiceAccountToken": false, "containers": [container]})
    }

    /// Its pod is Ready while the host has the file /run/driver/ready, which no boot keeps.
    pub fn run_driver(&self, toleration: Value) {
        let name = &self.pool.name;
        let mut pod = self.pod_spec(json!([toleration]));
        pod["volumes"] = json!([{"name": "run", "hostPath": {"path": "/run/driver", "type": "DirectoryOrCreate"}}]);
        pod["containers"][0]["volumeMounts"] = json!([{"name": "run", "mountPath": "/driver"}]);
        pod["containers"][0]["readinessProbe"] = json!({"exec": {"command": ["busybox", "test", "-e", "/driver/ready"]}, "periodSeconds": 1, "timeoutSeconds": 30});
        let spec = json!({"selector": {"matchLabels": {"app": name}}, "template": {"metadata": {"labels": {"app": name}}, "spec": pod}});
        self.cluster.apply(&json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": name}, "spec": spec}));
    }

    pub fn ready_the_driver(&self) {
        self.host
            .sh("mkdir -p /run/driver; touch /run/driver/ready");
    }

    /// Makes a pod that only this host suits, and returns how to name it to kubectl.
    pub fn add_pod(&self, suffix: &str) -> String {
        let name = format!("{}-{suffix}", self.pool.name);
        let spec = self.pod_spec(json!([{"key": self.pool.name, "operator": "Exists"}]));
        self.cluster.apply(
            &json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}),
        );
        format!("pod {name}")
    }

    pub fn is_bound(&self, pod: &str) -> bool {
        self.cluster.get(pod)["spec"]["nodeName"].is_string()
    }

    pub fn is_closed(&self) -> bool {
        self.host.taints().contains(&STARTING.to_owned())
    }

    #[track_caller]
    pub fn wait_until_it_awaits(&self, words: &str) {
        eventually(&format!("the pool says {words:?}"), || {
            self.pool
                .wait_note(&self.host.name, "Starting")
                .contains(words)
        });
    }
}

impl Drop for Gated {
    fn drop(&mut self) {
        self.cluster.control_plane.run(&format!(
            "timeout 10 kubectl delete nrpool,daemonset {} --wait=false",
            self.pool.name
        ));
    }
}

#[test]
#[ignore = "needs Docker"]
fn a_new_member_gets_no_pod_until_its_daemon_set_and_its_driver_are_ready() {
    let theirs = json!([{"key": "theirs", "effect": "NoSchedule"}]);
    let gated = Gated::new(
        "starting",
        json!({"csiDrivers": ["disks.example.com"], "taints": theirs}),
    );
    let Gated {
        cluster,
        pool,
        host,
    } = &gated;
    let pod = gated.add_pod("work");

    let versions = host.node_versions_during(|| gated.join());

    assert_eq!(
        lasting_taints(&versions[0]),
        ["starting=:NoSchedule", "theirs=:NoSchedule", STARTING]
    );
    cluster.kubectl(&format!("taint node {} theirs-", host.name));
    gated.wait_until_it_awaits("default/starting does not exist");
    gated.run_driver(json!({"key": "starting", "operator": "Exists"}));
    gated.wait_until_it_awaits("does not tolerate nodereg.io/starting");
    gated.run_driver(json!({"operator": "Exists"}));
    gated.wait_until_it_awaits("is not Ready here");
    gated.ready_the_driver();
    eventually("`nodes` names the driver alone", || {
        row(host)["message"] == "CSI driver disks.example.com is not registered"
    });
    assert!(row(host)["rollout"] == "Starting" && !gated.is_bound(&pod));

    let drivers = json!({"spec": {"drivers": [{"name": "disks.example.com", "nodeID": "a"}]}});
    cluster.kubectl(&format!(
        "patch csinode {} --type merge --patch '{drivers}'",
        host.name
    ));
    eventually("the pod is bound", || gated.is_bound(&pod));
    pool.wait_updated();

    let versions = host.node_versions_during(|| {
        host.restart_kubelet();
        host.after_a_pass();
    });
    for node in versions.iter().chain([&host.node()]) {
        assert_eq!(lasting_taints(node), ["starting=:NoSchedule"]);
    }
}
