//! The files of examples/, run by the tools that they are written for.

use serde_json::{Value, json};

use crate::support::{Guest, eventually, package};

const CLOUD_INIT: &str = include_str!("../../../examples/cloud-init.yaml");
const PLAY: &str = include_str!("../../../examples/ansible.yaml");
const ALERTS: &str = include_str!("../../../examples/alerts.yaml");
const ALERT_TESTS: &str = include_str!("alerts-test.yaml");

/// `example` as a user would fill it in.
fn filled_in(example: &str, values: &[(&str, &str)]) -> String {
    values
        .iter()
        .fold(example.to_owned(), |text, (sample, value)| {
            assert!(text.contains(sample), "the example has no {sample}");
            text.replace(sample, value)
        })
}

#[track_caller]
fn assert_in_the_batch_pool(guest: &Guest) {
    guest.wait_well();
    assert_eq!(guest.taints(), ["example.com/pool=batch:NoSchedule"]);
    assert_eq!(
        guest.node()["metadata"]["labels"]["example.com/pool"],
        "batch"
    );
}

#[test]
#[ignore = "needs Docker"]
fn cloud_init_makes_a_node_at_the_first_boot() {
    let guest = Guest::unpowered();
    let (server, token) = (&guest.hypervisor, &guest.cluster.token);
    let url = format!(
        "http://{}:8000",
        server.sh("cut -d / -f 1 /machine/network")
    );
    let user_data = filled_in(
        CLOUD_INIT,
        &[
            ("192.0.2.10:6443", &token.endpoint),
            (
                &format!("sha256:{}", "0123456789abcdef".repeat(4)),
                &token.pin,
            ),
            ("abcdef.0123456789abcdef", &token.value()),
            ("https://packages.example.com", &url),
        ],
    );
    server.write("/srv/user-data", user_data);
    server.write("/srv/vendor-data", "");
    server.write(
        "/srv/meta-data",
        format!("instance-id: {0}\nlocal-hostname: {0}\n", guest.name),
    );
    server.write("/srv/nodereg_0.2.0_amd64.deb", package("deb", "1.0.0"));
    server.sh("busybox httpd -p 8000 -h /srv");

    guest.boot(&format!("'ds=nocloud;s={url}/'"));

    guest.run("cloud-init status --wait").succeeds();
    assert_in_the_batch_pool(&guest);
}

/// Runs the play, and returns how many of its tasks say that they changed something.
#[track_caller]
fn play(guest: &Guest, options: &str) -> usize {
    let token = &guest.cluster.token;
    let output = guest.hypervisor.run(&format!(
        "cd /play; ANSIBLE_PIPELINING=1 ANSIBLE_GATHERING=explicit ansible-playbook -i inventory ansible.yaml \
            -e endpoint={} -e ca_hash={} -e package=/play/nodereg.deb {options} </dev/null",
        token.endpoint, token.pin
    ));
    let recap = output.succeeds().stdout;
    let (_, count) = recap.rsplit_once("changed=").expect("a recap");
    count.split_whitespace().next().unwrap().parse().unwrap()
}

#[test]
#[ignore = "needs Docker"]
fn the_ansible_play_changes_a_host_once_and_has_a_check_mode() {
    let guest = Guest::blank();
    let (admin, control_plane) = (&guest.hypervisor, &guest.cluster.control_plane);
    admin.write("/play/ansible.yaml", PLAY);
    admin.write("/play/nodereg.deb", package("deb", "1.0.0"));
    // kind's node has no Python, so Ansible's own machine stands in for the control plane.
    admin.write(
        "/play/inventory",
        "[workers]\nguest\n[control_plane]\nlocalhost ansible_connection=local ansible_become=false\n\
         [all:vars]\nansible_python_interpreter=/usr/bin/python3\n",
    );
    admin.write(
        "/root/.kube/config",
        control_plane.read("/etc/kubernetes/admin.conf"),
    );
    admin.sh("in-guest cat /usr/bin/kubeadm </dev/null | install /dev/stdin /usr/bin/kubeadm");

    assert!(play(&guest, "--check") > 0);
    assert!(!guest.exists("/usr/bin/nodereg") && !guest.exists("/etc/nodereg"));

    assert!(play(&guest, "") > 0);
    assert_in_the_batch_pool(&guest);
    assert_eq!(guest.configz()["maxPods"], 200);

    let pid = guest.kubelet_pid();
    assert_eq!(play(&guest, ""), 0);
    assert_eq!(play(&guest, "--check"), 0);
    guest.set("kubelet: {maxPods: 50}");
    assert_eq!(play(&guest, "--check"), 1);
    assert_eq!(guest.kubelet_pid(), pid);

    // No repository has a kubelet for the guest, so the binary is swapped and the package is one that it has.
    guest.swap_kubelet("1.33.4");
    assert_eq!(play(&guest, "-e kubelet_package=nodereg"), 1);
    assert!(guest.running_version() == "1.33.4" && !guest.is_cordoned());
}

#[test]
#[ignore = "needs Docker"]
fn each_alert_fires_under_promtool() {
    let machine = Guest::unpowered();
    machine.hypervisor.write("/rules/alerts.yaml", ALERTS);
    machine.hypervisor.write("/rules/test.yaml", ALERT_TESTS);

    machine
        .hypervisor
        .sh("promtool test rules /rules/test.yaml");

    let rules: Value = serde_yaml::from_str(ALERTS).unwrap();
    for rule in rules["groups"][0]["rules"].as_array().unwrap() {
        let name = rule["alert"].as_str().unwrap();
        assert!(
            ALERT_TESTS.contains(&format!("alertname=\"{name}\"")),
            "{name} has no test"
        );
    }
}

#[test]
#[ignore = "needs Docker"]
fn prometheus_scrapes_the_daemon_and_raises_an_alert() {
    let guest = Guest::with_package();
    let (monitor, target) = (&guest.hypervisor, format!("{}:10290", guest.address()));
    guest.set(&format!("metricsAddress: '{target}'"));
    guest.join("").succeeds();
    guest.wait_well();
    monitor.write("/rules/alerts.yaml", ALERTS);
    let config = json!({
        "global": {"scrape_interval": "3s", "evaluation_interval": "3s"},
        "rule_files": ["alerts.yaml"],
        "scrape_configs": [{"job_name": "nodereg", "static_configs": [{"targets": [target]}]}],
    });
    monitor.write("/rules/prometheus.yaml", config.to_string());
    monitor.sh("cd /rules; setsid --fork prometheus --config.file prometheus.yaml --storage.tsdb.path data \
        --web.listen-address 127.0.0.1:9090 >log 2>&1 </dev/null");
    let finds = |query: &str| {
        let answer = monitor.run(&format!(
            "promtool query instant http://127.0.0.1:9090 '{query}'"
        ));
        answer.stdout.contains("=>")
    };

    eventually("Prometheus has the metrics", || {
        finds("nodereg_joined == 1 and nodereg_kubelet_healthy == 1")
    });

    assert!(!finds("ALERTS{alertstate=\"firing\"}"));

    guest.sh("echo 'maxPods: 9' >>/var/lib/kubelet/config.yaml");
    eventually("the drift is noticed", || {
        finds("ALERTS{alertname=\"NoderegDrift\"}")
    });
}
