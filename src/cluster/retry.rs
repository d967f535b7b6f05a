//! Retries: jittered backoff under a deadline, and never in silence.

use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use crate::error::{Error, Result};

const ATTEMPTS_IF_BUSY: usize = 4;
const LONGEST_RETRY_AFTER: Duration = Duration::from_mins(1);

/// Pauses that double up to a limit. Each is drawn from its upper half, so that a fleet spreads out.
#[derive(Clone, Debug)]
pub struct Backoff {
    first: Duration,
    limit: Duration,
    next: Duration,
}

impl Backoff {
    pub const fn new(first: Duration, limit: Duration) -> Self {
        Self {
            first,
            limit,
            next: first,
        }
    }

    pub fn pause(&mut self) -> Duration {
        let pause = self.next.mul_f64(0.5 + fastrand::f64() / 2.0);
        self.next = self.limit.min(self.next * 2);
        pause
    }

    /// The next pause, or as long as the server has asked for if that is longer.
    pub fn pause_after(&mut self, error: &Error) -> Duration {
        let asked = error.retry_after.unwrap_or_default();
        self.pause().max(asked.min(LONGEST_RETRY_AFTER))
    }

    pub fn reset(&mut self) {
        self.next = self.first;
    }
}

/// Repeats `attempt` while its failure is transient, and reports each new cause as it appears.
/// With no `patience` there is one attempt.
pub async fn retry<T>(
    step: &str,
    patience: Duration,
    mut attempt: impl AsyncFnMut() -> Result<T>,
) -> Result<T> {
    if patience.is_zero() {
        return attempt().await.map_err(|error| error.at(step));
    }
    let deadline = Instant::now() + patience;
    let mut backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(5));
    let mut last: Option<Error> = None;
    while Instant::now() < deadline {
        let Ok(outcome) = timeout_at(deadline, attempt()).await else {
            break;
        };
        let error = match outcome {
            Err(error) if error.transient => error,
            settled => return settled.map_err(|error| error.at(step)),
        };
        if last.as_ref() != Some(&error) {
            let left = deadline.saturating_duration_since(Instant::now());
            let left = left.as_secs_f64().round();
            tracing::warn!("{step}: {error}\n  trying again for up to {left}s");
        }
        sleep_until(deadline.min(Instant::now() + backoff.pause_after(&error))).await;
        last = Some(error);
    }
    let error = last.unwrap_or_else(|| Error::cluster("no answer in time").transient());
    Err(error.at(format!("{step} failed for {patience:?}")))
}

/// For work that does not wait for an absent server, but should outlast a stray 429 or 5xx.
pub async fn retry_if_busy<T>(mut attempt: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    let mut backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(2));
    for _ in 1..ATTEMPTS_IF_BUSY {
        match attempt().await {
            Err(error) if error.transient && error.status.is_some() => {
                tracing::warn!("{}; trying again", error.message);
                sleep(backoff.pause_after(&error)).await;
            }
            settled => return settled,
        }
    }
    attempt().await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_busy_server_gets_a_few_attempts_and_an_absent_one_gets_one() {
        for (status, expected) in [(Some(429), ATTEMPTS_IF_BUSY), (None, 1)] {
            let mut attempts = 0;
            let failed: Result<()> = retry_if_busy(async || {
                attempts += 1;
                Err(Error {
                    status,
                    ..Error::cluster("no").transient()
                })
            })
            .await;
            assert_eq!((failed.unwrap_err().status, attempts), (status, expected));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn only_transient_failures_are_retried_and_only_until_the_deadline() {
        let patience = Duration::from_secs(60);
        let mut attempts = 0;
        let refused: Result<()> = retry("step", patience, async || {
            attempts += 1;
            match attempts {
                ..3 => Err(Error::cluster("busy").transient()),
                _ => Err(Error::cluster("no")),
            }
        })
        .await;
        assert_eq!(refused.unwrap_err().message, "step: no");
        assert_eq!(attempts, 3);

        let start = Instant::now();
        let busy = async || Err(Error::cluster("busy").transient());
        let error = retry::<()>("step", patience, busy).await.unwrap_err();
        assert_eq!(error.message, "step failed for 60s: busy");
        assert_eq!(start.elapsed(), patience);
    }

    #[test]
    fn pauses_grow_to_the_limit_and_differ() {
        let mut backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(8));
        let pauses: Vec<f64> = (0..6).map(|_| backoff.pause().as_secs_f64()).collect();
        let is_at_limit = |pause: &f64| (4.0..=8.0).contains(pause);
        assert!(pauses[0] <= 1.0, "{pauses:?}");
        assert!(pauses[3..].iter().all(is_at_limit), "{pauses:?}");
        assert_ne!(pauses[4], pauses[5]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_server_that_asks_for_a_pause_gets_it() {
        let start = Instant::now();
        let retry_after = Some(Duration::from_secs(7));
        let busy = Error {
            status: Some(429),
            retry_after,
            ..Error::cluster("busy").transient()
        };
        let failed = retry_if_busy::<()>(async || Err(busy.clone())).await;
        assert!(failed.is_err());
        assert_eq!(start.elapsed(), Duration::from_secs(21));
    }
}
