//! Preflight checks against real faults.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::proxy;
use crate::support::{Cluster, Host, agent_config, join_config};

fn names<'a>(report: &'a Value, level: &str) -> BTreeSet<&'a str> {
    let findings = report["findings"].as_array().expect("a list of findings");
    findings.iter().filter(|f| f["level"] == level).map(|f| f["name"].as_str().unwrap()).collect()
}

/// Asserts that `join` stops at the CRI check, for this `cause`, before it writes.
#[track_caller]
fn assert_runtime_refused(host: &Host, cause: &str) {
    host.assert_writes_nothing(|| host.join("")).exits(3).says("[ERROR CRI]: ").says(cause);
}

#[test]
#[ignore = "needs Docker"]
fn every_fault_is_reported_in_one_pass() {
    let cluster = Cluster::shared();
    let host = cluster.host_at("1.29.4");
    let registration = json!({
        "name": cluster.control_plane.name,
        "kubeletExtraArgs": [{"name": "no-such-flag", "value": "1"}],
    });
    host.configure(
        join_config(&format!("nodeRegistration: {registration}"))
            + &agent_config("kubelet: {cgroupDriver: cgroupfs, resolvConf: /etc/absent.conf}"),
    );
    host.serve(10250, "systemd-socket-activate --accept --listen 10250 true");
    let proxy = proxy::start(&host);
    let run = |command: &str| host.run(&format!("{proxy} nodereg {command} {}", cluster.token)).exits(3);
    let errors = ["CgroupDriver", "KubeletFlags", "KubeletVersion", "NodeName", "Port-10250", "ResolvConf"];

    let (report, mut check, mut join) =
        host.assert_writes_nothing(|| (run("check -o json").json(), run("check"), run("join")));

    assert_eq!(report["ok"], false);
    assert_eq!(names(&report, "error"), errors.into(), "{report:#}");
    assert!(names(&report, "warning").contains("HTTPProxy"), "{report:#}");
    for finding in report["findings"].as_array().unwrap() {
        let has = |field: &str| finding[field].as_str().is_some_and(|text| !text.is_empty());
        assert!(has("message") && has("fix"), "{finding:#}");
    }
    for name in errors {
        let label = format!("[ERROR {name}]: ");
        (check, join) = (check.prints(&label), join.says(&label));
    }
}

#[test]
#[ignore = "needs Docker"]
fn a_runtime_that_cannot_serve_the_kubelet_is_named() {
    let host = Cluster::shared().host();
    let report = host.run(&format!("nodereg check -o json {}", host.cluster.token)).succeeds().json();
    assert_eq!(report["ok"], true);

    host.sh("mkdir /run/crio; ln -s /run/containerd/containerd.sock /run/crio/crio.sock");
    assert_runtime_refused(&host, "crio.sock");
    host.join("--cri-socket unix:///run/containerd/containerd.sock --dry-run").succeeds();
    host.sh("rm -r /run/crio");

    host.sh("systemctl kill --kill-who main --signal STOP containerd");
    assert_runtime_refused(&host, "answer");
    host.sh("systemctl kill --kill-who main --signal CONT containerd");

    host.sh("systemctl stop containerd");
    assert_runtime_refused(&host, "containerd");

    let config = host.read("/etc/containerd/config.toml");
    let disabled = r#"disabled_plugins = ["io.containerd.grpc.v1.cri"]"#;
    host.write("/etc/containerd/config.toml", format!("{disabled}\n{config}"));
    host.sh("systemctl start containerd");
    assert_runtime_refused(&host, "disabled_plugins");

    host.write("/etc/containerd/config.toml", config);
    host.sh("systemctl restart containerd");
    host.join("").succeeds();
}

#[test]
#[ignore = "needs Docker"]
fn an_ignored_error_becomes_a_warning() {
    let host = Cluster::shared().host();
    host.configure(agent_config("kubelet: {cgroupDriver: cgroupfs}"));

    host.join("--ignore-preflight-errors Swap").exits(3).says("[ERROR CgroupDriver]: ");
    host.join("--dry-run --skip-phases preflight").succeeds().never_mentions("CgroupDriver]");
    host.join("--dry-run --ignore-preflight-errors all").succeeds().says("[WARNING CgroupDriver]: ");
    host.join("--ignore-preflight-errors Swap,cgroupdriver").succeeds().says("[WARNING CgroupDriver]: ");

    assert!(!host.node().is_null());
}
