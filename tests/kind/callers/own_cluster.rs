//! kind as the caller.

use super::assert_settled;
use crate::support::{Container, lab, package};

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
