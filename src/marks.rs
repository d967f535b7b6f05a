//! Labels and annotations on the Node. nodereg changes only the keys that it owns.
//!
//! The owned keys are listed in an annotation, so that one patch changes a mark and its ownership together.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::Node;
use serde_json::{Map, Value};

use crate::api::{LATENCY_PROFILE, OWNED_ANNOTATIONS, OWNED_LABELS, member};
use crate::model::kubeadm::CRI_SOCKET_ANNOTATION;
use crate::model::label::{self, Labels};
use crate::model::profile::Profile;
use crate::model::spec::{Base, NodeSpec};
use crate::model::{join, split_list};

/// Whether a key that already has the wanted value becomes nodereg's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Ownership {
    #[default]
    Nothing,
    /// A kubelet that registers again brings nodereg's labels, but not the record that they are
    /// nodereg's. The API server knows who set each.
    SetByKubelet,
    /// At a join or an adoption.
    Matching,
}

#[derive(Clone, Debug, Default)]
pub struct Rules {
    /// The runtime's socket has been in an annotation, which goes once the base no longer has it there.
    pub had_socket_annotation: bool,
    pub claim: Ownership,
    /// Keys that stay as they are for now.
    pub held: BTreeSet<String>,
}

#[derive(Debug, Default, PartialEq)]
pub struct Marks {
    /// These two are merge patches.
    pub labels: Map<String, Value>,
    pub annotations: Map<String, Value>,
    /// What only an admin can do, each with its command.
    pub refused: Vec<String>,
}

impl Marks {
    pub fn plan(node: &Node, spec: &NodeSpec, base: &Base, rules: &Rules) -> Self {
        let labels = node.metadata.labels.clone().unwrap_or_default();
        let annotations = node.metadata.annotations.clone().unwrap_or_default();
        let owned =
            |record: &str| split_list(annotations.get(record).map_or("", String::as_str)).collect();
        let name = &spec.name;

        let mut settable = spec.labels.clone();
        settable.retain(|key, _| label::node_may_set(key));
        // A label that the pool has taken over is someone else's.
        let mut own_labels: BTreeSet<&str> = owned(OWNED_LABELS);
        own_labels.retain(|key| !labels.contains_key(&member::record_of_label(key)));
        let claims_label = |key: &str| match rules.claim {
            Ownership::Nothing => false,
            Ownership::SetByKubelet => kubelet_has_set(node, key),
            Ownership::Matching => true,
        };
        let by_label = Merge::new(&labels, &settable, &own_labels, claims_label, &rules.held);
        let claims_annotation = |_: &str| rules.claim == Ownership::Matching;
        let by_annotation = Merge::new(
            &annotations,
            &spec.annotations,
            &owned(OWNED_ANNOTATIONS),
            claims_annotation,
            &rules.held,
        );

        let mut refused = Vec::new();
        for (key, value) in &by_label.conflicts {
            refused.push(format!(
                "label {key} was set by someone else, and is left as it is: {}",
                label::admin_command(name, key, value)
            ));
        }
        for (key, value) in &spec.labels {
            if !label::node_may_set(key) && labels.get(key) != Some(value) {
                refused.push(label::refusal(name, key, value));
            }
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
        if base.conventions.socket_in_flag && rules.claim != Ownership::Nothing {
            records.push((CRI_SOCKET_ANNOTATION, spec.cri_socket.to_string()));
        } else if !base.conventions.socket_in_flag && rules.had_socket_annotation {
            records.push((CRI_SOCKET_ANNOTATION, String::new()));
        }
        for (key, value) in records {
            let value = Some(value).filter(|value| !value.is_empty());
            if annotations.get(key) != value.as_ref() {
                marks.annotations.insert(key.to_owned(), value.into());
            }
        }
        marks
    }

    pub fn is_empty(&self) -> bool {
        self.labels.is_empty() && self.annotations.is_empty()
    }
}

pub fn applied_profile(node: &Node) -> Option<Profile> {
    let annotations = node.metadata.annotations.as_ref()?;
    annotations.get(LATENCY_PROFILE)?.parse().ok()
}

fn kubelet_has_set(node: &Node, label: &str) -> bool {
    let entries = node.metadata.managed_fields.iter().flatten();
    let mut by_kubelet = entries
        .filter(|entry| entry.manager.as_deref() == Some("kubelet"))
        .filter_map(|entry| entry.fields_v1.as_ref());
    let key = format!("f:{label}");
    by_kubelet.any(|fields| fields.0["f:metadata"]["f:labels"].get(&key).is_some())
}

struct Merge {
    changes: Map<String, Value>,
    owned: String,
    conflicts: Labels,
}

impl Merge {
    fn new(
        live: &Labels,
        wanted: &Labels,
        owned: &BTreeSet<&str>,
        claims: impl Fn(&str) -> bool,
        held: &BTreeSet<String>,
    ) -> Self {
        let mut changes = Map::new();
        let mut ours = BTreeSet::new();
        let mut conflicts = Labels::new();
        for &key in owned {
            if !wanted.contains_key(key) && live.contains_key(key) {
                changes.insert(key.to_owned(), Value::Null);
            }
        }
        for (key, value) in wanted {
            let is_ours = owned.contains(key.as_str());
            match live.get(key) {
                Some(current) if current == value => {
                    if is_ours || claims(key) {
                        ours.insert(key.as_str());
                    }
                }
                Some(_) if !is_ours => drop(conflicts.insert(key.clone(), value.clone())),
                _ => {
                    changes.insert(key.clone(), value.as_str().into());
                    ours.insert(key);
                }
            }
        }
        for key in held {
            if changes.remove(key).is_some() {
                ours.remove(key.as_str());
                ours.extend(owned.get(key.as_str()));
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
    use serde_json::json;

    use super::*;

    fn planned(live: &str, owned: &str, wanted: &str, claim: Ownership) -> Marks {
        let mut node = Node::default();
        node.metadata.labels = label::parse_list(live).ok();
        node.metadata.annotations =
            (!owned.is_empty()).then(|| [(OWNED_LABELS.into(), owned.into())].into());
        let spec = NodeSpec {
            labels: label::parse_list(wanted).unwrap(),
            ..NodeSpec::sample()
        };
        let held = ["held".into()].into();
        Marks::plan(
            &node,
            &spec,
            &Base::default(),
            &Rules {
                claim,
                held,
                ..Rules::default()
            },
        )
    }

    #[test]
    fn adds_changes_and_removes_only_its_own_keys() {
        let live = "old=1,moved=1,theirs=1,taken=1";
        let wanted = "moved=2,new=1,taken=2";
        let marks = planned(live, "moved,old", wanted, Ownership::Nothing);
        let patch = json!({"old": null, "moved": "2", "new": "1"});
        assert_eq!(json!(marks.labels), patch);
        assert_eq!(json!(marks.annotations), json!({OWNED_LABELS: "moved,new"}));
        assert!(marks.refused[0].ends_with("kubectl label node host taken=2 --overwrite"));
    }

    #[test]
    fn a_matching_key_is_claimed_only_at_a_join() {
        assert!(planned("a=1", "", "a=1", Ownership::Nothing).is_empty());
        let marks = planned("a=1", "", "a=1", Ownership::Matching);
        assert_eq!(json!(marks.annotations), json!({OWNED_LABELS: "a"}));
    }

    #[test]
    fn a_role_label_never_enters_the_patch() {
        let marks = planned("", "", "a=1,node-role.kubernetes.io/x=", Ownership::Nothing);
        assert_eq!(json!(marks.labels), json!({"a": "1"}));
    }

    #[test]
    fn a_held_label_stays_and_stays_owned() {
        assert!(planned("held=1", "held", "", Ownership::Nothing).is_empty());
    }

    #[test]
    fn after_a_new_registration_only_the_kubelets_labels_are_claimed() {
        let by = |manager: &str, key: &str| json!({"manager": manager, "fieldsV1": {"f:metadata": {"f:labels": {key: {}}}}});
        let metadata = json!({"labels": {"a": "1", "b": "1"}, "managedFields": [by("kubelet", "f:a"), by("kubectl", "f:b")]});
        let node = serde_json::from_value(json!({"metadata": metadata})).unwrap();
        let spec = NodeSpec {
            labels: label::parse_list("a=1,b=1").unwrap(),
            ..NodeSpec::sample()
        };
        let rules = Rules {
            claim: Ownership::SetByKubelet,
            ..Rules::default()
        };
        let marks = Marks::plan(&node, &spec, &Base::default(), &rules);
        assert_eq!(marks.annotations[OWNED_LABELS], "a");
    }
}
