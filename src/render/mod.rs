//! Pure: a configuration and facts in; the node's spec, the kubelet's files and its NodeInfo out.

mod base;
mod derive;
mod files;
mod fit;
mod node;
mod node_info;
mod node_ip;
mod patch;
mod spec;

pub use base::base;
pub use derive::derive;
pub use files::{Rendered, render};
pub use fit::Fit;
pub use node::{NodeFacts, node};
pub use node_info::node_info;
pub use patch::drop_inapplicable_patches;
pub use spec::{Unresolved, node_spec};

#[cfg(test)]
mod tests;
