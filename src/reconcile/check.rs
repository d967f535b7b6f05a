//! `nodereg check`: every check of a join, with no change.

use std::time::Duration;

use super::link::{self, Link};
use super::status::{self, Status};
use super::survey::Survey;
use crate::cluster::node_config;
use crate::config::Input;
use crate::error::{Error, Kind, Result};
use crate::host::{self, state::Membership};
use crate::model::paths;
use crate::model::profile::{NodeConfig, Published};
use crate::preflight::{self, Finding, Level};
use crate::{disk, yaml};

pub struct Report {
    pub findings: Vec<Finding>,
    /// How the command should exit, if not with success.
    pub failure: Option<Kind>,
}

pub async fn check(input: &Input) -> Result<Report> {
    let membership = if host::is_root() {
        Membership::load()?
    } else {
        Membership::Never
    };
    membership
        .state()
        .map_or(Ok(()), host::state::State::refuse_a_copy)?;
    let loaded = super::join::load(input, &membership)?;
    loaded.warnings.log();
    let config = &loaded.config;
    let survey = Survey::take(config, membership.state(), None, Duration::ZERO).await?;
    survey.warnings.log();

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
    findings.extend(link::other_cluster(config, membership.state()).await);
    findings.extend(survey.findings(config));
    let mut link_failure = None;
    match &survey.link {
        Err(error)
            if error.kind == Kind::Config
                && (!config.join.discovery.names_a_cluster()
                    || matches!(config.token(), Ok(None))) =>
        {
            findings.push(Finding::of(
                Level::Warning,
                "Discovery",
                &error.clone().at("the cluster was not checked"),
            ));
        }
        Err(error) => link_failure = Some(error),
        Ok(_) => {}
    }
    if membership.state().is_some_and(|state| state.joined) {
        findings.extend(diagnosis(input).await?);
    }
    if let Ok(link) = &survey.link {
        findings.extend(static_pods(link).await);
    }
    let failure = findings
        .iter()
        .any(Finding::blocks)
        .then_some(Kind::Check)
        .or(link_failure.map(|error| error.kind));
    let is_news = |error: &&Error| {
        !findings
            .iter()
            .any(|finding| error.message.ends_with(&finding.message))
    };
    let unreachable = link_failure
        .filter(is_news)
        .map(|error| Finding::of(Level::Error, "Discovery", error));
    findings.extend(unreachable);
    Ok(Report { findings, failure })
}

/// On a control plane, the settings that disagree with the cluster's latency profile.
async fn static_pods(link: &Link) -> Vec<Finding> {
    let manifest =
        |component: &str| yaml::to_json(&disk::read(paths::manifest(component)).ok()??).ok();
    if manifest("kube-apiserver").is_none() {
        return Vec::new();
    }
    match node_config::fetch(&link.api).await {
        Ok(Published::Object(NodeConfig {
            profile: Some(profile),
            ..
        })) => preflight::profile::disagreements(profile, &link.server.version, manifest),
        Ok(_) => Vec::new(),
        Err(error) => vec![Finding::of(Level::Warning, "LatencyProfile", &error)],
    }
}

/// What only a joined node can have wrong.
async fn diagnosis(input: &Input) -> Result<Vec<Finding>> {
    let Status {
        node, mut problems, ..
    } = status::status(input).await?;
    // The checks of a join have found these two already.
    problems
        .retain(|problem| ![status::UNREACHABLE, "VersionSkew"].contains(&problem.name.as_str()));
    if node.is_some_and(|node| node.pending.is_some()) {
        problems.push(Finding::new(
            Level::Warning,
            "RestartPending",
            "a change waits for a kubelet restart",
            "run `nodereg apply`",
        ));
    }
    Ok(problems)
}
