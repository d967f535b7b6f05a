//! What others have set up on a host stays as it is, and stops nothing.

use serde_json::json;

use crate::support::{Cluster, ENV_FILE, Host, KUBELET_CONFIG, eventually};

const KUBEADMS_DROP_IN: &str = "/etc/systemd/system/kubelet.service.d/10-kubeadm.conf";

fn reasons(host: &Host) -> Vec<String> {
    let status = host.status();
    let problems = status["problems"].as_array().unwrap().iter();
    problems
        .map(|problem| problem["name"].as_str().unwrap().to_owned())
        .collect()
}

#[test]
#[ignore = "needs Docker"]
fn an_adoption_keeps_other_lines_and_wakes_no_ignored_field() {
    let host = Cluster::shared().blank_host();
    host.kubeadm_join("");
    let lines = "KUBELET_EXTRA_ARGS=--node-status-max-images=7\nOVS_SOCKDIR=\"/run/ovs/\"";
    host.sh(&format!("echo '{lines}' >>{ENV_FILE}; echo 'MaxPods: 17' >>{KUBELET_CONFIG}; systemctl restart kubelet"));
    host.install_deb("1.0.0");

    let adopted = host.run("nodereg adopt").succeeds();
    host.set("labels: {example.com/rack: r1}");
    host.wait_label("example.com/rack", "r1");

    assert!(
        host.read(ENV_FILE).ends_with(lines),
        "{}",
        host.read(ENV_FILE)
    );
    host.run("nodereg settings nodeStatusMaxImages")
        .succeeds()
        .prints(&format!("{ENV_FILE}:2"));
    adopted.says("ignores MaxPods");
    let applied = host
        .run("nodereg apply -o json")
        .succeeds()
        .never_mentions("MaxPods")
        .json();
    assert_eq!(applied["changed"], false);
    assert_eq!(host.configz()["maxPods"], 110);
}

#[test]
#[ignore = "needs Docker"]
fn a_script_stays_and_the_kubelet_behind_it_is_the_one_that_is_asked() {
    let host = Cluster::shared().host();
    // It does not `exec`, so the kubelet is not the unit's main process.
    host.write(
        "/opt/bin/start-kubelet",
        r#"#!/bin/sh
. /var/lib/kubelet/kubeadm-flags.env
/opt/bin/kubelet --config=/var/lib/kubelet/config.yaml \
  --bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf --kubeconfig=/etc/kubernetes/kubelet.conf \
  --provider-id="metal://$(hostname)" --register-with-taints=dedicated=db:NoSchedule $KUBELET_KUBEADM_ARGS
"#,
    );
    host.sh(&format!(
        "mv /usr/bin/kubelet /opt/bin; printf '#!/bin/sh\\necho Kubernetes v1.33.0' >/usr/bin/kubelet
        chmod 755 /usr/bin/kubelet /opt/bin/start-kubelet; rm {KUBEADMS_DROP_IN}
        sed -i 's|^ExecStart=.*|ExecStart=/opt/bin/start-kubelet|' /etc/systemd/system/kubelet.service"
    ));

    host.join("--wait-ready")
        .succeeds()
        .says(&format!("kubelet v{}", *crate::support::VERSION));

    assert_eq!(host.taints(), ["dedicated=db:NoSchedule"]);
    assert_eq!(
        host.node()["spec"]["providerID"],
        format!("metal://{}", host.name)
    );
    host.sh("systemctl restart kubelet");
    host.configz();
    assert_eq!(host.status()["pending"], json!(null));
    host.set("kubelet: {maxPods: -1}");
    host.run("nodereg apply").exits(2).says("would exit");
}

#[test]
#[ignore = "needs Docker"]
fn an_edit_of_the_unit_is_checked_before_it_is_loaded() {
    let host = Cluster::shared().host();
    host.join("--wait-ready").succeeds();
    let pid = host.kubelet_pid();
    host.set("kubelet: {containerLogMaxFiles: 7}");
    host.sh(&format!(
        "echo 'Environment=\"KUBELET_EXTRA_ARGS=--network-plugin=cni\"' >>{KUBEADMS_DROP_IN}"
    ));

    host.assert_writes_nothing(|| host.run("nodereg apply"))
        .exits(3)
        .says("network-plugin");
    assert_eq!(host.kubelet_pid(), pid);
    assert!(
        !host
            .sh("systemctl show --property Environment kubelet")
            .contains("network-plugin")
    );

    // A good edit is taken along, even from a new file.
    host.write("/etc/kubelet.d/a.env", "KUBELET_EXTRA_ARGS=--v=1");
    host.write(
        "/etc/systemd/system/kubelet.service.d/30-own.conf",
        "[Service]\nEnvironmentFile=-/etc/kubelet.d/*.env",
    );
    host.run("nodereg apply").succeeds();
    assert!(host.kubelet_args().contains(&"--v=1".to_owned()));
    host.run("nodereg settings v")
        .succeeds()
        .prints("/etc/kubelet.d/a.env:1");
}

#[test]
#[ignore = "needs Docker"]
fn a_linked_kubelet_directory_works_and_a_failing_daemon_shows_in_status() {
    let host = Cluster::shared().blank_host();
    host.install_deb("1.0.0");
    host.sh("mkdir -p /var/data/kubelet; rm -rf /var/lib/kubelet; ln -s /var/data/kubelet /var/lib/kubelet");
    host.join("--wait-ready").succeeds();

    host.set("labels: {rack: r1}");
    host.wait_label("rack", "r1");
    assert!(host.read(ENV_FILE).contains("rack=r1"));

    // The daemon may not override a mode, and `status` writes nothing.
    host.sh("chmod 500 /var/data/kubelet");
    host.set("labels: {rack: r2}");
    eventually("status shows the failure", || {
        reasons(&host) == ["PassFailed"]
    });
    host.run("nodereg check").exits(3).prints(ENV_FILE);
    host.sh("chmod 700 /var/data/kubelet");
    host.wait_label("rack", "r2");
    eventually("status shows no problem", || reasons(&host).is_empty());
}

#[test]
#[ignore = "needs Docker"]
fn reset_leaves_a_ca_bundle_that_it_found_and_outlasts_a_unit_that_upholds_the_kubelet() {
    let host = Cluster::shared().host();
    let ca = "/etc/kubernetes/pki/ca.crt";
    host.write(ca, host.cluster.control_plane.read(ca) + "\n");
    host.join("--wait-ready").succeeds();
    host.run_pod();
    host.write(
        "/etc/systemd/system/upholder.service",
        "[Unit]\nUpholds=kubelet.service\n[Service]\nExecStart=/bin/sleep inf",
    );
    host.sh("systemctl daemon-reload; systemctl start upholder");

    host.run("nodereg reset --force --remove-pods").succeeds();

    eventually("no kubelet runs", || host.kubelet_pid() == 0);
    assert_eq!(host.sh("ctr -n k8s.io containers list --quiet"), "");
    assert_eq!(
        host.sh("find /etc/kubernetes /var/lib/kubelet/pki ! -type d"),
        ca
    );
}
