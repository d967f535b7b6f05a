//! Reads a pod or a template: all that placement needs of one that waits, and less of one that has a node.

use serde::Deserialize;
use serde_json::Value;

use super::fields::{dotted, has_text, items, name_of, noted, take, warn_of_slips};
use crate::error::{Error, Result, Warnings};
use crate::explain::demand::{self, ContainerStatus, Status};
use crate::explain::placement::{AntiAffinity, BoundPod, Demand, Owner, Pod};

const ANTI_AFFINITY: &str =
    "/spec/affinity/podAntiAffinity/requiredDuringSchedulingIgnoredDuringExecution";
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

#[derive(Default, Deserialize)]
#[serde(default, expecting = "an owner reference")]
struct OwnerReference {
    kind: String,
    name: String,
    controller: bool,
}

fn has_finished(object: &Value) -> bool {
    let phase = &object["status"]["phase"];
    phase == "Succeeded" || phase == "Failed"
}

pub fn is_leaving(object: &Value) -> bool {
    has_finished(object) || has_text(&object["metadata"]["deletionTimestamp"])
}

pub fn owner(object: &mut Value) -> Result<Option<Owner>> {
    let owners: Vec<OwnerReference> = take(object, "/metadata/ownerReferences")?;
    let owner = owners.into_iter().find(|owner| owner.controller);
    Ok(owner.map(|OwnerReference { kind, name, .. }| Owner { kind, name }))
}

fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    let found = items(&object["status"]["conditions"]).find(|it| it["type"] == kind);
    found.unwrap_or(&Value::Null)
}

/// A gated pod has the same condition, though the scheduler has not tried it.
pub fn refusal(object: &Value) -> Option<String> {
    let condition = condition(object, "PodScheduled");
    let said = ["message", "reason"]
        .into_iter()
        .find_map(|field| condition[field].as_str().filter(|text| !text.is_empty()));
    (condition["status"] == "False" && condition["reason"] != "SchedulingGated")
        .then(|| said.unwrap_or("Unschedulable").to_owned())
}

/// A part that cannot be read is marked as unknown, and its fault goes to `faults`.
pub fn bound(object: &mut Value, node: String, faults: &mut Vec<Error>) -> BoundPod {
    let labels = noted(take(object, "/metadata/labels"), faults);
    let owner = noted(owner(object), faults).unwrap_or_default();
    let daemon_set = owner.filter(|owner| owner.kind == "DaemonSet");
    let demand = status(object).and_then(|status| Ok(sized_spec(object, "")?.demand(&status)));
    BoundPod {
        namespace: noted(take(object, "/metadata/namespace"), faults).unwrap_or_default(),
        name: name_of(object),
        node,
        leaving: is_leaving(object),
        finished: has_finished(object),
        demand: noted(demand, faults).unwrap_or(Demand {
            incomplete: true,
            ..Demand::default()
        }),
        daemon_set: daemon_set.map(|owner| owner.name.into()),
        anti_affinity: noted(take(object, ANTI_AFFINITY), faults)
            .unwrap_or_else(|| [AntiAffinity::against_all()].into()),
        labels_unreadable: labels.is_none(),
        labels: labels.unwrap_or_default(),
    }
}

fn status(object: &mut Value) -> Result<Status> {
    if let Some(status) = object.get_mut("status") {
        demand::slim_containers(status);
    }
    let mut containers: Vec<ContainerStatus> = take(object, "/status/containerStatuses")?;
    containers.append(&mut take(object, "/status/initContainerStatuses")?);
    Ok(Status {
        containers,
        pod: ContainerStatus {
            name: String::new(),
            allocated_resources: take(object, "/status/allocatedResources")?,
            resources: take(object, "/status/resources")?,
        },
        // Before 1.33 this was a field.
        infeasible: condition(object, "PodResizePending")["reason"] == "Infeasible"
            || object["status"]["resize"] == "Infeasible",
    })
}

/// The pod whose metadata and spec are under `root`.
pub fn unbound(
    object: &mut Value,
    root: &str,
    stored: bool,
    warnings: &mut Warnings,
) -> Result<Pod> {
    let at = |path: &str| format!("{root}{path}");
    let Some(spec) = object.pointer(&at("/spec")).filter(|spec| spec.is_object()) else {
        let error = Error::config(format!("{} is missing", dotted(&at("/spec"))));
        return Err(error.fix("give the whole manifest, and check its indentation"));
    };
    if !stored {
        warn_of_slips(spec, warnings);
    }
    let not_judged = unknown_rules(spec, stored);
    let sized = sized_spec(object, root)?;
    let validated = if stored { Ok(()) } else { sized.validate() };
    Ok(Pod {
        stored,
        not_judged,
        demand: sized.demand(&Status::default()),
        resource_fault: validated.err().map(Box::new),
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
        resource_claims: take(object, &at("/resourceClaims"))?,
    })
}

/// The rules that a pod's spec uses and that nodereg does not judge.
fn unknown_rules(spec: &Value, stored: bool) -> Vec<&'static str> {
    let has_items = |list: &Value| list.as_array().is_some_and(|items| !items.is_empty());
    let requires = |kind: &str| {
        has_items(&spec["affinity"][kind]["requiredDuringSchedulingIgnoredDuringExecution"])
    };
    let is_scheduled = |volume: &Value| SCHEDULED_VOLUMES.iter().any(|it| !volume[it].is_null());
    let names_class = has_text(&spec["runtimeClassName"]);
    let uses = [
        ("inter-pod affinity", requires("podAffinity")),
        ("inter-pod anti-affinity", requires("podAntiAffinity")),
        ("volumes", items(&spec["volumes"]).any(is_scheduled)),
        ("resource claims", has_items(&spec["resourceClaims"])),
        ("declared features", needs_declared_features(spec)),
        // A stored pod has its class's selector, tolerations and overhead already.
        ("runtime class", !stored && names_class),
    ];
    uses.into_iter()
        .filter_map(|(rule, used)| used.then_some(rule))
        .collect()
}

/// The scheduler keeps such a pod off a node whose kubelet does not declare the feature.
fn needs_declared_features(spec: &Value) -> bool {
    let containers = items(&spec["containers"]).chain(items(&spec["initContainers"]));
    let mut rules = containers.flat_map(|container| items(&container["restartPolicyRules"]));
    rules.any(|rule| rule["action"] == "RestartAllContainers")
        || (spec["hostNetwork"] == true && spec["hostUsers"] == false)
}
