//! This machine: facts about it as plain data, and the few things that nodereg does to it.

pub mod capacity;
pub mod command;
mod context;
pub mod cri;
pub mod devices;
pub mod kubeadm;
pub mod kubelet;
mod kubelet_binary;
pub mod kubelet_log;
pub mod kubelet_server;
pub mod lock;
pub mod machine;
pub mod network;
pub mod probes;
mod runtime_exit;
pub mod system;
pub mod systemd;
mod unit_files;
pub mod upgrade;
pub mod usage;
pub mod verdict;
pub mod volumes;

use crate::error::{Error, Result};
use crate::model::endpoint::CriSocket;
use crate::model::version::KnownBinary;
pub use context::Context;
use kubelet::Kubelet;
use machine::Machine;
use network::Address;

#[derive(Clone, Debug)]
pub struct Host {
    pub machine: Machine,
    pub addresses: Vec<Address>,
    pub kubelet: Kubelet,
    /// `None` for a compiled wrapper, which may come to start another kubelet without changing itself.
    pub kubelet_binary: Option<KnownBinary>,
    /// Those of the well-known runtime sockets on which something listens.
    pub live_sockets: Vec<CriSocket>,
    pub runs_resolved: bool,
}

pub fn is_root() -> bool {
    nix::unistd::geteuid().is_root()
}

pub fn require_root() -> Result<()> {
    if is_root() {
        return Ok(());
    }
    Err(Error::check("[ERROR IsPrivilegedUser]: this command needs root").fix("run it with sudo"))
}

#[cfg(any(test, fuzzing))]
impl Host {
    pub fn sample(kubelet_version: &str) -> Self {
        let unit = systemd::Unit {
            enabled: true,
            service: systemd::Service {
                command: vec!["/usr/bin/kubelet".into()],
                ..Default::default()
            },
            ..Default::default()
        };
        let nowhere = crate::disk::Root("/nonexistent".into());
        Self {
            machine: Machine {
                hostname: "host".into(),
                identity: crate::model::spec::Identity {
                    machine_id: "id".into(),
                    system_uuid: "uuid".into(),
                },
                kernel: "6.1.0".into(),
                ..Machine::default()
            },
            addresses: vec![Address {
                interface: "eth0".into(),
                net: ipnet::IpNet::new_assert([192, 0, 2, 5].into(), 24),
                short_lived: false,
            }],
            kubelet: Kubelet::new(&nowhere, kubelet_version.parse(), Ok(Some(unit))),
            kubelet_binary: None,
            live_sockets: vec![CriSocket::default()],
            runs_resolved: false,
        }
    }
}
