//! When the next automatic restart is due.

use std::time::Duration;

use tokio::time::Instant;

use crate::api::Problem;

#[derive(Default)]
pub enum Schedule {
    #[default]
    Idle,
    Waiting(Wait),
    /// The next pass makes the change.
    Due(Wait),
}

pub struct Wait {
    digest: String,
    since: Instant,
    /// Why the last attempt was held back.
    held: Option<Problem>,
}

impl Schedule {
    pub fn due(&self) -> Option<String> {
        match self {
            Self::Due(wait) => Some(wait.digest.clone()),
            Self::Idle | Self::Waiting(_) => None,
        }
    }

    /// Why the change with this digest was held back, if it was.
    pub fn held(&self, digest: &str) -> Option<&Problem> {
        match self {
            Self::Waiting(wait) | Self::Due(wait) if wait.digest == digest => wait.held.as_ref(),
            _ => None,
        }
    }

    /// Returns what is left of `delay` for this change. Another change starts the wait afresh.
    pub fn wait_for(&mut self, digest: &str, delay: Duration) -> Duration {
        let wait = match std::mem::take(self) {
            Self::Waiting(wait) | Self::Due(wait) if wait.digest == digest => wait,
            _ => Wait {
                digest: digest.to_owned(),
                since: Instant::now(),
                held: None,
            },
        };
        let left = (wait.since + delay).saturating_duration_since(Instant::now());
        *self = if left.is_zero() {
            Self::Due(wait)
        } else {
            Self::Waiting(wait)
        };
        left
    }

    /// Starts the wait again after `pause`, or a fleet that an outage held back would restart as one.
    pub fn hold(&mut self, digest: &str, problem: Problem, pause: Duration) {
        *self = Self::Waiting(Wait {
            digest: digest.to_owned(),
            since: Instant::now() + pause,
            held: Some(problem),
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_new_change_starts_the_wait_again() {
        let mut schedule = Schedule::default();
        let minute = Duration::from_mins(1);
        assert_eq!(schedule.wait_for("a", minute), minute);
        tokio::time::advance(minute).await;
        assert_eq!(schedule.wait_for("a", minute), Duration::ZERO);
        assert_eq!(schedule.due().as_deref(), Some("a"));
        assert_eq!(schedule.wait_for("b", minute), minute);
        assert_eq!(schedule.due(), None);
    }
}
