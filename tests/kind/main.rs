//! nodereg against real kubelets, API servers and systemd, in kind. Run them with `make kind`;
//! docs/development.md says how to write one.

mod adopt;
mod apply;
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
mod node_ip;
mod packages;
mod profiles;
mod proxy;
mod registration;
mod soak;
mod support;
mod unattended;
mod versions;
