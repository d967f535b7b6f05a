//! The slow tests of pools, for `make soak`.

mod evidence;
mod leaders;
mod members;
mod reboots;
mod tokens;
