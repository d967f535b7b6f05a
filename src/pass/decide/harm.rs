//! What a restart on the wanted settings may cost: pods, or the way to the kubelet's server.

use std::collections::BTreeSet;

use crate::api::{Finding, Level, Problem, Reason};
use crate::cluster::pods::Pod;
use crate::error::Error;
use crate::host::cri::pods::RuntimePod;
use crate::model::class;
use crate::pass::probe::Wanted;
use crate::pass::{Answer, Eviction, Intent, Observed};
use crate::preflight::pods::{self, Loss, PodNames};
use crate::preflight::{drain, server};

pub fn findings(observed: &Observed, intent: &Intent, wanted: &Wanted) -> Vec<Finding> {
    let losses = losses_after_any_drain(observed, intent, wanted).into_iter();
    let losses = losses.map(|loss| Finding::from(loss.problem));
    let drain = drain(observed, intent, wanted).zip(observed.load.given());
    let is_down = !observed.is_healthy();
    let obstacle = drain.and_then(|(eviction, load)| {
        if is_down && !load.movable.is_empty() {
            let problem =
                "the kubelet is down, and only a kubelet can end the pods that are evicted";
            return Some(Finding::new(
                Level::Fatal,
                "Drain",
                problem,
                "move the pods away by hand, or start the kubelet",
            ));
        }
        drain::obstacle(&load.pods, eviction.delete_emptydir_data)
    });
    losses
        .chain(obstacle)
        .chain(cut_off(observed, wanted))
        .collect()
}

/// The drain that the intent allows, if the change needs one. A node that is empty already is still
/// cordoned, so that it stays empty.
pub fn drain(observed: &Observed, intent: &Intent, wanted: &Wanted) -> Option<Eviction> {
    let eviction = intent.eviction().or(observed.draft.pool.eviction)?;
    let load = observed.load.given()?;
    let moves_a_pod = |loss: &Loss| load.movable.iter().any(|(id, _)| loss.pods.contains(id));
    let is_needed = !needing_a_drain(observed, wanted).is_empty()
        || pod_losses(observed, wanted).iter().any(moves_a_pod);
    is_needed.then_some(eviction)
}

pub fn losses_after_any_drain(observed: &Observed, intent: &Intent, wanted: &Wanted) -> Vec<Loss> {
    let Some((_, load)) = drain(observed, intent, wanted).zip(observed.load.given()) else {
        return pod_losses(observed, wanted);
    };
    let mut drained = load.clone();
    drained.pods.retain(Pod::stays_through_a_drain);
    drained.usage.memory_of_pods = None;
    drained.losses(&observed.settings_in_use(), &wanted.effective)
}

/// What changes, and is not known to spare running pods.
pub fn needing_a_drain(observed: &Observed, wanted: &Wanted) -> Vec<String> {
    if !observed.draft.state.is_joined() {
        return Vec::new();
    }
    let mut causes = class::needing_a_drain(&observed.settings_in_use(), &wanted.effective);
    let installed = &observed.facts.comparer.kubelet;
    if let Some(running) = observed.last_version()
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
    losses.extend(drain::loss(&causes, &movable));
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
