//! A worker whose own address changes.

use super::Life;
use crate::support::{Cluster, ENV_FILE, Host, eventually, join_config};

fn renumber(host: &Host, address: &str) {
    host.sh(&format!(
        "ip -4 address flush eth1; ip address add {address}/24 dev eth1"
    ));
}

/// Approves the kubelet's request for this address, and waits until it serves that certificate.
fn assert_is_known_by(host: &Host, address: &str) {
    let (name, cluster) = (&host.name, &host.cluster);
    let query = r#"jsonpath={.status.addresses[?(@.type=="InternalIP")].address}"#;
    eventually("the Node has the address", || {
        cluster.kubectl(&format!("get node {name} -o '{query}'")) == address
    });
    let names_it = |script: &str| {
        let text = host.run(script).stdout;
        text.split([',', '\n'])
            .any(|entry| entry.trim() == format!("IP Address:{address}"))
    };
    eventually("the serving certificate has the address", || {
        let requests =
            cluster.get("csr --field-selector spec.signerName=kubernetes.io/kubelet-serving");
        for csr in requests["items"].as_array().into_iter().flatten() {
            let spec = &csr["spec"];
            if spec["username"] == format!("system:node:{name}")
                && csr["status"]["conditions"].is_null()
                && names_it(&format!(
                    "base64 -d <<<{} | openssl req -noout -text",
                    spec["request"]
                ))
            {
                cluster.kubectl(&format!("certificate approve {}", csr["metadata"]["name"]));
            }
        }
        names_it("openssl s_client -connect 127.0.0.1:10250 | openssl x509 -noout -text")
    });
}

/// The API server cannot reach these addresses, so nothing here may ask it for /configz or logs.
#[test]
#[ignore = "needs Docker"]
fn apply_follows_a_new_address_and_the_daemon_does_not() {
    let host = Cluster::shared().blank_host();
    host.sh("ip link add eth1 type veth peer peer1; ip link set peer1 up; ip link set eth1 up");
    renumber(&host, "192.0.2.10");
    host.install_deb("1.0.0");
    let fields = "nodeIP: {subnets: [192.0.2.0/24]}
kubelet: {serverTLSBootstrap: true}
restart: {policy: Automatic, spread: 0s}";
    host.set(fields);
    host.join("").succeeds();
    let life = Life::begin(&host);
    assert_is_known_by(&host, "192.0.2.10");

    let pid = host.kubelet_pid();
    renumber(&host, "192.0.2.20");
    host.after_a_pass();
    assert_eq!(host.kubelet_pid(), pid);
    assert!(host.read(ENV_FILE).contains("--node-ip=192.0.2.10"));

    let apply = || host.run("nodereg apply -o json").succeeds().json();
    assert_eq!(apply()["restarted"], true);
    assert_is_known_by(&host, "192.0.2.20");
    life.assert_goes_on(&host);

    let pid = host.kubelet_pid();
    host.sh("ip address add 198.51.100.30/24 dev eth1");
    host.configure(join_config(
        "nodeRegistration: {kubeletExtraArgs: [{name: node-ip, value: 198.51.100.30}]}",
    ));
    host.after_a_pass();
    assert_eq!(host.kubelet_pid(), pid);

    assert_eq!(apply()["restarted"], true);
    assert_is_known_by(&host, "198.51.100.30");
    life.assert_goes_on(&host);
    assert_eq!(apply()["changed"], false);
}
