//! Upgrades that succeed.

use crate::control_plane;
use crate::support::{Cluster, Container, ENV_FILE, Host, Workload, eventually, lab};
use crate::upgrades::{UPGRADE, cluster, worker};
use crate::versions::outcome;

#[test]
#[ignore = "needs Docker"]
fn three_workers_go_from_1_32_to_1_34_and_no_budget_is_ever_broken() {
    let cluster = cluster();
    let workload = Workload::new(&cluster);
    let hosts = [(); 3].map(|()| worker(&workload, "1.32.3"));
    workload.run("Deployment", 3, 2);
    workload.run("StatefulSet", 3, 2);
    cluster.control_plane.install_binary();
    let pods = workload.watch();

    for (old, new) in [("1.32.3", "1.33.4"), ("1.33.4", "1.34.3")] {
        hosts.iter().for_each(|host| host.swap_kubelet(new));
        let first = &hosts[0];
        first
            .run("nodereg status")
            .prints(&format!("v{old}, healthy; v{new} is installed"))
            .prints(&format!("-v{old}\n+v{new}"));
        first
            .run("nodereg check")
            .prints(&format!("kubelet v{old} runs, and v{new} is installed"));
        eventually("`nodes` shows both versions", || {
            cluster
                .control_plane
                .sh(&format!(
                    "nodereg nodes -l kubernetes.io/hostname={}",
                    first.name
                ))
                .contains(&format!("v{old}->v{new}"))
        });
        // Two at once leave the budgets to do the work, and the third for the pods to go to.
        for batch in hosts.chunks(2) {
            let running = Vec::from_iter(batch.iter().map(|host| host.spawn(UPGRADE)));
            for upgrade in running {
                upgrade
                    .finish()
                    .succeeds()
                    .says("cordoned")
                    .prints("is in line")
                    .never_mentions("not proved");
            }
        }
        for host in &hosts {
            assert!(
                host.running_version() == new
                    && !host.is_cordoned()
                    && !host.exists("/opt/nodereg/kubelet")
            );
        }
    }

    for app in ["deployment", "statefulset"] {
        let (fewest, all) = pods.fewest_ready(app, 3);
        assert!(
            fewest == 2 && all >= 9,
            "{app}: {fewest} Ready at worst, of {all}"
        );
    }
}

/// Its API server becomes 1.34.3, and its ConfigMaps what `kubeadm upgrade apply` leaves, with one new setting.
fn upgrade_the_control_plane(cluster: &Cluster) {
    cluster.kubectl(r"-n kube-system get configmap kubeadm-config kubelet-config -o yaml |
        sed 's/kubernetesVersion: .*/kubernetesVersion: v1.34.3/; s/^\( *\)kind: KubeletConfiguration/&\n\1maxPods: 77/' | kubectl replace -f -");
    upgrade_the_api_server(&cluster.control_plane);
}

fn upgrade_the_api_server(node: &Container) {
    node.write(
        "/root/image.tar",
        lab::read_image("1.34.3", "/kind/images/control-plane-kube-apiserver.tar"),
    );
    node.sh("ctr -n k8s.io images import /root/image.tar
        sed -i s/:v1.33.4/:v1.34.3/ /etc/kubernetes/manifests/kube-apiserver.yaml");
    eventually("the new API server is ready", || {
        let answer = node.run(
            "curl -skf https://127.0.0.1:6443/readyz; curl -sk https://127.0.0.1:6443/version",
        );
        answer.stdout.contains("v1.34.3")
    });
}

#[test]
#[ignore = "needs Docker"]
fn a_control_planes_kubelet_waits_for_the_oldest_api_server() {
    let cluster = Cluster::own("1.33.4");
    let second = cluster.control_plane_host();
    control_plane::configure(&second, "");
    let key = control_plane::upload_certificates(&cluster);
    second
        .join(&format!(
            "--control-plane --certificate-key {key} --wait-ready"
        ))
        .succeeds();
    // Its kubelet.conf leads to its own API server, which is the newer one from here on.
    upgrade_the_api_server(&second);
    second.swap_kubelet("1.34.3");

    second
        .run("nodereg apply --drain")
        .exits(3)
        .says("a newer minor than the control plane, v1.33.4");

    upgrade_the_control_plane(&cluster);
    second
        .run("nodereg apply --drain")
        .succeeds()
        .says("cordoned")
        .never_mentions("renews its Lease");
    assert!(second.running_version() == "1.34.3" && !second.is_cordoned());
    assert_eq!(second.sh("curl -sk https://127.0.0.1:6443/readyz"), "ok");
}

#[test]
#[ignore = "needs Docker"]
fn the_result_is_that_of_kubeadm_upgrade_node() {
    let cluster = Cluster::own("1.33.4");
    let (ours, theirs) = (cluster.host(), cluster.blank_host());
    ours.join("--wait-ready").succeeds();
    theirs.kubeadm_join("");
    upgrade_the_control_plane(&cluster);
    for host in [&ours, &theirs] {
        host.swap_kubelet("1.34.3");
    }

    ours.run(UPGRADE).succeeds();
    theirs.swap_program("kubeadm", "1.34.3");
    theirs.sh("kubeadm upgrade node; systemctl restart kubelet");
    let result = |host: &Host| {
        eventually("the Node has the new version", || {
            host.node()["status"]["nodeInfo"]["kubeletVersion"] == "v1.34.3"
        });
        let mut facts = outcome(host);
        facts.insert(
            host.read_yaml("/var/lib/kubelet/instance-config.yaml")
                .to_string(),
        );
        facts
    };
    let (our_facts, their_facts) = (result(&ours), result(&theirs));
    let different = Vec::from_iter(our_facts.symmetric_difference(&their_facts));
    assert!(
        different.is_empty(),
        "{different:#?}\nours: {}",
        ours.read(ENV_FILE)
    );
    assert_eq!(ours.configz()["maxPods"], 77);
}
