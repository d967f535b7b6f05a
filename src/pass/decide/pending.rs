//! A change that waits for a restart, and whether the restart policy allows one.

use std::time::Duration;

use crate::config::RestartPolicy;
use crate::model::name::NodeName;
use crate::model::sha256;
use crate::pass::probe::Wanted;
use crate::pass::{Intent, Observed};
use crate::render::diff;
use crate::state::State;

#[derive(Clone, Debug)]
pub struct Pending {
    pub digest: String,
    /// Empty when the kubelet and the files are in place, and only the restart is missing.
    pub diff: String,
    pub was_rolled_back: bool,
    /// How long it waits for an automatic restart. `None` if it gets none.
    pub delay: Option<Duration>,
}

impl Pending {
    /// `acceptable` is `None` while the configuration is refused. The kubelet may still be behind its files.
    pub fn of(
        observed: &Observed,
        intent: &Intent,
        state: &State,
        acceptable: Option<&Wanted>,
    ) -> Option<Self> {
        let comparer = &observed.facts.comparer;
        let applied = &state.applied()?.files;
        let files = acceptable.map_or(applied, |wanted| &wanted.files);
        let kubelet = observed.kubelet();
        let is_behind =
            kubelet.process().is_some() && state.stale_invocation == kubelet.invocation();
        let diff = if comparer.needs_restart(applied, files) {
            diff::of_files(applied, &comparer.keeping_text(applied, files))
        } else if is_behind || observed.draft.is_stale {
            String::new()
        } else {
            return None;
        };
        let digest = comparer.digest(files);
        let pool = &observed.draft.pool;
        // A pool that is told to try again offers the same files as a new change.
        let was_rolled_back = match pool.takes_the_change() {
            true => pool.failure(state).is_some(),
            false => state.rollback_of(&digest).is_some(),
        };
        let delay = match intent
            .policies()
            .filter(|_| acceptable.is_some() && !was_rolled_back)
        {
            // The pool's rollout has spread the restarts already.
            Some(_) if pool.restarts_in_turn() => Some(Duration::ZERO),
            Some(agent) if intent.restart_policy() == RestartPolicy::Automatic => {
                Some(point_in(agent.restart_spread(), &comparer.name))
            }
            _ => None,
        };
        Some(Self {
            digest,
            diff: observed.diff_of_versions() + &diff,
            was_rolled_back,
            delay,
        })
    }
}

/// The same for a name every time, and evenly spread over names, so that one change does not hit a fleet at once.
fn point_in(spread: Duration, name: &NodeName) -> Duration {
    let digits = format!("{:.8}", sha256(name.as_str().as_bytes()));
    let point = u32::from_str_radix(&digits, 16).unwrap_or_default();
    spread.mul_f64(f64::from(point) / f64::from(u32::MAX))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fleet_is_spread_evenly() {
        let mut per_minute = [0; 10];
        for number in 0..1000 {
            let name = format!("worker-{number}").parse().unwrap();
            per_minute[(point_in(Duration::from_mins(10), &name).as_secs() / 60) as usize] += 1;
        }
        let is_even = per_minute.iter().all(|count| (70..130).contains(count));
        assert!(is_even, "{per_minute:?}");
    }
}
