//! The ends of a node's certificates.

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair, date_time_ymd};
use serde_json::json;

use super::fake::FakeNode;
use crate::api::Reason;
use crate::cluster::pki::{CaBundle, Certificate};
use crate::host::system::System;
use crate::model::paths;
use crate::pass::status::Status;

const CURRENT: &str = "/var/lib/kubelet/pki/kubelet-client-current.pem";

/// A node's certificate that has run for `age` days, and has `left` to go.
fn params(now: Timestamp, age: i64, left: i64) -> CertificateParams {
    let day = |offset: i64| {
        let date = (now + SignedDuration::from_hours(offset * 24))
            .to_zoned(k8s_openapi::jiff::tz::TimeZone::UTC);
        date_time_ymd(
            date.year().into(),
            date.month().unsigned_abs(),
            date.day().unsigned_abs(),
        )
    };
    let mut params = CertificateParams::default();
    params
        .distinguished_name
        .push(DnType::CommonName, "system:node:host");
    (params.not_before, params.not_after) = (day(-age), day(left));
    params
}

fn pem(node: &FakeNode, age: i64, left: i64) -> String {
    params(node.now(), age, left)
        .self_signed(&KeyPair::generate().unwrap())
        .unwrap()
        .pem()
}

async fn status(node: &FakeNode) -> Status {
    node.start_daemon().round().await.0.unwrap()
}

fn reasons(status: &Status) -> Vec<Reason> {
    status.problems.iter().map(|it| it.name).collect()
}

#[tokio::test(start_paused = true)]
async fn one_that_does_not_rotate_is_named_30_days_ahead_and_is_shown_as_the_earliest() {
    let node = FakeNode::joined("").await;
    node.write(paths::CA_CERT, &pem(&node, 3000, 32));
    assert_eq!(reasons(&status(&node).await), []);

    node.write(paths::CA_CERT, &pem(&node, 3000, 29));
    let status = status(&node).await;

    assert_eq!(reasons(&status), [Reason::CertificateEnding]);
    assert!(status.problems[0].message.contains(paths::CA_CERT) && !status.problems[0].blocks());
    let shown = status.node.unwrap();
    assert!(
        shown.certificates[0].file == paths::CA_CERT && shown.certificate.unwrap().file == CURRENT
    );
}

#[tokio::test(start_paused = true)]
async fn a_renewal_is_a_problem_once_its_request_has_waited_or_it_is_overdue() {
    let node = FakeNode::joined("").await;
    // Their lives are long, because a credential must be valid by the real clock too.
    node.write(CURRENT, &pem(&node, 87_000, 22_500));
    let request = |name: &str, age: i64| {
        let metadata =
            json!({"name": name, "creationTimestamp": node.now() - SignedDuration::from_secs(age)});
        json!({"metadata": metadata, "spec": {"username": "system:node:host"}})
    };
    node.cluster.objects().requests.push(request("new", 5));
    assert_eq!(reasons(&status(&node).await), []);

    node.cluster.objects().requests.push(request("old", 900));
    let pending = status(&node).await;
    assert_eq!(reasons(&pending), [Reason::RenewalPending]);
    assert!(
        pending.problems[0]
            .to_string()
            .contains("kubectl certificate approve new")
    );

    node.cluster.objects().requests.clear();
    node.write(CURRENT, &pem(&node, 150_000, 15_000));
    assert_eq!(reasons(&status(&node).await), [Reason::CertificateExpiring]);
}

#[test]
fn of_a_bundle_the_ca_counts_that_has_issued_the_nodes_certificate() {
    let now = Timestamp::now();
    let authority = |left| {
        let (mut params, key) = (params(now, 10, left), KeyPair::generate().unwrap());
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        (
            params.self_signed(&key).unwrap().pem(),
            Issuer::new(params, key),
        )
    };
    let [retired, used, next] = [-1, 20, 3000].map(authority);
    let mut own = params(now, 1, 10);
    own.use_authority_key_identifier_extension = true;
    let own = Certificate::parse(
        &own.signed_by(&KeyPair::generate().unwrap(), &used.1)
            .unwrap()
            .pem(),
    )
    .unwrap();
    let bundle = CaBundle::parse(&[&*retired.0, &used.0, &next.0].concat()).unwrap();

    assert_eq!(bundle.in_use(Some(&own)), Certificate::parse(&used.0).ok());
    assert_eq!(bundle.in_use(None), Certificate::parse(&next.0).ok());
}
