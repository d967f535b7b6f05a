//! `nodereg status`: what the pass observes and decides, printed.

use serde::Serialize;

use crate::api::{Level, Problem, Reason};
use crate::config::{Agent, Input};
use crate::error::Result;
use crate::host::system::System;
use crate::host::{Context, systemd};
use crate::model::paths;
use crate::pass::status::{self, Phase, Status};
use crate::pass::{ClusterAccess, Configured, Intent, Pass};
use crate::state::{self, Membership, daemon_problems};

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

pub async fn overview(context: &Context<'_, impl System>, input: &Input) -> Result<Overview> {
    let (status, daemon_running) = tokio::join!(
        status(context, input),
        systemd::is_active("nodereg.service")
    );
    let mut status = status?;
    if daemon_running {
        for mut problem in daemon_problems::load(&context.root)? {
            let is_over = problem.name == Reason::JoinFailed && status.phase == Phase::Joined;
            if !is_over && status.problems.iter().all(|own| own.name != problem.name) {
                problem.message.insert_str(0, "the daemon: ");
                status.problems.push(problem);
            }
        }
        Problem::put_worst_first(&mut status.problems);
    }
    let adoptable = [Phase::NotJoined, Phase::Left].contains(&status.phase)
        && context.root.has(paths::KUBECONFIG);
    Ok(Overview {
        status,
        daemon_running,
        adoptable,
    })
}

pub async fn status(context: &Context<'_, impl System>, input: &Input) -> Result<Status> {
    let membership = Membership::load(&context.root)?;
    let loaded = input.load(&state::known_node(membership.state()));
    let identity = context.system.identity();
    let copy = membership
        .state()
        .and_then(|it| it.refuse_a_copy(&identity).err());
    let (Some(state), None) = (membership.joined_state(), &copy) else {
        let problem = |reason, error| Problem::of(Level::Error, reason, &error);
        let invalid = loaded
            .err()
            .map(|error| problem(Reason::InvalidConfiguration, error));
        let mut status = Status::bare(Phase::of(&membership), invalid);
        status
            .problems
            .extend(copy.map(|error| problem(Reason::Cloned, error)));
        return Ok(status);
    };
    let intent = Intent::read_only(Configured::of(loaded, &Agent::default()));
    let pass = Pass::plan(context, state.clone(), ClusterAccess::OwnCredential, intent).await?;
    let mut status = Status::of(&pass);
    if let Some(node) = &mut status.node {
        let applied = pass.observed.effective(&pass.observed.draft.state.files());
        node.allocatable = Some(status::allocatable(&context.root, &pass, &applied));
    }
    Ok(status)
}
