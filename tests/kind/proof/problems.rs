//! What is wrong with a node is named by `status`, `check` and the daemon, and shown on the Node.

use serde_json::{Value, json};

use super::{
    DIES_LATE, DYING_WORDS, EXTRA_ARGS, condition, items, report, set_by_config_dir, set_in_unit,
    wait_condition, wait_heartbeats,
};
use crate::support::{Cluster, Host, METRICS, eventually, join_config};

/// Null if `status` shows no problem of this name.
fn problem(host: &Host, name: &str) -> Value {
    let status = host.status();
    let found = items(&status["problems"]).find(|problem| problem["name"] == name);
    found.cloned().unwrap_or_default()
}

/// Waits until `status` shows this problem with `text` in its message, and returns the message.
/// It must come with a fix, and `check` must list it too.
#[track_caller]
fn wait_problem(host: &Host, name: &str, text: &str) -> String {
    let mut found = Value::Null;
    eventually(&format!("status shows {name} with {text:?}"), || {
        found = problem(host, name);
        found["message"]
            .as_str()
            .is_some_and(|message| message.contains(text))
    });
    assert!(
        found["fix"].as_str().is_some_and(|fix| !fix.is_empty()),
        "{found:#}"
    );
    eventually(&format!("check lists {name}"), || {
        let output = host.run("nodereg check");
        output.stdout.contains(&format!(" {name}]"))
    });
    found["message"].as_str().unwrap().to_owned()
}

#[track_caller]
fn wait_gone(host: &Host, name: &str) {
    eventually(&format!("{name} has gone"), || {
        problem(host, name).is_null()
    });
}

/// The level of this problem in the Node's report; null if it is not there.
fn reported_level(host: &Host, reason: &str) -> Value {
    let report = report(&host.node());
    let found = items(&report["problems"]).find(|problem| problem["reason"] == reason);
    found.map_or(Value::Null, |problem| problem["level"].clone())
}

#[test]
#[ignore = "needs Docker"]
fn the_node_shows_a_stopped_kubelet_but_no_ordinary_restart_and_no_warning() {
    let host = Cluster::shared().managed_host(&format!(
        "{METRICS}\n---\n{}",
        join_config("nodeRegistration: {kubeletExtraArgs: [{name: eviction-hard, value: memory.available<1Mi}]}")
    ));
    host.wait_ready();
    wait_problem(
        &host,
        "PartialEviction",
        "eviction-hard in kubeletExtraArgs",
    );
    host.run("nodereg check")
        .succeeds()
        .prints("[WARNING PartialEviction]");
    eventually("the report has the warning", || {
        reported_level(&host, "PartialEviction") == "warning"
    });
    wait_condition(&host, "False", "AllIsWell");
    eventually("the gauge is up", || {
        host.metric("kubelet_healthy") == Some(1)
    });

    let published = |node: &Value| (condition(node, "RegistrationProblem"), report(node));
    let before = published(&host.node());
    let version = before.1["version"].as_str().unwrap();
    host.run("nodereg --version").prints(version);
    assert!(!before.1["certificateExpiry"].is_null(), "{:#}", before.1);
    let versions = host.node_versions_during(|| {
        host.restart_kubelet();
        host.sh("systemctl reload nodereg");
        wait_heartbeats(&host, 3);
    });
    for node in &versions {
        assert_eq!(published(node), before);
    }
    assert!(host.events("KubeletDown").is_empty());

    let seconds = |script: &str| host.sh(script).parse::<i64>().unwrap();
    let stopped = seconds("systemctl stop kubelet; date +%s");
    wait_problem(&host, "KubeletDown", "stopped");
    let down = wait_condition(&host, "True", "KubeletDown");
    let shown = seconds(&format!("date -d {} +%s", down["lastTransitionTime"]));
    assert!(shown - stopped <= 45, "shown after {} s", shown - stopped);
    assert!(down["message"].to_string().contains("stopped"), "{down:#}");
    assert!(host.wait_event("KubeletDown").contains("stopped"));
    eventually("the report and the gauge show it", || {
        reported_level(&host, "KubeletDown") == "error" && host.metric("kubelet_healthy") == Some(0)
    });
    assert_eq!(host.kubelet_pid(), 0);

    host.restart_kubelet();
    wait_condition(&host, "False", "AllIsWell");
    host.sh("systemctl stop nodereg");
    wait_condition(&host, "Unknown", "DaemonStopped");
}

#[test]
#[ignore = "needs Docker"]
fn a_dead_kubelet_is_quoted_by_its_fatal_line_and_never_an_innocent_one() {
    let host = Cluster::shared().host();
    host.join("--wait-ready").succeeds();

    set_by_config_dir(&host, DIES_LATE);
    host.sh("systemctl restart kubelet");
    wait_problem(&host, "KubeletDown", DYING_WORDS);

    host.sh(&format!("rm {EXTRA_ARGS}"));
    set_in_unit(&host, "Restart=no");
    host.restart_kubelet();
    wait_gone(&host, "KubeletDown");
    host.sh("systemctl kill --signal KILL kubelet");
    let message = wait_problem(&host, "KubeletDown", "");
    // The journal holds the fatal lines of the earlier runs, and this run's harmless errors.
    let journal = host.sh("journalctl --output cat _SYSTEMD_UNIT=kubelet.service");
    let logged = journal.lines().filter_map(|line| line.split('"').nth(1));
    for text in logged.filter(|text| text.len() > 20).chain([DYING_WORDS]) {
        assert!(!message.contains(text), "{message}");
    }
}

#[test]
#[ignore = "needs Docker"]
fn faults_under_a_healthy_kubelet_are_named() {
    const SERVING: &str = "/var/lib/kubelet/pki/kubelet-server-current.pem";
    let host = Cluster::shared().blank_host();
    let (cluster, name) = (&host.cluster, &host.name);
    host.install_deb("1.0.0");
    // The Node gets no address until a cloud controller gives it one.
    host.configure(join_config(
        "nodeRegistration: {kubeletExtraArgs: [{name: cloud-provider, value: external}]}",
    ));
    host.set("kubelet: {serverTLSBootstrap: true}");
    host.join("--wait-ready").succeeds();

    host.sh("mv /etc/cni/net.d/* /opt/; systemctl restart containerd");
    wait_problem(&host, "NoInternalIP", "");
    wait_problem(&host, "NodeNotReady", "cni plugin not initialized");
    host.wait_event("NoInternalIP");
    host.wait_event("NodeNotReady");
    eventually("the condition shows one of them", || {
        condition(&host.node(), "RegistrationProblem")["status"] == "True"
    });

    host.sh("mv /opt/*.conflist /etc/cni/net.d/; systemctl restart containerd");
    let address = host.sh("hostname --all-ip-addresses | cut -d ' ' -f 1");
    let status = json!({"status": {"addresses": [{"type": "InternalIP", "address": address}]}});
    cluster.kubectl(&format!(
        "patch node {name} --subresource status -p '{status}'"
    ));
    host.restart_kubelet();
    wait_gone(&host, "NoInternalIP");
    wait_gone(&host, "NodeNotReady");

    wait_problem(&host, "ServingCertificate", "");
    host.wait_event("ServingCertificate");
    eventually("the kubelet has its serving certificate", || {
        let requests =
            cluster.get("csr --field-selector spec.signerName=kubernetes.io/kubelet-serving");
        let user = format!("system:node:{name}");
        for request in items(&requests["items"]).filter(|csr| csr["spec"]["username"] == user) {
            cluster.kubectl(&format!(
                "certificate approve {}",
                request["metadata"]["name"]
            ));
        }
        host.exists(SERVING)
    });
    wait_gone(&host, "ServingCertificate");

    let good = host.read(SERVING);
    let expired = host.sh(&format!(
        "openssl x509 -in {SERVING} -signkey {SERVING} -days -1; openssl ec -in {SERVING}"
    ));
    host.write(SERVING, expired + "\n");
    wait_problem(&host, "ServingCertificate", "expired");
    host.write(SERVING, good + "\n");

    host.sh("systemctl stop containerd");
    wait_problem(&host, "RuntimeDown", "");
    host.wait_event("RuntimeDown");
    eventually("the report shows it", || {
        reported_level(&host, "RuntimeDown") == "error"
    });

    host.sh("echo '[broken' >>/etc/containerd/config.toml; systemctl start --no-block containerd");
    wait_problem(&host, "RuntimeDown", "has exited: containerd: ");
}

#[test]
#[ignore = "needs Docker"]
fn a_missing_ca_or_kubeconfig_is_named_and_restored() {
    const FILES: [&str; 2] = ["/etc/kubernetes/pki/ca.crt", "/etc/kubernetes/kubelet.conf"];
    let host = Cluster::shared().managed_host("");
    host.wait_ready();
    let contents = || FILES.map(|file| host.sh(&format!("stat -c %a {file}; cat {file}")));
    let (before, pid) = (contents(), host.kubelet_pid());

    for file in FILES {
        host.sh(&format!("rm {file}"));
        eventually("the daemon has restored it", || {
            host.events("Restored").concat().contains(file)
        });
        assert_eq!(contents(), before);
    }

    host.sh("systemctl stop nodereg");
    for file in FILES {
        host.sh(&format!("rm {file}"));
        wait_problem(&host, "FileMissing", file);
        host.run("nodereg apply").succeeds();
        assert_eq!(contents(), before);
    }
    assert_eq!(host.kubelet_pid(), pid);

    for file in FILES {
        host.sh(&format!("rm {file}"));
        host.restart_kubelet();
        assert_eq!(contents(), before);
    }
}
