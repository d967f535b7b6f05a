//! The API server: credentials, a client with a deadline on every call, retries and watches.

mod api;
pub mod kubeconfig;
pub mod list;
pub mod node_config;
pub mod nodes;
pub mod pki;
pub mod proxy;
mod retry;
pub mod settings;
mod watch;

#[cfg(test)]
pub mod mock;

pub use api::{Api, Server};
pub use retry::{Backoff, retry, retry_if_busy};
pub use watch::Watch;
