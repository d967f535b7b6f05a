//! The API server, as the controller meets it.

use std::io;

use http::{Request, Response};
use kube::client::Body;
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};

use super::Simulation;
use super::member::Member;
use crate::api::member::BOOT;
use crate::cluster::Api;
use crate::tests::fake::cluster::failure;

pub struct Call {
    pub is_a_write: bool,
    uri: String,
    body: Value,
    /// If this is dropped, the connection breaks.
    pub reply: oneshot::Sender<(u16, Value)>,
}

pub fn connect(calls: mpsc::UnboundedSender<Call>) -> Api {
    let service = tower::service_fn(move |request: Request<Body>| {
        let calls = calls.clone();
        async move {
            let (head, body) = request.into_parts();
            let (reply, answer) = oneshot::channel();
            drop(
                calls.send(Call {
                    is_a_write: head.method != "GET",
                    uri: head.uri.to_string(),
                    body: serde_json::from_slice(&body.collect_bytes().await.unwrap())
                        .unwrap_or_default(),
                    reply,
                }),
            );
            let (status, answer) = answer
                .await
                .map_err(|_| io::Error::from(io::ErrorKind::ConnectionReset))?;
            let body = Body::from(answer.to_string().into_bytes());
            io::Result::Ok(Response::builder().status(status).body(body).unwrap())
        }
    });
    Api::over(
        kube::Client::new(service, "default"),
        "the simulation".into(),
    )
}

impl Simulation<'_> {
    pub(super) fn answer(&mut self, call: &Call) -> (u16, Value) {
        let Call { uri, body, .. } = call;
        let version = &body["metadata"]["resourceVersion"];
        if uri.contains("/nodepools/") {
            if *version != self.pool["metadata"]["resourceVersion"] {
                return failure(409);
            }
            self.check_status(&body["status"]);
            self.patch_pool(&json!({"status": body["status"]}));
            return (200, self.pool.clone());
        }
        let Some(member) = self.members.iter().find(|it| uri.contains(&it.name)) else {
            assert!(
                uri.contains("/events"),
                "the controller has no business with {uri}"
            );
            return (200, body.clone());
        };
        let cluster = &member.host.cluster;
        if uri.contains("/eviction") {
            cluster.objects().pods.clear();
            (200, json!({}))
        } else if uri.contains("/pods") {
            let pods = [cluster.objects().pods.clone(), vec![member.driver.pod()]].concat();
            (200, json!({"metadata": {}, "items": pods}))
        } else if *version != json!(member.version_of_node()) {
            failure(409)
        } else {
            let shown = |member: &Member| (member.is_starting(), cluster.label(BOOT));
            let before = shown(member);
            cluster.objects().patch_node(body);
            self.check_node(member);
            // A Node that had no label was running as the pool first judged it.
            if !member.is_starting() && shown(member) != before && !before.1.is_null() {
                assert!(
                    member.driver.is_ready(),
                    "{} is open before its driver is ready",
                    member.name
                );
                self.seen.starts += 1;
            }
            (200, json!(member.node()))
        }
    }
}
