//! Taking over from kubeadm, and leaving.

use crate::support::{CURRENT, Cluster, ENV_FILE, KUBELET_CONFIG, STATE};

const OWN_SETTINGS: &str = "patches: {directory: /root/patches}\n\
    nodeRegistration: {taints: [{key: a, effect: NoSchedule}], kubeletExtraArgs: [{name: v, value: '1'}, {name: node-labels, value: pool=a}]}";

#[test]
#[ignore = "needs Docker"]
fn adopting_keeps_the_nodes_settings_and_restarts_nothing() {
    for (version, by_join) in [(crate::support::VERSION.as_str(), false), ("1.33.4", true)] {
        let host = Cluster::shared_at(version).host();
        host.run("nodereg adopt").exits(1).says("nothing to adopt");
        host.write("/root/patches/kubeletconfiguration.yaml", "maxPods: 48");
        host.kubeadm_join(OWN_SETTINGS);
        let before = (
            host.kubelet_pid(),
            host.read(ENV_FILE),
            host.read(KUBELET_CONFIG),
        );

        host.assert_writes_nothing(|| host.run("nodereg adopt --dry-run"))
            .succeeds()
            .prints("maxPods: 48");
        host.write(
            "/root/join.yaml",
            crate::support::agent_config("labels: {more: b}"),
        );
        let adopted = if by_join {
            host.join("--config /root/join.yaml -o json")
        } else {
            host.run("nodereg adopt -o json")
        };
        assert_eq!(adopted.succeeds().json()["changed"], true);
        for again in ["adopt", "apply"] {
            assert_eq!(
                host.run(&format!("nodereg {again} -o json"))
                    .succeeds()
                    .json()["changed"],
                false
            );
        }
        // A label from --config is the one thing that may be new.
        let env = host.read(ENV_FILE);
        assert_eq!(
            (host.kubelet_pid(), host.read(KUBELET_CONFIG)),
            (before.0, before.2)
        );
        assert!(
            if by_join {
                env.contains("--node-labels=more=b,pool=a")
            } else {
                env == before.1
            },
            "{env}"
        );

        // The derived file is the one place to edit, and a damaged state is rebuilt from the node.
        host.sh(&format!("echo '{{' >{STATE}"));
        host.run("nodereg apply")
            .exits(1)
            .says("is damaged")
            .says("nodereg adopt");
        host.sh(&format!("rm {STATE}; nodereg adopt; sed -i 's/pool: a/pool: b/' /etc/nodereg/conf.d/00-adopted.yaml; nodereg apply"));
        assert_eq!(host.node()["metadata"]["labels"]["pool"], "b");
        host.run("nodereg render")
            .succeeds()
            .prints("maxPods: 48")
            .prints("--v=1")
            .prints("a:NoSchedule");
    }
}

#[test]
#[ignore = "needs Docker"]
fn reset_asks_spares_volumes_and_lets_the_machine_join_again() {
    let host = Cluster::shared().managed_host("labels: {pool: a}");
    let volume = "/var/lib/kubelet/plugins/test/volume";
    host.sh(&format!(
        "mkdir -p /srv/data {volume}; echo kept >/srv/data/file; mount --bind /srv/data {volume}"
    ));
    host.wait_ready();

    host.run("nodereg reset").exits(1).says("--force");
    host.run("nodereg reset --dry-run")
        .succeeds()
        .prints("-KUBELET_KUBEADM_ARGS")
        .never_mentions("PRIVATE KEY");
    assert!(host.exists(CURRENT) && host.kubelet_pid() != 0);

    host.run("echo y | nodereg reset")
        .succeeds()
        .says(&format!("kubectl drain {}", host.name))
        .prints("kubectl delete node");
    host.after_a_pass();
    let left = host.sh(
        "find /etc/kubernetes /etc/nodereg /var/lib/kubelet/{pki,*.yaml,*.env} ! -type d 2>/dev/null || true",
    );
    assert_eq!(
        (left.as_str(), host.kubelet_pid()),
        ("/etc/nodereg/conf.d/test.yaml", 0)
    );
    assert_eq!(
        (
            host.read(&format!("{volume}/file")).as_str(),
            &host.status()["phase"]
        ),
        ("kept", &"Left".into())
    );
    assert_eq!(
        host.run("nodereg reset -o json").succeeds().json()["changed"],
        false
    );

    host.join("--wait-ready").succeeds();
}
