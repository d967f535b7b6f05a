//! Finding and trusting the cluster: with a token file, a discovery file and over HTTPS.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::support::{Cluster, Host, agent_config, join_config};

/// A kubeconfig for the host's cluster, with `user` as its credentials.
fn kubeconfig(host: &Host, user: Value) -> String {
    let ca = host
        .cluster
        .control_plane
        .read("/etc/kubernetes/pki/ca.crt")
        + "\n";
    let cluster = json!({
        "server": format!("https://{}", host.cluster.token.endpoint),
        "certificate-authority-data": BASE64_STANDARD.encode(ca),
    });
    json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "lab", "cluster": cluster}],
        "users": [{"name": "joiner", "user": user}],
        "contexts": [{"name": "join", "context": {"cluster": "lab", "user": "joiner"}}],
        "current-context": "join",
    })
    .to_string()
}

#[test]
#[ignore = "needs Docker"]
fn the_token_can_come_from_a_file() {
    let host = Cluster::shared().host();
    let token = &host.cluster.token;
    host.write("/run/join-token", token.value() + "\n");
    host.configure(
        join_config(&token.discovery_without_token()) + &agent_config("tokenFile: /run/join-token"),
    );

    host.run("nodereg join")
        .succeeds()
        .never_mentions(&token.secret);

    host.wait_ready();
    host.sh("rm /run/join-token");
    host.assert_no_trace_of(token);
}

#[test]
#[ignore = "needs Docker"]
fn a_discovery_file_can_bring_its_own_credential() {
    let host = Cluster::shared().host();
    let token = &host.cluster.token;
    host.write(
        "/root/discovery.conf",
        kubeconfig(&host, json!({"token": token.value()})),
    );

    host.run("nodereg join --discovery-file /root/discovery.conf")
        .succeeds()
        .never_mentions(&token.secret);

    host.wait_ready();
    host.sh("rm /root/discovery.conf");
    host.assert_no_trace_of(token);
}

#[test]
#[ignore = "needs Docker"]
fn https_discovery_trusts_the_roots_in_ssl_cert_file() {
    let host = Cluster::shared().host();
    host.write("/srv/discovery.conf", kubeconfig(&host, json!({})));
    host.sh("cd /srv
        issue() { openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 \"$@\"; }
        issue -subj /CN=root -keyout root.key -out root.crt
        issue -subj /CN=web -keyout web.key -out web.crt -CA root.crt -CAkey root.key \
            -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE");
    host.serve(
        8443,
        "env -C /srv openssl s_server -WWW -accept 127.0.0.1:8443 -cert web.crt -key web.key",
    );
    host.write(
        "/root/impatient.yaml",
        join_config("timeouts: {discovery: 1s}"),
    );
    let token = &host.cluster.token;
    let url = "https://127.0.0.1:8443/discovery.conf";
    let join = format!(
        "nodereg join --discovery-file {url} --tls-bootstrap-token {}",
        token.value()
    );

    host.run(&format!("{join} --config /root/impatient.yaml"))
        .exits(4)
        .says("certificate");
    host.run(&format!("SSL_CERT_FILE=/srv/root.crt {join}"))
        .succeeds();

    host.wait_ready();
    host.assert_no_trace_of(token);
}
