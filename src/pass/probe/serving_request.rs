//! Finds the request for a certificate that an admin has yet to approve.

use std::ops::Range;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use kube::api::ListParams;
use tokio::time::{Instant, sleep};

use crate::api::{Level, Problem, Reason};
use crate::cluster::Api;
use crate::cluster::pki::{Certificate, NODE_USER_PREFIX};
use crate::cluster::signing_request::{SERVING_SIGNER, SigningRequest};
use crate::host::Context;
use crate::host::system::System;
use crate::model::name::NodeName;
use crate::pass::{Outcome, Pass};

pub const APPROVE_THE_REQUEST: &str =
    "find this node's request with `kubectl get csr`, and run `kubectl certificate approve` on it";

/// A kubelet files its request once its Node has an address.
const PATIENCE: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(500);

impl Pass {
    /// The problem, if the plan leaves a kubelet that waits for its serving certificate.
    pub async fn unissued_certificate(
        &self,
        context: &Context<'_, impl System>,
        outcome: &Outcome,
    ) -> Option<Problem> {
        let wanted = self
            .observed
            .wanted
            .as_ref()
            .ok()
            .filter(|_| outcome.failure.is_none())?;
        let path = wanted.effective.requested_certificate()?;
        let api = self
            .observed
            .facts
            .cluster
            .given()
            .map(|snapshot| &snapshot.api);
        let may_be_on_its_way = outcome.restarted && !outcome.dry_run && api.is_some();
        let start = Instant::now();
        let mut request = None;
        loop {
            let issued = context
                .root
                .read(&path)
                .ok()
                .flatten()
                .and_then(|text| Certificate::parse(&text).ok());
            if issued.is_some_and(|it| !it.has_expired(context.system.now())) {
                return None;
            }
            // An approver gets one round to answer a request.
            let is_unanswered = request.is_some();
            if let Some(api) = api {
                request = newest_pending(api, &wanted.spec.name).await;
            }
            if !may_be_on_its_way
                || is_unanswered && request.is_some()
                || start.elapsed() > PATIENCE
            {
                break;
            }
            sleep(POLL).await;
        }
        let fix = match request {
            Some(name) => format!("run `kubectl certificate approve {name}`"),
            None => APPROVE_THE_REQUEST.to_owned(),
        };
        let problem = "the node is not in line until the request for its serving certificate is approved: logs and exec fail";
        Some(Problem::new(
            Level::Warning,
            Reason::ServingCertificate,
            problem,
            fix,
        ))
    }
}

/// A kubelet that restarts files a new request, and no longer waits for the old one.
async fn newest_pending(api: &Api, node: &NodeName) -> Option<String> {
    let newest = own_requests(api, node, SERVING_SIGNER).await.pop();
    newest
        .filter(SigningRequest::is_pending)
        .map(|it| it.name_any())
}

/// The request that the kubelet waits for, if any that it has `filed` in this span is still pending.
pub(super) async fn overdue_request(
    api: &Api,
    node: &NodeName,
    signer: &str,
    filed: Range<Timestamp>,
) -> Option<String> {
    let requests = own_requests(api, node, signer).await;
    let is_overdue = |it: &SigningRequest| {
        it.is_pending()
            && it
                .creation_timestamp()
                .is_some_and(|time| filed.contains(&time.0))
    };
    let newest = requests
        .last()
        .filter(|it| it.is_pending() && requests.iter().any(is_overdue));
    newest.map(ResourceExt::name_any)
}

/// The oldest comes first. There is none if they cannot be listed.
async fn own_requests(api: &Api, node: &NodeName, signer: &str) -> Vec<SigningRequest> {
    let params = ListParams::default()
        .fields(&format!("spec.signerName={signer}"))
        .match_any();
    let listed = api.call(api.all::<SigningRequest>().list(&params)).await;
    let user = format!("{NODE_USER_PREFIX}{node}");
    let readable = listed.into_iter().flatten().filter_map(|it| it.0.ok());
    let mut own = Vec::from_iter(readable.filter(|it| it.spec.username == user));
    own.sort_by_key(ResourceExt::creation_timestamp);
    own
}
