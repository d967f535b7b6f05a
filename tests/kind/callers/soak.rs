//! kind with a load balancer and a second etcd member, and a cluster in the middle of an upgrade.

use std::collections::BTreeSet;

use super::own_cluster::assert_kind_joins_with_nodereg;
use crate::support::Cluster;

#[test]
#[ignore = "needs Docker"]
fn kind_creates_a_cluster_with_several_control_planes() {
    assert_kind_joins_with_nodereg(&["control-plane2", "worker"]);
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
