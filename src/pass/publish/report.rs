//! The condition `RegistrationProblem` and the annotation `nodereg.io/report`, written only on change.

use k8s_openapi::api::core::v1::{Node, NodeCondition};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use serde_json::json;

use crate::api::report::{
    ALL_IS_WELL, DAEMON_STOPPED, Expiry, LastRollback, MAX_MESSAGE_CHARS, MAX_PROBLEMS, Report,
    ReportedProblem,
};
use crate::api::{CONDITION, Level, Problem, REPORT, Reason, SHUTDOWN};
use crate::cluster::{Api, nodes, retry_if_busy};
use crate::error::Result;
use crate::host::systemd;
use crate::model::name::NodeName;
use crate::model::shortened;
use crate::pass::{Diagnosis, Pass};

pub async fn patch(api: &Api, node: &Node, pass: &Pass) -> Result<()> {
    let facts = &pass.observed.facts;
    let text = json!(report(pass)).to_string();
    let worst = pass.diagnosis.problems.iter().find(|it| it.blocks());
    let otherwise = ["False", ALL_IS_WELL, "nodereg finds no error on this node"];
    let condition = condition(node, worst, otherwise, facts.now);
    // A shutdown stands until the kubelet, too, has reported this boot.
    let is_back = nodes::info(node).is_some_and(|info| info.boot_id == facts.host.machine.boot_id);
    let shutdown = node.annotations().get(SHUTDOWN);
    if node.annotations().get(REPORT) == Some(&text)
        && shows(node, &condition)
        && !(is_back && shutdown.is_some())
    {
        return Ok(());
    }
    let patch = json!({"metadata": {"annotations": {REPORT: text, SHUTDOWN: shutdown.filter(|_| !is_back)}}, "status": {"conditions": [condition]}});
    nodes::patch_status(api, &facts.comparer.name, patch)
        .await
        .map(drop)
}

/// Halts the pool as a rollback begins. The next report comes only once that is over.
pub async fn tell_the_pool_of_a_failure(pass: &Pass, cause: &str) -> Result<()> {
    let facts = &pass.observed.facts;
    let shown = facts.node().and_then(nodes::report);
    let (Some(snapshot), Some(mut report), Some(pool)) =
        (facts.cluster.given(), shown, &pass.diagnosis.pool)
    else {
        return Ok(());
    };
    let failure = Problem::new(Level::Error, Reason::RolledBack, cause, "");
    report.pool.insert(pool.clone()).failure = Some((&failure).into());
    let patch = json!({"metadata": {"annotations": {REPORT: json!(report).to_string()}}});
    let tell = async || nodes::patch(&snapshot.api, &facts.comparer.name, patch.clone()).await;
    retry_if_busy(tell).await.map(drop)
}

/// For when no pass can speak for the node: the daemon has failed with `problem`, or is stopping.
pub async fn say_without_a_pass(
    api: &Api,
    name: &NodeName,
    node: &Node,
    problem: Option<&Problem>,
) -> Result<()> {
    let otherwise = [
        "Unknown",
        DAEMON_STOPPED,
        "the nodereg daemon has been stopped",
    ];
    let condition = condition(node, problem, otherwise, Timestamp::now());
    if shows(node, &condition) {
        return Ok(());
    }
    // A quick reboot leaves the Node Ready throughout, so only this tells its pool in time.
    let is_shutdown = problem.is_none() && systemd::is_shutting_down().await;
    let boot = nodes::info(node)
        .filter(|_| is_shutdown)
        .map(|info| &info.boot_id)
        .or(node.annotations().get(SHUTDOWN));
    let patch = json!({"metadata": {"annotations": {SHUTDOWN: boot}}, "status": {"conditions": [condition]}});
    nodes::patch_status(api, name, patch).await.map(drop)
}

fn shows(node: &Node, wanted: &NodeCondition) -> bool {
    nodes::condition(node, CONDITION).is_some_and(|shown| {
        (&shown.status, &shown.reason, &shown.message)
            == (&wanted.status, &wanted.reason, &wanted.message)
    })
}

/// `otherwise` is the status, reason and message for when there is no problem.
fn condition(
    node: &Node,
    problem: Option<&Problem>,
    otherwise: [&str; 3],
    now: Timestamp,
) -> NodeCondition {
    let [status, reason, message] = match problem {
        Some(problem) => ["True".to_owned(), problem.name.into(), problem.with_fix()],
        None => otherwise.map(str::to_owned),
    };
    let unchanged = nodes::condition(node, CONDITION).filter(|old| old.status == status);
    NodeCondition {
        type_: CONDITION.to_owned(),
        status,
        reason: Some(reason),
        message: Some(shortened(&message, MAX_MESSAGE_CHARS * 2)),
        last_transition_time: unchanged
            .and_then(|old| old.last_transition_time.clone())
            .or(Some(Time(now))),
        last_heartbeat_time: Some(Time(now)),
    }
}

fn report(pass: &Pass) -> Report {
    let facts = &pass.observed.facts;
    let state = &pass.plan.writes().state;
    let Diagnosis {
        pending,
        drift,
        problems,
        pool,
    } = &pass.diagnosis;
    let credential = facts.credential.as_ref().ok();
    Report {
        version: env!("CARGO_PKG_VERSION").to_owned(),
        boot_id: Some(facts.host.machine.boot_id.clone()),
        boot_time: facts.host.machine.boot_time,
        applied: state.applied().map(|it| facts.comparer.digest(&it.files)),
        pending: pending.as_ref().map(|it| it.digest.clone()),
        drift: drift.iter().map(|file| file.path().to_owned()).collect(),
        last_rollback: state.last_rollback.as_ref().map(|it| LastRollback {
            time: it.time,
            reason: shortened(&it.reason, MAX_MESSAGE_CHARS),
        }),
        certificate_expiry: credential.map(|own| own.certificate.not_after),
        earliest_certificate: pass
            .observed
            .vitals
            .as_ref()
            .and_then(|it| it.certificates.all.first())
            .map(|it| Expiry {
                file: it.file.display().to_string(),
                not_after: it.certificate.not_after,
            }),
        problems: problems
            .iter()
            .take(MAX_PROBLEMS)
            .map(ReportedProblem::from)
            .collect(),
        pool: pool.clone(),
        installed_kubelet: facts
            .upgrade_in_view()
            .map(|(_, installed)| installed.to_string()),
    }
}
