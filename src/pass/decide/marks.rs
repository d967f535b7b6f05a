//! Which of the Node's labels and annotations may change now.

use std::collections::BTreeSet;

use super::harm;
use crate::api::Problem;
use crate::marks::{Ownership, Rules};
use crate::pass::{Answer, Intent, Observed, Repair};

pub fn rules(observed: &Observed, intent: &Intent) -> Rules {
    let state = &observed.draft.state;
    let claim = match observed.facts.node().filter(|_| state.is_joined()) {
        None => Ownership::Matching,
        Some(node) if node.metadata.uid == state.node_uid => Ownership::Nothing,
        Some(_) => Ownership::SetByKubelet,
    };
    let mut rules = intent.marks.clone();
    rules.had_socket_annotation = observed.facts.stored.base.conventions.socket_in_flag;
    rules.claim = rules.claim.max(claim);
    // Where all or nothing is applied, such a loss is a check that has failed, or has been waived.
    if intent.repair != Repair::Everything {
        rules
            .held
            .extend(label_loss(observed).into_iter().flat_map(|(keys, _)| keys));
    }
    rules
}

/// The labels that cannot change without costing a pod at the next restart, and the problem that says so.
pub fn label_loss(observed: &Observed) -> Option<(BTreeSet<String>, Problem)> {
    let labels = observed.wanted_marks().labels;
    match &observed.load {
        Answer::Given(load) => load.unselected(&labels),
        Answer::Failed(error) if !labels.is_empty() => Some((
            labels.keys().cloned().collect(),
            harm::unknown(error).problem,
        )),
        _ => None,
    }
}
