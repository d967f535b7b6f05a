//! The page at `/metrics`. A scrape shows the last pass, and causes no work on the node.

use std::cell::RefCell;
use std::net::SocketAddr;
use std::rc::Rc;

use k8s_openapi::jiff::Timestamp;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;

use super::{Task, server};
use crate::error::{ErrorContext, Result};
use crate::pass::status::{Phase, Status};

#[derive(Clone, Copy, Debug, Default)]
pub struct Counts {
    pub passes: u64,
    pub failed_passes: u64,
    pub restarts: u64,
    pub rollbacks: u64,
}

#[derive(Default)]
pub struct Metrics {
    page: Rc<RefCell<String>>,
    listener: Option<(SocketAddr, Task)>,
}

impl Metrics {
    pub fn publish(&self, status: &Status, counts: Counts) {
        self.page.replace(page(status, counts));
    }

    pub async fn listen_on(&mut self, address: Option<SocketAddr>) -> Result<()> {
        if self
            .listener
            .take_if(|(current, _)| Some(*current) != address)
            .is_some()
        {
            // Lets the old task close its socket, which may have the same port.
            tokio::task::yield_now().await;
        }
        if let Some(address) = address
            && self.listener.is_none()
        {
            let listener = TcpListener::bind(address)
                .await
                .context(format!("cannot listen on metricsAddress {address}"))?;
            let page = self.page.clone();
            self.listener = Some((
                address,
                Task::spawn(server::serve(
                    listener,
                    Rc::new(move || page.borrow().clone()),
                    Rc::new(String::new),
                )),
            ));
        }
        Ok(())
    }
}

type Labelled = Family<Vec<(&'static str, String)>, Gauge>;

fn page(status: &Status, counts: Counts) -> String {
    let mut registry = Registry::with_prefix("nodereg");
    let node = status.node.as_ref();
    let rollback = node.and_then(|node| node.last_rollback.as_ref());
    let certificate = node.and_then(|node| node.certificate.as_ref());
    let switches = [
        (
            "joined",
            "Whether this host has completed a join",
            Some(status.phase == Phase::Joined),
        ),
        (
            "api_reachable",
            "Whether the API server answers the node's credential",
            node.map(|node| node.reachable),
        ),
        (
            "kubelet_healthy",
            "Whether the kubelet runs and answers its health check",
            node.map(|node| node.kubelet_healthy),
        ),
        (
            "node_registered",
            "Whether the Node exists",
            node.and_then(|node| node.registered),
        ),
        (
            "version_skew_supported",
            "Whether the kubelet's version suits the control plane's",
            node.and_then(|node| node.skew_supported),
        ),
        (
            "restart_pending",
            "Whether a change waits for a kubelet restart",
            node.map(|node| node.pending.is_some()),
        ),
    ];
    let numbers = [
        (
            "drifted_files",
            "Kubelet files that are edited or missing",
            node.and_then(|node| node.drift.len().try_into().ok()),
        ),
        (
            "certificate_expiry_timestamp_seconds",
            "When the client certificate expires",
            certificate.map(|it| it.not_after.as_second()),
        ),
        (
            "last_rollback_timestamp_seconds",
            "When a change was last rolled back",
            rollback.map(|it| it.time.as_second()),
        ),
        (
            "last_pass_timestamp_seconds",
            "When the last pass ended",
            Some(Timestamp::now().as_second()),
        ),
    ];
    for (name, help, value) in switches
        .map(|(name, help, on)| (name, help, on.map(i64::from)))
        .into_iter()
        .chain(numbers)
    {
        value
            .into_iter()
            .for_each(|value| registry.register(name, help, ConstGauge::new(value)));
    }
    for (name, help, count) in [
        ("passes", "Passes since the daemon started", counts.passes),
        (
            "failed_passes",
            "Passes that ended in an error",
            counts.failed_passes,
        ),
        (
            "kubelet_restarts",
            "Changes that the daemon applied with a restart",
            counts.restarts,
        ),
        (
            "rollbacks",
            "Changes that the daemon rolled back",
            counts.rollbacks,
        ),
    ] {
        registry.register(name, help, ConstCounter::new(count));
    }

    let (build, problems) = (Labelled::default(), Labelled::default());
    build
        .get_or_create(&vec![("version", env!("CARGO_PKG_VERSION").to_owned())])
        .set(1);
    for problem in &status.problems {
        problems
            .get_or_create(&vec![("reason", problem.name.to_string())])
            .inc();
    }
    if let Some(profile) = node.and_then(|node| node.latency_profile) {
        let applied = Labelled::default();
        applied
            .get_or_create(&vec![("profile", profile.to_string())])
            .set(1);
        registry.register(
            "latency_profile",
            "The latency profile that the kubelet has been given",
            applied,
        );
    }
    registry.register("build_info", "The version of nodereg", build);
    registry.register(
        "problems",
        "Standing problems, as `nodereg status` lists them",
        problems,
    );
    server::page_of(&registry)
}
