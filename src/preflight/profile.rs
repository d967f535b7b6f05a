//! Whether a control plane's static pods agree with the cluster's latency profile.

use serde_json::Value;

use super::{Finding, Level};
use crate::model::profile::{GRACE_FLAG, Profile, TOLERATION_FLAGS};
use crate::model::version::Version;
use crate::model::{duration, flag};

const DEFAULT_TOLERATION: &str = "300";
/// The controller manager's own default, by the first minor that has it.
const DEFAULT_GRACE: [(u64, &str); 2] = [(0, "40s"), (32, "50s")];

/// `manifest` gives a component's static pod.
pub fn disagreements(
    profile: Profile,
    version: &Version,
    manifest: impl Fn(&str) -> Option<Value>,
) -> Vec<Finding> {
    let values = profile.values();
    let (_, default_grace) = DEFAULT_GRACE
        .into_iter()
        .rfind(|(since, _)| *since <= version.minor())
        .unwrap_or_default();
    let grace = (
        "kube-controller-manager",
        GRACE_FLAG,
        default_grace,
        values.node_monitor_grace_period.to_owned(),
    );
    let tolerations = TOLERATION_FLAGS.map(|name| {
        (
            "kube-apiserver",
            name,
            DEFAULT_TOLERATION,
            values.toleration_seconds.to_string(),
        )
    });
    let judge = |(component, name, default, wanted): (&str, &str, &str, String)| {
        let flags = flag::of_pod(&manifest(component)?);
        let actual = flag::last(&flags, name).unwrap_or(default);
        let agrees = actual == wanted
            || duration(actual).is_some_and(|actual| Some(actual) == duration(&wanted));
        if agrees {
            return None;
        }
        let problem = format!(
            "{component} runs with --{name}={actual}, and the profile {profile} wants {wanted}"
        );
        Some(Finding::new(
            Level::Warning,
            "LatencyProfile",
            problem,
            format!("see `nodereg profile {profile}`"),
        ))
    };
    [grace]
        .into_iter()
        .chain(tolerations)
        .filter_map(judge)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn compares_values_and_counts_defaults() {
        let command = [
            "program",
            "--node-monitor-grace-period=120s",
            "--default-not-ready-toleration-seconds=60",
        ];
        let pod =
            |_: &str| Some(serde_json::json!({"spec": {"containers": [{"command": command}]}}));
        let findings = disagreements(
            Profile::MediumUpdateAverageReaction,
            &"1.34.3".parse().unwrap(),
            pod,
        );
        assert!(
            findings.len() == 1
                && findings[0]
                    .message
                    .contains("unreachable-toleration-seconds=300"),
            "{findings:?}"
        );
    }
}
