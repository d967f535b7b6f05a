//! The packages come and go without the kubelet or the Node noticing.

use std::process::Command;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::support::{Cluster, Host, lab, package};

const REPORT: &str = "nodereg.io/report";

fn assert_unnoticed(host: &Host, steps: &[&dyn Fn()]) {
    let snapshot = || {
        let mut node = host.node();
        // The daemon's report on itself is the one annotation that may change.
        let annotations = node["metadata"]["annotations"].as_object_mut();
        annotations.expect("a map").remove(REPORT);
        let marks = [
            &node["metadata"]["labels"],
            &node["metadata"]["annotations"],
            &node["spec"]["unschedulable"],
        ];
        (
            host.kubelet_pid(),
            host.taints(),
            marks.map(ToString::to_string),
        )
    };
    let before = snapshot();
    for step in steps {
        step();
        assert_eq!(snapshot(), before);
    }
}

#[test]
#[ignore = "needs Docker"]
fn the_deb_serves_a_host_without_kubeadm_and_the_kubelet_outlives_it() {
    let host = Cluster::shared().blank_host();
    host.sh(
        "rm /usr/bin/kubeadm /etc/systemd/system/kubelet.service.d/10-kubeadm.conf; systemctl daemon-reload",
    );
    host.install_deb("1.0.0");
    host.join("--wait-ready")
        .succeeds()
        .says("10-nodereg-kubeadm.conf");
    host.sh("systemctl enable nodereg-controller");
    let first = host.daemon_pid();

    let upgrade = || {
        host.install_deb("1.0.1");
        assert!(![first, 0].contains(&host.daemon_pid()));
        host.wait_status("the new daemon has made a pass", |status| {
            status.contains("is joined")
        });
    };
    assert_unnoticed(
        &host,
        &[&upgrade, &|| drop(host.sh("dpkg --purge nodereg"))],
    );
    assert!(host.daemon_pid() == 0 && !host.exists("/usr/bin/nodereg"));
    assert_eq!(host.sh("find /etc/systemd/system/*.wants /var/lib -maxdepth 2 -name 'nodereg*' -not -path '*/systemd/deb-*'"), "");
    host.restart_kubelet();
}

#[test]
#[ignore = "needs Docker"]
fn the_rpm_is_installed_upgraded_and_removed_on_a_node_that_kubeadm_joined() {
    let host = Cluster::shared().blank_host();
    host.kubeadm_join("");
    host.add_rpm();
    let install = |version| {
        host.write("/tmp/nodereg.rpm", package("rpm", version));
        // On Debian, rpm's database knows of no other package.
        let before = host.daemon_pid();
        host.sh("rpm --upgrade --nodeps /tmp/nodereg.rpm");
        // It starts nothing, and restarts what runs.
        let after = host.daemon_pid();
        assert!(
            if before == 0 {
                after == 0
            } else {
                ![0, before].contains(&after)
            },
            "{before} {after}"
        );
        host.sh("systemctl enable --now nodereg");
        host.wait_status("the daemon idles", |status| status.starts_with("Idle"));
        assert!(host.node()["metadata"]["annotations"][REPORT].is_null());
        assert_eq!(
            host.sh("rpm --query --queryformat '%{VERSION}' nodereg"),
            version
        );
    };
    assert_unnoticed(
        &host,
        &[&|| install("1.0.0"), &|| install("1.0.1"), &|| {
            drop(host.sh("rpm --erase nodereg"))
        }],
    );
    assert!(host.daemon_pid() == 0 && !host.exists("/usr/bin/nodereg"));
}

/// The objects of a manifest, whatever their order.
fn objects(yaml: &str) -> Vec<Value> {
    let documents =
        serde_yaml::Deserializer::from_str(yaml).map(|it| Value::deserialize(it).unwrap());
    let mut objects = Vec::from_iter(documents.filter(Value::is_object));
    objects.sort_by_key(|it| {
        json!([
            it["kind"],
            it["metadata"]["namespace"],
            it["metadata"]["name"]
        ])
        .to_string()
    });
    objects
}

#[test]
#[ignore = "needs micromamba"]
fn the_chart_makes_what_the_manifests_hold_and_keeps_the_definitions() {
    let root = env!("CARGO_MANIFEST_DIR");
    let rendered = lab::stdout_of(
        Command::new(lab::helm()).args(["template", &format!("{root}/packaging/chart")]),
    );
    let manifests = [
        include_str!("../../packaging/cluster.yaml"),
        include_str!("../../packaging/controller.yaml"),
    ];

    let mut wanted = objects(&manifests.join("---\n"));
    for definition in wanted
        .iter_mut()
        .filter(|it| it["kind"] == "CustomResourceDefinition")
    {
        definition["metadata"]["annotations"] = json!({"helm.sh/resource-policy": "keep"});
    }

    assert_eq!(objects(&String::from_utf8(rendered).unwrap()), wanted);
    assert!(manifests[1].contains(concat!("nodereg:", env!("CARGO_PKG_VERSION"), "\n")));
}
