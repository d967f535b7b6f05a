//! One node's upgrade from 1.33 to 1.34, beside the steps by hand.

use std::time::Instant;

use crate::summarise;
use crate::support::{Cluster, Workload};

const ROUNDS: usize = 3;

pub fn run(cluster: &Cluster) {
    let time = |by_hand: bool| {
        let workload = Workload::new(cluster);
        let host = cluster.host_at("1.33.4");
        host.configure(workload.configuration());
        host.join("--wait-ready").succeeds();
        workload.run("Deployment", 3, 0);
        host.swap_kubelet("1.34.3");
        host.swap_program("kubeadm", "1.34.3");
        let node = &host.name;
        let start = Instant::now();
        if by_hand {
            cluster.kubectl(&format!("drain {node} --ignore-daemonsets"));
            host.sh("kubeadm upgrade node; systemctl restart kubelet");
            // The Node is still Ready from the old kubelet until the new one has spoken.
            cluster.control_plane.sh(&format!(
                "kubectl wait node {node} --for 'jsonpath={{.status.nodeInfo.kubeletVersion}}=v1.34.3'
                kubectl wait node {node} --for condition=Ready; kubectl uncordon {node}"
            ));
        } else {
            host.run("nodereg apply --drain --from-cluster")
                .succeeds()
                .never_mentions("not proved");
        }
        start.elapsed().as_secs_f64()
    };
    let (ours, by_hand) = (0..ROUNDS).map(|_| (time(false), time(true))).unzip();
    let longer = summarise("nodereg", "s", ours) - summarise("by hand", "s", by_hand);
    println!("nodereg takes {longer:.1} s longer");
}
