use serde_json::{Value, json};

use super::files::Rendered;
use super::*;
use crate::cluster::settings::ClusterSettings;
use crate::config::Config;
use crate::error::{Result, Warnings};
use crate::host::Host;
use crate::model::flag::Flag;
use crate::model::join;
use crate::model::spec::{NodeSpec, Patch, PatchKind};
use crate::yaml;

fn spec_on(host: &Host, config: &Config, current: Option<&NodeSpec>) -> NodeSpec {
    let warnings = &mut Warnings::default();
    node_spec(config, host, current, Unresolved::Fail, warnings).unwrap()
}

fn rendered(spec: &NodeSpec, kubelet: &str, cluster: &str, config: Value) -> Result<Rendered> {
    let settings = ClusterSettings {
        kubelet: config,
        ..ClusterSettings::default()
    };
    let base = base(&settings, &cluster.parse().unwrap());
    let host = Host::sample(kubelet);
    render(spec, &base, &host, &mut Warnings::default())
}

/// The node's config.yaml in a cluster with this kubelet configuration.
fn config_of(spec: &NodeSpec, cluster_config: Value) -> Result<Value> {
    let files = rendered(spec, "1.34.3", "1.34.3", cluster_config)?.files;
    Ok(yaml::to_json(&files.config.unwrap()).unwrap())
}

#[test]
fn built_in_flags_follow_the_clusters_kubeadm_and_fit_the_kubelet() {
    let flags = |kubelet, cluster| {
        let rendered = rendered(&NodeSpec::sample(), kubelet, cluster, json!({}));
        join(rendered.unwrap().files.flags(), " ")
    };
    assert_eq!(
        flags("1.29.4", "1.30.3"),
        "--container-runtime-endpoint=unix:///var/run/containerd/containerd.sock \
         --pod-infra-container-image=registry.k8s.io/pause:3.9"
    );
    assert_eq!(
        flags("1.32.3", "1.34.3"),
        "--pod-infra-container-image=registry.k8s.io/pause:3.10.1"
    );
    assert_eq!(flags("1.35.0", "1.34.3"), "");
    assert_eq!(flags("1.34.3", "1.37.0"), "");
}

#[test]
fn the_base_fills_only_what_the_cluster_leaves_unset() {
    let settings = ClusterSettings {
        cluster: json!({"networking": {"serviceSubnet": "fd00::/108,10.0.0.0/16"}}),
        kubelet: json!({"cgroupDriver": "", "healthzPort": 0, "rotateCertificates": false, "future": {"a": 1}}),
    };
    let config = base(&settings, &"1.34.3".parse().unwrap()).config;
    assert_eq!(config["clusterDNS"], json!(["fd00::a"]));
    assert_eq!(config["cgroupDriver"], "systemd");
    assert_eq!(config["healthzPort"], 0);
    assert_eq!(config["rotateCertificates"], true);
    assert_eq!(config["future"], json!({"a": 1}));
    let defaults = base(&ClusterSettings::default(), &"1.34.3".parse().unwrap());
    assert_eq!(defaults.config["clusterDNS"], json!(["10.96.0.10"]));
}

#[test]
fn patches_apply_in_order_under_the_nodes_own_settings() {
    let patch = |kind, body| Patch {
        file: "p".into(),
        kind,
        body,
    };
    let mut spec = NodeSpec::sample();
    spec.patches = vec![
        patch(
            PatchKind::Strategic,
            json!({"evictionHard": {"$patch": "replace", "b": "2"}, "maxPods": 1, "port": null}),
        ),
        patch(
            PatchKind::Merge,
            json!({"evictionHard": {"c": "3"}, "containerRuntimeEndpoint": "unix:///other"}),
        ),
        patch(
            PatchKind::Json,
            json!([{"op": "add", "path": "/clusterDNS/-", "value": "192.0.2.53"}]),
        ),
    ];
    spec.overrides.insert("maxPods".into(), 2.into());
    let config = config_of(&spec, json!({"evictionHard": {"a": "1"}, "port": 1})).unwrap();
    assert_eq!(config["evictionHard"], json!({"b": "2", "c": "3"}));
    assert_eq!(config["clusterDNS"], json!(["10.96.0.10", "192.0.2.53"]));
    assert_eq!((&config["maxPods"], config.get("port")), (&json!(2), None));
    assert_eq!(config["containerRuntimeEndpoint"], json!(spec.cri_socket));

    spec.patches = vec![patch(PatchKind::Strategic, json!([{"op": "add"}]))];
    let error = config_of(&spec, json!({})).unwrap_err();
    assert!(error.to_string().contains("+json"), "{error}");
}

#[test]
fn the_taint_flag_keeps_the_taints_of_the_configuration() {
    let spec = NodeSpec {
        taints: vec!["a:NoSchedule".parse().unwrap()],
        ..NodeSpec::sample()
    };
    let inherited = json!({"registerWithTaints": [{"key": "b", "effect": "NoExecute"}]});
    let rendered = rendered(&spec, "1.35.0", "1.35.0", inherited).unwrap();
    let both = Flag::new("register-with-taints", "a:NoSchedule,b:NoExecute");
    assert_eq!(rendered.files.flags(), [both]);
}

#[test]
fn a_profile_keeps_the_report_frequency_at_five_minutes_unless_it_is_set() {
    let spec = NodeSpec::sample().with_profile("Medium".parse().ok());
    for (given, kept) in [("0s", "5m"), ("2m", "2m")] {
        let config = config_of(&spec, json!({"nodeStatusReportFrequency": given})).unwrap();
        assert_eq!(config["nodeStatusUpdateFrequency"], "20s");
        assert_eq!(config["nodeStatusReportFrequency"], kept);
    }
}

#[test]
fn the_name_outlives_the_host_name_and_yields_to_the_unit() {
    let mut host = Host::sample("1.34.3");
    host.machine.hostname = "renamed".into();
    let spec = spec_on(&host, &Config::default(), Some(&NodeSpec::sample()));
    assert_eq!(spec.name.as_str(), "host");
    host.kubelet.flags_after = vec![Flag::new("hostname-override", "Forced")];
    let spec = spec_on(&host, &Config::default(), None);
    assert_eq!(spec.name.as_str(), "forced");
}

#[test]
fn flags_on_which_no_program_could_start_are_refused() {
    let label = |n| (format!("example.com/label-number-{n}"), "v".repeat(63));
    let mut spec = NodeSpec::sample();
    spec.labels = (0..1500).map(label).collect();
    let error = config_of(&spec, json!({})).unwrap_err();
    assert!(error.message.contains("KiB"), "{error}");
}
