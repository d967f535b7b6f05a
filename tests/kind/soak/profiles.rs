//! Latency profiles, seen through the kubelet's /configz. The object is cluster-wide, so the cluster is the test's own.

use serde_json::{Value, json};

use crate::support::{Cluster, Host, KUBELET_CONFIG, Output, eventually};

const DEFAULT: &str = "Default";
const MEDIUM: &str = "MediumUpdateAverageReaction";
const LOW: &str = "LowUpdateSlowReaction";
const AUTOMATIC: &str = "restart: {policy: Automatic, spread: 0s}\nmetricsAddress: 127.0.0.1:10290";

fn spec(profile: &str) -> Value {
    json!({"workerLatencyProfile": profile})
}

fn submit(cluster: &Cluster, name: &str, spec: &Value) -> Output {
    let mut object = json!({"apiVersion": "nodereg.io/v1alpha1", "kind": "NodeConfig", "metadata": {"name": name}});
    json_patch::merge(&mut object, &json!({"spec": spec}));
    cluster
        .control_plane
        .run(&format!("echo '{object}' | kubectl apply -f -"))
}

fn publish(cluster: &Cluster, profile: &str) {
    submit(cluster, "cluster", &spec(profile)).succeeds();
}

fn recreate(cluster: &Cluster, spec: &Value) {
    cluster.kubectl("delete nodeconfig cluster --ignore-not-found");
    submit(cluster, "cluster", spec).succeeds();
}

#[track_caller]
fn assert_runs(host: &Host, profile: &str, update: &str) {
    eventually(&format!("{profile} is applied"), || {
        host.node()["metadata"]["annotations"]["nodereg.io/latency-profile"] == profile
    });
    let config = host.configz();
    assert_eq!(
        json!([
            config["nodeStatusUpdateFrequency"],
            config["nodeStatusReportFrequency"]
        ]),
        json!([update, "5m0s"])
    );
}

fn assert_the_api_server_refuses_jumps(cluster: &Cluster) {
    submit(cluster, "other", &spec(DEFAULT))
        .exits(1)
        .says("named cluster");
    for unset in [spec(DEFAULT), json!({}), Value::Null] {
        for (from, to) in [(&unset, &spec(LOW)), (&spec(LOW), &unset)] {
            recreate(cluster, from);
            submit(cluster, "cluster", to).exits(1).says(MEDIUM);
        }
    }
    cluster.kubectl("delete nodeconfig cluster");
}

#[test]
#[ignore = "needs Docker"]
fn workers_follow_each_lawful_step_and_refuse_each_jump() {
    let cluster = Cluster::own(&crate::support::VERSION);
    let first = cluster.managed_host(AUTOMATIC);
    first.wait_ready();
    assert_eq!(first.status()["problems"], json!([]));

    // Neither the missing resource nor a changed ConfigMap moves the daemon.
    cluster.kubectl("-n kube-system get configmap kubelet-config -o yaml | sed 's/^    kind: KubeletConfiguration/&\\n    maxPods: 49/' | kubectl replace -f -");
    let published = cluster.get("-n kube-system configmap kubelet-config")["data"].take();
    assert!(published.to_string().contains("maxPods: 49"), "{published}");
    first.after_a_pass();
    first.restart_daemon();
    assert!(!first.read(KUBELET_CONFIG).contains("maxPods") && first.status()["pending"].is_null());

    // The CRD's rules are tried before nodes may read it. The daemon then notices by itself.
    let install = |manifest: &str| {
        cluster.control_plane.write("/root/cluster.yaml", manifest);
        cluster.kubectl("apply -f /root/cluster.yaml");
    };
    let manifest = include_str!("../../../packaging/cluster.yaml");
    let mut documents = manifest.split("\n---\n");
    install(
        documents
            .find(|text| text.contains("name: nodeconfigs.nodereg.io"))
            .unwrap(),
    );
    cluster.kubectl("wait --for condition=established crd/nodeconfigs.nodereg.io");
    assert_the_api_server_refuses_jumps(&cluster);
    install(manifest);

    // A late joiner starts on Low, which the first node may not jump to.
    publish(&cluster, LOW);
    let late = cluster.managed_host(AUTOMATIC);
    assert_runs(&late, LOW, "1m0s");
    assert_eq!(
        late.sh("journalctl -u kubelet | grep -c 'Started kubelet.service'"),
        "1"
    );
    first.wait_status("the jump is refused", |status| {
        status.contains("prohibited")
    });

    publish(&cluster, MEDIUM);
    [&first, &late]
        .into_iter()
        .for_each(|host| assert_runs(host, MEDIUM, "20s"));
    assert!(first.wait_event("LatencyProfileApplied").contains(MEDIUM));
    assert_eq!(first.status()["latencyProfile"], MEDIUM);
    first
        .run("curl -s 127.0.0.1:10290/metrics")
        .prints(&format!(
            "nodereg_latency_profile{{profile=\"{MEDIUM}\"}} 1"
        ));
    publish(&cluster, DEFAULT);
    [&first, &late]
        .into_iter()
        .for_each(|host| assert_runs(host, DEFAULT, "10s"));

    // One node sleeps through Medium, and catches up.
    late.sh("systemctl stop nodereg");
    publish(&cluster, MEDIUM);
    publish(&cluster, LOW);
    late.sh("systemctl start nodereg");
    [&first, &late]
        .into_iter()
        .for_each(|host| assert_runs(host, LOW, "1m0s"));

    let pids = [first.kubelet_pid(), late.kubelet_pid()];
    recreate(&cluster, &spec(DEFAULT));
    let object = cluster.get("nodeconfig cluster --show-managed-fields");
    for host in [&first, &late] {
        host.wait_status("the jump is refused", |status| {
            status.contains("prohibited")
        });
        host.after_a_pass();
        host.restart_daemon();
        assert_runs(host, LOW, "1m0s");
    }
    let uid = object["metadata"]["uid"].as_str().unwrap();
    let events = cluster.get(&format!(
        "events --field-selector reason=ActionProhibited,involvedObject.uid={uid}"
    ))["items"]
        .take();
    let message = events[0]["message"].as_str().unwrap();
    assert!(
        events[1].is_null()
            && [DEFAULT, MEDIUM, LOW]
                .iter()
                .all(|name| message.contains(name)),
        "{events}"
    );
    assert_eq!(
        cluster.get("nodeconfig cluster --show-managed-fields"),
        object
    );

    cluster.kubectl("delete nodeconfig cluster");
    first.set(&format!("{AUTOMATIC}\nlatencyProfile: Default"));
    assert!(
        first
            .wait_event("ActionProhibited")
            .contains("this node's configuration")
    );
    first.run("nodereg apply").exits(2).says(MEDIUM);
    assert_eq!([first.kubelet_pid(), late.kubelet_pid()], pids);

    // The node's own profile wins, and a control plane is only checked.
    publish(&cluster, LOW);
    first.set(&format!("{AUTOMATIC}\nlatencyProfile: {MEDIUM}"));
    assert_runs(&first, MEDIUM, "20s");
    let control_plane = &cluster.control_plane;
    control_plane.install_binary();
    control_plane.sh("nodereg adopt");
    assert_eq!(
        control_plane.run("nodereg apply -o json").succeeds().json()["changed"],
        false
    );
    control_plane
        .run("nodereg check")
        .prints("--node-monitor-grace-period=50s")
        .prints("wants 5m");
}
