//! `nodereg nodes`: what every Node says about itself. None of it is trusted.

use std::collections::BTreeSet;

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use kube::api::ListParams;
use serde::Serialize;

use crate::api::member::{self, Offer};
use crate::api::node_pool::NodePool;
use crate::api::report::{
    Expiry, MAX_MESSAGE_CHARS, MAX_PROBLEMS, Report, Setback, describe_overrides,
};
use crate::cluster::controller_lease;
use crate::cluster::node_summary::NodeSummary;
use crate::cluster::{Api, Decoded, Server, Unreadable, retry_if_busy};
use crate::error::{Error, Result};
use crate::model::printable;
use crate::model::version::Version;

const MAX_NAME_CHARS: usize = 253;
const MAX_WORD_CHARS: usize = 40;
const MAX_PATH_CHARS: usize = 100;
const MAX_DRIFTED_FILES: usize = 10;

/// Every text in it is short, printable ASCII.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    pub name: String,
    /// As kubectl shows it, but `Unknown` while the kubelet does not report.
    pub status: String,
    pub pool: Option<String>,
    /// What it makes of a change that its pool offers, or that it is starting.
    pub rollout: Option<Stand>,
    pub pending: bool,
    /// Each reason once.
    pub problems: Vec<String>,
    /// The cause of its stand in a rollout, or else the first problem, in words.
    pub message: Option<String>,
    pub kubelet_version: Option<String>,
    /// Only while that is not the one that runs.
    pub installed_kubelet_version: Option<String>,
    pub skew_supported: Option<bool>,
    pub nodereg_version: Option<String>,
    pub drift: Vec<String>,
    pub certificate_expiry: Option<Timestamp>,
    pub earliest_certificate: Option<Expiry>,
    pub last_rollback: Option<Timestamp>,
    /// Whether the node may have changed since it wrote its report.
    pub stale: bool,
    pub report: ReportState,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum ReportState {
    #[default]
    None,
    Damaged,
    Ok,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Stand {
    Judging,
    Accepts,
    NeedsDrain,
    Overrides,
    Refuses,
    LacksKubelet,
    Changing,
    Failed,
    Starting,
}

/// Warns if no controller leads, because a pool's status and its members' offers are then out of date.
async fn look_for_a_leader(api: &Api, server: &Server) {
    match controller_lease::is_held(api, server).await {
        Ok(true) => {}
        Ok(false) => tracing::warn!(
            "no nodereg controller leads, so no pool changes and their status is out of date; see `kubectl -n kube-system get lease,deployment nodereg-controller`"
        ),
        Err(error) => tracing::warn!(
            "cannot tell whether a nodereg controller leads: {}",
            error.message
        ),
    }
}

pub async fn rows(api: &Api, selector: Option<&str>) -> Result<Vec<Row>> {
    let server = retry_if_busy(async || api.server().await).await?;
    let control_plane = &server.version;
    let params = ListParams {
        label_selector: selector.map(str::to_owned),
        ..ListParams::default()
    };
    let mut rows = Vec::new();
    let nodes = api.all();
    let listed = api.for_each(&nodes, params, |node: Decoded<NodeSummary>| {
        rows.push(match node.0 {
            Ok(node) => row(&node, control_plane),
            Err(node) => row_of_unreadable(*node, control_plane),
        });
        Ok(())
    });
    listed.await.map_err(|error| match error.status {
        Some(400) if selector.is_some() => Error::config(error.message).fix("check --selector"),
        _ => error,
    })?;
    let has_pools = async {
        let pools = api
            .call(api.all::<NodePool>().list(&ListParams::default().limit(1)))
            .await;
        pools.is_ok_and(|pools| !pools.items.is_empty())
    };
    if rows.iter().any(|row| row.pool.is_some()) || has_pools.await {
        look_for_a_leader(api, &server).await;
    }
    Ok(rows)
}

fn row_of_unreadable(node: Unreadable, control_plane: &Version) -> Row {
    let known = NodeSummary {
        metadata: node.metadata,
        ..NodeSummary::default()
    };
    Row {
        problems: vec!["Unreadable".to_owned()],
        message: Some(printable(&node.error.message, MAX_MESSAGE_CHARS)),
        ..row(&known, control_plane)
    }
}

fn row(node: &NodeSummary, control_plane: &Version) -> Row {
    let kubelet = &node.status.node_info.kubelet_version;
    let readiness = match node.readiness() {
        Some(true) => "Ready",
        Some(false) => "NotReady",
        None => "Unknown",
    };
    let cordon = if node.spec.unschedulable {
        ",SchedulingDisabled"
    } else {
        ""
    };
    let offer = node.offer();
    // The members of a deleted pool keep its label.
    let pool = node.labels().get(member::POOL).filter(|_| offer.is_some());
    let version = kubelet.parse::<Version>().ok();
    let awaited = offer
        .as_ref()
        .and_then(|it| it.awaited.as_ref())
        .filter(|_| node.is_starting());
    let awaited = awaited.map(|text| printable(text, MAX_MESSAGE_CHARS));
    let bare = Row {
        rollout: awaited.as_ref().map(|_| Stand::Starting),
        message: awaited,
        name: printable(node.name(), MAX_NAME_CHARS),
        status: format!("{readiness}{cordon}"),
        pool: pool.map(|pool| printable(pool, MAX_NAME_CHARS)),
        kubelet_version: (!kubelet.is_empty()).then(|| word(kubelet)),
        skew_supported: version.map(|version| version.check_skew(control_plane).is_ok()),
        ..Row::default()
    };
    let Some(report) = node.report() else {
        return bare;
    };
    let Ok(report) = report else {
        return Row {
            report: ReportState::Damaged,
            ..bare
        };
    };
    let problems = report.problems.iter().take(MAX_PROBLEMS);
    let mut problems: Vec<String> = problems.map(|problem| word(&problem.reason)).collect();
    let mut seen = BTreeSet::new();
    problems.retain(|reason| seen.insert(reason.clone()));
    let drift = report.drift.iter().take(MAX_DRIFTED_FILES);
    let first = report.problems.first();
    let (rollout, cause) = offer.and_then(|offer| stand(node, &offer, &report)).unzip();
    let cause = cause.flatten();
    let rollout = bare.rollout.filter(|_| cause.is_none()).or(rollout);
    let message = cause
        .or(bare.message.clone())
        .or(first.map(|problem| problem.message.clone()));
    Row {
        stale: node.may_have_outlived(&report),
        rollout,
        pending: report.pending.is_some(),
        problems,
        message: message.map(|text| printable(&text, MAX_MESSAGE_CHARS)),
        installed_kubelet_version: report.installed_kubelet.as_deref().map(word),
        nodereg_version: Some(word(&report.version)),
        drift: drift.map(|file| printable(file, MAX_PATH_CHARS)).collect(),
        certificate_expiry: report.certificate_expiry,
        earliest_certificate: report.earliest_certificate.map(|it| Expiry {
            file: printable(&it.file, MAX_PATH_CHARS),
            ..it
        }),
        last_rollback: report.last_rollback.map(|rollback| rollback.time),
        report: ReportState::Ok,
        ..bare
    }
}

/// With the cause, where there is one.
fn stand(node: &NodeSummary, offer: &Offer, report: &Report) -> Option<(Stand, Option<String>)> {
    let revision = offer.revision()?;
    let Some(answer) = report
        .pool
        .as_ref()
        .filter(|it| it.offered.as_ref() == Some(&revision))
    else {
        return Some((Stand::Judging, None));
    };
    if let Some(failure) = &answer.failure {
        let stand = match failure.setback() {
            Setback::RolledBack | Setback::Harmed => Stand::Failed,
            Setback::LacksKubelet => Stand::LacksKubelet,
            Setback::Refuses => Stand::Refuses,
        };
        return Some((stand, Some(failure.message.clone())));
    }
    Some(
        match answer.verdict.as_ref().filter(|it| it.terms == offer.terms) {
            _ if node.labels().contains_key(member::TURN) => (Stand::Changing, None),
            _ if !answer.lacks(offer) => return None,
            None => (Stand::Judging, None),
            Some(verdict) if !verdict.overridden.is_empty() => {
                (Stand::Overrides, describe_overrides(&verdict.overridden))
            }
            Some(verdict) if verdict.drains => (Stand::NeedsDrain, None),
            Some(_) => (Stand::Accepts, None),
        },
    )
}

/// It has no space, so it cannot pose as two columns.
fn word(text: &str) -> String {
    printable(text, MAX_WORD_CHARS).replace(' ', "?")
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::api::{CONDITION, REPORT};
    use crate::cluster::mock::{Mock, Reply};

    fn node(report: Option<&str>) -> Value {
        json!({
            "metadata": {"name": "a", "annotations": report.map(|report| json!({REPORT: report}))},
            "status": {
                "conditions": [{"type": "Ready", "status": "True"}, {"type": CONDITION, "status": "False"}],
                "nodeInfo": {"kubeletVersion": "v1.29.4", "bootID": "1"},
            },
        })
    }

    fn row(node: Value) -> Row {
        super::row(&serde_json::from_value(node).unwrap(), &Version::newest())
    }

    #[tokio::test]
    async fn every_page_is_listed_whatever_the_reports_hold() {
        let deep = "[".repeat(100_000);
        let pending = r#"{"version": "1", "pending": "abc"}"#;
        let first =
            json!({"metadata": {"continue": "x"}, "items": [node(None), node(Some(&deep))]});
        let mock = Mock::serve(vec![
            Reply::json(200, json!({"gitVersion": "v1.34.3"})),
            Reply::json(200, first),
            Reply::json(200, json!({"metadata": {}, "items": [node(Some(pending))]})),
        ]);
        let rows = rows(&mock.api(), Some("gpu")).await.unwrap();
        let states = Vec::from_iter(rows.iter().map(|row| row.report));
        let wanted = [ReportState::None, ReportState::Damaged, ReportState::Ok];
        assert_eq!(states, wanted);
        assert!(rows[2].pending && rows[0].skew_supported == Some(false));
        let last = &mock.requests()[2];
        assert!(last.contains("/api/v1/nodes?") && last.contains("labelSelector=gpu"));
    }

    #[tokio::test]
    async fn a_node_that_cannot_be_read_has_a_row_that_says_so() {
        let odd = json!({"metadata": {"name": "odd"}, "spec": {"unschedulable": "soon"}});
        let mock = Mock::serve(vec![
            Reply::json(200, json!({"gitVersion": "v1.34.3"})),
            Reply::json(200, json!({"items": [odd, node(None)]})),
        ]);
        let rows = rows(&mock.api(), None).await.unwrap();
        assert_eq!([&rows[0].name, &rows[0].problems[0]], ["odd", "Unreadable"]);
        assert_eq!([&rows[0].status, &rows[1].status], ["Unknown", "Ready"]);
    }

    #[test]
    fn a_reason_is_shown_once() {
        let problems = ["PodLoss", "Drift", "PodLoss"].map(|reason| json!({"reason": reason}));
        let report = json!({"version": "1", "problems": problems}).to_string();
        assert_eq!(row(node(Some(&report))).problems, ["PodLoss", "Drift"]);
    }

    #[test]
    fn a_report_is_stale_after_silence_a_reboot_or_the_daemons_end() {
        let fresh = node(Some(r#"{"version": "1", "bootID": "1"}"#));
        assert!(!row(fresh.clone()).stale);
        for field in [
            "conditions/0/status",
            "conditions/1/status",
            "nodeInfo/bootID",
        ] {
            let mut node = fresh.clone();
            *node.pointer_mut(&format!("/status/{field}")).unwrap() = "Unknown".into();
            assert!(row(node).stale, "{field}");
        }
    }

    #[test]
    fn a_reports_text_is_made_short_and_printable() {
        let text = "\u{1b}[2J\u{9b}\n\u{202e} x".repeat(500);
        let problems = vec![json!({"reason": text, "message": text}); 20];
        let report = json!({"version": text, "drift": [text], "problems": problems});
        let shown = json!(row(node(Some(&report.to_string())))).to_string();
        assert!(shown.is_ascii() && !shown.contains('\\'), "{shown}");
        assert!(shown.len() < 1500, "{shown}");
    }
}
