//! Slow suites, for `make soak`.

mod api_server;
mod certificates;
mod disks;
mod dist;
mod install;
mod kills;
mod outages;
mod release;
mod restarts;
mod scheduler;
mod tutorial;

pub use kills::{kill_applies_at_random, kill_joins_at_random};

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
