//! When a member has the taint `nodereg.io/starting`.

use super::*;
use crate::api::SHUTDOWN;
use crate::api::member::{BOOT, starting};
use crate::controller::census::Census;
use crate::controller::fleet::Fleet;

const STARTING: [&str; 1] = ["nodereg.io/starting"];
const OPEN: [&str; 0] = [];

fn gated(count: usize, role: Role) -> World {
    let mut world = World::new(count, json!({"startup": {"daemonSets": ["db/o"]}}));
    world.role = role;
    for number in 0..count {
        boot(&mut world, number, "first");
    }
    world
}

fn boot(world: &mut World, number: usize, id: &str) {
    world.nodes[number]["status"]["nodeInfo"]["bootID"] = id.into();
}

/// Replaces the DaemonSet's pod with one whose container started at this second.
fn run_driver(world: &mut World, number: usize, ready: &str, second: i64) {
    world.pods[number].clear();
    world.run_pod(
        number,
        "DaemonSet",
        json!({"volumes": [{"hostPath": {"path": "/var/lib/kubelet/plugins_registry/"}}]}),
    );
    let container =
        json!({"state": {"running": {"startedAt": Timestamp::from_second(second).unwrap()}}});
    world.pods[number][0]["status"] = json!({"conditions": [{"type": "Ready", "status": ready}], "containerStatuses": [container]});
}

fn open(count: usize) -> World {
    let mut world = gated(count, Role::ByToken);
    (0..count).for_each(|number| run_driver(&mut world, number, "True", 10));
    assert_eq!(world.settle().taints(0), OPEN);
    world
}

#[test]
fn a_new_member_waits_for_its_daemon_sets_and_drivers_and_the_pool_says_why() {
    let mut world = gated(1, Role::ByToken);
    world.spec["startup"]["csiDrivers"] = json!(["disks"]);
    world.spec["startup"]["taints"] = json!([taint("theirs", "NoSchedule")]);
    let all = json!([{"operator": "Exists"}]);
    for (template, words) in [
        (None, "db/o does not exist"),
        (
            Some(json!({})),
            "does not tolerate nodereg.io/starting:NoSchedule",
        ),
        (
            Some(json!({"tolerations": all, "nodeSelector": {"a": "b"}})),
            "does not select",
        ),
        (Some(json!({"tolerations": all})), "has no pod here yet"),
    ] {
        world.templates.insert(
            "db/o".into(),
            template.map(|spec| parse(json!({"spec": spec}))),
        );
        assert!(
            world.settle().message().contains(words),
            "{}",
            world.message()
        );
        assert!(world.reason() == "WaitingForStartup" && world.taints(0) == STARTING);
    }
    run_driver(&mut world, 0, "True", 10);
    assert_eq!(
        world.settle().offer(0).awaited.unwrap(),
        "CSI driver disks is not registered"
    );

    world.drivers.push("disks".into());
    assert!(world.settle().taints(0) == OPEN && world.reason() == "Updated");
    assert_eq!(
        world.offer(0).taints.len(),
        2,
        "it would register with both again"
    );
}

#[test]
fn a_running_node_is_tainted_neither_by_a_new_startup_nor_by_its_kubelet_or_a_pod_restarting() {
    let mut world = gated(1, Role::ByToken);
    let startup = world.spec["startup"].take();
    world.settle().spec["startup"] = startup;
    assert_eq!(
        world
            .settle()
            .set_ready(0, "False")
            .settle()
            .stop_daemon(0)
            .settle()
            .taints(0),
        OPEN
    );
    assert_eq!(gated(1, Role::Listed).settle().taints(0), OPEN);
}

#[test]
fn a_node_that_goes_away_is_closed_until_this_boot_has_shown_its_pods() {
    type Leave = fn(&mut World);
    let ways: [Leave; 3] = [
        |world| _ = world.set_ready(0, "Unknown"),
        |world| world.nodes[0]["metadata"]["annotations"][SHUTDOWN] = "first".into(),
        |world| boot(world, 0, "second"),
    ];
    for leave in ways {
        let mut world = open(1);
        leave(&mut world);
        assert_eq!(world.settle().taints(0), STARTING);

        boot(world.set_ready(0, "True"), 0, "second");
        assert_eq!(world.settle().taints(0), STARTING);
        world.say(
            0,
            json!({"bootID": "second", "bootTime": Timestamp::from_second(20).unwrap()}),
        );
        assert_eq!(
            world.settle().taints(0),
            STARTING,
            "the pod's status is the last boot's"
        );
        run_driver(&mut world, 0, "True", 21);
        assert_eq!(world.settle().taints(0), OPEN);
    }
}

#[test]
fn after_a_reboot_a_driver_counts_with_its_pod_and_a_node_without_a_report_opens_late() {
    let mut world = open(1);
    (world.spec["startup"], world.drivers) =
        (json!({"csiDrivers": ["disks"]}), vec!["disks".into()]);
    boot(&mut world, 0, "second");
    assert_eq!(world.settle().after(119).taints(0), STARTING);
    run_driver(&mut world, 0, "False", 21);
    assert_eq!(world.after(1).taints(0), STARTING);
    run_driver(&mut world, 0, "True", 21);
    assert_eq!(world.settle().taints(0), OPEN);
}

#[test]
fn a_turn_ends_only_once_the_daemon_sets_are_ready_again() {
    let mut world = open(2);
    world.spec["kubelet"] = json!({"maxPods": 60});
    run_driver(world.settle().begin(0), 0, "False", 10);
    assert_eq!(world.succeed(0).after(60).turns(), [0]);
    assert!(world.message().contains("db/o is not Ready") && world.taints(0) == OPEN);
    run_driver(&mut world, 0, "True", 10);
    assert_eq!(world.settle().turns(), [1]);
}

#[test]
fn removing_the_startup_the_member_or_the_pool_frees_a_node() {
    let closed = || {
        let mut world = gated(1, Role::ByToken);
        assert_eq!(world.settle().taints(0), STARTING);
        world
    };
    let (mut without, mut leaving, mut orphan) = (closed(), closed(), closed());
    without.spec["startup"] = Value::Null;
    leaving.role = Role::Leaving;
    let patch = crate::controller::rollout::let_go(&parse(orphan.nodes[0].clone())).unwrap();
    json_patch::merge(&mut orphan.nodes[0], &patch);
    for world in [without.settle(), leaving.settle(), &mut orphan] {
        assert!(world.taints(0) == OPEN && world.label(0, BOOT).is_null());
    }

    // Its pool went before it had registered.
    let fleet = Fleet::default();
    fleet.nodes.put(parse(
        json!({"metadata": {"name": "late"}, "spec": {"taints": [starting().to_api()]}}),
    ));
    let due = fleet.take_due().pop_first().unwrap();
    assert_eq!(Census::of(&fleet, &due, None).orphans[0].name(), "late");
}

#[test]
fn a_taint_that_costs_the_driver_halts_the_pool_at_the_first_node() {
    let mut world = open(2);
    world.spec["taints"] = json!([taint("hard", "NoExecute")]);
    world.spec["rollout"] = json!({"soak": "30s"});
    world.settle().pods[0].clear();
    assert_eq!(world.after(60).turns(), [0]);
    assert!(world.after(600).reason() == "NodeSilent" && world.taints(1) == OPEN);
}

#[test]
fn a_node_that_registers_again_does_not_count_the_pods_from_before() {
    let mut world = gated(1, Role::ByToken);
    let now = Timestamp::from_second(1_800_000_000).unwrap();
    run_driver(&mut world, 0, "True", 10);
    world.nodes[0]["metadata"]["creationTimestamp"] = json!(now);
    world.pods[0][0]["metadata"]["creationTimestamp"] = json!(Timestamp::UNIX_EPOCH);
    assert_eq!(world.settle().taints(0), STARTING);
    world.pods[0][0]["metadata"]["creationTimestamp"] = json!(now);
    assert_eq!(world.settle().taints(0), OPEN);
}
