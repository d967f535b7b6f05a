//! Objects that the API server stores and a plain client cannot decode, and the controller's health.

use serde_json::{Value, json};

use super::serving::is_approved;
use super::{cluster, label};
use crate::support::{Cluster, agent_config, eventually};

const FAR: &str = "9999-12-31T23:59:59Z";

#[track_caller]
fn patch(cluster: &Cluster, object: &str, patch: &Value) {
    cluster.kubectl(&format!("patch {object} --type merge --patch '{patch}'"));
}

/// Gives it managed fields that are far in the future, and nested deeper than serde_json goes.
#[track_caller]
fn make_odd(cluster: &Cluster, object: &str) {
    let fields = (0..200).fold(json!({}), |inner, _| json!({"f:a": inner}));
    let entry = json!({
        "manager": "tenant", "operation": "Update", "apiVersion": cluster.get(object)["apiVersion"],
        "time": FAR, "fieldsType": "FieldsV1", "fieldsV1": fields,
    });
    patch(
        cluster,
        object,
        &json!({"metadata": {"managedFields": [entry]}}),
    );
    let stored = cluster.kubectl(&format!("get {object} -o json --show-managed-fields"));
    assert!(
        stored.contains(FAR) && stored.matches("f:a").count() >= 200,
        "{object}"
    );
}

#[test]
#[ignore = "needs Docker"]
fn an_odd_pod_or_own_node_stops_no_apply() {
    let cluster = Cluster::shared();
    let host = cluster.host();
    host.join("").succeeds();
    host.wait_ready();
    host.run_pod();
    let (pod, node) = (format!("pod {}", host.name), format!("node {}", host.name));
    make_odd(&cluster, &pod);
    host.configure(agent_config("kubelet: {maxPods: 50}"));
    host.run("nodereg apply").succeeds();
    assert_eq!(host.configz()["maxPods"], 50);

    make_odd(&cluster, &node);
    let taint = json!({"key": "theirs", "effect": "NoExecute", "timeAdded": FAR});
    patch(&cluster, &node, &json!({"spec": {"taints": [taint]}}));
    host.configure(agent_config(
        "kubelet: {maxPods: 51}\nlabels: {odd: \"yes\"}",
    ));
    host.run("nodereg apply").succeeds();
    assert_eq!(label(&host.node(), "odd"), "yes");
    cluster.kubectl(&format!("delete {pod} --force"));
}

#[test]
#[ignore = "needs Docker"]
fn odd_objects_stop_neither_the_controller_nor_the_list_of_nodes() {
    let cluster = cluster();
    let member = cluster.bare_node("odd-member", &["192.0.2.31"]);
    let theirs = json!({"key": "theirs", "effect": "NoExecute", "timeAdded": FAR});
    patch(
        &cluster,
        "node odd-member",
        &json!({"spec": {"taints": [theirs]}}),
    );
    let pool = cluster.pool("odd", json!({"subnets": ["192.0.2.0/24"]}));
    cluster.apply(&json!({
        "apiVersion": "nodereg.io/v1alpha1", "kind": "NodePoolMember", "metadata": {"name": "odd-member"},
        "spec": {"pool": "odd", "tokenID": "abcdef", "requestedAt": FAR},
    }));
    cluster.kubectl("create service clusterip odd --tcp 80");
    let request = member.request_serving_certificate("DNS:odd-member,IP:192.0.2.31");
    let objects =
        format!("node/odd-member nrpool/odd nodepoolmember/odd-member service/odd csr/{request}");
    objects
        .split(' ')
        .for_each(|object| make_odd(&cluster, object));

    let control_plane = &cluster.control_plane;
    control_plane
        .run("nodereg nodes")
        .succeeds()
        .prints("odd-member");
    control_plane
        .run("nodereg token create --pool odd --ttl 1m")
        .succeeds();
    let ours = json!({"key": "ours", "effect": "NoSchedule"});
    pool.edit(json!({"taints": [ours], "servingCertificates": "Approve"}));
    pool.wait_updated();
    let taints = member.node()["spec"]["taints"].take();
    assert!(
        [theirs, ours]
            .iter()
            .all(|it| taints.as_array().unwrap().contains(it)),
        "{taints}"
    );
    eventually("the request is approved", || {
        is_approved(&cluster, &request)
    });
    eventually("the controller is healthy", || {
        health(&cluster, 10291) == "ok\n200"
    });
    // The NodePoolMember may go with its pool before kubectl comes to it.
    cluster.kubectl(&format!("delete --ignore-not-found {objects}"));
}

/// The body, and then the status.
fn health(cluster: &Cluster, port: u16) -> String {
    let curl = format!("curl -s -w '%{{http_code}}' 127.0.0.1:{port}/healthz");
    cluster.control_plane.run(&curl).stdout.trim().to_owned()
}

#[test]
#[ignore = "needs Docker"]
fn a_controller_is_unhealthy_until_it_may_read_its_lease() {
    let cluster = cluster();
    let control_plane = &cluster.control_plane;
    let grant = |verb: &str, resource: &str| {
        control_plane.sh(&format!(
            "kubectl create clusterrole unwell-{verb} --verb {verb} --resource {resource}
            kubectl create clusterrolebinding unwell-{verb} --clusterrole unwell-{verb} --user unwell"
        ));
    };
    grant("list", "nodepools");
    control_plane.sh("kubeadm kubeconfig user --client-name unwell >/root/unwell.conf
        systemd-run --unit unwell nodereg controller --kubeconfig /root/unwell.conf --metrics-address 127.0.0.1:10292");
    eventually("it says why it cannot work", || {
        let health = health(&cluster, 10292);
        health.starts_with("the Lease: ") && health.contains("403") && health.ends_with("\n503")
    });
    // It cannot write the Lease, so it never takes the lead from the other tests' controller.
    grant("get", "leases");
    eventually("it stands by", || health(&cluster, 10292) == "ok\n200");
    control_plane.sh("systemctl stop unwell
        kubectl delete clusterrole,clusterrolebinding unwell-list unwell-get");
}
