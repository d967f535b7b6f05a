//! The evidence that the API server has of a restarted kubelet: its Lease and its Node.

use std::time::Duration;

use k8s_openapi::api::core::v1::Node;
use tokio::time::{Instant, sleep};

use super::{API_POLL, Evidence, Gaps, Harm, NEEDS_THE_API, STATUS_PATIENCE, Subject};
use crate::cluster::{Api, nodes, retry_if_busy};
use crate::error::Result;
use crate::host::system::System;
use crate::model::join;
use crate::pass::decide::Change;

/// A kubelet renews its Lease as it starts, and retries at least every 7 s.
const LEASE_PATIENCE: Duration = Duration::from_secs(15);

impl<S: System> Evidence<'_, S> {
    /// Says whether the API server was lost meanwhile.
    pub(super) async fn node_and_pods_are_back(
        &self,
        since: Instant,
        gaps: &mut Gaps,
    ) -> Result<bool, Harm> {
        let (deadline, mut was_cut_off) = (Instant::now() + self.limit, false);
        loop {
            *gaps = Gaps::default();
            self.node_is_back(Subject::Change, since, gaps).await?;
            self.pods_are_back(gaps).await?;
            was_cut_off |= gaps.has_lost_the_cluster;
            if !gaps.has_lost_the_cluster || !self.own_api_server_returns(deadline).await {
                return Ok(was_cut_off);
            }
        }
    }

    /// A control plane's kubelet may restart the API server. The next control plane must not be
    /// changed before this one is back.
    async fn own_api_server_returns(&self, deadline: Instant) -> bool {
        let spec = &self.change.next.spec;
        let Some(api) = self.api().filter(|_| spec.control_plane) else {
            return false;
        };
        tracing::info!("waiting for the API server to answer again");
        while Instant::now() < deadline {
            sleep(API_POLL).await;
            if nodes::find(api, &spec.name).await.is_ok() {
                return true;
            }
        }
        false
    }

    /// The loss of the API server undoes nothing.
    pub(super) async fn node_is_back(
        &self,
        subject: Subject,
        since: Instant,
        gaps: &mut Gaps,
    ) -> Result<(), Harm> {
        let Some(api) = self.api() else {
            gaps.unproved.extend(NEEDS_THE_API.map(str::to_owned));
            return Ok(());
        };
        match self.harm_to_the_node(api, subject, since).await {
            Ok(harm) => harm.map_or(Ok(()), |harm| Err(Harm(harm))),
            Err(error) => {
                tracing::warn!("{}", error.message);
                gaps.has_lost_the_cluster = true;
                gaps.unproved.extend(NEEDS_THE_API.map(str::to_owned));
                Ok(())
            }
        }
    }

    async fn harm_to_the_node(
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
        let Some(before) = &self.node else {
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
        let old = nodes::pressures(before);
        let new = nodes::pressures(&node)
            .into_iter()
            .find(|it| !old.contains(it));
        Ok(new.map(|kind| format!("the node is now under {kind}")))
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
}
