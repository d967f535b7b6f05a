//! nodereg against real kubelets, API servers and systemd, in kind. Run them with `make kind`;
//! docs/development.md says how to write one.

mod apply;
mod certificate;
mod checks;
mod daemon;
mod discovery;
mod guard;
mod join;
mod kubelet_settings;
mod node_ip;
mod packages;
mod proxy;
mod support;
mod unattended;
mod versions;
