//! `nodereg explain` on files.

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

#[test]
fn requests_are_summed_and_defaulted_as_the_control_plane_does() {
    let cluster = node(
        "a",
        "cpu: 4, memory: 1Gi, ephemeral-storage: 1G, hugepages-2Mi: 4Mi, x.io/gpu: 1, pods: 9",
    ) + &pod(
        "name: running, namespace: other",
        &format!("nodeName: a, containers: [{}]", asks("cpu: 1")),
    ) + &pod(
        "name: leaving, deletionTimestamp: now",
        "nodeName: a, containers: [{resources: {limits: {cpu: 1}}}]",
    ) + &format!(
        "---\n{{kind: Pod, spec: {{nodeName: a, containers: [{}]}}, status: {{phase: Succeeded}}}}\n",
        asks("cpu: 4")
    );
    let (one, two) = (asks("cpu: 1"), asks("cpu: 2"));
    let sidecar = "{restartPolicy: Always, resources: {requests: {cpu: 1}}}";
    let limited = |limits: &str| format!("containers: [{{resources: {{limits: {{{limits}}}}}}}]");
    for (spec, expected) in [
        (format!("containers: [{one}, {one}]"), ""),
        (
            format!("containers: [{one}, {}]", asks("cpu: 1001m")),
            "resources cpu",
        ),
        (format!("initContainers: [{two}], containers: [{two}]"), ""),
        (
            format!("initContainers: [{sidecar}], containers: [{two}]"),
            "resources cpu",
        ),
        (
            format!("initContainers: [{sidecar}, {two}]"),
            "resources cpu",
        ),
        (format!("initContainers: [{two}, {sidecar}]"), ""),
        (
            format!("containers: [{two}], overhead: {{cpu: 1m}}"),
            "resources cpu",
        ),
        (
            format!("containers: [{one}], resources: {{requests: {{cpu: 3}}}}"),
            "resources cpu",
        ),
        (
            format!("containers: [{one}], resources: {{limits: {{cpu: 3}}}}"),
            "",
        ),
        ("resources: {limits: {cpu: 3}}".into(), "resources cpu"),
        (
            "containers: [{resources: {requests: {cpu: 0}, limits: {cpu: 9}}}]".into(),
            "",
        ),
        (limited("memory: 1Gi, hugepages-2Mi: 4Mi, x.io/gpu: 1"), ""),
        (
            limited("memory: 1025Mi, ephemeral-storage: 1Gi"),
            "resources ephemeral-storage resources memory",
        ),
        (
            limited("hugepages-2Mi: 6Mi, x.io/fpga: 1"),
            "resources hugepages-2Mi resources x.io/fpga",
        ),
        (limited("memory: 1GB"), "invalid"),
        (format!("containers: [{}]", asks("x.io/gpu: 1")), "invalid"),
        (
            "containers: [{resources: {requests: {cpu: 2}, limits: {cpu: 1}}}]".into(),
            "invalid",
        ),
    ] {
        assert_eq!(
            causes(&(cluster.clone() + &pod("name: p", &spec))),
            expected,
            "{spec}"
        );
    }
    assert_prints(
        &explain(
            "--node a -f -",
            &(cluster + &pod("name: p", &limited("cpu: 2.5"))),
        ),
        &["the pod requests 2500m of cpu, and a has 2 free of 4\n  fix: lower the request to 2,"],
    );
}

#[test]
fn a_typed_list_whose_kind_comes_last_keeps_requests_and_allocatable() {
    let containers = json!([{"resources": {"requests": {"cpu": 1}}, "ports": [{"hostPort": 80}]}]);
    let nodes =
        json!([{"metadata": {"name": "a"}, "status": {"allocatable": {"cpu": 1, "pods": 1}}}]);
    let pods = json!([{"spec": {"nodeName": "a", "containers": containers}}, {"spec": {"containers": containers}}]);
    let input = format!(
        r#"{{"items": {nodes}, "kind": "NodeList"}} {{"items": {pods}, "kind": "PodList"}}"#
    );
    assert_eq!(causes(&input), "host-port 80/TCP pod-count resources cpu");
}

#[test]
fn host_ports_clash_by_number_protocol_and_address() {
    let held =
        "[{hostPort: 80}, {hostPort: 53, protocol: UDP, hostIP: 10.0.0.1}, {containerPort: 81}]";
    let cluster = node("a", "")
        + &pod(
            "name: holder",
            &format!("nodeName: a, containers: [{{ports: {held}}}]"),
        );
    let opens = |port: &str| format!("containers: [{{ports: [{{{port}}}]}}]");
    for (spec, expected) in [
        (
            opens("hostPort: 80, protocol: TCP, hostIP: 10.0.0.2"),
            "host-port 10.0.0.2:80/TCP",
        ),
        (opens("hostPort: 80, protocol: UDP"), ""),
        (opens("hostPort: 81"), ""),
        (
            opens("hostPort: 53, protocol: UDP, hostIP: 0.0.0.0"),
            "host-port 53/UDP",
        ),
        (opens("hostPort: 53, protocol: UDP, hostIP: 10.0.0.2"), ""),
        (opens("containerPort: 80"), ""),
        (
            opens("containerPort: 80") + ", hostNetwork: true",
            "host-port 80/TCP",
        ),
        ("initContainers: [{ports: [{hostPort: 80}]}]".into(), ""),
        (
            "initContainers: [{restartPolicy: Always, ports: [{hostPort: 80}]}]".into(),
            "host-port 80/TCP",
        ),
    ] {
        assert_eq!(
            causes(&(cluster.clone() + &pod("name: p", &spec))),
            expected,
            "{spec}"
        );
    }
}

#[test]
fn a_pod_does_not_compete_with_the_one_that_it_replaces() {
    let spec = "containers: [{ports: [{hostPort: 80}], resources: {requests: {cpu: 1}}}]";
    let metadata =
        "name: web-0, ownerReferences: [{kind: DaemonSet, name: agent, controller: true}]";
    let cluster = node("a", "cpu: 1, pods: 1") + &pod(metadata, &format!("nodeName: a, {spec}"));
    let all = "host-port 80/TCP pod-count resources cpu";
    for (kind, name, expected) in [
        ("DaemonSet", "agent", ""),
        ("StatefulSet", "web", ""),
        ("DaemonSet", "web", all),
        ("Deployment", "agent", all),
    ] {
        let workload = format!(
            "---\n{{kind: {kind}, metadata: {{name: {name}}}, spec: {{template: {{spec: {{{spec}}}}}}}}}"
        );
        assert_eq!(
            causes(&(cluster.clone() + &workload)),
            expected,
            "{kind} {name}"
        );
    }
}

#[test]
fn rules_that_were_not_judged_are_named_for_the_pod() {
    let spec = format!(
        "containers: [{}], resourceClaims: [{{name: c}}], volumes: [{{persistentVolumeClaim: {{}}}}], \
         affinity: {{podAntiAffinity: {{requiredDuringSchedulingIgnoredDuringExecution: [{{}}]}}}}",
        asks("cpu: 999")
    );
    let input =
        node("a", "") + &pod("name: p", &spec) + &pod("name: q", "volumes: [{emptyDir: {}}]");
    let run = explain("--node a -f - -o json", &input);
    assert_eq!(column(&run, "fits"), json!([true, true]));
    assert_eq!(
        column(&run, "notJudged"),
        json!([
            [
                "pod count",
                "resources",
                "inter-pod anti-affinity",
                "volumes",
                "resource claims"
            ],
            ["pod count"]
        ])
    );
    assert_prints(
        &explain("--node a -f -", &input),
        &["Pod default/q: fits\n  not judged: pod count\n"],
    );
    assert_prints(
        &explain("p -f -", &input),
        &[
            "    not judged: pod count, resources\n  not judged: inter-pod anti-affinity, volumes, resource claims\n",
        ],
    );
}

#[test]
fn every_cause_is_given_and_a_taint_stays_where_the_selector_fails_too() {
    let taints = "[{key: gpu, effect: NoSchedule}, {key: node.kubernetes.io/unschedulable, effect: NoSchedule}]";
    let cluster = format!(
        "{{kind: Node, metadata: {{name: a}}, spec: {{unschedulable: true, taints: {taints}}}}}\n"
    );
    let input = cluster.clone() + &pod("name: p", "nodeSelector: {pool: web}");
    assert_eq!(causes(&input), "cordon taint gpu:NoSchedule affinity");
    assert_eq!(
        column(&explain("--node a -f - -o json", &input), "reason"),
        json!(["cordon"])
    );
    let run = explain("--node a -f -", &input);
    assert_prints(
        &run,
        &[
            "refused (cordon, taint, affinity)\n",
            "`kubectl label node a pool=web --overwrite`",
        ],
    );
    assert!(
        !run.stdout.contains("kubectl taint") && !run.stdout.contains("uncordon"),
        "{}",
        run.stdout
    );
    assert_prints(
        &explain("--node a -f -", &(cluster + &pod("name: p", ""))),
        &[
            "fix: kubectl uncordon a\n",
            "`kubectl taint node a gpu:NoSchedule-`",
        ],
    );
}

/// Three small nodes and a large one, with three Pending replicas of `train` and two idle workloads.
fn training_cluster() -> String {
    let owned = |name: &str, kind: &str, owner: &str, labels: &str| {
        let metadata = format!(
            "name: {name}, uid: u, labels: {{{labels}}}, ownerReferences: [{{kind: {kind}, name: {owner}, controller: true}}]"
        );
        pod(&metadata, &format!("containers: [{}]", asks("cpu: 3")))
    };
    let replica = |name| {
        owned(
            name,
            "ReplicaSet",
            "train-5f",
            "app: train, pod-template-hash: 5f",
        )
    };
    let deployment = |name| {
        format!(
            "---\n{{kind: Deployment, metadata: {{name: {name}}}, spec: {{template: {{spec: {{}}}}}}}}\n"
        )
    };
    [
        node("c", "cpu: 1, pods: 9"),
        node("a", "cpu: 2, pods: 9"),
        node("b", "cpu: 2, pods: 9"),
        node("large", "cpu: 8, pods: 9"),
        replica("t1"),
        replica("t2"),
        owned(
            "other",
            "ReplicaSet",
            "train-more-5f",
            "app: more, pod-template-hash: 5f",
        ),
        replica("t3"),
        owned("nightly", "Job", "backup-29000000", ""),
        deployment("train"),
        deployment("idle"),
        pod("name: placed", "nodeName: b"),
    ]
    .concat()
}

#[test]
fn pods_are_chosen_by_name_workload_or_label() {
    let input = training_cluster();
    for (args, expected) in [
        ("t2", &["t2"][..]),
        ("pod/t1 po/other -n default", &["t1", "other"]),
        ("deploy/train", &["t1", "t2", "t3"]),
        ("deployment train-more idle", &["other", "idle"]),
        ("rs/train-more-5f --node a", &["other"]),
        ("cronjob/backup", &["nightly"]),
        ("-l app,app!=train", &["other"]),
        ("-l app=none", &[]),
        ("placed", &[]),
    ] {
        let pods = Value::from_iter(expected.iter().map(|name| format!("default/{name}")));
        assert_eq!(
            column(&explain(&format!("{args} -o json -f -"), &input), "pod"),
            pods,
            "{args}"
        );
    }
    assert_prints(
        &explain("placed -f -", &input),
        &["Pod placed has a node already: b.\n"],
    );
    assert_prints(
        &explain("deploy/idle -f -", &input),
        &["so a new one is judged"],
    );
    for (args, mention) in [
        ("sts/train -f -", "the files have no StatefulSet train"),
        ("--all-nodes -f - deploy/train", "goes before -f"),
        ("-f - deploy/train", "explain [[KIND/]NAME]... [OPTIONS]"),
        ("svc/train -f -", "neither a pod nor a workload"),
        ("t1 -l app -f -", "cannot be used with"),
        ("--all-nodes --node a -f -", "cannot be used with"),
    ] {
        explain(args, &input).assert_refused(mention);
    }
    let in_shop = pod("name: p, namespace: shop", "");
    explain("p -f -", &in_shop).assert_refused("the files have no Node");
    explain("p -n default -f -", &(input + &in_shop))
        .assert_refused("no Pod p in the namespace \"default\"");
}

#[test]
fn nodes_are_grouped_by_reason_and_replicas_are_shown_once() {
    let input = training_cluster();
    let run = explain("--all-nodes -f -", &input);
    assert_prints(
        &run,
        &[
            "Pod default/t1 and 2 more of ReplicaSet/train-5f: fits on 1 of 4 nodes\n  fits on 1 node: large\n  \
             refused (resources cpu) on 3 nodes: a, b, c\n    the pod requests 3 of cpu, and a has 2 free of 2\n",
            "Pod default/other: fits on 1",
            "Fit on any node: 7 of 7.",
        ],
    );
    assert!(!run.stdout.contains("default/t3"), "{}", run.stdout);
    let run = explain("deploy/train -f - -o json", &input);
    assert_eq!(column(&run, "node"), json!(["large", "large", "large"]));
    assert_eq!(
        column(&run, "groups")[2][1]["nodes"],
        json!(["a", "b", "c"])
    );
}

#[test]
fn names_and_values_forge_no_line_and_run_no_command() {
    let forged = "x\nFORGED";
    let spread = |key| json!({"maxSkew": 1, "topologyKey": key, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": {"matchLabels": {"a": forged}}});
    let owners = json!([{"kind": forged, "name": forged, "controller": true}]);
    let metadata = |name: &str| json!({"name": name, "namespace": forged, "uid": "1", "labels": {"a": forged}, "ownerReferences": owners});
    let containers = json!([{"ports": [{"hostPort": 1, "protocol": forged}], "resources": {"requests": {forged: 1}}}]);
    let spec = json!({"nodeSelector": {"k": "$(id)", forged: "v"}, "schedulerName": forged, "containers": containers,
        "schedulingGates": [{"name": forged}], "topologySpreadConstraints": [spread("zone"), spread(forged)]});
    let input = json!([
        {"kind": "Node", "metadata": {"name": "a;id", "labels": {"zone": forged}}, "status": {"allocatable": {"pods": 9}}},
        {"kind": "Node", "metadata": {"name": forged}, "spec": {"unschedulable": true}},
        {"kind": "Pod", "metadata": metadata("held\nFORGED"), "spec": {"nodeName": "a;id", "containers": containers}},
        {"kind": "Pod", "metadata": metadata(forged), "spec": spec},
        {"kind": "Pod", "metadata": metadata("second"), "spec": spec},
        {"kind": "Pod", "spec": {"containers": containers, "effect\nF": 1}},
    ])
    .to_string();
    for args in ["--node a;id", "--all-nodes", "--node x_forged_"] {
        let run = explain(&format!("{args} -f -"), &input);
        let printed = run.stdout + &run.stderr;
        assert!(printed.contains(r"effect\nF"), "{printed}");
        assert!(
            !printed
                .lines()
                .any(|line| line.trim_start().starts_with("FORGED")),
            "{printed}"
        );
    }
    assert_prints(
        &explain("--node a;id -f -", &input),
        &[
            r"`kubectl label node 'a;id' 'k=$(id)' 'x\nFORGED=v' --overwrite`",
            r"Pod x\nFORGED/x\nFORGED and 1 more",
        ],
    );
}
