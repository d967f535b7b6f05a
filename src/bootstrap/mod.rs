//! From a token or a discovery file to the node's own credential. The token stays in memory.

pub mod certificate;
pub mod connection;
pub mod control_plane;
pub mod credential;
pub mod discovery;
pub mod pool;
pub mod serving;
