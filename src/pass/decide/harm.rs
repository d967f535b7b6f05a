//! What a restart on the wanted settings may cost: pods, or the way to the kubelet's server.

use std::collections::BTreeSet;

use crate::api::{Finding, Level, Problem, Reason};
use crate::error::Error;
use crate::host::cri::pods::RuntimePod;
use crate::model::class;
use crate::pass::probe::Wanted;
use crate::pass::{Answer, Observed};
use crate::preflight::pods::{self, Loss, PodNames};
use crate::preflight::{drain, server};

pub fn findings(observed: &Observed, wanted: &Wanted) -> Vec<Finding> {
    let losses = pod_losses(observed, wanted).into_iter();
    let losses = losses.map(|loss| Finding::from(loss.problem));
    losses.chain(cut_off(observed, wanted)).collect()
}

/// What changes, and is not known to spare running pods.
pub fn needing_a_drain(observed: &Observed, wanted: &Wanted) -> Vec<String> {
    if !observed.draft.state.is_joined() {
        return Vec::new();
    }
    let mut causes = class::needing_a_drain(&observed.settings_in_use(), &wanted.effective);
    let installed = &observed.facts.comparer.kubelet;
    if let Some(running) = &observed.running_version
        && running.minor() != installed.minor()
    {
        causes.insert(0, format!("the kubelet from {running} to {installed}"));
    }
    causes
}

pub fn pod_losses(observed: &Observed, wanted: &Wanted) -> Vec<Loss> {
    let causes = needing_a_drain(observed, wanted);
    let (mut losses, movable) = match (&observed.load, &observed.in_runtime) {
        (Answer::Given(load), _) => {
            let predicted = load.losses(&observed.settings_in_use(), &wanted.effective);
            (predicted, load.movable.clone())
        }
        (Answer::Failed(error), _) => return vec![unknown(error)],
        (Answer::Missing, Answer::Failed(error)) if !causes.is_empty() => {
            return vec![unknown(error)];
        }
        (Answer::Missing, in_runtime) => {
            let named = |is_meant: fn(&RuntimePod) -> bool| {
                let pods = in_runtime
                    .given()
                    .into_iter()
                    .flatten()
                    .filter(|pod| pod.is_up && is_meant(pod));
                PodNames::from_iter(pods.map(|pod| (pod.id.clone(), pod.name.clone())))
            };
            let static_pods = named(|pod| pod.is_static && !pod.is_canary());
            let predicted = pods::moved_static_pods(
                &observed.settings_in_use(),
                &wanted.effective,
                static_pods,
            );
            (
                Vec::from_iter(predicted),
                named(|pod| !pod.stays_through_a_drain()),
            )
        }
    };
    losses.extend(drain::loss(
        &causes,
        &observed.facts.comparer.name,
        &movable,
    ));
    losses
}

pub fn unknown(error: &Error) -> Loss {
    let error = error
        .clone()
        .at("cannot tell whether the change would cost a pod");
    Loss {
        problem: Problem::of(Level::Error, Reason::PodLoss, &error),
        pods: BTreeSet::new(),
    }
}

pub fn cut_off(observed: &Observed, wanted: &Wanted) -> Option<Finding> {
    let had_certificate = observed.vitals.as_ref()?.serving_certificate.is_some();
    let pins = &observed.draft.state.cluster.ca_pins;
    let trusts_cluster = observed
        .client_ca
        .as_ref()
        .is_some_and(|ca| ca.matches_any(pins));
    let in_use = observed.settings_in_use();
    let [old, new] = [&in_use, &wanted.effective].map(|settings| observed.server(settings));
    server::cut_off(&old, &new, had_certificate, trusts_cluster)
}
