//! Follows the Node while a kubelet starts, until it is proved to be this host's.

use std::time::Duration;

use k8s_openapi::api::core::v1::Node;
use k8s_openapi::jiff::Timestamp;
use tokio::time::{Instant, sleep, timeout};

use super::{Api, Watch, nodes, retry};
use crate::error::{Error, Result};
use crate::model::name::NodeName;
use crate::model::spec::Identity;

/// After this long with no news, the wait is reported.
const PROMPT: Duration = Duration::from_secs(4);
/// A node may get its Lease but not watch it.
const LEASE_POLL: Duration = Duration::from_millis(100);

const READ_THE_LOG: &str = "read the kubelet's log: journalctl -u kubelet";

pub struct NodeWatch {
    api: Api,
    name: NodeName,
    watch: Watch<Node>,
    pub current: Option<Node>,
    /// The first version of a Node that did not exist when the watch began.
    pub created: Option<Node>,
    /// The last heartbeat of the kubelet that ran before.
    old_heartbeat: Option<Timestamp>,
}

impl NodeWatch {
    /// Begin before the kubelet starts, so that no version is missed.
    pub async fn begin(api: &Api, name: &NodeName, patience: Duration) -> Result<Self> {
        retry("reading the Node", patience, async || {
            let mut watch = Watch::new(api, name.as_str());
            let current = watch.next().await?;
            let old_heartbeat = match current {
                Some(_) => nodes::last_heartbeat(api, name).await?,
                None => None,
            };
            Ok(Self {
                api: api.clone(),
                name: name.clone(),
                watch,
                current,
                created: None,
                old_heartbeat,
            })
        })
        .await
    }

    pub async fn registered_by(&mut self, machine: &Identity, patience: Duration) -> Result<()> {
        self.until("waiting for the Node", patience, |node| {
            let problem = match node {
                None => "the kubelet has not registered it",
                Some(node) if nodes::awaits_kubelet(node) => {
                    "the kubelet has not reported its status"
                }
                Some(node) if nodes::identity(node).as_ref() == Some(machine) => return Ok(()),
                Some(_) => "it does not show this host's machine ID and system UUID",
            };
            Err(Error::cluster(problem).fix(READ_THE_LOG))
        })
        .await
    }

    pub async fn ready(&mut self, patience: Duration) -> Result<()> {
        self.until("waiting for the Node to be Ready", patience, |node| {
            if node.is_some_and(nodes::is_ready) {
                return Ok(());
            }
            let readiness = node.and_then(nodes::readiness);
            let reason = readiness.and_then(|condition| condition.message.as_deref());
            Err(Error::other(reason.unwrap_or("it has no status"))
                .fix("a node is Ready once its network plugin runs; check those pods"))
        })
        .await
    }

    /// Gives a new kubelet a moment to fail: it registers before it starts its container manager.
    pub async fn linger(&mut self) {
        drop(timeout(Duration::from_secs(1), self.ready(Duration::ZERO)).await);
    }

    /// An old Node shows this host's IDs already. Only a new heartbeat shows that the new kubelet got through.
    pub async fn heard_from(&self, patience: Duration) -> Result<()> {
        retry("waiting for the kubelet", patience, async || {
            let start = Instant::now();
            while nodes::last_heartbeat(&self.api, &self.name).await? == self.old_heartbeat {
                if start.elapsed() > PROMPT {
                    let error = Error::cluster("it has not renewed its Lease");
                    return Err(error.fix(READ_THE_LOG).transient());
                }
                sleep(LEASE_POLL).await;
            }
            Ok(())
        })
        .await
    }

    async fn until(
        &mut self,
        step: &str,
        patience: Duration,
        judge: impl Fn(Option<&Node>) -> Result<()>,
    ) -> Result<()> {
        retry(step, patience, async || {
            loop {
                let Err(unmet) = judge(self.current.as_ref()) else {
                    return Ok(());
                };
                let next = self.watch.next_or(PROMPT, unmet.transient()).await?;
                if self.current.is_none() {
                    self.created.clone_from(&next);
                }
                self.current = next;
            }
        })
        .await
    }
}
