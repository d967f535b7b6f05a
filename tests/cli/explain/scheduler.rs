//! What the scheduler and the kubelet have written into a pod's status, and the rules that are left to them.

use super::*;

fn with_status(metadata: &str, spec: &str, status: &str) -> String {
    format!(
        "---\n{{kind: Pod, metadata: {{uid: u, {metadata}}}, spec: {{{spec}}}, status: {{{status}}}}}\n"
    )
}

fn unscheduled(reason: &str, message: &str) -> String {
    let condition =
        format!("{{type: PodScheduled, status: 'False', reason: {reason}, message: '{message}'}}");
    with_status("name: p", "", &format!("conditions: [{condition}]"))
}

#[test]
fn no_pod_fits_against_the_schedulers_refusal() {
    let said = "0/1 nodes are available: 1 node(s) had no free disk.";
    let input = node("a", "pods: 9") + &unscheduled("Unschedulable", said);
    for target in ["--node a", "--all-nodes"] {
        let run = explain(&format!("{target} -f -"), &input);
        assert_prints(&run, &["refused (scheduler)", said, ": 0 of 1."]);
        let verdict = explain(&format!("{target} -f - -o json"), &input).json()[0].take();
        assert_eq!(
            json!([
                verdict["fits"],
                verdict["groups"][0]["fits"],
                verdict["reason"]
            ]),
            json!([false, false, "scheduler"])
        );
    }
    let full = node("a", "pods: 0") + &unscheduled("Unschedulable", said);
    assert_prints(
        &explain("--node a -f -", &full),
        &[
            "refused (pod-count)",
            &format!("note: the scheduler says: {said}"),
        ],
    );
    assert_eq!(
        causes(&(node("a", "") + &unscheduled("SchedulerError", "x"))),
        "scheduler"
    );
    assert_eq!(
        causes(&(node("a", "") + &unscheduled("SchedulingGated", "x"))),
        ""
    );
}

#[test]
fn a_node_that_has_not_joined_is_refused_only_for_what_holds_on_any_node() {
    let mut config = tempfile::NamedTempFile::new().unwrap();
    config
        .write_all(b"apiVersion: kubeadm.k8s.io/v1beta4\nkind: JoinConfiguration")
        .unwrap();
    let args = format!(
        "--config {} --node new -f - -o json",
        config.path().display()
    );
    for (said, reason) in [
        (
            "0/1 nodes are available: 1 Insufficient cpu.",
            json!([null]),
        ),
        (
            "0/1 nodes are available: pod has unbound immediate PersistentVolumeClaims.",
            json!(["scheduler"]),
        ),
    ] {
        let run = explain(&args, &unscheduled("Unschedulable", said));
        assert_eq!(column(&run, "reason"), reason);
        assert_prints(&run, &[said]);
    }
}

#[test]
fn a_resize_counts_its_largest_amount_and_an_infeasible_spec_does_not_count() {
    let asking = pod("name: p", &format!("containers: [{}]", asks("cpu: 9")));
    for (wanted, granted, in_force, reason, free) in [
        (100, 1, 1, "Infeasible", 7),
        (3, 1, 1, "Deferred", 5),
        (1, 1, 4, "", 4),
        (1, 2, 1, "", 6),
    ] {
        let spec = format!("resources: {{requests: {{cpu: {wanted}}}}}");
        let status = format!(
            "allocatedResources: {{cpu: {granted}}}, resources: {{requests: {{cpu: {in_force}}}}}"
        );
        for (spec, status) in [
            (
                format!("containers: [{{name: c, {spec}}}]"),
                format!("containerStatuses: [{{name: c, {status}}}]"),
            ),
            (
                format!("initContainers: [{{name: c, restartPolicy: Always, {spec}}}]"),
                format!("initContainerStatuses: [{{name: c, {status}}}]"),
            ),
            (spec, status),
        ] {
            // The kind comes last, so the item is cut down while it waits.
            let neighbour = format!(
                "---\nitems:\n- {{spec: {{nodeName: a, {spec}}}, status: {{{status}, \
                 conditions: [{{type: PodResizePending, reason: '{reason}'}}]}}}}\nkind: PodList\n"
            );
            assert_prints(
                &explain(
                    "--node a -f -",
                    &(node("a", "cpu: 8") + &neighbour + &asking),
                ),
                &[&format!("has {free} free of 8")],
            );
        }
    }
}

#[test]
fn another_pods_anti_affinity_is_named_for_the_pods_that_it_selects() {
    let loner = |scope: &str| {
        let term = format!("{{labelSelector: {{matchLabels: {{team: blue}}}}, {scope}}}");
        let affinity = format!(
            "{{podAntiAffinity: {{requiredDuringSchedulingIgnoredDuringExecution: [{term}]}}}}"
        );
        pod("name: loner", &format!("nodeName: a, affinity: {affinity}"))
    };
    let pods = pod("labels: {team: blue}", "")
        + &pod("labels: {team: red}", "")
        + &pod("namespace: far, labels: {team: blue}", "");
    let named = "another pod's anti-affinity";
    for (scope, expected) in [
        ("", json!([[named], [], []])),
        ("namespaces: [far]", json!([[], [], [named]])),
        ("namespaceSelector: {}", json!([[named], [], [named]])),
    ] {
        let run = explain(
            "--node a -f - -o json",
            &(node("a", "pods: 9") + &loner(scope) + &pods),
        );
        assert_eq!(column(&run, "notJudged"), expected, "{scope}");
    }
}

#[test]
fn a_resource_that_dra_backs_and_declared_features_are_named() {
    let class = "---\n{apiVersion: resource.k8s.io/v1, kind: DeviceClass, spec: {extendedResourceName: x.io/gpu}}\n";
    let wants =
        |resource: &str| format!("containers: [{{resources: {{limits: {{{resource}: 2}}}}}}]");
    let (dra, features) = (
        &["resources that DRA backs"][..],
        &["declared features"][..],
    );
    for (version, offered, classes, spec, fits, not_judged) in [
        ("1.36", "", class, wants("x.io/gpu"), true, dra),
        (
            "1.36",
            "",
            "",
            wants("deviceclass.resource.kubernetes.io/gpu"),
            true,
            dra,
        ),
        ("1.36", "x.io/gpu: 1", class, wants("x.io/gpu"), false, &[]),
        ("1.36", "", class, wants("x.io/fpga"), false, &[]),
        ("1.36", "", "", wants("x.io/gpu"), false, dra),
        ("1.34", "", "", wants("x.io/gpu"), false, &[]),
        (
            "1.36",
            "",
            "",
            "hostNetwork: true, hostUsers: false".into(),
            true,
            features,
        ),
        (
            "1.36",
            "",
            "",
            "containers: [{restartPolicyRules: [{action: RestartAllContainers}]}]".into(),
            true,
            features,
        ),
    ] {
        let input = node("a", &format!("pods: 9, {offered}")) + classes + &pod("name: p", &spec);
        let run = explain(
            &format!("--node a -f - -o json --kubernetes-version {version}"),
            &input,
        );
        assert_eq!(
            [column(&run, "fits"), column(&run, "notJudged")],
            [json!([fits]), json!([not_judged])],
            "{version} {input}"
        );
    }
}
