//! A change is proved against the kubelet and the pods, and what is wrong with a node is named.

mod classes;
mod evidence;
mod guard;
mod nodes;
mod pod_loss;
mod pods;
mod problems;
mod restarts;
mod soak;
mod verdicts;

use std::collections::BTreeSet;

use serde_json::Value;

use crate::support::{Cluster, Host, eventually};

/// A setting that the kubelet accepts when asked, and on which it exits half a second into a real start.
const DIES_LATE: &str = "podLogsDir: /proc/pod-logs";
/// Part of its last line then.
const DYING_WORDS: &str = "error creating pod logs root directory";

const EXTRA_ARGS: &str = "/etc/default/kubelet";
const CONFIG_DROP_IN: &str = "/etc/kubernetes/kubelet.conf.d/50-test.conf";
const REPORT: &str = "nodereg.io/report";

/// A joined host with these AgentConfiguration fields, to which no pod of another test comes.
fn cordoned_host(fields: &str) -> Host {
    let host = Cluster::shared().host();
    host.set(fields);
    host.join("--wait-ready").succeeds();
    host.cluster.kubectl(&format!("cordon {}", host.name));
    host
}

/// Gives the kubelet a setting, from its next start on, in a file that nodereg does not own.
fn set_by_config_dir(host: &Host, field: &str) {
    let header = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration";
    host.write(CONFIG_DROP_IN, format!("{header}\n{field}\n"));
    host.write(
        EXTRA_ARGS,
        "KUBELET_EXTRA_ARGS=--config-dir=/etc/kubernetes/kubelet.conf.d\n",
    );
}

/// Replaces the test's own lines in the `[Service]` section of the kubelet's unit.
fn set_in_unit(host: &Host, lines: &str) {
    host.write(
        "/etc/systemd/system/kubelet.service.d/90-test.conf",
        format!("[Service]\n{lines}\n"),
    );
    host.sh("systemctl daemon-reload");
}

/// Waits until `read` has given a new value `count` times.
#[track_caller]
fn wait_changes(what: &str, count: usize, read: impl Fn() -> String) {
    let mut seen = BTreeSet::new();
    eventually(what, || {
        seen.insert(read());
        seen.len() > count
    });
}

/// Waits for renewals of the Node's Lease, which are 10 s apart.
#[track_caller]
fn wait_heartbeats(host: &Host, count: usize) {
    let lease = format!("-n kube-node-lease lease {}", host.name);
    wait_changes("the kubelet renews its Lease", count, || {
        host.cluster.get(&lease)["spec"]["renewTime"].to_string()
    });
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// Null if the Node has no condition of this type.
fn condition(node: &Value, kind: &str) -> Value {
    let found = items(&node["status"]["conditions"]).find(|condition| condition["type"] == kind);
    found.cloned().unwrap_or_default()
}

/// Waits until `RegistrationProblem` has this status and reason, and returns it.
#[track_caller]
fn wait_condition(host: &Host, status: &str, reason: &str) -> Value {
    let mut found = Value::Null;
    eventually(&format!("the condition is {status}: {reason}"), || {
        found = condition(&host.node(), "RegistrationProblem");
        found["status"] == status && found["reason"] == reason
    });
    found
}

/// Null if the Node has no report.
fn report(node: &Value) -> Value {
    let text = node["metadata"]["annotations"][REPORT].as_str();
    text.map_or(Value::Null, |text| {
        serde_json::from_str(text).expect("the report is JSON")
    })
}
