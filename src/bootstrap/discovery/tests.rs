use serde_json::json;

use super::*;
use crate::cluster::mock::{Mock, Reply, new_ca};

const HEADER: &str = "eyJhbGciOiJIUzI1NiIsImtpZCI6ImFiY2RlZiJ9";
const SECRET: &str = "0123456789abcdef";

fn token() -> Token {
    format!("abcdef.{SECRET}").parse().unwrap()
}

fn cluster_info(server: &str, ca: &CaBundle, secret: &str) -> Reply {
    let kubeconfig = Access::anonymous(server, Trust::System)
        .unwrap()
        .to_kubelet_conf(ca, Path::new("/none"));
    let key = hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes());
    let signed = format!("{HEADER}.{}", URL_SAFE_NO_PAD.encode(&kubeconfig));
    let tag = hmac::sign(&key, signed.as_bytes());
    let jws = format!("{HEADER}..{}", URL_SAFE_NO_PAD.encode(tag));
    let data = json!({"kubeconfig": kubeconfig, "jws-kubeconfig-abcdef": jws});
    Reply::json(200, json!({"metadata": {}, "data": data}))
}

/// The same well-signed answer, `count` times.
fn signed(count: usize, server: &str, ca: &CaBundle) -> Vec<Reply> {
    Vec::from_iter((0..count).map(|_| cluster_info(server, ca, SECRET)))
}

async fn discover_from(mock: &Mock, ca: &CaBundle) -> Result<Access> {
    let discovery = Discovery {
        endpoint: Some(mock.endpoint.clone()),
        pins: ca.pins.clone(),
        ..Discovery::default()
    };
    discover(&discovery, Some(&token())).await
}

fn assert_final_refusal(result: Result<Access>, mentions: &str) {
    let error = result.unwrap_err();
    assert!(error.kind == Kind::Cluster && !error.transient, "{error:?}");
    assert!(error.message.contains(mentions), "{error:?}");
}

#[test]
fn accepts_the_known_signature_and_no_other_header() {
    let verify = |jws: String| {
        let data = [
            ("kubeconfig".into(), "hello\n".into()),
            ("jws-kubeconfig-abcdef".into(), jws),
        ];
        ClusterInfo(data.into()).verify_signature(&token())
    };
    let tag = "jGfh3cAKffhbjQqP1x03VRxdhcDip6Xp1PFxbB0P9vg";
    assert_eq!(verify(format!("{HEADER}..{tag}")), Ok(()));
    let unsigned = URL_SAFE_NO_PAD.encode(r#"{"alg":"none","kid":"abcdef"}"#);
    assert!(verify(format!("{unsigned}..")).is_err());
}

#[tokio::test]
async fn takes_the_published_server_and_sends_no_token_on_the_way() {
    let mock = Mock::serve_with(|ca| signed(2, "https://published:6443", ca));
    let access = discover_from(&mock, &mock.ca).await.unwrap();
    assert_eq!(access.server_url(), "https://published:6443");
    let requests = mock.requests();
    assert_eq!(requests.len(), 2);
    assert!(requests.iter().all(|head| !head.contains(SECRET)));
}

#[tokio::test]
async fn a_forged_signature_is_final_and_gets_no_token() {
    let mock = Mock::serve_with(|ca| vec![cluster_info("https://cp:1", ca, "forged")]);
    assert_final_refusal(discover_from(&mock, &mock.ca).await, "does not match");
    assert!(matches!(&mock.requests()[..], [only] if !only.contains(SECRET)));
}

#[tokio::test]
async fn a_server_that_only_quotes_the_pinned_ca_is_refused() {
    let pinned = new_ca();
    let mock = Mock::serve(signed(2, "https://cp:1", &pinned));
    let result = discover_from(&mock, &pinned).await;
    assert_final_refusal(result, "invalid peer certificate");
}

#[tokio::test]
async fn a_ca_that_differs_on_the_second_fetch_is_refused() {
    let mock = Mock::serve_with(|ca| {
        let padded = CaBundle::parse(&format!("{}{}", ca.pem, new_ca().pem)).unwrap();
        vec![
            cluster_info("https://cp:1", &padded, SECRET),
            cluster_info("https://cp:1", ca, SECRET),
        ]
    });
    assert_final_refusal(discover_from(&mock, &mock.ca).await, "differs");
}

#[tokio::test]
async fn a_busy_or_hanging_server_is_retried() {
    let mock = Mock::serve_with(|ca| {
        let failures = [429, 503, 404].map(|status| Reply::json(status, json!({})));
        let answers = failures.into_iter().chain(signed(2, "https://cp:1", ca));
        answers.chain([Reply::Hang]).collect()
    });
    let patience = std::time::Duration::from_secs(30);
    let attempt = async || discover_from(&mock, &mock.ca).await;
    let found = crate::cluster::retry("discovery", patience, attempt).await;
    assert!(found.is_ok());
    tokio::time::pause();
    let error = discover_from(&mock, &mock.ca).await.unwrap_err();
    assert!(error.transient, "{error:?}");
    assert!(error.message.contains("no answer"), "{error:?}");
}

#[tokio::test]
async fn a_ca_that_was_appended_to_the_pinned_one_vouches_for_nothing() {
    let pinned = new_ca();
    let mock = Mock::serve_with(|own| signed(2, "https://cp:1", &pinned.extended_by(own).unwrap()));
    let result = discover_from(&mock, &pinned).await;
    assert_final_refusal(result, "invalid peer certificate");
}

#[tokio::test]
async fn a_remembered_file_leads_to_its_server_by_its_ca_or_by_its_pins() {
    let mock = Mock::serve_with(|ca| signed(3, "https://published:6443", ca));
    let remembered = async |ca: Option<String>, pins: Vec<CaPin>| {
        let file = DiscoveryFile::Remembered {
            path: "/gone".into(),
            server: mock.endpoint.url(),
            ca,
            pins,
        };
        let discovery = Discovery {
            file: Some(file),
            ..Discovery::default()
        };
        discover(&discovery, Some(&token())).await
    };
    let by_ca = remembered(Some(mock.ca.pem.clone()), Vec::new()).await;
    assert!(remembered(None, Vec::new()).await.is_err() && mock.requests().is_empty());
    for access in [by_ca, remembered(None, mock.ca.pins.clone()).await] {
        let access = access.unwrap();
        assert_eq!(access.server_url(), mock.endpoint.url());
        assert_eq!(access.ca(), Some(&mock.ca));
    }
    assert_eq!(published_ca(&mock.api()).await.unwrap(), mock.ca);
}
