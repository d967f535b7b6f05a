//! The harness: clusters that tests share, and hosts that they own.

mod cluster;
mod container;
mod daemon;
mod dist;
mod guest;
mod host;
pub mod lab;
mod mishaps;
mod pools;
mod process;
pub mod proxy;
mod workload;

use std::thread::sleep;
use std::time::{Duration, Instant};

pub use cluster::{Cluster, Token};
pub use container::Container;
pub use daemon::{METRICS, package};
pub use dist::Dist;
pub use guest::Guest;
pub use host::{Host, lasting_taints};
pub use lab::{VERSION, undisturbed};
pub use mishaps::CURRENT;
pub use pools::{BareNode, Pool};
pub use process::{Output, Running};
pub use workload::Workload;

pub const ENV_FILE: &str = "/var/lib/kubelet/kubeadm-flags.env";
pub const KUBELET_CONFIG: &str = "/var/lib/kubelet/config.yaml";
pub const STATE: &str = "/var/lib/nodereg/state.json";

/// The kubelet accepts this setting when asked. In a real start it exits before it serves or registers.
pub const FATAL: &str = "kubelet: {imageServiceEndpoint: none.sock}";
/// This shows in the kubelet's file once [`FATAL`] is written.
pub const FATAL_SETTING: &str = "imageServiceEndpoint: none.sock";
/// This is part of the kubelet's last line when it exits on [`FATAL`].
pub const FATAL_WORDS: &str = "validate CRI v1 image API";

pub const TAINTED: &str = "nodeRegistration: {taints: [{key: a, effect: NoSchedule}]}";

/// How soon a fault must be named.
pub const PROMPTLY: Duration = Duration::from_secs(5);

/// How long any wait lasts. Only a failing test pays it, so it allows for a very busy machine, and
/// for emulation where there are guests.
fn patience() -> Duration {
    Duration::from_mins(if guest::has_begun() { 10 } else { 3 })
}

/// Waits until `condition` holds. `what` completes "timed out waiting until ...".
#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(
            start.elapsed() < patience(),
            "timed out waiting until {what}"
        );
        sleep(Duration::from_millis(200));
    }
}

/// A JoinConfiguration document with these top-level fields. Documents can be concatenated.
pub fn join_config(fields: &str) -> String {
    document("kubeadm.k8s.io/v1beta4", "JoinConfiguration", fields)
}

/// An AgentConfiguration document with these top-level fields.
pub fn agent_config(fields: &str) -> String {
    document("nodereg.io/v1alpha1", "AgentConfiguration", fields)
}

/// Removes the common indentation of `fields`, so that YAML can be indented with the test around it.
fn document(api_version: &str, kind: &str, fields: &str) -> String {
    let lines = || fields.lines().filter(|line| !line.trim().is_empty());
    let indent = lines()
        .map(|line| line.len() - line.trim_start().len())
        .min()
        .unwrap_or(0);
    let fields: Vec<_> = lines().map(|line| &line[indent..]).collect();
    format!(
        "---\napiVersion: {api_version}\nkind: {kind}\n{}\n",
        fields.join("\n")
    )
}

/// The blocks of shell commands in the section of a page that has this heading, its subsections included.
pub fn commands_in(page: &'static str, heading: &str) -> Vec<&'static str> {
    let (_, rest) = page
        .split_once(&format!("{heading}\n"))
        .expect("the heading");
    let level = heading.split(' ').next().unwrap();
    let section = rest.split(&format!("\n{level} ")).next().unwrap();
    let blocks = section.split("```sh\n").skip(1);
    blocks
        .map(|rest| rest.split_once("```").unwrap().0)
        .collect()
}
