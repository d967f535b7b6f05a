//! What crosses the cluster: the custom resources, the node's report, reasons and annotation keys.

mod finding;
pub mod grant;
pub mod member;
pub mod node_config;
pub mod node_pool;
#[cfg(test)]
mod packaged;
pub mod pool_status;
mod reason;
pub mod report;

pub use finding::{Finding, Level, Problem};
pub use reason::Reason;

/// nodereg keeps its own records on the Node under this prefix.
pub const PREFIX: &str = "nodereg.io/";
/// The keys that nodereg has set are listed on the Node, so that one patch changes a key and its
/// ownership together.
pub const OWNED_LABELS: &str = "nodereg.io/owned-labels";
pub const OWNED_ANNOTATIONS: &str = "nodereg.io/owned-annotations";
/// Shows a rollout across the fleet for longer than Events last.
pub const LATENCY_PROFILE: &str = "nodereg.io/latency-profile";
pub const REPORT: &str = "nodereg.io/report";

/// Holds the ID of a boot that the host is ending.
pub const SHUTDOWN: &str = "nodereg.io/shutdown";
/// The Node condition that is `True` while the node has an error.
pub const CONDITION: &str = "RegistrationProblem";
