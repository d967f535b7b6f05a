//! What the guard adds to a start of the kubelet when nothing has changed.

use crate::support::Cluster;
use crate::{numbers, summarise};

const ROUNDS: usize = 15;

/// Milliseconds from when systemd begins a start to when it runs the kubelet, by its own clock.
const ONE_START: &str = "systemctl stop kubelet; systemctl reset-failed; systemctl start kubelet
    at() { systemctl show --value -p \"$1\"TimestampMonotonic kubelet; }
    echo $(at InactiveExit) $(at ExecMainStart)";

pub fn run(cluster: &Cluster) {
    let host = cluster.managed_host("");
    let starts = |what: &str| {
        let start = |_| {
            let times = numbers(&host.sh(ONE_START));
            host.wait_healthy();
            (times[1] - times[0]) / 1000.0
        };
        summarise(what, "ms", (0..ROUNDS).map(start).collect())
    };
    let with = starts("until the kubelet runs, with the guard");
    host.write(
        "/etc/systemd/system/kubelet.service.d/99-no-guard.conf",
        "[Service]\nExecStartPre=\n",
    );
    host.sh("systemctl daemon-reload");
    let without = starts("the same without");
    println!("the guard adds {:.0} ms", with - without);
}
