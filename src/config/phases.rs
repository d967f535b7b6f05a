//! The phases of `kubeadm join` that `--skip-phases` and `skipPhases` may name.

use super::field;
use crate::error::{Error, Result};

const KUBELET_START: &str = "kubelet-start";

const SKIPPABLE: [&str; 16] = [
    "preflight",
    "control-plane-prepare",
    "control-plane-prepare/all",
    "control-plane-prepare/download-certs",
    "control-plane-prepare/certs",
    "control-plane-prepare/kubeconfig",
    "control-plane-prepare/control-plane",
    "check-etcd",
    "etcd-join",
    "kubelet-wait-bootstrap",
    "control-plane-join",
    "control-plane-join/all",
    "control-plane-join/etcd",
    "control-plane-join/update-status",
    "control-plane-join/mark-control-plane",
    "wait-control-plane",
];

/// Each name is in kubeadm's spelling.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SkippedPhases(pub Vec<String>);

impl SkippedPhases {
    /// Empty names are left out, because Kubespray passes `--skip-phases=`.
    pub fn parse(names: &[impl AsRef<str>]) -> Result<Self> {
        let mut phases = Vec::new();
        for name in names {
            let phase = name.as_ref().trim().to_ascii_lowercase();
            if phase.is_empty() || phases.contains(&phase) {
                continue;
            }
            if !SKIPPABLE.contains(&phase.as_str()) {
                return Err(refusal(&phase));
            }
            phases.push(phase);
        }
        Ok(Self(phases))
    }

    /// A skipped phase takes its sub-phases with it.
    pub fn covers(&self, phase: &str) -> bool {
        let parent = phase.split_once('/').map_or(phase, |(parent, _)| parent);
        self.0.iter().any(|name| name == phase || name == parent)
    }
}

fn refusal(phase: &str) -> Error {
    if phase == KUBELET_START {
        return Error::config(format!(
            "phase {phase:?} cannot be skipped: a node joins by starting its kubelet"
        ))
        .fix("remove it: a join does only what is missing, so finished steps need no skipping");
    }
    let fix = match field::closest(SKIPPABLE, phase) {
        Some(known) => format!("did you mean {known}?"),
        None => "remove it; `kubeadm join --help` lists the phases".to_owned(),
    };
    Error::config(format!("{phase:?} is not a phase of kubeadm join")).fix(fix)
}
