//! What a rollout and a busy cluster cost the controller. The benchmark writes the members' reports itself.

use serde_json::{Map, Value, json};

use crate::support::{Cluster, Host, Pool, eventually};
use crate::{numbers, seconds, summarise};

const CHANGES: usize = 200;
const TURNS: usize = 7;
const OTHER_POOLS: usize = 198;
const TURN: &str = "node-restriction.kubernetes.io/nodereg-turn";

/// Sends the same merge patch to each of these Nodes, over one connection.
fn patch(cluster: &Cluster, nodes: &[String], patch: &Value, at_once: usize) {
    let control_plane = &cluster.control_plane;
    let url = |node| format!("url=http://127.0.0.1:8001/api/v1/nodes/{node}\noutput=/dev/null\n");
    control_plane.write("/root/urls", String::from_iter(nodes.iter().map(url)));
    control_plane.write("/root/patch", patch.to_string());
    control_plane.sh(&format!(
        "curl -sSf --parallel --parallel-max {at_once} -X PATCH -H content-type:application/merge-patch+json -d @/root/patch -K /root/urls"
    ));
}

/// Milliseconds of the controller's CPU for each change to a Node in no pool.
fn cost_of_an_outsider(cluster: &Cluster, round: usize) -> f64 {
    let spent = || {
        let usage = cluster.control_plane.sh(
            "cat /proc/$(systemctl show --value --property MainPID nodereg-controller)/schedstat",
        );
        numbers(&usage)[0] / 1e6
    };
    let outsiders = Vec::from_iter((0..CHANGES).map(|number| format!("worker-{}", 4000 + number)));
    let before = spent();
    patch(
        cluster,
        &outsiders,
        &json!({"metadata": {"labels": {"round": format!("r{round}")}}}),
        1,
    );
    (spent() - before) / CHANGES as f64
}

fn report(pool: Value) -> Value {
    let report = json!({"version": "0", "pool": pool}).to_string();
    json!({"metadata": {"annotations": {"nodereg.io/report": report}}})
}

/// The member's part of its report.
fn answer_of(real: &Host) -> Value {
    let node = real.node();
    let text = node["metadata"]["annotations"]["nodereg.io/report"].as_str();
    serde_json::from_str::<Value>(text.unwrap()).unwrap()["pool"].take()
}

/// Gives the Nodes that are to be in a pool the report of the one real member.
pub fn speak_for_the_copies(real: &Host) {
    real.cluster.control_plane.sh(
        "systemd-run --unit proxy kubectl --kubeconfig /etc/kubernetes/admin.conf proxy
        until curl -s 127.0.0.1:8001/version; do sleep 0.1; done",
    );
    eventually("the real member has reported", || {
        answer_of(real).is_object()
    });
    let copies = Vec::from_iter((1..2000).map(|number| format!("worker-{number:04}")));
    patch(&real.cluster, &copies, &report(answer_of(real)), 16);
}

/// `members` are those of `pool` that have no kubelet.
pub fn run(real: &Host, pool: &Pool, members: &[String]) {
    let (cluster, control_plane) = (&real.cluster, &real.cluster.control_plane);
    // The one real member gives the verdict, and the others copy it.
    let (before, mut verdict) = (answer_of(real), Value::Null);
    let time = seconds(|| {
        pool.edit(json!({"kubelet": {"maxPods": 60}, "rollout": {"strategy": "Restart", "soak": "0", "paused": true}}));
        eventually("the last member has the offer", || {
            cluster
                .get(&format!("node {}", members[members.len() - 1]))
                .to_string()
                .contains("maxPods")
        });
        eventually("the real member has judged", || {
            verdict = answer_of(real);
            verdict["verdict"].is_object()
        });
        patch(cluster, members, &report(verdict.clone()), 16);
        pool.wait("Progressing", "Paused");
    });
    println!("{} verdicts gathered in {time:.1} s", members.len() + 1);

    pool.edit(json!({"rollout": {"paused": false}}));
    let mut done = verdict;
    (done["applied"], done["restarted"]) = (done["offered"].clone(), true.into());
    control_plane.write("/root/patch", report(done).to_string());
    let hand_over = |pair: &[String]| {
        let has_turn = |node| {
            format!("curl -s 127.0.0.1:8001/api/v1/nodes/{node} | grep -c {TURN} >/dev/null")
        };
        eventually("a member has its turn", || {
            control_plane.run(&has_turn(&pair[0])).code == Some(0)
        });
        let times = numbers(&control_plane.sh(&format!(
            "echo $EPOCHREALTIME
            curl -sSf -o /dev/null -X PATCH -H content-type:application/merge-patch+json -d @/root/patch 127.0.0.1:8001/api/v1/nodes/{}
            until {}; do sleep 0.02; done; echo $EPOCHREALTIME",
            pair[0],
            has_turn(&pair[1])
        )));
        times[1] - times[0]
    };
    summarise(
        "from a free place to the next turn",
        "s",
        members.windows(2).take(TURNS).map(hand_over).collect(),
    );

    pool.edit(json!({"kubelet": null, "rollout": {"paused": true}}));
    patch(cluster, members, &report(before), 16);
    pool.edit(json!({"rollout": {"paused": false}}));
    pool.wait_updated();
}

/// It leaves `pool` with 64 labels, and the cluster with 200 pools.
pub fn crowd(cluster: &Cluster, pool: &Pool) {
    let labels = Map::from_iter((1..64).map(|number| (format!("label-{number}"), json!("value"))));
    pool.edit(json!({"labels": labels}));
    pool.wait_updated();
    let costs = |first| {
        (first..first + 3)
            .map(|round| cost_of_an_outsider(cluster, round))
            .collect()
    };
    summarise(
        "a change to a Node in no pool, with 2 pools",
        "ms",
        costs(0),
    );
    let other = |number: usize| {
        let names = Vec::from_iter((0..5).map(|it| format!("worker-{}", 1000 + number * 5 + it)));
        json!({"apiVersion": "nodereg.io/v1alpha1", "kind": "NodePool", "metadata": {"name": format!("other-{number}")}, "spec": {"nodeNames": names}})
    };
    cluster.apply(&json!({"apiVersion": "v1", "kind": "List", "items": Value::from_iter((0..OTHER_POOLS).map(other))}));
    eventually("all pools are updated", || {
        cluster.kubectl("get nrpool").matches("Updated").count() == OTHER_POOLS + 2
    });
    summarise("the same with 200 pools", "ms", costs(3));
}
