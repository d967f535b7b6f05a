//! The one pass. Every command that looks at or changes a node, and the daemon, runs it.

mod context;
mod decide;
mod disk_image;
mod execute;
mod intent;
mod memory;
mod observe;
mod publish;
pub mod status;
#[cfg(test)]
mod tests;

use serde::Serialize;

pub use context::{Cluster, Context, EVENT_BURST};
pub use decide::{Decision, files_in_use};
pub use execute::Executed;
pub use intent::{Applying, Caller, Intent, Joining, Upkeep};
pub use memory::known_node;
pub use observe::{Observed, vet};
pub use publish::{Published, say_without_a_pass};

use crate::error::Result;
use crate::host::lock::Lock;
use crate::host::system::System;
use crate::model::name::NodeName;

/// What each step of a pass has found or done.
pub struct Pass {
    pub observed: Observed,
    pub decision: Decision,
    pub executed: Result<Executed>,
    pub published: Result<Published>,
}

/// The caller takes the lock before it reads the configuration. A dry run needs none.
pub async fn run(
    context: &Context<'_, impl System>,
    intent: &Intent<'_>,
    lock: Option<Lock>,
) -> Result<Pass> {
    let observed = observe::observe(context, intent).await?;
    let decision = decide::decide(&observed, intent);
    (intent.show)(&decision)?;
    let (mut executed, mut published) = (Ok(Executed::default()), Ok(Published::default()));
    if !intent.dry_run {
        let mut state = decision.state.clone();
        executed = execute::execute(context, intent, &observed, &decision, &mut state).await;
        published = publish::publish(
            context, intent, &observed, &decision, &executed, &state, lock,
        )
        .await;
    }
    Ok(Pass {
        observed,
        decision,
        executed,
        published,
    })
}

/// What a command that changes the node reports.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Outcome {
    /// In a dry run, whether a real one would change anything.
    pub changed: bool,
    pub node_name: NodeName,
    pub dry_run: bool,
    pub restarted: bool,
    pub diff: String,
    /// What could not be proved of a restart, because the API server was not asked or did not answer.
    pub unproved: Vec<String>,
}

impl Outcome {
    pub fn unchanged(node_name: NodeName, dry_run: bool) -> Self {
        Self {
            changed: false,
            node_name,
            dry_run,
            restarted: false,
            diff: String::new(),
            unproved: Vec::new(),
        }
    }
}

impl Pass {
    pub fn outcome(self, dry_run: bool) -> Result<Outcome> {
        let outcome = self.what_was_done(dry_run);
        if let Some(refusal) = self.decision.refusal {
            return Err(refusal);
        }
        match self.decision.veto {
            Some(veto) if dry_run => tracing::warn!("{veto}"),
            Some(veto) => return Err(veto),
            None => {}
        }
        self.executed.and(self.published).map(|_| outcome)
    }

    /// A change that is in force counts, even if the cluster could not be told of it afterwards.
    pub fn what_was_done(&self, dry_run: bool) -> Outcome {
        let decision = &self.decision;
        let unchanged = Outcome::unchanged(self.observed.comparer.name.clone(), dry_run);
        let is_refused = decision.refusal.is_some() || (decision.veto.is_some() && !dry_run);
        let (Ok(executed), false) = (&self.executed, is_refused) else {
            return unchanged;
        };
        let restarted = decision.change.is_some();
        let marks = if dry_run {
            decision.marks_differ
        } else {
            self.published.as_ref().is_ok_and(|it| it.marked)
        };
        Outcome {
            changed: restarted || marks || executed.registered || !decision.diff.is_empty(),
            restarted,
            diff: decision.diff.clone(),
            unproved: executed.unproved.clone(),
            ..unchanged
        }
    }
}
