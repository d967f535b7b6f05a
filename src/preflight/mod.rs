//! Pure: facts in, findings out. The checks predict the kubelet, under kubeadm's names where it has one.

pub mod amounts;
mod cluster;
mod control_plane;
pub mod drain;
mod kubelet;
pub mod pods;
pub mod profile;
pub mod server;
pub mod settings;
mod system;

use std::fmt::Display;
use std::net::IpAddr;
use std::path::PathBuf;

use k8s_openapi::api::core::v1::Node;

pub use control_plane::ControlPlaneFacts;
pub use kubelet::{unusable_resolver, unusable_unit};
pub use system::{outdated_runtime, unusable_runtime};

use crate::api::{Finding, Level};
use crate::cluster::Server;
use crate::cluster::proxy::ProxySettings;
use crate::error::{Error, Result};
use crate::host::Host;
use crate::host::cri::{Failure, Runtime};
use crate::host::probes::Probes;
use crate::model::effective::{Effective, Setting};
use crate::model::endpoint::Endpoint;
use crate::model::spec::NodeSpec;
use crate::model::version::Version;
use crate::model::{flag, join};

#[derive(Clone, Debug)]
pub struct Facts {
    pub host: Host,
    pub spec: NodeSpec,
    pub effective: Effective,
    /// The cluster's kubelet configuration is not known, and kubeadm's defaults stand in for it.
    pub base_is_assumed: bool,
    /// Neither the configuration nor an earlier join names the runtime's socket.
    pub socket_is_guessed: bool,
    /// A kubelet of this cluster is running, and holds its ports by right.
    pub kubelet_holds_ports: bool,
    pub probes: Probes,
    pub runtime: Result<Runtime, Failure>,
    /// The version that `kubeadm-config` names, which is ahead of the servers during an upgrade.
    pub target_version: Option<Version>,
    pub name_resolves: bool,
    pub endpoint: Option<Endpoint>,
    /// The address that discovery was given. cluster-info may lead on to a name.
    pub discovery_ip: Option<IpAddr>,
    pub proxy: ProxySettings,
    pub server: Option<Server>,
    /// The Node of this name, if the cluster has one.
    pub node: Option<Node>,
    /// A file in the CA's place that holds something else.
    pub foreign_ca: Option<PathBuf>,
    /// For a control plane that has yet to join.
    pub control_plane: Option<ControlPlaneFacts>,
}

impl Facts {
    /// The version that this host must suit. A control plane that joins during an upgrade is one
    /// minor ahead of the running servers.
    fn cluster_version(&self) -> Option<&Version> {
        let running = &self.server.as_ref()?.version;
        let is_ahead = |target: &Version| {
            target.minor() == running.minor() + 1
                && self
                    .host
                    .kubelet
                    .version()
                    .is_ok_and(|kubelet| kubelet.minor() == target.minor())
        };
        match &self.target_version {
            Some(target) if self.spec.control_plane && is_ahead(target) => Some(target),
            _ => Some(running),
        }
    }

    /// A conflict with a setting is certain only if the setting is.
    fn level_for(&self, setting: Setting) -> Level {
        let own = self.spec.overrides.contains_key(setting.field)
            || flag::last(&self.effective.flags, setting.flag).is_some();
        if self.base_is_assumed && !own {
            Level::Warning
        } else {
            Level::Error
        }
    }
}

pub fn run(facts: &Facts) -> Vec<Finding> {
    [
        system::CHECKS,
        kubelet::CHECKS,
        cluster::CHECKS,
        control_plane::CHECKS,
    ]
    .concat()
    .iter()
    .flat_map(|check| check(facts))
    .collect()
}

type Check = fn(&Facts) -> Vec<Finding>;

/// As in kubeadm, an ignored check still runs, and its errors become warnings.
pub fn ignore(findings: &mut [Finding], names: &[String]) {
    for finding in findings {
        if finding.level == Level::Error && is_ignored(&finding.name, names) {
            finding.level = Level::Warning;
        }
    }
}

pub fn is_ignored(check: &str, names: &[String]) -> bool {
    let is_named = |wanted: &str| {
        names
            .iter()
            .any(|name| name.trim().eq_ignore_ascii_case(wanted))
    };
    is_named("all") || is_named(check)
}

pub fn require_passed(findings: &[Finding]) -> Result<()> {
    let errors: Vec<&Finding> = findings.iter().filter(|finding| finding.blocks()).collect();
    if errors.is_empty() {
        return Ok(());
    }
    let ignorable = errors
        .iter()
        .filter(|finding| finding.level == Level::Error);
    let mut ignorable: Vec<&String> = ignorable.map(|finding| &finding.name).collect();
    ignorable.dedup();
    let ignorable = join(ignorable, ",");
    let hint = if ignorable.is_empty() {
        String::new()
    } else {
        format!("\nTo go on regardless: --ignore-preflight-errors={ignorable}")
    };
    Err(Error::check(format!(
        "the checks failed, and nothing was changed\n{}{hint}",
        join(errors, "\n")
    )))
}

/// kubeadm's name for a check on a file.
fn path_check(kind: &str, path: impl Display) -> String {
    format!("{kind}-{}", path.to_string().replace('/', "-"))
}

#[cfg(test)]
mod tests;
