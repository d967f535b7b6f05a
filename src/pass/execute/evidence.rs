//! Gathers the evidence that a node is as well after a restart as it was before.

mod of_node;
mod of_pods;

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::time::Duration;

use k8s_openapi::api::core::v1::Node;
use tokio::time::{Instant, sleep};

use super::canary::Canary;
use crate::cluster::pods::{self, Pod};
use crate::cluster::{Api, nodes, retry_if_busy};
use crate::config::Timeout;
use crate::host::Context;
use crate::host::cri::pods::RuntimePod;
use crate::host::kubelet_server::Usability;
use crate::host::system::System;
use crate::model::effective::Effective;
use crate::pass::decide::Change;
use crate::pass::recover::SUSTAINED;
use crate::pass::{Observed, Pass};
use crate::preflight::pods::new_pressure;

pub const POLL: Duration = Duration::from_millis(50);
pub const SLOW_START: Duration = Duration::from_secs(4);
const API_POLL: Duration = Duration::from_secs(1);
/// This allows for one status update under the slowest latency profile.
const STATUS_PATIENCE: Duration = Duration::from_secs(70);
/// A node is blamed only if a pod takes three times as long to start as it may before the change.
const CANARY_BEFORE: Duration = Duration::from_secs(20);
const CANARY_AFTER: Duration = Duration::from_secs(60);
const SERVER_PATIENCE: Duration = Duration::from_secs(20);
const PRESSURES: [(&str, &str); 4] = [
    ("memory", "MemoryPressure"),
    ("nodefs", "DiskPressure"),
    ("imagefs", "DiskPressure"),
    ("pid", "PIDPressure"),
];
const NEEDS_THE_API: [&str; 3] = [
    "the kubelet renews its Lease",
    "the Node is Ready as before",
    "no pod is rejected, and each is Ready as before",
];
const POD_STARTS: &str = "a new pod starts";
const SERVER_ANSWERS: &str = "the kubelet's server is as usable as before";

/// What the change has done to the node.
pub struct Harm(pub String);

/// What a proof could not see.
#[derive(Debug, Default)]
pub struct Gaps {
    pub unproved: Vec<String>,
    pub has_lost_the_cluster: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Subject {
    Change,
    Rollback,
}

pub struct Evidence<'a, S> {
    context: &'a Context<'a, S>,
    observed: &'a Observed,
    change: &'a Change,
    /// How long the kubelet may take to become healthy.
    pub limit: Duration,
    canary: Canary<'a, S>,
    /// The Node and its pods before the change, as far as they are known.
    node: Option<Node>,
    in_api: Vec<Pod>,
    in_runtime: Option<Vec<RuntimePod>>,
    started_a_pod: bool,
    server: Option<Usability>,
    /// The IDs of the pods that the kubelet has rejected. Their owner may delete them at once.
    rejected: RefCell<BTreeSet<String>>,
}

impl Gaps {
    fn add(&mut self, claim: &str, cause: impl std::fmt::Display) {
        self.unproved.push(format!("{claim} ({cause})"));
    }
}

impl<'a, S: System> Evidence<'a, S> {
    /// Tries the running kubelet, so that the change is not blamed for what fails already.
    pub async fn before(context: &'a Context<'a, S>, pass: &'a Pass, change: &'a Change) -> Self {
        let mut evidence = Self {
            context,
            observed: &pass.observed,
            change,
            limit: pass.intent.timeout(Timeout::KubeletHealth),
            canary: Canary {
                context,
                pass,
                change,
            },
            node: pass.observed.facts.node().cloned(),
            in_api: pass
                .observed
                .load
                .given()
                .map(|load| load.pods.clone())
                .unwrap_or_default(),
            in_runtime: pass.observed.in_runtime.given().cloned(),
            started_a_pod: false,
            server: None,
            rejected: RefCell::default(),
        };
        if change.drain.is_some() {
            evidence.look_again().await;
        }
        if evidence.is_joined() {
            let in_use = pass.observed.settings_in_use();
            let starts = async {
                pass.observed.is_healthy()
                    && evidence.canary.starts(&in_use, CANARY_BEFORE).await == Ok(true)
            };
            (evidence.started_a_pod, evidence.server) =
                tokio::join!(starts, evidence.try_server(&in_use));
        }
        evidence
    }

    /// What a drain has done to the node is not the restart's fault.
    async fn look_again(&mut self) {
        let spec = &self.change.next.spec;
        let in_runtime = self.context.system.pods(&spec.cri_socket).await;
        self.in_runtime = in_runtime.ok().or(self.in_runtime.take());
        if let Some(api) = self.api()
            && let Ok((node, pods)) =
                tokio::try_join!(nodes::get(api, &spec.name), pods::of_node(api, &spec.name))
        {
            (self.node, self.in_api) = (Some(node), pods);
        }
    }

    /// The proof may end at any point, also while the canary is starting.
    pub fn tidy_up(&self) {
        self.canary.remove(&self.change.new);
    }

    /// `since` is when the kubelet was restarted.
    pub async fn after(&self, subject: Subject, since: Instant) -> Result<Gaps, Harm> {
        let Change { old, new, .. } = self.change;
        let settings = if subject == Subject::Change { new } else { old };
        let mut gaps = Gaps::default();
        self.healthy(settings, Duration::ZERO).await?;
        // A first join has its Node as the proof, and no pods to protect.
        if !self.is_joined() {
            return Ok(gaps);
        }
        tracing::info!("the kubelet must stay healthy for {SUSTAINED:?}");
        match self.of_a_healthy_kubelet(subject, settings, since).await {
            Err(_) if self.has_lost_its_node().await => {
                self.healthy(settings, SUSTAINED).await?;
                gaps.add("the node is as well as before", "its Node was deleted");
                Ok(gaps)
            }
            evidence => evidence,
        }
    }

    /// A kubelet without its Node renews no Lease and loses its pods, whatever its settings.
    async fn has_lost_its_node(&self) -> bool {
        let (Some(api), Some(before)) = (self.api(), &self.node) else {
            return false;
        };
        let found =
            retry_if_busy(async || nodes::find(api, &self.change.next.spec.name).await).await;
        found.is_ok_and(|node| node.is_none_or(|node| node.metadata.uid != before.metadata.uid))
    }

    async fn of_a_healthy_kubelet(
        &self,
        subject: Subject,
        settings: &Effective,
        since: Instant,
    ) -> Result<Gaps, Harm> {
        let mut gaps = Gaps::default();
        if subject == Subject::Rollback {
            self.healthy(settings, SUSTAINED).await?;
            self.node_is_back(subject, since, &mut gaps).await?;
            return Ok(gaps);
        }
        let patience = if self.started_a_pod {
            CANARY_AFTER
        } else {
            SUSTAINED
        };
        let trials = async {
            Ok(tokio::join!(
                self.canary.starts(settings, patience),
                self.worse_server()
            ))
        };
        let holds = async {
            self.healthy(settings, SUSTAINED).await?;
            self.no_new_pressure().await?;
            self.node_and_pods_are_back(since, &mut gaps).await
        };
        let (was_cut_off, (starts, server)) = tokio::try_join!(holds, trials)?;
        // A kubelet that waits for an API server is slow to start pods, and to answer.
        let is_to_blame = !was_cut_off;
        match starts {
            Ok(true) => {}
            Ok(false) if !self.started_a_pod => {
                gaps.add(POD_STARTS, "none started before the change either")
            }
            Ok(false) if is_to_blame => {
                return Err(Harm(format!(
                    "the kubelet starts no new pod: the canary, which started before the change, did not within {patience:?}"
                )));
            }
            Ok(false) => gaps.add(POD_STARTS, "the API server was lost"),
            Err(error) => gaps.add(POD_STARTS, error.message),
        }
        match server {
            Some(fault) if is_to_blame => {
                return Err(Harm(format!(
                    "logs and exec would fail: the kubelet's server {fault}"
                )));
            }
            Some(_) => gaps.add(SERVER_ANSWERS, "the API server was lost"),
            None if self.server.is_none() => gaps.add(SERVER_ANSWERS, "it could not be tried"),
            None => {}
        }
        Ok(gaps)
    }

    fn is_joined(&self) -> bool {
        self.observed.draft.state.is_joined()
    }

    fn api(&self) -> Option<&'a Api> {
        self.observed
            .facts
            .cluster
            .given()
            .map(|snapshot| &snapshot.api)
    }

    async fn healthy(&self, settings: &Effective, hold: Duration) -> Result<(), Harm> {
        let (start, mut healthy_since, mut has_warned) = (Instant::now(), None, false);
        loop {
            if self.context.system.is_healthy(settings.healthz()).await {
                let left =
                    hold.saturating_sub(healthy_since.get_or_insert_with(Instant::now).elapsed());
                if left.is_zero() {
                    return Ok(());
                }
                sleep(left.min(POLL * 5)).await;
                continue;
            }
            if start.elapsed() >= self.limit {
                return Err(Harm(format!(
                    "the kubelet was not healthy within {:?}",
                    self.limit
                )));
            }
            if start.elapsed() >= SLOW_START && !std::mem::replace(&mut has_warned, true) {
                tracing::warn!(
                    "the kubelet does not answer its health check yet; see `journalctl -u kubelet`"
                );
            }
            healthy_since = None;
            sleep(POLL).await;
        }
    }

    /// The Node shows pressure only with its next status, which may be a minute away.
    async fn no_new_pressure(&self) -> Result<(), Harm> {
        let Change { old, new, next, .. } = self.change;
        let usage = self.context.system.usage(new, &next.spec.cri_socket).await;
        let Some((setting, signal)) = new_pressure(&usage, old, new).into_iter().next() else {
            return Ok(());
        };
        let condition = PRESSURES
            .iter()
            .find(|(prefix, _)| signal.starts_with(prefix));
        let condition = condition.map_or("pressure", |(_, name)| name);
        Err(Harm(format!(
            "the node is under {condition}, by the {setting} threshold for {signal}"
        )))
    }

    async fn try_server(&self, settings: &Effective) -> Option<Usability> {
        let own = self.observed.facts.credential.as_ref().ok()?;
        let address = self.observed.server(settings).socket()?;
        Some(
            self.context
                .system
                .kubelet_server(&own.access, address)
                .await,
        )
    }

    /// What is wrong with the kubelet's server, if it stays less usable than it was.
    async fn worse_server(&self) -> Option<&'static str> {
        let Change {
            old,
            new,
            tolerance,
            ..
        } = self.change;
        // The commands report a certificate that waits for its approval, and a new address may need one too.
        let awaits_approval = new
            .requested_certificate()
            .is_some_and(|path| !self.context.root.has(path));
        let mut expected = self
            .server
            .filter(|_| !tolerance.loss_of_server && !awaits_approval)?;
        if old.node_ips() != new.node_ips() {
            expected = expected.min(Usability::Unverified);
        }
        let start = Instant::now();
        loop {
            let found = self.try_server(new).await.unwrap_or(Usability::Closed);
            if found >= expected || start.elapsed() > SERVER_PATIENCE {
                return found.fault().filter(|_| found < expected);
            }
            sleep(API_POLL).await;
        }
    }
}
