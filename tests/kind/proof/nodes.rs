//! `nodereg nodes`: the fleet, from an admin's kubeconfig.

use serde_json::{Value, json};

use super::{REPORT, items, report, wait_condition};
use crate::support::{Cluster, Host, eventually};

const COLUMNS: &str =
    "NAME STATUS POOL ROLLOUT KUBELET SKEW NODEREG PENDING DRIFT CERTIFICATE PROBLEMS";
const HOSTILE: &str = "a\u{1b}[2J\u{1b}]0;title\u{7}\u{9b}31m\nforged-row\r\t\u{8}\u{0}z";

/// Nodes without a machine, labelled `fleet=HOST`. Dropping it deletes them.
struct Extras<'a>(&'a Host);

impl Extras<'_> {
    fn add(&self, suffix: &str, kubelet: &str, report: Option<String>) {
        let name = &self.0.name;
        let annotations = report.map_or(json!({}), |report| json!({REPORT: report}));
        let node = json!({
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": format!("{name}-{suffix}"), "labels": {"fleet": name}, "annotations": annotations},
            "spec": {"unschedulable": true},
            "status": {"nodeInfo": {"kubeletVersion": kubelet}},
        });
        let (control_plane, file) = (&self.0.cluster.control_plane, format!("/tmp/{name}.json"));
        control_plane.write(&file, node.to_string());
        control_plane.sh(&format!("kubectl create -f {file}; rm {file}"));
    }
}

impl Drop for Extras<'_> {
    fn drop(&mut self) {
        self.0.cluster.control_plane.run(&format!(
            "timeout 10 kubectl delete nodes -l fleet={} --wait=false",
            self.0.name
        ));
    }
}

#[test]
#[ignore = "needs Docker"]
fn it_lists_every_node_whatever_its_report_holds() {
    let host = Cluster::shared().managed_host("");
    let (cluster, name) = (&host.cluster, &host.name);
    host.wait_ready();
    wait_condition(&host, "False", "AllIsWell");
    cluster.kubectl(&format!("label node {name} fleet={name}"));
    host.write(
        "/root/admin.conf",
        cluster.control_plane.read("/etc/kubernetes/admin.conf"),
    );
    let nodes = |args: &str| {
        host.run(&format!(
            "nodereg nodes --kubeconfig /root/admin.conf {args}"
        ))
    };
    let fleet = |args: &str| nodes(&format!("-l fleet={name} {args}")).succeeds();
    let row = |suffix: &str| {
        let rows = fleet("-o json").json();
        let found = items(&rows).find(|row| row["name"] == format!("{name}{suffix}"));
        found.expect("the Node is listed").clone()
    };
    let fields =
        |row: Value, keys: &[&str]| Value::from_iter(keys.iter().map(|key| row[key].clone()));

    let genuine = report(&host.node());
    let own = row("");
    assert_eq!(own["noderegVersion"], genuine["version"]);
    assert!(own["problems"].is_array() && !own["certificateExpiry"].is_null());
    let keys = [
        "report",
        "pool",
        "pending",
        "stale",
        "kubeletVersion",
        "skewSupported",
    ];
    assert_eq!(
        fields(own, &keys),
        json!([
            "ok",
            null,
            false,
            false,
            format!("v{}", *crate::support::VERSION),
            true
        ])
    );

    let context = host.read_yaml("/root/admin.conf")["current-context"].take();
    nodes(&format!("--context {context}"))
        .succeeds()
        .prints(name)
        .prints(&cluster.control_plane.name);
    assert_ne!(nodes("--context no-such-context").code, Some(0));

    host.set("kubelet: {maxPods: 41}");
    eventually("the change shows as pending", || row("")["pending"] == true);
    host.set("labels: [broken");
    eventually("the problem shows", || {
        items(&row("")["problems"]).any(|reason| reason == "InvalidConfiguration")
    });
    fleet("").prints("InvalidConfiguration");
    host.sh("systemctl stop nodereg");
    eventually("the report shows as stale", || row("")["stale"] == true);

    let extras = Extras(&host);
    let forged = |text: &str| {
        let mut report = genuine.clone();
        report["version"] = text.into();
        report["problems"] = json!([{"reason": text, "level": "error", "message": text}]);
        Some(report.to_string())
    };
    let wrong_types = json!({"version": [], "pending": 7, "drift": 1.5, "problems": "none"});
    extras.add("plain", "v1.29.4", None);
    extras.add("cut", "v1.34.3", Some(r#"{"version": "0."#.into()));
    extras.add("raw", "v1.34.3", Some(HOSTILE.into()));
    extras.add("deep", "v1.34.3", Some("[".repeat(100_000)));
    extras.add("types", "v1.34.3", Some(wrong_types.to_string()));
    extras.add("escapes", HOSTILE, forged(HOSTILE));
    extras.add("huge", "v1.34.3", forged(&"x".repeat(60_000)));

    assert_eq!(
        fields(
            row("-plain"),
            &["report", "noderegVersion", "pending", "skewSupported"]
        ),
        json!(["none", null, false, false])
    );
    for suffix in ["-cut", "-raw", "-deep", "-types"] {
        assert_eq!(row(suffix)["report"], "damaged", "{suffix}");
    }
    for format in ["", "-o wide"] {
        let output = fleet(format).never_mentions("\u{1b}");
        let lines = Vec::from_iter(output.stdout.split_terminator('\n'));
        assert_eq!(lines.len(), 1 + 8, "{output}");
        let header = Vec::from_iter(lines[0].split_whitespace()).join(" ");
        assert!(COLUMNS.split(' ').all(|column| header.contains(column)));
        assert!(!format.is_empty() || header == COLUMNS, "{header}");
        for line in &lines[1..] {
            assert!(line.starts_with(name.as_str()), "{line:?}");
            assert!(line.len() < 2000, "a line of {} bytes", line.len());
            assert!(!line.contains(char::is_control), "{line:?}");
        }
    }
    fleet("-o json").never_mentions("\u{1b}");
}
