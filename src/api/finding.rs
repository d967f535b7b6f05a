//! Something that is wrong, with its fix.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

use super::Reason;
use crate::error::{Error, redact};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Warning,
    Error,
    /// An error that cannot be ignored.
    #[serde(rename = "error", skip_deserializing)]
    Fatal,
}

/// The result of a check, under kubeadm's name for it where there is one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding<Name = String> {
    pub name: Name,
    pub level: Level,
    pub message: String,
    pub fix: String,
}

/// What is wrong with a joined node. Its message must not hold a time or a count, or it would be
/// reported again with each change.
pub type Problem = Finding<Reason>;

impl<Name> Finding<Name> {
    pub fn new(
        level: Level,
        name: impl Into<Name>,
        message: impl Display,
        fix: impl Display,
    ) -> Self {
        Self {
            name: name.into(),
            level,
            message: redact(&message.to_string()),
            fix: fix.to_string(),
        }
    }

    pub fn of(level: Level, name: impl Into<Name>, error: &Error) -> Self {
        let fix = error.fix.as_deref().unwrap_or_default();
        Self::new(level, name, &error.message, fix)
    }

    pub fn blocks(&self) -> bool {
        self.level != Level::Warning
    }

    /// As an error in the configuration.
    pub fn to_error(&self) -> Error {
        Error::config(&self.message).fix(&self.fix)
    }

    /// The message and the fix, for a place that has one field for both.
    pub fn with_fix(&self) -> String {
        if self.fix.is_empty() {
            self.message.clone()
        } else {
            format!("{}. Fix: {}", self.message, self.fix)
        }
    }
}

impl Problem {
    pub fn put_worst_first(problems: &mut Vec<Self>) {
        problems.sort_by_key(|problem| (!problem.blocks(), problem.name));
        problems.dedup();
    }
}

impl From<Problem> for Finding {
    fn from(problem: Problem) -> Self {
        Self::new(problem.level, problem.name, problem.message, problem.fix)
    }
}

impl<Name: Display> Display for Finding<Name> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let level = if self.blocks() { "ERROR" } else { "WARNING" };
        write!(f, "[{level} {}]: {}", self.name, self.message)?;
        if self.fix.is_empty() {
            Ok(())
        } else {
            write!(f, "\n  fix: {}", self.fix)
        }
    }
}
