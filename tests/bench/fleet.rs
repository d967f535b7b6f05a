//! Many real daemons, each with its own Node and credential, against one API server. They share a host, and
//! each sees its own copy of that host's files. Their kubelets are left out.

use std::collections::BTreeMap;
use std::thread::sleep;
use std::time::Duration;

use serde_json::json;

use crate::support::{Cluster, Host, eventually};
use crate::{numbers, summarise};

const SIZES: [usize; 2] = [10, 100];
const WINDOW: Duration = Duration::from_secs(90);

fn prepare(host: &Host, count: usize) {
    let credentials = host.cluster.control_plane.sh(&format!(
        "cd $(mktemp -d); pki=/etc/kubernetes/pki
        for n in {{1..{count}}}; do
            openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -keyout key -CA $pki/ca.crt -CAkey $pki/ca.key \
                -subj /O=system:nodes/CN=system:node:fleet-$n -addext basicConstraints=CA:FALSE -out crt 2>/dev/null
            cat crt key >$n.pem
        done
        tar -cz ./*.pem | base64"
    ));
    host.write("/root/fleet/credentials", credentials);
    host.sh(&format!(
        "cd /root/fleet; base64 -d credentials | tar -xz
        for n in {{1..{count}}}; do
            mkdir -p $n/{{kubelet/pki,run}}
            cp /var/lib/kubelet/{{*.yaml,*.env,nodereg-managed}} $n/kubelet; cp -r /var/lib/nodereg $n
            mv $n.pem $n/kubelet/pki/kubelet-client-current.pem
            sed -i s/{}/fleet-$n/ $n/nodereg/state.json
        done",
        host.name
    ));
    let info = host.node()["status"]["nodeInfo"].take();
    let node = |n| json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": format!("fleet-{n}")}, "status": {"nodeInfo": info}});
    host.cluster
        .apply(&json!({"apiVersion": "v1", "kind": "List", "items": Vec::from_iter((1..=count).map(node))}));
}

fn start(host: &Host, count: usize) {
    host.sh(&format!(
        "for n in {{1..{count}}}; do
            own=/root/fleet/$n
            systemd-run --quiet --unit fleet-$n -p \"BindPaths=$own/kubelet:/var/lib/kubelet $own/nodereg:/var/lib/nodereg $own/run:/run/nodereg\" \
                nodereg run -v
        done"
    ));
}

fn now(host: &Host) -> f64 {
    numbers(&host.sh("echo $EPOCHREALTIME"))[0]
}

/// The time, process and text of each request since `since`.
fn requests(host: &Host, since: f64) -> Vec<(f64, String, String)> {
    let log = host.sh(&format!("journalctl --no-hostname -o short-unix -u 'fleet-*' --since @{since:.6} | grep -E ': (GET|POST|PATCH) '"));
    let parse = |line: &str| {
        let [time, process, request] = line.splitn(3, ' ').collect::<Vec<_>>()[..] else {
            panic!("{line}")
        };
        (numbers(time)[0], process.to_owned(), request.to_owned())
    };
    log.lines().map(parse).collect()
}

/// The watches on a single Node that the API server has open.
fn watches(cluster: &Cluster) -> usize {
    let metric = r#"^apiserver_longrunning_requests.*resource="nodes",scope="resource".*WATCH"#;
    let output = cluster.control_plane.run(&format!(
        "kubectl get --raw /metrics | grep '{metric}' | cut -d ' ' -f 2"
    ));
    output.stdout.trim().parse().unwrap_or(0)
}

pub fn run(cluster: &Cluster) {
    let host = cluster.host();
    host.join("--wait-ready").succeeds();
    prepare(&host, SIZES[1]);
    let others = watches(cluster);
    for size in SIZES {
        host.sh("systemctl stop 'fleet-*'");
        let began = now(&host);
        start(&host, size);
        eventually("every daemon watches its Node", || {
            watches(cluster) >= others + size
        });
        sleep(WINDOW);
        // Each daemon's window begins with its own first request.
        let mut first = BTreeMap::new();
        let log = requests(&host, began);
        let count = log
            .iter()
            .filter(|(time, process, _)| {
                time - *first.entry(process).or_insert(*time) < WINDOW.as_secs_f64()
            })
            .count();
        println!(
            "{size} daemons: {count} requests in their first {WINDOW:?}, {:.2} each",
            count as f64 / size as f64
        );
    }

    let killed = now(&host);
    cluster.control_plane.sh("kill -9 $(pidof kube-apiserver)");
    eventually("every daemon has reconnected", || {
        watches(cluster) >= others + SIZES[1]
    });
    let asked = requests(&host, killed)
        .into_iter()
        .filter(|(_, _, request)| request == "GET /version");
    let last: BTreeMap<String, f64> = asked
        .map(|(time, process, _)| (process, time - killed))
        .collect();
    let within_a_second = |start: &f64| {
        last.values()
            .filter(|time| (*start..start + 1.0).contains(time))
            .count()
    };
    println!(
        "most reconnections in one second: {}",
        last.values().map(within_a_second).max().unwrap_or(0)
    );
    summarise(
        "reconnected after the API server was killed",
        "s",
        last.into_values().collect(),
    );
}
