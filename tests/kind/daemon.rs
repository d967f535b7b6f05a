//! The daemon on a joined node, from the real deb and under the real unit.

use serde_json::{Value, json};

use crate::support::{
    CURRENT, Cluster, ENV_FILE, FATAL, FATAL_WORDS, KUBELET_CONFIG, METRICS, eventually,
    join_config, undisturbed,
};

#[test]
#[ignore = "needs Docker"]
fn marks_follow_the_configuration_and_refusals_are_reported_once() {
    let host = Cluster::shared().managed_host("labels: {first: a}");
    let pid = host.kubelet_pid();
    host.cluster
        .kubectl(&format!("label node {} theirs=kept", host.name));

    host.configure(join_config(
        "nodeRegistration: {taints: [{key: late, effect: NoSchedule}]}",
    ));
    let fields = format!(
        "labels: {{second: b, node-role.kubernetes.io/x: ''}}\nannotations: {{rack: r 12}}\n{METRICS}"
    );
    undisturbed(|| {
        host.set(&fields);
        let ask = format!(
            "curl -sk --cert {CURRENT} https://{}/api/v1/nodes/{}",
            host.cluster.token.endpoint, host.name
        );
        host.sh(&format!(
            "timeout 2 sh -c 'until {ask} | grep -q \\\"second\\\"; do sleep 0.1; done'"
        ));
    });
    let metadata = host.node()["metadata"].take();
    assert_eq!(
        json!(["first", "second", "theirs"].map(|key| &metadata["labels"][key])),
        json!([null, "b", "kept"])
    );
    assert_eq!(metadata["annotations"]["rack"], "r 12");
    assert!(host.wait_event("MarkRefused").contains(&format!(
        "kubectl label node {} node-role.kubernetes.io/x=",
        host.name
    )));
    assert!(
        host.wait_event("TaintRefused")
            .contains(&format!("kubectl taint node {} late:NoSchedule", host.name))
    );
    host.cluster
        .kubectl(&format!("label node {} second-", host.name));
    host.wait_label("second", "b");

    // The last good configuration stays in force, across a restart too.
    host.set("labels: [broken");
    assert!(
        host.wait_event("InvalidConfiguration")
            .contains("test.yaml")
    );
    host.restart_daemon();
    host.wait_status("the status line names the file", |status| {
        status.contains("test.yaml")
    });
    assert_eq!(host.sh("curl -s 127.0.0.1:10290/healthz"), "ok");
    host.run("curl -s 127.0.0.1:10290/metrics")
        .prints("nodereg_joined 1\n")
        .prints("nodereg_problems{reason=\"InvalidConfiguration\"} 1");
    host.run("journalctl -u nodereg NODEREG_REASON=InvalidConfiguration")
        .prints("test.yaml");
    assert_eq!(host.node()["metadata"]["labels"]["second"], "b");
    assert_eq!(
        ["MarkRefused", "TaintRefused", "InvalidConfiguration"]
            .map(|reason| host.events(reason).len()),
        [1; 3]
    );

    host.sh("systemctl reload nodereg");
    eventually("it reloads", || {
        host.sh("journalctl -u nodereg").contains("reloading")
    });
    assert_eq!(
        host.sh("systemctl stop nodereg; systemctl show --value --property Result nodereg"),
        "success"
    );
    assert_eq!(host.kubelet_pid(), pid);
}

#[test]
#[ignore = "needs Docker"]
fn files_are_restored_edits_are_reported_and_restarts_wait() {
    let host = Cluster::shared().managed_host("");
    let (pid, env, config) = (
        host.kubelet_pid(),
        host.read(ENV_FILE),
        host.read(KUBELET_CONFIG),
    );

    host.sh(&format!("rm {ENV_FILE}"));
    assert!(host.wait_event("Restored").contains(ENV_FILE));
    assert_eq!(host.read(ENV_FILE), env);

    host.sh(&format!("echo 'maxPods: 7' >>{KUBELET_CONFIG}"));
    assert!(host.wait_event("Drift").contains(KUBELET_CONFIG));
    host.after_a_pass();
    assert!(
        host.read(KUBELET_CONFIG).ends_with("maxPods: 7")
            && host.status()["drift"] == json!([KUBELET_CONFIG])
    );
    host.set("drift: Repair");
    host.wait_event("DriftRepaired");
    assert_eq!(
        (host.read(KUBELET_CONFIG), host.status()["pending"].take()),
        (config.clone(), Value::Null)
    );

    host.set("kubelet: {maxPods: 44}\nlabels: {pool: a}");
    host.wait_label("pool", "a");
    host.wait_status("the change is pending", |status| {
        status.contains("waits for a kubelet restart")
    });
    assert!(
        host.status()["pending"]["diff"]
            .as_str()
            .unwrap()
            .contains("+maxPods: 44")
    );
    host.assert_writes_nothing(|| {
        host.after_a_pass();
        host.restart_daemon();
    });
    assert_eq!(
        (host.read(KUBELET_CONFIG), host.kubelet_pid()),
        (config, pid)
    );

    // A stopped kubelet without its credentials may be in the middle of a reset.
    let kubeconfig = "/etc/kubernetes/kubelet.conf";
    host.sh(&format!(
        "systemctl stop kubelet; rm {kubeconfig} {ENV_FILE}"
    ));
    host.wait_status("the loss is reported", |status| {
        status.contains("is missing")
    });
    host.after_a_pass();
    assert!(!host.exists(kubeconfig) && !host.exists(ENV_FILE));
}

#[test]
#[ignore = "needs Docker"]
fn automatic_restarts_roll_back_once_and_never_revive_a_deleted_node() {
    let host = Cluster::shared().managed_host("");
    let automatic = |spread: &str, fields: &str| {
        host.set(&format!(
            "restart: {{policy: Automatic, spread: {spread}}}\n{fields}"
        ))
    };

    let pid = host.kubelet_pid();
    automatic("800000h", "kubelet: {maxPods: 45}");
    host.wait_status("the change waits for its point", |status| {
        status.contains("waits for a kubelet restart")
    });
    let delay = host.status()["pending"]["delaySeconds"].as_u64().unwrap();
    assert!((1..800_000 * 3600).contains(&delay));
    host.run("nodereg status")
        .prints(&format!("{delay} s after it sees the change"));
    assert_eq!(host.kubelet_pid(), pid);
    automatic("1s", "kubelet: {maxPods: 45}");
    host.wait_event("Applied");
    assert_eq!(host.configz()["maxPods"], 45);

    automatic("0s", FATAL);
    assert!(host.wait_event("RolledBack").contains(FATAL_WORDS));
    host.wait_healthy();
    let pid = host.kubelet_pid();
    automatic("0s", &format!("{FATAL}\nlabels: {{pool: a}}"));
    host.wait_label("pool", "a");
    host.after_a_pass();
    host.restart_daemon();
    assert_eq!(
        (host.kubelet_pid(), host.events("RolledBack").len()),
        (pid, 1)
    );

    host.cluster.kubectl(&format!("delete node {}", host.name));
    assert!(host.wait_event("NodeDeleted").contains("nodereg join"));
    automatic("0s", "kubelet: {maxPods: 46}");
    host.wait_event("RestartHeld");
    host.run("nodereg apply").exits(1).says("has been deleted");
    assert!(host.node().is_null() && host.kubelet_pid() == pid);
}

#[test]
#[ignore = "needs Docker"]
fn it_follows_certificate_rotation_and_rides_out_an_outage() {
    let host = Cluster::shared().managed_host(METRICS);
    let pid = host.daemon_pid();

    host.redate_certificate("-99 hours", "+1 hour");
    host.wait_event("CertificateExpiring");
    let old = host.metric("certificate_expiry_timestamp_seconds");
    host.restart_kubelet();
    eventually("the daemon has the new certificate", || {
        host.metric("certificate_expiry_timestamp_seconds") > old
    });

    host.cut_off(|| {
        host.set(&format!("{METRICS}\nlabels: {{pool: a}}"));
        eventually("the outage shows", || {
            host.metric("problems{reason=\"Unreachable\"}") == Some(1)
        });
        assert_eq!(host.status()["reachable"], false);
        host.sh(&format!("rm {ENV_FILE}"));
        eventually("files are restored all the same", || host.exists(ENV_FILE));
    });
    host.wait_label("pool", "a");
    host.wait_event("Restored");
    assert_eq!(host.daemon_pid(), pid);
}
