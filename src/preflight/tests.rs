use k8s_openapi::jiff::SignedDuration;
use serde_json::json;

use super::*;
use crate::host::probes::IPV4_FORWARDING;
use crate::model::endpoint::CriSocket;
use crate::model::flag::Flag;

fn healthy() -> Facts {
    Facts {
        host: Host::sample("1.34.3"),
        spec: NodeSpec::sample(),
        effective: Effective {
            flags: Vec::new(),
            config: json!({"cgroupDriver": "systemd"}),
        },
        base_is_assumed: false,
        socket_is_guessed: true,
        kubelet_holds_ports: false,
        probes: Probes {
            resolv_conf: Some("nameserver 192.0.2.53".into()),
            ..Probes::default()
        },
        runtime: Ok(Runtime {
            cgroup_driver: Some("systemd"),
            tells_its_driver: true,
            ..Runtime::default()
        }),
        target_version: None,
        name_resolves: true,
        discovery_ip: None,
        endpoint: "192.0.2.1:6443".parse().ok(),
        proxy: ProxySettings::default(),
        server: Some(Server {
            version: "1.34.1".parse().unwrap(),
            clock_skew: None,
        }),
        node: None,
        foreign_ca: None,
        control_plane: None,
    }
}

/// The findings after `change`, as `Level Name`.
fn found(change: impl FnOnce(&mut Facts)) -> String {
    let mut facts = healthy();
    change(&mut facts);
    join(
        run(&facts)
            .iter()
            .map(|finding| format!("{:?} {}", finding.level, finding.name)),
        ", ",
    )
}

fn upgrade(facts: &mut Facts, version: &str) {
    facts.host.kubelet.version = version.parse();
    facts.server.as_mut().unwrap().version = version.parse().unwrap();
}

fn node(machine_id: &str, ready: &str) -> Option<Node> {
    let status = json!({"nodeInfo": {"machineID": machine_id, "systemUUID": "uuid"}, "conditions": [{"type": "Ready", "status": ready}]});
    serde_json::from_value(
        json!({"metadata": {"labels": {"pool": "a"}}, "spec": {"unschedulable": true}, "status": status}),
    )
    .ok()
}

#[test]
fn a_healthy_host_has_no_findings() {
    assert_eq!(found(|_| {}), "");
}

#[test]
fn every_finding_comes_in_one_pass() {
    let findings = found(|facts| {
        facts.runtime = Err(Failure::CriDisabled);
        facts.host.kubelet.version = "1.35.0-alpha.1".parse();
        facts.host.kubelet.unit = Ok(None);
        facts.probes = Probes {
            missing_programs: vec!["mount"],
            busy_ports: vec![10250],
            forwarding_off: vec![IPV4_FORWARDING],
            missing_controllers: vec!["memory"],
            ..Probes::default()
        };

        facts.foreign_ca = Some("/etc/kubernetes/pki/ca.crt".into());
    });
    assert_eq!(
        findings,
        "Error CRI, Error SystemVerification, Error FileExisting-mount, \
         Error FileContent--proc-sys-net-ipv4-ip_forward, Error KubeletVersion, Fatal Service-kubelet, \
         Error Port-10250, Error ResolvConf, Error FileAvailable--etc-kubernetes-pki-ca.crt"
    );
}

#[test]
fn several_sockets_matter_only_when_none_is_named() {
    let several = |facts: &mut Facts, guessed| {
        (facts.host.live_sockets, facts.socket_is_guessed) = (CriSocket::known().into(), guessed)
    };
    assert_eq!(found(|facts| several(facts, true)), "Error CRI");
    assert_eq!(found(|facts| several(facts, false)), "");
}

#[test]
fn swap_is_judged_against_the_effective_configuration() {
    let swapping = |change: fn(&mut Facts)| {
        found(|facts| {
            facts.probes.active_swap = vec!["/swap".into()];
            change(facts);
        })
    };
    assert_eq!(swapping(|_| {}), "Error Swap");
    assert_eq!(
        swapping(|facts| facts.effective.config["failSwapOn"] = false.into()),
        ""
    );
    assert_eq!(
        swapping(|facts| facts.effective.flags = vec![Flag::new("fail-swap-on", "0")]),
        ""
    );
    assert_eq!(
        swapping(|facts| facts.base_is_assumed = true),
        "Warning Swap"
    );
    assert_eq!(
        found(|facts| facts.probes.swap_at_boot = vec!["/swap".into()]),
        "Warning Swap"
    );
}

#[test]
fn a_driver_mismatch_matters_unless_the_kubelet_asks_the_runtime() {
    let mismatch = |version: &str, tells_its_driver| {
        found(|facts| {
            upgrade(facts, version);
            facts.runtime = Ok(Runtime {
                cgroup_driver: Some("cgroupfs"),
                tells_its_driver,
                ..Runtime::default()
            });
        })
    };
    assert_eq!(mismatch("1.34.3", true), "");
    assert_eq!(mismatch("1.34.3", false), "Error CgroupDriver");
    assert_eq!(mismatch("1.30.3", true), "Error CgroupDriver");
}

#[test]
fn cgroup_v1_stops_a_kubelet_from_1_35() {
    let on_v1 = |version: &str, fail: serde_json::Value| {
        found(|facts| {
            upgrade(facts, version);
            (
                facts.probes.cgroup_v1,
                facts.effective.config["failCgroupV1"],
            ) = (true, fail);
        })
    };
    assert_eq!(on_v1("1.34.3", json!(null)), "Warning SystemVerification");
    assert_eq!(on_v1("1.35.0", json!(null)), "Error SystemVerification");
    assert_eq!(on_v1("1.35.0", json!(false)), "Warning SystemVerification");
}

#[test]
fn a_name_is_taken_only_by_a_ready_node_on_another_machine() {
    assert_eq!(
        found(|facts| facts.node = node("other", "True")),
        "Fatal NodeName"
    );
    assert_eq!(found(|facts| facts.node = node("id", "True")), "");
    let replaced = run(&Facts {
        node: node("other", "Unknown"),
        ..healthy()
    });
    assert!(
        !replaced[0].blocks() && replaced[0].message.contains("pool=a; its cordon"),
        "{replaced:?}"
    );
}

#[test]
fn a_control_plane_needs_the_clusters_kubeadm_a_shared_endpoint_and_certificates() {
    let with = |kubeadm: &str, ready| {
        let needs = ControlPlaneFacts {
            kubeadm: kubeadm.parse(),
            has_shared_endpoint: Some(ready),
            can_get_certificates: ready,
        };
        found(|facts| facts.control_plane = Some(needs))
    };
    assert_eq!(with("1.34.0", true), "");
    assert_eq!(with("1.33.4", true), "Error KubeadmVersion");
    assert_eq!(
        with("", false),
        "Fatal KubeadmVersion, Fatal ControlPlaneEndpoint, Fatal CertificateKey"
    );
}

#[test]
fn clock_skew_warns_and_then_fails() {
    let skewed = |seconds| {
        found(|facts| {
            facts.server.as_mut().unwrap().clock_skew = Some(SignedDuration::from_secs(seconds))
        })
    };
    assert_eq!(
        [skewed(5), skewed(60), skewed(-600)],
        ["", "Warning ClockSkew", "Error ClockSkew"]
    );
}

#[test]
fn a_proxy_that_only_the_kubelet_has_is_named_without_its_password() {
    let mut facts = healthy();
    facts.host.kubelet.environment.insert(
        "https_proxy".into(),
        "http://user:hunter2@proxy:3128".into(),
    );
    let message = &run(&facts)[0].message;
    assert!(
        message.ends_with("directly, but the kubelet would reach it through the proxy proxy:3128"),
        "{message}"
    );
}

#[test]
fn extra_args_that_undo_the_configuration_are_errors() {
    let findings = found(|facts| {
        facts.spec.taints = vec!["a:NoSchedule".parse().unwrap()];
        facts.host.kubelet.flags_after = vec![
            Flag::new("register-with-taints", "b:NoSchedule"),
            Flag::new("node-labels", "kubernetes.io/role=a"),
        ];
    });
    assert_eq!(findings, "Error KubeletExtraArgs, Error KubeletExtraArgs");
}

#[test]
fn during_an_upgrade_only_a_control_plane_may_be_a_minor_ahead() {
    let ahead = |control_plane, target: &str| {
        found(|facts| {
            facts.server.as_mut().unwrap().version = "1.33.4".parse().unwrap();
            (facts.spec.control_plane, facts.target_version) = (control_plane, target.parse().ok());
        })
    };
    assert_eq!(
        [
            ahead(true, "1.34.3"),
            ahead(true, "1.33.4"),
            ahead(false, "1.34.3")
        ],
        ["", "Error KubeletVersion", "Error KubeletVersion"]
    );
}

#[test]
fn ignoring_turns_errors_into_warnings_but_never_a_taken_name() {
    let mut findings = run(&Facts {
        runtime: Err(Failure::Absent),
        node: node("other", "True"),
        ..healthy()
    });
    ignore(&mut findings, &["cri".into()]);
    assert_eq!(
        findings.iter().map(Finding::blocks).collect::<Vec<_>>(),
        [false, true]
    );
    ignore(&mut findings, &["all".into()]);
    assert!(require_passed(&findings).is_err());
}

#[test]
fn forwarding_is_an_error_where_kubeadm_sees_an_address() {
    let without = |discovery_ip: &str| {
        found(|facts| {
            facts.probes.forwarding_off = vec![crate::host::probes::IPV4_FORWARDING];
            facts.endpoint = "api.example.com:6443".parse().ok();
            facts.discovery_ip = discovery_ip.parse().ok();
        })
    };
    let name = "FileContent--proc-sys-net-ipv4-ip_forward";
    assert_eq!(without("192.0.2.1"), format!("Error {name}"));
    assert_eq!(without(""), format!("Warning {name}"));
}

#[test]
fn each_fact_alone_has_its_verdict() {
    type Change = fn(&mut Facts);
    fn force_taints(facts: &mut Facts, list: &str) {
        facts.spec.taints = vec!["a:NoSchedule".parse().unwrap()];
        facts.host.kubelet.flags_after = vec![Flag::new("register-with-taints", list)];
    }
    #[rustfmt::skip]
    let cases: [(&str, Change); _] = [
        ("Warning Hostname", |it| it.name_resolves = false),
        ("Warning Mount", |it| it.probes.late_mounts = vec!["/var".into()]),
        ("Warning NodeIP", |it| it.effective.flags = vec![Flag::new("node-ip", "192.0.2.6")]),
        ("Warning Service-kubelet", |it| it.host.kubelet.unit = Ok(Some(Default::default()))),
        ("Warning FileContent--proc-sys-net-bridge-bridge-nf-call-iptables", |it| it.probes.has_unfiltered_bridge = true),
        ("Warning ResolvConf", |it| it.probes.resolv_conf = Some("nameserver 127.0.0.53".into())),
        ("", |it| it.probes.resolv_conf = Some(String::new())),
        ("", |it| (it.probes.resolv_conf, it.effective.config["resolvConf"]) = (None, "".into())),
        ("", |it| force_taints(it, "a:NoSchedule")),
        ("", |it| { force_taints(it, "b:NoSchedule"); it.spec.control_plane = true }),
        ("Warning ContainerRuntimeVersion", |it| { upgrade(it, "1.35.0"); it.runtime = Ok(Runtime::default()) }),
        ("", |it| (it.discovery_ip, it.probes.forwarding_off) = ("2001:db8::1".parse().ok(), vec![IPV4_FORWARDING])),
        ("Error Swap", |it| {
            (it.base_is_assumed, it.probes.active_swap) = (true, vec!["/swap".into()]);
            it.spec.overrides.insert("failSwapOn".into(), true.into());
        }),
        ("Error KubeletVersion", |it| {
            it.server.as_mut().unwrap().version = "1.32.0".parse().unwrap();
            (it.spec.control_plane, it.target_version) = (true, "1.34.3".parse().ok());
        }),
    ];
    for (number, (wanted, change)) in cases.into_iter().enumerate() {
        assert_eq!(found(change), wanted, "case {number}");
    }
}

#[test]
fn a_unit_that_reads_neither_file_loses_the_nodes_own_flags_and_fields() {
    use crate::model::spec::{Base, Files, Patch, PatchKind};
    let Facts {
        mut host, mut spec, ..
    } = healthy();
    host.kubelet.wiring = crate::host::kubelet::Wiring::SelfContained;
    host.kubelet.flags_before.clear();
    spec.args = vec![Flag::new("v", "3")];
    let (file, kind, body) = (
        String::new(),
        PatchKind::Json,
        json!([{"path": "/maxPods"}]),
    );
    spec.patches = vec![Patch { file, kind, body }];
    let env = Some("KUBELET_KUBEADM_ARGS=\"--v=3 --other=a\"\n".into());
    let files = Files {
        env,
        ..Files::default()
    };
    let problems = settings::surprises(&spec, &Base::default(), &files, &host.kubelet);
    assert!(
        problems[0].message.ends_with(" --v, maxPods"),
        "{problems:?}"
    );
}

#[test]
fn the_default_grace_period_suits_the_default_profile_until_1_32() {
    let profile = crate::model::profile::Profile::Default;
    let found = |version: &str| {
        profile::disagreements(profile, &version.parse().unwrap(), |_| Some(json!({}))).len()
    };
    assert_eq!([found("1.31.0"), found("1.32.0")], [0, 1]);
}

#[test]
fn a_runtime_without_runtime_config_warns_from_1_35_and_blocks_from_1_38() {
    let blocks = |kubelet: &str| {
        let runtime = crate::host::cri::Runtime::default();
        outdated_runtime(&runtime, &kubelet.parse().unwrap()).map(|it| it.blocks())
    };
    let found = ["1.34.3", "1.35.0", "1.37.0", "1.38.0"].map(blocks);
    assert_eq!(found, [None, Some(false), Some(false), Some(true)]);
}
