//! A node whose pods come and go by themselves.

use serde_json::json;

use crate::proof::cordoned_host;
use crate::proof::pods::{Pod, container, minimal_spec, run_workload, wait_no_canary};

#[test]
#[ignore = "needs Docker"]
fn twenty_good_changes_stand_among_jobs_crashes_and_a_rolling_deployment() {
    let host = cordoned_host("");
    let running = |script: &str| {
        json!([container(
            &host,
            "main",
            json!({"command": ["busybox", "sh", "-c", script]})
        )])
    };
    Pod::run(
        &host,
        "crashing",
        json!({"containers": running("busybox sleep 7; exit 1")}),
    );
    let name = run_workload(
        &host,
        "Deployment",
        json!({"terminationGracePeriodSeconds": 2}),
    );
    let mut spec = minimal_spec(&host);
    spec["restartPolicy"] = "Never".into();
    spec["containers"] = running("busybox sleep $((3 + RANDOM % 8)); exit $((RANDOM % 2))");
    let job = json!({
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"generateName": format!("{name}-")},
        "spec": {"backoffLimit": 0, "ttlSecondsAfterFinished": 8, "template": {"spec": spec}},
    });
    let control_plane = &host.cluster.control_plane;
    control_plane.sh(&format!("kubectl scale deployment {name} --replicas 2"));
    control_plane.sh(&format!(
        "until [[ -e /tmp/{name}-done ]]; do
            kubectl create -f - <<<'{job}'; kubectl rollout restart deployment {name}
            kubectl rollout status deployment {name}
        done </dev/null >/tmp/{name}-log 2>&1 &"
    ));

    for change in 0..20 {
        host.set(&format!("kubelet: {{maxPods: {}}}", 50 + change));
        let result = host.run("nodereg apply -o json").succeeds().json();
        assert_eq!(
            (&result["restarted"], &result["unproved"]),
            (&json!(true), &json!([]))
        );
    }
    let log = control_plane.sh(&format!("touch /tmp/{name}-done; cat /tmp/{name}-log"));
    let rounds = log.matches("successfully rolled out").count();
    assert!(rounds >= 20, "only {rounds} rollouts beside twenty changes");
    control_plane.sh(&format!("kubectl delete deployment {name}"));
    wait_no_canary(&host);
}
