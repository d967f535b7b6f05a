//! Keeps a snapshot of the cluster current through one credential, and rides out outages.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Node;
use serde_json::{Value, json};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use super::Task;
use crate::api::{CONDITION, Problem};
use crate::bootstrap::credential::Credential;
use crate::cluster::node_config::NodeConfigWatch;
use crate::cluster::settings::ClusterSettings;
use crate::cluster::{Api, Backoff, Snapshot, Watch, nodes};
use crate::error::Result;
use crate::model::name::NodeName;
use crate::model::profile::NodeConfigView;
use crate::model::spec::{Base, Identity};
use crate::pass::{self, Answer};

/// A connection that lasted this long was healthy, and the next failure starts a new backoff.
const HEALTHY: Duration = Duration::from_secs(30);

/// A restart of the API server ends every node's connections at once. They come back over this range.
const SPREAD_MILLISECONDS: std::ops::Range<u64> = 1_000..25_000;

/// A node may not watch for a resource to be installed, so it asks again, at under one request a minute.
const UNINSTALLED_SECONDS: std::ops::Range<u64> = 85..100;

/// A node may not watch the cluster's kubelet configuration either.
const SETTINGS_SECONDS: std::ops::Range<u64> = 900..1200;

/// `None` until the first attempt has an outcome.
type Shared<T> = Rc<RefCell<Option<Result<T>>>>;

pub struct Session {
    /// A client never rereads its certificate, so a new credential needs a new session.
    fingerprint: String,
    pub api: Api,
    name: NodeName,
    snapshot: Shared<Snapshot>,
    node_config: Shared<NodeConfigView>,
    settings: Shared<ClusterSettings>,
    /// The node's base when the settings were last asked for.
    base: Base,
    wake: Arc<Notify>,
    settings_follower: Task,
    _followers: [Task; 2],
}

impl Session {
    pub fn open(
        credential: &Credential,
        name: &NodeName,
        base: &Base,
        wake: Arc<Notify>,
    ) -> Result<Self> {
        let snapshot = Shared::default();
        let api = Api::new(&credential.access)?;
        let node_config = Shared::default();
        let settings = Shared::default();
        let of_node = follow_node(api.clone(), name.clone(), snapshot.clone(), wake.clone());
        let of_config = follow_node_config(api.clone(), node_config.clone(), wake.clone());
        let of_settings = follow_settings(api.clone(), settings.clone(), wake.clone());
        let followers = [Task::spawn(of_node), Task::spawn(of_config)];
        Ok(Self {
            fingerprint: fingerprint(credential),
            settings_follower: Task::spawn(of_settings),
            base: base.clone(),
            wake,
            api,
            name: name.clone(),
            snapshot,
            node_config,
            settings,
            _followers: followers,
        })
    }

    pub fn uses(&self, credential: &Credential) -> bool {
        self.fingerprint == fingerprint(credential)
    }

    /// A new base may come from a later `kubelet-config` than the one that was last read here.
    pub fn follow(&mut self, base: &Base) {
        if self.base != *base {
            self.base = base.clone();
            self.settings.replace(None);
            let follower =
                follow_settings(self.api.clone(), self.settings.clone(), self.wake.clone());
            self.settings_follower = Task::spawn(follower);
        }
    }

    /// It is missing until each of the three has had an answer.
    pub fn snapshot(&self) -> Answer<Snapshot> {
        let settings = self.settings.borrow().clone();
        let node_config = self.node_config.borrow().clone();
        match (self.snapshot.borrow().clone(), node_config) {
            (Some(Err(error)), _) => Answer::Failed(error),
            (Some(Ok(snapshot)), Some(node_config)) if settings.is_some() => {
                Answer::Given(Snapshot {
                    node_config,
                    settings,
                    ..snapshot
                })
            }
            _ => Answer::Missing,
        }
    }

    pub async fn say(&self, machine: &Identity, problem: Option<&Problem>) {
        if let Answer::Given(snapshot) = self.snapshot()
            && let Some(node) = &snapshot.node
            && !nodes::shows_another_machine(node, machine)
            && let Err(error) = pass::say_without_a_pass(&self.api, &self.name, node, problem).await
        {
            tracing::debug!("{error}");
        }
    }
}

fn fingerprint(credential: &Credential) -> String {
    let access = &credential.access;
    let pins = access.ca().map(|ca| &ca.pins);
    format!("{:?} {} {pins:?}", credential.certificate, access.server)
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

async fn follow_node(api: Api, name: NodeName, shared: Shared<Snapshot>, wake: Arc<Notify>) {
    let publish = |snapshot: Result<Snapshot>| {
        let fields = relevant_fields(&snapshot);
        let old = shared.replace(Some(snapshot));
        if old.is_none_or(|old| relevant_fields(&old) != fields) {
            wake.notify_one();
        }
    };
    let mut reconnection = Reconnection::new();
    loop {
        let mut watch = Watch::<Node>::new(&api, name.as_str());
        // An upgraded API server has dropped the watch, so asking once per connection is enough.
        match async { Ok((api.server().await?, watch.next().await?)) }.await {
            Err(error) => publish(Err(error)),
            Ok((server, node)) => {
                let snapshot = |node| {
                    Ok(Snapshot {
                        api: api.clone(),
                        server: server.clone(),
                        node,
                        node_config: Ok(NodeConfigView::Unknown),
                        settings: None,
                    })
                };
                publish(snapshot(node));
                // A watch that ends is no outage until the next attempt fails too.
                while let Ok(node) = watch.next().await {
                    publish(snapshot(node));
                }
            }
        }
        reconnection.wait().await;
    }
}

async fn follow_node_config(api: Api, shared: Shared<NodeConfigView>, wake: Arc<Notify>) {
    let publish = |published: Result<NodeConfigView>| {
        if shared.replace(Some(published.clone())) != Some(published) {
            wake.notify_one();
        }
    };
    let mut reconnection = Reconnection::new();
    loop {
        let mut watch = NodeConfigWatch::new(&api);
        let mut has_answered = false;
        loop {
            match watch.next().await {
                Ok(Some(published)) => publish(Ok(published)),
                Ok(None) => {
                    publish(Ok(NodeConfigView::Absent));
                    break sleep(Duration::from_secs(fastrand::u64(UNINSTALLED_SECONDS))).await;
                }
                // A watch that ends is no fault until the next attempt fails too.
                Err(_) if has_answered => break reconnection.wait().await,
                Err(error) => {
                    publish(Err(error));
                    break reconnection.wait().await;
                }
            }
            has_answered = true;
        }
    }
}

/// A failure keeps the settings that were read before, and does not hasten the next attempt.
/// The other two followers report an outage.
async fn follow_settings(api: Api, shared: Shared<ClusterSettings>, wake: Arc<Notify>) {
    loop {
        let settings = ClusterSettings::fetch(&api).await;
        let differs = |old: &Result<ClusterSettings>| settings.is_ok() && *old != settings;
        if shared.borrow().as_ref().is_none_or(differs) {
            shared.replace(Some(settings));
            wake.notify_one();
        }
        sleep(Duration::from_secs(fastrand::u64(SETTINGS_SECONDS))).await;
    }
}

/// What a pass depends on. Heartbeats and image lists change all the time, and wake nobody.
fn relevant_fields(snapshot: &Result<Snapshot>) -> Value {
    match snapshot {
        Err(error) => json!(error.message),
        Ok(Snapshot { server, node, .. }) => json!([
            server.version,
            node.as_ref().map(|node| {
                let info = node.status.as_ref().map(|status| &status.node_info);
                json!([
                    node.metadata.uid,
                    node.metadata.labels,
                    node.metadata.annotations,
                    nodes::taints(node),
                    info,
                    nodes::readiness(node).map(|ready| (&ready.status, &ready.message)),
                    nodes::condition(node, CONDITION),
                    nodes::pressures(node),
                    nodes::internal_ips(node)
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
