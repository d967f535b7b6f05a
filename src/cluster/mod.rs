//! The API server: credentials, a client with a deadline on every call, retries and watches.

pub mod api_servers;
mod client;
pub mod controller_lease;
mod decode;
pub mod events;
pub mod kubeconfig;
pub mod node_config;
pub mod node_summary;
pub mod node_watch;
pub mod nodes;
pub mod pki;
pub mod pods;
pub mod proxy;
pub mod register;
mod retry;
pub mod settings;
pub mod signing_request;
mod snapshot;
mod transport;
pub mod user;
mod watch;

#[cfg(test)]
pub mod mock;

pub use client::{Api, Download, Server};
pub use decode::{Decoded, LATEST, Object, Omit, Unreadable};
pub use retry::{Backoff, retry, retry_if_busy};
pub use snapshot::Snapshot;
pub use transport::WATCH_SECONDS;
pub use watch::{Watch, describe as describe_watch_error};
