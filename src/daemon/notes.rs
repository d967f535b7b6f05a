//! What one round of the daemon gathers.

use std::time::Duration;

use crate::api::{Level, Problem, Reason};
use crate::error::{Error, Warnings};

#[derive(Default)]
pub struct Notes {
    pub warnings: Warnings,
    /// Problems that only the daemon knows of.
    pub problems: Vec<Problem>,
    /// What has failed, and is tried again after a pause.
    pub failure: Option<Error>,
    pub again_in: Option<Duration>,
}

impl Notes {
    pub fn again_in(&mut self, pause: impl Into<Option<Duration>>) {
        self.again_in = self.again_in.into_iter().chain(pause.into()).min();
    }

    pub fn fail(&mut self, reason: Reason, error: Error) {
        self.problems
            .push(Problem::of(Level::Error, reason, &error));
        self.failure = Some(error);
    }
}
