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
        let is_outdated = |(current, _): &mut (SocketAddr, Task)| Some(*current) != address;
        if self.listener.take_if(is_outdated).is_some() {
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
            let page = Rc::new(move || page.borrow().clone());
            let task = Task::spawn(server::serve(listener, page, Rc::new(String::new)));
            self.listener = Some((address, task));
        }
        Ok(())
    }
}

type Labelled = Family<Vec<(&'static str, String)>, Gauge>;

/// A gauge for each value of `label`, which says how often that value occurs.
fn counted(label: &'static str, values: impl IntoIterator<Item = impl ToString>) -> Labelled {
    let gauges = Labelled::default();
    for value in values {
        let labels = vec![(label, value.to_string())];
        gauges.get_or_create(&labels).inc();
    }
    gauges
}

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
    let switches = switches.map(|(name, help, on)| (name, help, on.map(i64::from)));
    for (name, help, value) in switches.into_iter().chain(numbers) {
        if let Some(value) = value {
            registry.register(name, help, ConstGauge::new(value));
        }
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

    if let Some(profile) = node.and_then(|node| node.latency_profile) {
        let help = "The latency profile that the kubelet has been given";
        registry.register("latency_profile", help, counted("profile", [profile]));
    }
    if let Some(first) = node.and_then(|node| node.certificates.first()) {
        let gauge = Labelled::default();
        gauge
            .get_or_create(&vec![("file", first.file.clone())])
            .set(first.not_after.as_second());
        let help = "When the first of the node's certificates expires";
        registry.register("earliest_certificate_expiry_timestamp_seconds", help, gauge);
    }
    let build = counted("version", [env!("CARGO_PKG_VERSION")]);
    registry.register("build_info", "The version of nodereg", build);
    let problems = counted("reason", status.problems.iter().map(|it| &it.name));
    let help = "Standing problems, as `nodereg status` lists them";
    registry.register("problems", help, problems);
    server::page_of(&registry)
}
