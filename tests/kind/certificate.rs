//! The client certificate that nodereg obtains for the kubelet.

use serde_json::json;

use crate::support::{Cluster, Host, eventually};

const CURRENT: &str = "/var/lib/kubelet/pki/kubelet-client-current.pem";

/// Replaces the certificate, in place, with one for the same key that is 99 % through its life.
fn age_certificate(host: &Host) {
    let request = host.sh(&format!("openssl x509 -x509toreq -in {CURRENT} -signkey {CURRENT}"));
    let (signer, directory) = (&host.cluster.control_plane, format!("/tmp/{}", host.name));
    signer.write(&format!("{directory}/request"), request);
    signer.write(
        &format!("{directory}/ca.conf"),
        "[ca]\ndatabase=index\nserial=serial\npolicy=names\nx509_extensions=client\n\
         [names]\norganizationName=supplied\ncommonName=supplied\n\
         [client]\nextendedKeyUsage=clientAuth\n",
    );
    let certificate = signer.sh(&format!(
        "cd {directory}; touch index
        at() {{ date -u -d \"$1\" +%Y%m%d%H%M%SZ; }}
        openssl ca -batch -notext -config ca.conf -name ca -md sha256 -create_serial -outdir . -in request \
            -cert /etc/kubernetes/pki/ca.crt -keyfile /etc/kubernetes/pki/ca.key \
            -startdate $(at '-99 hours') -enddate $(at '+1 hour')"
    ));
    let key = host.sh(&format!("openssl ec -in {CURRENT}"));
    host.write(CURRENT, format!("{certificate}\n{key}\n"));
}

#[test]
#[ignore = "needs Docker"]
fn it_is_stored_in_the_kubelets_layout_and_the_kubelet_rotates_it() {
    let host = Cluster::shared().host();
    host.join("").succeeds();

    let target = || host.sh(&format!("readlink {CURRENT}"));
    let first = target();
    let shape = first.replace(|c: char| c.is_ascii_digit(), "0");
    assert_eq!(shape, "/var/lib/kubelet/pki/kubelet-client-0000-00-00-00-00-00.pem");
    assert_eq!(host.sh(&format!("stat -c %a {first} /etc/kubernetes/kubelet.conf")), "600\n600");
    let pem = host.read(CURRENT);
    assert!(pem.starts_with("-----BEGIN CERTIFICATE-----") && pem.ends_with("PRIVATE KEY-----"));
    assert_eq!(
        host.sh(&format!("openssl x509 -in {CURRENT} -noout -subject -nameopt RFC2253")),
        format!("subject=CN=system:node:{},O=system:nodes", host.name)
    );
    assert_eq!(
        host.read_yaml("/etc/kubernetes/kubelet.conf")["users"],
        json!([{"name": "default-auth", "user": {"client-certificate": CURRENT, "client-key": CURRENT}}])
    );
    let ca = "/etc/kubernetes/pki/ca.crt";
    assert_eq!(host.read(ca), host.cluster.control_plane.read(ca));
    assert!(!host.exists("/etc/kubernetes/bootstrap-kubelet.conf"));

    age_certificate(&host);
    host.sh("systemctl restart kubelet");

    eventually("the kubelet stores a new certificate", || target() != first);
    host.sh(&format!("openssl x509 -in {CURRENT} -noout -checkend 86400"));
}
