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
pub fn measure(host: &Host, command: &str) -> (f64, f64) {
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

fn join_with_nodereg(host: &Host) -> (f64, f64) {
    measure(host, &format!("nodereg join {}", host.cluster.token))
}

pub fn join_with_kubeadm(host: &Host) -> (f64, f64) {
    let token = &host.cluster.token;
    measure(
        host,
        &format!("kubeadm join {token} --ignore-preflight-errors SystemVerification"),
    )
}

pub fn seconds(name: &str, runs: &[(f64, f64)]) -> f64 {
    let times = runs.iter().map(|run| run.0).collect();
    summarise(&format!("{name}, to Ready"), "s", times)
}

fn memory(name: &str, runs: &[(f64, f64)]) -> f64 {
    let peaks = runs.iter().map(|run| run.1).collect();
    summarise(&format!("{name}, peak memory"), "MiB", peaks)
}

pub fn run(cluster: &Cluster) {
    let (mut ours, mut theirs, mut floor) = (Vec::new(), Vec::new(), Vec::new());
    let mut profiles = Vec::new();
    for _ in 0..ROUNDS {
        let host = cluster.host();
        ours.push(join_with_nodereg(&host));
        profiles.push(milestones(&host));
        // The floor is a kubelet that has its files and certificate already.
        host.sh("systemctl stop kubelet");
        cluster.kubectl(&format!("delete node {}", host.name));
        floor.push(measure(&host, "systemctl start kubelet"));
        drop(host);
        theirs.push(join_with_kubeadm(&cluster.host()));
    }
    let time = seconds("nodereg", &ours);
    let (to_kubeadm, to_floor) = (
        time / seconds("kubeadm", &theirs),
        time / seconds("floor", &floor),
    );
    for (index, text) in MILESTONES.iter().enumerate() {
        summarise(
            &format!("nodereg, to \"{text}\""),
            "s",
            profiles.iter().map(|times| times[index]).collect(),
        );
    }
    let memory_ratio = memory("nodereg", &ours) / memory("kubeadm", &theirs);
    println!("nodereg / kubeadm: time {to_kubeadm:.2}, memory {memory_ratio:.2}");
    println!("nodereg / floor: time {to_floor:.2}");
}

/// A host that has booted, and has yet to read a page of the programs that only a join runs.
fn cold_host(cluster: &Cluster) -> Host {
    let host = cluster.host();
    // Other hosts keep the image's pages warm, so this one gets copies on its own volume.
    host.sh("for program in kubelet kubeadm nodereg; do
            cp -p /usr/bin/$program /var/$program; sync /var/$program
            mount --bind /var/$program /usr/bin/$program
            dd if=/var/$program iflag=nocache count=0 status=none
            [[ $(fincore --noheadings --output PAGES /var/$program) -eq 0 ]]
        done");
    host
}

pub fn run_cold(cluster: &Cluster) {
    let round = |_| {
        (
            join_with_nodereg(&cold_host(cluster)),
            join_with_kubeadm(&cold_host(cluster)),
        )
    };
    let (ours, theirs): (Vec<_>, Vec<_>) = (0..ROUNDS).map(round).unzip();
    let ratio = seconds("nodereg", &ours) / seconds("kubeadm", &theirs);
    println!("nodereg / kubeadm: time {ratio:.2}");
}
