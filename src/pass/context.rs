//! All that a pass reaches the world through, so that a unit test can supply another.

use std::cell::Cell;

use crate::cluster::{Api, Snapshot};
use crate::disk::Root;
use crate::error::Result;

/// The most Events that are posted in a row.
pub const EVENT_BURST: u32 = 25;

pub struct Context<'a, S> {
    pub root: Root,
    pub system: &'a S,
    pub cluster: Cluster,
    pub events_left: Cell<u32>,
}

/// How a pass learns of the cluster.
pub enum Cluster {
    Offline,
    /// It asks, with the credential on disk.
    OwnCredential,
    Through(Api),
    /// The daemon's watches know, unless they have had no answer yet.
    Watched(Option<Box<Result<Snapshot>>>),
}

impl<'a, S> Context<'a, S> {
    pub fn new(system: &'a S, cluster: Cluster) -> Self {
        Self {
            root: Root::of_this_host(),
            system,
            cluster,
            events_left: Cell::new(EVENT_BURST),
        }
    }
}
