//! Which requests for a serving certificate are approved.

use super::fake::{Cluster, signing_request};
use super::*;
use crate::cluster::signing_request::SERVING_SIGNER;
use crate::model::taint::CONTROL_PLANE_ROLE;

const APPROVED: &str = "/approval";

/// What is written when the member `name` asks for `names`. `change` is merged into the request,
/// the Node, the pool, another Node and the rest of the cluster.
async fn answer(name: &str, names: &str, change: Value) -> String {
    let shown =
        "192.0.2.1 192.0.2.2 192.0.2.7 192.0.2.8 192.0.2.9 198.51.100.1 127.0.0.1 0.0.0.0 other";
    let address = |address: &str| json!({"type": "Any", "address": address});
    let addresses = |list: &str| Value::from_iter(list.split(' ').map(address));
    let mut all = json!({
        "request": {"metadata": {"name": "r", "resourceVersion": "7"}, "spec": {
            "request": signing_request(name, names), "signerName": SERVING_SIGNER,
            "username": format!("system:node:{name}"), "groups": ["system:nodes"],
            "usages": ["digital signature", "server auth"]}},
        "node": {"metadata": {"name": name}, "status": {"addresses": addresses(shown)}},
        "other": {"metadata": {"name": "b"}, "status": {"addresses": addresses("::ffff:192.0.2.2 TAKEN")}},
        "pool": {"nodeNames": [name], "servingCertificates": "Approve", "subnets": ["192.0.2.0/24", "0.0.0.0/1"]},
        "rival": {},
        "cluster": {
            "/kubeadm-config": {"data": {"ClusterConfiguration": "controlPlaneEndpoint: 192.0.2.7:6443"}},
            "/cluster-info": {"data": {"kubeconfig": "clusters: [{cluster: {server: 'https://192.0.2.8'}}]"}},
            "/kubernetes": {"metadata": {}, "endpoints": [{"addresses": ["192.0.2.9"]}]},
            "/services": {"metadata": {}, "items": [{"metadata": {"name": "web", "namespace": "shop"}}]},
        },
    });
    json_patch::merge(&mut all, &change);
    let cluster = Cluster::new(all["cluster"].take());
    let fleet = &cluster.shared.fleet;
    for key in ["node", "other"] {
        fleet.nodes.put(parse(all[key].take()));
    }
    for key in ["pool", "rival"] {
        fleet.pools.put(pool(key, all[key].take()).into());
    }
    cluster.reconcile(&all["request"]).await
}

#[tokio::test]
async fn a_serving_certificate_names_only_what_is_the_nodes_own() {
    for (node, names, words) in [
        ("a", "a 192.0.2.1", APPROVED),
        ("a", "192.0.2.1", r#""resourceVersion":"7""#),
        ("a", "a other", "other is not the node's own host name"),
        ("a", "*.a", "not the node's own host name"),
        ("a", "198.51.100.1", "outside the pool's subnets"),
        ("a", "127.0.0.1", "outside the pool's subnets"),
        ("a", "0.0.0.0", "outside the pool's subnets"),
        ("a", "192.0.2.3", "does not show the address"),
        ("a", "::ffff:192.0.2.2", "192.0.2.2 is also that of Node b"),
        ("taken", "taken", "taken is also that of Node b"),
        ("a", "192.0.2.7", "the cluster endpoint's"),
        ("a", "192.0.2.8", "the cluster endpoint's"),
        ("a", "192.0.2.9", "the API server's"),
        ("web.shop", "web.shop", "that of Service"),
        ("web", "web", APPROVED),
        ("a", "a uri", "not for serving"),
        ("a", "", "not for serving"),
        ("10.0.0.1", "dns:10.0.0.1", "not the node's own host name"),
    ] {
        let written = answer(node, names, json!({})).await;
        assert!(written.contains(words), "{names}: {written}");
    }
}

#[tokio::test]
async fn a_request_is_refused_unless_everything_around_it_is_in_order() {
    let spec = |spec: Value| json!({"request": {"spec": spec}});
    let usages = |usages: &[&str]| spec(json!({"usages": usages}));
    let anothers = spec(json!({"request": signing_request("b", "a")}));
    let control_plane = json!({"node": {"metadata": {"labels": {CONTROL_PLANE_ROLE: ""}}}});
    let no_services = json!({"cluster": {"/services": null}});
    for (change, words) in [
        (spec(json!({"username": "admin"})), "not filed it itself"),
        (spec(json!({"groups": []})), "its subject"),
        (anothers, "its subject"),
        (usages(&["server auth", "client auth"]), "not for serving"),
        (usages(&["digital signature"]), "not for serving"),
        (control_plane, "an API server's too"),
        (json!({"node": {"metadata": {"name": "c"}}}), "no such Node"),
        (json!({"other": {"spec": 1}}), "which addresses are taken"),
        (json!({"pool": {"subnets": ["x"]}}), "not a subnet"),
        (no_services, "which names are reserved"),
    ] {
        let written = answer("a", "a", change).await;
        assert!(written.contains(words), "{words}: {written}");
        assert!(!written.contains(APPROVED), "{words}: {written}");
    }
}

#[tokio::test]
async fn only_a_pending_request_in_one_pool_that_approves_is_looked_at() {
    for change in [
        json!({"pool": {"servingCertificates": "Manual"}}),
        json!({"pool": {"nodeNames": []}}),
        json!({"rival": {"nodeNames": ["a"], "servingCertificates": "Approve"}}),
        json!({"request": {"status": {"conditions": [{"type": "Denied"}]}}}),
        json!({"request": {"spec": {"signerName": "example.com/other"}}}),
    ] {
        assert_eq!(answer("a", "a", change.clone()).await, "", "{change}");
    }
}
