//! `nodereg apply`: the pass alone, on a joined node.

use serde::Serialize;

use crate::api::{Level, Problem, Reason};
use crate::config::Input;
use crate::disk::Root;
use crate::error::{Error, Kind, Result};
use crate::host;
use crate::host::lock::Lock;
use crate::host::system::ThisHost;
use crate::pass::status::{self, Allocatable};
use crate::pass::{self, Applying, Caller, Cluster, Context, Decision, Intent, Outcome, Pass};
use crate::state::Membership;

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
const WORTH_A_WARNING: [Reason; 3] = [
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
    #[serde(skip)]
    pub failure: Option<Error>,
}

#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub dry_run: bool,
    /// Do not ask the cluster, even whether the Node exists.
    pub offline: bool,
    pub applying: Applying,
}

/// `show_diff` is called before anything is written.
pub async fn apply(
    input: &Input,
    options: Options,
    show_diff: impl Fn(&str) -> Result<()>,
) -> Result<Applied> {
    host::require_root()?;
    let root = Root::of_this_host();
    Membership::load(&root)?.joined()?;
    let lock = if options.dry_run {
        None
    } else {
        Some(Lock::acquire(&root).await?)
    };
    let loaded = input.load(&pass::known_node(Membership::load(&root)?.state()))?;
    loaded.warnings.log();
    if input.has_file() && loaded.to_save.is_some() {
        tracing::warn!(
            "--config is not saved: the next pass goes back to {}",
            input.directory.display()
        );
    }
    let show = |decision: &Decision| {
        decision.warnings.log();
        let notable = decision
            .problems
            .iter()
            .filter(|problem| WORTH_A_WARNING.contains(&problem.name));
        out_of_line(decision)
            .iter()
            .chain(notable)
            .for_each(|problem| tracing::warn!("{problem}"));
        if decision.refusal.is_some() {
            Ok(())
        } else {
            show_diff(&decision.diff)
        }
    };
    let system = ThisHost::default();
    let context = Context::new(
        &system,
        if options.offline {
            Cluster::Offline
        } else {
            Cluster::OwnCredential
        },
    );
    let intent = Intent {
        dry_run: options.dry_run,
        show: &show,
        ..Intent::new(Caller::Apply(options.applying), Some(Ok(&loaded)))
    };
    let pass = pass::run(&context, &intent, lock).await?;
    if let Some(Err(error)) = &pass.observed.cluster
        && options.dry_run
        && pass.decision.veto.is_none()
    {
        tracing::warn!("{error}");
    }
    Ok(Applied::of(pass, options.dry_run))
}

/// A restart is proved, so a kubelet that was down before it is no longer.
fn out_of_line(decision: &Decision) -> Vec<Problem> {
    let restarts = decision.change.is_some() && decision.veto.is_none();
    let stands = |problem: &&Problem| {
        OUT_OF_LINE.contains(&problem.name) && !(restarts && problem.name == Reason::KubeletDown)
    };
    decision.problems.iter().filter(stands).cloned().collect()
}

impl Applied {
    fn of(pass: Pass, dry_run: bool) -> Self {
        let (observed, mut problems) = (&pass.observed, out_of_line(&pass.decision));
        let wanted = observed.wanted.as_ref().ok();
        let allocatable =
            wanted.and_then(|wanted| status::allocatable(observed, &wanted.effective));
        let accepted = pass.decision.state.profile.profile;
        if wanted.is_some_and(|wanted| {
            !wanted.spec.control_plane && wanted.spec.latency_profile != accepted
        }) {
            let problem = "the latency profile is two steps away, and this takes the first";
            let problem = Problem::new(
                Level::Warning,
                Reason::ActionProhibited,
                problem,
                "run `nodereg apply` again",
            );
            tracing::warn!("{problem}");
            problems.push(problem);
        }
        let (jump, was_refused) = (
            observed.prohibited.clone(),
            pass.decision.refusal.is_some() || pass.decision.veto.is_some(),
        );
        if let Some(veto) = pass.decision.veto.as_ref().filter(|_| dry_run) {
            problems.push(Problem::of(Level::Error, Reason::ChangeRefused, veto));
        }
        let outcome = pass.what_was_done(dry_run);
        let mut failure = pass.outcome(dry_run).err();
        if let Some(error) = &failure {
            let reason = match error.kind {
                Kind::RolledBack => Reason::RolledBack,
                _ if was_refused => Reason::ChangeRefused,
                _ => Reason::PassFailed,
            };
            problems.insert(0, Problem::of(Level::Error, reason, error));
        }
        // A jump in this node's own configuration is an error, but one that holds up nothing else.
        if let Some(jump) = jump {
            let problem = Problem::of(Level::Warning, Reason::ActionProhibited, &jump.to_error());
            match jump.object {
                Some(_) => tracing::warn!("{problem}"),
                None => failure = failure.or(Some(jump.to_error())),
            }
            problems.push(problem);
        }
        Self {
            outcome,
            in_line: problems.is_empty(),
            problems,
            allocatable,
            failure,
        }
    }
}
