//! Objects that are odd, or cannot be read.

use super::super::fleet::Fleet;
use super::*;

#[test]
fn anothers_taint_is_written_back_unchanged() {
    let theirs =
        json!({"key": "theirs", "effect": "NoExecute", "timeAdded": "9999-12-31T23:59:59Z"});
    let mut world = World::new(1, json!({"taints": [taint("ours", "NoSchedule")]}));
    world.nodes[0]["spec"]["taints"] = json!([theirs]);
    world.settle();
    let both = json!([theirs, taint("ours", "NoSchedule")]);
    assert_eq!(world.nodes[0]["spec"]["taints"], both);
}

#[test]
fn a_pool_that_cannot_be_read_keeps_its_claims() {
    let fleet = Fleet::default();
    for (name, approval) in [("odd", "Later"), ("plain", "Manual")] {
        let spec = json!({"nodeNames": ["both", name], "servingCertificates": approval});
        let pool = json!({"metadata": {"name": name}, "spec": spec});
        fleet.pools.put(parse(pool));
    }
    let conflict = Place::Conflict(vec!["odd", "plain"]);
    assert_eq!(fleet.roster().place_of("both"), conflict);
    let error = |name| fleet.pool(name).unwrap().1;
    assert!(error("odd").unwrap().message.contains("NodePool odd"));
    assert_eq!(error("plain"), None);
    // So nothing is approved in its name.
    assert!(fleet.pools.get("odd").is_none());
}

#[test]
fn a_member_that_cannot_be_read_concerns_its_own_pool_alone() {
    let fleet = Fleet::default();
    for name in ["a", "b", "c"] {
        let spec = json!({"nodeNames": [format!("of-{name}")]});
        fleet.pools.put(pool(name, spec).into());
    }
    for name in ["of-a", "outsider"] {
        let node = json!({"metadata": {"name": name}, "spec": 1});
        fleet.nodes.put(parse(node));
    }
    let record = json!({"metadata": {"name": "new"}, "spec": {"pool": "b"}});
    fleet.records.put(parse(record));
    let [a, b, c] = ["a", "b", "c"].map(|pool| fleet.unreadable_member_of(pool));
    assert!(a.unwrap().contains("Node of-a") && b.unwrap().contains("NodePoolMember new"));
    assert_eq!((c, fleet.roster().place_of("new")), (None, Place::Unknown));

    let changes = fleet.nodes.changes();
    let mended = json!({"metadata": {"name": "of-a"}});
    fleet.nodes.put(parse(mended));
    assert!(changes.has_changed().unwrap() && fleet.unreadable_member_of("a").is_none());
}
