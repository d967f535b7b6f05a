//! One controller leads, by holding a Lease. Times are measured on this host's own monotonic
//! clock, so the hosts' clocks need not agree.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::api::PostParams;
use kube::core::ObjectMeta;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::health::Health;
use crate::cluster::Api;
use crate::cluster::controller_lease::{DURATION_SECONDS, NAME, NAMESPACE};
use crate::error::Result;
use crate::host::machine::Machine;

const CONCERN: &str = "the Lease";

/// These and the Lease's duration are kube-controller-manager's. A leader gives up well before another may take over.
const RENEW_DEADLINE: Duration = Duration::from_secs(10);
const PERIOD: Duration = Duration::from_secs(2);

pub struct Candidate {
    api: Api,
    health: Health,
    identity: String,
    /// The Lease as it was last read, and since when it has been like that.
    seen: Option<(LeaseSpec, Instant)>,
    /// When the last successful renewal was sent.
    renewed: Instant,
}

impl Candidate {
    pub fn new(api: Api, health: Health) -> Self {
        health.fail(CONCERN, "it has not been read yet");
        Self {
            api,
            health,
            identity: format!("{}_{:08x}", Machine::observe().hostname, fastrand::u32(..)),
            seen: None,
            renewed: Instant::now(),
        }
    }

    pub async fn win(&mut self) {
        let mut logged = String::new();
        loop {
            let news = match self.claim().await {
                Ok(true) => return tracing::info!("leading as {}", self.identity),
                Ok(false) => format!(
                    "waiting for the Lease {NAMESPACE}/{NAME}, which another controller holds"
                ),
                Err(error) => format!("cannot take the Lease {NAMESPACE}/{NAME}: {error}"),
            };
            if news != logged {
                tracing::info!("{news}");
                logged = news;
            }
            sleep(PERIOD).await;
        }
    }

    /// Ends once this process can no longer be sure that it leads.
    pub async fn hold(&mut self) {
        loop {
            let deadline = self.renewed + RENEW_DEADLINE;
            let renewal = async {
                sleep(PERIOD).await;
                self.claim().await
            };
            match timeout_at(deadline, renewal).await {
                Ok(Ok(true)) => {}
                Ok(Err(error)) => tracing::warn!("cannot renew the Lease: {error}"),
                Ok(Ok(false)) | Err(_) => return tracing::warn!("no longer leading"),
            }
        }
    }

    /// Spares the next leader its wait. If this fails, the Lease runs out by itself.
    pub async fn resign(&self) {
        let leases = self.api.within::<Lease>(NAMESPACE);
        let release = async {
            let mut lease = leases.get(NAME).await.ok()?.0.ok()?;
            let holder = &mut lease.spec.as_mut()?.holder_identity;
            holder.take_if(|holder| *holder == self.identity)?;
            let params = PostParams::default();
            leases.replace(NAME, &params, &lease.into()).await.ok()
        };
        drop(timeout(PERIOD, release).await);
    }

    /// Takes or renews the Lease. False if it is another's.
    async fn claim(&mut self) -> Result<bool> {
        let claimed = self.try_to_claim().await;
        match &claimed {
            Ok(_) => self.health.recover(CONCERN),
            Err(error) => self.health.fail(CONCERN, &error.message),
        }
        claimed
    }

    async fn try_to_claim(&mut self) -> Result<bool> {
        let leases = self.api.within::<Lease>(NAMESPACE);
        let began = Instant::now();
        let found = self.api.read_if_present(leases.get(NAME)).await?;
        let old = found.as_ref().and_then(|lease| lease.spec.clone());
        let old = old.unwrap_or_default();
        let is_own = old.holder_identity.as_ref() == Some(&self.identity);
        if !is_own && !self.is_free(&old) {
            return Ok(false);
        }
        let now = Some(MicroTime(Timestamp::now()));
        let spec = Some(LeaseSpec {
            holder_identity: Some(self.identity.clone()),
            lease_duration_seconds: Some(DURATION_SECONDS.into()),
            acquire_time: if is_own {
                old.acquire_time
            } else {
                now.clone()
            },
            renew_time: now,
            ..LeaseSpec::default()
        });
        let params = PostParams::default();
        let written = match found {
            Some(lease) => {
                let lease = Lease { spec, ..lease }.into();
                self.api.call(leases.replace(NAME, &params, &lease)).await
            }
            None => {
                let metadata = ObjectMeta {
                    name: Some(NAME.to_owned()),
                    ..ObjectMeta::default()
                };
                let lease = Lease { metadata, spec }.into();
                self.api.call(leases.create(&params, &lease)).await
            }
        };
        match written {
            Err(error) if error.status == Some(409) => Ok(false),
            Err(error) => Err(error),
            Ok(_) => {
                self.renewed = began;
                Ok(true)
            }
        }
    }

    fn is_free(&mut self, lease: &LeaseSpec) -> bool {
        self.seen.take_if(|(seen, _)| seen != lease);
        let first_sight = || (lease.clone(), Instant::now());
        let (_, since) = self.seen.get_or_insert_with(first_sight);
        lease.holder_identity.as_deref().is_none_or(str::is_empty)
            || since.elapsed() > Duration::from_secs(DURATION_SECONDS.into())
    }
}
