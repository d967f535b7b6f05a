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
