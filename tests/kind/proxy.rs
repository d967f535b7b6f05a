//! `HTTPS_PROXY` and `NO_PROXY`.

use crate::support::Cluster;
use crate::support::proxy::{LOG, start};

#[test]
#[ignore = "needs Docker"]
fn the_proxy_is_used_unless_no_proxy_names_the_api_server() {
    let cluster = Cluster::shared();
    let host = cluster.host();
    let (proxy, token, api_server) = (start(&host), &cluster.token, &cluster.control_plane.name);

    host.run(&format!(
        "{proxy} NO_PROXY=example.com,{api_server} nodereg join {token} --dry-run"
    ))
    .succeeds()
    .never_mentions("HTTPProxy");
    assert_eq!(host.read(LOG), "");

    host.run(&format!(
        "{proxy} NO_PROXY=example.com nodereg join {token}"
    ))
    .succeeds()
    .says("[WARNING HTTPProxy]");
    let tunnels = host.read(LOG);
    assert!(
        !tunnels.is_empty() && tunnels.lines().all(|target| target == token.endpoint),
        "{tunnels:?}"
    );
}
