//! A pool upgrades members that have no configuration for it, under the packaged RBAC and the daemon's sandbox.

use serde_json::json;

use crate::pools::with_controller;
use crate::support::{Host, Workload, eventually};
use crate::upgrades::{cluster, mend_the_installed_kubelet, spoil_the_installed_kubelet, worker};

#[test]
#[ignore = "needs Docker"]
fn a_dying_kubelet_touches_one_member_and_a_good_one_reaches_all_within_their_budgets() {
    let cluster = with_controller(cluster());
    let workload = Workload::new(&cluster);
    let mut hosts = [(); 3].map(|()| worker(&workload, "1.33.4"));
    hosts.sort_by(|one, other| one.name.cmp(&other.name));
    let [first, second, third] = &hosts;
    workload.run("Deployment", 3, 2);
    workload.run("StatefulSet", 3, 2);
    let pods = workload.watch();
    let names = Vec::from_iter(hosts.iter().map(|host| &host.name));
    let rollout = json!({"strategy": "Drain", "maxUnavailable": "67%", "soak": "5s"});
    let pool = cluster.pool("upgrade", json!({"nodeNames": names, "rollout": rollout}));
    pool.wait_updated();
    let others = || [second, third].map(Host::kubelet_pid);
    let untouched = others();

    pool.edit(json!({"kubeletVersion": "1.35"}));
    assert!(
        pool.wait("Halted", "NodeRefused")
            .contains("beyond the control plane's")
    );
    pool.edit(json!({"kubeletVersion": "1.34"}));
    assert!(
        pool.wait("Progressing", "WaitingForKubelet")
            .contains(&third.name)
    );
    pool.edit(json!({"kubeletVersion": null}));
    hosts.iter().for_each(|host| host.swap_kubelet("1.34.3"));
    hosts.iter().for_each(spoil_the_installed_kubelet);

    pool.edit(json!({"kubeletVersion": "1.34"}));
    assert!(pool.wait("Halted", "RolledBack").contains(&first.name));
    first.wait_event("RolledBack");
    eventually("the first is back", || {
        first.is_ready() && !first.is_cordoned()
    });
    assert!(first.running_version() == "1.33.4" && others() == untouched);

    hosts.iter().for_each(mend_the_installed_kubelet);
    cluster.kubectl("annotate nrpool upgrade nodereg.io/retry=1");
    for host in &hosts {
        eventually("the member is upgraded", || {
            host.node()["status"]["nodeInfo"]["kubeletVersion"] == "v1.34.3"
        });
    }
    pool.wait_updated();
    for host in &hosts {
        assert!(
            host.running_version() == "1.34.3"
                && !host.is_cordoned()
                && !host.exists("/opt/nodereg/kubelet")
        );
    }
    for app in ["deployment", "statefulset"] {
        let (fewest, all) = pods.fewest_ready(app, 3);
        assert!(
            fewest == 2 && all >= 6,
            "{app}: {fewest} Ready at worst, of {all}"
        );
    }
    cluster.kubectl("delete nrpool upgrade");
}
