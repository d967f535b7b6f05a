//! Which requests for a serving certificate are approved.

use super::*;
use crate::controller::serving;

#[test]
fn a_serving_certificate_names_only_what_is_the_nodes_own() {
    let node = |name: &str, addresses: &[&str]| -> NodeSummary {
        let addresses = Vec::from_iter(
            addresses
                .iter()
                .map(|address| json!({"type": "Any", "address": address})),
        );
        parse(json!({"metadata": {"name": name}, "status": {"addresses": addresses}}))
    };
    let own = node("a", &["192.0.2.1", "192.0.2.2", "198.51.100.1", "other"]);
    let judge = |subject: &str, names: &[&str], usage: &str, others: &[&str]| {
        let mut params =
            rcgen::CertificateParams::new(Vec::from_iter(names.iter().map(|it| it.to_string())))
                .unwrap();
        if names.contains(&"uri") {
            params.subject_alt_names = vec![rcgen::SanType::URI("spiffe://a".try_into().unwrap())];
        }
        params
            .distinguished_name
            .push(rcgen::DnType::OrganizationName, "system:nodes");
        params
            .distinguished_name
            .push(rcgen::DnType::CommonName, subject);
        let pem = params
            .serialize_request(&rcgen::KeyPair::generate().unwrap())
            .unwrap()
            .pem()
            .unwrap();
        let request = base64::engine::general_purpose::STANDARD.encode(pem);
        let request = parse(
            json!({"spec": {"request": request, "groups": ["system:nodes"], "usages": ["server auth", usage]}}),
        );
        let claims = serving::own_claims(&request, &own, &["192.0.2.0/24".parse().unwrap()]);
        let nodes = [Arc::new(own.clone()), Arc::new(node("b", others))];
        claims.map_or_else(
            |why| why,
            |claims| serving::clash(&claims, &nodes).unwrap_or_default(),
        )
    };
    let names = |names: &[&str]| judge("system:node:a", names, "digital signature", &["192.0.2.2"]);

    assert_eq!(names(&["a", "192.0.2.1"]), "");
    for (why, words) in [
        (
            names(&["a", "other"]),
            "other is not the node's own host name",
        ),
        (names(&["*.a"]), "not the node's own host name"),
        (names(&["198.51.100.1"]), "outside the pool's subnets"),
        (names(&["192.0.2.3"]), "does not show the address"),
        (
            names(&["::ffff:192.0.2.2"]),
            "192.0.2.2 is also that of Node b",
        ),
        (names(&["uri"]), "not for serving"),
        (names(&[]), "not for serving"),
        (
            judge("system:node:a", &["a"], "client auth", &[]),
            "not for serving",
        ),
        (
            judge("system:node:b", &["a"], "digital signature", &[]),
            "its subject",
        ),
        (
            judge("system:node:a", &["a"], "digital signature", &["A"]),
            "a is also that of Node b",
        ),
    ] {
        assert!(why.contains(words), "{why:?} lacks {words:?}");
    }
}
