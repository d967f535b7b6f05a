//! A Node that nodereg creates, against one that the kubelet creates.

use serde_json::{Value, json};

use crate::support::{Cluster, Host, agent_config, join_config, lasting_taints};

fn configure(host: &Host, args: &str, kubelet: &str) {
    let registration = format!(
        "nodeRegistration: {{taints: [{{key: a, effect: NoSchedule}}], kubeletExtraArgs: [{{name: node-labels, value: b=c}}, {args}]}}"
    );
    host.configure(
        join_config(&registration)
            + &agent_config(&format!(
                "kubelet: {{providerID: lab://x, maxPods: 9, {kubelet}}}"
            )),
    );
}

/// What two hosts can have in common.
fn comparable(host: &Host, node: &Value) -> Value {
    let (metadata, status) = (&node["metadata"], &node["status"]);
    let mut annotations = metadata["annotations"].clone();
    annotations
        .as_object_mut()
        .unwrap()
        .retain(|key, _| !key.contains("ttl") && !key.starts_with("nodereg.io"));
    let capacity = ["cpu", "memory", "pods", "hugepages-2Mi"].map(|name| &status["capacity"][name]);
    let address = host.sh("ip -4 -o address show eth0 | grep -oP 'inet \\K[0-9.]+'");
    let parts = json!([
        metadata["labels"],
        annotations,
        node["spec"]["providerID"],
        lasting_taints(node),
        capacity,
        status["addresses"]
    ]);
    serde_json::from_str(
        &parts
            .to_string()
            .replace(&host.name, "NAME")
            .replace(&address, "ADDRESS"),
    )
    .unwrap()
}

#[test]
#[ignore = "needs Docker"]
fn it_is_the_same_node_as_by_self_registration() {
    // Later kubelets have locked the gate that this turns off.
    let cluster = Cluster::shared_at("1.34.3");
    for (gate, args, proxy_version) in [
        (true, "", ""),
        (false, "{name: cloud-provider, value: external}", "v1.34.3"),
    ] {
        let (host, twin) = (cluster.host(), cluster.host());
        let gates = format!("featureGates: {{DisableNodeKubeProxyVersion: {gate}}}");
        configure(&host, args, &format!("{gates}, registerNode: false"));
        configure(&twin, args, &gates);

        let versions = host.node_versions_during(|| host.join("--wait-ready").succeeds());
        twin.join("--wait-ready").succeeds();

        // The first version is nodereg's alone: the kubelet had not started.
        let (first, last) = (&versions[0], host.node());
        assert_eq!(
            first["status"]["conditions"][0]["reason"],
            "AwaitingKubelet"
        );
        assert_eq!(
            first["status"]["nodeInfo"]["kubeProxyVersion"],
            proxy_version
        );
        assert_eq!(first["status"]["nodeInfo"], last["status"]["nodeInfo"]);
        assert!(
            versions
                .iter()
                .all(|node| !node["spec"].to_string().contains("unreachable"))
        );
        let expected = comparable(&twin, &twin.node());
        assert_eq!(comparable(&host, first), expected);
        assert_eq!(comparable(&host, &last), expected);
    }
}
