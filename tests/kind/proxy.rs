//! `HTTPS_PROXY` and `NO_PROXY`.

use crate::support::{Cluster, Host};

const LOG: &str = "/run/proxy.log";

/// Starts a CONNECT proxy on the host's loopback, and returns the variable that selects it.
pub fn start(host: &Host) -> &'static str {
    host.write("/run/proxy.sh", include_str!("proxy.sh"));
    host.write(LOG, "");
    host.serve(
        3128,
        &format!("systemd-socket-activate --inetd -a -l 127.0.0.1:3128 bash /run/proxy.sh {LOG}"),
    );
    "HTTPS_PROXY=http://127.0.0.1:3128"
}

#[test]
#[ignore = "needs Docker"]
fn the_proxy_is_used_unless_no_proxy_names_the_api_server() {
    let cluster = Cluster::shared();
    let host = cluster.host();
    let (proxy, token, api_server) = (start(&host), &cluster.token, &cluster.control_plane.name);

    host.run(&format!("{proxy} NO_PROXY=example.com,{api_server} nodereg join {token} --dry-run"))
        .succeeds()
        .never_mentions("HTTPProxy");
    assert_eq!(host.read(LOG), "");

    host.run(&format!("{proxy} NO_PROXY=example.com nodereg join {token}"))
        .succeeds()
        .says("[WARNING HTTPProxy]");
    let tunnels = host.read(LOG);
    assert!(!tunnels.is_empty() && tunnels.lines().all(|target| target == token.endpoint), "{tunnels:?}");
}
