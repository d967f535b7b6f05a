//! Pure: how a Node's labels and taints differ from its pool's. Only what the controller has set
//! is ever removed.

use std::collections::BTreeSet;

use kube::ResourceExt;
use serde_json::{Map, Value};

use crate::api::member::{self, POOL, RECORD};
use crate::cluster::node_summary::{LiveTaint, NodeSummary};
use crate::model::label::{self, Labels};
use crate::model::taint::{Effect, Taint};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Changes {
    /// A merge patch.
    pub labels: Map<String, Value>,
    pub added_taints: Vec<Taint>,
    pub removed_taints: Vec<LiveTaint>,
}

fn record_of(taint: &LiveTaint) -> String {
    member::record_of_taint(&taint.key, &taint.effect)
}

pub fn has_taint(taints: &[LiveTaint], wanted: &Taint) -> bool {
    taints.iter().any(|live| live.is(wanted))
}

impl Changes {
    /// `labels` include the one that names the pool.
    pub fn to(node: &NodeSummary, labels: &Labels, taints: &[Taint]) -> Self {
        let live = node.labels();
        let mut changes = Self::default();
        for key in live.keys().filter(|key| !labels.contains_key(*key)) {
            if key == POOL || live.contains_key(&member::record_of_label(key)) {
                changes.labels.insert(key.clone(), Value::Null);
            }
        }
        for (key, value) in labels {
            if live.get(key) != Some(value) {
                changes.labels.insert(key.clone(), value.as_str().into());
            }
        }
        let is_wanted = |live: &LiveTaint| taints.iter().any(|taint| live.has_slot_of(taint));
        let is_left_over =
            |taint: &&LiveTaint| live.contains_key(&record_of(taint)) && !is_wanted(taint);
        let is_missing = |taint: &&Taint| !has_taint(&node.spec.taints, taint);
        let left_over = node.spec.taints.iter().filter(is_left_over);
        changes.removed_taints = left_over.cloned().collect();
        changes.added_taints = taints.iter().filter(is_missing).cloned().collect();
        changes
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn evicting_taints(&self) -> impl Iterator<Item = &Taint> {
        self.added_taints
            .iter()
            .filter(|taint| taint.effect == Effect::NoExecute)
    }

    /// The part that costs no pod. `selected` are the labels whose change would.
    pub fn harmless(&self, selected: &BTreeSet<String>) -> Self {
        let mut harmless = self.clone();
        harmless.labels.retain(|key, _| !selected.contains(key));
        harmless
            .added_taints
            .retain(|taint| taint.effect != Effect::NoExecute);
        // A waiting NoExecute taint may replace one that is to go, so none goes before it has come.
        if harmless.added_taints != self.added_taints {
            harmless.removed_taints.clear();
        }
        harmless
    }

    /// The Node's labels and taints after these changes, with a record of each that is the
    /// controller's. `claimed` are taints that the node has registered with on the pool's behalf.
    pub fn applied_to(&self, node: &NodeSummary, claimed: &[Taint]) -> (Labels, Vec<LiveTaint>) {
        let added: Vec<LiveTaint> = self.added_taints.iter().map(LiveTaint::from).collect();
        let mut taints = node.spec.taints.clone();
        taints.retain(|taint| {
            !self.removed_taints.contains(taint)
                && added.iter().all(|new| record_of(new) != record_of(taint))
        });
        taints.extend(added.iter().cloned());
        let mut labels = label::patched(node.labels(), &self.labels);

        let claimed = claimed.iter().filter(|taint| has_taint(&taints, taint));
        let changed = self.labels.keys().filter(|key| *key != POOL);
        let new_records = changed
            .map(|key| member::record_of_label(key))
            .chain(added.iter().map(record_of))
            .chain(claimed.map(|taint| record_of(&taint.into())));
        labels.extend(new_records.map(|record| (record, String::new())));
        // A record is removed with its label or taint, or it would claim one that an admin sets later.
        let mut present: BTreeSet<String> = taints.iter().map(record_of).collect();
        present.extend(labels.keys().map(|key| member::record_of_label(key)));
        labels.retain(|key, _| !key.starts_with(RECORD) || present.contains(key));
        (labels, taints)
    }
}
