//! Node pools, with the controller as a Deployment under the packaged RBAC.

mod marks;
mod odd;
mod rollout;
mod serving;
mod walk_through;

use std::sync::OnceLock;

use serde_json::Value;

use crate::support::{Cluster, eventually};

const MANUAL: &str = include_str!("../../../docs/pools.md");
const POOL: &str = "node-restriction.kubernetes.io/nodereg-pool";
const TURN: &str = "node-restriction.kubernetes.io/nodereg-turn";
const AUTOMATIC: &str = "restart: {policy: Automatic}";

/// The shell commands of the manual's walk-through, a block for each step.
fn steps() -> Vec<&'static str> {
    let (_, section) = MANUAL.split_once("## Walk-through").unwrap();
    let (section, _) = section.split_once("\n## ").unwrap();
    let blocks = section.split("```sh\n").skip(1);
    blocks
        .map(|rest| rest.split_once("```").unwrap().0)
        .collect()
}

/// The shared cluster, with the controller installed as the manual says.
fn cluster() -> Cluster {
    static CLUSTER: OnceLock<Cluster> = OnceLock::new();
    let install = || {
        let cluster = Cluster::shared();
        cluster.provide_controller();
        cluster.control_plane.sh(steps()[0]);
        eventually("a controller leads", || !cluster.leader().is_empty());
        cluster
    };
    CLUSTER.get_or_init(install).clone()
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
