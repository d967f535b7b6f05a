//! How long a good change takes on a healthy node with a pod.

use std::time::Instant;

use crate::summarise;
use crate::support::Cluster;

const ROUNDS: u32 = 7;

pub fn run(cluster: &Cluster) {
    let host = cluster.host();
    host.join("--wait-ready").succeeds();
    host.run_pod();
    let time = |round: u32| {
        host.set(&format!("kubelet: {{maxPods: {}}}", 50 + round));
        let start = Instant::now();
        host.run("nodereg apply")
            .succeeds()
            .never_mentions("not proved");
        start.elapsed().as_secs_f64()
    };
    summarise("apply", "s", (0..ROUNDS).map(time).collect());
}
