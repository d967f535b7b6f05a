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
    let tag = hmac::sign(
        &key,
        format!("{HEADER}.{}", URL_SAFE_NO_PAD.encode(&kubeconfig)).as_bytes(),
    );
    let jws = format!("{HEADER}..{}", URL_SAFE_NO_PAD.encode(tag));
    Reply::json(
        200,
        json!({"metadata": {}, "data": {"kubeconfig": kubeconfig, "jws-kubeconfig-abcdef": jws}}),
    )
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
    assert!(
        error.kind == Kind::Cluster && !error.transient && error.message.contains(mentions),
        "{error:?}"
    );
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
    assert_eq!(
        verify(format!(
            "{HEADER}..jGfh3cAKffhbjQqP1x03VRxdhcDip6Xp1PFxbB0P9vg"
        )),
        Ok(())
    );
    assert!(
        verify(format!(
            "{}..",
            URL_SAFE_NO_PAD.encode(r#"{"alg":"none","kid":"abcdef"}"#)
        ))
        .is_err()
    );
}

#[tokio::test]
async fn takes_the_published_server_and_sends_no_token_on_the_way() {
    let mock = Mock::serve_with(|ca| {
        [(); 2]
            .map(|()| cluster_info("https://published:6443", ca, SECRET))
            .into()
    });
    assert_eq!(
        discover_from(&mock, &mock.ca).await.unwrap().server_url(),
        "https://published:6443"
    );
    assert_eq!(
        mock.requests()
            .iter()
            .filter(|head| !head.contains(SECRET))
            .count(),
        2
    );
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
    let mock = Mock::serve(
        [(); 2]
            .map(|()| cluster_info("https://cp:1", &pinned, SECRET))
            .into(),
    );
    assert_final_refusal(
        discover_from(&mock, &pinned).await,
        "invalid peer certificate",
    );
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
        failures
            .into_iter()
            .chain([(); 2].map(|()| cluster_info("https://cp:1", ca, SECRET)))
            .chain([Reply::Hang])
            .collect()
    });
    let patience = std::time::Duration::from_secs(30);
    assert!(
        crate::cluster::retry("discovery", patience, async || discover_from(
            &mock, &mock.ca
        )
        .await)
        .await
        .is_ok()
    );
    tokio::time::pause();
    let error = discover_from(&mock, &mock.ca).await.unwrap_err();
    assert!(
        error.transient && error.message.contains("no answer"),
        "{error:?}"
    );
}

#[tokio::test]
async fn a_ca_that_was_appended_to_the_pinned_one_vouches_for_nothing() {
    let pinned = new_ca();
    let mock = Mock::serve_with(|own| {
        let padded = pinned.extended_by(own).unwrap();
        [(); 2]
            .map(|()| cluster_info("https://cp:1", &padded, SECRET))
            .into()
    });
    assert_final_refusal(
        discover_from(&mock, &pinned).await,
        "invalid peer certificate",
    );
}

#[tokio::test]
async fn a_remembered_file_leads_to_its_server_by_its_ca_or_by_its_pins() {
    let mock = Mock::serve_with(|ca| {
        [(); 3]
            .map(|()| cluster_info("https://published:6443", ca, SECRET))
            .into()
    });
    let remembered = async |ca: Option<String>, pins: Vec<CaPin>| {
        let file = DiscoveryFile::Remembered {
            path: "/gone".into(),
            server: mock.endpoint.url(),
            ca,
            pins,
        };
        discover(
            &Discovery {
                file: Some(file),
                ..Discovery::default()
            },
            Some(&token()),
        )
        .await
    };
    let by_ca = remembered(Some(mock.ca.pem.clone()), Vec::new()).await;
    assert!(remembered(None, Vec::new()).await.is_err() && mock.requests().is_empty());
    for access in [by_ca, remembered(None, mock.ca.pins.clone()).await] {
        let access = access.unwrap();
        assert_eq!(
            (access.server_url(), access.ca()),
            (mock.endpoint.url(), Some(&mock.ca))
        );
    }
    assert_eq!(published_ca(&mock.api()).await.unwrap(), mock.ca);
}
