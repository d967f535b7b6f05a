//! A join that the controller admits, many requests at once, and the end of a start-up taint.

use serde_json::json;

use crate::support::{Cluster, eventually};
use crate::{join, numbers, summarise};

const ROUNDS: usize = 5;
const REQUESTS: usize = 500;

pub fn run(cluster: &Cluster) {
    cluster.run_controller_unit();
    let pool = cluster.pool("admitting", json!({}));
    pool.wait_updated();
    let token = cluster.nodereg_token("--pool admitting");
    let round = |_| {
        (
            join::measure(&cluster.host(), &format!("nodereg join {token}")),
            join::join_with_kubeadm(&cluster.host()),
        )
    };
    let (ours, theirs): (Vec<_>, Vec<_>) = (0..ROUNDS).map(round).unzip();
    println!(
        "nodereg / kubeadm: time {:.2}",
        join::seconds("through the controller", &ours) / join::seconds("kubeadm", &theirs)
    );

    pool.edit(json!({"startup": {"csiDrivers": ["disks"]}}));
    let lift = |_| {
        let host = cluster.host();
        host.join_with(&token, "--wait-ready").succeeds();
        pool.wait_note(&host.name, "Starting");
        let times = numbers(&cluster.control_plane.sh(&format!(
            r#"kubectl patch csinode {0} --type merge --patch '{{"spec": {{"drivers": [{{"name": "disks", "nodeID": "a"}}]}}}}' >/dev/null
            echo $EPOCHREALTIME
            while kubectl get node {0} -o 'jsonpath={{.spec.taints}}' | grep -c starting >/dev/null; do :; done; echo $EPOCHREALTIME"#,
            host.name
        )));
        times[1] - times[0]
    };
    summarise(
        "from the last driver to the end of the taint",
        "s",
        (0..ROUNDS).map(lift).collect(),
    );

    let request = json!({
        "apiVersion": "certificates.k8s.io/v1", "kind": "CertificateSigningRequest", "metadata": {"generateName": "many-"},
        "spec": {"request": "%s", "signerName": "kubernetes.io/kube-apiserver-client-kubelet", "usages": ["client auth"]},
    });
    let control_plane = &cluster.control_plane;
    control_plane.sh(&format!(
        r"mkdir /root/many; cd /root/many; openssl ecparam -name prime256v1 -genkey -out key
        for n in {{1..{REQUESTS}}}; do
            printf '{request}' $(openssl req -new -key key -subj /O=system:nodes/CN=system:node:many-$n | base64 -w 0) >$n
            printf 'next\nurl=https://{}/apis/certificates.k8s.io/v1/certificatesigningrequests\ndata=@%s\noutput=/dev/null\n' $n
            printf 'cacert=/etc/kubernetes/pki/ca.crt\noauth2-bearer={}\nheader=content-type:application/json\n'
        done | tail -n +2 >requests",
        token.endpoint,
        token.value()
    ));
    let admitted = || {
        numbers(&control_plane.sh(
            "curl -s 127.0.0.1:10291/metrics | sed -n 's/^nodereg_controller_admissions_total //p'",
        ))[0]
    };
    let before = admitted();
    let time = crate::seconds(|| {
        control_plane.sh("cd /root/many; curl -sS --parallel --parallel-max 100 -K requests");
        eventually("all are approved", || {
            admitted() - before >= REQUESTS as f64
        });
    });
    println!("{REQUESTS} requests filed at once and decided in {time:.1} s");
    cluster.kubectl("delete nrpool admitting");
}
