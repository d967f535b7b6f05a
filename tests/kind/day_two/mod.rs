//! The weeks after the join, each held against the running kubelet's /configz.

mod in_place;
mod retiring;
mod settings;
