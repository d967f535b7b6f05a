//! A real API server that fails one client, and a server that only poses as it.

use serde_json::{Value, json};

use super::{assert_converged, tainted_host};
use crate::support::{
    Cluster, Host, PROMPTLY, Running, Token, eventually, join_config, undisturbed,
};

const CLUSTER_INFO: &str = "/api/v1/namespaces/kube-public/configmaps/cluster-info";

fn user_of(token: &Token) -> String {
    format!("system:bootstrap:{}", token.id)
}

/// Starts a join, which must promptly say `cause` and carry on.
fn join_saying(host: &Host, token: &Token, cause: &str) -> Running {
    undisturbed(|| {
        let mut join = host.spawn(&format!("nodereg join {token}"));
        join.says_within(PROMPTLY, cause);
        join
    })
}

fn assert_finishes(host: &Host, token: &Token, join: Running) {
    join.finish().succeeds().never_mentions(&token.secret);
    assert_converged(host);
    host.assert_no_trace_of(token);
}

fn is_answered_with(cluster: &Cluster, user: &str, request: &str, status: &str) -> bool {
    let identity = format!("--as {user} --as-group kubeadm:cluster-admins");
    let asked = cluster
        .control_plane
        .run(&format!("timeout 2 kubectl -v 6 {identity} {request}"));
    asked.stderr.contains(&format!("status=\"{status}"))
}

/// Answers `user` with 429 during `action`. Its priority level has one seat, and an endless upload sits there.
fn while_throttled<T>(cluster: &Cluster, user: &str, action: impl FnOnce() -> T) -> T {
    let name = format!("jail-{}", fastrand::u32(..));
    let object = |kind: &str, spec: Value| json!({"apiVersion": "flowcontrol.apiserver.k8s.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec});
    let limits = json!({"nominalConcurrencyShares": 0, "borrowingLimitPercent": 0, "limitResponse": {"type": "Reject"}});
    cluster.apply(&object(
        "PriorityLevelConfiguration",
        json!({"type": "Limited", "limited": limits}),
    ));
    let rule = json!({
        "subjects": [{"kind": "User", "user": {"name": user}}],
        "resourceRules": [{"verbs": ["*"], "apiGroups": ["*"], "resources": ["*"], "clusterScope": true, "namespaces": ["*"]}],
        "nonResourceRules": [{"verbs": ["*"], "nonResourceURLs": ["*"]}],
    });
    let schema = json!({"matchingPrecedence": 2, "priorityLevelConfiguration": {"name": name}, "rules": [rule]});
    cluster.apply(&object("FlowSchema", schema));
    let admin = "/etc/kubernetes/pki/apiserver-kubelet-client";
    let upload = format!(
        "sleep 55 | curl -sk --http1.1 --cert {admin}.crt --key {admin}.key -X POST -T - -H Content-Type:application/json \
         -H Impersonate-User:{user} -H Impersonate-Group:kubeadm:cluster-admins https://127.0.0.1:6443/api/v1/namespaces"
    );
    eventually("the user is throttled", || {
        cluster.control_plane.run(&format!(
            "systemctl stop {name} || true; systemd-run --collect --unit {name} sh -c '{upload}'"
        ));
        (0..3).any(|_| is_answered_with(cluster, user, "get --raw /version", "429"))
    });
    let result = action();
    cluster.control_plane.run(&format!("systemctl stop {name}"));
    cluster.kubectl(&format!(
        "delete flowschema,prioritylevelconfiguration {name}"
    ));
    result
}

/// Answers `user`'s writes with 500 during `action`, through a webhook that is down.
fn while_failing<T>(cluster: &Cluster, user: &str, action: impl FnOnce() -> T) -> T {
    let name = format!("down-{}", fastrand::u32(..));
    cluster.apply(&json!({
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": name},
        "webhooks": [{
            "name": "down.example.com",
            "clientConfig": {"url": "https://127.0.0.1:1"},
            "rules": [{"operations": ["CREATE", "UPDATE"], "apiGroups": ["*"], "apiVersions": ["*"], "resources": ["*"]}],
            "matchConditions": [{"name": "user", "expression": format!("request.userInfo.username == '{user}'")}],
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
        }],
    }));
    let probe = format!(
        "label --dry-run=server validatingwebhookconfiguration/{name} namespace/default a=b"
    );
    eventually("the webhook is in force", || {
        is_answered_with(cluster, user, &probe, "500")
    });
    let result = action();
    cluster.kubectl(&format!("delete validatingwebhookconfiguration {name}"));
    result
}

#[test]
#[ignore = "needs Docker"]
fn a_join_names_and_outlasts_a_server_that_hangs_throttles_or_fails() {
    let host = tainted_host();
    let (cluster, token) = (&host.cluster, &host.cluster.new_token(""));
    let user = user_of(token);

    let join = host.black_hole(|| join_saying(&host, token, "no answer from"));
    assert_finishes(&host, token, join);
    host.wipe();
    let join = while_throttled(cluster, &user, || {
        join_saying(&host, token, "429 Too Many Requests")
    });
    assert_finishes(&host, token, join);
    host.wipe();
    let join = while_failing(cluster, &user, || {
        join_saying(&host, token, "500 Internal Server Error")
    });
    assert_finishes(&host, token, join);
}

#[test]
#[ignore = "needs Docker"]
fn a_joined_node_names_and_outlasts_them_too() {
    let host = Cluster::shared().managed_host("");
    let (cluster, user, pid) = (
        &host.cluster,
        format!("system:node:{}", host.name),
        host.kubelet_pid(),
    );
    let first_daemon = host.daemon_pid();
    let change_label = |value: &str, cause: &str| {
        host.set(&format!("labels: {{pool: {value}}}"));
        host.wait_status("the daemon names the cause", |status| {
            status.contains(cause)
        });
    };

    while_failing(cluster, &user, || {
        change_label("a", "500 Internal Server Error")
    });
    host.wait_label("pool", "a");
    while_throttled(cluster, &user, || {
        change_label("b", "429 Too Many Requests")
    });
    host.wait_label("pool", "b");
    host.black_hole(|| change_label("c", "no answer from"));
    host.wait_label("pool", "c");

    // Only its watch can tell the daemon of this removal.
    host.sh("ss --tcp --kill dport = 6443");
    cluster.kubectl(&format!("label node {} pool-", host.name));
    host.wait_label("pool", "c");
    assert_eq!((host.daemon_pid(), host.kubelet_pid()), (first_daemon, pid));

    host.set("kubelet: {maxPods: 53}");
    let apply = while_throttled(cluster, &user, || {
        host.run("nodereg apply")
            .exits(4)
            .says("429")
            .says("the kubelet is not restarted");
        for command in ["status", "reset --dry-run"] {
            host.run(&format!("nodereg {command}"))
                .succeeds()
                .says("429")
                .says("trying again");
        }
        let mut apply = host.spawn("nodereg apply");
        apply.says("trying again");
        apply
    });
    apply.finish().succeeds();
    assert_eq!(host.configz()["maxPods"], 53);
}

#[test]
#[ignore = "needs Docker"]
fn an_adoption_that_the_server_fails_is_finished_by_the_next() {
    let host = Cluster::shared().host();
    host.kubeadm_join("nodeRegistration: {kubeletExtraArgs: [{name: node-labels, value: pool=a}]}");

    let failed = while_failing(&host.cluster, &format!("system:node:{}", host.name), || {
        host.run("nodereg adopt")
    });
    host.run("nodereg adopt").succeeds();

    assert_eq!(
        host.node()["metadata"]["annotations"]["nodereg.io/owned-labels"],
        "pool"
    );
    failed.exits(4).says("500").says("trying again");
}

/// A token that may ask for a certificate, and whose requests nobody approves by rule.
fn unprivileged_token(cluster: &Cluster) -> Token {
    let token = cluster.new_token("--groups system:bootstrappers:manual");
    let user = user_of(&token);
    for role in ["system:node-bootstrapper", "kubeadm:get-nodes"] {
        cluster.kubectl(&format!(
            "create clusterrolebinding {role}-{} --clusterrole {role} --user {user}",
            token.id
        ));
    }
    for role in ["kubeadm:kubelet-config", "kubeadm:nodes-kubeadm-config"] {
        cluster.kubectl(&format!(
            "-n kube-system create rolebinding {role}-{} --role {role} --user {user}",
            token.id
        ));
    }
    token
}

#[test]
#[ignore = "needs Docker"]
fn a_request_that_is_never_approved_denied_or_approved_late_is_followed() {
    let host = tainted_host();
    let (cluster, token) = (&host.cluster, &unprivileged_token(&host.cluster));
    let pending = || {
        cluster.kubectl(&format!(
            "get csr | awk '/{}.*Pending/ {{ print $1 }}'",
            token.id
        ))
    };

    host.write(
        "/root/impatient.yaml",
        join_config("timeouts: {tlsBootstrap: 3s}"),
    );
    let never =
        host.assert_writes_nothing(|| host.join_with(token, "--config /root/impatient.yaml"));
    never
        .exits(4)
        .says(&format!("kubectl certificate approve {}", pending()));
    cluster.kubectl(&format!("delete csr {}", pending()));

    host.assert_writes_nothing(|| {
        let join = join_saying(&host, token, "is not approved yet");
        cluster.kubectl(&format!("certificate deny {}", pending()));
        join.finish().exits(4).says("is Denied");
    });

    let join = join_saying(&host, token, "is not approved yet");
    host.sh("ss --tcp --kill dport = 6443");
    cluster.kubectl(&format!("certificate approve {}", pending()));
    assert_finishes(&host, token, join);
}

#[test]
#[ignore = "needs Docker"]
fn an_impostor_gets_no_further_than_discovery() {
    let host = tainted_host();
    let good = &host.cluster.token;
    let genuine = host.cluster.kubectl(&format!("get --raw {CLUSTER_INFO}"));
    host.sh(
        "cd /srv; openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=impostor \
        -keyout key -out crt -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE",
    );
    host.serve(
        8443,
        "env -C /srv openssl s_server -WWW -accept 127.0.0.1:8443 -cert crt -key key",
    );
    let misled = Token {
        endpoint: "127.0.0.1:8443".into(),
        ..good.clone()
    };

    let redirecting = genuine.replace(&good.endpoint, &misled.endpoint);
    for (answer, cause) in [
        (redirecting, "the answer is forged"),
        (genuine, "not from the trusted CA"),
    ] {
        host.write(&format!("/srv{CLUSTER_INFO}"), answer);
        host.assert_writes_nothing(|| undisturbed(|| host.join_with(&misled, "")))
            .exits(4)
            .within(PROMPTLY)
            .says(cause);
    }
    assert_finishes(&host, good, host.spawn(&format!("nodereg join {good}")));
}
