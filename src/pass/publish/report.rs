//! The condition `RegistrationProblem` and the annotation `nodereg.io/report`, written only on change.

use k8s_openapi::api::core::v1::{Node, NodeCondition};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use serde_json::json;

use crate::api::report::{
    ALL_IS_WELL, DAEMON_STOPPED, LastRollback, MAX_MESSAGE_CHARS, MAX_PROBLEMS, PoolReport, Report,
    ReportedProblem,
};
use crate::api::{CONDITION, Level, Problem, REPORT, Reason};
use crate::cluster::{Api, nodes};
use crate::config::RestartPolicy;
use crate::error::Result;
use crate::model::name::NodeName;
use crate::model::profile::Origin;
use crate::model::shortened;
use crate::pass::{Decision, Observed};

/// Enough of a digest to tell the changes in a fleet apart.
const DIGEST_CHARS: usize = 12;

/// The problems that keep a node from taking its pool's settings.
const OBSTACLES: [Reason; 6] = [
    Reason::InvalidConfiguration,
    Reason::ChangeRefused,
    Reason::PodLoss,
    Reason::RestartHeld,
    Reason::ActionProhibited,
    Reason::PoolRefused,
];

pub async fn patch(
    api: &Api,
    node: &Node,
    observed: &Observed,
    decision: &Decision,
    policy: RestartPolicy,
) -> Result<()> {
    let text = json!(report(observed, decision, policy)).to_string();
    let condition = match decision.problems.iter().find(|problem| problem.blocks()) {
        Some(worst) => condition(
            node,
            "True",
            &worst.name.to_string(),
            &worst.with_fix(),
            observed.now,
        ),
        None => condition(
            node,
            "False",
            ALL_IS_WELL,
            "nodereg finds no error on this node",
            observed.now,
        ),
    };

    let has_report = node
        .metadata
        .annotations
        .as_ref()
        .and_then(|all| all.get(REPORT))
        == Some(&text);
    if has_report && shows(node, &condition) {
        return Ok(());
    }
    let patch =
        json!({"metadata": {"annotations": {REPORT: text}}, "status": {"conditions": [condition]}});
    nodes::patch_status(api, &observed.comparer.name, patch)
        .await
        .map(drop)
}

/// For when no pass can speak for the node: the daemon has failed with `problem`, or is stopping.
pub async fn say_without_a_pass(
    api: &Api,
    name: &NodeName,
    node: &Node,
    problem: Option<&Problem>,
) -> Result<()> {
    let now = Timestamp::now();
    let condition = match problem {
        Some(problem) => condition(
            node,
            "True",
            &problem.name.to_string(),
            &problem.with_fix(),
            now,
        ),
        None => condition(
            node,
            "Unknown",
            DAEMON_STOPPED,
            "the nodereg daemon has been stopped",
            now,
        ),
    };
    if shows(node, &condition) {
        return Ok(());
    }
    nodes::patch_status(api, name, json!({"status": {"conditions": [condition]}}))
        .await
        .map(drop)
}

fn shows(node: &Node, wanted: &NodeCondition) -> bool {
    nodes::condition(node, CONDITION).is_some_and(|shown| {
        (&shown.status, &shown.reason, &shown.message)
            == (&wanted.status, &wanted.reason, &wanted.message)
    })
}

fn condition(
    node: &Node,
    status: &str,
    reason: &str,
    message: &str,
    now: Timestamp,
) -> NodeCondition {
    let unchanged = nodes::condition(node, CONDITION).filter(|old| old.status == status);
    NodeCondition {
        type_: CONDITION.to_owned(),
        status: status.to_owned(),
        reason: Some(reason.to_owned()),
        message: Some(shortened(message, MAX_MESSAGE_CHARS * 2)),
        last_transition_time: unchanged
            .and_then(|old| old.last_transition_time.clone())
            .or(Some(Time(now))),
        last_heartbeat_time: Some(Time(now)),
    }
}

fn reported(problem: &Problem) -> ReportedProblem {
    ReportedProblem {
        reason: problem.name.to_string(),
        level: if problem.blocks() { "error" } else { "warning" }.to_owned(),
        message: shortened(&problem.message, MAX_MESSAGE_CHARS),
    }
}

fn report(observed: &Observed, decision: &Decision, policy: RestartPolicy) -> Report {
    let state = &decision.state;
    Report {
        version: env!("CARGO_PKG_VERSION").to_owned(),
        boot_id: Some(observed.host.machine.boot_id.clone()),
        applied: state
            .applied
            .as_ref()
            .map(|applied| shortened(&observed.comparer.digest(&applied.files), DIGEST_CHARS)),
        pending: decision
            .pending
            .as_ref()
            .map(|pending| shortened(&pending.digest, DIGEST_CHARS)),
        drift: decision
            .drift
            .iter()
            .map(|file| file.path().to_owned())
            .collect(),
        last_rollback: state.last_rollback.as_ref().map(|it| LastRollback {
            time: it.time,
            reason: shortened(&it.reason, MAX_MESSAGE_CHARS),
        }),
        certificate_expiry: observed
            .credential
            .as_ref()
            .ok()
            .map(|own| own.certificate.not_after),
        problems: decision
            .problems
            .iter()
            .take(MAX_PROBLEMS)
            .map(reported)
            .collect(),
        pool: pool_report(observed, decision, policy),
    }
}

fn pool_report(
    observed: &Observed,
    decision: &Decision,
    policy: RestartPolicy,
) -> Option<PoolReport> {
    let (pool, state) = (&observed.pool, &decision.state);
    if !pool.is_member {
        return None;
    }
    let applied = state.spec()?.pool.settings.revision();
    let rollback = decision
        .pending
        .as_ref()
        .and_then(|pending| state.rollback_of(&pending.digest));
    let rollback =
        rollback.map(|it| Problem::new(Level::Error, Reason::RolledBack, &it.reason, ""));
    let obstacle = decision
        .problems
        .iter()
        .find(|problem| OBSTACLES.contains(&problem.name));
    // A change of the node's own that is pending is no business of the pool's.
    let unfinished = state.profile.source != Origin::Local
        && state.profile.profile != state.spec()?.latency_profile;
    let is_behind = pool
        .offered
        .as_ref()
        .is_some_and(|offered| *offered != applied || unfinished);
    // A profile that is a prohibited jump is left out, and the rest is applied without it.
    let has_skipped = pool.offered.is_some()
        && observed
            .prohibited
            .as_ref()
            .is_some_and(|jump| jump.object.is_some());
    Some(PoolReport {
        automatic: policy == RestartPolicy::Automatic,
        applied,
        offered: pool.offered.clone(),
        unfinished,
        failure: rollback
            .as_ref()
            .or(obstacle)
            .filter(|_| is_behind || has_skipped)
            .map(reported),
    })
}
