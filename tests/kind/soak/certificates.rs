//! The end of each certificate of a control plane, and the commands that nodereg names for them.

use crate::support::{Cluster, VERSION, eventually};

#[test]
#[ignore = "needs Docker"]
fn a_control_planes_certificates_are_all_watched_and_the_named_command_renews_one() {
    let cluster = Cluster::own(&VERSION);
    let admin = &cluster.control_plane;
    admin.install_deb("1.0.0");
    admin.sh("nodereg adopt");
    let status = || admin.run("nodereg status -o json").succeeds().json();
    let files = status()["certificates"].to_string();
    let kubeadms = admin
        .run("kubeadm certs check-expiration -o json")
        .succeeds()
        .json();
    let known = ["certificates", "certificateAuthorities"]
        .map(|kind| kubeadms[kind].as_array().unwrap().len());
    assert_eq!(
        files.matches("notAfter").count(),
        1 + known[0] + known[1],
        "{files}"
    );

    admin.sh(r"printf 'apiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\ncertificateValidityPeriod: 47h\n' >/root/short.yaml
        kubeadm certs renew apiserver --config /root/short.yaml; systemctl reload nodereg");
    let problem = status()["problems"][0].take();
    assert!(
        problem["name"] == "CertificateEnding" && problem.to_string().contains("pki/apiserver.crt"),
        "{problem}"
    );
    eventually("`nodes` shows it", || {
        admin.sh("nodereg nodes").contains(" 46h ")
    });
    assert!(status()["certificate"]["secondsLeft"].as_i64() > Some(300 * 86_400));

    admin.sh(problem["fix"].as_str().unwrap().split('`').nth(1).unwrap());
    assert_eq!(status()["problems"].to_string(), "[]");

    // As `kubeadm init` leaves it until its last phase.
    admin.sh("conf=/etc/kubernetes/kubelet.conf
        kubeadm kubeconfig user --client-name system:node:$(hostname) --org system:nodes --validity-period 480h >$conf.new; mv $conf.new $conf");
    admin
        .run("nodereg status")
        .prints("it is in /etc/kubernetes/kubelet.conf")
        .prints("kubelet-finalize");
}
