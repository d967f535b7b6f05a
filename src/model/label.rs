//! Node labels, and which of them a node may set on itself.

use std::collections::BTreeMap;

use super::flag::{self, Flag};
use super::name::{NodeName, check_key, check_value};
use crate::error::{Error, Result};

pub type Labels = BTreeMap<String, String>;

/// The labels of a control plane. Their values are empty.
pub const CONTROL_PLANE: [&str; 2] = [
    super::taint::CONTROL_PLANE_ROLE,
    "node.kubernetes.io/exclude-from-external-load-balancers",
];

const RESERVED_DOMAINS: [&str; 2] = ["kubernetes.io", "k8s.io"];
const KUBELET_DOMAINS: [&str; 2] = ["kubelet.kubernetes.io", "node.kubernetes.io"];
const KUBELET_KEYS: [&str; 10] = [
    "kubernetes.io/hostname",
    "kubernetes.io/os",
    "kubernetes.io/arch",
    "beta.kubernetes.io/os",
    "beta.kubernetes.io/arch",
    "beta.kubernetes.io/instance-type",
    "topology.kubernetes.io/zone",
    "topology.kubernetes.io/region",
    "failure-domain.beta.kubernetes.io/zone",
    "failure-domain.beta.kubernetes.io/region",
];

/// The kubelet exits on any other key in `--node-labels`, and NodeRestriction refuses it in a patch.
pub fn node_may_set(key: &str) -> bool {
    let prefix = key.split_once('/').map_or("", |(prefix, _)| prefix);
    let within = |domain: &&str| {
        prefix
            .strip_suffix(domain)
            .is_some_and(|subdomain| subdomain.is_empty() || subdomain.ends_with('.'))
    };
    !RESERVED_DOMAINS.iter().any(within)
        || KUBELET_DOMAINS.iter().any(within)
        || KUBELET_KEYS.contains(&key)
}

/// Reads the value of `--node-labels`.
pub fn parse_list(text: &str) -> Result<Labels> {
    super::split_list(text)
        .map(|item| {
            let (key, value) = item.split_once('=').ok_or_else(|| {
                Error::config(format!("label {item:?} has no value"))
                    .fix("write key=value, or key= for an empty one")
            })?;
            let key = key.trim();
            let value = value.trim();
            check_key(key).and_then(|()| check_value(value))?;
            Ok((key.to_owned(), value.to_owned()))
        })
        .collect()
}

/// Adds up every `--node-labels`.
pub fn of_flags(flags: &[Flag]) -> Result<Labels> {
    parse_list(&super::join(flag::values(flags, flag::NODE_LABELS), ","))
}

/// `labels` after a merge patch.
pub fn patched<'a>(
    labels: &Labels,
    changes: impl IntoIterator<Item = (&'a String, &'a serde_json::Value)>,
) -> Labels {
    let mut labels = labels.clone();
    for (key, value) in changes {
        match value.as_str() {
            Some(value) => labels.insert(key.clone(), value.to_owned()),
            None => labels.remove(key),
        };
    }
    labels
}

pub fn format_list(labels: &Labels) -> String {
    let pairs = labels.iter().map(|(key, value)| format!("{key}={value}"));
    super::join(pairs, ",")
}

pub fn refusal(node: &NodeName, key: &str, value: &str) -> String {
    let command = admin_command(node, key, value);
    format!("label {key} is left out: a node may not set it on itself. An admin can: {command}")
}

pub fn admin_command(node: &NodeName, key: &str, value: &str) -> String {
    format!("kubectl label node {node} {key}={value} --overwrite")
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn reserved_prefixes_are_refused_except_the_kubelets_own() {
        for key in [
            "pool",
            "notkubernetes.io/a",
            "node.kubernetes.io/a",
            "x.kubelet.kubernetes.io/a",
            KUBELET_KEYS[6],
        ] {
            assert!(node_may_set(key), "{key}");
        }
        for key in [
            "node-role.kubernetes.io/worker",
            "foo.k8s.io/a",
            "kubernetes.io/role",
            "anode.kubernetes.io/a",
        ] {
            assert!(!node_may_set(key), "{key}");
        }
    }

    proptest! {
        #![proptest_config(crate::model::seeded())]

        #[test]
        fn lists_round_trip(labels in prop::collection::btree_map(
            "([a-z]{1,5}\\.io/)?[A-Za-z0-9]([-_.a-z]{0,5}[a-z0-9])?", "([a-z0-9]([-_.A-Z]{0,5}[a-z])?)?", 0..5,
        )) {
            prop_assert_eq!(parse_list(&format_list(&labels)).unwrap(), labels);
        }

        #[test]
        fn whatever_is_accepted_is_safe_in_a_command(text in "[a-c=,/ $;'._-]{0,12}") {
            if let Ok(labels) = parse_list(&text) {
                prop_assert!(!format_list(&labels).contains([' ', '$', ';', '\'']));
            }
        }
    }
}
