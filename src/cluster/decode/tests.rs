//! Objects that an API server would store, as the text of a list and of a watch.

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use kube::core::{ObjectList, WatchEvent};
use proptest::prelude::*;
use serde_json::json;

use super::*;
use crate::cluster::mock::{Mock, Reply};
use crate::cluster::node_summary::NodeSummary;
use crate::cluster::pods::Pod;
use crate::cluster::signing_request::SigningRequest;
use crate::cluster::{Watch, nodes};

const FAR: &str = "9999-12-31T23:59:59Z";

/// Go writes the first ones. A custom resource keeps the last as it was given.
fn time() -> impl Strategy<Value = String> {
    prop_oneof![
        Just(FAR.to_owned()),
        "9999-12-3[01]T2[1-3]:[0-5]0:0[01](\\.[0-9]{6})?Z",
        "(10000-01-01|-0001-12-31|0000-01-01|0001-01-01)T1[0-9]:00:00Z",
        "[0-9]{4}-1[0-2]-[12][0-8]T1[0-9]:[0-5]9:[0-5]9Z",
        "(0000-01-01|2026-06-01|9999-12-31)[Tt]23:59:59(\\.[0-9]{1,12})?(z|[+-][0-9]{2}:[0-9]{2})",
    ]
}

/// It has the fields of every kind, so each kind meets many that it does not know.
fn object(name: &str, times: &[String]) -> Value {
    let mut times = times.iter().cycle();
    let mut time = || times.next().unwrap();
    let condition = json!({
        "type": "Ready", "status": "True", "reason": "", "message": "\u{0}\u{202e}",
        "lastTransitionTime": time(), "lastHeartbeatTime": time(), "lastUpdateTime": time(), "lastProbeTime": null,
    });
    let state = json!({"running": {"startedAt": time()}});
    let container = json!({"name": "main", "state": state, "lastState": state});
    let manager = json!({"manager": "tenant", "time": time(), "fieldsV1": "DEEP"});
    json!({
        "metadata": {
            "name": name, "namespace": "n", "labels": {"time": FAR}, "annotations": null,
            "creationTimestamp": time(), "deletionTimestamp": time(), "managedFields": [manager],
        },
        "spec": {
            "taints": [{"key": "a", "effect": "NoExecute", "timeAdded": time(), "later": [1]}],
            "containers": [{"resources": {"requests": {"cpu": "1"}}}], "initContainers": null,
            "acquireTime": time(), "renewTime": time(),
            "pool": "gpu", "tokenID": "abcdef", "requestedAt": time(),
            "later": "DEEP",
        },
        "status": {
            "conditions": [condition], "startTime": time(), "addresses": null,
            "containerStatuses": [container], "initContainerStatuses": [container],
        },
    })
}

/// `Value` could not even drop what is this deep, so it goes in as text.
fn text(value: &Value, depth: usize) -> String {
    let deep = format!("{}{{}}{}", r#"{"f:a":"#.repeat(depth), "}".repeat(depth));
    value.to_string().replace(r#""DEEP""#, &deep)
}

fn listed<K: Object>(items: &[&Value], depth: usize) -> Vec<Decoded<K>> {
    let list: ObjectList<_> = serde_json::from_str(&text(&json!({"items": items}), depth)).unwrap();
    list.items
}

/// Reads it from a list and from a watch.
#[track_caller]
fn read<K: Object>(object: &Value, depth: usize) -> K {
    let event = format!(r#"{{"type":"ADDED","object":{}}}"#, text(object, depth));
    let Ok(WatchEvent::<Decoded<K>>::Added(watched)) = serde_json::from_str(&event) else {
        panic!("a watch of {} fails on {object}", K::NOUN);
    };
    let listed = listed::<K>(&[object], depth).remove(0).read().unwrap();
    assert_eq!(listed.meta(), watched.read().unwrap().meta());
    assert_eq!(listed.labels()["time"], FAR);
    listed
}

fn pointers(value: &Value, at: &str) -> Vec<String> {
    let below = |(key, value): (String, &Value)| pointers(value, &format!("{at}/{key}"));
    let children: Vec<(String, &Value)> = match value {
        Value::Object(fields) => fields.iter().map(|(key, it)| (key.clone(), it)).collect(),
        Value::Array(items) => items.iter().map(|it| ("0".to_owned(), it)).collect(),
        _ => Vec::new(),
    };
    let all = children.into_iter().flat_map(below);
    all.chain([at.to_owned()]).collect()
}

/// Whether the one in the middle was read.
fn costs_only_itself<K: Object>(odd: &Value) -> bool {
    let plain = object("plain", &[FAR.to_owned()]);
    let [before, middle, after] = listed::<K>(&[&plain, odd, &plain], 1).try_into().unwrap();
    assert!(before.0.is_ok() && after.0.is_ok());
    if let (Err(unreadable), Some(name)) = (&middle.0, odd["metadata"]["name"].as_str()) {
        assert_eq!(middle.name_any(), name);
        assert!(unreadable.error.message.contains(&format!("{name}: ")));
    }
    middle.0.is_ok()
}

proptest! {
    #![proptest_config(proptest::test_runner::Config { cases: 100, ..crate::model::seeded() })]

    #[test]
    fn a_valid_object_is_read_whatever_its_times_and_depth(
        times in prop::collection::vec(time(), 12),
        depth in prop_oneof![0..3_usize, 120..300_usize],
    ) {
        let object = object("odd", &times);
        let summary = read::<NodeSummary>(&object, depth);
        prop_assert_eq!(&json!(summary.spec.taints), &object["spec"]["taints"]);
        prop_assert_eq!(summary.readiness(), Some(true));
        let node = read::<Node>(&object, depth);
        prop_assert!(nodes::is_ready(&node) && nodes::taints(&node).len() == 1);
        prop_assert_eq!(node.managed_fields()[0].manager.as_deref(), Some("tenant"));
        let pod = read::<Pod>(&object, depth);
        prop_assert!(pod.allocation("cpu") == 1000 && !pod.is_live());
        prop_assert!(pod.start_of("main").is_some());
        prop_assert!(read::<NodePool>(&object, depth).condition("Ready").is_some());
        prop_assert_eq!(read::<NodePoolMember>(&object, depth).spec.pool, "gpu");
        prop_assert!(!read::<SigningRequest>(&object, depth).is_pending());
        read::<CertificateSigningRequest>(&object, depth);
        read::<ConfigMap>(&object, depth);
        read::<DynamicObject>(&object, depth);
        read::<Lease>(&object, depth);
        read::<Secret>(&object, depth);
        read::<StoredNodeConfig>(&object, depth);
    }
}

#[test]
fn a_wrong_value_anywhere_costs_only_its_object_which_is_named() {
    let valid = object("odd", &[FAR.to_owned()]);
    let mut unreadable = 0;
    for pointer in pointers(&valid, "") {
        for wrong in [json!(-1.5), json!("text"), json!([null])] {
            let mut odd = valid.clone();
            *odd.pointer_mut(&pointer).unwrap() = wrong;
            let were_read = [
                costs_only_itself::<Node>(&odd),
                costs_only_itself::<Pod>(&odd),
                costs_only_itself::<NodePool>(&odd),
            ];
            unreadable += usize::from(were_read.contains(&false));
        }
    }
    assert!(unreadable > 50, "{unreadable}");
}

#[test]
fn a_time_keeps_its_value_or_takes_the_nearest() {
    let created = |time: &str| {
        let node = read::<Node>(&object("a", &[time.to_owned()]), 0);
        node.creation_timestamp().unwrap().0
    };
    let plain = "2026-06-01T12:00:00Z";
    assert_eq!(created(plain), plain.parse::<Timestamp>().unwrap());
    assert_eq!([FAR, "10000-01-01T01:00:00Z"].map(created), [LATEST; 2]);
    assert_eq!(LATEST.as_second(), Timestamp::MAX.as_second());
}

#[tokio::test]
async fn no_failure_to_decode_is_blamed_on_the_address() {
    let odd = json!({"metadata": {"name": "a"}, "spec": {"taints": 1}});
    let list = json!({"metadata": {"resourceVersion": "1"}, "items": [odd]});
    let page = Reply::Text(200, "<html>".into());
    let api = Mock::serve(vec![Reply::json(200, odd), Reply::json(200, list), page]).api();
    let name = "a".parse().unwrap();
    let got = nodes::get(&api, &name).await.err();
    let watched = Watch::<Node>::new(&api, "a").next().await.err();
    let not_json = nodes::get(&api, &name).await.err();
    for (error, words) in [
        (got, "cannot read Node a: "),
        (watched, "cannot read Node a: "),
        (not_json, "cannot read the answer"),
    ] {
        let error = error.unwrap().to_string();
        assert!(error.contains(words), "{error}");
        assert!(!error.contains("address"), "{error}");
    }
}

#[tokio::test]
async fn a_lease_from_the_end_of_time_is_no_heartbeat() {
    let lease = json!({"spec": {"renewTime": "9999-12-31T23:59:59.000000Z"}});
    let api = Mock::serve(vec![Reply::json(200, lease)]).api();
    let heartbeat = nodes::last_heartbeat(&api, &"a".parse().unwrap()).await;
    assert_eq!(heartbeat, Ok(None));
}
