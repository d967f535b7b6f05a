//! Preflight checks against real faults.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::support::{Cluster, agent_config, join_config, proxy};

fn names<'a>(report: &'a Value, level: &str) -> BTreeSet<&'a str> {
    let findings = report["findings"].as_array().expect("a list of findings");
    findings
        .iter()
        .filter(|f| f["level"] == level)
        .map(|f| f["name"].as_str().unwrap())
        .collect()
}

#[test]
#[ignore = "needs Docker"]
fn every_fault_is_reported_in_one_pass() {
    let cluster = Cluster::shared();
    let host = cluster.host_at("1.29.4");
    let registration = json!({
        "name": cluster.control_plane.name,
        "kubeletExtraArgs": [{"name": "max-pods", "value": "plenty"}],
    });
    host.configure(
        join_config(&format!("nodeRegistration: {registration}"))
            + &agent_config("kubelet: {cgroupDriver: cgroupfs, resolvConf: /etc/absent.conf}"),
    );
    host.serve(
        10250,
        "systemd-socket-activate --accept --listen 10250 true",
    );
    let proxy = proxy::start(&host);
    let run = |command: &str| {
        host.run(&format!("{proxy} nodereg {command} {}", cluster.token))
            .exits(3)
    };
    let errors = [
        "CgroupDriver",
        "KubeletFlags",
        "KubeletVersion",
        "NodeName",
        "Port-10250",
        "ResolvConf",
    ];

    let (report, mut check, mut join) =
        host.assert_writes_nothing(|| (run("check -o json").json(), run("check"), run("join")));

    assert_eq!(report["ok"], false);
    assert_eq!(names(&report, "error"), errors.into(), "{report:#}");
    assert!(
        names(&report, "warning").contains("HTTPProxy"),
        "{report:#}"
    );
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
fn an_ignored_error_becomes_a_warning() {
    let host = Cluster::shared().host();
    host.configure(agent_config("kubelet: {cgroupDriver: cgroupfs}"));

    host.join("--ignore-preflight-errors Swap")
        .exits(3)
        .says("[ERROR CgroupDriver]: ");
    host.join("--dry-run --skip-phases preflight")
        .succeeds()
        .never_mentions("CgroupDriver]");
    host.join("--dry-run --ignore-preflight-errors all")
        .succeeds()
        .says("[WARNING CgroupDriver]: ");
    host.join("--ignore-preflight-errors Swap,cgroupdriver")
        .succeeds()
        .says("[WARNING CgroupDriver]: ");

    assert!(!host.node().is_null());
}
