//! `nodereg explain` on files.

mod admission;
mod odd;
mod output;
mod scheduler;

use std::io::Write;

use serde_json::{Value, json};

use crate::{Run, case, run};

const MERGE: &str = "MatchLabelKeysInPodTopologySpreadSelectorMerge";

fn explain(args: &str, input: &str) -> Run {
    run(
        &Vec::from_iter(["explain"].into_iter().chain(args.split_whitespace())),
        "tests/cases/placement",
        input,
    )
}

fn column(run: &Run, field: &str) -> Value {
    run.json()
        .as_array()
        .unwrap()
        .iter()
        .map(|verdict| verdict[field].clone())
        .collect()
}

#[test]
fn every_recorded_verdict_holds_with_and_without_the_merge() {
    let cases: Vec<Value> = serde_json::from_str(&case("placement/expected.json")).unwrap();
    assert_eq!(cases.len(), 16);
    let gate = |on| format!("--kubernetes-version 1.34.3 --feature-gates {MERGE}={on}");
    for flags in [
        String::new(),
        gate(true),
        gate(false),
        "--kubernetes-version 1.33".into(),
    ] {
        for case in &cases {
            let (node, file) = (
                case["node"].as_str().unwrap(),
                case["file"].as_str().unwrap(),
            );
            let run = explain(&format!("--node {node} -f {file} -o json {flags}"), "");
            let found = ["pod", "fits", "reason"].map(|field| column(&run, field));
            let wanted = [
                json!(["default/candidate"]),
                json!([case["fits"]]),
                json!([case["reason"]]),
            ];
            assert_eq!(found, wanted, "{file} {flags}");
            assert!(run.stderr.contains("are not judged"));
        }
    }
}

#[test]
fn with_their_gate_off_the_keys_are_dropped() {
    let args = "--node node-a -f 02-rolling-update-with-keys.yaml -o json";
    let run = explain(
        &format!("{args} --feature-gates MatchLabelKeysInPodTopologySpread=false"),
        "",
    );
    assert_eq!(column(&run, "reason"), json!(["spread"]));
}

#[test]
fn a_spread_refusal_shows_the_selector_the_counts_and_a_fix() {
    let run = explain(
        "--node node-a -f -",
        &case("placement/03-rolling-update-new-revision-skewed.yaml"),
    );
    for line in [
        "Pod default/candidate: refused (spread)\n",
        "selector: app=web,pod-template-hash=7b4c9d8f6\n",
        "zone-a=1, zone-b=0, zone-c=0\n",
        "raise maxSkew to 2",
        "inter-pod affinity are not judged",
    ] {
        assert!(
            run.code == 0 && run.stdout.contains(line),
            "{line}: {}",
            run.stdout
        );
    }
}

#[test]
fn workloads_are_judged_as_the_pods_that_their_controllers_make() {
    let spec = |key: &str| {
        let constraint = json!({"maxSkew": 1, "topologyKey": "topology.kubernetes.io/zone",
            "whenUnsatisfiable": "DoNotSchedule", "labelSelector": {"matchLabels": {"app": "web"}}, "matchLabelKeys": [key]});
        json!({"template": {"metadata": {"labels": {"app": "web"}}, "spec": {"topologySpreadConstraints": [constraint]}}})
    };
    let (hash, job) = ("pod-template-hash", "batch.kubernetes.io/job-name");
    let workloads = [
        ("Deployment", spec(hash), Value::Null),
        ("StatefulSet", spec("controller-revision-hash"), Value::Null),
        ("DaemonSet", spec(hash), Value::Null),
        ("Job", spec(job), Value::Null),
        (
            "CronJob",
            json!({"jobTemplate": {"spec": spec(job)}}),
            Value::Null,
        ),
        ("ReplicaSet", spec(hash), json!("spread")),
        ("ReplicationController", spec(hash), json!("spread")),
        ("Deployment", spec("app"), json!("invalid")),
    ];
    let metadata = json!({"name": "web", "uid": "1"});
    let items = workloads
        .iter()
        .map(|(kind, spec, _)| json!({"kind": kind, "metadata": metadata, "spec": spec}));
    let run = explain(
        "--node node-a -o json -f - 01-rolling-update-without-keys.yaml",
        &Value::from_iter(items).to_string(),
    );
    let reasons = workloads
        .into_iter()
        .map(|(.., reason)| reason)
        .chain([json!("spread")]);
    assert_eq!(column(&run, "reason"), Value::from_iter(reasons));
    assert_eq!(column(&run, "pod")[0], "default/web");
}

#[test]
fn overlapping_files_count_a_pod_once() {
    let file = "03-rolling-update-new-revision-skewed.yaml";
    let run = explain(&format!("--node node-a -f {file} -f {file}"), "");
    assert!(run.stdout.contains("zone-a=1,"), "{}", run.stdout);
}

#[test]
fn a_node_that_has_not_joined_is_judged_from_its_configuration() {
    let mut config = tempfile::NamedTempFile::new().unwrap();
    let text = "apiVersion: kubeadm.k8s.io/v1beta4\nkind: JoinConfiguration\n\
                nodeRegistration: {name: new, taints: [{key: gpu, effect: NoSchedule}]}\n---\n\
                apiVersion: nodereg.io/v1alpha1\nkind: AgentConfiguration\n\
                labels: {pool: batch, node-role.kubernetes.io/worker: ''}";
    config.write_all(text.as_bytes()).unwrap();
    let pod = |selector: &str| {
        format!(
            "kind: Pod\nspec: {{tolerations: [{{key: gpu}}], nodeSelector: {{{selector}}}}}\n---\n"
        )
    };
    let pods = pod("pool: batch, kubernetes.io/hostname: new, kubernetes.io/os: linux")
        + &pod("node-role.kubernetes.io/worker: ''")
        + "kind: Pod\nspec: {}";
    let run = explain(
        &format!("--config {} -f - -o json", config.path().display()),
        &pods,
    );
    assert_eq!(column(&run, "reason"), json!([null, "affinity", "taint"]));
}

#[test]
fn a_misspelt_field_warns_and_no_kubeconfig_is_opened_when_the_files_suffice() {
    let input = "{kind: Node, metadata: {name: a}}\n---\n{kind: Pod, spec: {toleration: [], affinity: {podAffinity: {}}}}";
    let run = explain(
        "--node a -f - -o json --kubeconfig /nonexistent -n shop",
        input,
    );
    assert_eq!(column(&run, "pod"), json!(["shop/"]));
    assert!(
        run.stderr.contains("did you mean tolerations?") && !run.stderr.contains("podAffinity"),
        "{}",
        run.stderr
    );
}

#[test]
fn a_pending_pod_in_two_dumps_is_judged_once_and_two_manifests_are_both_judged() {
    let pod = |metadata: &str| {
        format!("---\n{{kind: Pod, metadata: {{{metadata}}}, spec: {{}}}}\n").repeat(2)
    };
    let input = format!(
        "{{kind: Node, metadata: {{name: a}}}}\n{}{}",
        pod("name: stored, uid: u"),
        pod("name: draft")
    );
    let run = explain("--node a -f - -o json", &input);
    assert_eq!(
        column(&run, "pod"),
        json!(["default/stored", "default/draft", "default/draft"])
    );
}

#[test]
fn bad_input_names_the_file_the_object_and_the_fix() {
    let pod = |spec: &str| format!("kind: Pod\nmetadata: {{name: p}}\nspec: {spec}");
    for (input, mention) in [
        (String::new(), "stdin: is empty"),
        ("a: [".into(), "stdin: not valid YAML"),
        ("just words".into(), "has no kind"),
        (
            r#"{"kind": "List", "items": [{"metadata": {"name": "p"}}]}"#.into(),
            "\"p\" has no kind",
        ),
        (
            pod("{tolerations: {key: a}}"),
            "stdin: Pod \"p\": spec.tolerations:",
        ),
        (pod("{affinity: [a]}"), "affinity is not a mapping"),
        (
            pod("{topologySpreadConstraints: [{maxSkew: one}]}"),
            "spec.topologySpreadConstraints:",
        ),
        (
            "{kind: Deployment, metadata: {name: d}}".into(),
            "Deployment \"d\": spec.template.spec is missing",
        ),
        (
            "{kind: Node, metadata: {name: a}, spec: {taints: [{key: k}]}}".into(),
            "Node \"a\": spec.taints",
        ),
        (
            "{kind: Node, metadata: {name: a1}}".into(),
            "did you mean a1?",
        ),
    ] {
        let run = explain("--node a -f -", &input);
        run.assert_refused(mention);
        run.assert_refused("fix: ");
    }
    explain("--node a -f absent.yaml", "").assert_refused("cannot read absent.yaml");
    explain("--node a", "").assert_refused("no kubeconfig");
    explain("-f -", "").assert_refused("--node");
    let old = format!("--node a -f - --kubernetes-version 1.33 --feature-gates {MERGE}=true");
    explain(&old, "{kind: Node, metadata: {name: a}}").assert_refused("unknown to v1.33.0");
}

#[test]
fn a_dump_far_above_the_limit_for_configuration_is_read() {
    let padding = "x".repeat(2000);
    let pods = (0..3000).map(|n| {
        json!({"kind": "Pod", "spec": {"nodeName": "node-a"},
            "metadata": {"name": format!("p{n}"), "labels": {"app": "web"}, "annotations": {"a": padding}}})
    });
    let yaml: String = pods.clone().map(|pod| format!("- {pod}\n")).collect();
    for dump in [
        json!({"items": Value::from_iter(pods), "kind": "List"}).to_string(),
        format!("items:\n{yaml}kind: List\n"),
    ] {
        let run = explain("--node node-a -f 04-key-absent-from-pod.yaml -f -", &dump);
        assert!(
            run.stdout.contains("zone-a=3002,"),
            "{}{}",
            run.stdout,
            run.stderr
        );
    }
}

fn node(name: &str, allocatable: &str) -> String {
    format!(
        "---\n{{kind: Node, metadata: {{name: {name}}}, status: {{allocatable: {{{allocatable}}}}}}}\n"
    )
}

fn pod(metadata: &str, spec: &str) -> String {
    format!("---\n{{kind: Pod, metadata: {{{metadata}}}, spec: {{{spec}}}}}\n")
}

fn asks(requests: &str) -> String {
    format!("{{resources: {{requests: {{{requests}}}}}}}")
}

/// The reason and subject of each cause that keeps the last pod off node `a`.
fn causes(input: &str) -> String {
    let all = column(&explain("--node a -f - -o json", input), "causes");
    let last = all.as_array().unwrap().last().unwrap().as_array().unwrap();
    let words = last
        .iter()
        .flat_map(|cause| ["reason", "subject"].map(|field| cause[field].as_str().unwrap()));
    Vec::from_iter(words.filter(|word| !word.is_empty())).join(" ")
}

#[track_caller]
fn assert_prints(run: &Run, texts: &[&str]) {
    for text in texts {
        assert!(
            run.stdout.contains(text),
            "{text}: {}{}",
            run.stdout,
            run.stderr
        );
    }
}
