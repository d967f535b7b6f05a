//! What must never happen to a node, whatever its input, its admins and its other users do.

mod inputs;
mod interruptions;
mod marks;
mod restarts;

use crate::support::Host;

const AUTOMATIC: &str = "restart: {policy: Automatic, spread: 0s}";

/// Whether a daemon that serves metrics counts a problem with this reason.
fn has_problem(host: &Host, reason: &str) -> bool {
    let count = host.metric(&format!("problems{{reason=\"{reason}\"}}"));
    count.is_some_and(|count| count > 0)
}
