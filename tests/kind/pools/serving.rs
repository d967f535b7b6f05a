//! Requests for serving certificates, each filed with a real node credential.

use serde_json::json;

use super::{cluster, wait_event};
use crate::support::{BareNode, Cluster, eventually};

pub(super) fn is_approved(cluster: &Cluster, request: &str) -> bool {
    cluster.get(&format!("csr {request}"))["status"]["conditions"][0]["type"] == "Approved"
}

#[test]
#[ignore = "needs Docker"]
fn only_a_members_own_name_and_addresses_are_approved() {
    let cluster = cluster();
    let server = cluster.control_plane.sh("hostname -I | cut -d ' ' -f 1");
    let spec = json!({"ports": [{"port": 80}], "externalIPs": ["192.0.2.80"]});
    cluster.apply(&json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "serving-web"}, "spec": spec}));
    // A node can claim any address in its own status.
    let claimed = [
        "192.0.2.1",
        "192.0.2.2",
        "192.0.2.80",
        "198.51.100.1",
        "10.96.0.1",
        &server,
    ];
    let member = cluster.bare_node("serving-member", &claimed);
    let outsider = cluster.bare_node("serving-outsider", &["192.0.2.2", "192.0.2.3"]);
    let impostors = [
        "kubernetes",
        "kubernetes.default.svc",
        "serving-web.default",
    ]
    .map(|name| cluster.bare_node(name, &[]));
    let mut names = Vec::from_iter(impostors.iter().map(|node| &node.name));
    names.push(&member.name);
    let pool = cluster.pool("serving", json!({"nodeNames": names, "subnets": ["192.0.2.0/24", "10.96.0.0/24", format!("{server}/32")]}));
    pool.wait_updated();

    let unasked = outsider.request_serving_certificate("DNS:serving-outsider,IP:192.0.2.3");
    let own = member.request_serving_certificate("DNS:serving-member,IP:192.0.2.1");
    // The controller has passed over that request once it has approved a later one.
    let witness = cluster.bare_node("serving-witness", &[]);
    let approving = json!({"nodeNames": [witness.name], "servingCertificates": "Approve"});
    cluster.pool("serving-witness", approving).wait_updated();
    let later = witness.request_serving_certificate("DNS:serving-witness");
    eventually("the later request is approved", || {
        is_approved(&cluster, &later)
    });
    assert!(!is_approved(&cluster, &own));
    pool.edit(json!({"servingCertificates": "Approve"}));
    eventually("the member's own is approved", || {
        is_approved(&cluster, &own)
    });

    let assert_refused = |node: &BareNode, names: &str, words: &str| {
        let request = node.request_serving_certificate(names);
        let message = wait_event(&cluster, &request, "NotApproved");
        assert!(message.contains(words), "{names}: {message}");
        assert!(cluster.get(&format!("csr {request}"))["status"]["conditions"].is_null());
    };
    for (names, words) in [
        ("DNS:serving-outsider", "not the node's own host name"),
        (
            "DNS:serving-member,DNS:*.example.com",
            "not the node's own host name",
        ),
        ("IP:198.51.100.1", "outside the pool's subnets"),
        ("IP:192.0.2.9", "does not show the address"),
        (
            "IP:192.0.2.1,IP:192.0.2.2",
            "also that of Node serving-outsider",
        ),
        ("IP:192.0.2.80", "that of Service default/serving-web"),
        ("IP:10.96.0.1", "Service"),
        (&format!("IP:{server}"), "the API server's"),
        (
            "DNS:serving-member,URI:spiffe://example.com/a",
            "not for serving",
        ),
    ] {
        assert_refused(&member, names, words);
    }
    for node in &impostors {
        let owner = if node.name == "kubernetes" {
            "the API server's"
        } else {
            "Service"
        };
        assert_refused(node, &format!("DNS:{}", node.name), owner);
    }
    assert!(!is_approved(&cluster, &unasked));

    cluster.kubectl("create service clusterip serving-member --tcp 80");
    let renewal = member.request_serving_certificate("DNS:serving-member");
    eventually("a tenant's Service has not taken the name", || {
        is_approved(&cluster, &renewal)
    });
    cluster.kubectl(
        "delete service/serving-web service/serving-member nrpool/serving nrpool/serving-witness",
    );
}
