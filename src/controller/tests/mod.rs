//! The controller's decisions, on objects that are JSON.

mod fake;
mod membership;
mod odd;
mod serving;

use std::sync::Arc;

use base64::Engine;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::fleet::{Place, Roster};
use super::membership::{Outcome, outcome};
use super::rollout::{self, Member, Pool, Progress, Role};
use crate::api::member::{self, LEAVING, OFFER, Offer, POOL, TURN};
use crate::api::node_pool::NodePool;
use crate::api::{CONDITION, REPORT};
use crate::model::pool::PoolSettings;
use crate::model::profile::NodeConfigView;

fn parse<T: serde::de::DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).unwrap()
}

fn pool(name: &str, spec: Value) -> NodePool {
    parse(json!({"metadata": {"name": name}, "spec": spec}))
}

/// One pool and its Nodes. Each step plans from the Nodes alone, as a new leader would.
struct World {
    spec: Value,
    nodes: Vec<Value>,
    role: Role,
    /// The label that pods select on every node.
    selected: &'static str,
    is_evicting: bool,
    now: Timestamp,
}

impl World {
    fn new(count: usize, spec: Value) -> Self {
        let node = |number: usize| {
            json!({
                "metadata": {"name": format!("n{number}"), "labels": {}, "annotations": {}},
                "spec": {"taints": []},
                "status": {"conditions": [{"type": "Ready", "status": "True"}, {"type": CONDITION, "status": "False"}]},
            })
        };
        let mut world = Self {
            spec,
            nodes: (0..count).map(node).collect(),
            role: Role::Listed,
            selected: "",
            is_evicting: false,
            now: Timestamp::from_second(1_800_000_000).unwrap(),
        };
        let report = json!({"automatic": true, "applied": PoolSettings::default().revision()});
        for number in 0..count {
            world.report(number, report.clone());
        }
        world
    }

    /// Plans and patches until there is nothing left to write.
    fn settle(&mut self) -> Progress {
        let pool = Pool::of(&pool("gpu", self.spec.clone()), NodeConfigView::Absent).unwrap();
        for _ in 0..5 {
            let member = |node: &Value| {
                let mut member = Member::new(&pool, Arc::new(parse(node.clone())), self.role);
                if member.changes.labels.contains_key(self.selected) {
                    member.selected.insert(self.selected.to_owned());
                }
                member.is_evicting = self.is_evicting;
                member
            };
            let members = Vec::from_iter(self.nodes.iter().map(member));
            let plan = rollout::plan(&pool, &members, self.now);
            if plan.patches.is_empty() {
                return plan.progress;
            }
            for (name, patch) in plan.patches {
                json_patch::merge(&mut self.nodes[name[1..].parse::<usize>().unwrap()], &patch);
            }
        }
        panic!("the controller keeps writing: {:#?}", self.nodes);
    }

    fn after(&mut self, seconds: i64) -> Progress {
        self.now += SignedDuration::from_secs(seconds);
        self.settle()
    }

    fn offer(&self, number: usize) -> Offer {
        let offer = &self.nodes[number]["metadata"]["annotations"][OFFER];
        serde_json::from_str(offer.as_str().unwrap_or("{}")).unwrap()
    }

    fn offered_revision(&self, number: usize) -> String {
        self.offer(number).settings.unwrap().revision()
    }

    fn report(&mut self, number: usize, pool: Value) {
        let annotation = &mut self.nodes[number]["metadata"]["annotations"][REPORT];
        let text = annotation.as_str().unwrap_or(r#"{"version": "1"}"#);
        let mut report: Value = serde_json::from_str(text).unwrap();
        json_patch::merge(&mut report, &json!({"pool": pool}));
        *annotation = report.to_string().into();
    }

    fn succeed(&mut self, number: usize) -> Progress {
        let revision = self.offered_revision(number);
        let report = json!({"offered": revision, "applied": revision, "failure": null});
        self.report(number, report);
        self.settle()
    }

    fn fail(&mut self, number: usize, reason: &str) -> Progress {
        let revision = self.offered_revision(number);
        let failure = json!({"reason": reason, "message": "no\nway"});
        self.report(number, json!({"offered": revision, "failure": failure}));
        self.settle()
    }

    fn label(&self, number: usize, key: &str) -> &Value {
        &self.nodes[number]["metadata"]["labels"][key]
    }

    fn taints(&self, number: usize) -> Vec<&str> {
        let taints = self.nodes[number]["spec"]["taints"].as_array().unwrap();
        Vec::from_iter(taints.iter().map(|taint| taint["key"].as_str().unwrap()))
    }
}

fn taint(key: &str, effect: &str) -> Value {
    json!({"key": key, "effect": effect})
}

#[test]
fn only_what_the_controller_has_set_is_removed() {
    let taints = [taint("admins", "NoSchedule"), taint("pools", "NoSchedule")];
    let labels = json!({"admins": "a", "pools": "b", "changed": "c"});
    let mut world = World::new(1, json!({"labels": labels, "taints": taints}));
    world.nodes[0]["metadata"]["labels"] = json!({"admins": "a", "changed": "old", "other": "x"});
    world.nodes[0]["spec"]["taints"] = json!([taints[0]]);
    assert_eq!(world.settle().updated, 1);
    assert_eq!(world.label(0, "changed"), "c");
    assert_eq!(world.label(0, POOL), "gpu");

    world.spec = json!({});
    world.settle();

    let left = json!({"admins": "a", "other": "x", POOL: "gpu"});
    assert_eq!(world.nodes[0]["metadata"]["labels"], left);
    assert_eq!(world.taints(0), ["admins"]);
}

#[test]
fn the_taints_that_a_token_has_brought_are_the_pools_and_come_back_with_the_node() {
    let mut world = World::new(1, json!({"taints": [taint("gpu", "NoExecute")]}));
    world.role = Role::ByToken;
    world.nodes[0]["spec"]["taints"] = world.spec["taints"].clone();
    assert_eq!(world.settle().updated, 1);
    assert_eq!(world.offer(0).taints, ["gpu:NoExecute".parse().unwrap()]);

    world.spec = json!({});
    world.settle();

    assert!(world.taints(0).is_empty() && world.offer(0).taints.is_empty());
}

#[test]
fn what_costs_pods_goes_node_by_node_and_the_rest_at_once() {
    let mut world = World::new(2, json!({"labels": {"used": "", "unused": ""}}));
    world.settle();
    world.selected = "used";
    world.spec = json!({"taints": [taint("soft", "NoSchedule"), taint("hard", "NoExecute")]});

    assert_eq!(world.after(0).busy, ["n0"]);
    assert_eq!(world.taints(0), ["soft", "hard"]);
    assert_eq!(world.taints(1), ["soft"]);
    assert!(world.label(0, "used").is_null());
    assert!(world.label(1, "used") == "" && world.label(1, "unused").is_null());
    assert_eq!(world.after(14).busy, ["n0"]);
    assert_eq!(world.after(1).busy, ["n1"]);
    assert!(world.label(1, "used").is_null());
    assert_eq!(world.after(15).updated, 2);
}

#[test]
fn settings_go_to_as_many_as_may_be_unavailable() {
    let spec = json!({"kubelet": {"maxPods": 60}, "rollout": {"maxUnavailable": 2}});
    let mut world = World::new(5, spec);
    world.report(1, json!({"automatic": false}));
    world.nodes[2]["status"]["conditions"][0]["status"] = "False".into();

    assert_eq!(world.settle().busy, ["n0", "n3"]);
    assert!(world.offer(1).settings.is_some() && world.label(1, TURN).is_null());
    assert!(world.offer(4).settings.is_none());
    assert_eq!(world.succeed(3).busy, ["n0", "n4"]);
    world.succeed(0);

    let progress = world.succeed(4);
    assert_eq!(progress.updated, 3);
    assert_eq!(progress.manual, ["n1"]);
    assert_eq!(progress.not_ready, ["n2"]);
}

#[test]
fn a_failure_halts_the_pool_until_the_spec_changes() {
    for (reason, halted_as) in [("RolledBack", "RolledBack"), ("PodLoss", "NodeRefused")] {
        let mut world = World::new(4, json!({"kubelet": {"maxPods": 60}}));
        world.report(3, json!({"automatic": false}));
        world.settle();
        world.succeed(0);

        let halt = world.fail(1, reason).halt.unwrap();
        assert_eq!(halt.reason, halted_as);
        assert!(halt.message.starts_with("Node n1") && halt.message.ends_with("no?way"));
        world.spec["rollout"] = json!({"maxUnavailable": 4});
        assert_eq!(world.after(86_400).halt, Some(halt));
        assert!(world.offer(2).settings.is_none() && world.offer(3).settings.is_none());

        world.spec = json!({});
        let progress = world.settle();
        assert!(progress.halt.is_none() && progress.busy == ["n0"]);
        assert!(world.offer(1).settings.is_none());
        assert_eq!(world.succeed(0).updated, 4);
    }
}

#[test]
fn each_kind_of_silence_halts_the_pool_and_a_revert_goes_on_without_that_node() {
    type Silence = fn(&mut World) -> Progress;
    let silences: [(&str, Silence); 4] = [
        ("not answered", |world| {
            assert!(world.after(60).halt.is_none());
            world.after(1)
        }),
        ("not finished", |world| {
            world.report(1, json!({"offered": world.offered_revision(1)}));
            assert!(world.after(600).halt.is_none());
            world.after(1)
        }),
        ("no longer reports", |world| {
            world.nodes[1]["status"]["conditions"][0]["status"] = "Unknown".into();
            world.settle()
        }),
        ("stopped", |world| {
            world.nodes[1]["status"]["conditions"][1]["status"] = "Unknown".into();
            world.settle()
        }),
    ];
    for (words, silence) in silences {
        let mut world = World::new(3, json!({"kubelet": {"maxPods": 60}}));
        world.settle();
        world.succeed(0);

        let Progress { halt, busy, .. } = silence(&mut world);
        assert!(halt.unwrap().message.contains(words), "{words}");
        assert_eq!(busy, ["n1"], "{words}");

        world.spec = json!({});
        assert_eq!(world.settle().busy, ["n0"]);
    }
}

#[test]
fn evictions_prolong_a_turn_on_a_ready_node_up_to_the_limit() {
    for (ready, seconds, busy) in [
        ("True", 599, "n0"),
        ("True", 600, "n1"),
        ("False", 15, "n1"),
    ] {
        let mut world = World::new(2, json!({"taints": [taint("hard", "NoExecute")]}));
        world.nodes[0]["status"]["conditions"][0]["status"] = ready.into();
        world.is_evicting = true;
        assert_eq!(world.settle().waiting, 1);
        assert_eq!(world.after(seconds).busy, [busy], "{ready} {seconds}");
    }
}

#[test]
fn a_turn_for_settings_ends_when_the_node_is_done_and_ready_or_will_not_restart() {
    for (report, ready, busy) in [
        (json!({"unfinished": true}), "True", "n0"),
        (json!({}), "False", "n0"),
        (json!({"applied": "old", "automatic": false}), "True", "n1"),
    ] {
        let mut world = World::new(2, json!({"kubelet": {"maxPods": 60}}));
        world.settle();
        let revision = world.offered_revision(0);
        world.report(0, json!({"offered": revision, "applied": revision}));
        world.report(0, report.clone());
        world.nodes[0]["status"]["conditions"][0]["status"] = ready.into();
        assert_eq!(world.settle().busy, [busy], "{report}");
    }
}

#[test]
fn a_node_without_a_report_lacks_only_settings_that_its_pool_has() {
    for (kubelet, updated) in [(json!({}), 1), (json!({"maxPods": 60}), 0)] {
        let mut world = World::new(1, json!({"kubelet": kubelet}));
        world.nodes[0]["metadata"]["annotations"] = json!({});
        assert_eq!(world.settle().updated, updated);
    }
}

#[test]
fn a_pause_lets_a_turn_end_and_begins_none() {
    let mut world = World::new(2, json!({"kubelet": {"maxPods": 60}}));
    world.settle();
    world.spec["rollout"] = json!({"paused": true});
    world.spec["taints"] = json!([taint("hard", "NoExecute"), taint("soft", "NoSchedule")]);

    assert!(world.succeed(0).busy.is_empty());
    assert_eq!([world.taints(0), world.taints(1)], [["soft"], ["soft"]]);
}

#[test]
fn a_node_that_leaves_gives_everything_back_in_its_turn() {
    let mut world = World::new(1, json!({"labels": {"a": ""}, "kubelet": {"maxPods": 60}}));
    world.settle();
    world.succeed(0);
    world.role = Role::Leaving;

    assert_eq!(world.settle().nodes, 0);
    assert!(world.label(0, POOL).is_null() && world.label(0, LEAVING) == "gpu");
    assert_eq!(world.offer(0).settings, Some(PoolSettings::default()));

    world.succeed(0);
    assert_eq!(world.nodes[0]["metadata"]["labels"], json!({}));
    assert_eq!(world.nodes[0]["metadata"]["annotations"][OFFER], "{}");
}

#[test]
fn a_silent_node_that_is_leaving_holds_nobody_up() {
    let mut world = World::new(2, json!({"kubelet": {"maxPods": 60}}));
    world.settle();
    world.succeed(0);
    world.succeed(1);
    world.role = Role::Leaving;
    world.nodes[0]["status"]["conditions"][1]["status"] = "Unknown".into();

    let progress = world.settle();

    assert!(progress.halt.is_none() && progress.busy == ["n1"] && progress.not_ready == ["n0"]);
}

#[test]
fn a_node_in_mid_restart_keeps_its_place_through_an_edit_and_a_pause() {
    let mut world = World::new(2, json!({"kubelet": {"maxPods": 60}}));
    world.settle();
    world.succeed(0);
    let revision = world.offered_revision(1);
    world.report(1, json!({"offered": revision}));

    for paused in [true, false] {
        world.spec = json!({"kubelet": {"maxPods": 70}, "rollout": {"paused": paused}});
        assert_eq!(world.after(100).busy, ["n1"]);
        assert!(world.offer(1).settings.is_none());
    }

    world.report(1, json!({"offered": null, "applied": revision}));
    assert_eq!(world.settle().busy, ["n0"]);
}

#[test]
fn a_failed_node_halts_its_pool_also_while_another_claims_it() {
    let mut world = World::new(1, json!({"kubelet": {"maxPods": 60}}));
    world.settle();
    world.fail(0, "RolledBack");
    world.role = Role::Contested;

    world.spec["labels"] = json!({"new": ""});

    assert!(world.settle().halt.is_some() && world.label(0, "new").is_null());
}

#[test]
fn a_taint_stays_until_the_no_execute_one_that_replaces_it_has_come() {
    let mut world = World::new(2, json!({"taints": [taint("old", "NoSchedule")]}));
    world.settle();
    world.spec = json!({"taints": [taint("new", "NoExecute")]});

    world.settle();

    assert_eq!([world.taints(0), world.taints(1)], [["new"], ["old"]]);
}

#[test]
fn a_spec_that_the_api_server_let_through_is_checked_again() {
    assert!(Pool::of(&pool("gpu", json!({})), NodeConfigView::Unknown).is_err());
    for spec in [
        json!({"kubelet": {"staticPodPath": "/tmp"}}),
        json!({"labels": {member::record_of_label("admins"): ""}}),
        json!({"subnets": ["192.0.2.0/33"]}),
        json!({"taints": [taint("a b", "NoSchedule")]}),
    ] {
        let checked = Pool::of(&pool("gpu", spec.clone()), NodeConfigView::Absent);
        assert!(checked.is_err(), "{spec}");
    }
}

#[test]
fn the_clusters_latency_profile_is_rolled_out_in_turns() {
    let view = NodeConfigView::Object(crate::model::profile::NodeConfig {
        uid: "u".into(),
        generation: 1,
        profile: "Medium".parse().ok(),
    });
    let pool = Pool::of(&pool("gpu", json!({})), view).unwrap();
    let mut world = World::new(2, json!({}));
    world.settle();
    let member = |node| Member::new(&pool, Arc::new(parse(node)), Role::Listed);
    let members = Vec::from_iter(world.nodes.into_iter().map(member));
    let rollout::Plan { patches, progress } = rollout::plan(&pool, &members, world.now);
    assert!(patches[0].1.to_string().contains("MediumUpdate"));
    assert_eq!((progress.nodes, progress.waiting), (2, 1));
}

#[test]
fn a_turn_for_marks_knows_its_start_and_takes_no_later_costly_change() {
    let mut world = World::new(1, json!({"taints": [taint("a", "NoExecute")]}));
    world.settle();
    let pool = Pool::of(&pool("gpu", json!({})), NodeConfigView::Absent).unwrap();
    let member = Member::new(&pool, Arc::new(parse(world.nodes[0].clone())), world.role);
    assert_eq!(member.marks_turn(), Some(world.now));
    world.spec = json!({"taints": [taint("a", "NoExecute"), taint("b", "NoExecute")]});
    world.after(1);
    assert_eq!(world.taints(0), ["a"]);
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
fn a_node_is_leaving_while_it_has_a_turn_or_the_pools_settings() {
    let mut world = World::new(2, json!({"labels": {"used": ""}}));
    world.settle();
    world.nodes[1]["metadata"]["labels"] = json!({POOL: "gpu"});
    world.report(1, json!({"automatic": false, "applied": "old"}));
    (world.role, world.selected) = (Role::Leaving, "used");
    assert_eq!(world.settle().busy, ["n0"]);
    assert_eq!([0, 1].map(|node| world.label(node, LEAVING)), ["gpu"; 2]);
}
