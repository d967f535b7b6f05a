//! Faults 4 to 12, and 17: the host and its configuration at the time of the join.

use serde_json::json;

use super::{joins, refused};
use crate::support::{CURRENT, Cluster, PROMPTLY, agent_config, join_config, undisturbed};

const CONTAINERD: &str = "/etc/containerd/config.toml";

#[test]
#[ignore = "needs Docker"]
fn a_killed_join_resumes_and_a_finished_one_can_be_repeated() {
    let host = Cluster::shared().host();
    let token = &host.cluster.token;
    let kill_join_at = |milestone: &str| {
        host.run(&format!(
            "nodereg join {token} &
            until [[ -e {milestone} ]]; do kill -0 $!; sleep 0.002; done
            kill -KILL $!; wait $!"
        ))
        .exits(137);
        host.assert_no_trace_of(token);
    };
    // Holds the kubelet back, so that the join cannot end before it is killed.
    let hold = "/etc/systemd/system/kubelet.service.d/99-hold.conf";
    host.write(
        hold,
        "[Service]\nExecStartPre=sh -c 'touch /run/kubelet-starts; exec sleep infinity'\n",
    );
    host.sh("systemctl daemon-reload");

    // 5
    kill_join_at(CURRENT);
    kill_join_at("/run/kubelet-starts");
    host.sh(&format!(
        "systemctl stop kubelet; rm {hold}; systemctl daemon-reload"
    ));
    assert!(host.node().is_null());

    joins(&host, "");

    // 4
    let pid = host.kubelet_pid();
    host.assert_writes_nothing(|| undisturbed(|| host.join("")))
        .succeeds()
        .within(PROMPTLY)
        .prints("already joined");
    assert_eq!(host.kubelet_pid(), pid);

    // 5, late: the kubelet has finished by itself.
    host.wipe();
    // The kubelet makes this directory as it starts.
    host.sh("rm -r /var/lib/kubelet/plugins_registry");
    kill_join_at("/var/lib/kubelet/plugins_registry");
    host.wait_ready();
    joins(&host, "");
}

#[test]
#[ignore = "needs Docker"]
fn a_runtime_that_cannot_serve_the_kubelet_is_named() {
    let host = Cluster::shared().host();
    let token = &host.cluster.token;
    assert_eq!(
        host.run(&format!("nodereg check -o json {token}"))
            .succeeds()
            .json()["ok"],
        true
    );
    let fails = |check: &str| refused(&host, token, "", 3).says(&format!("[ERROR {check}]: "));
    let stock = host.read(CONTAINERD);
    let restart_with = |config: &str| {
        host.write(CONTAINERD, config);
        host.sh("systemctl reset-failed containerd; systemctl restart containerd");
    };

    host.sh("mkdir /run/crio; ln -s /run/containerd/containerd.sock /run/crio/crio.sock");
    fails("CRI").says("crio.sock");
    host.join("--cri-socket unix:///run/containerd/containerd.sock --dry-run")
        .succeeds();
    host.sh("rm -r /run/crio");

    // 6
    host.sh("systemctl kill --kill-who main --signal STOP containerd");
    fails("CRI").says("does not answer");
    host.sh("systemctl kill --kill-who main --signal CONT containerd; systemctl stop containerd");
    fails("CRI")
        .says("no runtime is listening")
        .says("systemctl start containerd");

    // 7
    restart_with(&format!(
        "disabled_plugins = [\"io.containerd.grpc.v1.cri\"]\n{stock}"
    ));
    fails("CRI")
        .says("CRI plugin is disabled")
        .says("disabled_plugins");

    // 17, both ways round
    restart_with(&stock.replace("SystemdCgroup = true", "SystemdCgroup = false"));
    fails("CgroupDriver").says("the systemd cgroup driver and containerd uses cgroupfs");
    restart_with(&stock);
    host.configure(agent_config("kubelet: {cgroupDriver: cgroupfs}"));
    fails("CgroupDriver").says("the cgroupfs cgroup driver and containerd uses systemd");

    host.configure("");
    joins(&host, "");
    host.run_pod();
}

#[test]
#[ignore = "needs Docker"]
fn awkward_values_arrive_whole_and_fatal_flags_are_left_out() {
    let host = Cluster::shared().host();
    // Under kubeadm this value would be split, so its quotes are not removed.
    let awkward = r#"a  b"c\d$HOME 'e' ${PATH} %n `f` é\"#;
    // 8, 9 and 10
    let args = json!([
        {"name": "node-labels", "value": "node-role.kubernetes.io/worker=,example.com/pool=batch"},
        {"name": "container-runtime", "value": "remote"},
        {"name": "provider-id", "value": awkward},
        {"name": "max-pods", "value": "'50'"},
    ]);
    host.configure(join_config(&format!(
        "nodeRegistration: {{kubeletExtraArgs: {args}}}"
    )));

    joins(&host, "")
        .says(&format!(
            "kubectl label node {} node-role.kubernetes.io/worker=",
            host.name
        ))
        .says("--container-runtime is left out")
        .says("passed whole");

    let args = host.kubelet_args();
    assert!(
        args.contains(&format!("--provider-id={awkward}"))
            && args.contains(&"--max-pods=50".into()),
        "{args:?}"
    );
    assert!(
        !args
            .iter()
            .any(|arg| arg.contains("=remote") || arg.contains("node-role")),
        "{args:?}"
    );
    let node = host.node();
    assert_eq!(node["spec"]["providerID"], awkward);
    assert_eq!(node["metadata"]["labels"]["example.com/pool"], "batch");
}

#[test]
#[ignore = "needs Docker"]
fn a_kubelet_that_is_too_old_and_a_name_that_is_taken_are_refused() {
    let cluster = Cluster::shared_at("1.34.3");
    let host = cluster.host_at("1.29.4");

    // 11
    refused(&host, &cluster.token, "", 3)
        .says("[ERROR KubeletVersion]: kubelet v1.29.4")
        .says("install a kubelet from 1.31 to 1.34");
    host.swap_kubelet("1.34.3");

    // 12
    let taken = format!("--node-name {}", cluster.control_plane.name);
    refused(&host, &cluster.token, &taken, 3)
        .says("is Ready on another machine")
        .says("--node-name");

    joins(&host, "");
}
