//! Workers joined with the command lines, files and units of the tools that call `kubeadm join`.
//! The tools themselves do not run. The hosts have no sudo, so `env` stands in for it.

use super::{assert_settled, assert_settled_with, kubelet_unit, link_as_kubeadm};
use crate::support::{Cluster, ENV_FILE, Host, agent_config, join_config, lasting_taints};

const CANNOT_ARRIVE: &str = "[WARNING SettingsCannotArrive]";
const SUDO: &str = "env -i PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const UNINITIALIZED: &str = "node.cluster.x-k8s.io/uninitialized";
const SENTINEL: &str = "/run/cluster-api/bootstrap-success.complete";

fn address(host: &Host) -> String {
    host.sh("hostname -I | cut -d ' ' -f 1")
}

#[track_caller]
fn assert_tainted_from_the_start(host: &Host, taint: &str, join: impl FnOnce()) {
    let versions = host.node_versions_during(join);
    let has_it = |node| lasting_taints(node).iter().any(|found| found == taint);
    assert!(
        !versions.is_empty() && versions.iter().all(has_it),
        "{versions:#?}"
    );
}

/// A machine image with the package and the link, and the file of Cluster API's OpenStack template.
fn cluster_api_host(path: &str) -> Host {
    let host = Cluster::shared().blank_host();
    host.install_deb("1.0.0");
    link_as_kubeadm(&host);
    let (name, token) = (&host.name, &host.cluster.token);
    let (endpoint, pin, token) = (&token.endpoint, &token.pin, token.value());
    host.write(
        path,
        join_config(&format!(
            "
            discovery:
              bootstrapToken:
                apiServerEndpoint: {endpoint}
                caCertHashes:
                - {pin}
                token: {token}
            nodeRegistration:
              kubeletExtraArgs:
              - name: cloud-provider
                value: external
              - name: provider-id
                value: openstack:///'{name}'
              name: '{name}'
              taints:
              - effect: NoSchedule
                key: {UNINITIALIZED}"
        )),
    );
    host
}

#[test]
#[ignore = "needs Docker"]
fn cluster_api_by_cloud_init_and_after_it_a_reboot() {
    let file = "/run/kubeadm/kubeadm-join-config.yaml";
    let host = cluster_api_host(file);
    let name = &host.name;

    assert_tainted_from_the_start(&host, &format!("{UNINITIALIZED}=:NoSchedule"), || {
        host.sh(&format!(
            "mkdir /run/cluster-api; kubeadm join --config {file} --v 5 && echo success > {SENTINEL}"
        ));
    });
    assert_eq!(
        host.node()["spec"]["providerID"],
        format!("openstack:///{name}")
    );

    // The cloud controller gives the Node its address, and Cluster API removes its taint.
    let status = format!(
        r#"{{"status":{{"addresses":[{{"type":"InternalIP","address":"{}"}}]}}}}"#,
        address(&host)
    );
    host.cluster.kubectl(&format!(
        "patch node {name} --subresource status -p '{status}'"
    ));
    host.cluster
        .kubectl(&format!("taint node {name} {UNINITIALIZED}-"));
    host.reboot();
    assert!(!host.exists(file));
    host.wait_healthy();
    host.wait_status("the daemon has made a pass", |status| {
        status.contains("is joined")
    });

    assert_settled(&host);
    assert_eq!(
        host.run("nodereg apply -o json").succeeds().json()["changed"],
        false
    );
    assert!(!host.taints().concat().contains(UNINITIALIZED));
    for reason in ["Drift", "TaintRefused", "InvalidConfiguration"] {
        assert_eq!(host.events(reason), [""; 0]);
    }
}

#[test]
#[ignore = "needs Docker"]
fn cluster_api_by_ignition() {
    let host = cluster_api_host("/etc/kubeadm.yml");
    host.write(
        "/etc/kubeadm.sh",
        format!(
            "#!/bin/bash
set -e
kubeadm join --config /etc/kubeadm.yml
mkdir -p /run/cluster-api && echo success > {SENTINEL}
mv /etc/kubeadm.yml /tmp/
"
        ),
    );
    host.write(
        "/etc/systemd/system/kubeadm.service",
        "[Unit]
ConditionPathExists=/etc/kubeadm.yml
After=network.target
[Service]
Type=oneshot
ExecStart=/etc/kubeadm.sh
",
    );

    host.sh(
        "chmod 700 /etc/kubeadm.sh; systemctl start kubeadm || { journalctl -u kubeadm; exit 1; }",
    );

    assert!(host.exists(SENTINEL));
    host.wait_ready();
    // No cloud controller runs here to give the Node its address.
    assert_settled_with(&host, &["NoInternalIP"]);
    host.sh("rm /tmp/kubeadm.yml");
    host.assert_no_trace_of(&host.cluster.token);
}

#[test]
#[ignore = "needs Docker"]
fn kubeone() {
    let host = Cluster::shared().host();
    link_as_kubeadm(&host);
    let (name, address, token) = (&host.name, address(&host), &host.cluster.token);
    let flags = [
        ("volume-plugin-dir", "/var/lib/kubelet/volumeplugins"),
        ("node-ip", &address),
        ("system-reserved", "cpu=20m,memory=20Mi"),
        (
            "eviction-hard",
            "memory.available<10Mi,nodefs.available<1Mi",
        ),
        ("max-pods", "60"),
        ("pod-max-pids", "-1"),
    ];
    let list = flags.map(|(name, value)| format!("{{name: {name}, value: '{value}'}}"));
    host.write(
        "/root/kubeone/cfg/worker_1.yaml",
        join_config(&format!(
            "
            discovery:
              bootstrapToken:
                apiServerEndpoint: {}
                token: {}
                unsafeSkipCAVerification: true
            nodeRegistration:
              criSocket: unix:///run/containerd/containerd.sock
              kubeletExtraArgs: [{}]
              name: {name}
              taints: null",
            token.endpoint,
            token.value(),
            list.join(", ")
        )),
    );

    host.run(&format!(
        "cd /root; {SUDO} kubeadm --v=6 join --config=./kubeone/cfg/worker_1.yaml"
    ))
    .succeeds()
    .never_mentions(&token.secret);
    host.sh("find /etc/kubernetes/pki/ -name '*.crt' -exec chmod 600 {} +");

    // KubeOne's upgrade splits this file on spaces, and fails on a word without `=`.
    let file = host.read(ENV_FILE);
    let words = file
        .strip_prefix("KUBELET_KUBEADM_ARGS=")
        .expect("one variable");
    let words: Vec<_> = words.trim_matches('"').split(' ').collect();
    assert!(words.iter().all(|word| word.contains('=')), "{file}");
    let args = host.kubelet_args();
    for flag in flags.map(|(name, value)| format!("--{name}={value}")) {
        assert!(
            args.contains(&flag) && words.contains(&flag.as_str()),
            "{flag}: {args:?}\n{file}"
        );
    }
    host.wait_ready();
    assert_settled_with(&host, &["PartialEviction"]);
}

/// Kubespray's own unit and files. It starts the kubelet before the join.
fn install_kubespray_kubelet(host: &Host) {
    let (name, address) = (&host.name, address(host));
    host.sh("mv /usr/bin/kubelet /usr/local/bin
        rm -r /etc/systemd/system/kubelet.service.d
        mkdir /etc/kubernetes/ssl; ln -s /etc/kubernetes/ssl /etc/kubernetes/pki");
    host.write(
        "/etc/systemd/system/kubelet.service",
        r"[Unit]
After=containerd.service
Wants=containerd.service

[Service]
EnvironmentFile=-/etc/kubernetes/kubelet.env
ExecStart=/usr/local/bin/kubelet \
		$KUBE_LOGTOSTDERR \
		$KUBE_LOG_LEVEL \
		$KUBELET_API_SERVER \
		$KUBELET_ADDRESS \
		$KUBELET_PORT \
		$KUBELET_HOSTNAME \
		$KUBELET_ARGS \
		$DOCKER_SOCKET \
		$KUBELET_NETWORK_PLUGIN \
		$KUBELET_VOLUME_PLUGIN \
		$KUBELET_CLOUDPROVIDER
Restart=always
RestartSec=10s

[Install]
WantedBy=multi-user.target
",
    );
    host.write(
        "/etc/kubernetes/kubelet.env",
        format!(
            r#"KUBE_LOG_LEVEL="--v=2"
KUBELET_ADDRESS="--node-ip={address}"
KUBELET_HOSTNAME="--hostname-override={name}"

KUBELET_ARGS="--bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf \
--config=/etc/kubernetes/kubelet-config.yaml \
--kubeconfig=/etc/kubernetes/kubelet.conf \
--runtime-cgroups=/system.slice/containerd.service \
  "
KUBELET_CLOUDPROVIDER=""

PATH=/usr/local/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
"#
        ),
    );
    host.write(
        "/etc/kubernetes/kubelet-config.yaml",
        format!(
            "apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
address: {address}
authentication:
  x509:
    clientCAFile: /etc/kubernetes/ssl/ca.crt
cgroupDriver: systemd
failCgroupV1: false
containerRuntimeEndpoint: unix:///var/run/containerd/containerd.sock
maxPods: 77
rotateCertificates: true
staticPodPath: /etc/kubernetes/manifests
# A kubelet in a container needs the rest.
cgroupRoot: /kubelet
evictionHard: {{nodefs.available: 0%}}
failSwapOn: false
imageGCHighThresholdPercent: 100
"
        ),
    );
    host.sh("systemctl daemon-reload; systemctl enable --now kubelet");
}

#[test]
#[ignore = "needs Docker"]
fn kubespray_whose_unit_reads_neither_of_kubeadms_files() {
    let host = Cluster::shared().host();
    link_as_kubeadm(&host);
    install_kubespray_kubelet(&host);
    let (name, token) = (&host.name, &host.cluster.token);
    let (endpoint, pin, token) = (&token.endpoint, &token.pin, token.value());
    host.write(
        "/etc/kubernetes/kubeadm-client.conf",
        join_config(&format!(
            "
            discovery:
              bootstrapToken:
                apiServerEndpoint: {endpoint}
                token: {token}
                caCertHashes:
                - {pin}
              tlsBootstrapToken: {token}
            timeouts:
              discovery: 60s
            caCertPath: /etc/kubernetes/ssl/ca.crt
            nodeRegistration:
              name: '{name}'
              criSocket: unix:///var/run/containerd/containerd.sock
              taints:
              - effect: NoSchedule
                key: node-role.kubernetes.io/calico-rr"
        )),
    );
    host.configure(agent_config("kubelet: {podPidsLimit: 1000}"));
    let theirs = || {
        let files = host.sh("cat /etc/kubernetes/{kubelet.env,kubelet-config.yaml}");
        (kubelet_unit(&host), files)
    };
    let before = theirs();

    host.sh("/usr/local/bin/kubeadm config validate --config /etc/kubernetes/kubeadm-client.conf");
    assert_tainted_from_the_start(
        &host,
        "node-role.kubernetes.io/calico-rr=:NoSchedule",
        || {
            host.run(
            "timeout -k 120s 120s /usr/local/bin/kubeadm join --config /etc/kubernetes/kubeadm-client.conf \
             --ignore-preflight-errors=DirAvailable--etc-kubernetes-manifests --skip-phases=",
        )
        .succeeds()
        .says(CANNOT_ARRIVE)
        .says("podPidsLimit");
        },
    );

    host.wait_ready();
    assert_eq!(theirs(), before);
    assert_eq!(host.configz()["maxPods"], 77);

    // Kubespray then points the kubelet at its own load balancer.
    host.serve(
        6443,
        &format!("socat TCP-LISTEN:6443,bind=127.0.0.1,fork,reuseaddr TCP:{endpoint}"),
    );
    host.sh("sed -i 's|server:.*|server: https://localhost:6443|' /etc/kubernetes/kubelet.conf");
    host.restart_kubelet();
    host.run("nodereg apply").succeeds();
    let status = host.status();
    assert!(
        status["server"] == "https://localhost:6443" && status["registered"] == true,
        "{status:#}"
    );
}

#[test]
#[ignore = "needs Docker"]
fn minikube_whose_unit_has_literal_flags() {
    let host = Cluster::shared().host();
    let (name, address) = (&host.name, address(&host));
    let binaries = "/var/lib/minikube/binaries/v1.34.3";
    host.sh(&format!(
        "mkdir -p {binaries}; mv /usr/bin/kubelet {binaries}; ln -s /usr/bin/nodereg {binaries}/kubeadm
        rm /etc/systemd/system/kubelet.service"
    ));
    host.write(
        "/lib/systemd/system/kubelet.service",
        format!(
            "[Service]
ExecStart={binaries}/kubelet
Restart=always
StartLimitInterval=0
RestartSec=600ms

[Install]
WantedBy=multi-user.target
"
        ),
    );
    let flags = format!(
        "--bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf --config=/var/lib/kubelet/config.yaml \
         --hostname-override={name} --kubeconfig=/etc/kubernetes/kubelet.conf --node-ip={address}"
    );
    host.write(
        "/etc/systemd/system/kubelet.service.d/10-kubeadm.conf",
        format!(
            "[Unit]\nWants=containerd.service\n\n[Service]\nExecStart=\nExecStart={binaries}/kubelet {flags}\n\n[Install]\n"
        ),
    );
    host.sh("systemctl daemon-reload; systemctl start kubelet");
    // Of these, only the setting in the configuration file has a way to the kubelet.
    host.configure(
        join_config("nodeRegistration: {kubeletExtraArgs: [{name: max-pods, value: '60'}]}")
            + &agent_config("kubelet: {podPidsLimit: 1000}"),
    );
    let before = kubelet_unit(&host);

    host.run(&format!(
        "{SUDO} env PATH=\"{binaries}:$PATH\" kubeadm join {} --ignore-preflight-errors=all \
         --cri-socket unix:///run/containerd/containerd.sock --node-name={name}",
        host.cluster.token
    ))
    .succeeds()
    .says(CANNOT_ARRIVE)
    .says("max-pods");
    host.sh("systemctl daemon-reload && systemctl enable kubelet && systemctl start kubelet");

    host.wait_ready();
    assert_eq!(kubelet_unit(&host), before);
    assert_eq!(host.kubelet_args().join(" "), flags);
    let config = host.configz();
    assert!(
        config["podPidsLimit"] == 1000 && config["maxPods"] == 110,
        "{config:#}"
    );
    // This kubelet is on no ordinary PATH: only the unit says where it is.
    assert_eq!(host.status()["kubeletHealthy"], true);
    assert_eq!(
        host.run("nodereg apply -o json").succeeds().json()["changed"],
        false
    );
}
