//! Notices that someone keeps undoing a label or annotation, and backs off.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde_json::{Map, Value};
use tokio::time::Instant;

use crate::api::{Level, Problem, Reason};

/// Setting the same value this often, with less than `CALM` in between, is a fight.
const ROUNDS: u32 = 4;
const CALM: Duration = Duration::from_mins(1);
const FIRST_PAUSE: Duration = Duration::from_secs(4);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Contests(BTreeMap<String, Contest>);

struct Contest {
    value: Value,
    rounds: u32,
    last: Instant,
}

impl Contest {
    fn pause_left(&self) -> Option<Duration> {
        let pause =
            FIRST_PAUSE.saturating_mul(2_u32.saturating_pow(self.rounds.checked_sub(ROUNDS)?));
        pause.min(LONGEST_PAUSE).checked_sub(self.last.elapsed())
    }
}

impl Contests {
    /// Takes in what a pass has set, and returns when to look again.
    pub fn note(&mut self, changes: &Map<String, Value>) -> Option<Duration> {
        self.0.retain(|_, contest| contest.last.elapsed() < CALM);
        for (key, value) in changes {
            let earlier = self.0.get(key).filter(|contest| contest.value == *value);
            let rounds = earlier.map_or(1, |contest| contest.rounds.saturating_add(1));
            let contest = Contest {
                value: value.clone(),
                rounds,
                last: Instant::now(),
            };
            self.0.insert(key.clone(), contest);
        }
        self.fights()
            .map(|(_, contest)| contest.pause_left().unwrap_or(FIRST_PAUSE))
            .min()
    }

    pub fn paused(&self) -> BTreeSet<String> {
        self.fights()
            .filter(|(_, contest)| contest.pause_left().is_some())
            .map(|(key, _)| key.clone())
            .collect()
    }

    pub fn problems(&self) -> Vec<Problem> {
        let fix =
            "find the other writer in the Node's managedFields, and let only one of the two set it";
        let problem = |(key, _): (&String, &Contest)| {
            let problem = format!("someone keeps changing {key} back");
            Problem::new(Level::Warning, Reason::MarkContested, problem, fix)
        };
        self.fights().map(problem).collect()
    }

    fn fights(&self) -> impl Iterator<Item = (&String, &Contest)> {
        self.0.iter().filter(|(_, it)| it.rounds >= ROUNDS)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn only_the_same_value_again_and_again_is_a_fight_and_it_ends() {
        let mut contests = Contests::default();
        for round in 0..ROUNDS {
            let changes = [("same".into(), "a".into()), ("edited".into(), round.into())];
            contests.note(&Map::from_iter(changes));
        }
        assert_eq!(contests.paused(), ["same".to_owned()].into());
        tokio::time::sleep(CALM).await;
        assert_eq!(contests.note(&Map::new()), None);
        assert!(contests.problems().is_empty());
    }
}
