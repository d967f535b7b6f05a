//! What the kubelet's CPU and memory managers remember. It exits if they were written under another policy.

use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::disk;
use crate::model::effective::{CPU_MANAGER_POLICY, Effective, MEMORY_MANAGER_POLICY, Setting};

pub const FILES: [(&str, Setting); 2] = [
    ("cpu_manager_state", CPU_MANAGER_POLICY),
    ("memory_manager_state", MEMORY_MANAGER_POLICY),
];

#[derive(Clone, Debug)]
pub struct Checkpoint {
    pub path: PathBuf,
    setting: Setting,
    policy: String,
}

impl Checkpoint {
    pub fn read_all(kubelet_root: &Path) -> Vec<Self> {
        let read = |(name, setting): (&str, Setting)| {
            let path = kubelet_root.join(name);
            let content: Value = serde_json::from_str(&disk::read(&path).ok()??).ok()?;
            Some(Self {
                policy: content["policyName"].as_str()?.to_lowercase(),
                path,
                setting,
            })
        };
        FILES.into_iter().filter_map(read).collect()
    }

    pub fn suits(&self, settings: &Effective) -> bool {
        self.policy == settings.manager_policy(self.setting)
    }
}
