//! The files in tests/cases/classes. Unit tests hold nodereg's tables against the same files.

use std::collections::BTreeSet;

use serde_json::{Map, Value, json};

use crate::proof::pods::{
    Pod, container, offer_devices, run_static_pod, run_workload, tasks, tuned,
};
use crate::proof::{cordoned_host, items};
use crate::support::{Cluster, Host, KUBELET_CONFIG, VERSION, eventually, join_config};

const BASE: &str = "kubelet: {allowedUnsafeSysctls: [net.core.somaxconn]}";
const PROVIDERS: &str = "apiVersion: kubelet.config.k8s.io/v1
kind: CredentialProviderConfig
providers:
- {name: none, apiVersion: credentialprovider.kubelet.k8s.io/v1, matchImages: [example.invalid], defaultCacheDuration: 1m}";

fn settings_of(host: &Host) -> BTreeSet<String> {
    let settings = BTreeSet::from_iter(
        host.sh(include_str!("kubelet-settings.sh"))
            .lines()
            .map(str::to_owned),
    );
    assert!(
        ["maxPods", "syncFrequency", "--root-dir"]
            .iter()
            .all(|name| settings.contains(*name)),
        "{settings:?}"
    );
    settings
}

#[test]
#[ignore = "needs Docker"]
fn every_field_and_flag_of_the_oldest_and_the_newest_kubelet_has_a_class() {
    let classed = include_str!("../../../cases/classes/settings.txt").lines();
    let classed = BTreeSet::from_iter(classed.map(str::to_owned));
    for version in ["1.29.4", &VERSION] {
        let unknown = &settings_of(&Cluster::shared().host_at(version)) - &classed;
        assert!(
            unknown.is_empty(),
            "add these to settings.txt and src/model/class.rs: {unknown:?}"
        );
    }
}

/// The AgentConfiguration's fields and the JoinConfiguration's for a batch, as far as this kubelet has them.
fn documents(host: &Host, known: &BTreeSet<String>, batch: &Value) -> (String, String) {
    let part = |name: &str, prefix: &str| {
        let mut part: Map<String, Value> = batch[name].as_object().cloned().unwrap_or_default();
        part.retain(|key, _| known.contains(&format!("{prefix}{key}")));
        part
    };
    let mut agent: Value = serde_yaml::from_str(BASE).unwrap();
    json_patch::merge(&mut agent["kubelet"], &part("kubelet", "").into());
    let help = host.sh("kubelet --help");
    let default_of = |gate: &str| {
        let line = help.lines().find(|line| {
            line.trim_start()
                .trim_start_matches("kube:")
                .starts_with(&format!("{gate}=true|false"))
        })?;
        Some(line.contains("default=true"))
    };
    if let Some(gates) = agent["kubelet"]
        .get_mut("featureGates")
        .and_then(Value::as_object_mut)
    {
        gates.retain(|gate, _| default_of(gate).is_some());
    }
    for gate in items(&batch["flip"]).filter_map(Value::as_str) {
        match default_of(gate) {
            Some(is_on) => agent["kubelet"]["featureGates"][gate] = (!is_on).into(),
            None => eprintln!("this kubelet cannot flip {gate}"),
        }
    }
    let flags = part("flags", "--")
        .into_iter()
        .map(|(name, value)| json!({"name": name, "value": value}));
    (
        format!("kubelet: {}", agent["kubelet"]),
        format!(
            "nodeRegistration: {{kubeletExtraArgs: {}}}",
            Value::from_iter(flags)
        ),
    )
}

#[test]
#[ignore = "needs Docker"]
fn no_live_or_predicted_setting_touches_a_container_or_stops_new_pods() {
    let host = cordoned_host(BASE);
    host.write("/etc/providers.yaml", PROVIDERS);
    host.sh("install -D /bin/true /etc/providers/none; mkdir /etc/other-kubelet.d; echo nameserver 192.0.2.53 >/etc/other-resolv.conf");
    let with = |more: Value| json!([container(&host, "main", more)]);
    let limits = json!({"resources": {"limits": {"cpu": "100m", "memory": "32Mi"}}});
    let sidecar = container(&host, "sidecar", json!({"restartPolicy": "Always"}));
    let mount = json!({"volumeMounts": [{"name": "data", "mountPath": "/data"}]});
    let pods = [
        (
            "data",
            json!({"containers": with(mount), "volumes": [{"name": "data", "emptyDir": {}}]}),
        ),
        ("guaranteed", json!({"containers": with(limits)})),
        ("never", json!({"restartPolicy": "Never"})),
        ("sidecar", json!({"initContainers": [sidecar]})),
        ("sysctl", tuned()),
        ("device", json!({"containers": with(offer_devices(&host))})),
    ];
    let pods = pods.map(|(name, spec)| Pod::run(&host, name, spec));
    run_static_pod(&host);
    let daemon = run_workload(&host, "DaemonSet", json!({}));
    let in_data_pod = |script: &str| {
        host.cluster.kubectl(&format!(
            "exec {} -- busybox sh -c '{script}'",
            pods[0].name
        ))
    };
    in_data_pod("echo kept >/data/file");
    let (known, running) = (settings_of(&host), tasks(&host));
    assert_eq!(
        running.len(),
        17,
        "eight sandboxes, eight containers and a sidecar"
    );

    let address = host.node()["status"]["addresses"][0]["address"].take();
    let file = include_str!("../../../cases/classes/live.yaml")
        .replace("NODE_ADDRESS", address.as_str().unwrap());
    let file: Value = serde_yaml::from_str(&file).unwrap();
    for batch in items(&file["batches"]) {
        let cuts_off = batch["kubelet"]["enableServer"] == false;
        let waiver = if cuts_off {
            "--ignore-preflight-errors KubeletServer"
        } else {
            ""
        };
        for (agent, join) in [
            documents(&host, &known, batch),
            (BASE.to_owned(), String::new()),
        ] {
            host.set(&agent);
            host.configure(join_config(&join));
            let output = host
                .run(&format!("nodereg apply -o json {waiver}"))
                .succeeds();
            let result = output
                .never_mentions("SettingLeftOut")
                .never_mentions("a new pod starts")
                .json();
            assert_eq!(result["restarted"], true);
            Pod::run(&host, "new", json!({})).delete();
            assert!(tasks(&host).is_superset(&running), "{agent} {join}");
            pods.iter().for_each(Pod::assert_unharmed);
        }
    }
    assert_eq!(in_data_pod("busybox cat /data/file"), "kept");
    host.cluster.kubectl(&format!("delete daemonset {daemon}"));
}

#[test]
#[ignore = "needs Docker"]
fn the_kubelet_exits_on_each_value_that_is_refused_as_fatal_and_on_no_near_miss() {
    let host = cordoned_host("");
    let cases: Value =
        serde_yaml::from_str(include_str!("../../../cases/classes/late.yaml")).unwrap();
    let good = host.read_yaml(KUBELET_CONFIG);
    let command = format!("kubelet {}", host.kubelet_args().join(" "));
    host.sh("systemctl stop kubelet");
    for fatal in items(&cases["fatal"]) {
        host.set(&format!("kubelet: {fatal}"));
        host.run("nodereg apply").exits(2);
        let mut config = good.clone();
        json_patch::merge(&mut config, fatal);
        host.write("/tmp/config.yaml", config.to_string());
        host.run(&format!("timeout 60 {command} --config /tmp/config.yaml"))
            .exits(1);
    }
    host.set(&format!("kubelet: {}", cases["harmless"]));
    host.sh("systemctl start kubelet");
    host.run("nodereg apply").succeeds();
    eventually("the kubelet has the values", || {
        host.configz()["containerLogMaxSize"] == "40M"
    });
}
