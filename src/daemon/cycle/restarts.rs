//! When the next automatic restart is due.

use std::time::Duration;

use super::{Daemon, HELD_PAUSE, Notes};
use crate::api::{Level, Problem, Reason};
use crate::config::RestartPolicy;
use crate::daemon::spread;
use crate::error::{Cause, Kind, Result};
use crate::pass::Decision;

impl Daemon {
    pub(super) fn restarts_by_itself(&self) -> bool {
        self.configuration.last_good.agent.restart_policy == Some(RestartPolicy::Automatic)
    }

    /// Notes how an automatic restart went, and when the next one is due.
    pub(super) fn schedule(
        &mut self,
        decision: &Decision,
        executed: Result<()>,
        was_due: bool,
        notes: &mut Notes,
    ) {
        let agent = &self.configuration.last_good.agent;
        let is_automatic = self.restarts_by_itself();
        let pending = decision
            .pending
            .as_ref()
            .filter(|pending| is_automatic && pending.is_acceptable && !pending.was_rolled_back);
        let (Some(pending), Some(spec)) = (pending, decision.state.spec()) else {
            self.held = None;
            return self.queue.clear();
        };
        let offset = if pending.has_turn {
            Duration::ZERO
        } else {
            spread::offset(&spec.name, agent.restart_spread())
        };
        if was_due {
            self.queue.clear();
            self.held = None;
            match decision.veto.clone().map_or(executed, Err) {
                Ok(()) => self.counts.restarts += u64::from(decision.change.is_some()),
                Err(error) if error.kind == Kind::RolledBack => {
                    self.counts.rollbacks += 1;
                    tracing::error!(reason = %Reason::RolledBack, "{error}");
                }
                Err(error) => {
                    notes.ignore_triggers |= error.is_caused_by(Cause::Disk);
                    let error = error.at("the pending change is held back");
                    self.held = Some((
                        pending.digest.clone(),
                        Problem::of(Level::Warning, Reason::RestartHeld, &error),
                    ));
                    // The wait starts again, or a fleet that an outage held back would restart as one.
                    self.queue
                        .hold(pending.digest.clone(), HELD_PAUSE.saturating_sub(offset));
                }
            }
            return notes.again_in(Duration::ZERO);
        }
        match self.queue.time_left(pending.digest.clone(), offset) {
            Duration::ZERO => self.due = Some(pending.digest.clone()),
            left => notes.again_in(left),
        }
    }
}
