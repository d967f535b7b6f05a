//! Reconciles a `CertificateSigningRequest`: a token's request for a first client certificate is
//! approved or denied, and a member's for a serving certificate is approved or left pending.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::StreamExt;
use kube::ResourceExt;
use kube::api::{Patch, PatchParams};
use kube::runtime::controller::{self, Action, Controller};
use prometheus_client::metrics::counter::Counter;
use serde_json::json;
use tokio::time::Instant;

use super::fleet::Place;
use super::membership::ByToken;
use super::reserved::{Reserved, Tenure};
use super::{RETRY, Shared, lock, notice, serving, watch_config};
use crate::api::node_pool::{NodePool, ServingCertificates};
use crate::cluster::Decoded;
use crate::cluster::pki::NODE_USER_PREFIX;
use crate::cluster::signing_request::{CLIENT_SIGNER, Claims, SERVING_SIGNER, SigningRequest};
use crate::error::{Error, Result};

/// A refusal may lapse with any change of any Node, so it is looked at again this often.
const RECHECK: Duration = Duration::from_secs(3);
/// An approval rests on a list of Services that is no older than this. A refusal may rest on an older one.
const FRESH: Duration = Duration::from_secs(2);
const STALE: Duration = Duration::from_mins(1);
/// The cluster deletes an Event after an hour, so a refusal that still stands is posted again.
const EVENT_LIFE: Duration = Duration::from_hours(1);

pub struct Reconciler {
    context: Arc<Shared>,
    reserved: tokio::sync::Mutex<Option<(Instant, Result<Reserved>)>>,
    /// When each refusal was posted, by the request's name and the reason.
    posted: Mutex<HashMap<(String, String), Instant>>,
}

pub async fn run(context: &Arc<Shared>) {
    let reconcile = |request: Arc<Decoded<SigningRequest>>, reconciler: Arc<Reconciler>| async move {
        reconciler.reconcile(&request).await
    };
    let retry = |request: Arc<Decoded<SigningRequest>>, error: &Error, _: Arc<Reconciler>| {
        context.note_failure(&format!("request {}", request.name_any()), error);
        Action::requeue(RETRY)
    };
    let changes = context.fleet.changes_of_pools();
    let changes = changes.then(|()| tokio::time::sleep(RETRY / 2));
    Controller::new(context.api.all::<SigningRequest>(), watch_config())
        .with_config(controller::Config::default().concurrency(8))
        .reconcile_all_on(changes)
        .run(reconcile, retry, Arc::new(Reconciler::new(context.clone())))
        .for_each(|outcome| async {
            if let Err(controller::Error::QueueError(error)) = outcome {
                let Shared { api, health, .. } = &**context;
                health.outlast::<SigningRequest>(api, None, error).await;
            }
        })
        .await;
}

impl Reconciler {
    pub fn new(context: Arc<Shared>) -> Self {
        Self {
            context,
            reserved: tokio::sync::Mutex::default(),
            posted: Mutex::default(),
        }
    }

    pub async fn reconcile(&self, request: &Decoded<SigningRequest>) -> Result<Action> {
        match &request.0 {
            Err(unreadable) => tracing::warn!("{}", unreadable.error),
            Ok(request) => match request.spec.signer_name.as_str() {
                CLIENT_SIGNER => self.admit(request).await?,
                SERVING_SIGNER if request.is_pending() => return self.consider(request).await,
                _ => {}
            },
        }
        Ok(Action::await_change())
    }

    async fn admit(&self, request: &SigningRequest) -> Result<()> {
        let metrics = &self.context.metrics;
        match ByToken::of(&self.context, request) {
            Some(by_token) if !by_token.grant.needs_admission => by_token.follow().await,
            Some(by_token) if request.is_pending() => match by_token.admit().await? {
                None => {
                    self.decide(
                        request,
                        "Approved",
                        "Admitted",
                        "The token is good for this name.",
                        &metrics.admissions,
                    )
                    .await
                }
                Some(refusal) => {
                    self.decide(request, "Denied", "NotAdmitted", &refusal, &metrics.denials)
                        .await
                }
            },
            _ => Ok(()),
        }
    }

    async fn consider(&self, request: &SigningRequest) -> Result<Action> {
        let fleet = &self.context.fleet;
        let filer = request.spec.username.strip_prefix(NODE_USER_PREFIX);
        let name = filer
            .map(str::to_owned)
            .or_else(|| Some(request.claims()?.node))
            .unwrap_or_default();
        let pool = match fleet.roster().place_of(&name) {
            Place::In { pool, .. } => fleet.pools.get(pool),
            Place::Nowhere | Place::Conflict(_) | Place::Unknown => None,
        };
        let approves = ServingCertificates::Approve;
        let Some(pool) = pool.filter(|pool| pool.spec.serving_certificates == approves) else {
            return Ok(Action::await_change());
        };
        let refusal = match filer {
            Some(_) => self.judge(request, &name, &pool).await.err(),
            None => Some("the node has not filed it itself".to_owned()),
        };
        if let Some(reason) = refusal {
            self.explain(request, &name, reason).await?;
            return Ok(Action::requeue(RECHECK));
        }
        let message = format!(
            "The names and addresses are those of a member of NodePool {}.",
            pool.name_any()
        );
        self.decide(
            request,
            "Approved",
            "NodePoolApproved",
            &message,
            &self.context.metrics.approvals,
        )
        .await?;
        Ok(Action::await_change())
    }

    async fn judge(
        &self,
        request: &SigningRequest,
        name: &str,
        pool: &NodePool,
    ) -> Result<(), String> {
        let nodes = &self.context.fleet.nodes;
        if let Some(node) = nodes.unreadable().first() {
            let cause = &node.error.message;
            return Err(format!("cannot tell which addresses are taken: {cause}"));
        }
        let node = nodes.get(name).ok_or("there is no such Node")?;
        let subnets = pool.spec.parsed_subnets().map_err(|error| error.message)?;
        let claims = serving::own_claims(request, &node, &subnets)?;
        let record = self.context.fleet.records.get(name);
        let since = [
            node.creation_timestamp(),
            record.as_ref().and_then(|it| it.creation_timestamp()),
        ];
        let tenure = Tenure {
            since: since.into_iter().flatten().min(),
            is_admins_word: pool.spec.node_names.iter().any(|it| it == name)
                || record.is_some_and(|it| it.spec.named == Some(true)),
        };
        self.check_reserved(&claims, &tenure, STALE).await?;
        serving::clash(&claims, &nodes.all()).map_or(Ok(()), Err)?;
        self.check_reserved(&claims, &tenure, FRESH).await
    }

    async fn check_reserved(
        &self,
        claims: &Claims,
        tenure: &Tenure,
        max_age: Duration,
    ) -> Result<(), String> {
        let mut kept = self.reserved.lock().await;
        kept.take_if(|(read, reserved)| {
            read.elapsed() > if reserved.is_ok() { max_age } else { FRESH }
        });
        let (_, reserved) = match &mut *kept {
            Some(known) => known,
            vacant => {
                let reserved = Reserved::fetch(&self.context.api).await;
                vacant.insert((Instant::now(), reserved))
            }
        };
        match reserved {
            Ok(reserved) => reserved.clash(claims, tenure).map_or(Ok(()), Err),
            Err(Error { message, .. }) => {
                Err(format!("cannot tell which names are reserved: {message}"))
            }
        }
    }

    async fn decide(
        &self,
        request: &SigningRequest,
        decision: &str,
        reason: &str,
        message: &str,
        count: &Counter,
    ) -> Result<()> {
        let api = &self.context.api;
        let name = request.name_any();
        let approval =
            json!({"type": decision, "status": "True", "reason": reason, "message": message});
        // The version keeps this from another request of the same name, and from one that an admin has decided.
        let patch = json!({"metadata": {"resourceVersion": request.resource_version()}, "status": {"conditions": [approval]}});
        let requests = api.all::<SigningRequest>();
        let params = PatchParams::default();
        let patch = Patch::Merge(patch);
        let approving = requests.patch_subresource("approval", &name, &params, &patch);
        match api.call(approving).await {
            Err(error) if matches!(error.status, Some(404 | 409)) => return Ok(()),
            approved => approved?,
        };
        count.inc();
        tracing::info!(
            "request {name} of {} is {decision}: {message}",
            request.spec.username
        );
        Ok(())
    }

    async fn explain(&self, request: &SigningRequest, node: &str, reason: String) -> Result<()> {
        let message = format!("the serving certificate for {node} is left pending: {reason}");
        let key = (request.name_any(), reason);
        let last = lock(&self.posted).get(&key).copied();
        if last.is_some_and(|time| time.elapsed() < EVENT_LIFE) {
            return Ok(());
        }
        let notice = notice(true, "NotApproved", message);
        self.context.announce(request, "", &notice).await?;
        self.context.metrics.refusals.inc();
        let mut posted = lock(&self.posted);
        posted.retain(|_, time| time.elapsed() < EVENT_LIFE);
        posted.insert(key, Instant::now());
        Ok(())
    }
}
