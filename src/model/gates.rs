//! The feature gates that nodereg acts on. Moving a milestone is a one-line change to `TABLE`.

use std::collections::BTreeMap;

use super::flag::{self, Flag, parse_bool};
use super::version::{Release, Version};
use crate::error::{Error, Result};
use Stage::{Alpha, Beta, Deprecated, Stable};

pub const DISABLE_KUBE_PROXY_VERSION: &str = "DisableNodeKubeProxyVersion";
pub const CGROUP_DRIVER_FROM_CRI: &str = "KubeletCgroupDriverFromCRI";
pub const NODE_SWAP: &str = "NodeSwap";
pub const MATCH_LABEL_KEYS: &str = "MatchLabelKeysInPodTopologySpread";
pub const SELECTOR_MERGE: &str = "MatchLabelKeysInPodTopologySpreadSelectorMerge";
pub const TOLERATION_COMPARISON: &str = "TaintTolerationComparisonOperators";

/// From this minor, a component exits when a gate is on and one that it needs is off.
const DEPENDENCIES_ENFORCED_FROM: u64 = 35;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    Alpha,
    Beta,
    Stable,
    Deprecated,
}

struct Row {
    gate: &'static str,
    since: Release,
    stage: Stage,
    default: bool,
    locked: bool,
    needs: &'static [&'static str],
}

/// A gate's rows are in release order, and each holds until the next.
#[rustfmt::skip]
const TABLE: &[Row] = &[
    Row { gate: DISABLE_KUBE_PROXY_VERSION, since: (29, 0), stage: Alpha,      default: false, locked: false, needs: &[] },
    Row { gate: DISABLE_KUBE_PROXY_VERSION, since: (31, 0), stage: Beta,       default: true,  locked: false, needs: &[] },
    Row { gate: DISABLE_KUBE_PROXY_VERSION, since: (31, 1), stage: Deprecated, default: false, locked: false, needs: &[] },
    Row { gate: DISABLE_KUBE_PROXY_VERSION, since: (33, 0), stage: Deprecated, default: true,  locked: false, needs: &[] },
    Row { gate: DISABLE_KUBE_PROXY_VERSION, since: (36, 0), stage: Deprecated, default: true,  locked: true,  needs: &[] },
    Row { gate: CGROUP_DRIVER_FROM_CRI,     since: (28, 0), stage: Alpha,      default: false, locked: false, needs: &[] },
    Row { gate: CGROUP_DRIVER_FROM_CRI,     since: (31, 0), stage: Beta,       default: true,  locked: false, needs: &[] },
    Row { gate: CGROUP_DRIVER_FROM_CRI,     since: (34, 0), stage: Stable,     default: true,  locked: true,  needs: &[] },
    Row { gate: NODE_SWAP,                  since: (22, 0), stage: Alpha,      default: false, locked: false, needs: &[] },
    Row { gate: NODE_SWAP,                  since: (28, 0), stage: Beta,       default: false, locked: false, needs: &[] },
    Row { gate: NODE_SWAP,                  since: (30, 0), stage: Beta,       default: true,  locked: false, needs: &[] },
    Row { gate: NODE_SWAP,                  since: (34, 0), stage: Stable,     default: true,  locked: true,  needs: &[] },
    Row { gate: MATCH_LABEL_KEYS,           since: (25, 0), stage: Alpha,      default: false, locked: false, needs: &[] },
    Row { gate: MATCH_LABEL_KEYS,           since: (27, 0), stage: Beta,       default: true,  locked: false, needs: &[] },
    Row { gate: SELECTOR_MERGE,             since: (34, 0), stage: Beta,       default: true,  locked: false, needs: &[MATCH_LABEL_KEYS] },
    Row { gate: TOLERATION_COMPARISON,      since: (35, 0), stage: Alpha,      default: false, locked: false, needs: &[] },
];

fn row(gate: &str, version: &Version) -> Option<&'static Row> {
    TABLE
        .iter()
        .rfind(|row| row.gate == gate && row.since <= version.release())
}

/// Explicit gate settings. Gates outside the table are carried and never judged.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Gates(pub BTreeMap<String, bool>);

impl Gates {
    /// Reads the value of `--feature-gates`.
    pub fn parse(text: &str) -> Result<Self> {
        let setting = |item: &str| {
            item.split_once('=')
                .filter(|(gate, _)| !gate.trim().is_empty())
                .and_then(|(gate, value)| Some((gate.trim().to_owned(), parse_bool(value.trim())?)))
                .ok_or_else(|| {
                    Error::config(format!("{item:?} is not a feature gate setting"))
                        .fix("write Name=true or Name=false")
                })
        };
        super::split_list(text)
            .map(setting)
            .collect::<Result<_>>()
            .map(Self)
    }

    /// Reads the `featureGates` of a KubeletConfiguration.
    pub fn of_config(config: &serde_json::Value) -> Self {
        let settings = config
            .get("featureGates")
            .and_then(|gates| gates.as_object())
            .into_iter()
            .flatten();
        Self(
            settings
                .filter_map(|(gate, value)| Some((gate.clone(), value.as_bool()?)))
                .collect(),
        )
    }

    /// Adds up every `--feature-gates`. The kubelet itself reports one that does not parse.
    pub fn of_flags(flags: &[Flag]) -> Self {
        flag::values(flags, flag::FEATURE_GATES)
            .flat_map(Self::parse)
            .fold(Self::default(), Self::overridden_by)
    }

    pub fn to_flag(&self) -> Option<Flag> {
        if self.0.is_empty() {
            return None;
        }
        Some(Flag::new(flag::FEATURE_GATES, self.to_string()))
    }

    /// Merges key by key, as the kubelet does.
    pub fn overridden_by(mut self, later: Self) -> Self {
        self.0.extend(later.0);
        self
    }

    pub fn enabled(&self, gate: &str, version: &Version) -> bool {
        let Some(row) = row(gate, version) else {
            return false;
        };
        let umbrella = match row.stage {
            Alpha => self.0.get("AllAlpha"),
            Beta => self.0.get("AllBeta"),
            Stable | Deprecated => None,
        };
        match self.0.get(gate).or(umbrella) {
            Some(value) if !row.locked => *value,
            _ => row.default,
        }
    }

    /// The settings on which this version exits, each with the reason. Removing them mends it.
    pub fn refused(&self, version: &Version) -> Vec<(&str, Error)> {
        let reason = |gate: &str, value: bool| match row(gate, version) {
            None if TABLE.iter().any(|row| row.gate == gate) => {
                Some(format!("is unknown to {version}"))
            }
            Some(row) if row.locked && row.default != value => {
                Some(format!("is locked to {} in {version}", row.default))
            }
            Some(_) if !value && version.minor() >= DEPENDENCIES_ENFORCED_FROM => TABLE
                .iter()
                .find(|other| other.needs.contains(&gate) && self.enabled(other.gate, version))
                .map(|other| format!("cannot be off in {version} while {} is on", other.gate)),
            _ => None,
        };
        let refusal = |(gate, value): (&'_ String, &bool)| {
            let error = Error::config(format!("feature gate {gate} {}", reason(gate, *value)?));
            Some(error.fix(format!("remove {gate}={value}")))
        };
        self.0
            .iter()
            .filter_map(|setting| Some((setting.0.as_str(), refusal(setting)?)))
            .collect()
    }

    pub fn check(&self, version: &Version) -> Result<()> {
        self.refused(version)
            .into_iter()
            .next()
            .map_or(Ok(()), |(_, error)| Err(error))
    }
}

impl std::fmt::Display for Gates {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&super::join(
            self.0.iter().map(|(gate, value)| format!("{gate}={value}")),
            ",",
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(gates: &str, version: &str) -> Result<()> {
        Gates::parse(gates)?.check(&version.parse().unwrap())
    }

    #[test]
    fn rows_are_in_release_order() {
        assert!(
            TABLE
                .windows(2)
                .all(|pair| pair[0].gate != pair[1].gate || pair[0].since < pair[1].since)
        );
    }

    #[test]
    fn dependencies_are_enforced_from_1_35() {
        let off = format!("{MATCH_LABEL_KEYS}=false");
        assert!(check(&off, "1.34.3").is_ok());
        assert!(
            check(&off, "1.35.0")
                .unwrap_err()
                .message
                .contains(SELECTOR_MERGE)
        );
        assert!(check(&format!("{off},{SELECTOR_MERGE}=false"), "1.35.0").is_ok());
    }

    #[test]
    fn values_are_go_booleans_and_other_gates_pass() {
        assert!(check("SomethingNew=1, Other=F,", "1.34.3").is_ok());
        assert!(check("SomethingNew=yes", "1.34.3").is_err());
        assert!(check("SomethingNew", "1.34.3").is_err());
    }

    #[test]
    fn a_named_gate_beats_its_umbrella() {
        let gates = Gates::parse("DisableNodeKubeProxyVersion=false,AllAlpha=true").unwrap();
        assert!(!gates.enabled(DISABLE_KUBE_PROXY_VERSION, &"1.29.4".parse().unwrap()));
    }
}
