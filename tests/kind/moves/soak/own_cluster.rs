//! Moves that involve the control plane.

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::moves::{KUBELET_CONF, Life};
use crate::support::{CURRENT, Cluster, Container, ENV_FILE, Host, Token};

const PKI: &str = "/etc/kubernetes/pki";

/// The CAs in ca.crt and in kubelet.conf.
fn trusted(host: &Host) -> [String; 2] {
    let config = host.read_yaml(KUBELET_CONF);
    let data = config["clusters"][0]["cluster"]["certificate-authority-data"].as_str();
    let embedded = BASE64_STANDARD
        .decode(data.expect("an embedded CA"))
        .unwrap();
    [
        host.read(&format!("{PKI}/ca.crt")),
        String::from_utf8(embedded).unwrap(),
    ]
}

#[track_caller]
fn assert_trusts(host: &Host, authorities: &[&str]) {
    for bundle in trusted(host) {
        assert!(
            authorities
                .iter()
                .all(|authority| bundle.contains(authority))
                && bundle.matches("BEGIN CERTIFICATE").count() == authorities.len(),
            "{}: {bundle}",
            host.name
        );
    }
}

/// Upstream's step for a node: an admin edits both files and restarts the kubelet.
fn trust_by_hand(host: &Host, authorities: &[&str]) {
    host.write(&format!("{PKI}/ca.crt"), authorities.join("\n") + "\n");
    host.sh(&format!(
        "sed -i \"s|\\(certificate-authority-data:\\).*|\\1 $(base64 -w 0 {PKI}/ca.crt)|\" {KUBELET_CONF}
        systemctl restart kubelet"
    ));
}

/// `working` hosts must carry on. The others may fail, but not with the advice to start over.
#[track_caller]
fn assert_never_disowned(working: &[&Host], cut_off: &[&Host]) {
    let run = |host: &Host, command: &str| {
        host.run(&format!("nodereg {command}"))
            .never_mentions("another cluster")
            .never_mentions("nodereg reset")
    };
    for host in working {
        run(host, "check");
        run(host, "apply").succeeds();
        let status = run(host, "status -o json").succeeds().json();
        assert_eq!(status["registered"], true, "{status:#}");
    }
    for host in cut_off {
        run(host, "check");
        run(host, "apply");
        let status = run(host, "status -o json").succeeds().json();
        assert_eq!(status["reachable"], false, "{status:#}");
    }
}

fn assert_a_control_plane_keeps_its_address(node: &Container) {
    node.install_binary();
    node.sh("nodereg adopt");
    let before = node.read(ENV_FILE);
    node.sh("address=$(hostname -I | cut -d ' ' -f 1)
        ip link add eth1 type veth peer peer1; ip address add 192.0.2.10/24 dev eth1
        sed -i \"s/$address/192.0.2.10/\" /etc/nodereg/conf.d/*.yaml");

    node.run("nodereg apply").exits(2).says("control plane");

    assert_eq!(node.read(ENV_FILE), before);
}

/// A cluster is too dear to start for the control plane's address alone, so that comes last here.
#[test]
#[ignore = "needs Docker"]
fn nodes_outlive_a_ca_rotation_and_a_control_plane_keeps_its_address() {
    let cluster = Cluster::own(&crate::support::VERSION);
    let control_plane = &cluster.control_plane;
    let hosts = [(); 3].map(|()| cluster.host());
    for host in &hosts {
        host.join("").succeeds();
    }
    let lives = hosts.each_ref().map(Life::begin);
    let [by_hand, by_join, asleep] = &hosts;
    control_plane.write("/root/rotate-ca.sh", include_str!("rotate-ca.sh"));
    let rotate = |stage: &str| control_plane.sh(&format!("bash /root/rotate-ca.sh {stage}"));
    asleep.sh("systemctl stop kubelet");

    rotate("trust-both");
    let [old, new] = ["old", "new"].map(|name| control_plane.read(&format!("{PKI}/{name}.crt")));
    let digest = control_plane.sh(&format!(
        "openssl x509 -in {PKI}/new.crt -noout -pubkey | openssl pkey -pubin -outform der | sha256sum"
    ));
    let token = Token {
        pin: format!("sha256:{}", &digest[..64]),
        ..cluster.token.clone()
    };
    assert_never_disowned(&[by_hand, by_join], &[]);

    trust_by_hand(by_hand, &[&new, &old]);
    by_hand.wait_healthy();
    let joined = by_join.join_with(&token, "-o json").succeeds();
    assert_eq!(joined.json()["restarted"], true);
    lives[1].assert_goes_on(by_join);
    assert_never_disowned(&[by_hand, by_join], &[]);
    assert_trusts(by_hand, &[&old, &new]);
    assert_trusts(by_join, &[&old, &new]);

    rotate("reissue");
    assert_never_disowned(&[by_hand, by_join], &[asleep]);

    // Nothing has made the kubelets renew, so the cluster now refuses all their certificates.
    rotate("drop-old");
    trust_by_hand(by_hand, &[&new]);
    assert_never_disowned(&[], &[by_hand, by_join, asleep]);

    for (host, life) in hosts.iter().zip(&lives) {
        host.join_with(&token, "")
            .succeeds()
            .never_mentions("another cluster");
        life.assert_goes_on(host);
        host.write("/run/new.crt", &new);
        host.sh(&format!("openssl verify -CAfile /run/new.crt {CURRENT}"));
        // The API server calls the kubelet with a certificate from the new CA.
        host.configz();
    }
    assert_never_disowned(&[by_hand, by_join, asleep], &[]);
    assert_trusts(by_hand, &[&new]);
    assert_trusts(by_join, &[&old, &new]);
    assert_trusts(asleep, &[&old, &new]);

    assert_a_control_plane_keeps_its_address(control_plane);
}
