//! Restarts the kubelet, and proves that the node is as well as it was. Nothing announces a
//! kubelet's health, so this polls.

use std::time::Duration;

use futures_util::future::maybe_done;
use k8s_openapi::api::core::v1::Node;
use tokio::time::{Instant, sleep};

use crate::cluster::pods::{self, Pod};
use crate::cluster::{Api, nodes, retry_if_busy};
use crate::config::Timeout;
use crate::error::Result;
use crate::host::Context;
use crate::host::system::System;
use crate::host::systemd::{Action, Activity, Unit};
use crate::model::effective::Effective;
use crate::model::{join, some_of};
use crate::pass::decide::Change;
use crate::pass::recover::SUSTAINED;
use crate::pass::{Observed, Pass};
use crate::preflight::pods::new_pressure;
use crate::state;

const POLL: Duration = Duration::from_millis(50);
const SLOW_START: Duration = Duration::from_secs(4);
const API_POLL: Duration = Duration::from_secs(1);
/// A kubelet renews its Lease as it starts, and retries at least every 7 s.
const LEASE_PATIENCE: Duration = Duration::from_secs(15);
/// This allows for one status update under the slowest latency profile.
const STATUS_PATIENCE: Duration = Duration::from_secs(70);
/// `kubeadm reset` stops the kubelet a moment before it removes the files.
const RESET_DELAY: Duration = Duration::from_secs(1);
const PRESSURES: [(&str, &str); 4] = [
    ("memory", "MemoryPressure"),
    ("nodefs", "DiskPressure"),
    ("imagefs", "DiskPressure"),
    ("pid", "PIDPressure"),
];
const NEEDS_THE_API: [&str; 3] = [
    "the kubelet renews its Lease",
    "the Node is Ready as before",
    "no pod is rejected",
];

pub enum Disproof {
    Harm(String),
    /// Someone else has stopped the kubelet.
    Stopped,
}

pub struct Proved {
    pub invocation: String,
    pub unproved: Vec<String>,
}

pub struct Proof<'a, S> {
    context: &'a Context<'a, S>,
    observed: &'a Observed,
    change: &'a Change,
    /// How long the kubelet may take to become healthy.
    limit: Duration,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Subject {
    Change,
    Rollback,
}

impl<'a, S: System> Proof<'a, S> {
    pub fn new(context: &'a Context<'a, S>, pass: &'a Pass, change: &'a Change) -> Self {
        Self {
            context,
            observed: &pass.observed,
            change,
            limit: pass.intent.timeout(Timeout::KubeletHealth),
        }
    }

    pub async fn of_a_restart<T>(
        &self,
        meanwhile: impl Future<Output = T>,
    ) -> Result<(Proved, T), Disproof> {
        self.restart(Subject::Change, meanwhile).await
    }

    pub async fn of_a_rollback(&self) -> Result<(), Disproof> {
        self.restart(Subject::Rollback, async {}).await.map(drop)
    }

    /// If someone else restarts the kubelet meanwhile, the proof begins again with their process.
    async fn restart<T>(
        &self,
        subject: Subject,
        meanwhile: impl Future<Output = T>,
    ) -> Result<(Proved, T), Disproof> {
        let system = self.context.system;
        let mut since = Instant::now();
        let started = system.control(Action::Restart).await;
        let mut unit = self.settled_unit().await?;
        if let Err(error) = started
            && unit.activity != Activity::Stopped
            && unit.process.is_none()
        {
            return Err(Disproof::Harm(error.message));
        }
        let mut meanwhile = std::pin::pin!(maybe_done(meanwhile));
        loop {
            let evidence = async {
                tokio::try_join!(self.evidence(subject, since), async {
                    meanwhile.as_mut().await;
                    Ok(())
                })
            };
            let unproved = tokio::select! {
                biased;
                () = self.exit_of(&unit) => None,
                evidence = evidence => Some(evidence?.0),
            };
            if let Some(unproved) = unproved
                && let Some(result) = meanwhile.as_mut().take_output()
            {
                return Ok((
                    Proved {
                        invocation: unit.invocation,
                        unproved,
                    },
                    result,
                ));
            }
            since = Instant::now();
            unit = self.successor_of(&unit).await?;
        }
    }

    async fn exit_of(&self, unit: &Unit) {
        while unit
            .process
            .as_ref()
            .is_some_and(|process| self.context.system.is_alive(process))
        {
            sleep(POLL).await;
        }
    }

    /// The start with which someone else has replaced `ended`, or else why it ended.
    async fn successor_of(&self, ended: &Unit) -> Result<Unit, Disproof> {
        let mut next = self.settled_unit().await?;
        // systemd learns of an exit a moment after it has happened.
        let start = Instant::now();
        while next.activity == Activity::Running
            && next.invocation == ended.invocation
            && start.elapsed() < SLOW_START
        {
            sleep(POLL).await;
            next = self.settled_unit().await?;
        }
        if next.activity == Activity::Stopped || !state::is_member(&self.context.root) {
            sleep(RESET_DELAY).await;
            return Err(Disproof::Stopped);
        }
        if next.activity == Activity::Running
            && next.invocation != ended.invocation
            && next.restarts <= ended.restarts
        {
            tracing::info!("someone else has restarted the kubelet; the proof begins again");
            return Ok(next);
        }
        let cause = self
            .context
            .system
            .cause_of_exit(Some(&ended.invocation))
            .await;
        Err(Disproof::Harm(format!(
            "the kubelet exited: {}",
            cause.as_deref().unwrap_or("see `systemctl status kubelet`")
        )))
    }

    /// The unit, once no job is changing it.
    async fn settled_unit(&self) -> Result<Unit, Disproof> {
        let start = Instant::now();
        loop {
            let is_late = start.elapsed() > self.limit;
            match self.context.system.unit().await {
                Ok(Some(unit)) if unit.activity != Activity::Changing || is_late => {
                    return Ok(unit);
                }
                Ok(None) => return Err(Disproof::Stopped),
                Err(error) if is_late => return Err(Disproof::Harm(error.message)),
                _ => sleep(POLL).await,
            }
        }
    }

    /// Returns what could not be proved.
    async fn evidence(&self, subject: Subject, since: Instant) -> Result<Vec<String>, Disproof> {
        let Change { old, new, next, .. } = self.change;
        let settings = if subject == Subject::Change { new } else { old };
        // A first join has its Node as the proof, and no pods to protect.
        if !self.observed.draft.state.is_joined() {
            return self
                .healthy(settings, Duration::ZERO)
                .await
                .map(|()| Vec::new());
        }
        tracing::info!("the kubelet must stay healthy for {SUSTAINED:?}");
        self.healthy(settings, SUSTAINED).await?;
        if subject == Subject::Change {
            // The Node shows pressure only with its next status, which may be a minute away.
            let usage = self.context.system.usage(new, &next.spec.cri_socket).await;
            if let Some((setting, signal)) = new_pressure(&usage, old, new).first() {
                let condition = PRESSURES
                    .iter()
                    .find(|(prefix, _)| signal.starts_with(prefix))
                    .map_or("pressure", |(_, name)| name);
                return Err(Disproof::Harm(format!(
                    "the node is under {condition}, by the {setting} threshold for {signal}"
                )));
            }
        }
        let unproved = || Ok(NEEDS_THE_API.map(str::to_owned).into());
        let Some(snapshot) = self.observed.facts.cluster.given() else {
            return unproved();
        };
        match self.harm_in_cluster(&snapshot.api, subject, since).await {
            Ok(None) => Ok(Vec::new()),
            Ok(Some(harm)) => Err(Disproof::Harm(harm)),
            Err(error) => {
                tracing::warn!("{}", error.message);
                unproved()
            }
        }
    }

    async fn healthy(&self, settings: &Effective, hold: Duration) -> Result<(), Disproof> {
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
                return Err(Disproof::Harm(format!(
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

    /// An error means that the API server was lost, which undoes nothing.
    async fn harm_in_cluster(
        &self,
        api: &Api,
        subject: Subject,
        since: Instant,
    ) -> Result<Option<String>> {
        let name = &self.change.next.spec.name;
        let start = Instant::now();
        // The clock may have been stepped since the restart, so that time is read from it afresh.
        let restart = || self.context.system.now().checked_sub(since.elapsed()).ok();
        while retry_if_busy(async || nodes::last_heartbeat(api, name).await).await? < restart() {
            if start.elapsed() > LEASE_PATIENCE {
                return Ok(Some("the kubelet has not renewed its Lease, so it does not reach the cluster; check its proxy and kubelet.conf".to_owned()));
            }
            sleep(API_POLL).await;
        }
        let Some(before) = self.observed.facts.node() else {
            return Ok(None);
        };
        let node = loop {
            let node = retry_if_busy(async || nodes::get(api, name).await).await?;
            match self.lag_of(before, &node, subject) {
                None => break node,
                Some(lag) if start.elapsed() > STATUS_PATIENCE => return Ok(Some(lag)),
                Some(_) => sleep(API_POLL).await,
            }
        };
        if subject == Subject::Rollback {
            return Ok(None);
        }
        let is_under = |node: &Node, kind: &str| {
            nodes::condition(node, kind).is_some_and(|condition| condition.status == "True")
        };
        if let Some((_, kind)) = PRESSURES
            .iter()
            .find(|(_, kind)| is_under(&node, kind) && !is_under(before, kind))
        {
            return Ok(Some(format!("the node is now under {kind}")));
        }
        Ok(self.rejected(&retry_if_busy(async || pods::of_node(api, name).await).await?))
    }

    /// What the Node should show, and does not yet.
    fn lag_of(&self, before: &Node, node: &Node, subject: Subject) -> Option<String> {
        if nodes::is_ready(before) && !nodes::is_ready(node) {
            let reason = nodes::readiness(node).and_then(|ready| ready.message.as_deref());
            return Some(format!(
                "the Node is no longer Ready: {}",
                reason.unwrap_or("it has no status")
            ));
        }
        let Change { old, new, .. } = self.change;
        let (addresses, shown) = (new.node_ips(), nodes::internal_ips(node));
        let has_moved =
            subject == Subject::Change && addresses != old.node_ips() && !new.uses_external_cloud();
        if has_moved
            && addresses
                .iter()
                .any(|ip| !ip.is_unspecified() && !shown.contains(ip))
        {
            return Some(format!(
                "the Node does not show the address {}",
                join(addresses, ",")
            ));
        }
        None
    }

    /// An admin who has waived `PodLoss` has accepted that pods fail.
    fn rejected(&self, pods: &[Pod]) -> Option<String> {
        let load = self.observed.load.given()?;
        if !load.losses(&self.change.old, &self.change.new).is_empty() {
            return None;
        }
        let ran_before = |pod: &Pod| {
            load.pods
                .iter()
                .any(|old| old.metadata.uid == pod.metadata.uid && old.status.phase == "Running")
        };
        let is_rejected = |pod: &&Pod| {
            pod.status.phase == "Failed"
                && !["", "DeadlineExceeded"].contains(&pod.status.reason.as_str())
                && ran_before(pod)
        };
        let rejected: Vec<String> = pods
            .iter()
            .filter(is_rejected)
            .map(|pod| format!("{} ({})", pod.name(), pod.status.reason))
            .collect();
        if rejected.is_empty() {
            None
        } else {
            Some(format!(
                "the kubelet has rejected the pods {}",
                some_of(&rejected)
            ))
        }
    }
}
