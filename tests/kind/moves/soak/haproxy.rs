//! The daemon behind a load balancer that cuts idle connections. Idling takes minutes.

use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::moves::wait_connected;
use crate::support::{Cluster, Host, PROMPTLY, lab, undisturbed};

const BALANCER: &str = "127.0.0.1:8443";
const IDLE_MINUTES: usize = 3;

/// The mode and timeouts of the sample in kubeadm's "High Availability Considerations".
fn start_haproxy(host: &Host) {
    lab::run("add-haproxy", &[&host.name]);
    host.write(
        "/etc/haproxy.cfg",
        format!(
            "global
  maxconn 100
defaults
  mode tcp
  timeout connect 5s
  timeout client 35s
  timeout server 35s
listen apiserver
  bind {BALANCER}
  server first {}
",
            host.cluster.token.endpoint
        ),
    );
    host.serve(8443, "/opt/haproxy/haproxy -db -f /etc/haproxy.cfg");
}

fn requests(host: &Host) -> Vec<String> {
    let journal = host.sh("journalctl --sync; journalctl --unit nodereg --output short-precise");
    let methods = ["GET /", "PATCH /", "POST /", "PUT /", "DELETE /"];
    let is_request = |line: &&str| methods.iter().any(|method| line.contains(method));
    journal
        .lines()
        .filter(is_request)
        .map(str::to_owned)
        .collect()
}

#[test]
#[ignore = "needs Docker"]
fn behind_haproxy_the_daemon_idles_and_still_watches() {
    let host = Cluster::shared().managed_host("labels: {pool: a}");
    start_haproxy(&host);
    host.sh(&format!("nodereg join {BALANCER} --change-endpoint"));
    host.wait_ready();
    // The running daemon follows the kubelet to the new address.
    wait_connected(&host, "nodereg", BALANCER);
    host.write(
        "/etc/systemd/system/nodereg.service.d/verbose.conf",
        "[Service]\nExecStart=\nExecStart=/usr/bin/nodereg run -v\n",
    );
    host.sh("systemctl daemon-reload");
    host.restart_daemon();

    // These sleeps are the measurement. The first lets the requests of the start go by.
    sleep(Duration::from_secs(20));
    let before = requests(&host).len();
    assert!(before > 0, "the daemon logs no requests");
    sleep(Duration::from_secs(60 * IDLE_MINUTES as u64));
    let idle = requests(&host).split_off(before);
    assert!(idle.len() <= IDLE_MINUTES, "{idle:#?}");

    // Just past the timeout, a watch that was cut would be waiting to reconnect.
    for quiet in [0, 37, 41] {
        sleep(Duration::from_secs(quiet));
        undisturbed(|| {
            host.cluster
                .kubectl(&format!("label node {} pool-", host.name));
            let removed = Instant::now();
            host.wait_label("pool", "a");
            assert!(removed.elapsed() < PROMPTLY, "{:?}", removed.elapsed());
        });
    }
}
