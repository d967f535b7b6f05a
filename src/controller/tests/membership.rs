//! Which pool a Node is in.

use super::fake::{Cluster, signing_request};
use super::*;
use crate::api::node_pool::token_group;
use crate::cluster::signing_request::CLIENT_SIGNER;

#[test]
fn a_node_is_in_the_pools_that_exist_and_claim_it() {
    let pools = [
        pool("a", json!({"nodeNames": ["listed", "both", "twice"]})),
        pool("b", json!({})),
    ];
    let records = [("both", "b"), ("twice", "a"), ("orphan", "gone")].map(|(name, pool)| {
        let spec = json!({"pool": pool, "tokenID": "x", "requestedAt": "2026-01-01T00:00:00Z"});
        Arc::new(parse(json!({"metadata": {"name": name}, "spec": spec})))
    });
    let roster = Roster::of(&pools.map(Arc::new), &records);
    let in_a = |by_token| Place::In {
        pool: "a",
        by_token,
    };
    assert_eq!(roster.place_of("listed"), in_a(false));
    assert_eq!(roster.place_of("twice"), in_a(true));
    assert_eq!(roster.place_of("both"), Place::Conflict(vec!["a", "b"]));
    assert_eq!(roster.place_of("orphan"), Place::Nowhere);
}

#[test]
fn a_token_counts_only_before_the_node_and_after_the_record() {
    let [before, then, after] =
        [1, 2, 3].map(|second| Time(Timestamp::from_second(second).unwrap()));
    for created in [None, Some(&then), Some(&after)] {
        assert_eq!(outcome(&then, created, Some(&before)), Outcome::Counts);
    }
    assert_eq!(outcome(&then, Some(&before), None), Outcome::NodeExisted);
    for recorded in [&then, &after] {
        assert_eq!(outcome(&then, None, Some(recorded)), Outcome::Superseded);
    }
}

#[tokio::test]
async fn only_an_issued_request_by_a_token_changes_a_membership_and_only_once() {
    const EARLIER: &str = "2026-01-01T00:00:00Z";
    let mark = r#""nodereg.io/seen":"u""#;
    let words = ["tokenID", "DELETE", "NotEnrolled", mark];
    let [enrols, removes, warns, marks] = words;
    let record = |pool: &str| json!({"metadata": {"name": "a"}, "spec": {"pool": pool, "tokenID": "x", "requestedAt": EARLIER}});
    let node = json!({"metadata": {"creationTimestamp": EARLIER}});
    let seen = |uid: &str| json!({"metadata": {"annotations": {"nodereg.io/seen": uid}}});
    let no_pool = json!({"spec": {"groups": []}});
    #[rustfmt::skip]
    let cases = [
        (json!({}), json!({}), vec![enrols, marks]),
        (seen("forged"), json!({}), vec![enrols, marks]),
        (seen("u"), json!({}), vec![]),
        (json!({"status": null}), json!({}), vec![]),
        (json!({"spec": {"username": "system:node:a"}}), json!({}), vec![]),
        (json!({"spec": {"request": signing_request("../a", "")}}), json!({}), vec![]),
        (no_pool.clone(), json!({}), vec![]),
        (no_pool.clone(), json!({"members/a": record("gpu")}), vec![removes, marks]),
        (no_pool, json!({"members/a": record("gpu"), "nodes/a": node}), vec![marks]),
        (json!({}), json!({"members/a": record("old"), "nodes/a": node}), vec![warns, marks]),
        (json!({}), json!({"members/a": record("gpu"), "nodes/a": node}), vec![marks]),
    ];
    for (change, objects, wanted) in cases {
        let mut request = json!({
            "metadata": {"name": "r", "uid": "u", "creationTimestamp": "2026-01-02T00:00:00Z"},
            "spec": {"request": signing_request("a", ""), "signerName": CLIENT_SIGNER,
                     "username": "system:bootstrap:abcdef", "groups": [token_group("gpu")]},
            "status": {"certificate": "issued"},
        });
        json_patch::merge(&mut request, &change);
        let cluster = Cluster::new(objects.clone());
        if let Some(record) = objects.get("members/a") {
            cluster.shared.fleet.records.put(parse(record.clone()));
        }
        let written = cluster.reconcile(&request).await;
        let done = Vec::from_iter(words.into_iter().filter(|word| written.contains(word)));
        assert_eq!(done, wanted, "{change} in {objects}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_pool_is_reconciled_when_it_comes_and_when_a_member_does() {
    let cluster = Cluster::new(json!({"/pods": {"metadata": {}, "items": []}}));
    let fleet = &cluster.shared.fleet;
    let settled = async || {
        tokio::time::sleep(std::time::Duration::from_secs(5)).await;
        cluster.writes()
    };
    let steps = async {
        assert_eq!(settled().await, "");
        let gpu = pool("gpu", json!({"nodeNames": ["a"]}));
        fleet.pools.put(gpu.into());
        assert!(settled().await.contains("nodepools/gpu/status"));
        assert_eq!(settled().await, "");
        fleet.nodes.put(parse(json!({"metadata": {"name": "a"}})));
        assert!(settled().await.contains("nodes/a"));
    };
    tokio::select! {
        () = crate::controller::pools::run(&cluster.shared) => unreachable!(),
        () = steps => {}
    }
}
