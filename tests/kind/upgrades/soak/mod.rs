//! The slow tests of upgrades, for `make soak`.

mod mishaps;
mod pool;
mod rolling;
