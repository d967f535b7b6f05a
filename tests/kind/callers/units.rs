//! What nodereg learns from the host's systemd units.

use super::{assert_settled, kubelet_unit};
use crate::support::{Cluster, Host, TAINTED, agent_config, eventually, join_config, proxy};

#[test]
#[ignore = "needs Docker"]
fn a_unit_without_a_kubeconfig_keeps_its_flags_and_a_failed_join_leaves_it_as_it_was() {
    let host = Cluster::shared().host();
    host.sh(r#"cd /etc/systemd/system; rm -r kubelet.service.d
        sed -i 's|^ExecStart=.*|& --max-pods=33 "--provider-id=lab://a b" $OWN\nEnvironment=OWN=--v=1|' kubelet.service
        systemctl daemon-reload"#);
    let loaded = || host.sh("systemctl show --value --property DropInPaths kubelet");
    let before = (kubelet_unit(&host), loaded());

    // Valid, but the kubelet exits when it cannot make the directory.
    host.configure(agent_config("kubelet: {podLogsDir: /proc/no/pods}"));
    host.join("").exits(5).says("/proc/no");
    assert_eq!((kubelet_unit(&host), loaded()), before);

    host.configure(join_config(TAINTED));
    host.join("")
        .succeeds()
        .never_mentions("SettingsCannotArrive");
    let args = host.kubelet_args();
    for flag in [
        "--max-pods=33",
        "--provider-id=lab://a b",
        "--v=1",
        "--kubeconfig=/etc/kubernetes/kubelet.conf",
    ] {
        assert!(args.iter().any(|arg| arg == flag), "{flag}: {args:?}");
    }
    assert!(loaded().contains("nodereg"));
    assert_eq!(host.taints(), ["a=:NoSchedule"]);
    assert_settled(&host);
}

#[test]
#[ignore = "needs Docker"]
fn systemd_resolved_counts_only_while_it_runs() {
    let host = Cluster::shared().host();
    let file = "/run/systemd/resolve/resolv.conf";
    host.write(file, "nameserver 192.0.2.53\n");

    host.sh("systemd-run --unit systemd-resolved sleep inf");
    host.join("--dry-run").succeeds().prints(file);

    host.sh("systemctl stop systemd-resolved");
    host.join("--dry-run").succeeds().never_mentions(file);
}

fn set_proxy(host: &Host, unit: &str, variable: &str) {
    host.write(
        &format!("/etc/systemd/system/{unit}.service.d/proxy.conf"),
        format!("[Service]\nEnvironment={variable}\n"),
    );
    host.sh("systemctl daemon-reload");
}

#[test]
#[ignore = "needs Docker"]
fn the_daemon_uses_the_kubelets_proxy_unless_it_has_its_own() {
    let host = Cluster::shared().managed_host("");
    let working = proxy::start(&host);
    // The kubelet is never restarted, so every tunnel is the daemon's.
    let assert_tunnels = |round: &str| {
        host.sh(&format!("systemctl stop nodereg; : >{}", proxy::LOG));
        host.set(&format!("labels: {{round: {round}}}"));
        host.sh("systemctl start nodereg");
        host.wait_label("round", round);
        eventually("the daemon uses the proxy", || {
            host.read(proxy::LOG).contains(&host.cluster.token.endpoint)
        });
    };

    set_proxy(&host, "kubelet", working);
    assert_tunnels("borrowed");

    set_proxy(&host, "kubelet", "HTTPS_PROXY=http://127.0.0.1:1");
    set_proxy(&host, "nodereg", working);
    assert_tunnels("own");
}
