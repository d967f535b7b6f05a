//! The first few of the soak suite's seeded kills, so that every run of the tests makes some.

use crate::soak::{kill_applies_at_random, kill_joins_at_random};

#[test]
#[ignore = "needs Docker"]
fn a_few_killed_joins_are_finished_by_the_next() {
    kill_joins_at_random(4);
}

#[test]
#[ignore = "needs Docker"]
fn a_few_killed_applies_are_finished_by_the_next() {
    kill_applies_at_random(3);
}
