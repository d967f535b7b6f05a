//! Someone acts on the kubelet, or on nodereg, while a change is being proved.

use serde_json::Value;

use super::AUTOMATIC;
use crate::support::{Cluster, ENV_FILE, Host, KUBELET_CONFIG, Output, eventually, join_config};

/// Runs `script` as soon as a kubelet other than `old_pid` is healthy. The waiting is done on the
/// host, so that a busy machine cannot make the script miss the health test.
#[track_caller]
fn during_the_proof(host: &Host, old_pid: u32, script: &str) {
    host.sh(&format!(
        "is_new() {{ [[ ! $(systemctl show --value --property MainPID kubelet) =~ ^(0|{old_pid})$ ]]; }}
        until is_new && curl -sf 127.0.0.1:10248/healthz; do sleep 0.1; done
        {script}"
    ));
}

/// Applies a new `maxPods`, and runs `script` during its health test.
#[track_caller]
fn disturbed_apply(host: &Host, max_pods: u32, script: &str) -> Output {
    let pid = host.kubelet_pid();
    host.set(&format!("kubelet: {{maxPods: {max_pods}}}"));
    let apply = host.spawn("nodereg apply");
    during_the_proof(host, pid, script);
    apply.finish()
}

#[track_caller]
fn assert_stays_stopped(host: &Host) {
    let state = host.sh("systemctl show --value --property ActiveState kubelet");
    assert!(
        ["inactive", "failed"].contains(&state.as_str()),
        "the kubelet is {state}"
    );
    assert_eq!(host.status()["lastRollback"], Value::Null);
}

#[test]
#[ignore = "needs Docker"]
fn an_admins_restart_stop_or_reset_is_not_blamed_on_the_change() {
    let host = Cluster::shared().host();
    host.join("").succeeds();

    disturbed_apply(&host, 61, "systemctl restart kubelet").succeeds();
    assert_eq!(host.configz()["maxPods"], 61);
    assert_eq!(host.status()["lastRollback"], Value::Null);

    let config = host.read(KUBELET_CONFIG);
    disturbed_apply(&host, 62, "systemctl stop kubelet")
        .exits(1)
        .says("stopped");
    assert_stays_stopped(&host);
    assert_eq!(host.read(KUBELET_CONFIG), config);

    host.restart_kubelet();
    disturbed_apply(&host, 63, "kubeadm reset --force")
        .exits(1)
        .says("stopped");
    assert_stays_stopped(&host);
    assert!(!host.exists(KUBELET_CONFIG) && !host.exists(ENV_FILE));
}

#[test]
#[ignore = "needs Docker"]
fn the_daemon_gives_up_an_interrupted_change_and_its_removal_leaves_none() {
    let host = Cluster::shared().managed_host("");
    let config = host.read(KUBELET_CONFIG);

    // As after a power cut, the daemon dies without a word and the kubelet starts before it.
    host.sh("systemctl stop nodereg");
    host.set(&format!("{AUTOMATIC}\nkubelet: {{maxPods: 64}}"));
    for _ in 0..3 {
        let pid = host.kubelet_pid();
        host.sh("systemctl start nodereg");
        let crash = "systemctl kill --signal KILL nodereg; systemctl stop nodereg";
        during_the_proof(&host, pid, crash);
        host.restart_kubelet();
        assert_eq!(host.read(KUBELET_CONFIG), config);
    }
    let pid = host.kubelet_pid();
    host.after_a_pass();
    assert_eq!(host.status()["pending"]["rolledBack"], true);
    assert_eq!(host.kubelet_pid(), pid);
    assert_eq!(host.read(KUBELET_CONFIG), config);

    // Another change is tried. Once the package has gone, no guard is left to undo it.
    host.set(&format!("{AUTOMATIC}\nkubelet: {{maxPods: 65}}"));
    during_the_proof(&host, pid, "dpkg --remove nodereg");
    assert_eq!(host.read(KUBELET_CONFIG), config);
    host.wait_healthy();
}

/// Lets the members of `group` do all that a join needs, but approves none of their requests.
fn admit_without_approval(cluster: &Cluster, name: &str, group: &str) {
    for role in ["system:node-bootstrapper", "kubeadm:get-nodes"] {
        cluster.kubectl(&format!(
            "create clusterrolebinding {name}:{role} --clusterrole {role} --group {group}"
        ));
    }
    for role in ["kubeadm:kubelet-config", "kubeadm:nodes-kubeadm-config"] {
        cluster.kubectl(&format!(
            "-n kube-system create rolebinding {name}:{role} --role {role} --group {group}"
        ));
    }
}

#[test]
#[ignore = "needs Docker"]
fn an_unattended_join_does_not_repeat_a_denied_request() {
    let host = Cluster::shared().blank_host();
    let cluster = &host.cluster;
    let group = format!("system:bootstrappers:{}", host.name);
    admit_without_approval(cluster, &host.name, &group);
    let token = cluster.new_token(&format!("--groups {group}"));
    let requests = || {
        let names = format!(
            r#"{{.items[?(@.spec.username=="system:bootstrap:{}")].metadata.name}}"#,
            token.id
        );
        cluster.kubectl(&format!("get csr -o jsonpath='{names}'"))
    };
    host.write("/run/join-token", token.value());
    host.configure(join_config(&token.discovery_without_token()));
    host.set("tokenFile: /run/join-token");
    host.install_deb("1.0.0");

    eventually("there is a request", || !requests().is_empty());
    let denied = requests();
    cluster.kubectl(&format!("certificate deny {denied}"));
    host.wait_status("it names the denial", |status| status.contains("Denied"));
    host.after_a_pass();
    host.after_a_pass();
    assert_eq!(requests(), denied);
    host.wait_status("the denial stands", |status| status.contains("Denied"));

    host.write("/run/join-token", cluster.token.value());
    host.wait_status("it has joined", |status| status.contains("is joined"));
}
