//! The manual's way from a kubeadm cluster to an upgraded pool, and out of nodereg again.

use serde_json::json;

use crate::support::{Cluster, Workload, commands_in, lab};

#[test]
#[ignore = "needs Docker"]
fn kubeadms_workers_become_an_upgraded_pool_and_nodereg_then_leaves_no_trace() {
    let page = include_str!("../../../docs/tutorial.md");
    let [adopt, install, pool, preview, upgrade] =
        commands_in(page, page.lines().next().unwrap())[..]
    else {
        panic!("the tutorial has other steps");
    };
    let cluster = Cluster::own("1.34.3");
    let admin = &cluster.control_plane;
    let workload = Workload::new(&cluster);
    let workers = [(); 2].map(|()| cluster.host_at("1.33.4"));
    workers
        .iter()
        .for_each(|worker| worker.kubeadm_join(&workload.registration()));
    workload.run("Deployment", 2, 1);
    let pids = || workers.each_ref().map(|worker| worker.kubelet_pid());
    let before = pids();

    for worker in &workers {
        worker.install_deb("1.0.0");
        worker.sh(adopt);
    }
    cluster.provide_controller();
    admin.sh(install);
    admin.sh(&pool
        .replace("worker-1", &workers[0].name)
        .replace("worker-2", &workers[1].name));
    cluster
        .existing_pool("workers")
        .edit(json!({"rollout": {"soak": "1s"}}));
    workers
        .iter()
        .for_each(|worker| worker.swap_kubelet("1.34.3"));
    let shown = admin.sh(preview);
    assert!(shown.contains("NeedsDrain") && pids() == before, "{shown}");
    admin.sh(upgrade);
    assert!(
        workers
            .iter()
            .all(|worker| worker.running_version() == "1.34.3" && !worker.is_cordoned())
    );

    cluster.nodereg_token("--pool workers");
    workers
        .iter()
        .for_each(|worker| drop(worker.sh("dpkg --purge nodereg")));
    lab::run("add-program", &[&admin.name, "jq"]);
    let clean = commands_in(
        include_str!("../../../docs/install.md"),
        "## Remove nodereg",
    )[0];
    admin.sh(&format!("cd /usr/share/doc/nodereg\n{clean}"));
    let left = admin.sh("kubectl get nodes,crd,clusterroles,clusterrolebindings -o yaml; kubectl -n kube-system get leases,roles -o name; kubeadm token list");
    for trace in [
        "nodereg.io",
        "io/nodereg-pool",
        "name: nodereg:",
        "k8s.io/nodereg:",
        "bootstrappers:nodereg",
        "nodereg-controller",
        "RegistrationProblem",
    ] {
        assert!(!left.contains(trace), "{trace} is left");
    }
    assert!(
        workers
            .iter()
            .all(|worker| worker.is_ready() && worker.taints().len() == 1)
    );
}
