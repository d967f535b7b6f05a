//! What the daemon costs while nothing happens, and whether changes make it grow.

use std::time::Duration;

use crate::numbers;
use crate::support::{Cluster, Host, agent_config};

/// Longer than the daemon's periodic pass, so that one falls within it.
pub const WINDOW: Duration = Duration::from_secs(340);
const CHANGES: usize = 1000;

/// MiB resident, CPU seconds with children, bytes written, and API requests.
pub fn counters(host: &Host) -> Vec<f64> {
    numbers(
        &host.sh(r#"pid=$(systemctl show --value --property MainPID nodereg)
        awk '/^VmRSS/ { print $2 / 1024 }' /proc/$pid/status
        awk -v hz="$(getconf CLK_TCK)" '{ print ($14 + $15 + $16 + $17) / hz }' /proc/$pid/stat
        awk '/^write_bytes/ { print $2 }' /proc/$pid/io
        journalctl -u nodereg -o cat | grep -cE '^(GET|POST|PATCH) '"#),
    )
}

/// A joined host whose daemon logs each request.
pub fn host(cluster: &Cluster) -> Host {
    let host = cluster.managed_host("");
    host.write(
        "/etc/systemd/system/nodereg.service.d/log.conf",
        "[Service]\nExecStart=\nExecStart=/usr/bin/nodereg run -v\n",
    );
    host.sh("systemctl daemon-reload");
    host.wait_ready();
    host.restart_daemon();
    host
}

pub fn run(cluster: &Cluster) {
    let (idle, busy) = (host(cluster), host(cluster));
    let (start, before) = (std::time::Instant::now(), counters(&idle));

    // Each change is made once the one before it has reached the env file.
    busy.write("/root/template", agent_config("labels: {step: s@}"));
    let change = |from: usize, to: usize| {
        busy.sh(&format!(
            "template=$(</root/template); exec 4<> <(:)
            for step in {{{from}..{to}}}; do
                echo \"${{template/@/$step}}\" >/etc/nodereg/conf.d/test.yaml
                until [[ $(</var/lib/kubelet/kubeadm-flags.env) == *step=s$step\\\"* ]]; do read -r -t 0.02 -u 4 || true; done
            done"
        ));
        format!("{:.1}", counters(&busy)[0])
    };
    let sizes: Vec<String> = (0..CHANGES)
        .step_by(200)
        .map(|from| change(from, from + 199))
        .collect();
    println!(
        "MiB resident after each 200 of {CHANGES} label changes: {}",
        sizes.join(", ")
    );

    std::thread::sleep(WINDOW.saturating_sub(start.elapsed()));
    let (after, seconds) = (counters(&idle), start.elapsed().as_secs_f64());
    println!(
        "idle for {seconds:.0} s: {:.1} MiB resident, {:.3} % of a core, {} bytes written, {:.2} requests a minute",
        after[0],
        (after[1] - before[1]) / seconds * 100.0,
        after[2] - before[2],
        (after[3] - before[3]) / seconds * 60.0,
    );
}
