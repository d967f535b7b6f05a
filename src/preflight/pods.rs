//! The check `PodLoss`. A kubelet admits every pod again as it starts, and stays healthy while it
//! rejects or evicts them.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use serde_json::{Map, Value};

use crate::api::{Level, Problem, Reason};
use crate::cluster::pods::Pod;
use crate::host::usage::Usage;
use crate::model::effective::{self, Effective};
use crate::model::label::{self, Labels};
use crate::model::name::NodeName;
use crate::model::quantity::{self, Milli, ONE};
use crate::model::{join, limits, some_of};

const FIX: &str = "move those pods away first, or undo the change";

/// What runs on the node.
#[derive(Clone, Debug)]
pub struct Load {
    pub name: NodeName,
    pub node: Node,
    /// Those that have not finished, oldest first.
    pub pods: Vec<Pod>,
    pub usage: Usage,
    /// Why the node does not count as drained, if it does not.
    pub undrained: Option<String>,
}

impl Load {
    /// The keys among these changes of labels that would cost a pod, and the problem that says so.
    pub fn unselected(&self, changes: &Map<String, Value>) -> Option<(BTreeSet<String>, Problem)> {
        let (keys, lost) = unselected(&self.name, self.node.labels(), &self.pods, changes);
        let problem = loss(&format!("changing the label {}", join(&keys, ", ")), &lost)?;
        Some((keys, problem))
    }

    /// What a restart from the `old` settings to the `new` would cost.
    pub fn losses(&self, old: &Effective, new: &Effective) -> Vec<Problem> {
        let all: Vec<&Pod> = self.pods.iter().collect();
        let misplaced: Vec<&Pod> = self
            .pods
            .iter()
            .filter(|pod| !pod.selects(&self.name, self.node.labels()))
            .collect();
        let mut losses = vec![
            loss(
                "a restart, while the Node lacks a label that they select,",
                &misplaced,
            ),
            self.over_the_count(new),
        ];
        losses.extend(
            ["cpu", "memory", "ephemeral-storage"]
                .map(|resource| self.over_allocatable(new, resource)),
        );
        for (setting, signal) in new_pressure(&self.usage, old, new) {
            losses.push(loss(
                &format!(
                    "the {setting} threshold for {signal}, which this host is already beyond,"
                ),
                &all,
            ));
        }
        if self.uses_too_much_memory(new) && !self.uses_too_much_memory(old) {
            losses.push(loss("leaving pods less memory than they use, by kubeReserved, systemReserved or evictionHard,", &all));
        }
        let unknown = self.pods.iter().filter_map(|pod| pod.unreadable.as_ref());
        let unknown = unknown.map(|error| {
            let error = error.clone().at("a restart may cost a pod");
            Problem::of(Level::Error, Reason::PodLoss, &error)
        });
        losses.into_iter().flatten().chain(unknown).collect()
    }

    fn over_the_count(&self, new: &Effective) -> Option<Problem> {
        let cpus = u64::try_from(self.capacity("cpu")? / ONE).ok()?;
        let limit = limits::max_pods(new, cpus);
        let setting = if limit < limits::max_pods(new, u64::MAX) {
            effective::PODS_PER_CORE
        } else {
            effective::MAX_PODS
        };
        let rejected: Vec<&Pod> = self
            .pods
            .iter()
            .skip(usize::try_from(limit).ok()?)
            .collect();
        loss(
            &format!("a limit of {limit} pods, by {},", setting.field),
            &rejected,
        )
    }

    fn over_allocatable(&self, new: &Effective, resource: &str) -> Option<Problem> {
        let mut left = limits::allocatable(new, resource, self.capacity(resource)?);
        let mut rejected = Vec::new();
        for pod in &self.pods {
            match pod.request(resource) {
                request if request > left => rejected.push(pod),
                request => left -= request,
            }
        }
        let settings = [
            effective::KUBE_RESERVED,
            effective::SYSTEM_RESERVED,
            effective::EVICTION_HARD,
        ];
        let mut causes: Vec<&str> = settings
            .iter()
            .filter(|it| new.map(**it).is_some())
            .map(|it| it.field)
            .collect();
        if !new.text(effective::RESERVED_CPUS).is_empty() {
            causes.push(effective::RESERVED_CPUS.field);
        }
        loss(
            &format!(
                "leaving pods less {resource} than they request, by {},",
                join(causes, " and ")
            ),
            &rejected,
        )
    }

    fn uses_too_much_memory(&self, settings: &Effective) -> bool {
        let (Some(used), Some(capacity)) = (self.usage.memory_of_pods, self.capacity("memory"))
        else {
            return false;
        };
        Milli::from(used) * ONE > limits::allocatable(settings, "memory", capacity)
    }

    fn capacity(&self, resource: &str) -> Option<Milli> {
        quantity::parse(
            &self
                .node
                .status
                .as_ref()?
                .capacity
                .as_ref()?
                .get(resource)?
                .0,
        )
    }
}

/// The keys among `changes` that would leave a pod on a node that it does not select, and those pods.
pub fn unselected<'a>(
    name: &NodeName,
    labels: &Labels,
    pods: &'a [Pod],
    changes: &Map<String, Value>,
) -> (BTreeSet<String>, Vec<&'a Pod>) {
    let (mut keys, mut lost) = (BTreeSet::new(), Vec::new());
    let after_all = label::patched(labels, changes);
    let is_at_risk = |pod: &&Pod| match pod.unreadable {
        Some(_) => !changes.is_empty(),
        None => pod.selects(name, labels) && !pod.selects(name, &after_all),
    };
    for pod in pods.iter().filter(is_at_risk) {
        let breaks =
            |change: &(&String, &Value)| !pod.selects(name, &label::patched(labels, [*change]));
        let alone: Vec<&String> = changes.iter().filter(breaks).map(|(key, _)| key).collect();
        let to_blame = if alone.is_empty() {
            changes.keys().collect()
        } else {
            alone
        };
        keys.extend(to_blame.into_iter().cloned());
        lost.push(pod);
    }
    (keys, lost)
}

/// Each setting and signal whose threshold the host is beyond under `new`, and was not under `old`.
pub fn new_pressure(
    usage: &Usage,
    old: &Effective,
    new: &Effective,
) -> Vec<(&'static str, String)> {
    let crossed = |settings: &Effective| {
        let soft = settings.map(effective::EVICTION_SOFT).unwrap_or_default();
        let mut crossed = Vec::new();
        for (setting, thresholds) in [
            (effective::EVICTION_HARD, limits::hard_eviction(settings)),
            (effective::EVICTION_SOFT, soft),
        ] {
            for (signal, text) in thresholds {
                let Some(supply) = usage.signals.get(&signal) else {
                    continue;
                };
                let threshold = limits::threshold(&text, Milli::from(supply.capacity) * ONE);
                if threshold
                    .is_some_and(|threshold| Milli::from(supply.available) * ONE < threshold)
                {
                    crossed.push((setting.field, signal));
                }
            }
        }
        crossed
    };
    let before = crossed(old);
    crossed(new)
        .into_iter()
        .filter(|it| !before.contains(it))
        .collect()
}

fn loss(cause: &str, pods: &[&Pod]) -> Option<Problem> {
    if pods.is_empty() {
        return None;
    }
    let name = |pod: &&Pod| match pod.unreadable {
        Some(_) => format!("{} (which cannot be read)", pod.name()),
        None => pod.name(),
    };
    let names: Vec<String> = pods.iter().map(name).collect();
    Some(Problem::new(
        Level::Error,
        Reason::PodLoss,
        format!("{cause} would cost the pods {}", some_of(&names)),
        FIX,
    ))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::host::usage::Supply;

    fn load() -> Load {
        let pod = |name: &str, selector: Value| {
            let spec = json!({"nodeSelector": selector, "containers": [{"resources": {"requests": {"cpu": "500m"}}}]});
            serde_json::from_value(
                json!({"metadata": {"name": name, "namespace": "n"}, "spec": spec}),
            )
            .unwrap()
        };
        let node = json!({"metadata": {"labels": {"disk": "ssd", "spare": "x"}}, "status": {"capacity": {"cpu": "2"}}});
        let signals = [(
            "pid.available".to_owned(),
            Supply {
                available: 16_384,
                capacity: 32_768,
            },
        )]
        .into();
        Load {
            name: "host".parse().unwrap(),
            undrained: None,
            node: serde_json::from_value(node).unwrap(),
            pods: vec![pod("old", json!({"disk": "ssd"})), pod("new", json!({}))],
            usage: Usage {
                signals,
                memory_of_pods: None,
            },
        }
    }

    #[test]
    fn the_very_limit_passes_and_one_step_beyond_names_the_pods() {
        let cost = |config| {
            join(
                load()
                    .losses(
                        &Effective::default(),
                        &Effective {
                            flags: Vec::new(),
                            config,
                        },
                    )
                    .iter()
                    .map(|it| &it.message),
                "",
            )
        };
        for (limit, beyond, pods) in [
            (json!({"maxPods": 2}), json!({"maxPods": 1}), "pods n/new"),
            (
                json!({"kubeReserved": {"cpu": "1"}}),
                json!({"kubeReserved": {"cpu": "1001m"}}),
                "pods n/new",
            ),
            (
                json!({"evictionHard": {"pid.available": "50%"}}),
                json!({"evictionHard": {"pid.available": "51%"}}),
                "pods n/old, n/new",
            ),
        ] {
            assert_eq!(cost(limit), "");
            assert!(cost(beyond).ends_with(pods));
        }
    }

    #[test]
    fn a_pod_that_cannot_be_read_is_named_and_holds_a_restart_and_each_label() {
        let odd = json!({"metadata": {"name": "odd", "namespace": "n"}, "spec": {"containers": 1}});
        let odd: crate::cluster::Decoded<Pod> = serde_json::from_value(odd).unwrap();
        let mut load = load();
        load.pods.push(odd.into());
        let losses = load.losses(&Effective::default(), &Effective::default());
        assert!(losses.len() == 1 && losses[0].message.contains("cannot read pod n/odd"));
        let (keys, problem) = load
            .unselected(json!({"spare": null}).as_object().unwrap())
            .unwrap();
        assert_eq!(join(keys, ","), "spare");
        assert!(problem.message.ends_with("n/odd (which cannot be read)"));
        assert!(load.unselected(&Map::new()).is_none());
    }

    #[test]
    fn only_a_label_that_a_pod_selects_is_held() {
        let (keys, problem) = load()
            .unselected(json!({"disk": null, "spare": null}).as_object().unwrap())
            .unwrap();
        assert_eq!(join(keys, ","), "disk");
        assert!(problem.message.ends_with("pods n/old"));
    }
}
