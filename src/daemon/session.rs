//! Keeps a view of the cluster current through one credential, and rides out outages.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Node;
use serde_json::{Value, json};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use super::Task;
use crate::bootstrap::credential::Credential;
use crate::cluster::node_config::NodeConfigWatch;
use crate::cluster::{Api, Backoff, Watch, nodes};
use crate::error::Result;
use crate::model::name::NodeName;
use crate::model::profile::Published;
use crate::reconcile::view::View;

/// A connection that lasted this long was healthy, and the next failure starts a new backoff.
const HEALTHY: Duration = Duration::from_secs(30);

/// A restart of the API server ends every node's connections at once. They come back over this range.
const SPREAD_MILLISECONDS: std::ops::Range<u64> = 1_000..25_000;

/// A node may not watch for a resource to be installed, so it asks again, at under one request a minute.
const UNINSTALLED_SECONDS: std::ops::Range<u64> = 70..85;

/// `None` until the first attempt has an outcome.
type Shared = Rc<RefCell<Option<Result<View>>>>;

pub struct Session {
    /// A client never rereads its certificate, so a new credential needs a new session.
    fingerprint: String,
    view: Shared,
    node_config: Rc<RefCell<Published>>,
    _followers: [Task; 2],
}

impl Session {
    pub fn open(credential: &Credential, name: &NodeName, wake: Arc<Notify>) -> Result<Self> {
        let view = Shared::default();
        let (api, node_config) = (Api::new(&credential.access)?, Rc::new(RefCell::default()));
        let followers = [
            Task::spawn(follow_node(
                api.clone(),
                name.clone(),
                view.clone(),
                wake.clone(),
            )),
            Task::spawn(follow_node_config(api, node_config.clone(), wake)),
        ];
        Ok(Self {
            fingerprint: fingerprint(credential),
            view,
            node_config,
            _followers: followers,
        })
    }

    pub fn uses(&self, credential: &Credential) -> bool {
        self.fingerprint == fingerprint(credential)
    }

    pub fn view(&self) -> Option<Result<View>> {
        Some(self.view.borrow().clone()?.map(|view| View {
            node_config: self.node_config.borrow().clone(),
            ..view
        }))
    }
}

fn fingerprint(credential: &Credential) -> String {
    format!(
        "{:?} {} {:?}",
        credential.certificate,
        credential.access.server,
        credential.access.ca().map(|ca| &ca.pins)
    )
}

/// Paces the attempts to connect.
struct Reconnection {
    backoff: Backoff,
    last_attempt: Instant,
}

impl Reconnection {
    fn new() -> Self {
        Self {
            backoff: Backoff::new(Duration::from_secs(8), Duration::from_secs(30)),
            last_attempt: Instant::now(),
        }
    }

    /// Call when a connection has ended or failed.
    async fn wait(&mut self) {
        if self.last_attempt.elapsed() > HEALTHY {
            self.backoff.reset();
            sleep(Duration::from_millis(fastrand::u64(SPREAD_MILLISECONDS))).await;
        } else {
            sleep(self.backoff.pause()).await;
        }
        self.last_attempt = Instant::now();
    }
}

async fn follow_node(api: Api, name: NodeName, shared: Shared, wake: Arc<Notify>) {
    let publish = |view: Result<View>| {
        let gist = gist(&view);
        if shared
            .replace(Some(view))
            .is_none_or(|old| self::gist(&old) != gist)
        {
            wake.notify_one();
        }
    };
    let mut reconnection = Reconnection::new();
    loop {
        let mut watch = Watch::<Node>::new(&api, nodes::COLLECTION, name.as_str());
        // An upgraded API server has dropped the watch, so asking once per connection is enough.
        match async { Ok((api.server().await?, watch.next().await?)) }.await {
            Err(error) => publish(Err(error)),
            Ok((server, node)) => {
                let view = |node| {
                    Ok(View {
                        api: api.clone(),
                        server: server.clone(),
                        node,
                        node_config: Published::Unknown,
                    })
                };
                publish(view(node));
                // A watch that ends is no outage until the next attempt fails too.
                while let Ok(node) = watch.next().await {
                    publish(view(node));
                }
            }
        }
        reconnection.wait().await;
    }
}

async fn follow_node_config(api: Api, shared: Rc<RefCell<Published>>, wake: Arc<Notify>) {
    let publish = |published: Published| {
        if shared.replace(published.clone()) != published {
            wake.notify_one();
        }
    };
    let mut reconnection = Reconnection::new();
    loop {
        let mut watch = NodeConfigWatch::new(&api);
        loop {
            match watch.next().await {
                Ok(Some(published)) => publish(published),
                Ok(None) => {
                    publish(Published::Absent);
                    break sleep(Duration::from_secs(fastrand::u64(UNINSTALLED_SECONDS))).await;
                }
                Err(_) => break reconnection.wait().await,
            }
        }
    }
}

/// What a pass depends on. Heartbeats and image lists change all the time, and wake nobody.
fn gist(view: &Result<View>) -> Value {
    match view {
        Err(error) => json!(error.message),
        Ok(View { server, node, .. }) => json!([
            server.version,
            node.as_ref().map(|node| {
                let info = node.status.as_ref().map(|status| &status.node_info);
                json!([
                    node.metadata.uid,
                    node.metadata.labels,
                    node.metadata.annotations,
                    nodes::taints(node),
                    info,
                    nodes::is_ready(node)
                ])
            }),
        ]),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_fleet_that_loses_its_server_comes_back_spread_out() {
        fastrand::seed(1);
        let mut by_second = [0; 30];
        for _ in 0..1000 {
            let mut reconnection = Reconnection::new();
            sleep(HEALTHY * 2).await;
            let lost = Instant::now();
            reconnection.wait().await;
            by_second[usize::try_from(lost.elapsed().as_secs()).unwrap()] += 1;
        }
        assert!(by_second.iter().all(|count| *count < 70), "{by_second:?}");
    }
}
