//! A host that joins by itself, reboots, and is reset by kubeadm.

use crate::support::{Cluster, ENV_FILE, Host, KUBELET_CONFIG, agent_config, join_config};

fn worker_config(host: &Host) -> String {
    let discovery = host.cluster.token.discovery_without_token();
    join_config(&format!(
        "{discovery}\nnodeRegistration: {{taints: [{{key: pool, effect: NoSchedule}}]}}"
    ))
}

#[test]
#[ignore = "needs Docker"]
fn it_waits_for_what_is_missing_survives_a_reboot_and_stays_out_after_a_reset() {
    // Its kubelet also joins a cluster of 1.33.
    let host = Cluster::shared_at("1.34.3").blank_host();
    let token = &host.cluster.token;
    host.install_deb("1.0.0");
    host.wait_status("it idles", |status| status.starts_with("Idle"));
    host.sh("systemctl stop containerd; rm -rf /var/lib/kubelet /etc/kubernetes");

    host.configure(worker_config(&host) + &agent_config("tokenFile: /run/nodereg/token"));
    host.wait_status("it asks for the token", |status| {
        status.contains("/run/nodereg/token")
    });
    host.write("/run/nodereg/token", "nosuch.0123456789abcdef\n");
    host.wait_status("it names the runtime", |status| {
        status.contains("no runtime is listening")
    });
    host.sh("systemctl start containerd");
    host.wait_status("it names the token", |status| {
        status.contains("token ID nosuch")
    });
    host.cut_off(|| {
        host.write("/run/nodereg/token", token.value());
        host.wait_status("it names the server", |status| {
            status.contains("cannot reach")
        });
    });
    host.wait_status("it has joined", |status| status.contains("is joined"));
    assert!(host.node()["spec"]["taints"].to_string().contains("pool"));
    host.sh("rm /run/nodereg/token");
    host.assert_no_trace_of(token);

    let uid = host.node()["metadata"]["uid"].take();
    host.sh(&format!("systemctl stop nodereg; rm {ENV_FILE}"));
    host.reboot();
    host.wait_healthy();
    assert!(
        host.kubelet_args()
            .contains(&"--register-with-taints=pool:NoSchedule".into())
    );
    host.set("labels: {after: reboot}");
    host.wait_label("after", "reboot");
    assert_eq!(host.node()["metadata"]["uid"], uid);

    host.write("/run/nodereg/token", token.value());
    host.sh("kubeadm reset --force");
    host.wait_status("it has left", |status| status.contains("has left"));
    host.restart_daemon();
    host.wait_status("it stays out", |status| status.contains("has left"));
    host.assert_writes_nothing(|| host.sh("nodereg guard"));
    assert!(!host.exists(KUBELET_CONFIG) && host.kubelet_pid() == 0);

    let other = Cluster::shared_at("1.33.4");
    host.join_with(&other.token, "--ignore-preflight-errors KubeletVersion")
        .succeeds();
    other.kubectl(&format!("delete node {}", host.name));
}

#[test]
#[ignore = "needs Docker"]
fn it_takes_the_token_from_a_systemd_credential() {
    let host = Cluster::shared().blank_host();
    host.configure(worker_config(&host));
    host.write("/etc/credstore/nodereg.token", host.cluster.token.value());
    host.install_deb("1.0.0");
    host.wait_status("it has joined", |status| status.contains("is joined"));
    host.wait_ready();
}
