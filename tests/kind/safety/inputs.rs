//! Input that cannot be trusted, cannot be read, or is too large to use.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value, json};

use super::has_problem;
use crate::support::{
    Cluster, ENV_FILE, Host, KUBELET_CONFIG, METRICS, PROMPTLY, eventually, join_config,
    undisturbed,
};

const CONF_D: &str = "/etc/nodereg/conf.d";

/// A kubeconfig with the cluster's CA, for this server and with these credentials.
fn kubeconfig(host: &Host, endpoint: &str, user: &Value) -> String {
    let control_plane = &host.cluster.control_plane;
    let ca = control_plane.read("/etc/kubernetes/pki/ca.crt") + "\n";
    let cluster = json!({
        "server": format!("https://{endpoint}"),
        "certificate-authority-data": BASE64_STANDARD.encode(ca),
    });
    let kubeconfig = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "lab", "cluster": cluster}],
        "users": [{"name": "joiner", "user": user}],
        "contexts": [{"name": "join", "context": {"cluster": "lab", "user": "joiner"}}],
        "current-context": "join",
    });
    kubeconfig.to_string()
}

#[track_caller]
fn write_as_nobody(host: &Host, path: &str, content: &str) {
    host.write("/run/content", content);
    host.sh(&format!(
        "runuser -u nobody -- sh -c 'mkdir -p $(dirname {path}); cat >{path}' </run/content"
    ));
}

#[test]
#[ignore = "needs Docker"]
fn paths_that_another_user_could_recreate_are_not_read_again() {
    let host = Cluster::shared().host();
    let token = host.cluster.token.value();
    let patch = "/tmp/patches/kubeletconfiguration.yaml";
    let discovery = "/tmp/discovery.conf";
    host.sh("chmod 1777 /tmp");
    host.write(patch, "maxPods: 51");
    let endpoint = &host.cluster.token.endpoint;
    host.write(discovery, kubeconfig(&host, endpoint, &json!({})));
    host.sh(&format!(
        "nodereg join --discovery-file {discovery} --tls-bootstrap-token {token} --patches /tmp/patches"
    ));
    let (pid, config) = (host.kubelet_pid(), host.read(KUBELET_CONFIG));
    assert!(config.contains("maxPods: 51"), "{config}");

    host.sh(&format!("rm -r /tmp/patches {discovery}"));
    host.run("nodereg apply").succeeds();
    write_as_nobody(&host, patch, "maxPods: 52");
    host.run("nodereg apply").succeeds().says("not read again");
    assert_eq!(host.read_yaml(KUBELET_CONFIG)["maxPods"], 51);
    assert_eq!(host.kubelet_pid(), pid);

    // Only a join that has no certificate goes through discovery again.
    let plugin = json!({"exec": {
        "apiVersion": "client.authentication.k8s.io/v1",
        "command": "/usr/bin/touch",
        "args": ["/root/plugin-ran"],
        "interactiveMode": "Never",
    }});
    write_as_nobody(&host, discovery, &kubeconfig(&host, "127.0.0.1:1", &plugin));
    host.sh("rm -r /var/lib/kubelet/pki");
    let without_token = host.run("timeout 10 nodereg join");
    assert!(!host.exists("/root/plugin-ran"), "{without_token}");
    host.run(&format!("nodereg join --token {token}"))
        .succeeds();
    assert!(!host.exists("/root/plugin-ran"));
    let credentials = host.read_yaml("/etc/kubernetes/kubelet.conf");
    assert_eq!(
        credentials["clusters"][0]["cluster"]["server"],
        format!("https://{endpoint}")
    );
    assert_eq!(host.configz()["maxPods"], 51);
}

/// The configuration that is in force between the faults.
fn set_good(host: &Host) {
    host.set(&format!("{METRICS}\nlabels: {{pool: a}}"));
}

/// Asserts that after `fault` everything refuses the configuration with a message that holds
/// `text`, and that the node stays as it was. Then `repair` must end the problem.
#[track_caller]
fn assert_refused(host: &Host, text: &str, fault: impl FnOnce(), repair: impl FnOnce()) {
    let (pid, env) = (host.kubelet_pid(), host.read(ENV_FILE));
    let earlier = host.events("InvalidConfiguration");
    fault();

    undisturbed(|| host.run("timeout 20 nodereg apply"))
        .exits(2)
        .within(PROMPTLY)
        .says(text);
    eventually("the daemon has posted InvalidConfiguration", || {
        let events = host.events("InvalidConfiguration");
        events
            .iter()
            .any(|event| event.contains(text) && !earlier.contains(event))
    });
    let status = host.status();
    let mut problems = status["problems"].as_array().unwrap().iter();
    assert!(
        problems.any(|problem| problem["name"] == "InvalidConfiguration"),
        "{}",
        status["problems"]
    );
    assert_eq!(host.node()["metadata"]["labels"]["pool"], "a");
    assert!(host.read(ENV_FILE) == env, "the kubelet's flags changed");
    assert_eq!(host.kubelet_pid(), pid);

    repair();
    eventually("the problem has ended", || {
        !has_problem(host, "InvalidConfiguration")
    });
}

#[test]
#[ignore = "needs Docker"]
fn a_configuration_that_cannot_be_read_is_not_an_empty_one() {
    let host = Cluster::shared().managed_host(&format!("{METRICS}\nlabels: {{pool: a}}"));
    let file = format!("{CONF_D}/test.yaml");

    // Some editors and provisioning tools remove a file before they write the new one.
    let versions = host.node_versions_during(|| {
        let blink = format!(
            r#"rename "{file}", "/etc/aside" or die; select undef, undef, undef, 0.3; rename "/etc/aside", "{file}" or die"#
        );
        undisturbed(|| host.sh(&format!("perl -e '{blink}'")));
        host.after_a_pass();
    });
    for node in versions {
        assert_eq!(node["metadata"]["labels"]["pool"], "a");
    }

    assert_refused(
        &host,
        CONF_D,
        || drop(host.sh(&format!("mv {CONF_D} /etc/aside"))),
        || drop(host.sh(&format!("mv /etc/aside {CONF_D}"))),
    );
    let dangle = format!("ln -s /srv/gone.yaml {CONF_D}/.link; mv -T {CONF_D}/.link {file}");
    assert_refused(&host, &file, || drop(host.sh(&dangle)), || set_good(&host));

    // A file that is deleted from a readable directory is a removal.
    host.sh(&format!("rm {file}"));
    host.wait_label("pool", Value::Null);
}

#[test]
#[ignore = "needs Docker"]
fn input_that_is_too_large_or_never_ends_is_refused_at_once() {
    let host = Cluster::shared().managed_host(&format!("{METRICS}\nlabels: {{pool: a}}"));

    let annotation = "x".repeat(300 * 1024);
    let fields = format!("{METRICS}\nlabels: {{pool: a}}\nannotations: {{large: {annotation}}}");
    assert_refused(&host, "", || host.set(&fields), || set_good(&host));

    let long = "x".repeat(50);
    let mut labels = Map::from_iter([("pool".to_owned(), json!("a"))]);
    for number in 0..1500 {
        labels.insert(format!("example.com/{long}-{number}"), json!(long));
    }
    let fields = format!("{METRICS}\nlabels: {}", Value::Object(labels));
    assert_refused(&host, "", || host.set(&fields), || set_good(&host));

    let fifo = "/etc/nodereg/patches/kubeletconfiguration.yaml";
    host.sh("mkdir /etc/nodereg/patches");
    host.configure(join_config("patches: {directory: /etc/nodereg/patches}"));
    assert_refused(
        &host,
        fifo,
        || drop(host.sh(&format!("mkfifo {fifo}"))),
        || drop(host.sh(&format!("rm {fifo}"))),
    );

    host.set("labels: {pool: b}");
    host.wait_label("pool", "b");
}
