//! `nodereg status`: what the pass observes and decides, printed.

use serde::Serialize;

use crate::api::{Level, Problem, Reason};
use crate::config::Input;
use crate::disk::{self, Root};
use crate::error::Result;
use crate::host::system::ThisHost;
use crate::host::{self, machine, systemd};
use crate::model::paths;
use crate::pass::status::{Phase, Status};
use crate::pass::{self, Caller, Cluster, Context, Intent};
use crate::state::{Membership, daemon_problems};

/// The status, and what only a command can tell.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Overview {
    #[serde(flatten)]
    pub status: Status,
    pub daemon_running: bool,
    /// kubeadm has joined this host, and nodereg does not manage it.
    pub adoptable: bool,
}

pub async fn overview(input: &Input) -> Result<Overview> {
    overview_of(input, &ThisHost::default()).await
}

pub async fn overview_of(input: &Input, system: &ThisHost) -> Result<Overview> {
    let (status, daemon_running) =
        tokio::join!(status(input, system), systemd::is_active("nodereg.service"));
    let mut status = status?;
    if daemon_running {
        for mut problem in daemon_problems::load(&Root::of_this_host())? {
            let is_over = problem.name == Reason::JoinFailed && status.phase == Phase::Joined;
            if !is_over && status.problems.iter().all(|own| own.name != problem.name) {
                problem.message.insert_str(0, "the daemon: ");
                status.problems.push(problem);
            }
        }
        status
            .problems
            .sort_by_key(|problem| (!problem.blocks(), problem.name));
    }
    let adoptable =
        [Phase::NotJoined, Phase::Left].contains(&status.phase) && disk::exists(paths::KUBECONFIG);
    Ok(Overview {
        status,
        daemon_running,
        adoptable,
    })
}

async fn status(input: &Input, system: &ThisHost) -> Result<Status> {
    host::require_root()?;
    let membership = Membership::load(&Root::of_this_host())?;
    let state = membership.state();
    let loaded = input.load(&pass::known_node(state));
    let copy = state.and_then(|state| state.refuse_a_copy(&machine::identity()).err());
    if copy.is_some() || state.is_none_or(|state| !state.joined) {
        let invalid = loaded
            .err()
            .map(|error| Problem::of(Level::Error, Reason::InvalidConfiguration, &error));
        let mut status = Status::unjoined(&membership, invalid);
        status
            .problems
            .extend(copy.map(|error| Problem::of(Level::Error, Reason::Cloned, &error)));
        return Ok(status);
    }
    let intent = Intent::new(Caller::Status, Some(loaded.as_ref()));
    let pass = pass::run(&Context::new(system, Cluster::OwnCredential), &intent, None).await?;
    Ok(Status::of(
        &pass.observed,
        &pass.decision,
        intent.restart_policy(),
    ))
}
