//! Kubelet command-line flags, and the minor in which each removed one went.

use std::fmt::{self, Display};
use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::version::Version;

pub const BOOTSTRAP_KUBECONFIG: &str = "bootstrap-kubeconfig";
pub const CONFIG: &str = "config";
pub const CONFIG_DIR: &str = "config-dir";
pub const KUBECONFIG: &str = "kubeconfig";
pub const FEATURE_GATES: &str = "feature-gates";
pub const HOSTNAME_OVERRIDE: &str = "hostname-override";
pub const NODE_IP: &str = "node-ip";
pub const NODE_LABELS: &str = "node-labels";
pub const PAUSE_IMAGE: &str = "pod-infra-container-image";
pub const RUNTIME_ENDPOINT: &str = "container-runtime-endpoint";
pub const TAINTS: &str = "register-with-taints";

/// The first minor that refuses each flag, for when there is no kubelet to ask.
#[rustfmt::skip]
const REMOVED: &[(u64, &[&str])] = &[
    (24, &["network-plugin", "network-plugin-mtu", "cni-conf-dir", "cni-bin-dir", "cni-cache-dir",
           "docker-endpoint", "image-pull-progress-deadline", "experimental-dockershim-root-directory",
           "dynamic-config-dir", "non-masquerade-cidr", "experimental-check-node-capabilities-before-mount",
           "really-crash-for-testing"]),
    (25, &["experimental-kernel-memcg-notification"]),
    (26, &["add-dir-header", "alsologtostderr", "log-backtrace-at", "log-dir", "log-file", "log-file-max-size",
           "logtostderr", "one-output", "skip-headers", "skip-log-headers", "stderrthreshold"]),
    (27, &["container-runtime", "master-service-namespace"]),
    (30, &["azure-container-registry-config"]),
    (31, &["keep-terminated-pod-volumes", "iptables-drop-bit", "iptables-masquerade-bit"]),
    (34, &["cloud-config", "register-schedulable"]),
    (35, &[PAUSE_IMAGE]),
    (37, &["application-metrics-count-limit", "boot-id-file", "container-hints", "containerd",
           "containerd-namespace", "enable-load-reader", "event-storage-age-limit", "event-storage-event-limit",
           "global-housekeeping-interval", "log-cadvisor-usage", "machine-id-file", "storage-driver-user",
           "storage-driver-password", "storage-driver-host", "storage-driver-db", "storage-driver-table",
           "storage-driver-secure", "storage-driver-buffer-duration"]),
];

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Flag {
    pub name: String,
    pub value: String,
}

impl Flag {
    /// The kubelet takes `_` for `-`, so names are kept in the one spelling.
    pub fn new(name: &str, value: impl Into<String>) -> Self {
        Self {
            name: name.trim_start_matches(['-', '_']).replace('_', "-"),
            value: value.into(),
        }
    }

    /// Between nodereg's own layers these add up; of any other flag, the last one wins.
    pub fn is_additive(&self) -> bool {
        [NODE_LABELS, FEATURE_GATES].contains(&self.name.as_str())
    }

    /// The minor that removed this flag, if `kubelet` is that new.
    pub fn removed_in(&self, kubelet: &Version) -> Option<u64> {
        let (minor, _) = REMOVED
            .iter()
            .find(|(_, names)| names.contains(&self.name.as_str()))?;
        (kubelet.minor() >= *minor).then_some(*minor)
    }
}

impl Display for Flag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "--{}={}", self.name, self.value)
    }
}

/// Reads `--name=value`, `--name value` and the bare `--name` of a boolean.
pub fn parse_words(words: &[String]) -> Vec<Flag> {
    let mut words = words.iter().peekable();
    let mut flags = Vec::new();
    while let Some(word) = words.next() {
        let (name, value) = match word.split_once('=') {
            Some(pair) => pair,
            None => (
                word.as_str(),
                words
                    .next_if(|next| !is_flag(next))
                    .map_or("true", String::as_str),
            ),
        };
        flags.push(Flag::new(name, value));
    }
    flags
}

/// A negative number, as in `--oom-score-adj -999`, is a value.
fn is_flag(word: &str) -> bool {
    word.strip_prefix('-')
        .is_some_and(|rest| !rest.starts_with(|c: char| c.is_ascii_digit()))
}

pub fn values<'a>(flags: &'a [Flag], name: &str) -> impl Iterator<Item = &'a str> {
    flags
        .iter()
        .filter(move |flag| flag.name == name)
        .map(|flag| flag.value.as_str())
}

pub fn last<'a>(flags: &'a [Flag], name: &str) -> Option<&'a str> {
    values(flags, name).last()
}

pub fn node_ips(flags: &[Flag]) -> Vec<IpAddr> {
    super::split_list(last(flags, NODE_IP).unwrap_or_default())
        .filter_map(|ip| ip.parse().ok())
        .collect()
}

/// The flags of a static pod's program.
pub fn of_pod(pod: &Value) -> Vec<Flag> {
    let container = &pod["spec"]["containers"][0];
    let words = ["command", "args"]
        .into_iter()
        .filter_map(|list| container[list].as_array())
        .flatten();
    let flags = words
        .filter_map(Value::as_str)
        .skip_while(|word| !word.starts_with('-'));
    parse_words(&flags.map(Into::into).collect::<Vec<_>>())
}

/// Go's `strconv.ParseBool`.
pub fn parse_bool(text: &str) -> Option<bool> {
    match text {
        "1" | "t" | "T" | "true" | "TRUE" | "True" => Some(true),
        "0" | "f" | "F" | "false" | "FALSE" | "False" => Some(false),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_every_spelling_of_a_flag() {
        let words = [
            "--node_ip",
            "192.0.2.1",
            "--fail-swap-on",
            "-v=2",
            "--a=b=c",
        ]
        .map(String::from);
        assert_eq!(
            crate::model::join(parse_words(&words), " "),
            "--node-ip=192.0.2.1 --fail-swap-on=true --v=2 --a=b=c"
        );
    }

    #[test]
    fn a_flag_is_removed_from_its_minor_on() {
        let removed =
            |version: &str| Flag::new("cloud_config", "x").removed_in(&version.parse().unwrap());
        assert_eq!(
            [removed("1.33.9"), removed("1.34.0-rc.0"), removed("1.50.0")],
            [None, Some(34), Some(34)]
        );
    }

    #[test]
    fn a_negative_number_is_a_value() {
        let words = ["--oom-score-adj", "-999", "--v", "2"].map(String::from);
        assert_eq!(
            parse_words(&words),
            [Flag::new("oom-score-adj", "-999"), Flag::new("v", "2")]
        );
    }
}
