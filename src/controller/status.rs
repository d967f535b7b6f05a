//! Pure: a pool's progress, as its status.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use k8s_openapi::jiff::Timestamp;

use super::rollout::Progress;
use crate::api::node_pool::{CONFLICT, HALTED, NodePool, NodePoolStatus, PROGRESSING, UPDATED};
use crate::model::some_of;

/// `conflicts` name each node that is in another pool too.
pub fn of(
    pool: &NodePool,
    progress: &Progress,
    conflicts: &[String],
    now: Timestamp,
) -> NodePoolStatus {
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
    let (reason, message) = phase(progress, pool.spec.rollout.paused);
    let halted = match &progress.halt {
        Some(halt) => condition(HALTED, true, halt.reason, &halt.message),
        None => condition(HALTED, false, "NoFailure", ""),
    };
    let conflict = match conflicts {
        [] => condition(CONFLICT, false, "NoConflict", ""),
        _ => {
            let nodes = some_of(conflicts);
            let message =
                format!("these nodes are left as they are until each is in one pool: {nodes}");
            condition(CONFLICT, true, "NodeInTwoPools", &message)
        }
    };
    let count = |number: usize| i32::try_from(number).unwrap_or(i32::MAX);
    NodePoolStatus {
        observed_generation: pool.metadata.generation.unwrap_or_default(),
        nodes: count(progress.nodes),
        updated: count(progress.updated),
        conditions: vec![
            condition(UPDATED, reason == UPDATED, reason, ""),
            condition(PROGRESSING, reason == "RollingOut", reason, &message),
            halted,
            conflict,
        ],
    }
}

fn phase(progress: &Progress, paused: bool) -> (&'static str, String) {
    let busy = &progress.busy;
    let not_ready = &progress.not_ready;
    if let Some(halt) = &progress.halt {
        (HALTED, halt.message.clone())
    } else if !busy.is_empty() {
        ("RollingOut", format!("changing {}", some_of(busy)))
    } else if progress.waiting == 0 && progress.manual.is_empty() && not_ready.is_empty() {
        (UPDATED, "every member is up to date".to_owned())
    } else if paused {
        ("Paused", "spec.rollout.paused is true".to_owned())
    } else if progress.waiting > 0 {
        ("RollingOut", "setting labels and taints".to_owned())
    } else if !not_ready.is_empty() {
        let nodes = some_of(not_ready);
        let message = format!("passed over until they are Ready and answer: {nodes}");
        ("WaitingForNodes", message)
    } else {
        let nodes = some_of(&progress.manual);
        let message = format!("these need `nodereg apply`, or a nodereg daemon: {nodes}");
        ("WaitingForApply", message)
    }
}
