//! The pass (observe, render, plan, apply, mark, verify), and the commands that are built from it.

pub mod adopt;
pub mod apply;
mod change;
pub mod check;
mod diagnosis;
pub mod explain;
pub mod guard;
pub mod inspect;
pub mod join;
mod link;
pub mod report;
pub mod reset;
pub mod review;
mod running;
pub mod settle;
pub mod status;
mod survey;
pub mod tend;
pub mod upgrade;
pub mod view;
mod wanted;

use serde::Serialize;

use crate::model::name::NodeName;

/// What a command that changes the node reports.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Outcome {
    /// In a dry run: whether a real one would change anything.
    pub changed: bool,
    pub node_name: NodeName,
    pub dry_run: bool,
    pub restarted: bool,
    pub diff: String,
}
