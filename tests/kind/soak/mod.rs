//! Slow suites, for `make soak`.

mod api_server;
mod certificates;
mod disks;
mod dist;
mod install;
mod kills;
mod outages;
mod profiles;
mod release;
mod restarts;
mod scheduler;
mod tutorial;

use crate::support::{Cluster, Host, TAINTED, join_config};

fn tainted_host() -> Host {
    let host = Cluster::shared().host();
    host.configure(join_config(TAINTED));
    host
}

#[track_caller]
fn assert_converged(host: &Host) {
    assert_eq!(host.taints(), ["a=:NoSchedule"]);
    assert_eq!(
        host.run("nodereg apply -o json").succeeds().json()["changed"],
        false
    );
}
