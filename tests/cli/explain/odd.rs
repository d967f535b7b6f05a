//! One odd object in a dump costs at most itself.

use super::*;

const WAITING: &str = "containers: [{ports: [{hostPort: 80}], resources: {requests: {cpu: 1}}}]";

fn two_nodes() -> String {
    node("a", "cpu: 2, pods: 9") + &node("b", "cpu: 2, pods: 9")
}

#[test]
fn managed_fields_are_not_decoded() {
    let deep = format!("{}1e999{}", r#"{"f:a":"#.repeat(500), "}".repeat(500));
    let metadata = format!(
        r#"{{"name": "a", "managedFields": [{{"time": "9999-12-31T23:59:59Z", "fieldsV1": {deep}}}]}}"#
    );
    let input = format!(
        r#"{{"kind": "Node", "metadata": {metadata}}} {{"kind": "PodList", "items": [{{"metadata": {metadata}, "spec": {{}}}}]}}"#
    );
    assert_eq!(
        column(&explain("--node a -f - -o json", &input), "fits"),
        json!([true])
    );
}

#[test]
fn an_unreadable_tenant_leaves_open_only_what_it_bears_on() {
    for (spec, is_named) in [
        ("containers: 5".to_owned(), true),
        (format!("containers: [{}]", asks("cpu: 1e999")), false),
    ] {
        let odd = pod("name: odd, uid: u", &format!("nodeName: a, {spec}"));
        let run = explain(
            "p -f - -o json",
            &(two_nodes() + &odd + &pod("name: p", WAITING)),
        );
        let groups = column(&run, "groups")[0].take();
        assert_eq!(
            json!([
                groups[0]["nodes"],
                groups[0]["notJudged"],
                groups[1]["nodes"],
                groups[1]["notJudged"]
            ]),
            json!([["b"], [], ["a"], ["host ports", "resources"]])
        );
        assert_eq!(
            run.stderr.contains("Pod \"odd\""),
            is_named,
            "{}",
            run.stderr
        );
    }
}

#[test]
fn an_unreadable_pod_or_node_gets_no_verdict_but_its_own() {
    let odd_node = "---\n{kind: Node, metadata: {name: c, uid: u}, spec: {taints: [{key: k, effect: Later}]}}\n";
    let input = two_nodes()
        + odd_node
        + &pod("name: odd, uid: u", "tolerations: 5")
        + &pod("name: p", WAITING);
    let run = explain("--all-nodes -f - -o json", &input);
    assert_eq!(column(&run, "reason"), json!(["unreadable", null]));
    assert!(
        run.stderr.contains("Node \"c\"") && run.stderr.contains("Pod \"odd\""),
        "{}",
        run.stderr
    );
    assert_prints(
        &explain("p -f -", &input),
        &[
            "fits on 2 of 3 nodes",
            "unknown (unreadable) on 1 node: c",
            "spec.taints",
        ],
    );
}

#[test]
fn a_skew_is_not_counted_over_what_cannot_be_read() {
    let skewed = case("placement/03-rolling-update-new-revision-skewed.yaml");
    for (odd, is_counted) in [
        (
            pod("name: odd, uid: u, labels: [a]", "nodeName: node-b"),
            false,
        ),
        (
            pod(
                "name: odd, uid: u, labels: [a], namespace: far",
                "nodeName: node-b",
            ),
            true,
        ),
        (
            "---\n{kind: Node, metadata: {name: odd, uid: u, labels: [a]}}".into(),
            false,
        ),
    ] {
        let verdict =
            explain("--node node-a -f - -o json", &format!("{skewed}\n{odd}")).json()[0].take();
        let is_open = verdict["notJudged"].to_string().contains("topology spread");
        assert_eq!(
            (verdict["reason"] == "spread", !is_open),
            (is_counted, is_counted),
            "{odd}"
        );
    }
}
