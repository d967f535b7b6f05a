//! The problems that only the daemon can see, left where `status` finds them. They are under /run,
//! so that a full or read-only disk can be one of them.

use crate::api::{Problem, Reason};
use crate::disk::{self, Root};
use crate::error::{ErrorContext, Result};
use crate::model::paths::DAEMON_PROBLEMS;

const REASONS: [Reason; 7] = [
    Reason::JoinFailed,
    Reason::MarkContested,
    Reason::MetricsUnavailable,
    Reason::PassFailed,
    Reason::RequestRefused,
    Reason::RestartHeld,
    // Its proxy and its connection are its own.
    Reason::Unreachable,
];

pub fn save(root: &Root, problems: &[Problem]) -> Result<()> {
    let own: Vec<&Problem> = problems
        .iter()
        .filter(|it| REASONS.contains(&it.name))
        .collect();
    if own.is_empty() {
        return root.remove(DAEMON_PROBLEMS).map(drop);
    }
    root.update(
        DAEMON_PROBLEMS,
        &serde_json::json!(own).to_string(),
        disk::PRIVATE,
    )
}

pub fn load(root: &Root) -> Result<Vec<Problem>> {
    let text = disk::read(root.of(DAEMON_PROBLEMS))?;
    serde_json::from_str(text.as_deref().unwrap_or("[]"))
        .context(format!("cannot read {DAEMON_PROBLEMS}"))
}
