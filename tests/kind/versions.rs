//! Each kubelet version beside a twin that kubeadm joined, and version skew.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::support::{Cluster, Host, eventually, join_config};

/// All that a join decides about a kubelet and its Node, one fact a line, without the node's name.
pub fn outcome(host: &Host) -> BTreeSet<String> {
    host.wait_ready();
    eventually("the not-ready taint is gone", || {
        !host.node()["spec"].to_string().contains("not-ready")
    });
    let node = host.node();
    let mut args = host.kubelet_args();
    args.sort();
    let mut facts = BTreeSet::from([
        format!("flags: {args:?}"),
        format!("taints: {}", node["spec"]["taints"]),
    ]);
    let (config, metadata) = (host.configz(), &node["metadata"]);
    for (kind, map) in [
        ("configz", &config),
        ("label", &metadata["labels"]),
        ("annotation", &metadata["annotations"]),
    ] {
        let entries = map.as_object().expect("a map").iter();
        facts.extend(
            entries
                .map(|(key, value)| format!("{kind} {key}: {value}").replace(&host.name, "NODE")),
        );
    }
    facts
}

fn assert_same_outcome_as_kubeadm(host: &Host) {
    let twin = host.cluster.blank_host();
    let discovery = host.cluster.token.discovery();
    let config = join_config(&format!(
        "
        {discovery}
        patches: {{directory: /root/patches}}
        nodeRegistration:
          ignorePreflightErrors: [SystemVerification] # kubeadm wants the kernel's build options
          taints: [{{key: example.com/dedicated, value: batch, effect: NoSchedule}}]
          kubeletExtraArgs:
            - {{name: node-labels, value: example.com/pool=batch}}
            - {{name: max-pods, value: '50'}}"
    ));
    for (machine, program) in [(host, "nodereg"), (&twin, "kubeadm")] {
        machine.write("/root/join.yaml", &config);
        machine.write(
            "/root/patches/kubeletconfiguration.yaml",
            "podPidsLimit: 1000",
        );
        machine.sh(&format!("{program} join --config /root/join.yaml"));
    }

    let (mut ours, theirs) = (outcome(host), outcome(&twin));
    // The one intended difference: nodereg notes which labels are its own to change or remove.
    assert!(
        ours.remove(r#"annotation nodereg.io/owned-labels: "example.com/pool""#),
        "{ours:#?}"
    );
    let only_ours: Vec<_> = ours.difference(&theirs).collect();
    let only_theirs: Vec<_> = theirs.difference(&ours).collect();
    assert!(
        ours == theirs,
        "only after nodereg: {only_ours:#?}\nonly after kubeadm: {only_theirs:#?}"
    );
}

#[track_caller]
fn assert_info_is_the_kubelets(host: &Host, kube_proxy_version: &str) {
    let reported = || host.node()["status"]["nodeInfo"].take();
    eventually("the kubelet reports that kubeProxyVersion", || {
        reported()["kubeProxyVersion"] == kube_proxy_version
    });
    let info: Value = host.run("nodereg info -o json").succeeds().json();
    assert_eq!(info, reported());
}

fn assert_drop_in_for_kubeadm(version: &'static str, gate_is_on_by_default: bool) {
    let host = Cluster::shared_at(version).host();
    let kube_proxy_version = |gate_is_on| {
        if gate_is_on {
            String::new()
        } else {
            format!("v{version}")
        }
    };

    assert_same_outcome_as_kubeadm(&host);
    crate::callers::assert_knows_every_field(&host);
    host.run_pod();
    assert_info_is_the_kubelets(&host, &kube_proxy_version(gate_is_on_by_default));

    let flipped = !gate_is_on_by_default;
    host.sh(&format!(
        "nodereg join --config /root/join.yaml --feature-gates DisableNodeKubeProxyVersion={flipped}"
    ));
    assert_info_is_the_kubelets(&host, &kube_proxy_version(flipped));

    // kubeadm reads the files and the annotation back, and must find the runtime's socket in them.
    host.sh("kubeadm upgrade node phase kubelet-config; systemctl restart kubelet");
    assert_eq!(
        host.configz()["containerRuntimeEndpoint"],
        "unix:///var/run/containerd/containerd.sock"
    );
}

#[test]
#[ignore = "needs Docker"]
fn a_drop_in_for_kubeadm_1_32() {
    assert_drop_in_for_kubeadm("1.32.3", false);
}

#[test]
#[ignore = "needs Docker"]
fn a_drop_in_for_kubeadm_1_34() {
    assert_drop_in_for_kubeadm("1.34.3", true);
}

#[test]
#[ignore = "needs Docker"]
fn a_kubelet_may_be_three_minors_older_than_the_cluster() {
    let host = Cluster::shared_at("1.32.3").host_at("1.29.4");

    host.join("--wait-ready").succeeds();
    assert_info_is_the_kubelets(&host, "v1.29.4");
}

#[test]
#[ignore = "needs Docker"]
fn a_kubelet_newer_than_the_cluster_is_refused() {
    let host = Cluster::shared_at("1.33.4").host_at("1.34.3");

    let refusal = host.assert_writes_nothing(|| host.join(""));

    refusal
        .exits(3)
        .says("[ERROR KubeletVersion]: ")
        .says("1.34.3")
        .says("1.33.4");
}

mod soak {
    use super::*;

    #[test]
    #[ignore = "needs Docker"]
    fn a_drop_in_for_kubeadm_1_33() {
        assert_drop_in_for_kubeadm("1.33.4", true);
    }
}
