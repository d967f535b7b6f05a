//! The evidence that the pods which ran before a restart still do.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::{API_POLL, Evidence, Gaps, Harm, NEEDS_THE_API, STATUS_PATIENCE};
use crate::cluster::pods::{self, Pod};
use crate::cluster::retry_if_busy;
use crate::host::system::System;
use crate::model::{counted, some_of};
use crate::pass::decide::survival::{Before, Ended};

/// The kubelet removes the containers of a deleted pod within this time.
const REMOVAL: Duration = Duration::from_secs(3);
const CONTAINERS_RUN: &str = "each container still runs";

impl<S: System> Evidence<'_, S> {
    /// Watches for as long as the proof lasts, and returns only if the kubelet rejects a pod that ran.
    pub async fn loss_of_a_pod(&self) -> Harm {
        let Some(api) = self.api().filter(|_| self.is_joined()) else {
            return std::future::pending().await;
        };
        let judge = |pod: Pod| {
            self.rejected
                .borrow_mut()
                .extend(pod.is_rejected().then(|| pod.id()));
            self.loss_of(&pod)
        };
        let harm = pods::watch_until(api, &self.change.next.spec.name, judge).await;
        if self.has_lost_its_node().await {
            return std::future::pending().await;
        }
        harm
    }

    fn pods_before(&self) -> Before<'_> {
        Before {
            at: self.observed.facts.now,
            in_runtime: self.in_runtime.as_deref().unwrap_or_default(),
            in_api: &self.in_api,
            tolerance: &self.change.tolerance,
            last_rollback: self
                .observed
                .draft
                .state
                .last_rollback
                .as_ref()
                .map(|it| it.time),
        }
    }

    fn loss_of(&self, pod: &Pod) -> Option<Harm> {
        let harm = || {
            Harm(format!(
                "the kubelet has rejected the pod {} ({})",
                pod.name(),
                pod.status.reason
            ))
        };
        self.pods_before().is_lost(pod).then(harm)
    }

    /// A kubelet that starts calls its pods unready until it has probed them again.
    pub(super) async fn pods_are_back(&self, gaps: &mut Gaps) -> Result<(), Harm> {
        let before = self.pods_before();
        let start = Instant::now();
        let mut has_waited = false;
        loop {
            // The runtime comes first, so that the API server has heard of each deletion that shows there.
            let ended = self.ended_containers().await;
            let now = self.list_pods(gaps).await;
            if let Some(harm) = now.iter().flatten().find_map(|pod| self.loss_of(pod)) {
                return Err(harm);
            }
            let stopped = ended
                .iter()
                .flatten()
                .filter(|it| before.is_stopped(it, now.as_deref()));
            let stopped = Vec::from_iter(
                stopped.map(|it| format!("{} of {}", it.container.name, it.pod.name)),
            );
            let is_certain = now.is_some() && ended.iter().flatten().all(|it| it.exit.is_some());
            if !stopped.is_empty() && (is_certain || start.elapsed() >= REMOVAL) {
                return Err(Harm(format!(
                    "the restart has stopped {}: {}",
                    counted(stopped.len(), "container"),
                    some_of(&stopped)
                )));
            }
            let all_ended = ended.as_deref().unwrap_or_default();
            let unready = now
                .as_deref()
                .map(|now| before.unready(now, all_ended, &self.rejected.borrow()));
            let mut unready = unready.unwrap_or_default();
            let awaited = all_ended.iter().filter(|it| before.is_awaited(it));
            unready.extend(awaited.map(|it| it.pod.name.clone()));
            unready.sort();
            unready.dedup();
            if stopped.is_empty() && unready.is_empty() {
                if ended.is_none() {
                    gaps.add(CONTAINERS_RUN, "the runtime did not list them");
                }
                return Ok(());
            }
            if start.elapsed() > self.limit.max(STATUS_PATIENCE) {
                return Err(Harm(format!(
                    "these pods are no longer Ready: {}",
                    some_of(&unready)
                )));
            }
            if !unready.is_empty() && !std::mem::replace(&mut has_waited, true) {
                tracing::info!(
                    "waiting for these pods to be Ready again: {}",
                    some_of(&unready)
                );
            }
            sleep(API_POLL).await;
        }
    }

    async fn ended_containers(&self) -> Option<Vec<Ended<'_>>> {
        let socket = &self.change.next.spec.cri_socket;
        self.in_runtime.as_ref()?;
        let mut ended = self
            .pods_before()
            .ended(&self.context.system.pods(socket).await.ok()?);
        for ended in &mut ended {
            ended.exit = self.context.system.exit_of(socket, &ended.last_ended).await;
        }
        Some(ended)
    }

    async fn list_pods(&self, gaps: &mut Gaps) -> Option<Vec<Pod>> {
        let api = self.api().filter(|_| !gaps.has_lost_the_cluster)?;
        let pods =
            retry_if_busy(async || pods::of_node(api, &self.change.next.spec.name).await).await;
        if let Err(error) = &pods {
            gaps.has_lost_the_cluster = true;
            gaps.add(NEEDS_THE_API[2], &error.message);
        }
        pods.ok()
    }
}
