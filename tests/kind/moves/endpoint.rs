//! A node that moves to another address of the same cluster.

use super::{KUBELET_CONF, Life, wait_connected};
use crate::support::{Cluster, Host, join_config};

/// cluster-info publishes the control plane's name throughout, and so none of these addresses.
#[track_caller]
fn assert_uses(host: &Host, endpoint: &str) {
    assert_eq!(
        host.read_yaml(KUBELET_CONF)["clusters"][0]["cluster"]["server"],
        format!("https://{endpoint}")
    );
    wait_connected(host, "kubelet", endpoint);
}

#[test]
#[ignore = "needs Docker"]
fn it_moves_only_when_told_to_and_only_to_an_address_that_works() {
    let host = Cluster::shared().host();
    let token = &host.cluster.token;
    host.join("").succeeds();
    let life = Life::begin(&host);
    let pid = host.kubelet_pid();
    let by_address = host
        .cluster
        .control_plane
        .sh("hostname -I | cut -d ' ' -f 1")
        + ":6443";
    // The API server's certificate names 127.0.0.1, but not 127.0.0.2.
    let (local, unnamed) = ("127.0.0.1:8443", "127.0.0.2:8443");
    host.serve(
        8443,
        &format!("socat TCP-LISTEN:8443,fork TCP:{}", token.endpoint),
    );
    host.write(
        "/run/impatient.yaml",
        join_config("timeouts: {discovery: 2s, kubernetesAPICall: 2s}"),
    );

    host.assert_writes_nothing(|| {
        host.run(&format!("nodereg join {by_address}"))
            .succeeds()
            .says("--change-endpoint");
        host.run(&format!(
            "nodereg join {by_address} --change-endpoint --dry-run"
        ))
        .succeeds()
        .prints(&by_address);
        for endpoint in ["127.0.0.1:1", unnamed] {
            let refusal = host.run(&format!(
                "nodereg join {endpoint} --change-endpoint --config /run/impatient.yaml"
            ));
            assert!(refusal.code != Some(0), "{refusal}");
        }
    });
    assert_eq!(host.kubelet_pid(), pid);

    let moved = host.run(&format!(
        "nodereg join {by_address} --change-endpoint -o json"
    ));
    assert_eq!(moved.succeeds().json()["restarted"], true);
    assert_ne!(host.kubelet_pid(), pid);
    assert_uses(&host, &by_address);
    life.assert_goes_on(&host);

    // Killed between the write and the proof, it is finished by the next run.
    let change = format!("nodereg join {local} --change-endpoint");
    host.sh(&format!(
        "{change} & until grep -qF {local} {KUBELET_CONF}; do kill -0 $!; sleep 0.01; done; kill -9 $!; wait"
    ));
    host.sh(&change);
    assert_uses(&host, local);
    life.assert_goes_on(&host);

    for command in [&change, "nodereg join", "nodereg apply"] {
        let repeat = host.run(&format!("{command} -o json")).succeeds();
        assert_eq!(repeat.json()["changed"], false, "{command}");
    }
    assert_uses(&host, local);
}
