//! Pure: a pool's progress, as its status.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use k8s_openapi::jiff::Timestamp;

use super::rollout::{Behind, Lag, Progress};
use crate::api::node_pool::NodePool;
use crate::api::pool_status::{CONFLICT, HALTED, NodePoolStatus, Note, PROGRESSING, UPDATED};
use crate::model::some_of;

const ROLLING_OUT: &str = "RollingOut";
const MAX_NOTES: usize = 50;

pub fn of(pool: &NodePool, mut progress: Progress, now: Timestamp) -> NodePoolStatus {
    progress.behind.sort();
    let condition = |kind: &str, holds: bool, reason: &str, message: &str| {
        let status = if holds { "True" } else { "False" };
        let unchanged = pool.condition(kind).filter(|old| old.status == status);
        Condition {
            type_: kind.to_owned(),
            status: status.to_owned(),
            reason: reason.to_owned(),
            message: message.to_owned(),
            observed_generation: pool.metadata.generation,
            last_transition_time: unchanged
                .map_or(Time(now), |old| old.last_transition_time.clone()),
        }
    };
    let (reason, message) = phase(&progress, pool.spec.rollout.paused);
    let halted = match &progress.halt {
        Some(halt) => condition(HALTED, true, &halt.reason, &halt.message),
        None => condition(HALTED, false, "NoFailure", ""),
    };
    let conflict = match named(&progress.behind, Lag::Conflict) {
        nodes if nodes.is_empty() => condition(CONFLICT, false, "NoConflict", ""),
        nodes => {
            let message =
                format!("these nodes are left as they are until each is in one pool: {nodes}");
            condition(CONFLICT, true, "NodeInTwoPools", &message)
        }
    };
    let is_updated = reason == UPDATED;
    let count = |number: usize| i32::try_from(number).unwrap_or(i32::MAX);
    NodePoolStatus {
        observed_generation: pool.metadata.generation.unwrap_or_default(),
        nodes: count(progress.nodes),
        updated: count(progress.updated),
        not_updated: notes(&progress.behind),
        proved_kubelet: is_proved(pool, &progress).then(|| pool.spec.settings().revision()),
        conditions: vec![
            condition(
                UPDATED,
                is_updated,
                reason,
                if is_updated { "" } else { &message },
            ),
            condition(PROGRESSING, reason == ROLLING_OUT, reason, &message),
            halted,
            conflict,
        ],
        rollout: progress.record,
    }
}

/// Settings stay proved through a later upgrade and while the pool is empty, until a member fails.
fn is_proved(pool: &NodePool, progress: &Progress) -> bool {
    let is_settled =
        progress.halt.is_none() && progress.behind.iter().all(|it| it.lag > Lag::Waiting);
    let has_failed = !progress.record.failures.is_empty();
    (is_settled && progress.updated > 0) || (pool.has_proved_settings() && !has_failed)
}

/// Those that only wait for their turn are the least news.
fn notes(behind: &[Behind]) -> Vec<Note> {
    let (waiting, others): (Vec<_>, Vec<_>) = behind.iter().partition(|it| it.lag == Lag::Waiting);
    let note = |it: &Behind| Note {
        node: it.node.clone(),
        reason: format!("{:?}", it.lag),
        message: it.message.clone(),
    };
    others
        .into_iter()
        .chain(waiting)
        .take(MAX_NOTES)
        .map(note)
        .collect()
}

fn named(behind: &[Behind], lag: Lag) -> String {
    let meant = behind.iter().filter(|it| it.lag == lag);
    some_of(&Vec::from_iter(
        meant.map(|it| format!("{} ({})", it.node, it.message)),
    ))
}

fn phase(progress: &Progress, paused: bool) -> (&'static str, String) {
    if let Some(halt) = &progress.halt {
        return (HALTED, halt.message.clone());
    }
    let Some(first) = progress.behind.first() else {
        return (UPDATED, "every member is up to date".to_owned());
    };
    let reason = match first.lag {
        Lag::Changing => ROLLING_OUT,
        Lag::Judging => "WaitingForVerdicts",
        _ if paused => return ("Paused", "spec.rollout.paused is true".to_owned()),
        Lag::Waiting => ROLLING_OUT,
        Lag::PodLoss => "WaitingForPods",
        Lag::KubeletNotInstalled => "WaitingForKubelet",
        Lag::Starting => "WaitingForStartup",
        Lag::NeedsApply => "WaitingForApply",
        Lag::Overridden => "Overridden",
        Lag::Failed | Lag::Refuses | Lag::NotReady | Lag::Unwell | Lag::Conflict | Lag::NoNode => {
            "WaitingForNodes"
        }
    };
    (reason, named(&progress.behind, first.lag))
}
