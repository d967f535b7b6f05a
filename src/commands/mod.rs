//! A short file for each command. Those that look at or change a joined node run the pass.

pub mod adopt;
pub mod apply;
pub mod check;
pub mod guard;
pub mod inspect;
pub mod join;
pub mod nodes;
pub mod reset;
pub mod settings;
pub mod status;
pub mod token;
