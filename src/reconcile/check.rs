//! `nodereg check`: every check of a join, with no change.

use std::time::Duration;

use super::survey::Survey;
use crate::config::Input;
use crate::error::{Kind, Result};
use crate::host::{self, state::Membership};
use crate::preflight::{self, Finding, Level};

pub struct Report {
    pub findings: Vec<Finding>,
    /// How the command should exit, if not with success.
    pub failure: Option<Kind>,
}

pub async fn check(input: &Input) -> Result<Report> {
    let membership = if host::is_root() { Membership::load()? } else { Membership::Never };
    let loaded = super::join::load(input, &membership)?;
    let config = &loaded.config;
    let survey = Survey::take(config, membership.state(), Duration::ZERO).await?;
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
    findings.extend(survey.findings(config));
    let mut failure = findings.iter().any(Finding::blocks).then_some(Kind::Check);
    match &survey.link {
        Ok(_) => {}
        Err(error) if error.kind == Kind::Config => {
            findings.push(Finding::of(
                Level::Warning,
                "Discovery",
                &error.clone().at("the cluster was not checked"),
            ));
        }
        Err(error) => {
            findings.push(Finding::of(Level::Error, "Discovery", error));
            failure = failure.or(Some(error.kind));
        }
    }
    Ok(Report { findings, failure })
}
