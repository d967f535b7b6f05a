//! The power fails during a join, a change, a rollback and an upgrade. No file may be torn, the kubelet must
//! start, and the next run must finish.

use crate::support::{FATAL, Guest, STATE, TAINTED, Workload, eventually, join_config};
use crate::upgrades::UPGRADE;

const CUTS_OF_EACH: usize = 10;
const DIRECTORIES: &str = "/etc/kubernetes /etc/nodereg /var/lib/kubelet /var/lib/nodereg";
/// ext4 otherwise forgives a program that renames a file without syncing it, where XFS does not.
const UNFORGIVING: &str = "rootflags=noauto_da_alloc,commit=1";

/// An instant of a command: this many seconds after it has begun or ended its nth write.
#[derive(Clone, Copy, Debug)]
struct Instant {
    nth: usize,
    delay: f64,
}

/// They are spread over all the writes. Most fall at once, and the rest into what follows a write.
fn instants(seed: u64, steps: usize) -> impl Iterator<Item = Instant> {
    let seed =
        seed + std::env::var("NODEREG_SEED").map_or(0, |seed| seed.parse::<u64>().unwrap() << 8);
    let mut random = fastrand::Rng::with_seed(seed);
    (0..CUTS_OF_EACH).map(move |cut| Instant {
        nth: 1 + (cut * steps + random.usize(..steps)) / CUTS_OF_EACH,
        delay: if cut % 3 == 2 {
            8.0 * random.f64()
        } else {
            0.0
        },
    })
}

/// A guest that copies the files at each boot, before the guard or the daemon can mend them.
fn guest() -> Guest {
    let guest = Guest::unpowered();
    guest.boot(UNFORGIVING);
    guest.install_deb("1.0.0");
    guest.configure(join_config(TAINTED));
    guest.write(
        "/etc/systemd/system/copy-files.service",
        format!(
            "[Unit]\nBefore=kubelet.service nodereg.service\n[Install]\nWantedBy=multi-user.target\n\
             [Service]\nType=oneshot\nExecStart=sh -c 'mkdir /run/at-boot; cp -a --parents {DIRECTORIES} /run/at-boot'\n"
        ),
    );
    guest.write("/usr/local/bin/show-writes", include_str!("show-writes.sh"));
    guest.sh(
        "chmod +x /usr/local/bin/show-writes; systemctl enable copy-files
        mkdir -p /etc/kubernetes/pki /var/lib/kubelet/pki /var/lib/nodereg; sync",
    );
    guest
}

/// Runs `command` to its end, and counts the instants at which it begins or ends a write.
fn count_steps(guest: &Guest, command: &str) -> usize {
    let steps = guest
        .run(&format!("show-writes {command}"))
        .stdout
        .lines()
        .count();
    assert!(steps >= 6, "only {steps} steps were seen");
    steps
}

fn cut_and_boot(guest: &Guest, instant: Instant, command: &str) {
    eprintln!("cutting the power at {instant:?}");
    let Instant { nth, delay } = instant;
    // The hypervisor counts, because the way here and back would take longer than a write.
    guest.sh("sync");
    let cut = guest.hypervisor.run(&format!(
        "{{ in-guest show-writes {command} </dev/null || true; }} |
            {{ for ((seen = 0; seen < {nth}; seen++)); do read -r _ || break; done; sleep {delay}; power cut; echo $seen; }}"
    ));
    assert_eq!(
        cut.stdout.trim(),
        nth.to_string(),
        "the command ended too soon: {}",
        cut.stderr
    );
    guest.boot(UNFORGIVING);
}

#[track_caller]
fn assert_whole_files(guest: &Guest) {
    assert_eq!(guest.torn_files("/run/at-boot"), [""; 0]);
}

#[track_caller]
fn assert_converged(guest: &Guest, max_pods: usize) {
    assert_eq!(guest.configz()["maxPods"], max_pods);
    // After a slow boot the cluster still has to lift its taint of an unreachable Node.
    eventually("the Node has only its own taint", || {
        guest.taints() == ["a=:NoSchedule"]
    });
    let status = guest.status();
    assert!(
        status["pending"].is_null() && status["drift"][0].is_null(),
        "{status}"
    );
    assert!(guest.read_yaml(STATE)["journal"].is_null());
}

#[test]
#[ignore = "needs Docker"]
fn during_a_join() {
    let guest = guest();
    let join = format!("nodereg join {}", guest.cluster.token);
    let forget = || {
        guest.wipe();
        guest.sh("mkdir /etc/kubernetes/pki /var/lib/kubelet/pki");
    };
    // A daemon that has seen the join writes too, and its steps would come and go from the count.
    guest.sh("systemctl disable --now nodereg");
    let steps = count_steps(&guest, &join);
    for instant in instants(1, steps) {
        forget();
        cut_and_boot(&guest, instant, &join);
        assert_whole_files(&guest);
        guest.join("").succeeds();
        assert_converged(&guest, 110);
    }
}

#[test]
#[ignore = "needs Docker"]
fn during_a_change() {
    let guest = guest();
    guest.join("").succeeds();
    let change = |max_pods: usize| {
        guest.sh("systemctl stop nodereg");
        guest.set(&format!(
            "kubelet: {{maxPods: {max_pods}}}\nlabels: {{round: r{max_pods}}}"
        ));
    };
    change(50);
    let steps = count_steps(&guest, "nodereg apply");
    for (max_pods, instant) in (51..).zip(instants(2, steps)) {
        change(max_pods);
        cut_and_boot(&guest, instant, "nodereg apply");
        assert_whole_files(&guest);
        guest.wait_healthy();
        guest.run("nodereg apply").succeeds();
        assert_converged(&guest, max_pods);
    }
}

#[test]
#[ignore = "needs Docker"]
fn during_a_rollback() {
    let guest = guest();
    guest.join("").succeeds();
    let change = || {
        guest.sh("systemctl stop nodereg");
        guest.set(FATAL);
    };
    change();
    let steps = count_steps(&guest, "nodereg apply");
    // The journal and config.yaml take four steps. From then on the kubelet's file is fatal.
    for instant in instants(3, steps - 3) {
        change();
        cut_and_boot(
            &guest,
            Instant {
                nth: instant.nth + 3,
                ..instant
            },
            "nodereg apply",
        );
        assert_whole_files(&guest);
        assert_ne!(guest.configz()["imageServiceEndpoint"], "none.sock");
        guest.set("");
        guest.run("nodereg apply").succeeds();
        assert_converged(&guest, 110);
    }
}

/// This shows that the tests above can fail.
#[test]
#[ignore = "needs Docker"]
fn without_its_fsyncs_a_change_leaves_torn_files() {
    let guest = guest();
    guest.join("").succeeds();
    guest.sh("systemctl stop nodereg");
    guest.set("kubelet: {maxPods: 50}");

    cut_and_boot(
        &guest,
        Instant { nth: 4, delay: 4.0 },
        "eatmydata nodereg apply",
    );

    let torn = guest.torn_files("/run/at-boot");
    assert!(torn.contains(&STATE), "{torn:?}");
}

#[test]
#[ignore = "needs Docker"]
fn during_an_upgrade() {
    let guest = guest();
    let workload = Workload::new(&guest.cluster);
    guest.configure(workload.configuration());
    guest.swap_kubelet("1.33.4");
    guest.join("--wait-ready").succeeds();
    workload.run("Deployment", 1, 0);
    guest.swap_kubelet("1.34.3");
    guest.sh("systemctl stop nodereg");
    let steps = count_steps(&guest, UPGRADE);
    assert!(guest.running_version() == "1.34.3" && !guest.is_cordoned());

    // The last instants would fall after the command's end.
    for instant in instants(4, steps - 2).skip(3).step_by(4) {
        let old = guest.running_version();
        guest.swap_kubelet(if old == "1.33.4" { "1.34.3" } else { "1.33.4" });
        guest.sh("systemctl stop nodereg");
        // Under emulation, the first run of a binary may take longer than nodereg waits for it.
        eventually("the upgrade is possible", || {
            guest.run(&format!("{UPGRADE} --dry-run")).code == Some(0)
        });
        cut_and_boot(&guest, instant, UPGRADE);
        assert_whole_files(&guest);
        let at_boot = guest.read_yaml(&format!("/run/at-boot{STATE}"));
        guest.wait_healthy();
        assert!(at_boot["journal"]["wayBack"].is_null() || guest.running_version() == old);
        eventually("the Node is open and Ready", || {
            !guest.is_cordoned() && guest.is_ready()
        });
        guest.run(UPGRADE).succeeds();
        assert!(guest.running_version() != old && !guest.is_cordoned());
    }
    workload.wait_ready("deployment");
}
