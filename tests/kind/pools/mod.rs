//! Node pools, with the controller as a Deployment under the packaged RBAC.

mod admission;
mod marks;
mod odd;
mod rollout;
mod serving;
mod soak;
mod startup;
mod walk_through;

use std::collections::BTreeSet;
use std::sync::Mutex;

use serde_json::{Value, json};

use crate::support::{Cluster, Host, Pool, commands_in, eventually};

const MANUAL: &str = include_str!("../../../docs/pools.md");
const POOL: &str = "node-restriction.kubernetes.io/nodereg-pool";
const TURN: &str = "node-restriction.kubernetes.io/nodereg-turn";

/// The shell commands of the manual's walk-through, a block for each step.
fn steps() -> Vec<&'static str> {
    commands_in(MANUAL, "## Walk-through")
}

/// The shared cluster, with the controller installed as the manual says.
fn cluster() -> Cluster {
    with_controller(Cluster::shared())
}

pub fn with_controller(cluster: Cluster) -> Cluster {
    static INSTALLED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    let mut installed = INSTALLED.lock().unwrap();
    if installed.insert(cluster.control_plane.name.clone()) {
        cluster.provide_controller();
        cluster.control_plane.sh(steps()[0]);
        eventually("a controller leads", || !cluster.leader().is_empty());
    }
    cluster
}

/// Joined hosts with these AgentConfiguration fields, in the order in which they get their turns.
fn members<const N: usize>(cluster: &Cluster, name: &str, fields: [&str; N]) -> (Pool, [Host; N]) {
    let mut hosts = fields.map(|_| cluster.managed_host(""));
    hosts.sort_by(|one, other| one.name.cmp(&other.name));
    for (host, fields) in hosts.iter().zip(fields) {
        host.set(fields);
        host.wait_ready();
        host.after_a_pass();
    }
    let names = Vec::from_iter(hosts.iter().map(|host| &host.name));
    let pool = cluster.pool(
        name,
        json!({"nodeNames": names, "rollout": {"strategy": "Restart", "soak": "1s"}}),
    );
    pool.wait_updated();
    (pool, hosts)
}

/// Waits until the pool has this phase, and asserts that no two nodes have a turn on the way.
#[track_caller]
fn wait_one_at_a_time(cluster: &Cluster, pool: &Pool, phase: &str) {
    let selector = format!("{TURN},{POOL}={}", pool.name);
    eventually(&format!("the pool is {phase}"), || {
        assert!(cluster.get(&format!("nodes --selector {selector}"))["items"][1].is_null());
        let object = pool.object();
        object["status"]["observedGeneration"] == object["metadata"]["generation"]
            && object["status"]["conditions"][0]["reason"] == phase
    });
}

/// The host's row of `nodereg nodes`.
fn row(host: &Host) -> Value {
    let command = format!(
        "nodereg nodes -o json -l kubernetes.io/hostname={}",
        host.name
    );
    host.cluster.control_plane.run(&command).succeeds().json()[0].take()
}

fn label(node: &Value, key: &str) -> Value {
    node["metadata"]["labels"][key].clone()
}

/// The message of the first Event with this reason on the object of this name.
#[track_caller]
fn wait_event(cluster: &Cluster, object: &str, reason: &str) -> String {
    let query = format!("events --field-selector involvedObject.name={object},reason={reason}");
    let message = || {
        cluster.get(&query)["items"][0]["message"]
            .as_str()
            .map(str::to_owned)
    };
    eventually(&format!("{object} has a {reason} Event"), || {
        message().is_some()
    });
    message().unwrap()
}
