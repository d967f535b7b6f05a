//! An upgrade from the last release, which neither the node nor anyone's scripts may notice.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use serde_json::{Value, json};

use crate::support::{
    Cluster, ENV_FILE, Host, KUBELET_CONFIG, METRICS, eventually, join_config, lab,
};

const RELEASE: &str = "b3f6e2b";

/// Runs a command that must succeed, and returns its stdout.
#[track_caller]
fn run(command: &mut Command) -> String {
    String::from_utf8(lab::stdout_of(command)).unwrap()
}

/// The release's binary: the one that `NODEREG_RELEASED_BIN` names, or else a debug build.
fn released_binary(source: &Path) -> PathBuf {
    if let Some(binary) = env::var_os("NODEREG_RELEASED_BIN") {
        return binary.into();
    }
    let target = source.join("target");
    run(Command::new(env!("CARGO"))
        .args(["build", "--locked", "--target-dir"])
        .arg(&target)
        .current_dir(source));
    target.join("debug/nodereg")
}

/// The release's deb, with the release's own units and maintainer scripts.
fn released_deb() -> Vec<u8> {
    let source = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("release-{RELEASE}"));
    fs::create_dir_all(&source).unwrap();
    let scratch = tempfile::tempdir().unwrap();
    let archive = scratch.path().join("source.tar");
    run(Command::new("git")
        .args(["archive", RELEASE, "--output"])
        .arg(&archive)
        .current_dir(env!("CARGO_MANIFEST_DIR")));
    run(Command::new("tar")
        .arg("-xf")
        .arg(&archive)
        .current_dir(&source));
    let packages = run(Command::new(source.join("packaging/build"))
        .arg("--binary")
        .arg(released_binary(&source))
        .arg("--out")
        .arg(scratch.path()));
    let deb = packages.lines().find(|path| path.ends_with(".deb"));
    fs::read(deb.unwrap()).unwrap()
}

/// Adds the path and type of each field under `value`. A null has no type to keep.
fn add_fields(path: &str, value: &Value, fields: &mut BTreeSet<String>) {
    fields.insert(path.to_owned());
    let kind = match value {
        Value::Null => return,
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(items) => {
            for item in items {
                add_fields(&format!("{path}[]"), item, fields);
            }
            "array"
        }
        Value::Object(entries) => {
            for (key, entry) in entries {
                add_fields(&format!("{path}.{key}"), entry, fields);
            }
            "object"
        }
    };
    fields.insert(format!("{path}: {kind}"));
}

/// Adds the type of each metric, and the name and label keys of each sample.
fn add_metrics(host: &Host, names: &mut BTreeSet<String>) {
    for line in host.sh("curl -sSf 127.0.0.1:10290/metrics").lines() {
        if line.starts_with("# TYPE") {
            names.insert(line.to_owned());
        } else if !line.starts_with('#') {
            let (sample, _value) = line.rsplit_once(' ').unwrap();
            let outside_quotes = sample.split('"').step_by(2);
            names.insert(outside_quotes.collect());
        }
    }
}

/// Sets the lasting configuration. Under its policy, a daemon that saw any change to make would
/// restart the kubelet at once.
fn settle(host: &Host) {
    host.set(&format!(
        "{METRICS}
labels: {{pool: a}}
annotations: {{rack: r12}}
latencyProfile: Default
restart: {{policy: Automatic, spread: 0s}}"
    ));
    host.wait_status("all is well", |status| status.ends_with("is joined"));
}

/// All that scripts can see, on a settled node and on one with a problem and a pending change.
fn interface(host: &Host) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    let mut record = |commands: &[&str]| {
        for command in commands {
            let output = host.run(&format!("nodereg {command} -o json"));
            add_fields(command, &output.succeeds().json(), &mut names);
        }
        add_metrics(host, &mut names);
    };
    record(&["status", "check", "apply", "render", "info"]);

    host.set(&format!(
        "{METRICS}
labels: {{pool: a, node-role.kubernetes.io/refused: ''}}
annotations: {{rack: r12}}
latencyProfile: Default
kubelet: {{maxPods: 59}}"
    ));
    host.wait_status("a change is pending and a label refused", |status| {
        status.contains("waits for a kubelet restart") && status.contains("refused")
    });
    record(&["status", "check", "apply --dry-run"]);
    settle(host);
    names
}

fn snapshot(host: &Host) -> Value {
    let mut metadata = host.node()["metadata"].take();
    // The controller adds this label of its own.
    metadata["labels"]["node-restriction.kubernetes.io/nodereg-pool-uid"] = Value::Null;
    json!({
        "pid": host.kubelet_pid(),
        "flags": host.read(ENV_FILE),
        "config": host.read(KUBELET_CONFIG),
        "uid": metadata["uid"],
        "labels": metadata["labels"],
        "rack": metadata["annotations"]["rack"],
        "taints": host.taints(),
        "pool": host.cluster.get("nodepool old")["spec"],
        "member": host.cluster.get(&format!("nodepoolmember {}", host.name))["spec"],
    })
}

#[test]
#[ignore = "needs Docker"]
fn an_upgrade_from_the_last_release_restarts_nothing_and_keeps_every_field_and_metric() {
    let deb = released_deb();
    let cluster = Cluster::own(&crate::support::VERSION);
    let admin = &cluster.control_plane;
    admin.install_deb_file(&deb);
    cluster.start_controller_unit("/usr/share/doc/nodereg/cluster.yaml");
    let pool = cluster.pool(
        "old",
        json!({"labels": {"from": "pool"}, "taints": [{"key": "b", "effect": "NoSchedule"}], "kubelet": {"registryBurst": 7}}),
    );
    pool.wait_updated();
    let host = cluster.blank_host();
    host.install_deb_file(&deb);
    host.write(
        "/root/patches/kubeletconfiguration.yaml",
        "podPidsLimit: 1001",
    );
    host.configure(join_config(
        "
        nodeRegistration:
          taints: [{key: a, effect: NoSchedule}]
          kubeletExtraArgs: [{name: max-open-files, value: '900000'}]",
    ));
    host.set("labels: {pool: a}\nlatencyProfile: Default");
    let join = admin.sh("nodereg token create --pool old");
    host.sh(&format!("{join} --wait-ready --patches /root/patches"));
    host.wait_label("from", "pool");
    let running = host.configz();
    assert!(running["podPidsLimit"] == 1001 && running["registryBurst"] == 7);
    settle(&host);
    eventually("the daemon has set the annotation", || {
        snapshot(&host)["rack"] == "r12"
    });
    let released = interface(&host);
    pool.wait_updated();
    let before = snapshot(&host);
    let old_daemon = host.daemon_pid();

    let old_leader = cluster.leader();
    admin.install_deb("1.0.0");
    cluster.kubectl("apply -f /usr/share/doc/nodereg/cluster.yaml");
    eventually("the new controller leads", || {
        !["", &old_leader].contains(&cluster.leader().as_str())
    });
    host.install_deb("1.0.0");
    assert!(![0, old_daemon].contains(&host.daemon_pid()));
    host.after_a_pass();

    let status = host.status();
    assert_eq!(
        json!([status["pending"], status["drift"], status["problems"]]),
        json!([null, [], []])
    );
    let applied = host.run("nodereg apply -o json").succeeds();
    assert_eq!(applied.json()["changed"], false, "{applied}");
    assert_eq!(snapshot(&host), before);

    let upgraded = interface(&host);
    let lost: Vec<_> = released.difference(&upgraded).collect();
    assert!(lost.is_empty(), "the upgrade lost {lost:#?}");
    assert_eq!(snapshot(&host), before);
    assert_eq!(before["member"]["pool"], "old");

    pool.edit(json!({"kubelet": {"registryBurst": 8}}));
    pool.wait_updated();
    assert_eq!(host.configz()["registryBurst"], 8);
}
