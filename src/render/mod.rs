//! Pure: a configuration and facts in; the node's spec, the kubelet's files and its NodeInfo out.

mod base;
pub mod compare;
pub mod derive;
pub mod diff;
mod files;
mod layers;
mod node;
mod node_info;
mod node_ip;
mod patch;
pub mod sources;
mod spec;

pub use base::base;
pub use files::{render, with_name_flag, without_a_cluster};
pub use layers::differences;
pub use node::{NodeFacts, allocatable, node};
pub use node_info::node_info;
pub use patch::drop_inapplicable_patches;
pub use spec::{Unresolved, node_spec};

#[cfg(test)]
mod tests;
