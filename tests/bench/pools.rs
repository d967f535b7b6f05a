//! The controller on a large cluster, and what a pool costs a member.

use std::time::{Duration, Instant};

use serde_json::json;

use crate::support::{Cluster, METRICS, eventually};
use crate::{idle, nodes, numbers, rollouts, seconds, summarise};

const POOL_SIZE: usize = 1000;
const ROUNDS: usize = 5;
const IDLE: Duration = Duration::from_secs(30);

pub fn run(cluster: &Cluster) {
    let control_plane = &cluster.control_plane;
    control_plane.write(
        "/etc/systemd/system/nodereg-controller.service.d/log.conf",
        "[Service]\nExecStart=\nExecStart=/usr/bin/nodereg controller -v --kubeconfig ${CREDENTIALS_DIRECTORY}/kubeconfig\n",
    );
    cluster.run_controller_unit();
    control_plane.sh("systemctl restart nodereg-controller");
    let member = idle::host(cluster);
    member.set(METRICS);
    let asker = cluster.bare_node("asker", &["192.0.2.1"]);
    nodes::populate(cluster);
    let mut names = Vec::from_iter((1..POOL_SIZE).map(|number| format!("worker-{number:04}")));
    names.push(member.name.clone());
    let large = cluster.pool("large", json!({"nodeNames": names}));
    let small = cluster.pool("small", json!({"nodeNames": ["asker"], "subnets": ["192.0.2.0/24"], "servingCertificates": "Approve"}));
    rollouts::speak_for_the_copies(&member);
    large.wait_updated();
    // A new leader lists all 5,000 at once, which is when it needs the most memory.
    control_plane.sh("systemctl restart nodereg-controller");

    let relabel = |pool: &crate::support::Pool, round: usize| {
        seconds(|| {
            pool.edit(json!({"labels": {"round": format!("r{round}")}}));
            pool.wait_updated();
        })
    };
    relabel(&small, 0);
    summarise(
        "a pool of 1,000 relabelled",
        "s",
        (1..=ROUNDS).map(|round| relabel(&large, round)).collect(),
    );
    summarise(
        "a pool of one relabelled",
        "s",
        (1..=ROUNDS).map(|round| relabel(&small, round)).collect(),
    );
    let approve = |_| {
        seconds(|| {
            let request = format!(
                "csr {}",
                asker.request_serving_certificate("DNS:asker,IP:192.0.2.1")
            );
            eventually("it is approved", || {
                cluster.get(&request)["status"]["conditions"][0].is_object()
            });
        })
    };
    summarise(
        "a serving certificate requested and approved",
        "s",
        (0..ROUNDS).map(approve).collect(),
    );

    rollouts::run(&member, &large, &names[..POOL_SIZE - 1]);

    // The Lease is renewed with PUT, and nothing else is.
    let controller = || {
        numbers(&control_plane.sh(r"awk '/^Vm(HWM|RSS)/ { print $2 / 1024 }' /proc/$(systemctl show --value --property MainPID nodereg-controller)/status
            journalctl -u nodereg-controller -o cat | grep -cE '^(POST|PATCH|DELETE) '"))
    };
    let before = controller();
    std::thread::sleep(IDLE);
    let after = controller();
    println!(
        "controller: {:.0} MiB at the peak, {:.0} MiB now; {} writes in {IDLE:?} of idling, besides its Lease",
        after[0],
        after[1],
        after[2] - before[2]
    );

    // Other members come and go for as long as the member is measured.
    let (start, before, passes) = (
        Instant::now(),
        idle::counters(&member),
        member.metric("passes_total").unwrap(),
    );
    while start.elapsed() < idle::WINDOW {
        for members in [&names[10..], &names[..]] {
            large.edit(json!({"nodeNames": members}));
            large.wait_updated();
            std::thread::sleep(IDLE / 3);
        }
    }
    let (after, minutes) = (
        idle::counters(&member),
        start.elapsed().as_secs_f64() / 60.0,
    );
    println!(
        "a member, while others came and went for {minutes:.1} minutes: {:.1} MiB, {} passes, {:.2} requests a minute",
        after[0],
        member.metric("passes_total").unwrap() - passes,
        (after[3] - before[3]) / minutes,
    );

    rollouts::crowd(cluster, &large);
    println!(
        "controller, so crowded: {:.0} MiB at the peak",
        controller()[0]
    );
}
