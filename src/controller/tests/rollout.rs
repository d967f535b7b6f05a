//! The rollout of kubelet settings and versions.

use super::*;
use crate::controller::rollout::Halt;
use crate::model::pool::PoolSettings;

const NOBODY: [usize; 0] = [];

fn rolling(count: usize, rollout: Value) -> World {
    World::new(
        count,
        json!({"kubelet": {"maxPods": 60}, "rollout": rollout}),
    )
}

#[test]
fn the_first_goes_alone_and_then_as_many_as_may_be_unavailable() {
    for budget in [json!(2), json!("49%")] {
        let mut world = rolling(6, json!({"maxUnavailable": budget, "soak": "30s"}));
        world
            .report(1, json!({"automatic": false}))
            .set_ready(2, "False");

        assert_eq!(world.settle().turns(), [0]);
        assert!(world.is_invited(1) && !world.is_invited(4));
        assert_eq!(world.succeed(0).after(29).turns(), [0]);
        assert_eq!(world.after(1).turns(), [3, 4]);
        assert_eq!(world.succeed(3).after(30).turns(), [4, 5]);

        world.succeed(4).succeed(5).after(30);
        let reasons = Vec::from_iter(world.status.not_updated.iter().map(|it| &it.reason));
        assert!(
            world.status.updated == 4 && reasons == ["NotReady", "NeedsApply"],
            "{reasons:?}"
        );
    }
}

#[test]
fn a_strategy_restarts_every_member_but_one_that_says_manual() {
    let mut world = rolling(2, json!({}));
    world
        .report(0, json!({"automatic": false, "manual": true}))
        .report(1, json!({"automatic": false}));
    assert_eq!(world.settle().turns(), NOBODY);
    world.spec["rollout"] = json!({"strategy": "Restart"});
    assert!(world.settle().turns() == [1] && world.is_invited(0));
}

#[test]
fn no_member_begins_until_every_ready_one_has_accepted() {
    let mut world = rolling(5, json!({}));
    world
        .report(1, json!({"automatic": false}))
        .set_ready(4, "False");
    world.accepting = vec![0, 1];
    assert_eq!(world.settle().reason(), "WaitingForVerdicts");
    assert!(world.message().contains("n2") && !world.message().contains("n4"));

    for number in [2, 3] {
        world.judge(
            number,
            json!({"reason": "RestartHeld", "message": "it would cost a pod"}),
        );
    }
    assert_eq!(world.settle().reason(), "NodeRefused");
    assert_eq!(
        world.message(),
        "Node n2 refuses the change: it would cost a pod; so does n3"
    );
    assert!(world.turns().is_empty() && !world.is_invited(1));

    // A verdict under other terms says nothing about these.
    world.spec["rollout"] = json!({"strategy": "Drain"});
    assert_eq!(world.settle().reason(), "WaitingForVerdicts");
    world.accepting = vec![0, 1, 2, 3];
    assert_eq!(world.settle().turns(), [0]);
}

#[test]
fn a_member_without_the_package_is_named_and_holds_nobody_up() {
    let mut world = World::new(2, json!({"kubeletVersion": "1.34"}));
    world.accepting = vec![1];
    world.settle().judge(
        0,
        json!({"reason": "KubeletNotInstalled", "message": "1.33.4 is installed"}),
    );
    assert_eq!(world.settle().turns(), [1]);
    assert_eq!(world.succeed(1).reason(), "WaitingForKubelet");
    assert_eq!(world.message(), "n0 (1.33.4 is installed)");
}

#[test]
fn a_member_that_overrides_the_change_is_no_first_node_and_is_never_updated() {
    let mut world = rolling(4, json!({"maxUnavailable": 4}));
    world.report(0, json!({"verdict": {"overridden": ["maxPods"]}}));
    assert_eq!(world.settle().turns(), [1]);
    world.report(
        1,
        json!({"overridden": ["maxPods"], "verdict": {"overridden": ["maxPods"]}}),
    );
    assert_eq!(world.succeed(1).turns(), [2]);
    assert_eq!(world.succeed(2).turns(), [0, 3]);
    assert_eq!(world.succeed(0).succeed(3).reason(), "Overridden");
    assert_eq!(
        world.message(),
        "n1 (its own configuration overrides maxPods)"
    );
}

#[test]
fn a_member_counts_only_while_it_is_seen_to_be_well() {
    type Doubt = fn(&mut World) -> &mut World;
    let doubts: [Doubt; 3] = [
        |world| world.set_ready(0, "Unknown"),
        |world| world.stop_daemon(0),
        |world| world.report(0, json!({"shortfall": {"reason": "ServingCertificate"}})),
    ];
    for doubt in doubts {
        let mut world = rolling(1, json!({}));
        assert_eq!(world.settle().succeed(0).reason(), "Updated");
        assert_eq!(doubt(&mut world).settle().reason(), "WaitingForNodes");
        assert_eq!(world.status.updated, 0);
    }
}

#[test]
fn a_node_without_a_report_lacks_only_settings_that_its_pool_has() {
    for (kubelet, updated) in [(json!({}), 1), (json!({"maxPods": 60}), 0)] {
        let mut world = World::new(1, json!({"kubelet": kubelet}));
        world.nodes[0]["metadata"]["annotations"] = json!({});
        assert_eq!(world.settle().status.updated, updated);
    }
}

#[test]
fn settings_are_proved_once_a_member_runs_well_on_them_and_until_one_fails() {
    assert_eq!(rolling(0, json!({})).settle().status.proved_kubelet, None);
    let mut world = rolling(2, json!({}));
    world.report(1, json!({"automatic": false}));
    assert_eq!(world.settle().status.proved_kubelet, None);
    assert!(world.succeed(0).status.proved_kubelet.is_some());
    assert_eq!(world.fail(1, "RolledBack").status.proved_kubelet, None);
}

#[test]
fn a_rollback_stops_every_other_turn_and_outlasts_its_node_until_a_retry_or_an_edit() {
    type WayOut = fn(&mut World);
    let ways: [(WayOut, usize); 2] = [
        (|world| world.retry = Some("1"), 2),
        (|world| world.spec["kubelet"] = Value::Null, 0),
    ];
    for (way_out, next) in ways {
        let mut world = rolling(4, json!({"maxUnavailable": 2}));
        world.report(3, json!({"automatic": false}));
        assert_eq!(world.settle().succeed(0).turns(), [1, 2]);

        assert_eq!(world.begin(1).fail(1, "RolledBack").reason(), "RolledBack");
        assert_eq!(world.message(), "Node n1 rolled the change back: no?way");
        assert!(world.turns() == [1] && !world.is_invited(2) && !world.is_invited(3));
        world.nodes[1] = Value::Null;
        world.spec["rollout"] = json!({"maxUnavailable": 4, "strategy": "Drain"});
        assert_eq!(world.after(86_400).reason(), "RolledBack");

        way_out(&mut world);
        assert_eq!(world.settle().turns(), [next]);
    }
}

#[test]
fn a_rollback_by_hand_ends_the_invitations_until_that_node_succeeds() {
    let mut world = rolling(2, json!({}));
    world
        .report(0, json!({"automatic": false}))
        .report(1, json!({"automatic": false}));
    assert_eq!(world.settle().fail(0, "RolledBack").reason(), "RolledBack");
    assert!(world.is_invited(0) && !world.is_invited(1));
    assert!(world.succeed(0).reason() == "WaitingForApply" && world.is_invited(1));
}

#[test]
fn harm_during_the_soak_or_later_in_the_rollout_halts_the_pool_for_good() {
    let mut world = rolling(2, json!({"soak": "30s"}));
    world
        .settle()
        .succeed(0)
        .after(29)
        .set_ready(0, "False")
        .settle();
    assert_eq!(world.set_ready(0, "True").after(60).reason(), "NodeHarmed");
    assert_eq!(world.after(30).turns(), NOBODY);

    let mut world = rolling(3, json!({}));
    assert_eq!(
        world.settle().succeed(0).fail(0, "LateHarm").reason(),
        "NodeHarmed"
    );
    assert_eq!(
        world
            .report(0, json!({"failure": null}))
            .after(3600)
            .turns(),
        NOBODY
    );

    // Afterwards the members are no longer asked to watch for it.
    let mut world = rolling(2, json!({}));
    assert!(world.settle().succeed(0).offer(0).settings.is_some());
    assert!(world.succeed(1).offer(0).settings.is_none());
}

#[test]
fn each_kind_of_silence_halts_the_pool_and_a_revert_goes_on_without_that_node() {
    type Silence = fn(&mut World) -> &mut World;
    let silences: [(&str, Silence); 4] = [
        ("not answered", |world| {
            assert_eq!(world.after(60).reason(), "RollingOut");
            world.after(1)
        }),
        ("not finished", |world| {
            assert_eq!(world.begin(1).after(600).reason(), "RollingOut");
            world.after(1).set_ready(1, "False")
        }),
        ("no longer reports", |world| {
            world.begin(1).set_ready(1, "Unknown")
        }),
        ("stopped", |world| world.stop_daemon(1)),
    ];
    for (words, silence) in silences {
        let mut world = rolling(3, json!({}));
        world.settle().succeed(0);

        assert_eq!(silence(&mut world).settle().reason(), "NodeSilent");
        assert!(
            world.message().contains(words) && world.turns() == [1],
            "{words}"
        );

        world.spec = json!({});
        assert_eq!(world.settle().turns(), [0], "{words}");
    }
}

#[test]
fn a_turn_ends_only_when_the_node_is_done_and_well() {
    for unfinished in [
        json!({"unfinished": true}),
        json!({"shortfall": {"reason": "Cordoned"}}),
    ] {
        let mut world = rolling(2, json!({}));
        world.settle().report(0, unfinished.clone());
        assert_eq!(world.succeed(0).turns(), [0], "{unfinished}");
        world.report(0, json!({"unfinished": false, "shortfall": null}));
        assert_eq!(world.settle().turns(), [1], "{unfinished}");
    }
}

#[test]
fn a_deleted_node_keeps_its_place_for_as_long_as_its_turn_could_last() {
    let mut world = rolling(2, json!({}));
    world.settle().begin(0).nodes[0] = Value::Null;
    assert!(world.after(600).turns().is_empty() && world.message().contains("lost its Node"));
    assert_eq!(world.after(1).turns(), [1]);
}

#[test]
fn a_turn_that_only_its_node_shows_still_counts() {
    let mut world = rolling(2, json!({}));
    world
        .set_ready(0, "False")
        .settle()
        .begin(1)
        .set_ready(0, "True");
    world.status = Default::default();
    assert_eq!(world.settle().turns(), [1]);
}

#[test]
fn a_pause_or_an_unreadable_member_lets_a_turn_end_and_begins_none() {
    for halt in [None, Some(Halt::new("Unreadable", ""))] {
        let mut world = rolling(2, json!({}));
        world.settle();
        world.spec["rollout"] = json!({"paused": halt.is_none()});
        world.spec["taints"] = json!([taint("hard", "NoExecute"), taint("soft", "NoSchedule")]);
        world.halt = halt;

        assert_eq!(world.settle().turns(), [0]);
        assert_eq!(world.succeed(0).turns(), NOBODY);
        assert_eq!([world.taints(0), world.taints(1)], [["soft"], ["soft"]]);
    }
}

#[test]
fn a_node_in_mid_restart_keeps_its_place_through_an_edit() {
    let mut world = rolling(2, json!({}));
    world.settle().succeed(0).begin(1);

    world.spec = json!({"kubelet": {"maxPods": 70}});
    assert!(world.after(100).turns().is_empty() && !world.is_invited(1));

    assert_eq!(
        world.report(1, json!({"inTurn": null})).settle().turns(),
        [0]
    );
}

#[test]
fn a_node_that_leaves_gives_everything_back_in_its_turn() {
    let mut world = World::new(1, json!({"labels": {"a": ""}, "kubelet": {"maxPods": 60}}));
    world.settle().succeed(0).role = Role::Leaving;

    assert_eq!(world.settle().status.nodes, 0);
    assert!(world.label(0, POOL).is_null() && world.label(0, LEAVING) == "gpu");
    assert_eq!(world.offer(0).settings, Some(PoolSettings::default()));

    world.succeed(0);
    assert_eq!(world.nodes[0]["metadata"]["labels"], json!({}));
    assert_eq!(world.nodes[0]["metadata"]["annotations"][OFFER], "{}");
}

#[test]
fn a_silent_node_that_is_leaving_holds_nobody_up() {
    let mut world = rolling(3, json!({}));
    world.settle().succeed(0).succeed(1).succeed(2).role = Role::Leaving;
    assert_eq!(world.stop_daemon(0).settle().turns(), [1]);
    assert!(world.after(61).turns() == [2] && world.reason() == "RollingOut");
}

#[test]
fn a_failed_node_halts_its_pool_also_while_another_claims_it() {
    let mut world = rolling(1, json!({}));
    world.settle().role = Role::Contested;
    world.spec["labels"] = json!({"new": ""});

    assert!(
        world.fail(0, "RolledBack").reason() == "RolledBack" && world.label(0, "new").is_null()
    );
}

#[test]
fn the_clusters_latency_profile_is_rolled_out_in_turns() {
    let mut world = World::new(2, json!({}));
    world.profile = NodeConfigView::Object(crate::model::profile::NodeConfig {
        uid: "u".into(),
        generation: 1,
        profile: "Medium".parse().ok(),
    });
    assert_eq!(world.settle().turns(), [0]);
    assert!(world.offer(0).settings.unwrap().latency_profile.is_some());
}

#[test]
fn a_spec_that_the_api_server_let_through_is_checked_again() {
    assert!(Pool::of(&pool("gpu", json!({})), NodeConfigView::Unknown).is_err());
    for spec in [
        json!({"kubelet": {"staticPodPath": "/tmp"}}),
        json!({"labels": {member::record_of_label("admins"): ""}}),
        json!({"kubeletVersion": "latest"}),
        json!({"rollout": {"soak": "1..s"}}),
        json!({"rollout": {"drain": {"timeout": "0"}}}),
        json!({"rollout": {"maxUnavailable": "half"}}),
        json!({"subnets": ["192.0.2.0/33"]}),
        json!({"taints": [taint("a b", "NoSchedule")]}),
    ] {
        let checked = Pool::of(&pool("gpu", spec.clone()), NodeConfigView::Absent);
        assert!(checked.is_err(), "{spec}");
    }
}

#[test]
fn a_pause_ends_the_turn_of_a_member_whose_drain_has_timed_out() {
    let mut world = rolling(2, json!({}));
    assert_eq!(world.settle().begin(0).fail(0, "RestartHeld").turns(), [0]);
    world.spec["rollout"]["paused"] = true.into();
    assert_eq!(world.settle().turns(), NOBODY);
}

#[test]
fn a_member_that_a_change_has_left_unwell_is_not_updated_by_a_revert_to_nothing() {
    let mut world = World::new(1, json!({}));
    world.report(
        0,
        json!({"shortfall": {"reason": "KubeletDown", "message": "it has exited"}}),
    );
    assert_eq!(
        world.set_ready(0, "Unknown").settle().reason(),
        "WaitingForNodes"
    );
}
