//! `nodereg apply`: the pass alone, on a joined node.

use crate::api::Reason;
use crate::config::Input;
use crate::disk::Root;
use crate::error::Result;
use crate::host;
use crate::host::lock::Lock;
use crate::host::system::ThisHost;
use crate::pass::{self, Caller, Cluster, Context, Decision, Intent, Outcome};
use crate::state::Membership;

/// What an admin should hear of, although the command succeeds.
const WORTH_A_WARNING: [Reason; 10] = [
    Reason::NodeDeleted,
    Reason::NodeTaken,
    Reason::MarksMissing,
    Reason::SettingLeftOut,
    Reason::SettingsCannotArrive,
    Reason::PartialEviction,
    Reason::MarkRefused,
    Reason::TaintRefused,
    Reason::PoolRefused,
    Reason::NodeConfigUnreadable,
];

#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub dry_run: bool,
    /// Do not ask the cluster, even whether the Node exists.
    pub offline: bool,
}

/// `show_diff` is called before anything is written.
pub async fn apply(
    input: &Input,
    options: Options,
    show_diff: impl Fn(&str) -> Result<()>,
) -> Result<Outcome> {
    host::require_root()?;
    let root = Root::of_this_host();
    Membership::load(&root)?.joined()?;
    let lock = if options.dry_run {
        None
    } else {
        Some(Lock::acquire(&root).await?)
    };
    let loaded = input.load(&pass::memory_of(Membership::load(&root)?.state()))?;
    loaded.warnings.log();
    if input.has_file() && loaded.to_save.is_some() {
        tracing::warn!(
            "--config is not saved: the next pass goes back to {}",
            input.directory.display()
        );
    }
    let show = |decision: &Decision| {
        decision.warnings.log();
        for problem in decision
            .problems
            .iter()
            .filter(|problem| WORTH_A_WARNING.contains(&problem.name))
        {
            tracing::warn!("{problem}");
        }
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
        ..Intent::new(Caller::Apply, Some(Ok(&loaded)))
    };
    let pass = pass::run(&context, &intent, lock).await?;
    if let Some(Err(error)) = &pass.observed.cluster
        && options.dry_run
        && pass.decision.veto.is_none()
    {
        tracing::warn!("{error}");
    }
    let jump = pass.observed.prohibited.clone();
    let outcome = pass.outcome(options.dry_run)?;
    // A jump in this node's own configuration is an error, but one that holds up nothing else.
    match jump {
        Some(jump) if jump.object.is_none() => return Err(jump.to_error()),
        Some(jump) => tracing::warn!(
            "[WARNING {}]: {}",
            Reason::ActionProhibited,
            jump.to_error()
        ),
        None => {}
    }
    Ok(outcome)
}
