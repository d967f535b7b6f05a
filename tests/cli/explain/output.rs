//! Which pods `explain` is asked about, and how it shows them.

use super::*;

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
