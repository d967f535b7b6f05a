//! The README's samples, against what a real node prints.

use crate::support::{Cluster, Host, eventually};

const README: &str = include_str!("../../README.md");

/// The words of each line, without the times in front of them.
fn lines(text: &str) -> Vec<Vec<&str>> {
    let untimed = |line| match str::split_once(line, "s] ") {
        Some((time, rest)) if time.trim_start_matches(['[', ' ']).parse::<f64>().is_ok() => rest,
        _ => line,
    };
    text.lines()
        .map(|line| untimed(line).split_whitespace().collect())
        .collect()
}

/// What the README's sample at this position should be instead, if it is not what was `printed`.
fn correction(position: usize, host: &Host, printed: &str) -> Option<String> {
    let block = README
        .split("```console\n")
        .nth(position + 1)
        .expect("a sample");
    let (_, sample) = block.split_once("```").unwrap().0.split_once('\n').unwrap();
    let printed = printed
        .replace(&host.cluster.token.endpoint, "192.0.2.10:6443")
        .replace(&host.name, "worker-1");
    // Warnings describe the lab's machine, and the wait for the lock depends on who is faster.
    let is_the_labs = |line: &str| {
        line.starts_with("[WARNING ")
            || line.starts_with("warning: ")
            || line.contains("waiting for the lock")
    };
    let mut is_skipping = false;
    let mut kept = String::new();
    for line in printed.lines() {
        is_skipping = is_the_labs(line) || (is_skipping && line.starts_with(' '));
        if !is_skipping {
            kept += &format!("{line}\n");
        }
    }
    (lines(&kept) != lines(sample)).then_some(kept)
}

#[test]
#[ignore = "needs Docker"]
fn its_samples_are_real_output() {
    // The samples show this version.
    let cluster = Cluster::shared_at("1.34.3");
    let host = cluster.blank_host();
    host.install_deb("1.0.0");
    let join = || host.run(&format!("nodereg join {} 2>&1", cluster.token));

    host.sh("systemctl stop containerd");
    let failed = join().exits(3).stdout;
    host.sh("systemctl start containerd load-images");
    let joined = join().succeeds().stdout;

    host.run_pod();
    cluster.kubectl(&format!(
        "run {0}-web --image localhost/pause:lab --overrides '{{\"spec\": {{\"nodeName\": \"{0}\"}}}}'",
        host.name
    ));
    cluster.kubectl(&format!(
        "wait --for condition=Ready --timeout 3m pod/{}-web",
        host.name
    ));
    host.set("kubelet: {maxPods: 1}");
    let refused = host.run("nodereg apply 2>&1").exits(3).stdout;

    host.set("kubelet: {maxPods: 200}");
    cluster.control_plane.install_binary();
    let nodes = || {
        cluster.control_plane.sh(&format!(
            "nodereg nodes -l kubernetes.io/hostname={}",
            host.name
        ))
    };
    eventually("the report shows the change", || {
        nodes().contains("yes") && !nodes().contains("PodLoss")
    });

    let corrections: Vec<String> = [joined, failed, refused, nodes()]
        .iter()
        .enumerate()
        .filter_map(|(position, printed)| correction(position, &host, printed))
        .collect();
    assert!(
        corrections.is_empty(),
        "the README needs:\n{}",
        corrections.join("\n")
    );
}
