//! `nodereg apply`: the pass alone, on a joined node.

use serde::Serialize;

use crate::api::{Level, Problem, Reason};
use crate::config::Input;
use crate::error::{Kind, Result};
use crate::host::Context;
use crate::host::lock::Lock;
use crate::host::system::System;
use crate::pass::status::{self, Allocatable};
use crate::pass::{
    self, Answer, ClusterAccess, Configured, Drain, Intent, Outcome, Pass, Plan, Record, Repair,
    Restart,
};
use crate::state::{self, Membership};

/// With any of these, the node is not as its configuration says, although the command may succeed.
const OUT_OF_LINE: [Reason; 10] = [
    Reason::NodeDeleted,
    Reason::NodeTaken,
    Reason::MarksMissing,
    Reason::SettingLeftOut,
    Reason::SettingOverridden,
    Reason::SettingsCannotArrive,
    Reason::MarkRefused,
    Reason::TaintRefused,
    Reason::PoolRefused,
    Reason::KubeletDown,
];
/// An admin should hear of these too.
const WORTH_A_WARNING: [Reason; 4] = [
    Reason::UnlikelyAmount,
    Reason::ClusterConfigDiffers,
    Reason::PartialEviction,
    Reason::NodeConfigUnreadable,
];

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Applied {
    #[serde(flatten)]
    pub outcome: Outcome,
    /// In a dry run, whether it would be after a real one.
    pub in_line: bool,
    /// Why it is not.
    pub problems: Vec<Problem>,
    /// What the configuration leaves for pods.
    pub allocatable: Option<Allocatable>,
    /// The pods that its drain is to evict. `None` without a drain.
    pub drain: Option<Vec<String>>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    pub dry_run: bool,
    /// Do not ask the cluster, even whether the Node exists.
    pub offline: bool,
    /// Take in the cluster's `kubelet-config`.
    pub from_cluster: bool,
    pub drain: Drain,
}

/// An `apply` that has decided, and has changed nothing yet.
pub struct Apply {
    pub pass: Box<Pass>,
    /// A dry run takes none.
    lock: Option<Lock>,
}

impl Apply {
    pub async fn plan(
        context: &Context<'_, impl System>,
        input: &Input,
        options: Options,
    ) -> Result<Self> {
        let Options {
            dry_run,
            offline,
            from_cluster,
            drain,
        } = options;
        let mut state = Membership::load(&context.root)?.joined()?;
        let mut lock = None;
        if !dry_run {
            lock = Some(Lock::acquire(&context.root).await?);
            state = Membership::load(&context.root)?.joined()?;
        }
        let loaded = Box::new(input.load(&state::known_node(Some(&state)))?);
        loaded.warnings.log();
        if input.has_file() && loaded.to_save.is_some() {
            let directory = input.directory.display();
            tracing::warn!(
                "--config is not saved: the daemon and the next apply go back to {directory}"
            );
        }
        let config = Configured::Loaded {
            loaded,
            from_cluster,
        };
        let intent = Intent::new(
            config,
            Restart::IfNeeded(drain),
            Repair::Everything,
            Record::Events,
        );
        let cluster = if offline {
            ClusterAccess::Offline
        } else {
            ClusterAccess::OwnCredential
        };
        let pass = Pass::plan(context, state, cluster, intent).await?;
        pass.warnings.log();
        let problems = pass.diagnosis.problems.iter();
        let notable = problems.filter(|problem| WORTH_A_WARNING.contains(&problem.name));
        for problem in out_of_line(&pass).iter().chain(notable) {
            tracing::warn!("{problem}");
        }
        if let (Answer::Failed(error), Plan::Write(_), true) =
            (&pass.observed.facts.cluster, &pass.plan, dry_run)
        {
            tracing::warn!("{error}");
        }
        Ok(Self { pass, lock })
    }

    pub async fn run(self, context: &Context<'_, impl System>) -> Applied {
        let pass = &self.pass;
        let (stays_cordoned, mut outcome) = match self.lock {
            Some(lock) => {
                let done = pass.run(context, Some(lock)).await;
                (done.is_cordoned, pass.outcome(done))
            }
            None => (false, pass.preview()),
        };
        let mut problems = Vec::new();
        let failed = match (&pass.plan, &outcome.failure) {
            (Plan::Refuse(_, error) | Plan::Hold(_, _, error), _) => {
                Some((Reason::ChangeRefused, error))
            }
            (_, Some(error)) if error.kind == Kind::RolledBack => Some((Reason::RolledBack, error)),
            (_, failure) => failure.as_ref().map(|error| (Reason::PassFailed, error)),
        };
        problems.extend(failed.map(|(reason, error)| Problem::of(Level::Error, reason, error)));
        problems.extend(out_of_line(pass));
        problems.extend(
            stays_cordoned
                .then(pass::cordoned)
                .inspect(|problem| tracing::warn!("{problem}")),
        );
        problems.extend(unfinished_profile(pass).inspect(|problem| tracing::warn!("{problem}")));
        let unissued = pass.unissued_certificate(context, &outcome).await;
        problems.extend(unissued.inspect(|problem| tracing::warn!("{problem}")));
        // A jump in this node's own configuration is an error, but one that holds up nothing else.
        if let Some(jump) = &pass.observed.draft.prohibited {
            let problem = Problem::of(Level::Warning, Reason::ActionProhibited, &jump.to_error());
            match jump.object {
                Some(_) => tracing::warn!("{problem}"),
                None => outcome.failure = outcome.failure.or(Some(jump.to_error())),
            }
            problems.push(problem);
        }
        let wanted = pass.observed.wanted.as_ref().ok();
        Applied {
            outcome,
            in_line: problems.is_empty(),
            problems,
            drain: pass.pods_to_evict(),
            allocatable: wanted.map(|it| status::allocatable(&context.root, pass, &it.effective)),
        }
    }
}

/// A restart is proved, so a kubelet that was down before it is no longer.
fn out_of_line(pass: &Pass) -> Vec<Problem> {
    let restarts = matches!(pass.plan, Plan::Restart(..));
    let stands = |problem: &&Problem| {
        OUT_OF_LINE.contains(&problem.name) && !(restarts && problem.name == Reason::KubeletDown)
    };
    pass.diagnosis
        .problems
        .iter()
        .filter(stands)
        .cloned()
        .collect()
}

fn unfinished_profile(pass: &Pass) -> Option<Problem> {
    let spec = &pass.observed.wanted.as_ref().ok()?.spec;
    if spec.control_plane || spec.latency_profile == pass.plan.writes().state.profile.profile {
        return None;
    }
    let problem = "the latency profile is two steps away, and this takes the first";
    let fix = "run `nodereg apply` again";
    Some(Problem::new(
        Level::Warning,
        Reason::ActionProhibited,
        problem,
        fix,
    ))
}
