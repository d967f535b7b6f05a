//! Takes from a Kubernetes object the few fields that placement needs, and drops the rest.

mod fields;
mod pods;

use std::collections::HashSet;

use serde::Deserialize;
use serde_json::Value;

use super::demand;
use super::placement::{BoundPod, Controller, Node, Pod, Workload, is_unnamed};
use super::text::one_line;
use crate::error::{Error, Result, Warnings};
use crate::model::taint::Taint;
pub use fields::LABEL_MAPS;
use fields::{is_stored, name_of, noted, take};

const GROUPS: [&str; 4] = ["apps", "batch", "extensions", "resource.k8s.io"];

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

#[derive(Debug, Default)]
pub struct Objects {
    pub nodes: Vec<Node>,
    pub bound: Vec<BoundPod>,
    pub unbound: Vec<Pod>,
    /// The extended resource of each DeviceClass, or an empty name.
    pub device_classes: Vec<String>,
    pub warnings: Warnings,
}

#[derive(Default, Deserialize)]
#[serde(default, expecting = "a taint")]
struct ApiTaint {
    key: String,
    value: String,
    effect: String,
}

impl Objects {
    pub fn append(&mut self, later: Self) {
        self.nodes.extend(later.nodes);
        self.bound.extend(later.bound);
        self.unbound.extend(later.unbound);
        self.device_classes.extend(later.device_classes);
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
        let mut nodes = HashSet::new();
        let mut pods = HashSet::new();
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
            let subject = match name.as_str() {
                "" => "an entry".to_owned(),
                name => format!("the object {name:?}"),
            };
            return Err(Error::config(format!("{subject} has no kind"))
                .fix("give Kubernetes objects, such as the output of `kubectl get nodes,pods -A -o json`"));
        }
        // Custom resources reuse these kinds' names.
        let version = object["apiVersion"].as_str();
        let group = version.and_then(|version| version.split_once('/'));
        if group.is_some_and(|(group, _)| !GROUPS.contains(&group)) {
            return Ok(());
        }
        let is = |known: &str| kind.eq_ignore_ascii_case(known);
        let stored = is_stored(&object);
        let namespace = object["metadata"]["namespace"].as_str();
        let place = namespace.map_or(String::new(), |name| format!(" in {name:?}"));
        let mut faults = Vec::new();
        if let Some(item_kind) = kind.strip_suffix("List") {
            return match object.get_mut("items").map(Value::take).unwrap_or_default() {
                Value::Null => Ok(()),
                Value::Array(items) => items.into_iter().try_for_each(|it| self.add(it, item_kind)),
                _ => {
                    let problem = format!("{}: items is not a list", one_line(&kind));
                    Err(Error::config(problem).fix("start each item with a dash"))
                }
            };
        } else if is("Node") {
            self.nodes.push(node(&mut object).unwrap_or_else(|fault| {
                faults.push(fault.clone());
                Node {
                    name: name.clone(),
                    unreadable: Some(fault.into()),
                    ..Node::default()
                }
            }));
        } else if is("Pod") {
            self.add_pod(&mut object, stored, &mut faults);
        } else if is("DeviceClass") {
            let resource = object["spec"]["extendedResourceName"].as_str();
            self.device_classes
                .push(resource.unwrap_or_default().to_owned());
        } else if let Some(workload) = WORKLOADS.into_iter().find(|(kind, ..)| is(kind)) {
            self.add_workload(&mut object, workload, &mut faults);
        }
        let Some(fault) = faults.into_iter().next() else {
            return Ok(());
        };
        // The user can correct a manifest. An object from a cluster may be anyone's, and costs only itself.
        if !stored {
            return Err(fault.at(format!("{kind} {name:?}")));
        }
        self.warnings.add(one_line(&format!(
            "{kind} {name:?}{place} cannot be read, so what depends on it is not judged: {}",
            fault.message
        )));
        Ok(())
    }

    fn add_pod(&mut self, object: &mut Value, stored: bool, faults: &mut Vec<Error>) {
        match take::<String>(object, "/spec/nodeName") {
            Ok(node) if !node.is_empty() => self.bound.push(pods::bound(object, node, faults)),
            // The scheduler will never look at it.
            _ if pods::is_leaving(object) => {}
            node => {
                let pod = node.and_then(|_| pods::unbound(object, "", stored, &mut self.warnings));
                self.unbound.push(Pod {
                    kind: "Pod",
                    stored,
                    refusal: pods::refusal(object),
                    owner: noted(pods::owner(object), faults).unwrap_or_default(),
                    ..named(pod, object, "", faults)
                });
            }
        }
    }

    fn add_workload(
        &mut self,
        object: &mut Value,
        row: (&'static str, Controller, &str),
        faults: &mut Vec<Error>,
    ) {
        let (kind, controller, spec) = row;
        let template = format!("{spec}/template");
        let node = take::<String>(object, &format!("{template}/spec/nodeName"));
        if node.as_ref().is_ok_and(|node| !node.is_empty()) {
            self.warnings.add(format!(
                "a {kind} whose template sets nodeName is left out: it bypasses the scheduler"
            ));
            return;
        }
        let mut workload = Workload {
            controller,
            manual_selector: false,
            indexed: false,
        };
        let pod = node.and_then(|_| {
            workload.manual_selector = take(object, &format!("{spec}/manualSelector"))?;
            workload.indexed =
                take::<String>(object, &format!("{spec}/completionMode"))? == "Indexed";
            pods::unbound(object, &template, false, &mut self.warnings)
        });
        self.unbound.push(workload.pod(Pod {
            kind,
            ..named(pod, object, &template, faults)
        }));
    }
}

/// Gives `pod` its name and labels even if its spec cannot be read, so that it can still be asked about.
fn named(pod: Result<Pod>, object: &mut Value, root: &str, faults: &mut Vec<Error>) -> Pod {
    let pod = noted(pod, faults).unwrap_or_default();
    let labels = take(object, &format!("{root}/metadata/labels"));
    Pod {
        name: name_of(object),
        namespace: noted(take(object, "/metadata/namespace"), faults).unwrap_or_default(),
        labels: noted(labels, faults).unwrap_or_default(),
        unreadable: faults.first().cloned().map(Box::new),
        ..pod
    }
}

pub fn node(object: &mut Value) -> Result<Node> {
    let name: String = take(object, "/metadata/name")?;
    if name.is_empty() {
        return Err(Error::config("metadata.name is missing").fix("name the Node"));
    }
    let taint = |taint: ApiTaint| Taint::new(&taint.key, &taint.value, taint.effect.parse()?);
    let taints: Vec<ApiTaint> = take(object, "/spec/taints")?;
    let taints: Result<Vec<Taint>> = taints.into_iter().map(taint).collect();
    Ok(Node {
        name,
        taints: taints.map_err(|error| error.at("spec.taints"))?,
        labels: take(object, "/metadata/labels")?,
        cordoned: take(object, "/spec/unschedulable")?,
        allocatable: demand::allocatable(take(object, "/status/allocatable")?),
        ..Node::default()
    })
}
