//! The client certificate that nodereg obtains for the kubelet.

use serde_json::json;

use crate::support::{CURRENT, Cluster, eventually};

#[test]
#[ignore = "needs Docker"]
fn it_is_stored_in_the_kubelets_layout_and_the_kubelet_rotates_it() {
    let host = Cluster::shared().host();
    host.join("").succeeds();

    let target = || host.sh(&format!("readlink {CURRENT}"));
    let first = target();
    let shape = first.replace(|c: char| c.is_ascii_digit(), "0");
    assert_eq!(
        shape,
        "/var/lib/kubelet/pki/kubelet-client-0000-00-00-00-00-00.pem"
    );
    assert_eq!(
        host.sh(&format!("stat -c %a {first} /etc/kubernetes/kubelet.conf")),
        "600\n600"
    );
    let pem = host.read(CURRENT);
    assert!(pem.starts_with("-----BEGIN CERTIFICATE-----") && pem.ends_with("PRIVATE KEY-----"));
    assert_eq!(
        host.sh(&format!(
            "openssl x509 -in {CURRENT} -noout -subject -nameopt RFC2253"
        )),
        format!("subject=CN=system:node:{},O=system:nodes", host.name)
    );
    assert_eq!(
        host.read_yaml("/etc/kubernetes/kubelet.conf")["users"],
        json!([{"name": "default-auth", "user": {"client-certificate": CURRENT, "client-key": CURRENT}}])
    );
    let ca = "/etc/kubernetes/pki/ca.crt";
    assert_eq!(host.read(ca), host.cluster.control_plane.read(ca));
    assert!(!host.exists("/etc/kubernetes/bootstrap-kubelet.conf"));

    host.redate_certificate("-99 hours", "+1 hour");
    host.sh("systemctl restart kubelet");

    eventually("the kubelet stores a new certificate", || target() != first);
    host.sh(&format!(
        "openssl x509 -in {CURRENT} -noout -checkend 86400"
    ));
}
