//! `nodereg controller`: keeps pools, on the cluster's side.
//!
//! It remembers nothing that it could not read again from the cluster, so a new leader loses nothing.

mod admission;
mod cache;
mod census;
mod evictions;
mod fleet;
mod health;
mod leader;
mod marks;
mod membership;
mod metrics;
mod pools;
mod records;
mod requests;
mod reserved;
mod rollout;
mod serving;
mod startups;
mod status;
#[cfg(test)]
pub mod tests;

use std::net::SocketAddr;
use std::path::Path;
use std::rc::Rc;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use kube::Resource;
use kube::runtime::watcher;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::LocalSet;

use crate::api::node_pool::NodePool;
use crate::cluster::{Api, WATCH_SECONDS, events, user};
use crate::daemon::server;
use crate::error::{Error, ErrorContext as _, Result};
use crate::model::sha256;
use crate::state::Notice;
use fleet::Fleet;
use health::Health;
use leader::Candidate;
use metrics::Metrics;

/// The pause after a reconciliation that failed.
const RETRY: Duration = Duration::from_secs(2);

/// What the reconcilers share for as long as this process leads.
struct Shared {
    api: Api,
    fleet: Fleet,
    health: Health,
    metrics: Metrics,
    clock: fn() -> Timestamp,
}

impl Shared {
    /// Posts an Event once. The same notice is posted again only with another `occasion`.
    async fn announce<K>(&self, object: &K, occasion: &str, notice: &Notice) -> Result<()>
    where
        K: Resource<DynamicType = ()>,
    {
        let object = object.object_ref(&());
        let subject = object.name.clone().unwrap_or_default();
        let Notice {
            reason, message, ..
        } = notice;
        let digest = sha256(format!("{:?} {occasion} {reason} {message}", object.uid).as_bytes());
        let name = format!("{subject:.200}.{digest:.16}");
        events::post(&self.api, name, object, None, notice).await?;
        tracing::info!("{subject}: {reason}: {message}");
        Ok(())
    }

    fn note_failure(&self, subject: &str, error: &Error) {
        self.metrics.errors.inc();
        tracing::warn!("{subject}: {error}");
    }
}

fn notice(warning: bool, reason: &str, message: impl Into<String>) -> Notice {
    Notice {
        time: Timestamp::now(),
        warning,
        reason: reason.to_owned(),
        message: message.into(),
    }
}

/// The process ends on a panic, so no lock is ever poisoned.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn watch_config() -> watcher::Config {
    watcher::Config::default().timeout(fastrand::u32(WATCH_SECONDS))
}

pub async fn run(
    kubeconfig: Option<&Path>,
    context: Option<&str>,
    metrics_address: Option<SocketAddr>,
) -> Result<()> {
    let own = match (kubeconfig, context) {
        (None, None) => user::of_this_pod()?,
        _ => None,
    };
    let api = match own {
        Some(api) => api,
        None => user::require(kubeconfig, context)?,
    };
    LocalSet::new().run_until(serve(api, metrics_address)).await
}

async fn serve(api: Api, metrics_address: Option<SocketAddr>) -> Result<()> {
    let listen = |kind| signal(kind).context("cannot handle signals");
    let mut terminate = listen(SignalKind::terminate())?;
    let mut interrupt = listen(SignalKind::interrupt())?;
    let metrics = Metrics::default();
    let health = Health::default();
    let mut candidate = Candidate::new(api.clone(), health.clone());
    if let Some(address) = metrics_address {
        let listener = TcpListener::bind(address).await;
        let listener = listener.context(format!("cannot listen on {address}"))?;
        let registry = metrics.registry();
        let health = health.clone();
        let page = Rc::new(move || server::page_of(&registry));
        let faults = Rc::new(move || health.faults());
        tokio::task::spawn_local(server::serve(listener, page, faults));
    }
    let version = env!("CARGO_PKG_VERSION");
    tracing::info!("nodereg {version} is running as a controller");
    let terms = async {
        require_installation(&api).await?;
        loop {
            candidate.win().await;
            metrics.leader.set(1);
            tokio::select! {
                () = candidate.hold() => {}
                () = lead(api.clone(), metrics.clone(), health.clone()) => {}
            }
            metrics.stand_down();
        }
    };
    tokio::select! {
        failure = terms => return failure,
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    candidate.resign().await;
    Ok(())
}

/// Fails if the cluster lacks the NodePool resource. An API server that does not answer is no failure.
async fn require_installation(api: &Api) -> Result<()> {
    let one = kube::api::ListParams::default().limit(1);
    match api.call(api.all::<NodePool>().list(&one)).await {
        Err(error) if !error.transient => Err(error
            .at("cannot list NodePools")
            .fix("run `kubectl apply -f /usr/share/doc/nodereg/cluster.yaml`, and check the controller's credential")),
        _ => Ok(()),
    }
}

/// Each term reads the cluster afresh: what was cached before it may lack the last leader's writes.
async fn lead(api: Api, metrics: Metrics, health: Health) {
    let context = Arc::new(Shared {
        api,
        fleet: Fleet::default(),
        health,
        metrics,
        clock: Timestamp::now,
    });
    let reconcile = async {
        context.fleet.wait_until_listed().await;
        tokio::join!(
            pools::run(&context),
            records::run(&context),
            requests::run(&context)
        );
    };
    let follow = context.fleet.follow(&context.api, &context.health);
    tokio::join!(follow, reconcile);
}
