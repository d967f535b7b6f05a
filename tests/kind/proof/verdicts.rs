//! The installed kubelet is asked what it accepts, before anything is written.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use super::{CONFIG_DROP_IN, EXTRA_ARGS, items, set_by_config_dir};
use crate::support::{Cluster, Host, KUBELET_CONFIG, agent_config, join_config};

const CASES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cases/kubelet-verdicts");
const LEFT_OUT: &str = "is left out";

fn copy_tree(host: &Host, from: &Path, to: &str) {
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        let target = format!("{to}/{}", entry.file_name().display());
        if entry.path().is_dir() {
            copy_tree(host, &entry.path(), &target);
        } else {
            host.write(&target, fs::read(entry.path()).unwrap());
        }
    }
}

fn strings(list: &Value) -> Vec<&str> {
    items(list).map(|item| item.as_str().unwrap()).collect()
}

fn extra_arg(name: &str, value: &str) -> String {
    join_config(&format!(
        "nodeRegistration: {{kubeletExtraArgs: [{{name: {name}, value: '{value}'}}]}}"
    ))
}

fn assert_case_holds(host: &Host, expected: &Value) {
    let file = expected["file"].as_str().unwrap();
    let mut output = host.run(&format!(
        "cd /root/cases; nodereg render -o json --kubelet /usr/bin/kubelet --config {file}"
    ));
    for field in ["errorMentions", "warningMentions"] {
        for text in strings(&expected[field]) {
            output = output.says(text);
        }
    }
    if expected["want"] == "reject" {
        output.exits(2);
        return;
    }
    let result = output.succeeds().json();
    let flags = strings(&result["flags"]);
    for flag in strings(&expected["flags"]) {
        assert!(flags.contains(&flag), "{file}: {flags:?}");
    }
    for name in strings(&expected["absentFlags"]) {
        let prefix = format!("--{name}=");
        let is_absent = !flags.iter().any(|flag| flag.starts_with(&prefix));
        assert!(is_absent, "{file}: {flags:?}");
    }
    let [env, config] = ["envFile", "kubeletConfig"].map(|key| result[key].as_str().unwrap());
    for text in strings(&expected["filesLack"]) {
        assert!(!env.contains(text) && !config.contains(text), "{file}");
    }

    // The kubelet gets as far as its lock file only with input that it accepts.
    host.write("/run/rendered.yaml", config);
    host.run(&format!(
        "kubelet {} --config /run/rendered.yaml --cert-dir /run/scratch --tls-cert-file /dev/null \
            --tls-private-key-file /dev/null --client-ca-file= --exit-on-lock-contention",
        flags.join(" ")
    ))
    .says("no lock file specified");
}

#[test]
#[ignore = "needs Docker"]
fn render_asks_the_named_kubelet_and_never_starts_it() {
    // The gates are this version's.
    let host = Cluster::shared_at("1.34.3").host();
    copy_tree(&host, Path::new(CASES), "/root/cases");
    let cases = host.read_yaml("/root/cases/expected.json");
    assert!(items(&cases).count() >= 9);
    for expected in items(&cases) {
        assert_case_holds(&host, expected);
    }

    // With a lock file, the kubelet would go on from where the question ends.
    host.write("/root/lock.yaml", extra_arg("lock-file", "/root/lock"));
    host.assert_writes_nothing(|| {
        host.run("nodereg render --kubelet /usr/bin/kubelet --config /root/lock.yaml")
    })
    .succeeds()
    .prints("--lock-file=/root/lock")
    .never_mentions(LEFT_OUT);
    host.run("pidof kubelet").exits(1);

    // The answer is that of the named binary, whichever is installed.
    host.sh("cp /usr/bin/kubelet /opt/next-kubelet");
    host.swap_kubelet("1.33.4");
    let render = |kubelet: &str| {
        host.run(&format!(
            "nodereg render --kubelet {kubelet} --config /root/cases/52-locked-gate-off.yaml"
        ))
    };
    render("/usr/bin/kubelet")
        .succeeds()
        .prints("KubeletTracing=false");
    render("/opt/next-kubelet").exits(2).says("KubeletTracing");
}

#[test]
#[ignore = "needs Docker"]
fn join_apply_and_check_leave_out_mend_or_refuse_before_any_write() {
    // The gates are this version's.
    let host = Cluster::shared_at("1.34.3").host();
    let kubelet = |fields: &str| agent_config(&format!("kubelet: {{{fields}}}"));
    let refusals = [
        (
            kubelet("featureGates: {KubeletTracing: false}"),
            "KubeletTracing",
        ),
        (extra_arg("cloud-provider", "aws"), "cloud-provider"),
        (kubelet("containerLogMaxFiles: 1"), "containerLogMaxFiles"),
    ];
    let assert_refuses = |command: &str| {
        for (documents, setting) in &refusals {
            host.configure(documents);
            host.assert_writes_nothing(|| host.run(command))
                .exits(2)
                .says(setting);
        }
        host.configure(extra_arg("max-pods", "plenty"));
        host.assert_writes_nothing(|| host.run(command))
            .exits(3)
            .says("[ERROR KubeletFlags]")
            .says("plenty");
    };
    assert_refuses(&format!("nodereg join {}", host.cluster.token));

    let slips = kubelet(
        "featureGates: {NoSuchGate: true},  \
            crashLoopBackOff: {maxContainerRestartPeriod: 45s}",
    );
    host.configure(extra_arg("no-such-flag", "1") + &slips);
    host.write(
        "/etc/nodereg/patches/kubeletconfiguration.yaml",
        "kubeReserved: {pid: 100}",
    );
    host.join("--wait-ready --patches /etc/nodereg/patches")
        .succeeds()
        .says(LEFT_OUT)
        .says("NoSuchGate")
        .says("no-such-flag")
        .says("crashLoopBackOff")
        .says("kubeReserved");
    assert_eq!(host.configz()["kubeReserved"], json!({"pid": "100"}));
    host.run("nodereg check")
        .succeeds()
        .prints("[WARNING SettingLeftOut]")
        .prints("NoSuchGate")
        .prints("no-such-flag");

    let (pid, config) = (host.kubelet_pid(), host.read(KUBELET_CONFIG));
    assert_refuses("nodereg apply");
    host.configure(&refusals[2].0);
    host.run("nodereg check")
        .exits(3)
        .prints("[ERROR ChangeRefused]")
        .prints("containerLogMaxFiles");

    // What kubeadm itself writes, such as an empty `crashLoopBackOff`, draws no remark.
    host.sh("rm /etc/nodereg/patches/*");
    host.configure(kubelet("maxPods: 41"));
    host.run("nodereg check")
        .succeeds()
        .never_mentions("SettingLeftOut");

    let assert_names = |file: &str, setting: &str| {
        host.run("nodereg check")
            .exits(3)
            .prints("[ERROR KubeletExtraArgs]")
            .prints(file)
            .prints(setting);
        host.assert_writes_nothing(|| host.run("nodereg apply"))
            .exits(3)
            .says("[ERROR KubeletExtraArgs]")
            .says(file);
    };
    host.write(
        EXTRA_ARGS,
        "KUBELET_EXTRA_ARGS=--feature-gates=ElasticIndexedJob=true\n",
    );
    assert_names(EXTRA_ARGS, "ElasticIndexedJob");
    set_by_config_dir(&host, "featureGates: {KubeletTracing: false}");
    assert_names(CONFIG_DROP_IN, "KubeletTracing");
    assert_eq!(
        (host.kubelet_pid(), host.read(KUBELET_CONFIG)),
        (pid, config)
    );
}
