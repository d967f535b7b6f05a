//! Labels and annotations on the Node. nodereg changes only the keys that it owns.
//!
//! The owned keys are listed in an annotation, so that one patch changes a mark and its ownership together.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::Node;
use serde_json::{Map, Value, json};

use crate::cluster::{Api, nodes};
use crate::error::Result;
use crate::model::kubeadm::CRI_SOCKET_ANNOTATION;
use crate::model::label::{self, Labels};
use crate::model::profile::Profile;
use crate::model::spec::{Base, NodeSpec};
use crate::model::{join, split_list};

const OWNED_LABELS: &str = "nodereg.io/owned-labels";
const OWNED_ANNOTATIONS: &str = "nodereg.io/owned-annotations";
/// Shows a rollout across the fleet for longer than Events last.
const LATENCY_PROFILE: &str = "nodereg.io/latency-profile";

const MAX_CONFLICTS: usize = 8;

/// Whether a key that already has the wanted value becomes nodereg's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Claim {
    /// At a join, when the kubelet has just registered it from nodereg's flags.
    Matching,
    Nothing,
}

#[derive(Debug, Default, PartialEq)]
pub struct Marks {
    labels: Map<String, Value>,
    annotations: Map<String, Value>,
    /// What only an admin can do, each with its command.
    pub refused: Vec<String>,
}

impl Marks {
    pub fn plan(node: &Node, spec: &NodeSpec, base: &Base, claim: Claim) -> Self {
        let labels = node.metadata.labels.clone().unwrap_or_default();
        let annotations = node.metadata.annotations.clone().unwrap_or_default();
        let owned =
            |record: &str| split_list(annotations.get(record).map_or("", String::as_str)).collect();
        let name = &spec.name;

        let settable = spec
            .labels
            .clone()
            .into_iter()
            .filter(|(key, _)| label::node_may_set(key))
            .collect();
        let by_label = Merge::new(&labels, &settable, &owned(OWNED_LABELS), claim);
        let by_annotation = Merge::new(
            &annotations,
            &spec.annotations,
            &owned(OWNED_ANNOTATIONS),
            claim,
        );
        let mut refused = Vec::new();
        for (key, value) in &by_label.conflicts {
            refused.push(format!(
                "label {key} was set by someone else, and is left as it is: {}",
                label::admin_command(name, key, value)
            ));
        }
        for (key, value) in spec
            .labels
            .iter()
            .filter(|(key, value)| !label::node_may_set(key) && labels.get(*key) != Some(value))
        {
            refused.push(label::refusal(name, key, value));
        }
        for key in by_annotation.conflicts.keys() {
            refused.push(format!("annotation {key} was set by someone else, and is left as it is: kubectl annotate node {name} {key}-"));
        }

        let mut marks = Self {
            labels: by_label.changes,
            annotations: by_annotation.changes,
            refused,
        };
        let mut records = vec![
            (OWNED_LABELS, by_label.owned),
            (OWNED_ANNOTATIONS, by_annotation.owned),
            (LATENCY_PROFILE, join(spec.latency_profile, "")),
        ];
        if base.conventions.socket_in_flag && claim == Claim::Matching {
            records.push((CRI_SOCKET_ANNOTATION, spec.cri_socket.to_string()));
        }
        for (key, value) in records {
            let value = Some(value).filter(|value| !value.is_empty());
            if annotations.get(key) != value.as_ref() {
                marks.annotations.insert(key.to_owned(), value.into());
            }
        }
        marks
    }

    pub fn removed_labels(&self) -> impl Iterator<Item = &String> {
        self.labels
            .iter()
            .filter(|(_, value)| value.is_null())
            .map(|(key, _)| key)
    }

    pub fn is_empty(&self) -> bool {
        self.labels.is_empty() && self.annotations.is_empty()
    }

    /// Plans and patches, again whenever another writer gets in between.
    pub async fn apply(
        api: &Api,
        node: &Node,
        spec: &NodeSpec,
        base: &Base,
        claim: Claim,
    ) -> Result<Self> {
        let path = nodes::path(&spec.name);
        let mut node = node.clone();
        let mut conflicts = 0;
        loop {
            let marks = Self::plan(&node, spec, base, claim);
            if marks.is_empty() {
                return Ok(marks);
            }
            let metadata = json!({"resourceVersion": node.metadata.resource_version, "labels": marks.labels, "annotations": marks.annotations});
            match api.patch(&path, &json!({"metadata": metadata})).await {
                Err(error) if error.status == Some(409) && conflicts < MAX_CONFLICTS => {
                    node = api.get(&path).await?
                }
                Err(error) if error.status == Some(409) => return Err(error.transient()),
                patched => {
                    patched?;
                    tracing::info!("updated the labels and annotations of Node {}", spec.name);
                    for key in marks.removed_labels() {
                        tracing::warn!(
                            "removed the label {key}: pods that select it fail when the kubelet next starts"
                        );
                    }
                    return Ok(marks);
                }
            }
            conflicts += 1;
        }
    }
}

pub fn applied_profile(node: &Node) -> Option<Profile> {
    node.metadata
        .annotations
        .as_ref()?
        .get(LATENCY_PROFILE)?
        .parse()
        .ok()
}

struct Merge {
    changes: Map<String, Value>,
    owned: String,
    conflicts: Labels,
}

impl Merge {
    fn new(live: &Labels, wanted: &Labels, owned: &BTreeSet<&str>, claim: Claim) -> Self {
        let dropped = owned
            .iter()
            .filter(|key| !wanted.contains_key(**key) && live.contains_key(**key));
        let mut changes: Map<String, Value> = dropped
            .map(|key| ((*key).to_owned(), Value::Null))
            .collect();
        let (mut ours, mut conflicts) = (Vec::new(), Labels::new());
        for (key, value) in wanted {
            let is_ours = owned.contains(key.as_str());
            match live.get(key) {
                Some(current) if current == value => {
                    ours.extend((is_ours || claim == Claim::Matching).then_some(key))
                }
                Some(_) if !is_ours => drop(conflicts.insert(key.clone(), value.clone())),
                _ => {
                    changes.insert(key.clone(), value.as_str().into());
                    ours.push(key);
                }
            }
        }
        Self {
            changes,
            owned: join(ours, ","),
            conflicts,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn planned(live: &str, owned: &str, wanted: &str, claim: Claim) -> Marks {
        let mut node = Node::default();
        node.metadata.labels = label::parse_list(live).ok();
        node.metadata.annotations =
            (!owned.is_empty()).then(|| [(OWNED_LABELS.into(), owned.into())].into());
        let spec = NodeSpec {
            labels: label::parse_list(wanted).unwrap(),
            ..NodeSpec::sample()
        };
        Marks::plan(
            &node,
            &spec,
            &Base {
                config: json!({}),
                conventions: Default::default(),
            },
            claim,
        )
    }

    #[test]
    fn adds_changes_and_removes_only_its_own_keys() {
        let marks = planned(
            "old=1,moved=1,theirs=1,taken=1",
            "moved,old",
            "moved=2,new=1,taken=2",
            Claim::Nothing,
        );
        assert_eq!(
            json!(marks.labels),
            json!({"old": null, "moved": "2", "new": "1"})
        );
        assert_eq!(json!(marks.annotations), json!({OWNED_LABELS: "moved,new"}));
        assert!(marks.refused[0].ends_with("kubectl label node host taken=2 --overwrite"));
    }

    #[test]
    fn a_matching_key_is_claimed_only_at_a_join() {
        assert!(planned("a=1", "", "a=1", Claim::Nothing).is_empty());
        assert_eq!(
            json!(planned("a=1", "", "a=1", Claim::Matching).annotations),
            json!({OWNED_LABELS: "a"})
        );
    }

    #[test]
    fn a_role_label_never_enters_the_patch() {
        assert_eq!(
            json!(planned("", "", "a=1,node-role.kubernetes.io/x=", Claim::Nothing).labels),
            json!({"a": "1"})
        );
    }
}
