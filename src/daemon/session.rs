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
            Task::spawn(follow_node(api.clone(), name.clone(), view.clone(), wake.clone())),
            Task::spawn(follow_node_config(api, node_config.clone(), wake)),
        ];
        Ok(Self { fingerprint: fingerprint(credential), view, node_config, _followers: followers })
    }

    pub fn uses(&self, credential: &Credential) -> bool {
        self.fingerprint == fingerprint(credential)
    }

    pub fn view(&self) -> Option<Result<View>> {
        Some(
            self.view
                .borrow()
                .clone()?
                .map(|view| View { node_config: self.node_config.borrow().clone(), ..view }),
        )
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

/// The first pause is long enough to spread out a fleet whose API server has restarted.
fn reconnection() -> Backoff {
    Backoff::new(Duration::from_secs(8), Duration::from_secs(30))
}

async fn follow_node(api: Api, name: NodeName, shared: Shared, wake: Arc<Notify>) {
    let publish = |view: Result<View>| {
        let gist = gist(&view);
        if shared.replace(Some(view)).is_none_or(|old| self::gist(&old) != gist) {
            wake.notify_one();
        }
    };
    let mut backoff = reconnection();
    loop {
        let start = Instant::now();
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
        if start.elapsed() > HEALTHY {
            backoff.reset();
        }
        sleep(backoff.pause()).await;
    }
}

async fn follow_node_config(api: Api, shared: Rc<RefCell<Published>>, wake: Arc<Notify>) {
    let publish = |published: Published| {
        if shared.replace(published.clone()) != published {
            wake.notify_one();
        }
    };
    let mut backoff = reconnection();
    loop {
        let start = Instant::now();
        let mut watch = NodeConfigWatch::new(&api);
        let pause = loop {
            match watch.next().await {
                Ok(Some(published)) => publish(published),
                Ok(None) => {
                    publish(Published::Absent);
                    break Duration::from_secs(fastrand::u64(UNINSTALLED_SECONDS));
                }
                Err(_) if start.elapsed() > HEALTHY => {
                    backoff.reset();
                    break backoff.pause();
                }
                Err(_) => break backoff.pause(),
            }
        };
        sleep(pause).await;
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
