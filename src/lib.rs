//! Joins a Linux host to a kubeadm cluster and keeps its kubelet registration right.
//!
//! The product is the command line; this library exports only its entry point. `docs/architecture.md`
//! explains the modules, each of which imports only from the groups below its own.
#![warn(
    clippy::expect_used,
    clippy::panic,
    clippy::print_stderr,
    clippy::print_stdout,
    clippy::unwrap_used
)]

#[cfg(any(test, fuzzing))]
pub mod fuzz;

#[cfg(test)]
mod layers;
#[cfg(test)]
mod tests;

mod cli;

mod commands;
mod controller;
mod daemon;

mod pass;

mod bootstrap;
mod explain;

mod preflight;
mod render;

mod cluster;
mod config;
mod host;
mod state;

mod api;

mod disk;
mod error;
mod marks;
mod model;
mod remedy;
mod yaml;

pub use cli::main;
