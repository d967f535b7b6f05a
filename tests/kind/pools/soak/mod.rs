//! The slow tests of pools, for `make soak`.

mod evidence;
mod leaders;
mod members;
