//! This machine: facts about it as plain data, and the few things that nodereg does to it.

pub mod capacity;
pub mod command;
pub mod cri;
pub mod kubeadm;
pub mod kubelet;
pub mod lock;
pub mod machine;
pub mod network;
pub mod probes;
pub mod state;
pub mod systemd;
pub mod upgrade;

use crate::disk;
use crate::error::{Error, Result};
use crate::model::endpoint::CriSocket;
use crate::model::paths;
use crate::model::version::Version;
use kubelet::Kubelet;
use machine::Machine;
use network::Address;

#[derive(Clone, Debug)]
pub struct Host {
    pub machine: Machine,
    pub addresses: Vec<Address>,
    pub kubelet: Kubelet,
    /// Those of the well-known runtime sockets on which something listens.
    pub live_sockets: Vec<CriSocket>,
    pub runs_resolved: bool,
}

impl Host {
    /// Asks the installed kubelet for its version, unless one is given.
    pub async fn observe(kubelet_version: Option<Version>) -> Self {
        Self {
            kubelet: Kubelet::observe(kubelet_version).await,
            machine: Machine::observe(),
            addresses: network::addresses(),
            live_sockets: cri::live_sockets(),
            runs_resolved: disk::exists(paths::RESOLVED_CONF),
        }
    }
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
            kubelet: Kubelet {
                binary: "/usr/bin/kubelet".into(),
                version: kubelet_version.parse(),
                unit: Some(systemd::Unit {
                    enabled: true,
                    ..Default::default()
                }),
                flags_before: Vec::new(),
                flags_after: Vec::new(),
                environment: Default::default(),
            },
            live_sockets: vec![CriSocket::default()],
            runs_resolved: false,
        }
    }
}
