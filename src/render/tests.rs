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
    node_spec(
        config,
        host,
        current,
        Unresolved::Fail,
        &mut Warnings::default(),
    )
    .unwrap()
}

fn rendered(
    spec: &NodeSpec,
    kubelet: &str,
    cluster: &str,
    kubelet_config: Value,
) -> Result<Rendered> {
    let base = base(
        &ClusterSettings {
            kubelet: kubelet_config,
            ..ClusterSettings::default()
        },
        &cluster.parse().unwrap(),
    );
    render(
        spec,
        &base,
        &Host::sample(kubelet),
        &mut Warnings::default(),
    )
}

fn config_of(rendered: &Rendered) -> Value {
    yaml::to_json(rendered.files.config.as_ref().unwrap()).unwrap()
}

#[test]
fn built_in_flags_follow_the_clusters_kubeadm_and_fit_the_kubelet() {
    let flags = |kubelet, cluster| {
        join(
            rendered(&NodeSpec::sample(), kubelet, cluster, json!({}))
                .unwrap()
                .files
                .flags(),
            " ",
        )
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
    let fields = [
        "clusterDNS",
        "cgroupDriver",
        "healthzPort",
        "rotateCertificates",
        "future",
    ]
    .map(|name| &config[name]);
    assert_eq!(
        json!(fields),
        json!([["fd00::a"], "systemd", 0, true, {"a": 1}])
    );
    assert_eq!(
        base(&ClusterSettings::default(), &"1.34.3".parse().unwrap()).config["clusterDNS"],
        json!(["10.96.0.10"])
    );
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
    let config = config_of(
        &rendered(
            &spec,
            "1.34.3",
            "1.34.3",
            json!({"evictionHard": {"a": "1"}, "port": 1}),
        )
        .unwrap(),
    );
    assert_eq!(config["evictionHard"], json!({"b": "2", "c": "3"}));
    assert_eq!(config["clusterDNS"], json!(["10.96.0.10", "192.0.2.53"]));
    assert_eq!((&config["maxPods"], config.get("port")), (&json!(2), None));
    assert_eq!(config["containerRuntimeEndpoint"], json!(spec.cri_socket));

    spec.patches = vec![patch(PatchKind::Strategic, json!([{"op": "add"}]))];
    assert!(
        rendered(&spec, "1.34.3", "1.34.3", json!({}))
            .unwrap_err()
            .to_string()
            .contains("+json")
    );
}

#[test]
fn the_taint_flag_keeps_the_taints_of_the_configuration() {
    let spec = NodeSpec {
        taints: vec!["a:NoSchedule".parse().unwrap()],
        ..NodeSpec::sample()
    };
    let inherited = json!({"registerWithTaints": [{"key": "b", "effect": "NoExecute"}]});
    let flags = rendered(&spec, "1.35.0", "1.35.0", inherited)
        .unwrap()
        .files
        .flags();
    assert_eq!(
        flags,
        [Flag::new(
            "register-with-taints",
            "a:NoSchedule,b:NoExecute"
        )]
    );
}

#[test]
fn a_profile_keeps_the_report_frequency_at_five_minutes_unless_it_is_set() {
    let spec = NodeSpec::sample().with_profile("Medium".parse().ok());
    for (given, kept) in [("0s", "5m"), ("2m", "2m")] {
        let config = config_of(
            &rendered(
                &spec,
                "1.34.3",
                "1.34.3",
                json!({"nodeStatusReportFrequency": given}),
            )
            .unwrap(),
        );
        assert_eq!(
            json!([
                config["nodeStatusUpdateFrequency"],
                config["nodeStatusReportFrequency"]
            ]),
            json!(["20s", kept])
        );
    }
}

#[test]
fn the_name_outlives_the_host_name_and_yields_to_the_unit() {
    let mut host = Host::sample("1.34.3");
    host.machine.hostname = "renamed".into();
    assert_eq!(
        spec_on(&host, &Config::default(), Some(&NodeSpec::sample()))
            .name
            .as_str(),
        "host"
    );
    host.kubelet.flags_after = vec![Flag::new("hostname-override", "Forced")];
    assert_eq!(
        spec_on(&host, &Config::default(), None).name.as_str(),
        "forced"
    );
}

#[test]
fn flags_on_which_no_program_could_start_are_refused() {
    let labels = (0..1500)
        .map(|n| (format!("example.com/label-number-{n}"), "v".repeat(63)))
        .collect();
    let error = rendered(
        &NodeSpec {
            labels,
            ..NodeSpec::sample()
        },
        "1.34.3",
        "1.34.3",
        json!({}),
    )
    .unwrap_err();
    assert!(error.message.contains("KiB"), "{error}");
}
