//! SIGKILL at each write, at each logged step and at random. No file may be torn, and the next run must finish.

use super::{assert_converged, tainted_host};
use crate::support::{Cluster, FATAL, FATAL_SETTING, Host, KUBELET_CONFIG, STATE, eventually};

const RANDOM_KILLS: usize = 50;

/// `step` is `write` or `line`. Returns false if the command ended before its nth.
fn kill_at(host: &Host, step: &str, nth: usize, command: &str) -> bool {
    host.write("/root/kill-at-step.pl", include_str!("kill-at-step.pl"));
    host.sh(&format!(
        "perl /root/kill-at-step.pl {step} {nth} {command} -v"
    )) == "killed"
}

/// Seconds within `span`, mostly early: the writes come first, and the rest is spent waiting for the kubelet.
fn instants(span: f64, skew: i32) -> impl Iterator<Item = f64> {
    let mut random = fastrand::Rng::with_seed(6);
    (0..RANDOM_KILLS).map(move |_| 0.01 + span * random.f64().powi(skew))
}

fn kill_after(host: &Host, seconds: f64, command: &str) -> bool {
    host.run(&format!(
        "timeout --foreground --signal KILL {seconds:.3} {command}"
    ))
    .code
        == Some(137)
}

#[track_caller]
fn assert_whole_files(host: &Host) {
    assert_eq!(host.torn_files(""), [""; 0]);
}

#[track_caller]
fn assert_next_join_finishes(host: &Host) {
    assert_whole_files(host);
    host.assert_no_trace_of(&host.cluster.token);
    host.join("").succeeds();
    assert_converged(host);
    host.wipe();
}

/// A change of both files, so that a kill can fall between them.
fn change(host: &Host, round: usize) {
    host.set(&format!(
        "kubelet: {{maxPods: {}}}\nlabels: {{round: r{round}}}",
        60 + round
    ));
}

#[track_caller]
fn assert_next_apply_finishes(host: &Host, round: usize) {
    assert_whole_files(host);
    host.run("nodereg apply").succeeds();
    assert_eq!(host.configz()["maxPods"], 60 + round);
    assert_eq!(
        host.node()["metadata"]["labels"]["round"],
        format!("r{round}")
    );
    assert_converged(host);
}

#[test]
#[ignore = "needs Docker"]
fn a_join_killed_at_any_write_or_step_is_finished_by_the_next() {
    let host = tainted_host();
    let join = format!("nodereg join {}", host.cluster.token);
    for (step, at_least) in [("write", 20), ("line", 15)] {
        let kills = (1..).take_while(|nth| kill_at(&host, step, *nth, &join));
        let count = kills.inspect(|_| assert_next_join_finishes(&host)).count();
        assert!(count >= at_least, "only {count} of {step} were seen");
        host.wipe();
    }
}

#[test]
#[ignore = "needs Docker"]
fn a_join_killed_at_a_random_instant_is_finished_by_the_next() {
    let host = tainted_host();
    let span = host.join("").succeeds().elapsed.as_secs_f64();
    host.wipe();
    let mut kills = 0;
    for instant in instants(span, 2) {
        kills += usize::from(kill_after(
            &host,
            instant,
            &format!("nodereg join {}", host.cluster.token),
        ));
        assert_next_join_finishes(&host);
    }
    assert!(kills * 2 >= RANDOM_KILLS, "only {kills} kills came in time");
}

#[test]
#[ignore = "needs Docker"]
fn an_apply_killed_at_any_write_or_step_is_finished_by_the_next() {
    let host = tainted_host();
    host.join("").succeeds();
    let mut round = 0;
    for step in ["write", "line"] {
        for nth in 1.. {
            round += 1;
            change(&host, round);
            if !kill_at(&host, step, nth, "nodereg apply") {
                assert!(nth > 8, "only {nth} of {step} were seen");
                break;
            }
            assert_next_apply_finishes(&host, round);
        }
    }
}

#[test]
#[ignore = "needs Docker"]
fn an_apply_killed_at_a_random_instant_is_finished_by_the_next() {
    let host = tainted_host();
    host.join("").succeeds();
    change(&host, 0);
    let span = host.run("nodereg apply").succeeds().elapsed.as_secs_f64();
    let mut kills = 0;
    for (round, instant) in (1..).zip(instants(span, 4)) {
        change(&host, round);
        kills += usize::from(kill_after(&host, instant, "nodereg apply"));
        assert_next_apply_finishes(&host, round);
    }
    assert!(kills * 2 >= RANDOM_KILLS, "only {kills} kills came in time");
}

#[test]
#[ignore = "needs Docker"]
fn the_guard_undoes_a_fatal_change_that_nobody_lives_to_roll_back() {
    let host = Cluster::shared().managed_host("");
    host.sh("systemctl stop nodereg");
    host.set(FATAL);
    host.sh(&format!(
        "nodereg apply & until grep -q '{FATAL_SETTING}' {KUBELET_CONFIG}; do :; done; kill -9 $!"
    ));

    host.restart_kubelet();

    assert_ne!(host.configz()["imageServiceEndpoint"], "none.sock");
    eventually("the journal is closed", || {
        host.read_yaml(STATE)["journal"].is_null()
    });
}
