//! The pods that a change of a Node's labels and taints would cost.

use std::collections::BTreeSet;

use kube::ResourceExt;

use crate::api::member::Terms;
use crate::cluster::node_summary::NodeSummary;
use crate::cluster::pods::Pod;
use crate::controller::marks::Changes;
use crate::model::taint::{Effect, Taint};
use crate::model::{counted, some_of};
use crate::preflight::drain;
use crate::preflight::pods::unselected;

/// Keeps the replacements of evicted pods off the node.
pub fn draining() -> Taint {
    Taint {
        key: "nodereg.io/draining".to_owned(),
        value: String::new(),
        effect: Effect::NoSchedule,
    }
}

#[derive(Clone, Debug, Default)]
pub struct Stakes {
    /// The changing labels that a pod selects.
    pub selected: BTreeSet<String>,
    /// The names of the pods that must go first.
    pub pods: Vec<String>,
    /// Why they cannot be evicted, without and with leave to lose the data of an emptyDir.
    obstacles: [Option<String>; 2],
    /// Why the API server has refused the last eviction.
    pub refusal: Option<String>,
}

impl Stakes {
    /// Also returns the pods that must go first. A DaemonSet's is not among them: its owner removes it.
    pub fn of(node: &NodeSummary, changes: &Changes, mut pods: Vec<Pod>) -> (Self, Vec<Pod>) {
        // A kubelet can have no name that this refuses, so such a Node runs no pods.
        let Ok(name) = node.name().parse() else {
            return Default::default();
        };
        pods.retain(Pod::is_live);
        let (selected, misplaced) = unselected(&name, node.labels(), &pods, &changes.labels);
        let misplaced: BTreeSet<String> = misplaced.into_iter().map(Pod::name).collect();
        let is_expelled = |pod: &Pod| {
            !pod.is_from_a_file() && changes.evicting_taints().any(|it| !pod.tolerates(it))
        };
        pods.retain(|pod| {
            !pod.is_of_a_daemon_set() && (misplaced.contains(&pod.name()) || is_expelled(pod))
        });
        let returns = pods
            .iter()
            .find(|pod| !pod.is_movable() || pod.tolerates(&draining()));
        let returns =
            returns.map(|pod| format!("{} would come back after an eviction", pod.name()));
        let obstacle = |may_lose_data| {
            drain::obstacle(&pods, may_lose_data)
                .map(|it| it.message)
                .or(returns.clone())
        };
        let stakes = Self {
            selected,
            pods: pods.iter().map(Pod::name).collect(),
            obstacles: [false, true].map(obstacle),
            refusal: None,
        };
        (stakes, pods)
    }

    /// Why the change has to wait for an admin, if it does.
    pub fn obstacle(&self, terms: Terms) -> Option<String> {
        let cost = format!(
            "a new NoExecute taint or the loss of a label would cost {}: {}",
            counted(self.pods.len(), "pod"),
            some_of(&self.pods)
        );
        match terms {
            _ if self.pods.is_empty() => None,
            Terms::Drain {
                delete_empty_dir_data,
                ..
            } => {
                let obstacle = self.obstacles[usize::from(delete_empty_dir_data)].as_ref();
                obstacle.map(|obstacle| format!("{cost}, and {obstacle}"))
            }
            Terms::Manual | Terms::Restart => Some(format!(
                "{cost}; move those pods, or set rollout.strategy to Drain"
            )),
        }
    }
}
