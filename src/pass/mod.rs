//! The one pass. Every command that looks at or changes a node, and the daemon, runs it.

mod decide;
mod diagnose;
mod disk_image;
mod execute;
mod intent;
mod member;
mod observe;
mod outcome;
mod probe;
mod publish;
mod recover;
pub mod status;
pub mod vet;

pub use decide::{Pending, Plan};
pub use diagnose::{Diagnosis, cordoned};
pub use intent::{Configured, Drain, Eviction, Intent, Record, Registration, Repair, Restart};
pub use observe::{Answer, ClusterAccess};
pub use outcome::Outcome;
pub use probe::Observed;
pub use publish::{EVENT_BURST, Published, say_without_a_pass};
#[cfg(test)]
pub use recover::SUSTAINED;

use crate::error::{Result, Warnings};
use crate::host::Context;
use crate::host::lock::Lock;
use crate::host::system::System;
use crate::marks::Rules;
use crate::state::State;
use execute::Executed;

/// A pass that has decided, and has changed nothing yet. A dry run ends here.
pub struct Pass {
    pub intent: Intent,
    pub observed: Observed,
    pub plan: Plan,
    /// How the Node's labels and annotations are kept.
    pub marks: Rules,
    pub diagnosis: Diagnosis,
    pub warnings: Warnings,
}

/// What came of a plan, on the host and in the cluster.
pub struct Done {
    pub executed: Result<Executed>,
    pub published: Published,
    /// nodereg has cordoned the Node, and has not lifted that.
    pub is_cordoned: bool,
}

impl Pass {
    /// A caller that will run the plan takes the lock before it reads `state` and the configuration.
    pub async fn plan(
        context: &Context<'_, impl System>,
        state: State,
        cluster: ClusterAccess,
        intent: Intent,
    ) -> Result<Box<Self>> {
        let mut warnings = Warnings::default();
        // The boxes keep each caller's future small.
        let facts = Box::pin(observe::observe(
            context,
            state,
            cluster,
            &intent,
            &mut warnings,
        ))
        .await?;
        let mut replies = recover::Replies::default();
        let draft = loop {
            match recover::recover(&facts, &intent, &replies) {
                Ok(draft) => break draft,
                Err(question) => probe::ask(context, &facts, *question, &mut replies).await?,
            }
        };
        let observed = Box::pin(probe::probe(context, facts, draft, &intent, &mut warnings)).await;
        let plan = decide::decide(&observed, &intent, &mut warnings);
        Ok(Box::new(Self {
            marks: decide::marks::rules(&observed, &intent),
            diagnosis: diagnose::diagnose(&observed, &intent, plan.writes()),
            intent,
            observed,
            plan,
            warnings,
        }))
    }

    pub async fn run(&self, context: &Context<'_, impl System>, lock: Option<Lock>) -> Done {
        let mut state = self.plan.writes().state.clone();
        let executed = Box::pin(execute::execute(context, self, &mut state)).await;
        let published = publish::publish(context, self, &executed, &state, lock).await;
        Done {
            executed,
            published,
            is_cordoned: state.cordoned,
        }
    }
}
