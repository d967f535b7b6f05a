//! Requests, host ports and the other rules that one node decides.

use super::*;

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
            limited("memory: 1Mi, hugepages-2Mi: 6Mi, x.io/fpga: 1"),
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

#[test]
fn a_manifest_is_invalid_if_the_api_server_refuses_its_resources() {
    let cases: Vec<Value> = serde_json::from_str(&case("placement/resources.json")).unwrap();
    for case in cases {
        let input = json!([{"kind": "Node", "metadata": {"name": "a"}}, {"kind": "Pod", "spec": case["spec"]}]);
        let verdict = explain("--node a -f - -o json", &input.to_string()).json()[0].take();
        match case["invalid"].as_str() {
            Some(mention) => assert!(
                verdict["reason"] == "invalid"
                    && verdict["message"].as_str().unwrap().contains(mention),
                "{case}: {verdict}"
            ),
            None => assert_eq!(verdict["fits"], true, "{case}: {verdict}"),
        }
    }
}

#[test]
fn no_fix_relabels_what_a_node_is() {
    let affinity = |term: &str| {
        format!(
            "affinity: {{nodeAffinity: {{requiredDuringSchedulingIgnoredDuringExecution: {{nodeSelectorTerms: [{{{term}}}]}}}}}}"
        )
    };
    let among = |key: &str| format!("[{{key: {key}, operator: In, values: [b]}}]");
    for (spec, relabels) in [
        (
            "nodeSelector: {kubernetes.io/hostname: b, pool: web}".into(),
            false,
        ),
        ("nodeSelector: {kubernetes.io/arch: arm64}".into(), false),
        (
            "nodeSelector: {kubernetes.io/hostname: a, pool: web}".into(),
            true,
        ),
        (
            affinity(&format!(
                "matchExpressions: {}",
                among("kubernetes.io/hostname")
            )),
            false,
        ),
        (
            affinity(&format!("matchFields: {}", among("metadata.name"))),
            false,
        ),
        (
            affinity(&format!("matchExpressions: {}", among("pool"))),
            true,
        ),
    ] {
        let node = "{kind: Node, metadata: {name: a, labels: {kubernetes.io/hostname: a}}}\n";
        let run = explain(
            "--node a -f - -o json",
            &(node.to_owned() + &pod("name: p", &spec)),
        );
        let fix = run.json()[0]["causes"][0]["fix"].take();
        assert_eq!(
            fix.as_str().unwrap().contains("label"),
            relabels,
            "{spec}: {fix}"
        );
    }
}
