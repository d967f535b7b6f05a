//! The parts of Nodes and Pods that placement depends on.
//!
//! Operators and policies stay text: a wrong one makes one pod `invalid`, and the input is still good.

use std::collections::BTreeSet;
use std::fmt::{self, Display};
use std::rc::Rc;

use serde::Deserialize;

use crate::error::Error;
use crate::model::label::Labels;
use crate::model::quantity::Milli;
use crate::model::selector::{Affinity, Requirement, Selector};
use crate::model::taint::{Taint, Toleration};

pub const TEMPLATE_HASH: &str = "pod-template-hash";

#[derive(Clone, Debug, Default)]
pub struct Node {
    pub name: String,
    pub labels: Labels,
    pub taints: Vec<Taint>,
    pub cordoned: bool,
    /// It exists only as a configuration.
    pub planned: bool,
    /// Empty if the input does not say. An amount that cannot be read is `None`.
    pub allocatable: Vec<(String, Option<Milli>)>,
    /// The user may not list the pods on it.
    pub pods_hidden: bool,
    /// Why the Node cannot be read. Only its name is known then.
    pub unreadable: Option<Box<Error>>,
}

/// What a pod takes up on its node. A dump has very many, so these are not maps.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Demand {
    pub requests: Box<[(String, Milli)]>,
    pub ports: Box<[HostPort]>,
    /// Some of it cannot be read, so the pod may take up more.
    pub incomplete: bool,
}

/// A resource that is not Kubernetes' own.
pub fn is_extended(resource: &str) -> bool {
    resource.contains('/') && !resource.contains("kubernetes.io/")
}

/// Which extended resources the scheduler leaves to DRA, on a node that does not offer them itself.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct DeviceClasses {
    pub resources: BTreeSet<String>,
    /// The cluster may have classes that were not seen.
    pub incomplete: bool,
}

impl DeviceClasses {
    pub(super) fn back(&self, resource: &str) -> bool {
        resource.starts_with("deviceclass.resource.kubernetes.io/")
            || self.resources.contains(resource)
    }
}

/// A term of a bound pod's required anti-affinity. It is only named, so its topology is not read.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase", expecting = "a pod affinity term")]
pub struct AntiAffinity {
    label_selector: Option<Selector>,
    namespaces: Vec<String>,
    namespace_selector: Option<Selector>,
}

impl AntiAffinity {
    /// Stands for terms that cannot be read.
    pub fn against_all() -> Self {
        Self {
            label_selector: Some(Selector::default()),
            namespaces: Vec::new(),
            namespace_selector: Some(Selector::default()),
        }
    }

    /// `home` is the namespace of the term's own pod. The labels of namespaces are not known.
    pub(super) fn may_select(&self, home: &str, pod: &Pod) -> bool {
        let is_in_scope = self.namespace_selector.is_some()
            || self.namespaces.contains(&pod.namespace)
            || (self.namespaces.is_empty() && home == pod.namespace);
        let selects = |selector: &Selector| {
            let mut pairs = selector.match_labels.iter();
            let mut expressions = selector.match_expressions.iter();
            pairs.all(|(key, value)| pod.labels.get(key) == Some(value))
                && expressions.all(|it| it.matches(&pod.labels))
        };
        is_in_scope && self.label_selector.as_ref().is_some_and(selects)
    }
}

impl Demand {
    pub(super) fn request(&self, resource: &str) -> Milli {
        let listed = self.requests.iter().find(|(name, _)| name == resource);
        listed.map_or(0, |(_, amount)| *amount)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostPort {
    number: u16,
    protocol: String,
    /// `None` is every address. To the scheduler, `::` is an address like any other.
    address: Option<String>,
}

impl HostPort {
    pub fn new(number: u16, protocol: &str, address: &str) -> Self {
        Self {
            number,
            protocol: if protocol.is_empty() { "TCP" } else { protocol }.to_owned(),
            address: (!["", "0.0.0.0"].contains(&address)).then(|| address.to_owned()),
        }
    }

    pub(super) fn overlaps(&self, other: &Self) -> bool {
        self.number == other.number
            && self.protocol == other.protocol
            && (self.address.is_none() || other.address.is_none() || self.address == other.address)
    }
}

impl Display for HostPort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.address {
            Some(address) if address.contains(':') => write!(f, "[{address}]:")?,
            Some(address) => write!(f, "{address}:")?,
            None => {}
        }
        write!(f, "{}/{}", self.number, self.protocol)
    }
}

/// The controller that made a pod.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Owner {
    pub kind: String,
    pub name: String,
}

/// A `generateName` ends in a dash, which no real name does. Many objects may share one.
pub fn is_unnamed(name: &str) -> bool {
    name.is_empty() || name.ends_with('-')
}

/// A pod that has a node.
#[derive(Clone, Debug, Default)]
pub struct BoundPod {
    pub namespace: String,
    pub name: String,
    pub node: String,
    pub labels: Labels,
    /// It is terminating or has finished, so spread does not count it.
    pub leaving: bool,
    pub finished: bool,
    pub demand: Demand,
    /// The name of the DaemonSet that made it.
    pub daemon_set: Option<Box<str>>,
    pub anti_affinity: Box<[AntiAffinity]>,
    /// Its labels cannot be read, so topology spread cannot count it.
    pub labels_unreadable: bool,
}

/// A pod that is looking for a node.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pod {
    /// `Pod`, or the kind of the workload whose template this is.
    pub kind: &'static str,
    pub namespace: String,
    pub name: String,
    pub labels: Labels,
    /// An API server has already defaulted, merged and validated it.
    pub stored: bool,
    /// Its controller replaces the required affinity with the name of the one node that it is for.
    pub per_node: bool,
    pub host_network: bool,
    pub tolerations: Vec<Toleration>,
    pub node_selector: Labels,
    pub affinity: Option<Affinity>,
    pub constraints: Vec<Constraint>,
    pub scheduling_gates: Vec<SchedulingGate>,
    pub scheduler: String,
    pub owner: Option<Owner>,
    pub demand: Demand,
    /// Why the API server would refuse its requests or limits.
    pub resource_fault: Option<Box<Error>>,
    /// The rules that it uses and that nodereg does not know.
    pub not_judged: Vec<&'static str>,
    pub device_classes: Rc<DeviceClasses>,
    /// What the scheduler said when it last failed to place the pod.
    pub refusal: Option<String>,
    /// Why its spec is not known.
    pub unreadable: Option<Box<Error>>,
}

impl Pod {
    /// A Deployment and a CronJob are told by the names that they give to the pod's own controller.
    pub fn belongs_to(&self, kind: &str, name: &str) -> bool {
        let Some(owner) = &self.owner else {
            return false;
        };
        let rest = owner.name.strip_prefix(name);
        let suffix = rest.and_then(|rest| rest.strip_prefix('-'));
        let own_hash = self.labels.get(TEMPLATE_HASH);
        match (kind, owner.kind.as_str(), suffix) {
            ("Deployment", "ReplicaSet", Some(hash)) => own_hash.is_some_and(|own| own == hash),
            // The suffix is the minutes since 1970.
            ("CronJob", "Job", Some(time)) => {
                time.len() >= 8 && time.bytes().all(|byte| byte.is_ascii_digit())
            }
            _ => owner.kind == kind && owner.name == name,
        }
    }

    /// Whether the two have one controller and differ only in name.
    pub(super) fn is_replica_of(&self, other: &Self) -> bool {
        let renamed = || Self {
            name: other.name.clone(),
            ..self.clone()
        };
        self.owner.is_some() && *other == renamed()
    }

    /// Whether `bound` has to go before this pod can be made, and so leaves it its room.
    pub(super) fn replaces(&self, bound: &BoundPod) -> bool {
        let is_predecessor = match self.kind {
            "Pod" => bound.name == self.name,
            "StatefulSet" => bound.name.strip_suffix("-0") == Some(&self.name),
            "DaemonSet" => bound.daemon_set.as_deref() == Some(&self.name),
            _ => false,
        };
        is_predecessor && bound.namespace == self.namespace && !is_unnamed(&self.name)
    }

    pub(super) fn hard_constraints(&self) -> impl Iterator<Item = &Constraint> {
        self.constraints.iter().filter(|it| it.is_hard())
    }

    /// Whether other nodes and their pods bear on the verdict.
    pub fn depends_on_others(&self) -> bool {
        self.hard_constraints().next().is_some()
    }

    pub fn asks_for_devices(&self) -> bool {
        let mut requests = self.demand.requests.iter();
        requests.any(|(resource, _)| is_extended(resource))
    }

    pub fn depends_on_gates(&self) -> bool {
        let has_keys = |constraint: &Constraint| !constraint.match_label_keys.is_empty();
        self.constraints.iter().any(has_keys) || self.tolerations.iter().any(Toleration::compares)
    }

    pub(super) fn tolerates(&self, taint: &Taint) -> bool {
        self.tolerations.iter().any(|it| it.matches(taint))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct SchedulingGate {
    pub name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[serde(expecting = "a topology spread constraint")]
pub struct Constraint {
    pub max_skew: i32,
    pub topology_key: String,
    pub when_unsatisfiable: String,
    pub label_selector: Option<Selector>,
    pub match_label_keys: Vec<String>,
    pub min_domains: Option<i32>,
    pub node_affinity_policy: Option<String>,
    pub node_taints_policy: Option<String>,
}

impl Constraint {
    pub(super) fn is_hard(&self) -> bool {
        self.when_unsatisfiable == "DoNotSchedule"
    }

    /// The pod's own value for each listed key that it has, in list order.
    pub(super) fn key_requirements(&self, labels: &Labels) -> Vec<Requirement> {
        self.match_label_keys
            .iter()
            .filter_map(|key| Some(Requirement::equals(key, labels.get(key)?)))
            .collect()
    }
}
