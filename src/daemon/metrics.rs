//! `/metrics` and `/healthz`. A scrape shows the last pass, and causes no work on the node.

use std::cell::RefCell;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;

use super::Task;
use crate::error::{Context, Result};
use crate::reconcile::status::{Phase, Status};

const MAX_CLIENTS: usize = 16;
const MAX_REQUEST_BYTES: u64 = 8192;
const CLIENT_LIMIT: Duration = Duration::from_secs(5);
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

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
        if let Some(address) = address.filter(|_| self.listener.is_none()) {
            let listener = TcpListener::bind(address)
                .await
                .context(format!("cannot listen on metricsAddress {address}"))?;
            self.listener = Some((address, Task::spawn(accept(listener, self.page.clone()))));
        }
        Ok(())
    }
}

async fn accept(listener: TcpListener, page: Rc<RefCell<String>>) {
    let clients = std::sync::Arc::new(Semaphore::new(MAX_CLIENTS));
    while let Ok(permit) = clients.clone().acquire_owned().await {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(CLIENT_LIMIT).await;
            continue;
        };
        let page = page.clone();
        tokio::task::spawn_local(async move {
            drop((
                tokio::time::timeout(CLIENT_LIMIT, answer(stream, &page)).await,
                permit,
            ))
        });
    }
}

async fn answer(mut stream: TcpStream, page: &RefCell<String>) -> std::io::Result<()> {
    let mut lines = BufReader::new((&mut stream).take(MAX_REQUEST_BYTES)).lines();
    let request = lines.next_line().await?.unwrap_or_default();
    while lines
        .next_line()
        .await?
        .is_some_and(|header| !header.is_empty())
    {}
    let (status, kind, body) = match request.split([' ', '?']).take(2).collect::<Vec<_>>()[..] {
        ["GET", "/metrics"] => ("200 OK", OPEN_METRICS, page.borrow().clone()),
        ["GET", "/healthz"] => ("200 OK", "text/plain", "ok\n".to_owned()),
        _ => (
            "404 Not Found",
            "text/plain",
            "try /metrics or /healthz\n".to_owned(),
        ),
    };
    let head = format!(
        "HTTP/1.1 {status}\r\ncontent-type: {kind}\r\ncontent-length: {}\r\nconnection: close\r\n\r\n",
        body.len()
    );
    stream.write_all((head + &body).as_bytes()).await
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
            .get_or_create(&vec![("reason", problem.name.clone())])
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
    let mut page = String::new();
    encode(&mut page, &registry)
        .map(|()| page)
        .unwrap_or_default()
}
