//! All that a command reaches the world through, so that a unit test can supply another.

use crate::disk::Root;

pub struct Context<'a, S> {
    pub root: Root,
    pub system: &'a S,
}

impl<'a, S> Context<'a, S> {
    pub fn of_this_host(system: &'a S) -> Self {
        Self {
            root: Root::of_this_host(),
            system,
        }
    }
}
