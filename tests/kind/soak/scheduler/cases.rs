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
    let mut case = Case {
        candidate: pod(&name, "default", labels(rng), spec),
        name,
        nodes,
        bound,
    };
    // Room is checked before spread, so some cases leave it out.
    if rng.u8(..100) < 60 {
        case.make_room_scarce(rng);
    }
    case
}

fn random_container(rng: &mut Rng, name: &str) -> Value {
    let sizes = json!({
        "cpu": pick(rng, &[json!("250m"), json!(0.5), json!(1)]),
        "memory": pick(rng, &["256Mi", "500M", "1Gi"]),
        "ephemeral-storage": maybe(rng, 20, json!("1Gi")),
    });
    let mut limits = json!({"hugepages-2Mi": maybe(rng, 10, json!("4Mi")), "example.com/gpu": maybe(rng, 10, json!(1))});
    let mut requests = json!({});
    json_patch::merge(
        if rng.bool() {
            &mut limits
        } else {
            &mut requests
        },
        &sizes,
    );
    json!({"name": name, "image": "example.invalid/app:1", "resources": {"requests": requests, "limits": limits}})
}

/// Gives a pod requests, and often a host port.
fn add_demands(rng: &mut Rng, pod: &mut Value) {
    let mut containers = ["app", "first", "second"].map(|name| random_container(rng, name));
    for init in &mut containers[1..] {
        init["restartPolicy"] = maybe(rng, 50, json!("Always"));
    }
    let number = pick(rng, &[80, 80, 80, 81]);
    let port = json!({
        "containerPort": number, "hostPort": maybe(rng, 75, json!(number)), "protocol": maybe(rng, 15, json!("UDP")),
        "hostIP": pick(rng, &[Value::Null, json!("0.0.0.0"), json!("10.0.0.1"), json!("10.0.0.2")]),
    });
    containers[pick(rng, &[0, 0, 0, 1])]["ports"] = maybe(rng, 75, json!([port]));
    let [app, first, second] = containers;
    pod["spec"]["containers"] = json!([app]);
    pod["spec"]["initContainers"] = json!([maybe(rng, 50, first), maybe(rng, 25, second)]);
    pod["spec"]["hostNetwork"] = maybe(rng, 30, json!(true));
    *pod = without_nulls(pod.take());
}

impl Case {
    fn make_room_scarce(&mut self, rng: &mut Rng) {
        for node in &mut self.nodes {
            let room = json!({
                "cpu": pick(rng, &["2", "3500m", "8"]), "memory": pick(rng, &["2Gi", "4Gi", "8Gi"]),
                "ephemeral-storage": pick(rng, &["1Gi", "3Gi"]), "pods": pick(rng, &["1", "2", "3", "110", "110"]),
                "hugepages-2Mi": maybe(rng, 70, json!("4Mi")), "example.com/gpu": maybe(rng, 70, json!("1")),
            });
            json_patch::merge(
                &mut node["status"],
                &json!({"capacity": room, "allocatable": room}),
            );
        }
        for pod in &mut self.bound {
            add_demands(rng, pod);
            if rng.u8(..8) == 0 {
                pod["status"] = json!({"phase": "Succeeded"});
            }
        }
        add_demands(rng, &mut self.candidate);
    }

    /// The copy of the candidate that has the name of node `index`, and room only there.
    pub fn candidate_for(&self, index: usize) -> Value {
        let mut pod = self.candidate.clone();
        pod["metadata"]["name"] = format!("{}-{index}", self.name).into();
        pod["spec"]["containers"][0]["resources"]["limits"][format!("example.com/slot{index}")] =
            "1".into();
        pod
    }
}
