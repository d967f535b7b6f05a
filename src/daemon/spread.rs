//! Each node restarts at its own point in `restart.spread`, so that one change does not hit a fleet at once.

use std::time::Duration;

use tokio::time::Instant;

use crate::model::name::NodeName;
use crate::model::sha256;

/// The same for a name every time, and evenly spread over names.
pub fn offset(name: &NodeName, spread: Duration) -> Duration {
    let point = u32::from_str_radix(&format!("{:.8}", sha256(name.as_str().as_bytes())), 16)
        .unwrap_or_default();
    spread.mul_f64(f64::from(point) / f64::from(u32::MAX))
}

/// When the change that is waiting may be made.
#[derive(Default)]
pub struct Queue(Option<(String, Instant)>);

impl Queue {
    /// The time left for the change with this digest. Another change starts the wait afresh.
    pub fn time_left(&mut self, digest: String, offset: Duration) -> Duration {
        self.0.take_if(|(waiting, _)| *waiting != digest);
        let (_, since) = self.0.get_or_insert_with(|| (digest, Instant::now()));
        since.saturating_duration_since(Instant::now()) + offset.saturating_sub(since.elapsed())
    }

    /// Starts the wait again, after a pause.
    pub fn hold(&mut self, digest: String, pause: Duration) {
        self.0 = Some((digest, Instant::now() + pause));
    }

    pub fn clear(&mut self) {
        self.0 = None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fleet_is_spread_evenly() {
        let mut per_minute = [0; 10];
        for number in 0..1000 {
            per_minute[(offset(
                &format!("worker-{number}").parse().unwrap(),
                Duration::from_mins(10),
            )
            .as_secs()
                / 60) as usize] += 1;
        }
        assert!(
            per_minute.iter().all(|count| (70..130).contains(count)),
            "{per_minute:?}"
        );
    }

    #[tokio::test(start_paused = true)]
    async fn a_new_change_starts_the_wait_again() {
        let (mut queue, minute) = (Queue::default(), Duration::from_mins(1));
        assert_eq!(queue.time_left("a".into(), minute), minute);
        tokio::time::advance(minute).await;
        assert_eq!(queue.time_left("a".into(), minute), Duration::ZERO);
        assert_eq!(queue.time_left("b".into(), minute), minute);
    }
}
