//! How the kubelet, its runtime and its serving certificate are doing.

use std::time::Duration;

use super::Observed;
use super::certificates::Certificates;
use crate::cluster::pki::Certificate;
use crate::host::Context;
use crate::host::cri::{Failure, Runtime};
use crate::host::system::System;
use crate::host::systemd::Activity;
use crate::model::effective::{Effective, TLS_CERT_FILE};
use crate::model::spec::NodeSpec;

/// A kubelet that keeps exiting answers its health check for a moment each time.
const JUST_RESTARTED: Duration = Duration::from_secs(3);

pub struct Vitals {
    /// The settings of the files on disk.
    pub effective: Effective,
    pub is_healthy: bool,
    /// Why the kubelet is down, if it is.
    pub downtime: Option<String>,
    pub runtime: Result<Runtime, Failure>,
    /// Whether the cluster must issue the serving certificate.
    pub requests_serving_certificate: bool,
    pub serving_certificate: Option<Certificate>,
    pub certificates: Certificates,
}

impl Vitals {
    pub(super) async fn observe(
        context: &Context<'_, impl System>,
        observed: &Observed,
        spec: &NodeSpec,
        effective: Effective,
    ) -> Self {
        let system = context.system;
        let kubelet = observed.kubelet();
        let (runtime, answers) = tokio::join!(
            system.runtime(&spec.cri_socket),
            system.is_healthy(effective.healthz())
        );
        let is_healthy = kubelet.process().is_some() && answers;
        let (activity, restarts) = kubelet
            .unit()
            .map(|unit| (unit.activity, unit.restarts))
            .unwrap_or_default();
        let is_young = kubelet
            .process()
            .is_none_or(|process| process.age < JUST_RESTARTED);
        let is_looping = restarts > 0
            && is_young
            && observed.draft.state.proved_invocation != kubelet.invocation();
        let downtime = if activity == Activity::Stopped {
            Some("the kubelet is stopped".to_owned())
        } else if is_looping || matches!(activity, Activity::Restarting | Activity::Failed) {
            let cause = system.cause_of_exit(None).await;
            Some(cause.map_or("the kubelet has exited".to_owned(), |cause| {
                format!("the kubelet has exited: {cause}")
            }))
        } else if is_healthy {
            None
        } else {
            Some("the kubelet does not answer its health check".to_owned())
        };

        let requested = effective.requested_certificate();
        let requests_serving_certificate = requested.is_some();
        let certificates =
            Certificates::observe(&context.root, &observed.facts, spec, &effective).await;
        let file = requested.unwrap_or(effective.text(TLS_CERT_FILE).into());
        let serving_certificate = certificates
            .all
            .iter()
            .find(|it| it.file == file)
            .map(|it| it.certificate.clone());
        Self {
            certificates,
            effective,
            is_healthy,
            downtime,
            runtime,
            requests_serving_certificate,
            serving_certificate,
        }
    }
}
