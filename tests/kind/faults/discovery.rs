//! Faults 1 to 3: the token, the hash and the address.

use std::time::Duration;

use super::refused;
use crate::support::{Cluster, Host, Token, eventually, join_config, undisturbed};

const AT_ONCE: Duration = Duration::from_secs(2);

fn unknown_token(cluster: &Cluster) -> Token {
    let random = |length| (0..length).map(|_| fastrand::lowercase()).collect();
    Token {
        id: random(6),
        secret: random(16),
        ..cluster.token.clone()
    }
}

fn expired_token(cluster: &Cluster) -> Token {
    let token = cluster.new_token("");
    let expiry = r#"{"stringData": {"expiration": "2020-01-01T00:00:00Z"}}"#;
    cluster.kubectl(&format!(
        "-n kube-system patch secret bootstrap-token-{} --patch '{expiry}'",
        token.id
    ));
    eventually("the cluster has withdrawn the signature", || {
        !cluster
            .get("-n kube-public configmap cluster-info")
            .to_string()
            .contains(&token.id)
    });
    token
}

/// A fault that may mend itself is named at once, and then waited out.
fn assert_reported_and_retried(host: &Host, token: &Token, cause: &str, fix: &str) {
    let timeout = Duration::from_secs(3);
    host.write(
        "/root/impatient.yaml",
        join_config(&format!("timeouts: {{discovery: {timeout:?}}}")),
    );
    let output = host.assert_writes_nothing(|| {
        undisturbed(|| {
            let mut join = host.spawn(&format!(
                "nodereg join {token} --config /root/impatient.yaml"
            ));
            join.says_within(AT_ONCE, cause).says_within(AT_ONCE, fix);
            join.finish()
                .exits(4)
                .within(timeout + AT_ONCE)
                .never_mentions(&token.secret)
        })
    });
    assert!(output.elapsed >= timeout, "gave up early\n{output}");
    host.assert_no_trace_of(token);
}

#[test]
#[ignore = "needs Docker"]
fn a_bad_token_hash_or_port_is_named_and_a_late_token_is_picked_up() {
    let cluster = Cluster::shared();
    let (host, good, unknown) = (cluster.host(), &cluster.token, unknown_token(&cluster));

    // 1
    for token in [&unknown, &expired_token(&cluster)] {
        assert_reported_and_retried(
            &host,
            token,
            "has expired, is unknown",
            "kubeadm token create",
        );
    }
    let wrong_secret = Token {
        secret: "z".repeat(16),
        ..good.clone()
    };
    refused(&host, &wrong_secret, "", 4)
        .within(AT_ONCE)
        .says("secret is wrong")
        .says("kubeadm token create");

    // 2
    let wrong_pin = Token {
        pin: format!("sha256:{}", "0".repeat(64)),
        ..good.clone()
    };
    refused(&host, &wrong_pin, "", 4)
        .within(AT_ONCE)
        .says(&good.pin)
        .says(&wrong_pin.pin)
        .says("--print-join-command");

    // 3
    let closed = Token {
        endpoint: format!("{}:6444", cluster.control_plane.name),
        ..good.clone()
    };
    assert_reported_and_retried(&host, &closed, "refused", "check the address and port");

    let mut join = host.spawn(&format!("nodereg join {unknown} --wait-ready"));
    join.says("kubeadm token create");
    cluster
        .control_plane
        .sh(&format!("kubeadm token create {}", unknown.value()));
    join.finish().succeeds();
    host.assert_no_trace_of(&unknown);
}
