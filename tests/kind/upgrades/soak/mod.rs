//! The slow tests of upgrades, for `make soak`.

mod mishaps;
mod rolling;
