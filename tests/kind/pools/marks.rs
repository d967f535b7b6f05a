//! Membership, labels and taints, against a node that tries to forge them.

use serde_json::json;

use super::{POOL, TURN, cluster, label, wait_event};
use crate::support::{eventually, lasting_taints};

const ROLE: &str = "node-role.kubernetes.io/batch";

#[test]
#[ignore = "needs Docker"]
fn the_controller_removes_only_its_own_and_a_node_can_forge_nothing() {
    let cluster = cluster();
    let (member, outsider) = (
        cluster.bare_node("marks-member", &[]),
        cluster.bare_node("marks-outsider", &[]),
    );
    cluster.kubectl("label node marks-member admins=yes");
    cluster.kubectl("taint node marks-member admins:NoSchedule");
    let pool = cluster.pool(
        "marks",
        json!({"nodeNames": [member.name], "labels": {ROLE: "", "admins": "yes"}, "taints": [{"key": "pools", "effect": "NoSchedule"}]}),
    );
    pool.wait_updated();
    assert!(label(&member.node(), ROLE) == "" && label(&member.node(), POOL) == "marks");

    let labels = member.node()["metadata"]["labels"].take();
    let own_record = labels
        .as_object()
        .unwrap()
        .keys()
        .find(|key| key.contains("nodereg-set-"))
        .unwrap();
    let digest = cluster
        .control_plane
        .sh("printf admins | sha256sum | cut -c -16");
    for forgery in [
        format!("node-restriction.kubernetes.io/nodereg-set-{digest}="),
        format!("{own_record}-"),
        format!("{TURN}=1"),
    ] {
        member
            .kubectl(&format!("label node marks-member {forgery}"))
            .exits(1)
            .says("is not allowed to modify labels");
    }
    outsider
        .kubectl(&format!("label node marks-outsider {POOL}=marks"))
        .exits(1)
        .says("Forbidden");
    let record = json!({"apiVersion": "nodereg.io/v1alpha1", "kind": "NodePoolMember", "metadata": {"name": outsider.name},
        "spec": {"pool": "marks", "tokenID": "x", "requestedAt": "2026-01-01T00:00:00Z"}});
    outsider
        .kubectl(&format!("create --validate=false -f - <<<'{record}'"))
        .exits(1)
        .says("Forbidden");
    for node in [&member, &outsider] {
        let forged =
            r#"nodereg.io/owned-labels=admins 'nodereg.io/pool={"taints":["admins:NoSchedule"]}'"#;
        node.kubectl(&format!("annotate --overwrite node {} {forged}", node.name))
            .succeeds();
    }

    // In two pools it is left as it is.
    let rival = cluster.pool(
        "marks-rival",
        json!({"nodeNames": [member.name], "labels": {"rival": ""}}),
    );
    for pool in [&pool, &rival] {
        assert!(
            pool.wait("Conflict", "NodeInTwoPools")
                .contains("marks-member (in marks and marks-rival)")
        );
    }
    wait_event(&cluster, "marks", "Conflict");
    pool.wait("Updated", "WaitingForNodes");
    assert_eq!(member.node()["metadata"]["labels"], labels);
    cluster.kubectl("delete nrpool marks-rival");

    pool.edit(json!({"nodeNames": ["marks-membre"]}));
    pool.wait_note("marks-membre", "NoNode");
    pool.wait("Updated", "WaitingForNodes");
    eventually("the node has left", || {
        member.node()["metadata"]["labels"] == json!({"admins": "yes"})
    });
    let taints = lasting_taints(&member.node());
    assert!(
        taints.contains(&"admins=:NoSchedule".to_owned())
            && !taints.contains(&"pools=:NoSchedule".to_owned())
    );
    assert!(outsider.node()["metadata"]["labels"].is_null());
}

#[test]
#[ignore = "needs Docker"]
fn a_no_execute_taint_goes_node_by_node_and_a_selected_label_waits_for_its_pod() {
    let cluster = cluster();
    let nodes = ["costly-1", "costly-2"].map(|name| cluster.bare_node(name, &[]));
    let pool = cluster.pool(
        "costly",
        json!({"nodeNames": ["costly-1", "costly-2"], "labels": {"used": "yes", "unused": "yes"}, "rollout": {"soak": "2s"}}),
    );
    pool.wait_updated();
    let container = json!({"name": "main", "image": "none"});
    cluster.apply(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "costly"},
        "spec": {"nodeName": "costly-2", "nodeSelector": {"used": "yes"}, "tolerations": [{"operator": "Exists"}], "containers": [container]}}));
    let is_tainted = |number: usize| {
        lasting_taints(&nodes[number].node()).contains(&"hard=:NoExecute".to_owned())
    };

    pool.edit(json!({"labels": null, "taints": [{"key": "hard", "effect": "NoExecute"}], "rollout": {"paused": true}}));
    eventually("what costs no pod is done", || {
        label(&nodes[1].node(), "unused").is_null() && label(&nodes[0].node(), "used").is_null()
    });
    pool.wait("Progressing", "Paused");
    assert!(label(&nodes[1].node(), "used") == "yes" && !is_tainted(0) && !is_tainted(1));

    pool.edit(json!({"rollout": {"paused": false}}));
    assert!(
        pool.wait("Progressing", "WaitingForPods")
            .contains("default/costly")
    );
    assert!(is_tainted(0) && !is_tainted(1) && label(&nodes[1].node(), "used") == "yes");

    cluster.kubectl("delete pod costly --force");
    pool.wait_updated();
    assert!(is_tainted(1) && label(&nodes[1].node(), "used").is_null());
}

#[test]
#[ignore = "needs Docker"]
fn the_api_server_refuses_a_bad_pool() {
    let cluster = cluster();
    let submit = |name: &str, spec| {
        let pool = json!({"apiVersion": "nodereg.io/v1alpha1", "kind": "NodePool", "metadata": {"name": name}, "spec": spec});
        cluster
            .control_plane
            .run(&format!("kubectl create --dry-run=server -f - <<<'{pool}'"))
    };
    submit("empty", json!(null)).succeeds();
    submit("a.b", json!({})).exits(1).says("no dot");
    for (spec, words) in [
        (
            json!({"kubelet": {"staticPodPath": "/tmp"}}),
            "staticPodPath",
        ),
        (
            json!({"kubelet": {"cpuManagerPolicy": "static"}}),
            "cpuManagerPolicy",
        ),
        (json!({"kubelet": {"maxPods": "many"}}), "maxPods"),
        (json!({"labels": {"a b": ""}}), "not a valid label key"),
        (json!({"labels": {POOL: "x"}}), "nodereg's own"),
        (
            json!({"taints": [{"key": "a", "effect": "Never"}]}),
            "NoExecute",
        ),
        (json!({"subnets": ["192.0.2.1"]}), "subnets"),
        (json!({"rollout": {"maxUnavailable": 0}}), "maxUnavailable"),
        (
            json!({"rollout": {"maxUnavailable": "101%"}}),
            "maxUnavailable",
        ),
        (json!({"rollout": {"strategy": "Replace"}}), "Drain"),
        (json!({"kubeletVersion": "latest"}), "kubeletVersion"),
    ] {
        submit("bad", spec).exits(1).says(words);
    }
}
