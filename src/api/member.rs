//! What the controller writes on a member's Node.
//!
//! A node can change its annotations, but no label under `node-restriction.kubernetes.io`. So all
//! that the controller later relies on is in such a label.

use std::fmt::{self, Display};

use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::model::label::Labels;
use crate::model::pool::{PoolSettings, revision_of};
use crate::model::sha256;
use crate::model::taint::{Effect, Taint};
use crate::model::version::VersionPattern;

/// Starts the key of each label below.
pub const OWN_LABELS: &str = "node-restriction.kubernetes.io/nodereg-";
pub const POOL: &str = "node-restriction.kubernetes.io/nodereg-pool";
/// Tells the pool from a later one of the same name.
pub const POOL_UID: &str = "node-restriction.kubernetes.io/nodereg-pool-uid";
/// Names the pool whose rollout is taking its labels and settings off this node.
pub const LEAVING: &str = "node-restriction.kubernetes.io/nodereg-leaving";
pub const TURN: &str = "node-restriction.kubernetes.io/nodereg-turn";
/// Names the boot that the pool's `startup` has last been judged for.
pub const BOOT: &str = "node-restriction.kubernetes.io/nodereg-boot";
/// Starts the key of a label that records one label or taint as set by the controller.
pub const RECORD: &str = "node-restriction.kubernetes.io/nodereg-set-";

/// The annotation that holds an [`Offer`].
pub const OFFER: &str = "nodereg.io/pool";

/// Keeps new pods off a member until what its pool's `startup` names is ready there.
pub fn starting() -> Taint {
    Taint {
        key: "nodereg.io/starting".to_owned(),
        value: String::new(),
        effect: Effect::NoSchedule,
    }
}

/// A key is too long to be part of another, so the record holds its digest.
pub fn record_of_label(key: &str) -> String {
    format!("{RECORD}{:.16}", sha256(key.as_bytes()))
}

pub fn record_of_taint(key: &str, effect: &str) -> String {
    record_of_label(&format!("{key}:{effect}"))
}

/// The pool whose rollout the node with these labels is part of.
pub fn pool_in(labels: &Labels) -> Option<&str> {
    labels.get(POOL).or(labels.get(LEAVING)).map(String::as_str)
}

/// One of the places that `maxUnavailable` allows, as the node sees it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Turn {
    pub since: Timestamp,
    /// The change that the node may restart its kubelet for. Without one, the turn is for labels and taints.
    pub revision: Option<String>,
}

impl Turn {
    pub fn in_labels(labels: &Labels) -> Option<Self> {
        let text = labels.get(TURN)?;
        let (second, revision) = match text.split_once('.') {
            Some((second, revision)) => (second, Some(revision.to_owned())),
            None => (text.as_str(), None),
        };
        Some(Self {
            since: Timestamp::from_second(second.parse().ok()?).ok()?,
            revision,
        })
    }
}

impl Display for Turn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.since.as_second())?;
        self.revision
            .iter()
            .try_for_each(|revision| write!(f, ".{revision}"))
    }
}

/// What a pool asks of a node. The node watches its own Node anyway, so this costs it no watch.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Offer {
    /// Absent unless a change is being rolled out. The fields up to `preview` belong to that change.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub settings: Option<PoolSettings>,
    /// The `NodeConfig` that the latency profile is from, if there is one.
    #[serde(rename = "nodeConfigUID", skip_serializing_if = "Option::is_none")]
    pub node_config_uid: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kubelet_version: Option<VersionPattern>,
    /// Makes a new change of one that has failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retry: Option<String>,
    #[serde(skip_serializing_if = "Terms::are_manual")]
    pub terms: Terms,
    /// The node is to judge the change, and not to take it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub preview: bool,
    /// What to register with, should the Node be deleted.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub taints: Vec<Taint>,
    /// What the taint `nodereg.io/starting` waits for, in words.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub awaited: Option<String>,
}

/// What a pool may do to a member for a change.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all_fields = "camelCase")]
pub enum Terms {
    #[default]
    Manual,
    Restart,
    Drain {
        timeout_seconds: u32,
        delete_empty_dir_data: bool,
    },
}

impl Terms {
    pub fn are_manual(&self) -> bool {
        *self == Self::Manual
    }
}

impl Offer {
    /// Names the change. The terms are no part of that, so that an edit of them lifts no halt.
    pub fn revision(&self) -> Option<String> {
        let settings = self.settings.as_ref()?;
        Some(match (self.kubelet_version, &self.retry) {
            (None, None) => settings.revision(),
            (version, retry) => revision_of(json!([settings, version, retry])),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::label::node_may_set;
    use crate::model::name::{check_key, check_value};

    #[test]
    fn a_turn_survives_as_a_label_and_no_node_may_set_any_of_them() {
        for revision in [None, Some(PoolSettings::default().revision())] {
            let since = Timestamp::from_second(1_800_000_000).unwrap();
            let turn = Turn { since, revision };
            assert_eq!(check_value(&turn.to_string()), Ok(()));
            let labels = Labels::from([(TURN.to_owned(), turn.to_string())]);
            assert_eq!(Turn::in_labels(&labels), Some(turn));
        }
        for key in [
            POOL,
            POOL_UID,
            LEAVING,
            BOOT,
            TURN,
            &record_of_label(&"x".repeat(300)),
        ] {
            assert!(check_key(key).is_ok() && key.starts_with(OWN_LABELS) && !node_may_set(key));
        }
    }
}
