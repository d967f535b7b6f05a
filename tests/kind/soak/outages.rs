//! Failures of the API server that nothing announces, and that the daemon must notice by itself.

use std::time::{Duration, Instant};

use serde_json::json;

use crate::support::{Cluster, METRICS, eventually};

#[test]
#[ignore = "needs Docker"]
fn a_server_that_falls_silent_counts_as_unreachable() {
    let host = Cluster::shared().managed_host(METRICS);
    let wait_reachable = |value| {
        eventually(&format!("api_reachable is {value}"), || {
            host.metric("api_reachable") == Some(value)
        });
    };
    // The Node's last change would otherwise prompt a request of the daemon's own.
    host.wait_ready();
    host.after_a_pass();
    wait_reachable(1);

    let noticed_after = host.black_hole(|| {
        let start = Instant::now();
        wait_reachable(0);
        start.elapsed()
    });

    assert!(
        noticed_after < Duration::from_secs(85),
        "it took {noticed_after:?}"
    );
    wait_reachable(1);
}

#[test]
#[ignore = "needs Docker"]
fn a_node_config_that_cannot_be_watched_is_reported() {
    let cluster = Cluster::own(&crate::support::VERSION);
    let host = cluster.managed_host(METRICS);
    cluster.apply(&json!({
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "kind": "ClusterRole",
        "metadata": {"name": "reader"},
        "rules": [{"apiGroups": ["nodereg.io"], "resources": ["*"], "verbs": ["get", "list", "watch"]}],
    }));
    cluster.kubectl("create clusterrolebinding reader --clusterrole reader --group system:nodes");
    // The group is handed to a service that does not exist, so each request for it ends in a 503.
    cluster.apply(&json!({
        "apiVersion": "apiregistration.k8s.io/v1",
        "kind": "APIService",
        "metadata": {"name": "v1alpha1.nodereg.io"},
        "spec": {
            "group": "nodereg.io",
            "version": "v1alpha1",
            "service": {"namespace": "default", "name": "absent"},
            "groupPriorityMinimum": 1000,
            "versionPriority": 100,
        },
    }));
    let ask =
        "kubectl get --raw /apis/nodereg.io/v1alpha1/nodeconfigs --as node --as-group system:nodes";
    eventually("a node's request fails", || {
        let answer = cluster.control_plane.run(ask);
        answer.stderr.contains("ServiceUnavailable")
    });
    // A running daemon would take over a minute to ask again for a resource that was absent.
    host.restart_daemon();
    let problems = || host.metric("problems{reason=\"NodeConfigUnreadable\"}");

    host.wait_event("NodeConfigUnreadable");
    eventually("the problem is counted", || problems() == Some(1));

    // A resource that is not installed is no problem.
    cluster.kubectl("delete apiservice v1alpha1.nodereg.io");
    eventually("the problem has ended", || problems().unwrap_or(0) == 0);
}
