//! nodereg against real kubelets, API servers and systemd, in kind. Run them with `make kind`;
//! docs/development.md says how to write one.

mod adopt;
mod apply;
mod callers;
mod certificate;
mod checks;
mod control_plane;
mod daemon;
mod discovery;
mod explain;
mod faults;
mod guard;
mod identity;
mod join;
mod kubelet_settings;
mod moves;
mod node_ip;
mod packages;
mod profiles;
mod proof;
mod proxy;
mod registration;
mod safety;
mod soak;
mod support;
mod unattended;
mod versions;
