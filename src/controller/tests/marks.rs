//! A pool's labels and taints.

use super::*;

#[test]
fn only_what_the_controller_has_set_is_removed() {
    let taints = [taint("admins", "NoSchedule"), taint("pools", "NoSchedule")];
    let labels = json!({"admins": "a", "pools": "b", "changed": "c"});
    let mut world = World::new(1, json!({"labels": labels, "taints": taints}));
    world.nodes[0]["metadata"]["labels"] = json!({"admins": "a", "changed": "old", "other": "x"});
    world.nodes[0]["spec"]["taints"] = json!([taints[0]]);
    assert_eq!(world.settle().status.updated, 1);
    assert_eq!(world.label(0, "changed"), "c");
    assert_eq!(world.label(0, POOL), "gpu");

    world.spec = json!({});
    world.settle();

    let left = json!({"admins": "a", "other": "x", POOL: "gpu", POOL_UID: "gpu"});
    assert_eq!(world.nodes[0]["metadata"]["labels"], left);
    assert_eq!(world.taints(0), ["admins"]);
}

#[test]
fn the_taints_that_a_token_has_brought_are_the_pools_and_come_back_with_the_node() {
    let mut world = World::new(1, json!({"taints": [taint("gpu", "NoExecute")]}));
    world.role = Role::ByToken;
    world.nodes[0]["spec"]["taints"] = world.spec["taints"].clone();
    assert_eq!(world.settle().status.updated, 1);
    assert_eq!(world.offer(0).taints, ["gpu:NoExecute".parse().unwrap()]);

    world.spec = json!({});
    world.settle();

    assert!(world.taints(0).is_empty() && world.offer(0).taints.is_empty());
}

#[test]
fn a_taint_that_an_admin_has_given_a_member_by_token_stays_the_admins() {
    let mut world = World::new(1, json!({}));
    world.role = Role::ByToken;
    world.settle();
    let taints = json!([taint("admins", "NoSchedule")]);
    world.nodes[0]["spec"]["taints"] = taints.clone();
    for spec in [json!({"taints": taints}), json!({})] {
        world.spec = spec;
        world.settle();
    }
    assert_eq!(world.taints(0), ["admins"]);
}

#[test]
fn what_costs_a_daemon_sets_pods_goes_node_by_node_and_the_rest_at_once() {
    let mut world = World::new(2, json!({"labels": {"used": "", "unused": ""}}));
    world.settle();
    for number in [0, 1] {
        world.run_pod(number, "DaemonSet", json!({"nodeSelector": {"used": ""}}));
    }
    world.spec = json!({"taints": [taint("soft", "NoSchedule"), taint("hard", "NoExecute")], "rollout": {"soak": "15s"}});

    assert_eq!(world.settle().turns(), [0]);
    assert_eq!(
        [world.taints(0), world.taints(1)],
        [vec!["soft", "hard"], vec!["soft"]]
    );
    assert!(world.label(0, "used").is_null());
    assert!(world.label(1, "used") == "" && world.label(1, "unused").is_null());
    assert_eq!(world.after(14).turns(), [0]);
    assert_eq!(world.after(1).turns(), [1]);
    assert!(world.label(1, "used").is_null());
    assert_eq!(world.after(15).reason(), "Updated");
}

/// The first node runs a replica that this change would cost.
fn with_a_pod_at_stake() -> [World; 3] {
    let for_a_while = json!([{"key": "hard", "operator": "Exists", "tolerationSeconds": 60}]);
    let expelling = json!({"labels": {"used": ""}, "taints": [taint("hard", "NoExecute")]});
    [
        (json!({}), expelling.clone()),
        (json!({"tolerations": for_a_while}), expelling),
        (json!({"nodeSelector": {"used": ""}}), json!({})),
    ]
    .map(|(pod, change)| {
        let mut world = World::new(2, json!({"labels": {"used": ""}}));
        world.settle().run_pod(0, "StatefulSet", pod);
        world.spec = change;
        world
    })
}

#[test]
fn a_change_that_would_cost_a_pod_waits_and_names_it() {
    for mut world in with_a_pod_at_stake() {
        assert_eq!(world.after(3600).reason(), "WaitingForPods");
        assert!(world.message().contains("db/p0") && world.evictions.is_empty());
        assert!(
            world.status.updated == 1 && world.taints(0).is_empty() && world.label(0, "used") == ""
        );

        world.pods[0].clear();
        assert_eq!(world.settle().reason(), "Updated");
    }
}

#[test]
fn a_pool_that_drains_evicts_that_pod_first_and_gives_up_at_its_timeout() {
    for mut world in with_a_pod_at_stake() {
        world.spec["rollout"] = json!({"strategy": "Drain", "drain": {"timeout": "1m"}});
        assert_eq!(world.settle().after(60).evictions, ["n0"]);
        assert!(world.taints(0) == ["nodereg.io/draining"] && world.label(0, "used") == "");

        assert_eq!(world.after(1).reason(), "DrainBlocked");
        assert!(world.evictions.is_empty() && world.taints(0).is_empty());

        world.pods[0].clear();
        assert_eq!(world.settle().reason(), "Updated");
    }
}

#[test]
fn a_pod_that_would_lose_its_data_or_come_back_is_not_evicted() {
    for (pod, words) in [
        (json!({"volumes": [{"emptyDir": {}}]}), "emptyDir"),
        (
            json!({"tolerations": [{"operator": "Exists", "effect": "NoSchedule"}]}),
            "come back",
        ),
    ] {
        let mut world = World::new(
            1,
            json!({"taints": [taint("hard", "NoExecute")], "rollout": {"strategy": "Drain"}}),
        );
        world.run_pod(0, "ReplicaSet", pod);
        assert!(
            world.settle().message().contains(words) && world.evictions.is_empty(),
            "{words}"
        );
    }
}

#[test]
fn a_taint_stays_until_the_no_execute_one_that_replaces_it_has_come() {
    let mut world = World::new(2, json!({"taints": [taint("old", "NoSchedule")]}));
    world.settle();
    world.spec = json!({"taints": [taint("new", "NoExecute")], "rollout": {"soak": "1s"}});

    world.settle();

    assert_eq!([world.taints(0), world.taints(1)], [["new"], ["old"]]);
}

#[test]
fn a_turn_for_labels_takes_no_later_costly_change() {
    let mut world = World::new(
        1,
        json!({"taints": [taint("a", "NoExecute")], "rollout": {"soak": "9s"}}),
    );
    world.settle();
    world.spec["taints"] = json!([taint("a", "NoExecute"), taint("b", "NoExecute")]);
    assert_eq!(world.after(1).taints(0), ["a"]);
}

#[test]
fn a_node_is_leaving_while_it_has_the_pools_labels_or_settings() {
    let mut world = World::new(2, json!({"labels": {"used": ""}}));
    world
        .settle()
        .run_pod(0, "ReplicaSet", json!({"nodeSelector": {"used": ""}}));
    world.report(1, json!({"automatic": false, "applied": "old"}));
    world.role = Role::Leaving;
    world.settle();
    assert_eq!([0, 1].map(|node| world.label(node, LEAVING)), ["gpu"; 2]);
}
