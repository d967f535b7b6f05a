//! Which token gets which name, and what is recorded before it does.

use super::fake::{Cluster, signing_request};
use super::*;
use crate::api::grant::Grant;
use crate::cluster::signing_request::{CLIENT_SIGNER, SigningRequest};
use crate::model::taint::CONTROL_PLANE_ROLE;

const EARLIER: &str = "2026-01-01T00:00:00Z";
const APPROVED: &str = "Approved";

fn request(groups: Vec<String>, change: &Value) -> Value {
    let mut request = json!({
        "metadata": {"name": "r", "uid": "u", "creationTimestamp": "2026-01-02T00:00:00Z"},
        "spec": {"request": signing_request("a", ""), "signerName": CLIENT_SIGNER, "usages": ["client auth"],
                 "username": "system:bootstrap:abcdef", "groups": groups},
    });
    json_patch::merge(&mut request, change);
    request
}

fn record(pool: &str, time: impl serde::Serialize) -> Value {
    json!({"metadata": {"name": "a"}, "spec": {"pool": pool, "tokenID": "x", "requestedAt": time}})
}

fn node(ready: &str, labels: Value) -> Value {
    json!({"metadata": {"name": "a", "creationTimestamp": EARLIER, "labels": labels}, "status": {"conditions": [{"type": "Ready", "status": ready}]}})
}

/// What is written for the request. `objects` may name the pool that lists the name, as `listed`.
async fn answer(request: &Value, mut objects: Value) -> String {
    let key = parse::<SigningRequest>(request.clone())
        .claims()
        .map(|it| it.key);
    if objects["/leases"].is_null() {
        objects["/leases"] = json!({"metadata": {}, "spec": {"holderIdentity": key}});
    }
    let cluster = Cluster::new(objects.clone());
    for name in ["gpu", "batch"] {
        let names = Vec::from_iter((objects["listed"] == name).then_some("a"));
        cluster
            .shared
            .fleet
            .pools
            .put(pool(name, json!({"nodeNames": names})).into());
    }
    if let Some(record) = objects.get("members/a") {
        cluster.shared.fleet.records.put(parse(record.clone()));
    }
    cluster.reconcile(request).await
}

#[tokio::test]
async fn a_token_gets_no_name_that_is_anothers_unless_an_admin_made_it_for_that_name() {
    let (ready, down) = (
        node("True", json!({})),
        node("Unknown", json!({POOL: "gpu"})),
    );
    let control_plane = node("Unknown", json!({CONTROL_PLANE_ROLE: ""}));
    let used = json!({"metadata": {}, "spec": {"holderIdentity": "another key"}});
    let mut named = record("gpu", Timestamp::now());
    named["spec"]["named"] = true.into();
    let (gpu, a) = (Some("gpu"), Some("a"));
    #[rustfmt::skip]
    let cases = [
        (gpu, None, json!({}), APPROVED),
        (None, None, json!({}), APPROVED),
        (Some("gone"), None, json!({}), "pool gone does not exist"),
        (gpu, None, json!({"nodes/a": ready, "listed": "gpu"}), "Node a is Ready"),
        (gpu, None, json!({"nodes/a": control_plane, "listed": "gpu"}), "is a control plane"),
        (gpu, None, json!({"nodes/a": down}), "not in the token's pool"),
        (None, None, json!({"nodes/a": down}), "not in the token's pool"),
        (gpu, None, json!({"nodes/a": down, "members/a": record("batch", EARLIER)}), "not in the token's pool"),
        (gpu, None, json!({"nodes/a": down, "members/a": record("gpu", EARLIER)}), APPROVED),
        (gpu, None, json!({"nodes/a": down, "listed": "gpu"}), APPROVED),
        (gpu, None, json!({"listed": "batch"}), "the pool batch lists a"),
        (None, None, json!({"listed": "batch"}), "the pool batch lists a"),
        (gpu, None, json!({"members/a": record("batch", Timestamp::now())}), "only just been admitted"),
        (gpu, None, json!({"members/a": record("batch", EARLIER)}), APPROVED),
        (gpu, None, json!({"members/a": named}), "a token of its own"),
        (gpu, Some("b"), json!({}), "is for the node b"),
        (gpu, a, json!({"nodes/a": ready, "members/a": record("batch", EARLIER)}), APPROVED),
        (None, a, json!({"nodes/a": control_plane, "listed": "batch"}), APPROVED),
        (gpu, a, json!({"listed": "batch"}), "remove it from its nodeNames"),
        (gpu, a, json!({"/leases": used}), "has been used"),
    ];
    for (pool, node, objects, words) in cases {
        let groups = Grant::groups_for(pool, node.map(|it| it.parse().unwrap()).as_ref());
        let written = answer(&request(groups, &json!({})), objects.clone()).await;
        let (before, decision) = written.rsplit_once('\n').unwrap_or(("", &written));
        assert!(
            decision.contains(words) && decision.contains("Denied") == (words != APPROVED),
            "{objects}: {written}"
        );
        assert_eq!(
            before.contains("tokenID"),
            words == APPROVED && pool.is_some(),
            "{objects}: {written}"
        );
        assert!(!written.contains("DELETE"), "{objects}: {written}");
    }
}

#[tokio::test]
async fn a_request_for_more_than_a_nodes_client_certificate_is_denied() {
    for spec in [
        json!({"request": signing_request("a", "a")}),
        json!({"request": signing_request("../a", "")}),
        json!({"request": "e30="}),
        json!({"usages": ["client auth", "server auth"]}),
    ] {
        let written = answer(
            &request(Grant::groups_for(None, None), &json!({"spec": spec})),
            json!({}),
        )
        .await;
        assert!(written.contains("Denied"), "{spec}: {written}");
    }
}

#[tokio::test]
async fn a_request_that_the_cluster_approves_decides_only_the_pool_of_a_new_node_and_only_once() {
    let words = ["tokenID", "DELETE", r#""nodereg.io/seen":"u""#, "approval"];
    let [enrols, removes, marks, _] = words;
    let seen = |uid: &str| json!({"metadata": {"annotations": {"nodereg.io/seen": uid}}});
    let (old, node) = (record("batch", EARLIER), node("True", json!({})));
    let no_pool = json!({"spec": {"groups": []}});
    #[rustfmt::skip]
    let cases = [
        (json!({}), json!({}), vec![enrols, marks]),
        (seen("forged"), json!({}), vec![enrols, marks]),
        (seen("u"), json!({}), vec![]),
        (json!({"status": null}), json!({}), vec![]),
        (json!({"spec": {"username": "system:node:a"}}), json!({}), vec![]),
        (json!({"spec": {"request": signing_request("../a", "")}}), json!({}), vec![]),
        (no_pool.clone(), json!({}), vec![]),
        (no_pool.clone(), json!({"members/a": old}), vec![removes, marks]),
        (no_pool.clone(), json!({"members/a": record("batch", "2026-01-03T00:00:00Z")}), vec![marks]),
        (no_pool, json!({"members/a": old, "nodes/a": node}), vec![marks]),
        (json!({}), json!({"members/a": old, "nodes/a": node}), vec![marks]),
    ];
    for (change, objects, wanted) in cases {
        let mut groups = Grant::groups_for(Some("gpu"), None);
        groups.push("system:bootstrappers:kubeadm:default-node-token".to_owned());
        let mut issued = request(groups, &json!({"status": {"certificate": "issued"}}));
        json_patch::merge(&mut issued, &change);
        let written = answer(&issued, objects.clone()).await;
        let done = Vec::from_iter(words.into_iter().filter(|word| written.contains(word)));
        assert_eq!(done, wanted, "{change} in {objects}");
    }
}
