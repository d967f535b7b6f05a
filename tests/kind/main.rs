//! nodereg against real kubelets, API servers and systemd, in kind. Run them with `make kind`;
//! docs/development.md says how to write one.

mod certificate;
mod checks;
mod discovery;
mod join;
mod kubelet_settings;
mod node_ip;
mod proxy;
mod support;
mod versions;
