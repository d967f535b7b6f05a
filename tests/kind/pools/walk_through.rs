//! The manual's walk-through, and the later life of the member that it makes.

use serde_json::json;

use super::{POOL, cluster, label, steps, wait_event};
use crate::support::{ENV_FILE, eventually, lasting_taints};

const ROLE: &str = "node-role.kubernetes.io/gpu";
const TAINT: &str = "example.com/gpu=:NoSchedule";

#[test]
#[ignore = "needs Docker"]
fn a_token_makes_a_member_that_outlives_its_node_and_its_pool() {
    let cluster = cluster();
    let (host, admin) = (cluster.blank_host(), &cluster.control_plane);
    host.install_deb("1.0.0");
    let address = host.sh("hostname -I | cut -d ' ' -f 1");
    let [_, create, token, change, look] = steps()[..] else {
        panic!("the walk-through has other steps: {:#?}", steps());
    };
    let pool = cluster.existing_pool("gpu");

    admin.sh(&create.replace("192.0.2.0/24", &format!("{address}/32")));
    pool.edit(json!({"rollout": {"soak": "1s"}}));
    let printed = admin.run(token).succeeds();
    assert!(
        printed.stdout.lines().count() == 1 && printed.stderr.is_empty(),
        "{printed}"
    );
    let join = printed.stdout;
    let versions = host.node_versions_during(|| host.sh(&join));

    assert_eq!(lasting_taints(&versions[0]), [TAINT]);
    host.wait_label(ROLE, "");
    eventually("the kubelet serves a certificate of the cluster's", || {
        let curl = format!(
            "curl --silent --cacert /etc/kubernetes/pki/ca.crt https://{address}:10250/healthz"
        );
        admin.run(&curl).code == Some(0)
    });
    pool.wait_updated();
    assert_eq!(host.configz()["maxPods"], 60);

    admin.sh(change);
    assert_eq!(host.configz()["maxPods"], 80);
    let shown = admin.sh(look);
    let has_row = |words: &[&str]| {
        shown.lines().any(|line| {
            line.split_whitespace()
                .take(words.len())
                .eq(words.iter().copied())
        })
    };
    assert!(
        has_row(&["gpu", "1", "1", "Updated"]) && has_row(&[&host.name, "Ready", "gpu"]),
        "{shown}"
    );

    // The Node registers again, with the taints that the pool has by now.
    pool.edit(json!({"taints": [{"key": "later", "effect": "NoSchedule"}]}));
    eventually("the kubelet's flag follows", || {
        host.read(ENV_FILE).contains("taints=later:NoSchedule")
    });
    assert_eq!(host.taints(), ["later=:NoSchedule"]);
    cluster.kubectl(&format!("delete node {}", host.name));
    let versions = host.node_versions_during(|| host.sh("nodereg join"));
    assert_eq!(lasting_taints(&versions[0]), ["later=:NoSchedule"]);
    host.wait_label(ROLE, "");

    host.sh(&join);
    admin
        .run("nodereg token create --pool none")
        .exits(2)
        .says("no NodePool");

    pool.wait_updated();
    wait_event(&cluster, "gpu", "Updated");

    // Another pool's token moves the node only if an admin has made it for that name.
    let mut spec = pool.object()["spec"].take();
    spec["labels"]["moved"] = "".into();
    let other = cluster.pool("other", spec);
    host.wait_ready();
    host.join_with(&cluster.nodereg_token("--pool other"), "")
        .exits(4)
        .says("is Ready")
        .says("--node");
    assert_eq!(label(&host.node(), POOL), "gpu");
    host.sh(&admin.sh(&format!(
        "nodereg token create --pool other --node {}",
        host.name
    )));
    host.wait_label(POOL, "other");
    other.wait_updated();

    let pid = host.kubelet_pid();
    cluster.kubectl("delete nrpool gpu other");
    eventually("the controller has let go", || {
        host.node()["metadata"]["annotations"]["nodereg.io/pool"].is_null()
    });
    host.after_a_pass();
    assert!(label(&host.node(), ROLE) == "" && host.taints() == ["later=:NoSchedule"]);
    assert!(host.status()["pending"].is_null() && host.kubelet_pid() == pid);
}
