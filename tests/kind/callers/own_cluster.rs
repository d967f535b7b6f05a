//! kind as the caller, and a cluster in the middle of an upgrade.

use std::collections::BTreeSet;

use super::assert_settled;
use crate::support::{Cluster, Container, lab, package};

/// Has kind build a cluster with these nodes beside its first, each named as kind names it.
pub fn assert_kind_joins_with_nodereg(nodes: &[&str]) {
    let name = lab::unique_name("cluster");
    let deb = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&deb, package("deb", "1.0.0")).unwrap();
    let mut args = vec![name.as_str(), deb.path().to_str().unwrap()];
    args.extend(
        nodes
            .iter()
            .map(|node| node.trim_end_matches(char::is_numeric)),
    );
    let container = |node: &str| Container::named(format!("{name}-{node}"));

    lab::run("create-opted-in-cluster", &args);

    let first = container("control-plane");
    first.sh("kubectl wait node --all --for condition=Ready --timeout 170s");
    for node in nodes {
        let host = container(node);
        assert_settled(&host);
        let field = |path: &str| {
            first.sh(&format!(
                "kubectl get node {} -o 'jsonpath={{{path}}}'",
                host.name
            ))
        };
        assert_eq!(
            field(".spec.providerID"),
            format!("kind://docker/{name}/{}", host.name)
        );
        if node.starts_with("control-plane") {
            assert!(field(".spec.taints").contains("node-role.kubernetes.io/control-plane"));
            assert_eq!(host.sh("curl -sk https://127.0.0.1:6443/readyz"), "ok");
        }
    }
    lab::run("remove-opted-in-cluster", &[&name]);
}

#[test]
#[ignore = "needs Docker"]
fn kind_creates_a_cluster_with_a_worker() {
    assert_kind_joins_with_nodereg(&["worker"]);
}

#[test]
#[ignore = "needs Docker"]
fn a_control_plane_may_be_a_minor_ahead_once_kubeadm_config_is() {
    let cluster = Cluster::own("1.33.4");
    let host = cluster.host_at("1.34.3");
    let version_errors = |args: &str| -> BTreeSet<String> {
        let report = host
            .run(&format!("nodereg check {} {args} -o json", cluster.token))
            .json();
        let findings = report["findings"].as_array().expect("a list of findings");
        let errors = findings
            .iter()
            .filter(|finding| finding["level"] == "error");
        let names = errors.map(|finding| finding["name"].as_str().unwrap().to_owned());
        // With the cluster out of reach there would be nothing to compare with.
        names
            .filter(|name| name.ends_with("Version") || name == "Discovery")
            .collect()
    };
    let control_plane = format!("--control-plane --certificate-key {}", "0".repeat(64));
    let (kubelet, kubeadm) = ("KubeletVersion".to_owned(), "KubeadmVersion".to_owned());
    assert_eq!(
        version_errors(&control_plane),
        [kubelet.clone(), kubeadm].into()
    );

    cluster.kubectl(
        "get configmap kubeadm-config -n kube-system -o yaml \
         | sed 's/kubernetesVersion: .*/kubernetesVersion: v1.34.3/' | kubectl replace -f -",
    );

    assert_eq!(version_errors(&control_plane), BTreeSet::new());
    assert_eq!(version_errors(""), [kubelet].into());
}
