//! A node's identity, the two inputs from which its kubelet files follow, and the files themselves.
//!
//! All of these are stored in the state file: a change here is a change of its format.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::endpoint::CriSocket;
use super::envfile;
use super::flag::Flag;
use super::kubeadm::Conventions;
use super::label::Labels;
use super::name::NodeName;
use super::paths;
use super::pool::FromPool;
use super::profile::Profile;
use super::reservation::Reservation;
use super::taint::Taint;

/// What tells one machine from another.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    #[serde(rename = "machineID")]
    pub machine_id: String,
    #[serde(rename = "systemUUID")]
    pub system_uuid: String,
}

/// What the cluster gives every node. It changes only at a join, a `kubeadm upgrade` or `apply --from-cluster`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Base {
    pub config: Value,
    pub conventions: Conventions,
}

/// What is particular to this node, with every choice about the host already made.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeSpec {
    pub name: NodeName,
    pub control_plane: bool,
    pub cri_socket: CriSocket,
    pub taints: Vec<Taint>,
    pub labels: Labels,
    pub annotations: Labels,
    /// Kubelet flags other than the name, socket, taints and labels above.
    pub args: Vec<Flag>,
    /// The resolver file to use where the cluster names none.
    pub resolv_conf: Option<String>,
    pub latency_profile: Option<Profile>,
    pub patches: Vec<Patch>,
    /// `AgentConfiguration.kubelet`, merged over the patched base.
    pub overrides: Map<String, Value>,
    #[serde(default, skip_serializing_if = "FromPool::is_empty")]
    pub pool: FromPool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reservation: Option<Reservation>,
    /// Whether signals that the `evictionHard` of `overrides` or the pool leaves out keep their defaults.
    /// A stored spec without this renders to the files that it was applied as.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub keeps_default_thresholds: bool,
}

impl NodeSpec {
    /// A control plane's kubelet is left alone.
    pub fn with_profile(self, profile: Option<Profile>) -> Self {
        Self {
            latency_profile: if self.control_plane { None } else { profile },
            ..self
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Patch {
    pub file: String,
    #[serde(rename = "type")]
    pub kind: PatchKind,
    pub body: Value,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PatchKind {
    Strategic,
    Merge,
    Json,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KubeletFile {
    Instance,
    Env,
    Config,
}

impl KubeletFile {
    /// In writing order. A waiting kubelet starts once config.yaml exists, and must find its taints by then.
    pub const ALL: [Self; 3] = [Self::Instance, Self::Env, Self::Config];

    pub fn path(self) -> &'static str {
        match self {
            Self::Instance => paths::INSTANCE_CONFIG,
            Self::Env => paths::ENV_FILE,
            Self::Config => paths::KUBELET_CONFIG,
        }
    }

    /// Where the last version that nodereg did not write is kept.
    pub fn backup_path(self) -> String {
        self.path().replace(paths::KUBELET_DIR, paths::BACKUP_DIR)
    }
}

/// The text of each kubelet file; `None` where it does not exist.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Files {
    pub instance: Option<String>,
    pub env: Option<String>,
    pub config: Option<String>,
}

impl Files {
    pub fn get(&self, file: KubeletFile) -> Option<&str> {
        match file {
            KubeletFile::Instance => self.instance.as_deref(),
            KubeletFile::Env => self.env.as_deref(),
            KubeletFile::Config => self.config.as_deref(),
        }
    }

    /// The flags of the env file.
    pub fn flags(&self) -> Vec<Flag> {
        envfile::parse(self.env.as_deref().unwrap_or_default())
    }

    /// Changes no other line of the env file.
    pub fn with_flags(self, flags: &[Flag]) -> Self {
        let own = Self {
            env: Some(envfile::format(flags)),
            ..self.clone()
        };
        own.with_other_lines_of(&self)
    }

    /// Only the flags in the env file are nodereg's, so the rest is as `present` has it.
    pub fn with_other_lines_of(mut self, present: &Self) -> Self {
        if let Some(present) = &present.env {
            let text = envfile::among_lines_of(present, self.env.as_deref().unwrap_or_default());
            self.env = Some(text).filter(|text| self.env.is_some() || !text.is_empty());
        }
        self
    }

    /// These files, with `fallback`'s in place of any that do not exist.
    pub fn or(&self, fallback: &Self) -> Self {
        let mut files = Self::default();
        for file in KubeletFile::ALL {
            files.set(file, self.get(file).or(fallback.get(file)));
        }
        files
    }

    pub fn set(&mut self, file: KubeletFile, text: Option<&str>) {
        *match file {
            KubeletFile::Instance => &mut self.instance,
            KubeletFile::Env => &mut self.env,
            KubeletFile::Config => &mut self.config,
        } = text.map(str::to_owned);
    }
}

impl NodeSpec {
    #[cfg(test)]
    pub fn sample() -> Self {
        Self::named("host".parse().unwrap())
    }

    /// A worker with no settings of its own.
    pub fn named(name: NodeName) -> Self {
        Self {
            name,
            control_plane: false,
            cri_socket: CriSocket::default(),
            taints: Vec::new(),
            labels: Labels::new(),
            annotations: Labels::new(),
            args: Vec::new(),
            resolv_conf: None,
            latency_profile: None,
            patches: Vec::new(),
            overrides: Map::new(),
            pool: FromPool::default(),
            reservation: None,
            keeps_default_thresholds: true,
        }
    }
}
