use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::*;
use crate::model::gates::{Gates, MATCH_LABEL_KEYS, SELECTOR_MERGE, TOLERATION_COMPARISON};
use crate::model::label::parse_list;

fn rules(version: &str, gates: &str) -> Rules {
    Rules::new(&version.parse().unwrap(), &Gates::parse(gates).unwrap())
}

fn from<T: DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).unwrap()
}

fn node(name: &str, labels: &str, taints: &str) -> Node {
    let taints = crate::model::taint::parse_list(taints).unwrap();
    Node {
        name: name.into(),
        labels: parse_list(labels).unwrap(),
        taints,
        ..Node::default()
    }
}

fn bound(node: &str, labels: &str) -> BoundPod {
    BoundPod {
        node: node.into(),
        labels: parse_list(labels).unwrap(),
        ..BoundPod::default()
    }
}

/// A pod labelled `app=web,rev=2,blank=` that spreads over `zone`, with these fields on top.
fn spreading(fields: Value) -> Pod {
    let mut constraint =
        json!({"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "DoNotSchedule"});
    json_patch::merge(&mut constraint, &fields);
    let labels = parse_list("app=web,rev=2,blank=").unwrap();
    Pod {
        labels,
        constraints: vec![from(constraint)],
        ..Pod::default()
    }
}

fn keyed(keys: &[&str], selector: Value) -> Pod {
    spreading(json!({"matchLabelKeys": keys, "labelSelector": selector}))
}

fn exists(key: &str) -> Value {
    json!({"key": key, "operator": "Exists"})
}

fn tolerating(toleration: Value) -> Pod {
    Pod {
        tolerations: vec![from(toleration)],
        ..Pod::default()
    }
}

fn requiring(terms: Value) -> Pod {
    Pod {
        affinity: from(json!({"nodeSelectorTerms": terms})),
        ..Pod::default()
    }
}

fn is(key: &str, value: &str) -> Value {
    json!({"key": key, "operator": "In", "values": [value]})
}

fn alone(pod: Pod, node: &Node) -> Option<Reason> {
    judge(vec![pod], node, &[], &[], rules("1.34", ""))[0].reason
}

/// Zone a holds two pods of revision 1, and zone b none.
fn in_two_zones(pod: Pod, rules: Rules) -> Fit {
    let pods = [bound("a", "app=web,rev=1"), bound("a", "app=web,rev=1")];
    let own = node("a", "zone=a", "");
    judge(vec![pod], &own, &[node("b", "zone=b", "")], &pods, rules).remove(0)
}

#[test]
fn the_api_servers_table_of_merging_and_validation() {
    let web = json!({"matchLabels": {"app": "web"}});
    let web_and = |expressions: Value| json!({"matchLabels": {"app": "web"}, "matchExpressions": expressions});
    let merged = web_and(json!([is("rev", "2")]));
    let other = json!({"matchExpressions": [exists("other")]});
    let other_twice = json!({"matchExpressions": [exists("other"), is("other", "x")]});
    let only_rev = json!({"matchExpressions": [is("rev", "2")]});
    let refused = None;
    let unchanged = Some(Value::Null);
    let table = [
        (&["rev"][..], web.clone(), Some(merged.clone()), &unchanged),
        (
            &["rev", "other", "blank"],
            web.clone(),
            Some(web_and(json!([is("rev", "2"), is("blank", "")]))),
            &unchanged,
        ),
        (&["other"], web.clone(), Some(web.clone()), &unchanged),
        (&["app"], web.clone(), None, &refused),
        (&["other"], other.clone(), Some(other), &refused),
        (&["other"], other_twice, None, &refused),
        (&["rev", "rev"], web.clone(), None, &unchanged),
        (&["rev"], Value::Null, None, &refused),
        (&["not a key"], web.clone(), None, &refused),
        (&["rev"], json!({}), Some(only_rev), &unchanged),
        // The constraints of a pod that was stored under the merge, submitted again.
        (&["rev"], merged, None, &refused),
    ];
    for (keys, selector, with_merge, without) in table {
        let stored = |rules| {
            let verdict = in_two_zones(keyed(keys, selector.clone()), rules);
            (verdict.reason != Some(Reason::Invalid)).then(|| json!(verdict.spread_selectors[0]))
        };
        let without = without.as_ref().map(|_| selector.clone());
        assert_eq!(stored(rules("1.34", "")), with_merge, "{keys:?} {selector}");
        let no_merge = rules("1.34", &format!("{SELECTOR_MERGE}=false"));
        assert_eq!(stored(no_merge), without, "{keys:?} {selector}");
        assert_eq!(stored(rules("1.33", "")), without, "{keys:?} {selector}");
        let no_keys = rules("1.34", &format!("{MATCH_LABEL_KEYS}=false"));
        assert_eq!(stored(no_keys), Some(selector.clone()));
    }
}

#[test]
fn malformed_placement_fields_are_invalid_and_named() {
    let mut twice = spreading(json!({}));
    twice.constraints.extend(twice.constraints.clone());
    let soft_domains = json!({"minDomains": 2, "whenUnsatisfiable": "ScheduleAnyway"});
    let undecided = json!({"whenUnsatisfiable": null});
    let exists_with_value = json!({"key": "a", "operator": "Exists", "value": "x"});
    let timed = json!({"key": "a", "tolerationSeconds": 5});
    let comparing = json!({"key": "a", "operator": "Gt", "value": "1"});
    let in_nothing = json!([{"matchExpressions": [{"key": "a", "operator": "In"}]}]);
    let other_field = json!([{"matchFields": [is("spec.x", "a")]}]);
    for (pod, mention) in [
        (spreading(json!({"maxSkew": 0})), "maxSkew"),
        (spreading(json!({"minDomains": 0})), "minDomains"),
        (spreading(soft_domains), "minDomains"),
        (spreading(undecided), "whenUnsatisfiable"),
        (spreading(json!({"nodeTaintsPolicy": "honor"})), "policy"),
        (twice, "topologySpreadConstraints[1]"),
        (tolerating(json!({"value": "x"})), "key is empty"),
        (tolerating(exists_with_value), "no value"),
        (tolerating(timed), "NoExecute"),
        (tolerating(comparing), TOLERATION_COMPARISON),
        (requiring(json!([])), "nodeSelectorTerms"),
        (requiring(in_nothing), "values"),
        (requiring(other_field), "metadata.name"),
    ] {
        let verdict = in_two_zones(pod, rules("1.34", ""));
        assert_eq!(verdict.reason, Some(Reason::Invalid), "{verdict:?}");
        assert!(verdict.message.contains(mention), "{verdict:?}");
    }
}

#[test]
fn stored_pods_are_not_validated_and_get_the_keys_unless_the_gate_is_off() {
    let stored = |selector| Pod {
        stored: true,
        ..keyed(&["rev"], selector)
    };
    let merged =
        |revision| stored(json!({"matchExpressions": [is("app", "web"), is("rev", revision)]}));
    let unmerged = || stored(json!({"matchLabels": {"app": "web"}}));
    let on = rules("1.34", "");
    let off = rules("1.34", &format!("{MATCH_LABEL_KEYS}=false"));
    assert!(in_two_zones(merged("2"), on).fits && in_two_zones(merged("2"), off).fits);
    assert!(in_two_zones(unmerged(), on).fits && !in_two_zones(unmerged(), off).fits);
    // Relabelled since the merge: the two values contradict, so nothing is counted.
    assert!(in_two_zones(merged("1"), on).fits);
}

#[test]
fn an_absent_or_empty_selector_counts_nothing_but_needs_the_label() {
    for selector in [Value::Null, json!({})] {
        assert!(in_two_zones(keyed(&[], selector.clone()), rules("1.34", "")).fits);
        let reason = alone(keyed(&[], selector), &node("a", "", ""));
        assert_eq!(reason, Some(Reason::MissingTopologyKey));
    }
}

#[test]
fn a_pod_is_counted_once_whatever_the_operator() {
    let twice = json!({"key": "app", "operator": "In", "values": ["web", "web", "db"]});
    let absent = json!({"key": "other", "operator": "DoesNotExist"});
    for expression in [twice, exists("app"), absent] {
        let pod = keyed(&[], json!({"matchExpressions": [expression]}));
        let message = in_two_zones(pod, rules("1.34", "")).message;
        assert!(message.contains("pods by domain: a=2, b=0\n"), "{message}");
    }
}

#[test]
fn of_very_many_domains_the_nodes_own_and_the_emptiest_are_listed() {
    let others: Vec<Node> = (10..90)
        .map(|n| node(&format!("n{n}"), &format!("zone=z{n}"), ""))
        .collect();
    let pods = [bound("a", "app=web"), bound("n10", "app=web")];
    let pod = keyed(&[], json!({"matchLabels": {"app": "web"}}));
    let own = node("a", "zone=zz", "");
    let message = &judge(vec![pod], &own, &others, &pods, rules("1.34", ""))[0].message;
    assert!(message.contains("domain: zz=1, z11=0,"), "{message}");
    assert!(message.contains("and 31 more"), "{message}");
}

#[test]
fn only_a_submitted_pod_gets_the_default_tolerations() {
    let failing = |effect| node("a", "", &format!("node.kubernetes.io/not-ready:{effect}"));
    assert_eq!(alone(Pod::default(), &failing("NoExecute")), None);
    let reason = alone(Pod::default(), &failing("NoSchedule"));
    assert_eq!(reason, Some(Reason::Taint));
    let stored = Pod {
        stored: true,
        ..Pod::default()
    };
    assert_eq!(alone(stored, &failing("NoExecute")), Some(Reason::Taint));
}

#[test]
fn tolerations_compare_numbers_under_their_gate() {
    let fits = |operator: &str| {
        let pod = tolerating(json!({"key": "sla", "operator": operator, "value": "900"}));
        let rules = rules("1.35", &format!("{TOLERATION_COMPARISON}=true"));
        let tainted = node("a", "", "sla=950:NoSchedule");
        judge(vec![pod], &tainted, &[], &[], rules)[0].fits
    };
    assert_eq!([fits("Gt"), fits("Lt")], [true, false]);
}

#[test]
fn a_cordon_comes_first_unless_the_pod_is_pinned_to_another_node() {
    let cordoned = Node {
        cordoned: true,
        ..node("a", "", "x:NoSchedule")
    };
    let pinned = |name| requiring(json!([{"matchFields": [is("metadata.name", name)]}]));
    assert_eq!(alone(pinned("a"), &cordoned), Some(Reason::Cordon));
    assert_eq!(alone(pinned("b"), &cordoned), Some(Reason::Affinity));
}

#[test]
fn a_daemon_passes_a_cordon_and_spreads_over_its_own_node_alone() {
    let daemon = Workload {
        controller: Controller::DaemonSet,
        manual_selector: false,
        indexed: false,
    };
    let cordoned = Node {
        cordoned: true,
        ..node("a", "", "node.kubernetes.io/network-unavailable:NoSchedule")
    };
    let plain = daemon.pod(Pod::default());
    assert_eq!(alone(plain, &cordoned), Some(Reason::Taint));
    let on_host_network = daemon.pod(Pod {
        host_network: true,
        ..Pod::default()
    });
    assert_eq!(alone(on_host_network, &cordoned), None);
    let spreading = daemon.pod(keyed(&[], json!({"matchLabels": {"app": "web"}})));
    assert!(in_two_zones(spreading, rules("1.34", "")).fits);
}
