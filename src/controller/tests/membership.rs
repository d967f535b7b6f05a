//! Which pool a Node is in.

use super::fake::Cluster;
use super::*;
use crate::controller::census::Census;
use crate::controller::fleet::Fleet;
use crate::controller::records::{Care, care_for};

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

fn record(name: &str, metadata: Value) -> Value {
    let spec = json!({"pool": "gpu", "tokenID": "x", "requestedAt": "2026-01-01T00:00:00Z"});
    let mut record = json!({"metadata": metadata, "spec": spec});
    record["metadata"]["name"] = name.into();
    record
}

fn owned_by(uid: &str) -> Value {
    json!({"ownerReferences": [{"apiVersion": "nodereg.io/v1alpha1", "kind": "NodePool", "name": "gpu", "uid": uid}]})
}

#[test]
fn a_pool_that_is_made_again_gets_no_member_back_and_takes_nothing_from_them() {
    let fleet = Fleet::default();
    let gpu = pool("gpu", json!({"nodeNames": ["misspelt", "contested"]}));
    fleet.pools.put(gpu.clone().into());
    fleet
        .pools
        .put(pool("rival", json!({"nodeNames": ["contested"]})).into());
    for (name, uid) in [("old", "earlier"), ("new", "gpu"), ("removed", "gpu")] {
        fleet.nodes.put(parse(
            json!({"metadata": {"name": name, "labels": {POOL: "gpu", POOL_UID: uid}}}),
        ));
        fleet.records.put(parse(record(name, owned_by(uid))));
    }
    fleet.records.remove("removed".into());

    let census = Census::of(&fleet, "gpu", Some(&gpu));

    let roles = Vec::from_iter(
        census
            .members
            .iter()
            .map(|(node, role)| (node.name(), *role)),
    );
    assert_eq!(roles, [("new", Role::ByToken), ("removed", Role::Leaving)]);
    assert_eq!(census.orphans[0].name(), "old");
    let absent = Vec::from_iter(
        census
            .absent
            .iter()
            .map(|it| format!("{} {:?}", it.node, it.lag)),
    );
    assert_eq!(absent, ["contested Conflict", "misspelt NoNode"]);

    let mut going = gpu;
    going.metadata.deletion_timestamp = Some(Time(Timestamp::UNIX_EPOCH));
    fleet.pools.put(going.into());
    assert!(fleet.pool("gpu").is_none() && fleet.all_pools().len() == 1);
}

#[test]
fn a_change_wakes_only_the_pools_that_it_concerns() {
    let fleet = Fleet::default();
    for name in ["gpu", "batch"] {
        fleet
            .pools
            .put(pool(name, json!({"nodeNames": [format!("of-{name}")]})).into());
    }
    assert_eq!(fleet.take_due().len(), 2);
    let due_after = |name: &str, labels: Value| {
        fleet
            .nodes
            .put(parse(json!({"metadata": {"name": name, "labels": labels}})));
        Vec::from_iter(fleet.take_due())
    };
    assert_eq!(due_after("outsider", json!({"a": "b"})), [""; 0]);
    assert_eq!(due_after("of-gpu", json!({})), ["gpu"]);
    assert_eq!(due_after("outsider", json!({LEAVING: "batch"})), ["batch"]);
    assert_eq!(due_after("outsider", json!({})), ["batch"]);
    fleet.records.put(parse(record("outsider", json!({}))));
    assert_eq!(Vec::from_iter(fleet.take_due()), ["gpu"]);
}

#[test]
fn a_record_gets_its_pool_as_owner_and_goes_a_day_after_its_node_or_its_pool() {
    let gpu = pool("gpu", json!({}));
    for (pool, has_node, lasts) in [
        (Some(&gpu), true, true),
        (Some(&gpu), false, false),
        (None, true, false),
    ] {
        let mut stored = record("a", json!({}));
        let mut deleted_at = None;
        for hour in 0..48 {
            let now = Timestamp::from_second(hour * 3600).unwrap();
            // A Node that is away for less than a day keeps its record.
            match care_for(&parse(stored.clone()), pool, has_node && hour > 20, now) {
                Some(Care::Patch(patch)) => json_patch::merge(&mut stored["metadata"], &patch),
                Some(Care::Delete) => deleted_at = deleted_at.or(Some(hour)),
                None => {}
            }
        }
        assert!(if lasts {
            deleted_at.is_none()
        } else {
            deleted_at >= Some(25)
        });
        assert_eq!(
            stored["metadata"]["ownerReferences"][0]["uid"] == "gpu",
            pool.is_some()
        );
    }
}
