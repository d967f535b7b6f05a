//! `nodereg explain` on a live cluster. `soak/scheduler` compares many more verdicts with the scheduler's.

use serde_json::json;

use crate::support::{Cluster, agent_config, eventually, join_config};

#[test]
#[ignore = "needs Docker"]
fn it_foresees_where_a_pending_pod_lands() {
    let host = Cluster::shared().host();
    let (cluster, name) = (&host.cluster, &host.name);
    host.write(
        "/root/admin.conf",
        cluster.control_plane.read("/etc/kubernetes/admin.conf"),
    );
    let describe_node = |taint: &str| {
        let taints =
            format!("nodeRegistration: {{taints: [{{key: {taint}, effect: NoSchedule}}]}}");
        host.write(
            "/root/node.yaml",
            join_config(&taints) + &agent_config(&format!("labels: {{pool: {name}}}")),
        );
    };
    let verdict = |target: &str| {
        let all = host
            .run(&format!(
                "nodereg explain {target} --kubeconfig /root/admin.conf -o json"
            ))
            .succeeds()
            .json();
        let own = all
            .as_array()
            .unwrap()
            .iter()
            .find(|verdict| verdict["pod"] == format!("default/{name}"));
        own.map(|verdict| verdict["reason"].clone())
    };
    cluster.apply(&json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name},
        "spec": {
            "nodeSelector": {"pool": name},
            "tolerations": [{"key": "tolerated", "operator": "Exists"}],
            "containers": [{"name": "main", "image": "none", "imagePullPolicy": "Never"}],
        },
    }));

    assert_eq!(
        verdict(&format!("--node {}", cluster.control_plane.name)),
        Some(json!("affinity"))
    );
    describe_node("other");
    assert_eq!(verdict("--config /root/node.yaml"), Some(json!("taint")));
    describe_node("tolerated");
    assert_eq!(verdict("--config /root/node.yaml"), Some(json!(null)));

    host.join("--config /root/node.yaml").succeeds();
    eventually("the scheduler agrees", || {
        cluster.get(&format!("pod {name}"))["spec"]["nodeName"] == **name
    });
    assert_eq!(verdict(&format!("--node {name}")), None);
}

/// Removes a test's namespace, even if the test fails.
struct Namespace<'a>(&'a Cluster, String);

impl Drop for Namespace<'_> {
    fn drop(&mut self) {
        self.0
            .control_plane
            .run(&format!("kubectl delete namespace {} --wait=false", self.1));
    }
}

#[test]
#[ignore = "needs Docker"]
fn it_gives_every_cause_for_a_workload_on_all_nodes() {
    let host = Cluster::shared().host();
    let (cluster, name) = (&host.cluster, &host.name);
    let node = &cluster.control_plane.name;
    host.write(
        "/root/admin.conf",
        cluster.control_plane.read("/etc/kubernetes/admin.conf"),
    );
    cluster.kubectl(&format!("create namespace {name}"));
    let _namespace = Namespace(cluster, name.clone());
    // The API server's own pod holds this port, in another namespace.
    let container = json!({"name": "main", "image": "none", "ports": [{"containerPort": 6443, "hostPort": 6443}],
        "resources": {"limits": {"cpu": 9999}}});
    for (app, replicas) in [("train", 2), ("idle", 0)] {
        let spec = json!({"containers": [container], "tolerations": [{"operator": "Exists"}],
            "nodeSelector": {"kubernetes.io/hostname": node}});
        cluster.apply(&json!({
            "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": app, "namespace": name},
            "spec": {"replicas": replicas, "selector": {"matchLabels": {"app": app}},
                "template": {"metadata": {"labels": {"app": app}}, "spec": spec}},
        }));
    }
    eventually(
        "the scheduler has refused both replicas for their port",
        || {
            let pods = cluster.get(&format!("pods -n {name}")).to_string();
            pods.matches("have free ports").count() == 2
        },
    );
    let explain = |args: &str| {
        host.run(&format!(
            "nodereg explain {args} -n {name} --kubeconfig /root/admin.conf"
        ))
    };

    explain("deploy/train")
        .succeeds()
        .prints("and 1 more of ReplicaSet/train-")
        .prints(&format!(
            "refused (host-port 6443/TCP; resources cpu) on 1 node: {node}"
        ))
        .prints("is taken by kube-system/kube-apiserver-");
    for (args, kinds) in [
        ("-l app=train", &["Pod", "Pod"][..]),
        ("deploy/idle", &["Deployment"]),
    ] {
        let verdicts = explain(&format!("{args} --node {node} -o json"))
            .succeeds()
            .json();
        let verdicts = verdicts.as_array().unwrap();
        assert_eq!(
            Vec::from_iter(verdicts.iter().map(|it| it["kind"].as_str().unwrap())),
            kinds
        );
        assert_eq!(verdicts[0]["reason"], "host-port");
        assert_eq!(verdicts[0]["causes"][1]["subject"], "cpu");
    }
    explain("sts/train")
        .exits(2)
        .says("the cluster has no StatefulSet train");
}
