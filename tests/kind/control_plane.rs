//! A second control plane, from its join to its reset. Each test has a cluster of its own.

use crate::support::{Cluster, ENV_FILE, Host, eventually, join_config, lasting_taints};

const ROLE: &str = "node-role.kubernetes.io/control-plane";
const EXCLUDED: &str = "node.kubernetes.io/exclude-from-external-load-balancers";

pub fn upload_certificates(cluster: &Cluster) -> String {
    cluster.control_plane.sh(
        "kubeadm init phase upload-certs --upload-certs --config /kind/kubeadm.conf | tail -n 1",
    )
}

pub fn configure(host: &Host, taints: &str) {
    let checks = "ignorePreflightErrors: [NumCPU]";
    host.configure(join_config(&format!(
        "nodeRegistration: {{imagePullPolicy: Never, {checks}, {taints}}}"
    )));
}

fn etcd(host: &crate::support::Container, path: &str) -> String {
    let pki = "/etc/kubernetes/pki/etcd";
    host.sh(&format!(
        "curl -sf --cacert {pki}/ca.crt --cert {pki}/healthcheck-client.crt --key {pki}/healthcheck-client.key https://127.0.0.1:2379{path}"
    ))
}

fn voting_members(cluster: &Cluster) -> usize {
    let list = etcd(&cluster.control_plane, "/v3/cluster/member/list -d '{}'");
    list.matches("peerURLs").count() - list.matches("isLearner").count()
}

fn assert_working_member(host: &Host, key: &str) {
    assert_eq!(voting_members(&host.cluster), 2);
    assert!(etcd(host, "/health").contains("\"true\""));
    assert_eq!(host.sh("curl -sk https://127.0.0.1:6443/readyz"), "ok");
    let labels = host.node()["metadata"]["labels"].take();
    assert!(labels[ROLE] == "" && labels[EXCLUDED] == "", "{labels}");
    assert!(!host.read(ENV_FILE).contains("register-with-taints"));
    host.assert_no_trace_of(&host.cluster.token);
    host.assert_no_trace_of(&crate::support::Token {
        secret: key.into(),
        ..host.cluster.token.clone()
    });
}

#[test]
#[ignore = "needs Docker"]
fn on_1_34_it_joins_tainted_from_the_start_is_marked_again_and_leaves_cleanly() {
    let cluster = Cluster::own(&crate::support::VERSION);
    let host = cluster.control_plane_host();
    configure(&host, "");
    host.join("--control-plane").exits(3).says("CertificateKey");
    let key = upload_certificates(&cluster);
    let join = || {
        // kubeadm 1.34 no longer knows this phase.
        let skip = "--skip-phases=control-plane-join/update-status";
        host.join(&format!(
            "--control-plane --certificate-key {key} {skip} -o json"
        ))
        .never_mentions(&key)
    };
    host.sh("mv /usr/bin/kubeadm /root");
    join().exits(3).says("KubeadmVersion");
    host.sh("mv /root/kubeadm /usr/bin");

    let versions = host.node_versions_during(|| join().succeeds());
    assert!(
        versions.len() > 1
            && versions
                .iter()
                .all(|node| lasting_taints(node) == [format!("{ROLE}=:NoSchedule")]),
        "{versions:#?}"
    );
    assert_working_member(&host, &key);
    assert!(
        !host
            .read("/etc/kubernetes/kubelet.conf")
            .contains(&cluster.token.endpoint),
        "it uses its own API server"
    );

    cluster.kubectl(&format!("label node {} {EXCLUDED}-", host.name));
    assert_eq!(join().succeeds().json()["changed"], false);
    assert!(host.node()["metadata"]["labels"][EXCLUDED].is_null());

    host.install_deb("1.0.0");
    cluster.kubectl(&format!("delete node {}", host.name));
    host.run("nodereg reset --force")
        .exits(3)
        .says("etcd member");
    host.restart_kubelet();
    assert!(host.wait_event("MarksMissing").contains("nodereg join"));
    cluster.kubectl(&format!("taint node {} theirs:PreferNoSchedule", host.name));
    host.run("nodereg join").succeeds();
    assert_eq!(
        host.taints(),
        [
            "theirs=:PreferNoSchedule".to_owned(),
            format!("{ROLE}=:NoSchedule")
        ]
    );

    host.run("nodereg reset --force")
        .succeeds()
        .prints("kubectl delete node");
    assert_eq!(voting_members(&cluster), 1);
    assert!(!host.exists("/etc/kubernetes/admin.conf"));

    // The node that `kubeadm init` made can be adopted too.
    let first = &cluster.control_plane;
    first.install_binary();
    first.sh("nodereg adopt");
    assert_eq!(
        first.run("nodereg apply -o json").succeeds().json()["changed"],
        false
    );
    assert_eq!(
        first.run("nodereg status -o json").json()["controlPlane"],
        true
    );
}

mod soak {
    use super::*;

    #[test]
    #[ignore = "needs Docker"]
    fn on_1_32_it_resumes_after_a_kill_and_ends_with_a_workers_taints() {
        let cluster = Cluster::own("1.32.3");
        let (host, worker) = (cluster.control_plane_host(), cluster.host());
        let taints = "taints: [{key: a, value: b, effect: NoSchedule}], kubeletExtraArgs: [{name: register-with-taints, value: 'c:PreferNoSchedule'}]";
        configure(&host, taints);
        configure(&worker, taints);
        let key = upload_certificates(&cluster);
        let args = format!("--control-plane --certificate-key {key}");

        let versions = host.node_versions_during(|| {
        let token = &cluster.token;
        host.sh(&format!("nodereg join {token} {args} & until [[ -e {ENV_FILE} ]]; do kill -0 $!; sleep 0.01; done; kill -9 $!"));
        host.join(&args).succeeds()
    });
        let wanted = ["a=b:NoSchedule", "c=:PreferNoSchedule"];
        assert!(
            versions.len() > 1 && versions.iter().all(|node| lasting_taints(node) == wanted),
            "{versions:#?}"
        );
        assert_working_member(&host, &key);

        worker.join("").succeeds();
        assert!(worker.read(ENV_FILE).contains("--register-with-taints"));
        eventually("both have the same taints", || {
            worker.taints() == wanted && host.taints() == wanted
        });

        host.run("nodereg reset --force").succeeds();
        assert_eq!(voting_members(&cluster), 1);
    }
}
