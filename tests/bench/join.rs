//! From the command to a Ready Node, and the command's own peak memory.

use crate::support::{Cluster, Host};
use crate::{numbers, summarise};

const ROUNDS: usize = 7;
const LOG: &str = "/run/bench.log";
/// Lines of nodereg's log, each of which starts with its time.
const MILESTONES: [&str; 3] = [
    "the checks passed",
    "received a client certificate",
    "starting the kubelet",
];

/// Seconds until Ready, and MiB at the peak. Hosts share a clock, so the two ends can be timed apart.
fn measure(host: &Host, command: &str) -> (f64, f64) {
    let nodes = format!(
        "/api/v1/nodes?watch=1&fieldSelector=metadata.name={}",
        host.name
    );
    let mut watch = host.cluster.control_plane.spawn(&format!(
        "exec 3< <(exec kubectl get -v 6 --raw '{nodes}'); watcher=$!
        grep -qm 1 '\"type\":\"Ready\",\"status\":\"True\"' <&3; echo $EPOCHREALTIME; kill $watcher || true"
    ));
    watch.says("200 OK");
    // The kernel keeps the high-water mark, so reading it now and then is enough. Children are not in it.
    let run = numbers(&host.sh(&format!(
        "exec 4<> <(:); start=$EPOCHREALTIME; {command} >{LOG} 2>&1 & pid=$!
        while status=; read -r -d '' status </proc/$pid/status; [[ $status =~ VmHWM:[[:space:]]*([0-9]+) ]]; do
            peak=${{BASH_REMATCH[1]}}; read -r -t 0.1 -u 4 || true
        done 2>/dev/null
        wait $pid; echo $start ${{peak:-0}}"
    )));
    (
        numbers(&watch.finish().succeeds().stdout)[0] - run[0],
        run[1] / 1024.0,
    )
}

fn milestones(host: &Host) -> [f64; 3] {
    let log = host.read(LOG);
    MILESTONES.map(|text| {
        let line = log.lines().find(|line| line.contains(text)).unwrap();
        numbers(&line[1..line.find("s]").unwrap()])[0]
    })
}

pub fn run(cluster: &Cluster) {
    let token = &cluster.token;
    let (mut ours, mut theirs, mut floor) = (Vec::new(), Vec::new(), Vec::new());
    let (mut profiles, mut first_start) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        let host = cluster.host();
        ours.push(measure(&host, &format!("nodereg join {token}")));
        profiles.push(milestones(&host));
        let start_kubelet_after = |preparation: &str| {
            host.sh(&format!("systemctl stop kubelet; {preparation}"));
            cluster.kubectl(&format!("delete node {}", host.name));
            measure(&host, "systemctl start kubelet")
        };
        // The floor is a kubelet that has its files and certificate already.
        floor.push(start_kubelet_after(""));
        first_start.push(start_kubelet_after(
            "rm /var/lib/kubelet/pki/kubelet.{crt,key}",
        ));
        drop(host);
        theirs.push(measure(
            &cluster.host(),
            &format!("kubeadm join {token} --ignore-preflight-errors SystemVerification"),
        ));
    }
    let seconds = |name: &str, runs: &[(f64, f64)]| {
        summarise(
            &format!("{name}, to Ready"),
            "s",
            runs.iter().map(|run| run.0).collect(),
        )
    };
    let memory = |name: &str, runs: &[(f64, f64)]| {
        summarise(
            &format!("{name}, peak memory"),
            "MiB",
            runs.iter().map(|run| run.1).collect(),
        )
    };
    let time_ratio = seconds("nodereg", &ours) / seconds("kubeadm", &theirs);
    seconds("floor", &floor);
    seconds("floor, making its serving certificate", &first_start);
    for (index, text) in MILESTONES.iter().enumerate() {
        summarise(
            &format!("nodereg, to \"{text}\""),
            "s",
            profiles.iter().map(|times| times[index]).collect(),
        );
    }
    let memory_ratio = memory("nodereg", &ours) / memory("kubeadm", &theirs);
    println!("nodereg / kubeadm: time {time_ratio:.2}, memory {memory_ratio:.2}");
}
