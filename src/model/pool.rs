//! What a pool may ask of a member's kubelet.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::profile::Profile;
use super::taint::Taint;
use super::{sha256, shortened};
use crate::error::{Error, Result};

const REVISION_CHARS: usize = 12;

#[derive(Clone, Copy, Debug)]
pub enum FieldType {
    Boolean,
    Count,
    Duration,
    Text,
    TextMap,
}

/// None of these gives root or access, steers traffic, or needs a drain.
#[rustfmt::skip]
const FIELDS: &[(FieldType, &[&str])] = &[
    (FieldType::Boolean, &["mergeDefaultEvictionSettings", "serializeImagePulls", "serverTLSBootstrap"]),
    (FieldType::Count, &[
        "containerLogMaxFiles", "containerLogMaxWorkers", "eventBurst", "eventRecordQPS", "evictionMaxPodGracePeriod",
        "imageGCHighThresholdPercent", "imageGCLowThresholdPercent", "kubeAPIBurst", "kubeAPIQPS",
        "maxParallelImagePulls", "maxPods", "podPidsLimit", "podsPerCore", "registryBurst", "registryPullQPS"]),
    (FieldType::Duration, &[
        "containerLogMonitorInterval", "evictionPressureTransitionPeriod", "imageMaximumGCAge", "imageMinimumGCAge",
        "runtimeRequestTimeout", "shutdownGracePeriod", "shutdownGracePeriodCriticalPods"]),
    (FieldType::Text, &["containerLogMaxSize"]),
    (FieldType::TextMap, &[
        "evictionHard", "evictionMinimumReclaim", "evictionSoft", "evictionSoftGracePeriod", "kubeReserved",
        "systemReserved"]),
];

pub fn allowed_fields() -> impl Iterator<Item = (&'static str, FieldType)> {
    FIELDS
        .iter()
        .flat_map(|(kind, names)| names.iter().map(|name| (*name, *kind)))
}

/// A digest that fits into a label's value.
pub fn revision_of(mut value: Value) -> String {
    value.sort_all_objects();
    shortened(&sha256(value.to_string().as_bytes()), REVISION_CHARS)
}

/// What a rollout brings to a member. It is stored in the state file.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PoolSettings {
    #[serde(skip_serializing_if = "Map::is_empty")]
    pub kubelet: Map<String, Value>,
    /// That of the cluster's `NodeConfig`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub latency_profile: Option<Profile>,
}

impl PoolSettings {
    /// Equal settings have equal revisions, so a revert needs nothing of a node that never moved.
    pub fn revision(&self) -> String {
        revision_of(json!(self))
    }

    pub fn check(&self) -> Result<()> {
        let is_forbidden = |field: &&String| allowed_fields().all(|(name, _)| name != *field);
        match self.kubelet.keys().find(is_forbidden) {
            None => Ok(()),
            Some(field) => Err(Error::config(format!(
                "a pool may not set the kubelet's {field:?}"
            ))
            .fix("remove it from the NodePool, and set it in /etc/nodereg")),
        }
    }
}

/// All that a node has from its pool. It is stored in the state file.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct FromPool {
    /// The pool that keeps this node. Its settings outlast a pool that is deleted, and this does not.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    pub settings: PoolSettings,
    /// What a member by token registers with. Once the Node exists, they are the controller's.
    pub taints: Vec<Taint>,
}

impl FromPool {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settings(kubelet: Value) -> PoolSettings {
        serde_json::from_value(json!({"kubelet": kubelet})).unwrap()
    }

    #[test]
    fn fields_that_give_access_or_need_a_drain_are_refused() {
        for field in [
            "staticPodPath",
            "authorization",
            "featureGates",
            "cpuManagerPolicy",
            "MaxPods",
        ] {
            let error = settings(json!({"maxPods": 1, field: "x"}))
                .check()
                .unwrap_err();
            assert!(error.message.contains(field), "{error}");
        }
        assert_eq!(settings(json!({"maxPods": 1})).check(), Ok(()));
    }

    /// Controllers and nodes of different releases must agree on it.
    #[test]
    fn a_revision_is_the_digest_of_sorted_json() {
        assert_eq!(PoolSettings::default().revision(), "44136fa355b3");
        assert_eq!(
            settings(json!({"podsPerCore": 2, "maxPods": 1})).revision(),
            sha256(br#"{"kubelet":{"maxPods":1,"podsPerCore":2}}"#)[..12]
        );
    }
}
