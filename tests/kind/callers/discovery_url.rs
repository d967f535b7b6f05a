//! URLs and certificates that Go's HTTP client takes, and so kubeadm and the kubelet do.

use crate::support::{CURRENT, Cluster, Host, Output, Token, join_config};

const LEAF: &str = "CA:FALSE";

/// A host that has the cluster's discovery file and the script that serves it.
fn web_host() -> Host {
    let host = Cluster::shared().host();
    let info = host.cluster.get("configmap cluster-info -n kube-public");
    host.write(
        "/srv/discovery.conf",
        info["data"]["kubeconfig"].as_str().unwrap(),
    );
    host.write("/srv/web.sh", include_str!("web.sh"));
    host.write(
        "/run/impatient.yaml",
        join_config("timeouts: {discovery: 4s}"),
    );
    host
}

/// Serves HTTPS on this port, under a new root that [`join`] trusts.
fn serve(host: &Host, port: u16, curve: &str, digest: &str, constraints: &str) {
    host.sh(&format!(
        "cd /srv
        issue() {{ openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:{curve} -{digest} \"$@\"; }}
        issue -subj /CN=root-{port} -keyout root.key -out root.crt
        issue -subj /CN=web -keyout {port}.key -out {port}.crt -CA root.crt -CAkey root.key \
            -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints={constraints}
        cat root.crt >>roots.crt"
    ));
    host.serve(
        port,
        &format!(
            "socat OPENSSL-LISTEN:{port},bind=127.0.0.1,fork,verify=0,cert=/srv/{port}.crt,key=/srv/{port}.key \
             'EXEC:bash /srv/web.sh'"
        ),
    );
}

fn join(host: &Host, url: &str, args: &str) -> Output {
    let token = host.cluster.token.value();
    host.run(&format!(
        "SSL_CERT_FILE=/srv/roots.crt nodereg join --discovery-file '{url}' --tls-bootstrap-token {token} {args}"
    ))
}

#[track_caller]
fn refusal(host: &Host, url: &str) -> Output {
    let output = join(host, url, "--dry-run --config /run/impatient.yaml");
    assert!(output.code != Some(0), "{output}");
    output
}

#[test]
#[ignore = "needs Docker"]
fn a_password_is_sent_and_kept_secret_and_only_https_redirects_are_followed() {
    let host = web_host();
    serve(&host, 8443, "P-256", "sha256", LEAF);
    serve(&host, 8444, "P-256", "sha256", LEAF);
    host.serve(
        8080,
        "socat TCP-LISTEN:8080,bind=127.0.0.1,fork 'EXEC:bash /srv/web.sh'",
    );
    let web = "127.0.0.1:8443";

    for target in ["/open", "https://127.0.0.1:8444/open"] {
        join(&host, &format!("https://{web}/to/{target}"), "--dry-run").succeeds();
    }
    refusal(
        &host,
        &format!("https://{web}/to/http://127.0.0.1:8080/plain"),
    )
    .says("redirect");
    assert!(
        !host
            .read("/srv/requests")
            .lines()
            .any(|path| path == "/plain")
    );
    refusal(&host, &format!("https://{web}/loop")).says("redirect");

    host.write("/srv/account", "joiner:open@sesame");
    refusal(&host, &format!("https://joiner:wrong-sesame@{web}/private"))
        .says("401")
        .never_mentions("sesame");
    join(
        &host,
        &format!("https://joiner:open%40sesame@{web}/private"),
        "-v",
    )
    .succeeds()
    .never_mentions("sesame");
    host.assert_no_trace_of(&Token {
        secret: "40sesame".into(),
        ..host.cluster.token.clone()
    });
}

/// Replaces the node's certificate with one that has no extensions, as `openssl x509 -req` makes it.
fn issue_version_1_certificate(host: &Host, curve: &str) {
    let (name, signer) = (&host.name, &host.cluster.control_plane);
    let request = host.sh(&format!(
        "openssl req -new -nodes -newkey ec -pkeyopt ec_paramgen_curve:{curve} -keyout /run/client.key \
            -subj /O=system:nodes/CN=system:node:{name}"
    ));
    let certificate = signer.sh(&format!(
        "cd /etc/kubernetes/pki; openssl x509 -req -days 365 -CA ca.crt -CAkey ca.key <<<'{request}'"
    ));
    host.write(
        CURRENT,
        format!("{certificate}\n{}\n", host.read("/run/client.key")),
    );
    host.run(&format!("openssl x509 -in {CURRENT} -noout -text"))
        .prints("Version: 1 ");
}

#[test]
#[ignore = "needs Docker"]
fn unusual_certificates_are_accepted_or_refused_for_their_true_cause() {
    let host = web_host();
    let url = |port: u16| format!("https://127.0.0.1:{port}/open");

    serve(&host, 8443, "P-256", "sha256", "CA:TRUE");
    refusal(&host, &url(8443)).says("CA:TRUE");
    serve(&host, 8444, "P-384", "sha512", LEAF);
    join(&host, &url(8444), "--dry-run").succeeds();
    serve(&host, 8445, "P-521", "sha512", LEAF);
    join(&host, &url(8445), "").succeeds();

    for curve in ["P-256", "P-521"] {
        issue_version_1_certificate(&host, curve);
        let status = host.status();
        assert!(
            status["registered"] == true && status["certificate"].is_object(),
            "{curve}: {status:#}"
        );
        host.run("nodereg apply").succeeds();
    }
}
