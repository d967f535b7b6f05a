//! Which pool a Node is in.

use super::*;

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
    assert_eq!(
        ["listed", "twice", "both", "orphan"].map(|name| roster.place_of(name)),
        [
            Place::In {
                pool: "a",
                by_token: false
            },
            Place::In {
                pool: "a",
                by_token: true
            },
            Place::Conflict(vec!["a", "b"]),
            Place::Nowhere,
        ]
    );
}

#[test]
fn a_token_counts_only_before_the_node_and_after_the_record() {
    let [before, then, after] =
        [1, 2, 3].map(|second| Time(Timestamp::from_second(second).unwrap()));
    for created in [None, Some(&then), Some(&after)] {
        assert_eq!(outcome(&then, created, Some(&before)), Outcome::Counts);
    }
    assert_eq!(outcome(&then, Some(&before), None), Outcome::NodeExisted);
    assert_eq!(outcome(&then, None, Some(&after)), Outcome::Superseded);
}
