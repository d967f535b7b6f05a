//! Takes from a Kubernetes object the few fields that placement needs, and drops the rest.

use std::collections::HashSet;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::demand;
use super::placement::{BoundPod, Controller, Node, Owner, Pod, Workload, is_unnamed};
use super::text::one_line;
use crate::error::{Error, Result, Warnings};
use crate::model::taint::Taint;

/// Each workload's kind and controller, and where the spec with its template is.
const WORKLOADS: [(&str, Controller, &str); 7] = [
    ("Deployment", Controller::Deployment, "/spec"),
    ("StatefulSet", Controller::StatefulSet, "/spec"),
    ("DaemonSet", Controller::DaemonSet, "/spec"),
    ("ReplicaSet", Controller::Replicas, "/spec"),
    ("ReplicationController", Controller::Replicas, "/spec"),
    ("Job", Controller::Job, "/spec"),
    ("CronJob", Controller::CronJob, "/spec/jobTemplate/spec"),
];

const REQUIRED_AFFINITY: &str =
    "/spec/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution";

/// The volume sources that the scheduler has rules for.
const SCHEDULED_VOLUMES: [&str; 10] = [
    "awsElasticBlockStore",
    "azureDisk",
    "cinder",
    "ephemeral",
    "gcePersistentDisk",
    "iscsi",
    "persistentVolumeClaim",
    "portworxVolume",
    "rbd",
    "vsphereVolume",
];

/// The fields whose keys are the user's own.
pub const LABEL_MAPS: [&str; 3] = ["labels", "matchLabels", "nodeSelector"];

/// The fields of a pod's spec in which a slip of the pen would silently change the verdict.
const JUDGED_FIELDS: [&str; 19] = [
    "affinity",
    "effect",
    "labelSelector",
    "matchExpressions",
    "matchFields",
    "matchLabelKeys",
    "matchLabels",
    "maxSkew",
    "minDomains",
    "nodeAffinity",
    "nodeAffinityPolicy",
    "nodeSelector",
    "nodeSelectorTerms",
    "nodeTaintsPolicy",
    "operator",
    "requiredDuringSchedulingIgnoredDuringExecution",
    "tolerations",
    "topologyKey",
    "topologySpreadConstraints",
];

#[derive(Debug, Default)]
pub struct Objects {
    pub nodes: Vec<Node>,
    pub bound: Vec<BoundPod>,
    pub unbound: Vec<Pod>,
    pub warnings: Warnings,
}

#[derive(Default, Deserialize)]
#[serde(default, expecting = "a taint")]
struct ApiTaint {
    key: String,
    value: String,
    effect: String,
}

#[derive(Default, Deserialize)]
#[serde(default, expecting = "an owner reference")]
struct OwnerReference {
    kind: String,
    name: String,
    controller: bool,
}

impl Objects {
    pub fn append(&mut self, later: Self) {
        self.nodes.extend(later.nodes);
        self.bound.extend(later.bound);
        self.unbound.extend(later.unbound);
        self.warnings.extend(&later.warnings);
    }

    pub fn default_namespace(&mut self, default: &str) {
        let bound = self.bound.iter_mut().map(|pod| &mut pod.namespace);
        let all = bound.chain(self.unbound.iter_mut().map(|pod| &mut pod.namespace));
        all.filter(|namespace| namespace.is_empty())
            .for_each(|namespace| default.clone_into(namespace));
    }

    /// Overlapping dumps must not count a pod twice. The later copy stays.
    pub fn drop_repeats(&mut self) {
        let (mut nodes, mut pods) = (HashSet::new(), HashSet::new());
        self.nodes.reverse();
        self.nodes.retain(|node| nodes.insert(node.name.clone()));
        self.bound.reverse();
        self.bound.retain(|pod| {
            is_unnamed(&pod.name) || pods.insert((pod.namespace.clone(), pod.name.clone()))
        });
        // Manifests of one name may be variants to compare.
        let mut pending = HashSet::new();
        self.unbound.reverse();
        self.unbound
            .retain(|pod| !pod.stored || pending.insert((pod.namespace.clone(), pod.name.clone())));
        self.unbound.reverse();
    }

    /// Adds an object or a list. `implied_kind` serves the items of a typed list, which have none.
    pub fn add(&mut self, mut object: Value, implied_kind: &str) -> Result<()> {
        let kind = object["kind"].as_str().unwrap_or(implied_kind).to_owned();
        let name = name_of(&object);
        if kind.is_empty() || !object.is_object() {
            let subject = if name.is_empty() {
                "an entry".to_owned()
            } else {
                format!("the object {name:?}")
            };
            return Err(Error::config(format!("{subject} has no kind"))
                .fix("give Kubernetes objects, such as the output of `kubectl get nodes,pods -A -o json`"));
        }
        // Custom resources reuse these kinds' names.
        let group = object["apiVersion"]
            .as_str()
            .and_then(|version| version.split_once('/'));
        if group.is_some_and(|(group, _)| !["apps", "batch", "extensions"].contains(&group)) {
            return Ok(());
        }
        let is = |known: &str| kind.eq_ignore_ascii_case(known);
        let added = if let Some(item_kind) = kind.strip_suffix("List") {
            return match object.get_mut("items").map(Value::take).unwrap_or_default() {
                Value::Null => Ok(()),
                Value::Array(items) => items
                    .into_iter()
                    .try_for_each(|item| self.add(item, item_kind)),
                _ => Err(
                    Error::config(format!("{}: items is not a list", one_line(&kind)))
                        .fix("start each item with a dash"),
                ),
            };
        } else if is("Node") {
            node(&mut object).map(|node| self.nodes.push(node))
        } else if is("Pod") {
            self.add_pod(&mut object)
        } else if let Some(workload) = WORKLOADS.into_iter().find(|(kind, ..)| is(kind)) {
            self.add_workload(&mut object, workload)
        } else {
            Ok(())
        };
        added.map_err(|error| error.at(format!("{kind} {name:?}")))
    }

    fn add_pod(&mut self, object: &mut Value) -> Result<()> {
        let is_set = |field: &str| {
            object["metadata"][field]
                .as_str()
                .is_some_and(|text| !text.is_empty())
        };
        let stored = ["uid", "resourceVersion", "creationTimestamp"]
            .into_iter()
            .any(is_set);
        let finished = matches!(
            object["status"]["phase"].as_str(),
            Some("Succeeded" | "Failed")
        );
        let leaving = finished || is_set("deletionTimestamp");
        let (name, namespace) = (name_of(object), take(object, "/metadata/namespace")?);
        let node: String = take(object, "/spec/nodeName")?;
        let owners: Vec<OwnerReference> = take(object, "/metadata/ownerReferences")?;
        let owner = owners.into_iter().find(|owner| owner.controller);
        let owner = owner.map(|OwnerReference { kind, name, .. }| Owner { kind, name });
        if node.is_empty() && leaving {
            // The scheduler will never look at it.
        } else if node.is_empty() {
            let pod = self.unbound_pod(object, "", stored)?;
            self.unbound.push(Pod {
                kind: "Pod",
                owner,
                namespace,
                name,
                ..pod
            });
        } else {
            self.bound.push(BoundPod {
                namespace,
                name,
                node,
                leaving,
                finished,
                demand: sized_spec(object, "")?.demand(),
                daemon_set: owner
                    .filter(|owner| owner.kind == "DaemonSet")
                    .map(|owner| owner.name.into()),
                labels: take(object, "/metadata/labels")?,
            });
        }
        Ok(())
    }

    fn add_workload(
        &mut self,
        object: &mut Value,
        row: (&'static str, Controller, &str),
    ) -> Result<()> {
        let (kind, controller, spec) = row;
        let template = format!("{spec}/template");
        if !take::<String>(object, &format!("{template}/spec/nodeName"))?.is_empty() {
            self.warnings.add(format!(
                "a {kind} whose template sets nodeName is left out: it bypasses the scheduler"
            ));
            return Ok(());
        }
        let workload = Workload {
            controller,
            manual_selector: take(object, &format!("{spec}/manualSelector"))?,
            indexed: take::<String>(object, &format!("{spec}/completionMode"))? == "Indexed",
        };
        let (name, namespace) = (name_of(object), take(object, "/metadata/namespace")?);
        let pod = self.unbound_pod(object, &template, false)?;
        self.unbound.push(workload.pod(Pod {
            kind,
            namespace,
            name,
            ..pod
        }));
        Ok(())
    }

    /// The pod whose metadata and spec are under `root`.
    fn unbound_pod(&mut self, object: &mut Value, root: &str, stored: bool) -> Result<Pod> {
        let at = |path: &str| format!("{root}{path}");
        let Some(spec) = object.pointer(&at("/spec")).filter(|spec| spec.is_object()) else {
            let error = Error::config(format!("{} is missing", dotted(&at("/spec"))));
            return Err(error.fix("give the whole manifest, and check its indentation"));
        };
        if !stored {
            warn_of_slips(spec, &mut self.warnings);
        }
        let not_judged = unknown_rules(spec, stored);
        let sized = sized_spec(object, root)?;
        Ok(Pod {
            stored,
            not_judged,
            demand: sized.demand(),
            resource_fault: sized.validate().err().map(Box::new),
            labels: take(object, &at("/metadata/labels"))?,
            host_network: sized.host_network,
            tolerations: take(object, &at("/spec/tolerations"))?,
            node_selector: take(object, &at("/spec/nodeSelector"))?,
            affinity: take(object, &at(REQUIRED_AFFINITY))?,
            constraints: take(object, &at("/spec/topologySpreadConstraints"))?,
            scheduling_gates: take(object, &at("/spec/schedulingGates"))?,
            scheduler: take(object, &at("/spec/schedulerName"))?,
            ..Pod::default()
        })
    }
}

/// What the pod under `root` says of its requests and ports.
fn sized_spec(object: &mut Value, root: &str) -> Result<demand::Spec> {
    let at = |path: &str| format!("{root}/spec{path}");
    if let Some(spec) = object.pointer_mut(&at("")) {
        demand::slim_containers(spec);
    }
    Ok(demand::Spec {
        containers: take(object, &at("/containers"))?,
        init_containers: take(object, &at("/initContainers"))?,
        resources: take(object, &at("/resources"))?,
        overhead: take(object, &at("/overhead"))?,
        host_network: take(object, &at("/hostNetwork"))?,
    })
}

/// The rules that a pod's spec uses and that nodereg does not judge.
fn unknown_rules(spec: &Value, stored: bool) -> Vec<&'static str> {
    let has_items = |list: &Value| list.as_array().is_some_and(|items| !items.is_empty());
    let requires = |kind: &str| {
        has_items(&spec["affinity"][kind]["requiredDuringSchedulingIgnoredDuringExecution"])
    };
    let is_scheduled = |volume: &Value| {
        SCHEDULED_VOLUMES
            .iter()
            .any(|source| !volume[source].is_null())
    };
    let uses = [
        ("inter-pod affinity", requires("podAffinity")),
        ("inter-pod anti-affinity", requires("podAntiAffinity")),
        (
            "volumes",
            spec["volumes"]
                .as_array()
                .into_iter()
                .flatten()
                .any(is_scheduled),
        ),
        ("resource claims", has_items(&spec["resourceClaims"])),
        // A stored pod has its class's selector, tolerations and overhead already.
        (
            "runtime class",
            !stored
                && spec["runtimeClassName"]
                    .as_str()
                    .is_some_and(|name| !name.is_empty()),
        ),
    ];
    uses.into_iter()
        .filter_map(|(rule, used)| used.then_some(rule))
        .collect()
}

pub fn node(object: &mut Value) -> Result<Node> {
    let name: String = take(object, "/metadata/name")?;
    if name.is_empty() {
        return Err(Error::config("metadata.name is missing").fix("name the Node"));
    }
    let taint = |taint: ApiTaint| Taint::new(&taint.key, &taint.value, taint.effect.parse()?);
    let taints = take::<Vec<ApiTaint>>(object, "/spec/taints")?
        .into_iter()
        .map(taint);
    Ok(Node {
        name,
        taints: taints
            .collect::<Result<_>>()
            .map_err(|error| error.at("spec.taints"))?,
        labels: take(object, "/metadata/labels")?,
        cordoned: take(object, "/spec/unschedulable")?,
        allocatable: demand::allocatable(take(object, "/status/allocatable")?),
        ..Node::default()
    })
}

fn name_of(object: &Value) -> String {
    let metadata = &object["metadata"];
    metadata["name"]
        .as_str()
        .or(metadata["generateName"].as_str())
        .unwrap_or_default()
        .to_owned()
}

fn dotted(pointer: &str) -> String {
    pointer.trim_start_matches('/').replace('/', ".")
}

/// Moves a field out of `object`. An absent or null one gives the default.
fn take<T: DeserializeOwned + Default>(object: &mut Value, pointer: &str) -> Result<T> {
    let malformed = |problem: String| {
        Error::config(problem)
            .at(dotted(pointer))
            .fix("correct the field; `kubectl explain` shows its form")
    };
    let (mut value, mut field) = (object, "");
    for next in pointer.split('/').skip(1) {
        value = match value {
            Value::Null => return Ok(T::default()),
            Value::Object(fields) => match fields.get_mut(next).filter(|value| !value.is_null()) {
                Some(value) => value,
                None => return Ok(T::default()),
            },
            _ => return Err(malformed(format!("{field} is not a mapping"))),
        };
        field = next;
    }
    settle_nulls(value, field);
    serde_json::from_value(value.take()).map_err(|error| malformed(error.to_string()))
}

/// To the API server a null label is an empty one, and any other null field is absent.
fn settle_nulls(value: &mut Value, field: &str) {
    match value {
        Value::Object(labels) if LABEL_MAPS.contains(&field) => {
            labels
                .values_mut()
                .filter(|value| value.is_null())
                .for_each(|value| *value = "".into());
        }
        Value::Object(fields) => {
            fields.retain(|_, value| !value.is_null());
            fields
                .iter_mut()
                .for_each(|(field, value)| settle_nulls(value, field));
        }
        Value::Array(items) => items.iter_mut().for_each(|item| settle_nulls(item, "")),
        _ => {}
    }
}

/// Unknown fields cannot be refused, since newer clusters add some. Those close to a known one warn.
fn warn_of_slips(value: &Value, warnings: &mut Warnings) {
    value
        .as_array()
        .into_iter()
        .flatten()
        .for_each(|item| warn_of_slips(item, warnings));
    for (field, value) in value.as_object().into_iter().flatten() {
        let is_close = |known: &&str| {
            known.len().abs_diff(field.len()) <= 2 && strsim::osa_distance(known, field) <= 2
        };
        if JUDGED_FIELDS.contains(&field.as_str()) {
            if !LABEL_MAPS.contains(&field.as_str()) {
                warn_of_slips(value, warnings);
            }
        } else if let Some(known) = JUDGED_FIELDS.into_iter().find(is_close)
            && field != "podAffinity"
        {
            warnings.add(format!(
                "the field {} is ignored; did you mean {known}?",
                one_line(field)
            ));
        }
    }
}
