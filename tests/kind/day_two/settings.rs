//! What is in effect, and why.

use serde_json::{Value, json};

use crate::support::{
    Cluster, ENV_FILE, FATAL, Host, KUBELET_CONFIG, TAINTED, agent_config, join_config,
};

const CONFIG: &str = "/etc/nodereg/config.yaml";

fn setting(host: &Host, name: &str) -> Value {
    host.run(&format!("nodereg settings -o json -- {name}"))
        .succeeds()
        .json()[0]
        .take()
}

/// Asserts that `apply` says so in its last line and in its JSON.
#[track_caller]
fn assert_out_of_line(host: &Host, reason: &str) {
    let said = host.run("nodereg apply").succeeds().stdout;
    assert!(
        said.trim_end()
            .ends_with(&format!("is not in line with its configuration: {reason}.")),
        "{said}"
    );
    let json = host.run("nodereg apply -o json").succeeds().json();
    assert!(
        json["inLine"] == false && json["problems"][0]["name"] == reason,
        "{json}"
    );
}

#[test]
#[ignore = "needs Docker"]
fn a_setting_that_loses_is_named_with_the_winner_and_restarts_nothing() {
    let host = Cluster::shared().host();
    let drop_in = "/etc/kubernetes/kubelet.conf.d/50-test.conf";
    host.write(
        drop_in,
        "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\nregistryBurst: 7\n",
    );
    host.write("/etc/default/kubelet", "# --event-qps\nKUBELET_EXTRA_ARGS=--config-dir=/etc/kubernetes/kubelet.conf.d --event-qps=8\n");
    let flag =
        join_config("nodeRegistration: {kubeletExtraArgs: [{name: pods-per-core, value: '90'}]}");
    host.write(
        "/root/join.yaml",
        flag + &agent_config("kubelet: {maxPods: 60}"),
    );
    host.join("--config /root/join.yaml --wait-ready")
        .succeeds();
    let pid = host.kubelet_pid();

    host.configure(agent_config(
        "kubelet:\n  maxPods: 1\n  podsPerCore: 2\n  eventRecordQPS: 3\n  registryBurst: 4",
    ));
    let outputs = ["apply", "check", "status"]
        .map(|command| host.run(&format!("nodereg {command} 2>&1")).stdout);

    for (field, winner, value) in [
        ("maxPods: 1", "/etc/nodereg/conf.d/zz-join.yaml", 60),
        (
            "podsPerCore: 2",
            "flag --pods-per-core in /etc/nodereg/conf.d/zz-join.yaml",
            90,
        ),
        (
            "eventRecordQPS: 3",
            "flag --event-qps in /etc/default/kubelet",
            8,
        ),
        ("registryBurst: 4", drop_in, 7),
    ] {
        let warning = format!("{field} from {CONFIG} has no effect, because {winner} sets {value}");
        assert!(
            outputs.iter().all(|output| output.contains(&warning)),
            "no {warning:?} in {outputs:#?}"
        );
        let name = field.split_once(':').unwrap().0;
        assert_eq!(host.configz()[name], value);
        assert_eq!(setting(&host, name)["value"], value.to_string());
    }
    assert_out_of_line(&host, "SettingOverridden");
    assert_eq!(host.kubelet_pid(), pid);
    assert!(host.status()["pending"].is_null());

    let shown = host.run("nodereg settings event-qps").succeeds();
    shown
        .prints("/etc/default/kubelet:2")
        .prints(&format!("{CONFIG}:7 (overridden)"));
    assert_eq!(setting(&host, "clusterDomain")["source"]["kind"], "cluster");
    host.run("nodereg settings maxPod")
        .exits(2)
        .says("did you mean maxPods");

    // Every field that it lists has the running kubelet's value.
    let (configz, listed) = (
        host.configz(),
        host.run("nodereg settings -o json").succeeds().json(),
    );
    let mut compared = 0;
    for entry in listed.as_array().unwrap() {
        if let Some(running) = configz
            .get(entry["name"].as_str().unwrap())
            .filter(|it| !it.is_array())
        {
            assert_eq!(
                entry["value"],
                running.as_str().map_or(running.to_string(), str::to_owned),
                "{entry}"
            );
            compared += 1;
        }
        assert_eq!(entry["pending"], false, "{entry}");
    }
    assert!(compared > 10);
    host.configure(agent_config("kubelet: {kubeAPIBurst: 77}"));
    assert_eq!(setting(&host, "kubeAPIBurst")["pending"], true);

    // Removing the winner changes none of nodereg's files, and still takes a restart.
    host.configure(agent_config("kubelet: {eventRecordQPS: 3}"));
    assert_eq!(
        host.run("nodereg apply -o json").succeeds().json()["restarted"],
        false
    );
    host.sh("sed -i 's/ --event-qps=8//' /etc/default/kubelet");
    host.run("nodereg apply").succeeds().prints("is in line");
    assert_eq!(host.configz()["eventRecordQPS"], 3);
}

#[test]
#[ignore = "needs Docker"]
fn in_line_is_said_only_when_it_is_true() {
    let host = Cluster::shared().managed_host("");
    host.wait_ready();
    host.run("nodereg apply")
        .succeeds()
        .prints("is already in line");
    assert_eq!(host.status()["daemonRunning"], true);
    host.sh("systemctl stop nodereg");
    host.run("nodereg status")
        .succeeds()
        .prints("systemctl start nodereg");

    host.set(FATAL);
    let failed = host.run("nodereg apply -o json").exits(5).json();
    assert!(
        failed["inLine"] == false && failed["problems"][0]["name"] == "RolledBack",
        "{failed}"
    );
    assert_ne!(host.configz()["imageServiceEndpoint"], "none.sock");
    host.run("nodereg check")
        .prints("was rolled back")
        .never_mentions("nodereg apply");
    host.set("");

    host.configure(join_config(TAINTED));
    assert_out_of_line(&host, "TaintRefused");
    host.sh(&format!("rm {CONFIG}; systemctl stop kubelet"));
    assert_out_of_line(&host, "KubeletDown");
    host.restart_kubelet();
    host.configz();
    host.cluster.kubectl(&format!("delete node {}", host.name));
    host.run("nodereg apply")
        .succeeds()
        .prints("is not in line")
        .prints("NodeDeleted");
}

#[test]
#[ignore = "needs Docker"]
fn adopt_keeps_a_deletion_names_flags_and_backs_the_files_up() {
    let host = Cluster::shared().host();
    host.kubeadm_join("nodeRegistration: {kubeletExtraArgs: [{name: max-pods, value: '33'}]}");
    host.sh(&format!(
        "sed -i /^imageGCHighThresholdPercent/d {KUBELET_CONFIG}"
    ));
    host.restart_kubelet();
    let found = [KUBELET_CONFIG, ENV_FILE].map(|path| host.read(path));
    host.run("nodereg status")
        .succeeds()
        .prints("nodereg adopt");

    host.run("nodereg adopt").succeeds().says(&format!(
        "--max-pods in {ENV_FILE} overrides the field maxPods"
    ));

    let kept = ["config.yaml", "kubeadm-flags.env"]
        .map(|name| host.read(&format!("/var/lib/nodereg/adopted/{name}")));
    assert_eq!(kept, found);
    assert_eq!(
        setting(&host, "imageGCHighThresholdPercent")["source"]["file"],
        "/etc/nodereg/conf.d/00-adopted.yaml"
    );
    let taken = host
        .run("nodereg apply --from-cluster -o json")
        .succeeds()
        .json();
    assert_eq!(
        json!([taken["changed"], taken["inLine"]]),
        json!([false, true])
    );
    assert_eq!(host.configz()["imageGCHighThresholdPercent"], 85);
}
