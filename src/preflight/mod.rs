//! Pure: facts in, findings out. The checks predict the kubelet, under kubeadm's names where it has one.

mod cluster;
mod control_plane;
mod kubelet;
pub mod profile;
mod system;

use std::fmt::{self, Display};
use std::path::PathBuf;

use k8s_openapi::api::core::v1::Node;
use serde::Serialize;

pub use control_plane::ControlPlaneFacts;
pub use kubelet::{refused_flags, unusable_resolver, unusable_unit};

use crate::cluster::Server;
use crate::cluster::proxy::ProxySettings;
use crate::error::{Error, Result};
use crate::host::Host;
use crate::host::cri::{Failure, Runtime};
use crate::host::probes::Probes;
use crate::model::effective::{Effective, Setting};
use crate::model::endpoint::Endpoint;
use crate::model::spec::NodeSpec;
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
    pub flag_errors: Vec<String>,
    pub name_resolves: bool,
    pub endpoint: Option<Endpoint>,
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Warning,
    Error,
    /// An error that cannot be ignored.
    #[serde(rename = "error")]
    Fatal,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Finding {
    pub name: String,
    pub level: Level,
    pub message: String,
    pub fix: String,
}

impl Finding {
    pub fn new(level: Level, name: impl Display, message: impl Display, fix: impl Display) -> Self {
        Self {
            name: name.to_string(),
            level,
            message: crate::model::secret::redact(&message.to_string()),
            fix: fix.to_string(),
        }
    }

    pub fn of(level: Level, name: &str, error: &Error) -> Self {
        Self::new(
            level,
            name,
            &error.message,
            error.fix.as_deref().unwrap_or_default(),
        )
    }

    pub fn blocks(&self) -> bool {
        self.level != Level::Warning
    }
}

impl Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "[{} {}]: {}",
            if self.blocks() { "ERROR" } else { "WARNING" },
            self.name,
            self.message
        )?;
        if self.fix.is_empty() {
            Ok(())
        } else {
            write!(f, "\n  fix: {}", self.fix)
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
    for finding in findings
        .iter_mut()
        .filter(|finding| finding.level == Level::Error)
    {
        if names.iter().any(|name| {
            ["all", &finding.name]
                .iter()
                .any(|it| name.trim().eq_ignore_ascii_case(it))
        }) {
            finding.level = Level::Warning;
        }
    }
}

pub fn require_passed(findings: &[Finding]) -> Result<()> {
    let errors: Vec<&Finding> = findings.iter().filter(|finding| finding.blocks()).collect();
    if errors.is_empty() {
        return Ok(());
    }
    let ignorable = join(
        errors
            .iter()
            .filter(|finding| finding.level == Level::Error)
            .map(|finding| &finding.name),
        ",",
    );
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
