//! Nothing announces that the kubelet or its runtime has stopped, that another kubelet is
//! installed, or that the node's address has gone, so the daemon polls.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use tokio::time::{Instant, sleep};

use crate::api::Reason;
use crate::disk;
use crate::host::cri::{self, Failure};
use crate::host::network;
use crate::host::system::System;
use crate::host::systemd::Process;
use crate::model::endpoint::CriSocket;
use crate::pass::Observed;

const POLL: Duration = Duration::from_secs(10);
/// An ordinary restart is over well within this.
const GRACE: Duration = Duration::from_secs(20);

/// What the last pass saw.
pub struct HealthWatch {
    process: Option<Process>,
    /// The installed kubelet, and when it was written.
    binary: (PathBuf, Option<SystemTime>),
    healthz: Option<SocketAddr>,
    socket: CriSocket,
    was_healthy: bool,
    was_listening: bool,
    node_ips: Vec<IpAddr>,
    lacking: Vec<IpAddr>,
}

impl HealthWatch {
    pub fn of(observed: &Observed) -> Option<Self> {
        let vitals = observed.vitals.as_ref()?;
        let node_ips = vitals.effective.local_node_ips();
        let kubelet = observed.kubelet();
        let binary = kubelet
            .displaced()
            .or(kubelet.binary.clone().ok())
            .unwrap_or_default();
        Some(Self {
            binary: (binary.clone(), disk::modified(binary)),
            lacking: network::lacking(&node_ips, &observed.facts.host.addresses),
            node_ips,
            process: observed.kubelet().process().cloned(),
            healthz: vitals.effective.healthz(),
            socket: observed.draft.state.spec()?.cri_socket.clone(),
            was_healthy: vitals.is_healthy,
            was_listening: !matches!(
                vitals.runtime,
                Err(Failure::Absent | Failure::Exited { .. })
            ),
        })
    }

    /// Ends once a pass would see something else. It starts no process.
    pub async fn change(&self, system: &impl System) {
        loop {
            sleep(POLL).await;
            let has_ended = self
                .process
                .as_ref()
                .is_some_and(|process| !system.is_alive(process));
            let health_differs =
                self.healthz.is_some() && system.is_healthy(self.healthz).await != self.was_healthy;
            let address_differs = !self.node_ips.is_empty()
                && network::lacking(&self.node_ips, &network::addresses()) != self.lacking;
            if has_ended
                || disk::modified(&self.binary.0) != self.binary.1
                || address_differs
                || health_differs
                || cri::is_listening(&self.socket).await != self.was_listening
            {
                return;
            }
        }
    }
}

/// Since when each problem that may pass by itself has been there.
#[derive(Default)]
pub struct Grace(BTreeMap<Reason, Instant>);

impl Grace {
    /// Takes note of those that are `present`. Returns the time left to each that has yet to last.
    pub fn young_among(&mut self, present: &BTreeSet<Reason>) -> BTreeMap<Reason, Duration> {
        self.0.retain(|reason, _| present.contains(reason));
        let time_left = |reason: &Reason| {
            let since = self.0.entry(*reason).or_insert_with(Instant::now);
            (*reason, GRACE.saturating_sub(since.elapsed()))
        };
        present
            .iter()
            .map(time_left)
            .filter(|(_, left)| !left.is_zero())
            .collect()
    }
}
