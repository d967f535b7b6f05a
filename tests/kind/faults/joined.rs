//! Faults 13 to 16: what befalls a joined node. The daemon mends it or names it.

use std::time::Instant;

use serde_json::json;

use crate::support::{Cluster, ENV_FILE, Host, PROMPTLY, eventually, join_config, undisturbed};

/// Asserts that the daemon logs a problem with this reason, promptly after `fault`, and returns it.
#[track_caller]
fn named(host: &Host, reason: &str, fault: impl FnOnce()) -> String {
    let now = host.sh("echo $EPOCHREALTIME");
    let read =
        format!("journalctl --quiet --all --output cat --since @{now} NODEREG_REASON={reason}");
    undisturbed(|| {
        fault();
        let start = Instant::now();
        let message = host.sh(&format!(
            "until [[ -n $({read}) ]]; do sleep 0.1; done; {read}"
        ));
        assert!(
            start.elapsed() <= PROMPTLY,
            "{reason} was named after {:?}",
            start.elapsed()
        );
        message
    })
}

fn configure(host: &Host, taint: &str, pool: &str) {
    let args =
        format!("[{{name: max-pods, value: '50'}}, {{name: node-labels, value: pool={pool}}}]");
    host.configure(join_config(&format!(
        "nodeRegistration: {{taints: [{{key: {taint}, effect: NoSchedule}}], kubeletExtraArgs: {args}}}"
    )));
}

#[test]
#[ignore = "needs Docker"]
fn lost_flags_a_deleted_node_and_changed_marks_are_mended_or_named() {
    let cluster = Cluster::shared();
    let host = cluster.blank_host();
    configure(&host, "a", "first");
    host.install_deb("1.0.0");
    super::joins(&host, "");

    // 13
    host.sh(&format!("systemctl stop nodereg; rm {ENV_FILE}"));
    host.restart_kubelet();
    assert_eq!(host.configz()["maxPods"], 50);
    host.after_a_pass();

    // 14
    let message = named(&host, "NodeDeleted", || {
        drop(cluster.kubectl(&format!("delete node {}", host.name)))
    });
    assert!(
        message.contains("has been deleted") && message.contains("nodereg join"),
        "{message}"
    );
    host.run("nodereg join").succeeds();
    assert_eq!(
        json!([host.taints(), host.node()["metadata"]["labels"]["pool"]]),
        json!([["a=:NoSchedule"], "first"])
    );

    // 15
    let message = named(&host, "TaintRefused", || configure(&host, "b", "second"));
    host.wait_label("pool", "second");
    assert!(
        message.contains(&format!("kubectl taint node {} b:NoSchedule", host.name)),
        "{message}"
    );
    cluster.kubectl(&format!(
        "taint node {} b:NoSchedule a:NoSchedule-",
        host.name
    ));
    host.wait_ready();
    assert_eq!(host.status()["problems"], json!([]));

    // A kubelet that registers by itself brings the labels, and they must become nodereg's again.
    cluster.kubectl(&format!("delete node {}", host.name));
    host.restart_kubelet();
    eventually("the daemon has claimed its label", || {
        host.node()["metadata"]["annotations"]["nodereg.io/owned-labels"] == "pool"
    });
    configure(&host, "b", "third");
    host.wait_label("pool", "third");
}

#[test]
#[ignore = "needs Docker"]
fn an_expired_or_lost_certificate_is_named_and_join_replaces_it() {
    let cluster = Cluster::shared();
    let host = cluster.managed_host("");
    host.wait_ready();
    host.run_pod();
    let identity = || {
        let pod = cluster.get(&format!("pod {}", host.name));
        json!([
            host.node()["metadata"]["uid"],
            pod["status"]["containerStatuses"][0]["containerID"]
        ])
    };
    let before = identity();
    let renew = format!("nodereg join --token {}", cluster.token.value());

    // 16, expired
    let message = named(&host, "CertificateUnusable", || {
        host.redate_certificate("-2 hours", "-1 hour")
    });
    assert!(message.contains("fresh token"), "{message}");
    host.sh("systemctl restart kubelet");
    host.run("nodereg check")
        .exits(3)
        .prints("certificate expired")
        .prints("fresh token");
    undisturbed(|| host.run("nodereg join"))
        .exits(4)
        .within(PROMPTLY)
        .says("expired")
        .says("kubeadm token create");
    host.run(&renew).succeeds();
    assert_eq!(identity(), before);

    // 16, lost. The first repair dies between storing the certificate and restarting the kubelet.
    host.after_a_pass();
    let message = named(&host, "CertificateUnusable", || {
        drop(host.sh("rm -r /var/lib/kubelet/pki"))
    });
    assert!(message.contains("is lost"), "{message}");
    let pid = host.kubelet_pid();
    host.write(
        "/root/bin/systemctl",
        "#!/bin/sh\n[ $1 != restart ] || exec kill -KILL $PPID\nexec /usr/bin/systemctl \"$@\"\n",
    );
    host.run(&format!(
        "chmod +x /root/bin/systemctl; PATH=/root/bin:$PATH {renew} || exit"
    ))
    .exits(137);
    assert_eq!(host.kubelet_pid(), pid);
    host.run("nodereg join").succeeds();
    assert_ne!(host.kubelet_pid(), pid);
    assert_eq!(identity(), before);
    host.assert_no_trace_of(&cluster.token);
}
