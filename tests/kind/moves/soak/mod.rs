//! These tests take minutes each, so only `make soak` runs them.

mod haproxy;
mod own_cluster;
