//! `nodereg explain` on a live cluster. `soak/scheduler` compares many more verdicts with the scheduler's.

use serde_json::{Value, json};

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

#[test]
#[ignore = "needs Docker"]
fn it_agrees_with_the_control_plane_on_refusals_resizes_and_resources() {
    // From 1.36, the API server refuses a resize that no node could grant.
    let host = Cluster::shared_at("1.34.3").host();
    let (cluster, name) = (&host.cluster, &host.name);
    host.write(
        "/root/admin.conf",
        cluster.control_plane.read("/etc/kubernetes/admin.conf"),
    );
    host.join("").succeeds();
    host.run_pod();
    let image = cluster.get(&format!("pod {name}"))["spec"]["containers"][0]["image"].take();
    cluster.kubectl(&format!("create namespace {name}"));
    let _namespace = Namespace(cluster, name.clone());
    eventually("the namespace takes pods", || {
        !cluster
            .get(&format!("serviceaccount default -n {name}"))
            .is_null()
    });
    let pod = |pod: &str, cpu: &str, mut spec: Value| {
        spec["nodeSelector"] = json!({"kubernetes.io/hostname": name});
        spec["tolerations"] = json!([{"operator": "Exists"}]);
        spec["containers"] = json!([{"name": "c", "image": image, "imagePullPolicy": "Never", "resources": {"requests": {"cpu": cpu}}}]);
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": pod, "namespace": name, "labels": {"team": pod}}, "spec": spec})
    };
    let get = |pod: &str| cluster.get(&format!("pod {pod} -n {name}"));
    let condition = |pod: &str, kind: &str| {
        let all = get(pod)["status"]["conditions"].take();
        let found = all
            .as_array()
            .into_iter()
            .flatten()
            .find(|it| it["type"] == kind);
        found.cloned().unwrap_or_default()
    };
    let explain = |args: &str| {
        host.run(&format!(
            "nodereg explain {args} -n {name} --kubeconfig /root/admin.conf"
        ))
    };
    let judge = |manifest: &Value| {
        host.write("/root/pod.json", manifest.to_string());
        explain(&format!("--node {name} -f /root/pod.json -o json"))
            .succeeds()
            .json()[0]
            .take()
    };

    let term = json!({"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"team": "blue"}}});
    let affinity =
        json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}});
    cluster.apply(&pod("loner", "0", json!({"affinity": affinity})));
    cluster.apply(&pod("neighbour", "100m", json!({})));
    eventually("both pods run", || {
        ["loner", "neighbour"]
            .iter()
            .all(|pod| get(pod)["status"]["phase"] == "Running")
    });

    // Any tenant can write this time into its own pod.
    let fields = json!({"metadata": {"managedFields": [{"manager": "odd", "operation": "Update", "apiVersion": "v1",
        "time": "9999-12-31T23:59:59Z", "fieldsType": "FieldsV1", "fieldsV1": {"f:metadata": {"f:labels": {"f:team": {}}}}}]}});
    cluster.kubectl(&format!(
        "patch pod loner -n {name} --type merge -p '{fields}'"
    ));
    assert!(
        cluster
            .get(&format!("pod loner -n {name} --show-managed-fields"))
            .to_string()
            .contains("9999-12-31")
    );

    // Each of these is refused by a rule that nodereg does not have.
    cluster.apply(&json!({
        "apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "db", "namespace": name},
        "spec": {"storageClassName": "missing", "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}},
    }));
    let volumes = json!({"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "db"}}]});
    for (pending, spec, said, open) in [
        (
            "blue",
            json!({}),
            "anti-affinity rules",
            "another pod's anti-affinity",
        ),
        (
            "hub",
            volumes,
            "unbound immediate PersistentVolumeClaims",
            "volumes",
        ),
    ] {
        cluster.apply(&pod(pending, "0", spec));
        eventually("the scheduler has refused it", || {
            condition(pending, "PodScheduled")["message"]
                .to_string()
                .contains(said)
        });
        explain(pending)
            .succeeds()
            .prints("fits on 0 of")
            .prints(said)
            .prints(&format!("not judged: {open}"))
            .never_mentions("--overwrite");
        let verdict = explain(&format!("{pending} --node {name} -o json"))
            .succeeds()
            .json()[0]
            .take();
        assert_eq!(
            json!([verdict["fits"], verdict["reason"]]),
            json!([false, "scheduler"])
        );
    }

    let resize = json!({"spec": {"containers": [{"name": "c", "resources": {"requests": {"cpu": "1000"}}}]}});
    cluster.kubectl(&format!(
        "patch pod neighbour -n {name} --subresource resize -p '{resize}'"
    ));
    eventually("the kubelet finds the resize infeasible", || {
        condition("neighbour", "PodResizePending")["reason"] == "Infeasible"
    });
    let small = pod("small", "50m", json!({}));
    let verdict = judge(&small);
    assert_eq!(
        json!([verdict["fits"], verdict["notJudged"]]),
        json!([true, []]),
        "{verdict}"
    );
    cluster.apply(&small);
    eventually("the scheduler agrees", || {
        get("small")["spec"]["nodeName"] == **name
    });

    let cases: Vec<Value> =
        serde_json::from_str(include_str!("../cases/placement/resources.json")).unwrap();
    for case in cases {
        let manifest = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "tried", "namespace": name}, "spec": case["spec"]});
        let answer = cluster.control_plane.sh(&format!(
            "kubectl create --dry-run=server --validate=false -f - <<<'{manifest}' 2>&1 || true"
        ));
        let expected = if case["invalid"].is_null() {
            "created"
        } else {
            "is invalid"
        };
        assert!(answer.contains(expected), "{case}: {answer}");
    }
}
