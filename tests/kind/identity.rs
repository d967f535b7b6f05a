//! A machine's identity: a new host name, a clone and a replacement.

use serde_json::json;

use crate::support::{Cluster, ENV_FILE, TAINTED, eventually, join_config};

#[test]
#[ignore = "needs Docker"]
fn a_new_host_name_keeps_the_node_a_clone_is_refused_and_a_dead_machine_is_replaced() {
    let cluster = Cluster::shared();
    let host = cluster.managed_host("");
    let name = &host.name;

    host.sh("systemctl stop nodereg; hostname renamed");
    host.restart_kubelet();
    assert!(
        host.kubelet_args()
            .contains(&format!("--hostname-override={name}"))
    );
    assert_eq!(
        json!([
            host.status()["drift"],
            host.status()["pending"],
            cluster.get("node renamed")
        ]),
        json!([[], null, null])
    );

    let other = cluster.host();
    let disk = host.sh(&format!("tar -C / -cz etc/kubernetes etc/nodereg var/lib/nodereg var/lib/kubelet/{{pki,nodereg-managed,config.yaml}} {ENV_FILE} 2>/dev/null | base64"));
    host.wait_ready();
    other.write("/run/disk", disk);
    other.sh("base64 -d /run/disk | tar -C / -xz");
    other.join("").exits(3).says("cloned").says("nodereg reset");
    other.run("nodereg apply").exits(3).says("cloned");
    other.run("nodereg adopt").exits(3).says("cloned");
    other
        .run("nodereg reset --force")
        .succeeds()
        .never_mentions("kubectl delete");

    cluster.kubectl(&format!("label node {name} inherited=yes"));
    host.sh("systemctl stop kubelet");
    // Stands in for the node controller, which would take a minute.
    let dead = json!({"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}});
    cluster.kubectl(&format!(
        "patch node {name} --subresource status --patch '{dead}'"
    ));
    other.configure(join_config(TAINTED));
    other
        .join(&format!("--node-name {name}"))
        .succeeds()
        .says("inherited=yes")
        .says(&format!("kubectl taint node {name} a:NoSchedule"));
    assert_eq!(
        host.node()["status"]["nodeInfo"]["machineID"],
        other.read("/etc/machine-id")
    );
    eventually("the old machine sees that it was replaced", || {
        host.status()["problems"].to_string().contains("NodeTaken")
    });
    host.run("nodereg reset --force")
        .succeeds()
        .never_mentions("kubectl delete");
}
