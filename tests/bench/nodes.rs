//! `nodereg nodes` on a large cluster. It leaves the cluster without controllers, so it runs last.

use serde_json::{Value, json};

use crate::support::{Cluster, eventually};
use crate::{numbers, summarise};

const NODES: usize = 5000;
const WRITERS: usize = 8;
const ROUNDS: usize = 5;

/// A real Node with its daemon's report, and the 50 images that a kubelet lists at most.
fn template(cluster: &Cluster) -> Value {
    let host = cluster.managed_host("");
    host.wait_ready();
    eventually("the daemon has published its report", || {
        host.node()["metadata"]["annotations"]["nodereg.io/report"].is_string()
    });
    let mut node = host.node();
    let image = |n: usize| {
        let name = format!("registry.example.com/team/service-{n}");
        json!({"names": [format!("{name}@sha256:{n:064x}"), format!("{name}:v1.{n}.0")], "sizeBytes": 123_456_789})
    };
    node["status"]["images"] = (0..50).map(image).collect();
    let metadata = &node["metadata"];
    node["metadata"] =
        json!({"labels": metadata["labels"], "annotations": metadata["annotations"]});
    node
}

/// No host can join afterwards.
pub fn populate(cluster: &Cluster) {
    if cluster.get("node worker-0000").is_object() {
        return;
    }
    let (template, control_plane) = (template(cluster), &cluster.control_plane);
    // They would spend the machine on Nodes that have no kubelet.
    control_plane.sh("rm /etc/kubernetes/manifests/kube-{controller-manager,scheduler}.yaml");
    eventually("the controllers have stopped", || {
        control_plane
            .run("pidof kube-controller-manager kube-scheduler")
            .stdout
            .is_empty()
    });
    let node = |n: usize| {
        let (mut node, name) = (template.clone(), format!("worker-{n:04}"));
        node["metadata"]["labels"]["kubernetes.io/hostname"] = name.as_str().into();
        node["metadata"]["name"] = name.into();
        node
    };
    for writer in 0..WRITERS {
        let items = Value::from_iter((writer..NODES).step_by(WRITERS).map(node));
        let list = json!({"apiVersion": "v1", "kind": "List", "items": items});
        control_plane.write(&format!("/root/nodes/{writer}.json"), list.to_string());
    }
    control_plane.sh(&format!(
        "printf '%s\\n' /root/nodes/*.json | xargs -P {WRITERS} -n 1 kubectl create --validate=false -f >/dev/null"
    ));
}

pub fn run(cluster: &Cluster) {
    populate(cluster);
    let control_plane = &cluster.control_plane;
    control_plane.install_binary();
    let (mut seconds, mut peaks, mut rows) = (Vec::new(), Vec::new(), 0);
    for _ in 0..ROUNDS {
        // The kernel keeps the high-water mark, so reading it now and then is enough.
        let run = numbers(&control_plane.sh(
            "exec 4<> <(:); start=$EPOCHREALTIME
            nodereg nodes --kubeconfig /etc/kubernetes/admin.conf >/run/nodes.txt & pid=$!
            while status=; read -r -d '' status </proc/$pid/status; [[ $status =~ VmHWM:[[:space:]]*([0-9]+) ]]; do
                peak=${BASH_REMATCH[1]}; read -r -t 0.02 -u 4 || true
            done 2>/dev/null
            wait $pid; echo $start $EPOCHREALTIME ${peak:-0} $(wc -l </run/nodes.txt)",
        ));
        seconds.push(run[1] - run[0]);
        peaks.push(run[2] / 1024.0);
        rows = run[3] as usize - 1;
    }
    assert!(rows >= NODES, "only {rows} Nodes were listed");
    summarise(&format!("{rows} Nodes listed"), "s", seconds);
    summarise("at the peak", "MiB", peaks);
}
