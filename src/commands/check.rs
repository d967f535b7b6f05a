//! `nodereg check`: every check of a join, with no change.

use std::time::Duration;

use super::join::Options;
use super::join::checks::Checks;
use super::join::start::Start;
use super::status;
use crate::api::{Finding, Level, Reason};
use crate::bootstrap::connection::Connection;
use crate::cluster::node_config;
use crate::config::Input;
use crate::error::{Cause, Error, Kind, Result};
use crate::host::Context;
use crate::host::system::System;
use crate::model::paths;
use crate::model::profile::{NodeConfig, NodeConfigView};
use crate::pass::status::Status;
use crate::state::Membership;
use crate::{disk, host, preflight, yaml};

pub struct Report {
    pub findings: Vec<Finding>,
    /// How the command should exit, if not with success.
    pub failure: Option<Kind>,
}

pub async fn check(context: &Context<'_, impl System>, input: &Input) -> Result<Report> {
    let membership = if host::is_root() {
        Membership::load(&context.root)?
    } else {
        Membership::Never
    };
    let start = Start::of(context, input, membership, Options::default()).await?;
    let config = &start.config;
    let checks = Checks::make(context, &start, Duration::ZERO).await?;
    checks.warnings.log();

    let mut findings = Vec::new();
    if !host::is_root() {
        findings.push(Finding::new(
            Level::Error,
            "IsPrivilegedUser",
            "a join needs root, and some checks do too",
            "run it with sudo",
        ));
        preflight::ignore(&mut findings, &config.join.registration.ignored_checks);
    }
    findings.extend(start.other_cluster.clone());
    findings.extend(checks.findings(config));
    let mut cluster_failure = None;
    let lacks_input =
        || !config.join.discovery.names_a_cluster() || matches!(config.token(), Ok(None));
    match &checks.connection {
        Err(error) if error.kind == Kind::Config && lacks_input() => {
            let error = error.clone().at("the cluster was not checked");
            findings.push(Finding::of(Level::Warning, "Discovery", &error));
        }
        Err(error) => cluster_failure = Some(error),
        Ok(_) => {}
    }
    if start.joined().is_some() {
        let mut diagnosed = match diagnosis(context, input).await {
            // The findings so far name the cause, such as a missing kubelet.
            Err(error) if error.kind == Kind::Check && findings.iter().any(Finding::blocks) => {
                Vec::new()
            }
            diagnosed => diagnosed?,
        };
        // A stopped runtime is named both as kubeadm names it and as the node's problem.
        let is_repeat = |problem: &Finding| {
            problem.name != Reason::RuntimeDown.to_string()
                && findings.iter().any(|it| it.message == problem.message)
        };
        diagnosed.retain(|problem| !is_repeat(problem));
        findings.extend(diagnosed);
    }
    if let Ok(connection) = &checks.connection {
        findings.extend(static_pods(connection).await);
    }
    let blocked = findings.iter().any(Finding::blocks).then_some(Kind::Check);
    let failure = blocked.or(cluster_failure.map(|error| error.kind));
    // The diagnosis of a joined node has named a lost certificate already.
    let is_new =
        |error: &&Error| start.joined().is_none() || !error.is_caused_by(Cause::Credential);
    let unreachable = cluster_failure
        .filter(is_new)
        .map(|error| Finding::of(Level::Error, "Discovery", error));
    findings.extend(unreachable);
    Ok(Report { findings, failure })
}

/// On a control plane, the settings that disagree with the cluster's latency profile.
async fn static_pods(connection: &Connection) -> Vec<Finding> {
    let manifest =
        |component: &str| yaml::to_json(&disk::read(paths::manifest(component)).ok()??).ok();
    if manifest("kube-apiserver").is_none() {
        return Vec::new();
    }
    match node_config::fetch(&connection.api).await {
        Ok(NodeConfigView::Object(NodeConfig {
            profile: Some(profile),
            ..
        })) => preflight::profile::disagreements(profile, &connection.server.version, manifest),
        Ok(_) => Vec::new(),
        Err(error) => vec![Finding::of(Level::Warning, "LatencyProfile", &error)],
    }
}

/// What only a joined node can have wrong.
async fn diagnosis(context: &Context<'_, impl System>, input: &Input) -> Result<Vec<Finding>> {
    let Status {
        node, mut problems, ..
    } = status::overview(context, input).await?.status;
    // The checks of a join have found these two already.
    problems.retain(|problem| ![Reason::Unreachable, Reason::VersionSkew].contains(&problem.name));
    let mut findings: Vec<Finding> = problems.into_iter().map(Finding::from).collect();
    if let Some(node) = node
        && let Some(pending) = &node.pending
    {
        let running = node
            .running_kubelet_version
            .as_ref()
            .filter(|_| node.awaits_upgrade());
        let (problem, fix) = match (
            node.last_rollback.as_ref().filter(|_| pending.rolled_back),
            running,
        ) {
            (Some(rollback), _) => (
                format!("the configured change was rolled back: {}", rollback.reason),
                "correct or undo it in /etc/nodereg",
            ),
            (None, Some(running)) => (
                format!(
                    "kubelet {running} runs, and {} is installed",
                    node.kubelet_version
                ),
                "run `nodereg apply --drain`",
            ),
            (None, None) => (
                "a change waits for a kubelet restart".to_owned(),
                "run `nodereg apply`",
            ),
        };
        findings.push(Finding::new(Level::Warning, "RestartPending", problem, fix));
    }
    Ok(findings)
}
