//! Small random clusters, each with one pod to place.

use fastrand::Rng;
use serde_json::{Value, json};

pub const CORDON: &str = "node.kubernetes.io/unschedulable";

pub struct Case {
    pub name: String,
    pub nodes: Vec<Value>,
    pub bound: Vec<Value>,
    pub candidate: Value,
}

fn pick<T: Clone>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())].clone()
}

/// `value` in so many cases of a hundred, and otherwise null.
fn maybe(rng: &mut Rng, percent: u8, value: Value) -> Value {
    if rng.u8(..100) < percent {
        value
    } else {
        Value::Null
    }
}

fn without_nulls(value: Value) -> Value {
    match value {
        Value::Object(fields) => fields
            .into_iter()
            .filter(|(_, it)| !it.is_null())
            .map(|(key, it)| (key, without_nulls(it)))
            .collect(),
        Value::Array(items) => items
            .into_iter()
            .filter(|it| !it.is_null())
            .map(without_nulls)
            .collect(),
        other => other,
    }
}

fn pod(name: &str, namespace: &str, labels: Value, mut spec: Value) -> Value {
    spec["containers"] = json!([{"name": "app", "image": "example.invalid/app:1"}]);
    let metadata = json!({"name": name, "namespace": namespace, "labels": labels});
    without_nulls(json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}))
}

fn random_node(rng: &mut Rng, case: &str, index: usize) -> Value {
    let (zone, size) = (
        pick(rng, &["a", "b", "c", ""]),
        pick(rng, &["1", "5", "big"]),
    );
    let labels = json!({
        format!("{case}/zone"): maybe(rng, 90, json!(zone)),
        format!("{case}/host"): index.to_string(),
        "size": maybe(rng, 85, json!(size)),
    });
    let effect = pick(rng, &["NoSchedule", "NoExecute", "PreferNoSchedule"]);
    let taint = json!({"key": "team", "value": pick(rng, &["x", "y"]), "effect": effect});
    let taints =
        json!([{"key": "case", "value": case, "effect": "NoSchedule"}, maybe(rng, 25, taint)]);
    let room = json!({"pods": "110", format!("example.com/slot{index}"): "1"});
    without_nulls(json!({
        "apiVersion": "v1", "kind": "Node",
        "metadata": {"name": format!("{case}-{index}"), "labels": labels},
        "spec": {"taints": taints, "unschedulable": maybe(rng, 6, json!(true))},
        "status": {"capacity": room, "allocatable": room},
    }))
}

fn random_constraint(rng: &mut Rng, key: String) -> Value {
    let web = json!({"matchLabels": {"app": "web"}});
    let expression = |operator| json!({"matchExpressions": [{"key": "app", "operator": operator, "values": ["db", "x"]}]});
    let selector = pick(
        rng,
        &[
            web.clone(),
            web.clone(),
            web,
            expression("NotIn"),
            expression("In"),
            json!({}),
        ],
    );
    let keys: &[&str] = match rng.u8(..20) {
        0 => &["app"],
        1 => &["rev", "rev"],
        2..6 => &["absent", "rev"],
        6..12 => &["rev"],
        _ => &[],
    };
    let hard = rng.u8(..10) > 0;
    let policies = [Value::Null, json!("Honor"), json!("Ignore")];
    json!({
        "maxSkew": pick(rng, &[1, 1, 1, 2]), "topologyKey": key, "labelSelector": selector, "matchLabelKeys": keys,
        "whenUnsatisfiable": if hard { "DoNotSchedule" } else { "ScheduleAnyway" },
        "minDomains": maybe(rng, if hard { 25 } else { 0 }, json!(3)),
        "nodeAffinityPolicy": pick(rng, &policies), "nodeTaintsPolicy": pick(rng, &policies),
    })
}

fn random_term(rng: &mut Rng, case: &str) -> Value {
    let (operator, values): (_, &[&str]) = pick(
        rng,
        &[
            ("In", &["1", "5"][..]),
            ("NotIn", &["big"]),
            ("Exists", &[]),
            ("DoesNotExist", &[]),
            ("Gt", &["1"]),
            ("Lt", &["9"]),
        ],
    );
    let name = json!([{"key": "metadata.name", "operator": pick(rng, &["In", "NotIn"]), "values": [format!("{case}-0")]}]);
    json!({
        "matchExpressions": maybe(rng, 80, json!([{"key": "size", "operator": operator, "values": values}])),
        "matchFields": maybe(rng, 30, name),
    })
}

pub fn random_case(seed: u64) -> Case {
    let (rng, name) = (&mut Rng::with_seed(seed), format!("c{seed}"));
    let nodes: Vec<Value> = (0..rng.usize(2..5))
        .map(|index| random_node(rng, &name, index))
        .collect();
    let labels = |rng: &mut Rng| json!({"app": pick(rng, &["web", "web", "web", "web", "db"]), "rev": pick(rng, &[json!("1"), json!("1"), json!("2"), Value::Null])});
    let bound = (0..rng.usize(2..9)).map(|index| {
        let spec = json!({"nodeName": pick(rng, &nodes)["metadata"]["name"]});
        let namespace = if rng.u8(..10) == 0 {
            "other"
        } else {
            "default"
        };
        let mut pod = pod(
            &format!("{name}-bound-{index}"),
            namespace,
            labels(rng),
            spec,
        );
        if rng.u8(..12) == 0 {
            pod["metadata"]["labels"]["leaving"] = "yes".into();
            pod["metadata"]["deletionTimestamp"] = "2030-01-01T00:00:00Z".into();
        }
        pod
    });
    let bound = bound.collect();
    let team = pick(
        rng,
        &[
            json!({"key": "team", "value": "x"}),
            json!({"operator": "Exists", "effect": "NoExecute"}),
        ],
    );
    let terms: Vec<Value> = (0..rng.usize(1..3))
        .map(|_| random_term(rng, &name))
        .collect();
    let keys = pick(
        rng,
        &[
            &["zone"][..],
            &["host"],
            &["zone", "host"],
            &["host", "zone"],
        ],
    );
    let required = "requiredDuringSchedulingIgnoredDuringExecution";
    let spec = json!({
        "tolerations": [
            {"key": "case", "value": name},
            // The API server gives every new Node this taint.
            {"key": "node.kubernetes.io/not-ready", "operator": "Exists"},
            maybe(rng, 50, team),
            maybe(rng, 25, json!({"key": CORDON, "operator": "Exists"})),
        ],
        "nodeSelector": maybe(rng, 10, json!({"size": "5"})),
        "affinity": {
            "nodeAffinity": maybe(rng, 35, json!({required: {"nodeSelectorTerms": terms}})),
            "podAffinity": {required: [{"topologyKey": "none", "labelSelector": {"matchLabels": {"no": "pod"}}}]},
        },
        "topologySpreadConstraints": Value::from_iter(keys.iter().map(|key| random_constraint(rng, format!("{name}/{key}")))),
    });
    Case {
        candidate: pod(&name, "default", labels(rng), spec),
        name,
        nodes,
        bound,
    }
}

impl Case {
    /// The copy of the candidate that has the name of node `index`, and room only there.
    pub fn candidate_for(&self, index: usize) -> Value {
        let mut pod = self.candidate.clone();
        pod["metadata"]["name"] = format!("{}-{index}", self.name).into();
        pod["spec"]["containers"][0]["resources"] =
            json!({"limits": {format!("example.com/slot{index}"): "1"}});
        pod
    }
}
