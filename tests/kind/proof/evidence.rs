//! What the proof sees of containers, of new pods and of the kubelet's server.

use serde_json::json;

use super::pods::{Pod, container, run_workload, tuned, wait_no_canary};
use super::{cordoned_host, set_in_unit};
use crate::support::{KUBELET_CONFIG, eventually};

#[test]
#[ignore = "needs Docker"]
fn a_kubelet_that_starts_no_pod_is_rolled_back_and_no_canary_is_left_even_by_a_crash() {
    let host = cordoned_host("");
    let pod = Pod::run(&host, "a", json!({}));
    host.set("kubelet: {podPidsLimit: 2}");
    host.run("nodereg apply").exits(5).says("starts no new pod");
    wait_no_canary(&host);
    pod.assert_unharmed();

    host.set("kubelet: {maxPods: 50}");
    host.sh("nodereg apply & until [[ -e /etc/kubernetes/manifests/nodereg-canary.yaml ]]; do :; done; kill -9 $!");
    host.set("");
    host.run("nodereg apply").succeeds();
    wait_no_canary(&host);
}

#[test]
#[ignore = "needs Docker"]
fn a_container_that_is_killed_undoes_the_change_with_or_without_the_api_server() {
    let host = cordoned_host("");
    let crashing = container(
        &host,
        "main",
        json!({"command": ["busybox", "sh", "-c", "busybox sleep 4; exit 1"]}),
    );
    let crashing = Pod::run(&host, "a", json!({"containers": [crashing]}));
    let config = host.read(KUBELET_CONFIG);
    // This stands for a setting whose harm nobody has foreseen.
    host.write("/opt/harm", format!(
        "grep -q 'maxPods: 50' {KUBELET_CONFIG} || exit 0
        ctr -n k8s.io containers list -q 'labels.\"io.kubernetes.container.name\"==victim' | xargs -n 1 ctr -n k8s.io tasks kill -s KILL"
    ));
    set_in_unit(&host, "ExecStartPre=-/bin/sh /opt/harm");
    host.set("kubelet: {maxPods: 50}");
    for (suffix, options) in [("b", ""), ("c", "--offline")] {
        let spec = json!({"restartPolicy": "Never", "containers": [container(&host, "victim", json!({}))]});
        let victim = Pod::run(&host, suffix, spec);
        let output = host.run(&format!("nodereg apply {options}")).exits(5);
        output
            .says(&format!("victim of {}", victim.id()))
            .never_mentions(&crashing.id());
        assert_eq!(host.read(KUBELET_CONFIG), config);
    }
}

#[test]
#[ignore = "needs Docker"]
fn a_rejected_pod_is_seen_although_its_owner_replaces_it_at_once() {
    let host = cordoned_host("kubelet: {allowedUnsafeSysctls: [net.core.somaxconn]}");
    let name = run_workload(&host, "StatefulSet", tuned());
    // No check can see this coming.
    set_in_unit(
        &host,
        &format!(
            "ExecStartPre=/bin/sh -c 'if grep -q \"maxPods: 50\" {KUBELET_CONFIG}; then sed -i s/somaxconn/rmem_max/ {KUBELET_CONFIG}; fi'"
        ),
    );
    host.set("kubelet: {allowedUnsafeSysctls: [net.core.somaxconn], maxPods: 50}");
    host.run("nodereg apply")
        .exits(5)
        .says(&format!("default/{name}-0"));
    host.cluster.kubectl(&format!("delete statefulset {name}"));
}

#[test]
#[ignore = "needs Docker"]
fn logs_and_exec_are_lost_only_on_purpose_and_a_serving_request_is_named() {
    let host = cordoned_host("");
    let other_ca = "authentication: {x509: {clientCAFile: /var/lib/kubelet/pki/kubelet.crt}}";
    for setting in ["address: 127.0.0.1", other_ca] {
        host.set(&format!("kubelet: {{{setting}}}"));
        host.run("nodereg apply")
            .exits(3)
            .says("[ERROR KubeletServer]");
    }
    // This stands for a way to lose the server that no check foresees.
    host.set("kubelet: {maxPods: 50}");
    let rule = "INPUT -p tcp --dport 10250 -j REJECT --reject-with tcp-reset";
    set_in_unit(
        &host,
        &format!(
            "ExecStartPre=-/bin/sh -c 'grep -q \"maxPods: 50\" {KUBELET_CONFIG} && iptables -I {rule} || iptables -D {rule}'"
        ),
    );
    host.run("nodereg apply")
        .exits(5)
        .says("logs and exec would fail");

    host.set("kubelet: {serverTLSBootstrap: true}");
    let result = host.run("nodereg apply -o json").succeeds().json();
    assert_eq!(result["inLine"], false);
    let fix = result["problems"][0]["fix"].as_str().unwrap();
    host.cluster
        .control_plane
        .sh(fix.split('`').nth(1).unwrap());
    eventually("the node is in line", || {
        host.run("nodereg apply -o json").succeeds().json()["inLine"] == true
    });

    host.set("kubelet: {serverTLSBootstrap: true, address: 127.0.0.1}");
    host.run("nodereg apply --ignore-preflight-errors KubeletServer")
        .succeeds();
}

#[test]
#[ignore = "needs Docker"]
fn a_join_names_its_serving_request() {
    let host = crate::support::Cluster::shared().host();
    host.set("kubelet: {serverTLSBootstrap: true}");
    host.join("")
        .succeeds()
        .says("not in line until")
        .says("kubectl certificate approve csr-");
}
