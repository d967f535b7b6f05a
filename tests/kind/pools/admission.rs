//! Each refusal, with a real token against the real API server.

use serde_json::{Value, json};

use super::cluster;
use crate::support::{Cluster, Token, eventually};

/// Files requests for this name as the token's holder, all at once and each with a key of its own. Returns their names.
pub fn ask(cluster: &Cluster, token: &Token, name: &str, count: usize) -> Vec<String> {
    let spec = r#"{"request": "%s", "signerName": "kubernetes.io/kube-apiserver-client-kubelet", "usages": ["client auth"]}"#;
    let object = format!(
        r#"{{"apiVersion": "certificates.k8s.io/v1", "kind": "CertificateSigningRequest", "metadata": {{"generateName": "ask-"}}, "spec": {spec}}}"#
    );
    let names = cluster.control_plane.sh(&format!(
        "for _ in {{1..{count}}}; do
            printf '{object}' $(openssl req -new -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout /dev/null \
                -subj /O=system:nodes/CN=system:node:{name} | base64 -w 0) |
                kubectl --kubeconfig /dev/null --server https://{} --certificate-authority /etc/kubernetes/pki/ca.crt \
                    --token {} create --validate=false -f - -o name &
        done; wait",
        token.endpoint,
        token.value()
    ));
    let names = Vec::from_iter(names.lines().map(str::to_owned));
    assert_eq!(names.len(), count);
    names
}

/// `Approved` or `Denied`, and then the message.
fn decision(cluster: &Cluster, request: &str) -> String {
    let mut condition = Value::Null;
    eventually("the request is decided", || {
        condition = cluster.get(request)["status"]["conditions"][0].take();
        condition.is_object()
    });
    format!("{} {}", condition["type"], condition["message"])
}

#[test]
#[ignore = "needs Docker"]
fn a_token_gets_no_other_nodes_name_and_one_for_a_node_works_once() {
    let cluster = cluster();
    let _nodes =
        ["admit-ready", "admit-down", "admit-outsider"].map(|name| cluster.bare_node(name, &[]));
    cluster
        .pool("admit", json!({"nodeNames": ["admit-ready", "admit-down"]}))
        .wait_updated();
    cluster
        .pool("admit-rival", json!({"nodeNames": ["admit-listed"]}))
        .wait_note("admit-listed", "NoNode");
    let of_the_pool = cluster.nodereg_token("--pool admit");
    let of_the_node = cluster.nodereg_token("--pool admit --node admit-outsider");
    cluster.kubectl(r#"patch node admit-ready --subresource status --patch '{"status": {"conditions": [{"type": "Ready", "status": "True"}]}}'"#);

    for (token, name, outcome, words) in [
        (&of_the_pool, "admit-ready", "Denied", "is Ready"),
        (
            &of_the_pool,
            &cluster.control_plane.name,
            "Denied",
            "is a control plane",
        ),
        (
            &of_the_pool,
            "admit-outsider",
            "Denied",
            "not in the token's pool",
        ),
        (&of_the_pool, "admit-listed", "Denied", "admit-rival lists"),
        (
            &of_the_node,
            "admit-new",
            "Denied",
            "is for the node admit-outsider",
        ),
        (&of_the_pool, "admit-down", "Approved", ""),
        (&of_the_pool, "admit-new", "Approved", ""),
    ] {
        let decision = decision(&cluster, &ask(&cluster, token, name, 1)[0]);
        assert!(
            decision.contains(outcome) && decision.contains(words),
            "{name}: {decision}"
        );
    }
    assert_eq!(
        cluster.get("nodepoolmember admit-new")["spec"]["pool"],
        "admit"
    );

    let racing = ask(&cluster, &of_the_node, "admit-outsider", 4);
    let decisions = String::from_iter(racing.iter().map(|request| decision(&cluster, request)));
    assert_eq!(
        ["Approved", "has been used"].map(|words| decisions.matches(words).count()),
        [1, 3],
        "{decisions}"
    );

    let admin = &cluster.control_plane;
    let listed = admin
        .run("nodereg token list")
        .succeeds()
        .says("can become any node")
        .never_mentions(&of_the_pool.secret);
    let row = |token: &Token| {
        listed
            .stdout
            .lines()
            .find(|line| line.starts_with(&token.id))
            .unwrap()
    };
    assert!(
        row(&cluster.token).ends_with("ANY NODE") && row(&of_the_pool).ends_with("new nodes"),
        "{listed}"
    );
    assert!(row(&of_the_node).ends_with("already used"), "{listed}");
    let revoke = format!("nodereg token delete {}", of_the_pool.id);
    admin.run(&revoke).succeeds();
    admin.run(&revoke).exits(2).says("there is no token");
    cluster.kubectl("delete nrpool admit admit-rival");
}
