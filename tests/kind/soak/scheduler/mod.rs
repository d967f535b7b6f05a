//! `nodereg explain` against the real API server and scheduler.
//!
//! Many small random clusters share one real one. Each has its own topology keys and a taint that only its
//! pods tolerate. Its candidate is submitted once for each of its nodes, asking for a resource that only that
//! node has, and for an inter-pod affinity that nothing meets. So no candidate is ever bound, and the
//! scheduler's message shows how far it got on that node.

mod cases;

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::support::{Cluster, Container, VERSION, eventually};
use cases::{CORDON, Case, random_case};

const CASES: u64 = 160;
const LIVE: &str = "nodereg explain -o json --kubeconfig /etc/kubernetes/admin.conf";

/// What the scheduler says of a node, and our word for it. The first match counts.
const PHRASES: [(&str, &str); 15] = [
    ("were unschedulable", "cordon"),
    ("untolerated taint", "taint"),
    ("node affinity/selector", "affinity"),
    ("satisfy plugin(s) [NodeAffinity]", "affinity"),
    ("have free ports", "host-port"),
    ("Too many pods", "pod-count"),
    ("Insufficient example.com/slot", "other node"),
    ("Insufficient cpu", "cpu"),
    ("Insufficient memory", "memory"),
    ("Insufficient ephemeral-storage", "ephemeral-storage"),
    ("Insufficient hugepages-2Mi", "hugepages-2Mi"),
    ("Insufficient example.com/gpu", "example.com/gpu"),
    ("missing required label", "missing-topology-key"),
    ("topology spread constraints", "spread"),
    ("pod affinity rules", "fits"),
];

fn list(items: impl IntoIterator<Item = Value>) -> String {
    json!({"apiVersion": "v1", "kind": "List", "items": Value::from_iter(items)}).to_string()
}

fn word(verdict: &Value) -> &str {
    // The scheduler refuses every stored candidate, for the affinity that nodereg does not judge.
    let judged = verdict["reason"]
        .as_str()
        .filter(|reason| *reason != "scheduler");
    judged.unwrap_or("fits")
}

/// The scheduler stops at the first rule that fails, but names every shortage of a node.
fn scheduler_words(verdict: &Value) -> Vec<&str> {
    if !["pod-count", "resources"].contains(&word(verdict)) {
        return vec![word(verdict)];
    }
    let causes = verdict["causes"].as_array().unwrap().iter();
    causes
        .filter_map(
            |cause| match (word(cause), cause["subject"].as_str().unwrap()) {
                ("resources", slot) if slot.starts_with("example.com/slot") => Some("other node"),
                ("resources", resource) => Some(resource),
                ("pod-count", _) => Some("pod-count"),
                _ => None,
            },
        )
        .collect()
}

/// What the scheduler should say of a pod, if the groups of `--all-nodes` are right.
fn grouped_counts(verdict: &Value) -> BTreeMap<String, usize> {
    let mut counts = BTreeMap::new();
    for group in verdict["groups"].as_array().unwrap() {
        let first = json!({"reason": group["causes"][0]["reason"], "causes": group["causes"]});
        for word in scheduler_words(&first) {
            *counts.entry(word.to_owned()).or_default() += group["nodes"].as_array().unwrap().len();
        }
    }
    counts
}

fn scheduler_message(pod: &Value) -> Option<&str> {
    pod["status"]["conditions"][0]["message"].as_str()
}

/// Reads "0/9 nodes are available: 2 node(s) had untolerated taint(s), 7 ...".
fn scheduler_counts(message: &str) -> BTreeMap<&'static str, usize> {
    let mut counts = BTreeMap::new();
    let (_, reasons) = message.split_once("available: ").expect(message);
    for reason in reasons.split(". ").next().unwrap().split(", ") {
        let (_, word) = PHRASES
            .iter()
            .find(|(phrase, _)| reason.contains(phrase))
            .expect(message);
        *counts.entry(*word).or_default() += reason
            .split(' ')
            .next()
            .unwrap()
            .parse::<usize>()
            .expect(message);
    }
    counts
}

/// What the scheduler should say of the candidate for node `index`, if nodereg's `verdicts` are right.
fn expected_counts<'a>(
    cases: &[Case],
    case: &Case,
    verdicts: &'a [Value],
    index: usize,
    pinned: bool,
) -> BTreeMap<&'a str, usize> {
    let own = verdicts
        .iter()
        .enumerate()
        .flat_map(|(node, verdict)| match word(verdict) {
            _ if node == index => scheduler_words(verdict),
            "cordon" | "taint" | "affinity" | "host-port" => scheduler_words(verdict),
            "pod-count" | "resources" => [scheduler_words(verdict), vec!["other node"]].concat(),
            _ => vec!["other node"],
        });
    let passes_cordon = case.candidate["spec"]["tolerations"]
        .to_string()
        .contains(CORDON);
    let others = cases
        .iter()
        .filter(|other| other.name != case.name)
        .flat_map(|other| &other.nodes);
    // The last is the control plane.
    let foreign =
        others
            .chain([&Value::Null])
            .map(|node| match node["spec"]["unschedulable"] == true {
                _ if pinned => "affinity",
                true if !passes_cordon => "cordon",
                _ => "taint",
            });
    own.chain(foreign)
        .fold(BTreeMap::new(), |mut counts, word| {
            *counts.entry(word).or_default() += 1;
            counts
        })
}

/// Returns the errors. kubectl creates one object at a time, so several run at once.
fn create(machine: &Container, objects: impl Iterator<Item = Value>) -> String {
    let objects: Vec<Value> = objects.collect();
    let start = |(index, part): (usize, &[Value])| {
        machine.write(&format!("/tmp/part{index}.json"), list(part.to_vec()));
        machine.spawn(&format!(
            "kubectl create --validate=false -f /tmp/part{index}.json"
        ))
    };
    let running: Vec<_> = objects
        .chunks(objects.len().div_ceil(4))
        .enumerate()
        .map(start)
        .collect();
    let errors: String = running
        .into_iter()
        .map(|command| command.finish().stderr)
        .collect();
    errors
        .lines()
        .filter(|line| !line.starts_with("Warning"))
        .map(|line| format!("{line}\n"))
        .collect()
}

/// Creates every case, and returns the candidates that the API server took, once the scheduler has tried them.
fn submit(cluster: &Cluster, cases: &[Case]) -> BTreeMap<String, Value> {
    let machine = &cluster.control_plane;
    // The controller manager would taint Nodes that have no kubelet, and evict their pods.
    machine.sh(
        "kubectl create namespace other; kubectl taint nodes --all case=none:NoSchedule
        until kubectl -n other get serviceaccount default; do sleep 0.2; done
        rm /etc/kubernetes/manifests/kube-controller-manager.yaml",
    );
    eventually("the controller manager has stopped", || {
        machine.sh("ss -Hltn sport = 10257").is_empty()
    });
    assert_eq!(
        create(machine, cases.iter().flat_map(|case| case.nodes.clone())),
        ""
    );
    assert_eq!(
        create(machine, cases.iter().flat_map(|case| case.bound.clone())),
        ""
    );
    // A pod is created without its status.
    let bound = cases.iter().flat_map(|case| &case.bound);
    machine.write(
        "/tmp/finished.json",
        list(bound.filter(|pod| pod["status"].is_object()).cloned()),
    );
    cluster.kubectl(r#"patch -f /tmp/finished.json --subresource status --type merge -p '{"status": {"phase": "Succeeded"}}'"#);
    cluster.kubectl("delete pods -A -l leaving --wait=false");
    let candidates = cases
        .iter()
        .flat_map(|case| (0..case.nodes.len()).map(|index| case.candidate_for(index)));
    let refusals = create(machine, candidates);
    assert!(
        refusals.lines().all(|line| line.contains("(Invalid)")),
        "{refusals}"
    );
    let mut pods = Vec::new();
    eventually("the scheduler has tried every candidate", || {
        let raw = cluster
            .kubectl("get --raw '/api/v1/namespaces/default/pods?fieldSelector=spec.nodeName='");
        pods = serde_json::from_str::<Value>(&raw).unwrap()["items"]
            .as_array()
            .unwrap()
            .clone();
        pods.iter().all(|pod| scheduler_message(pod).is_some())
    });
    pods.into_iter()
        .map(|pod| (pod["metadata"]["name"].as_str().unwrap().to_owned(), pod))
        .collect()
}

#[test]
#[ignore = "needs Docker"]
fn verdicts_and_merged_selectors_are_those_of_the_real_control_plane() {
    let cluster = Cluster::own(&crate::support::VERSION);
    let machine = &cluster.control_plane;
    machine.install_binary();
    let cases: Vec<Case> = (0..CASES).map(random_case).collect();
    let stored = submit(&cluster, &cases);

    let dump = |case: &Case| {
        list(
            [
                &case.nodes[..],
                &case.bound,
                std::slice::from_ref(&case.candidate),
            ]
            .concat(),
        )
    };
    let lines = cases
        .iter()
        .map(|case| format!("{} {} {}\n", case.name, case.nodes.len(), dump(case)));
    machine.write("/tmp/cases", lines.collect::<String>());
    let printed = machine.sh(&format!(r#"while read -r name count dump; do for ((i = 0; i < count; i++)); do
        nodereg explain --node $name-$i -f - -o json --kubernetes-version {} <<<"$dump"; done; done </tmp/cases"#, *VERSION));
    let mut printed = serde_json::Deserializer::from_str(&printed)
        .into_iter::<Value>()
        .map(|it| it.unwrap()[0].take());

    let (mut seen, mut scheduled, mut asked_live) =
        (BTreeMap::<String, usize>::new(), 0, BTreeSet::new());
    for case in &cases {
        let verdicts: Vec<Value> = printed.by_ref().take(case.nodes.len()).collect();
        scheduled += usize::from(word(&verdicts[0]) != "invalid");
        for (index, verdict) in verdicts.iter().enumerate() {
            let name = format!("{}-{index}", case.name);
            *seen.entry(word(verdict).to_owned()).or_default() += 1;
            assert_eq!(
                stored.contains_key(&name),
                word(verdict) != "invalid",
                "{name}: {verdict}"
            );
            let Some(pod) = stored.get(&name) else {
                continue;
            };
            let constraints = pod["spec"]["topologySpreadConstraints"].as_array().unwrap();
            let selectors =
                Value::from_iter(constraints.iter().map(|it| it["labelSelector"].clone()));
            assert_eq!(verdict["spreadSelectors"], selectors, "{name}");
            let message = scheduler_message(pod).unwrap();
            let expected = expected_counts(
                &cases,
                case,
                &verdicts,
                index,
                message.contains("satisfy plugin"),
            );
            assert_eq!(
                scheduler_counts(message),
                expected,
                "{name}: {message}\n{verdict}\n{}",
                dump(case)
            );

            // One of each outcome again: as stored, and as a file beside the live cluster.
            if asked_live.insert(word(verdict).to_owned()) {
                let pending = machine
                    .run(&format!("{LIVE} --node {name}"))
                    .succeeds()
                    .says(&format!("v{}", *VERSION))
                    .json();
                let pending = pending.as_array().unwrap();
                assert_eq!(pending.len(), stored.len());
                let found = pending
                    .iter()
                    .find(|it| it["pod"] == format!("default/{name}"))
                    .unwrap();
                assert_eq!(word(found), word(verdict), "{name}");
                assert_eq!(found["fits"], false, "{name}");
                let everywhere = machine
                    .run(&format!("{LIVE} pod/{name} --all-nodes"))
                    .succeeds()
                    .json();
                let said = scheduler_counts(message)
                    .into_iter()
                    .map(|(word, count)| (word.to_owned(), count));
                assert_eq!(
                    grouped_counts(&everywhere[0]),
                    said.collect(),
                    "{name}: {message}"
                );
                machine.write("/tmp/pod.json", case.candidate.to_string());
                let run = machine.run(&format!("{LIVE} --node {name} -f /tmp/pod.json"));
                assert_eq!(
                    run.succeeds().never_mentions("warning").json()[0]["reason"],
                    verdict["reason"],
                    "{name}"
                );
            }
        }
    }
    eprintln!("{scheduled} clusters reached the scheduler; verdicts: {seen:?}");
    assert!(
        scheduled >= 100 && seen.len() == 10 && seen.values().all(|count| *count >= 5),
        "{scheduled} {seen:?}"
    );
}
