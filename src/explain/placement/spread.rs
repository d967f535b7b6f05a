//! `DoNotSchedule` topology spread, counted as the scheduler counts it.
//!
//! Pods are found through an index of their labels, and pods that ask the same question share the answer.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::rc::Rc;

use super::filters;
use super::objects::{BoundPod, Constraint, Node, Pod};
use super::verdict::{Cause, Reason};
use crate::explain::text::kubectl;
use crate::model::label::Labels;
use crate::model::selector::{Affinity, Requirement};
use crate::model::taint::Toleration;
use crate::model::{counted, join};

/// Spread by host name has a domain for each node, and no one reads thousands in every message.
const MAX_LISTED_DOMAINS: usize = 50;
/// A topology or a tally may be as large as the cluster, so only so many are kept.
const MAX_KEPT: usize = 256;

/// All that decides which nodes take part in a constraint.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Scope {
    key: String,
    required_keys: Vec<String>,
    /// The last part is the one node that a daemon's pod is for.
    affinity: Option<(Labels, Option<Affinity>, Option<String>)>,
    tolerations: Option<Vec<Toleration>>,
}

struct Topology<'a> {
    /// Of each node that takes part.
    domain_of: HashMap<&'a str, &'a str>,
    domains: BTreeSet<&'a str>,
}

struct Tally<'a> {
    /// Only of the domains that hold a pod.
    counts: BTreeMap<&'a str, usize>,
    least: usize,
}

/// One constraint of a pod, with the counts that hold for every node.
pub struct Spread<'a, 'p> {
    constraint: &'p Constraint,
    selector: Vec<Requirement>,
    topology: Rc<Topology<'a>>,
    tally: Rc<Tally<'a>>,
}

/// A namespace's pods: all of them, those with a key, or those with a key and value.
type Shelf<'a> = (&'a str, Option<&'a str>, Option<&'a str>);

pub struct Census<'a> {
    nodes: Vec<&'a Node>,
    index: HashMap<Shelf<'a>, Vec<&'a BoundPod>>,
    topologies: HashMap<Scope, Rc<Topology<'a>>>,
    tallies: HashMap<(Scope, String, Vec<Requirement>), Rc<Tally<'a>>>,
    has_unreadable_node: bool,
    /// The namespaces with a pod whose labels are not known.
    uncountable: HashSet<&'a str>,
}

impl<'a> Census<'a> {
    pub fn new(nodes: Vec<&'a Node>, bound: &'a [BoundPod]) -> Self {
        let mut index: HashMap<Shelf<'a>, Vec<&BoundPod>> = HashMap::new();
        for pod in bound.iter().filter(|pod| !pod.leaving) {
            let mut shelve = |shelf: Shelf<'a>| index.entry(shelf).or_default().push(pod);
            shelve((&pod.namespace, None, None));
            for (key, value) in &pod.labels {
                shelve((&pod.namespace, Some(key), None));
                shelve((&pod.namespace, Some(key), Some(value)));
            }
        }
        let unlabelled = bound
            .iter()
            .filter(|pod| pod.labels_unreadable && !pod.leaving);
        Self {
            has_unreadable_node: nodes.iter().any(|node| node.unreadable.is_some()),
            uncountable: unlabelled.map(|pod| pod.namespace.as_str()).collect(),
            nodes,
            index,
            topologies: HashMap::new(),
            tallies: HashMap::new(),
        }
    }

    /// Whether all that bears on the pod's skew could be read.
    pub fn can_count(&self, pod: &Pod) -> bool {
        !pod.depends_on_others()
            || !(self.has_unreadable_node || self.uncountable.contains(pod.namespace.as_str()))
    }

    /// `node` matters only to a daemon's pod.
    pub fn spreads<'p>(&mut self, pod: &'p Pod, node: &Node) -> Vec<Spread<'a, 'p>> {
        pod.hard_constraints()
            .map(|constraint| self.spread(pod, constraint, node))
            .collect()
    }

    fn spread<'p>(&mut self, pod: &Pod, constraint: &'p Constraint, node: &Node) -> Spread<'a, 'p> {
        let required_keys = pod.hard_constraints().map(|it| it.topology_key.clone());
        let honours_affinity = constraint.node_affinity_policy.as_deref() != Some("Ignore");
        let honours_taints = constraint.node_taints_policy.as_deref() == Some("Honor");
        let only = pod.per_node.then(|| node.name.clone());
        let affinity = || (pod.node_selector.clone(), pod.affinity.clone(), only);
        let scope = Scope {
            key: constraint.topology_key.clone(),
            required_keys: required_keys.collect(),
            affinity: honours_affinity.then(affinity),
            tolerations: honours_taints.then(|| pod.tolerations.clone()),
        };
        let selector = effective_selector(pod, constraint);
        let topology = self.topology(pod, &scope);
        let tally = self.tally(pod, scope, &topology, &selector);
        Spread {
            constraint,
            selector,
            topology,
            tally,
        }
    }

    fn tally(
        &mut self,
        pod: &Pod,
        scope: Scope,
        topology: &Topology<'a>,
        selector: &[Requirement],
    ) -> Rc<Tally<'a>> {
        let question = (scope, pod.namespace.clone(), selector.to_vec());
        if let Some(tally) = self.tallies.get(&question) {
            return tally.clone();
        }
        let mut counts: BTreeMap<&'a str, usize> = BTreeMap::new();
        let shortlist = self.shortlist(&pod.namespace, selector);
        for bound in shortlist.into_iter().flatten() {
            if selector.iter().all(|it| it.matches(&bound.labels))
                && let Some(domain) = topology.domain_of.get(bound.node.as_str())
            {
                *counts.entry(domain).or_default() += 1;
            }
        }
        let all_occupied = counts.len() == topology.domains.len();
        let least = counts.values().copied().min().filter(|_| all_occupied);
        let least = least.unwrap_or(0);
        let tally = Rc::new(Tally { counts, least });
        if self.tallies.len() >= MAX_KEPT {
            self.tallies.clear();
        }
        self.tallies.insert(question, tally.clone());
        tally
    }

    fn topology(&mut self, pod: &Pod, scope: &Scope) -> Rc<Topology<'a>> {
        if let Some(topology) = self.topologies.get(scope) {
            return topology.clone();
        }
        let takes_part = |node: &&Node| {
            let suits = || match &scope.affinity {
                Some((.., Some(only))) => node.name == *only,
                _ => filters::suits(pod, node),
            };
            let mut keys = scope.required_keys.iter();
            keys.all(|key| node.labels.contains_key(key))
                && (scope.affinity.is_none() || suits())
                && (scope.tolerations.is_none() || filters::untolerated(pod, node).next().is_none())
        };
        let domain_of: HashMap<&str, &str> = (self.nodes.iter().copied().filter(takes_part))
            .filter_map(|node| Some((node.name.as_str(), node.labels.get(&scope.key)?.as_str())))
            .collect();
        let topology = Rc::new(Topology {
            domains: domain_of.values().copied().collect(),
            domain_of,
        });
        if self.topologies.len() >= MAX_KEPT {
            self.topologies.clear();
        }
        self.topologies.insert(scope.clone(), topology.clone());
        topology
    }

    /// The fewest pods among which all matches must be. No pod is in two of the slices.
    fn shortlist<'s>(
        &'s self,
        namespace: &'s str,
        selector: &'s [Requirement],
    ) -> Vec<&'s [&'s BoundPod]> {
        let shelf = |key, value| {
            let pods = self.index.get(&(namespace, key, value));
            pods.map_or(&[][..], Vec::as_slice)
        };
        let narrowed = selector.iter().filter_map(|it| match it.operator.as_str() {
            "In" => {
                let values: BTreeSet<&str> = it.values.iter().map(String::as_str).collect();
                let with_value = |value| shelf(Some(it.key.as_str()), Some(value));
                Some(values.into_iter().map(with_value).collect())
            }
            "Exists" => Some(vec![shelf(Some(it.key.as_str()), None)]),
            _ => None,
        });
        let size = |slices: &Vec<&[&BoundPod]>| slices.iter().map(|it| it.len()).sum::<usize>();
        let shortest = narrowed.min_by_key(size);
        shortest.unwrap_or_else(|| vec![shelf(None, None)])
    }
}

impl Spread<'_, '_> {
    pub fn check(&self, pod: &Pod, node: &Node) -> Option<Cause> {
        let Self {
            constraint,
            selector,
            topology,
            tally,
        } = self;
        let key = &constraint.topology_key;
        let Some(domain) = node.labels.get(key) else {
            let name = &node.name;
            let command = kubectl("label node", &[name.clone(), format!("{key}=VALUE")], "");
            let message = format!("{name} has no label {key}, over which the pod must spread");
            let fix = format!("{} to give it that label", filters::on_node(node, &command));
            return Some(Cause::new(Reason::MissingTopologyKey, key, &message, &fix));
        };
        // The scheduler counts no pod for an empty selector, as for an absent one.
        if selector.is_empty() {
            return None;
        }
        let domains = topology.domains.len();
        let here = tally.counts.get(domain.as_str()).copied().unwrap_or(0);
        let number = |field: i32| usize::try_from(field).unwrap_or_default();
        let min_domains = constraint.min_domains.map_or(1, number);
        let too_few = domains < min_domains;
        let least = if too_few { 0 } else { tally.least };
        let own = usize::from(selector.iter().all(|it| it.matches(&pod.labels)));
        let skew = (here + own).saturating_sub(least);
        if skew <= number(constraint.max_skew) {
            return None;
        }
        let (floor, remedy) = if too_few {
            let floor = format!(
                "0, as minDomains is {min_domains} and the nodes span {}",
                counted(domains, "domain")
            );
            (floor, "add nodes in more domains, lower minDomains")
        } else if constraint.node_taints_policy.as_deref() == Some("Honor") {
            (least.to_string(), "let the emptiest domain take pods")
        } else {
            let remedy =
                "let the emptiest domain take pods (if it is tainted, set nodeTaintsPolicy: Honor)";
            (least.to_string(), remedy)
        };
        let message = format!(
            "the skew over {key} would be {skew}, above maxSkew {}: {domain:?} would hold {} against a \
             minimum of {floor}",
            constraint.max_skew,
            here + own,
        );
        let fix = format!(
            "{remedy}, raise maxSkew to {skew}, or use whenUnsatisfiable: ScheduleAnyway{}",
            revision_hint(pod, selector)
        );
        let listing = listing(&topology.domains, &tally.counts, domain);
        let cause = Cause::new(Reason::Spread, key, &message, &fix)
            .with_line(&format!("selector: {}", join(selector, ",")))
            .with_line(&format!("pods by domain: {listing}"));
        Some(cause)
    }
}

/// The scheduler applies the keys on top of any merge, for the sake of pods that were stored without one.
fn effective_selector(pod: &Pod, constraint: &Constraint) -> Vec<Requirement> {
    let Some(selector) = &constraint.label_selector else {
        return Vec::new();
    };
    let mut requirements = selector.requirements();
    requirements.extend(constraint.key_requirements(&pod.labels));
    let mut seen = HashSet::new();
    requirements.retain(|requirement| seen.insert(requirement.clone()));
    requirements
}

/// Every domain by name; or, of very many, the node's own and the emptiest.
fn listing(domains: &BTreeSet<&str>, counts: &BTreeMap<&str, usize>, here: &str) -> String {
    let entry = |domain: &str| {
        let name = if domain.is_empty() { "\"\"" } else { domain };
        format!("{name}={}", counts.get(domain).unwrap_or(&0))
    };
    if domains.len() <= MAX_LISTED_DOMAINS {
        return join(domains.iter().copied().map(entry), ", ");
    }
    let mut occupied: Vec<&str> = counts.keys().copied().collect();
    occupied.sort_by_key(|domain| counts.get(domain));
    let empty = domains
        .iter()
        .copied()
        .filter(|domain| !counts.contains_key(domain));
    let rest = empty.chain(occupied).filter(|domain| *domain != here);
    let shown = [here].into_iter().chain(rest).take(MAX_LISTED_DOMAINS);
    let listed = join(shown.map(entry), ", ");
    let more = domains.len() - MAX_LISTED_DOMAINS;
    format!("{listed}, and {more} more that hold no fewer than the last")
}

fn revision_hint(pod: &Pod, selector: &[Requirement]) -> String {
    let key = super::objects::TEMPLATE_HASH;
    let mut keys = pod.constraints.iter().flat_map(|it| &it.match_label_keys);
    let listed = keys.any(|listed| listed == key);
    if listed || !pod.labels.contains_key(key) || selector.iter().any(|it| it.key == key) {
        return String::new();
    }
    format!(
        "; matchLabelKeys: [{key}], where the cluster honours it, leaves other revisions out of the count"
    )
}
