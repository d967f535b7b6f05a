use std::io::{Read, Write};
use std::net::TcpListener;

use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use serde_json::json;

use super::*;
use crate::cluster::kubeconfig::Trust;
use crate::cluster::mock::{Mock, Reply};

fn page(names: &[&str], next: &str) -> Reply {
    let items = Value::from_iter(names.iter().map(|name| json!({"metadata": {"name": name}})));
    Reply::json(200, json!({"metadata": {"continue": next}, "items": items}))
}

async fn names(mock: &Mock) -> Result<String> {
    let api = mock.api();
    let mut names = String::new();
    api.for_each(&api.all::<Node>(), ListParams::default(), |node| {
        names += &node.name_any();
        Ok(())
    })
    .await?;
    Ok(names)
}

#[tokio::test]
async fn follows_pages_through_an_empty_one_and_a_busy_server() {
    let busy = Reply::json(429, json!({}));
    let first = page(&["a", "b"], "a+/=");
    let mock = Mock::serve(vec![first, busy, page(&[], "b"), page(&["c"], "")]);
    assert_eq!(names(&mock).await.unwrap(), "abc");
    let third = &mock.requests()[2];
    assert!(third.contains("limit=500&continue=a%2B%2F%3D "), "{third}");
}

#[tokio::test]
async fn an_expired_or_endless_list_is_an_error() {
    let expired = Mock::serve(vec![page(&["a"], "a"), Reply::json(410, json!({}))]);
    let error = names(&expired).await.unwrap_err();
    assert!(error.fix.unwrap().contains("again"));
    let endless = Mock::serve(vec![page(&["a"], "a"), page(&["a"], "a")]);
    let error = names(&endless).await.unwrap_err();
    assert!(error.message.contains("same page"), "{error}");
}

#[tokio::test]
async fn a_refusal_says_how_long_to_stay_away() {
    let mock = Mock::serve(vec![Reply::Header(429, "retry-after: 7".into())]);
    let error = mock.api().server().await.unwrap_err();
    assert_eq!(error.retry_after, Some(Duration::from_secs(7)));
}

#[tokio::test]
async fn a_socks_proxy_gets_its_credentials() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let proxy = format!("socks5://me:p%40ss@{}", listener.local_addr().unwrap());
    let heard = std::thread::spawn(move || {
        let (mut client, _) = listener.accept().unwrap();
        let mut message = [0; 64];
        let length = client.read(&mut message).unwrap();
        assert!(message[2..length].contains(&2), "it offers no password");
        client.write_all(&[5, 2]).unwrap();
        let length = client.read(&mut message).unwrap();
        message[..length].to_vec()
    });
    let mut access = Access::anonymous("https://127.0.0.1:1", Trust::Anyone).unwrap();
    access.proxy_url = proxy.parse().ok();
    let error = Api::new(&access).unwrap().server().await.unwrap_err();
    assert_eq!(heard.join().unwrap(), b"\x01\x02me\x04p@ss");
    assert!(!error.to_string().contains("p%40ss"), "{error}");
}
