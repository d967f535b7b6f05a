//! What a change of each kubelet setting may do to the pods that run.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::effective::{CPU_MANAGER_POLICY, Effective, RESERVED_CPUS};
use super::quantity::ONE;
use super::{fields, flag, limits, paths};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// It touches no running pod.
    Live,
    /// `PodLoss` can tell from the pods and the host.
    Predicted,
    NeedsDrain,
    /// The node is known by it, so that only a reset changes it.
    Fixed,
}

const GATES: &str = "featureGates";

/// A flag that has a field is listed as that field. Whatever is not listed needs a drain, so the
/// rows of that class only show that someone has looked. A setting may be live or predicted only
/// if `tests/cases/classes/live.yaml` changes it under running pods.
#[rustfmt::skip]
pub const TABLE: &[(Class, &[&str])] = &[
    (Class::Live, &[
        "address", "authentication", "authorization", "clusterDNS", "clusterDomain",
        "configMapAndSecretChangeDetectionStrategy", "containerLogMaxFiles", "containerLogMaxSize",
        "containerLogMaxWorkers", "containerLogMonitorInterval", "contentType", "cpuManagerReconcilePeriod",
        "crashLoopBackOff", "enableContentionProfiling", "enableDebugFlagsHandler", "enableDebuggingHandlers",
        "enableProfilingHandler", "enableServer", "enableSystemLogHandler", "enableSystemLogQuery", "eventBurst",
        "eventRecordQPS", "evictionMaxPodGracePeriod", "evictionMinimumReclaim", "evictionPressureTransitionPeriod",
        "evictionSoftGracePeriod", "failCgroupV1", "failSwapOn", "fileCheckFrequency", "hairpinMode",
        "healthzBindAddress", "healthzPort", "httpCheckFrequency", "imageGCHighThresholdPercent",
        "imageGCLowThresholdPercent", "imageMaximumGCAge", "imageMinimumGCAge", "iptablesDropBit",
        "iptablesMasqueradeBit", "kubeAPIBurst", "kubeAPIQPS", "logging", "makeIPTablesUtilChains", "maxOpenFiles",
        "maxParallelImagePulls", "nodeLeaseDurationSeconds", "nodeStatusMaxImages", "nodeStatusReportFrequency",
        "nodeStatusUpdateFrequency", "oomScoreAdj", "podPidsLimit", "port", "protectKernelDefaults", "providerID",
        "readOnlyPort", "registerNode", "registerWithTaints", "registryBurst", "registryPullQPS", "resolvConf",
        "rotateCertificates", "runtimeRequestTimeout", "serializeImagePulls", "serverTLSBootstrap",
        "shutdownGracePeriod", "shutdownGracePeriodByPodPriority", "shutdownGracePeriodCriticalPods",
        "streamingConnectionIdleTimeout", "syncFrequency", "tlsCertFile", "tlsCipherSuites", "tlsCurvePreferences",
        "tlsMinVersion", "tlsPrivateKeyFile", "tracing", "volumeStatsAggPeriod"]),
    // What the files of --config and --config-dir hold is judged field by field.
    (Class::Live, &[
        "--config", "--config-dir", "--housekeeping-interval", "--image-credential-provider-bin-dir",
        "--image-credential-provider-config", "--node-ip", "--node-labels", "--pod-infra-container-image",
        "--register-with-taints", "--vmodule"]),
    (Class::Live, &[
        "featureGates.ComponentFlagz", "featureGates.ComponentStatusz", "featureGates.ContainerCheckpoint",
        "featureGates.ContextualLogging", "featureGates.DisableNodeKubeProxyVersion", "featureGates.GracefulNodeShutdown",
        "featureGates.GracefulNodeShutdownBasedOnPodPriority", "featureGates.ImageMaximumGCAge",
        "featureGates.KubeletCrashLoopBackOffMax", "featureGates.KubeletFineGrainedAuthz", "featureGates.KubeletPSI",
        "featureGates.KubeletServiceAccountTokenForCredentialProviders", "featureGates.LoggingAlphaOptions",
        "featureGates.LoggingBetaOptions", "featureGates.MatchLabelKeysInPodTopologySpread",
        "featureGates.MatchLabelKeysInPodTopologySpreadSelectorMerge", "featureGates.NodeLogQuery",
        "featureGates.ReloadKubeletServerCertificateFile", "featureGates.RotateKubeletServerCertificate",
        "featureGates.WindowsGracefulNodeShutdown"]),
    (Class::Predicted, &[
        "allowedUnsafeSysctls", "evictionHard", "evictionSoft", "kubeReserved", "maxPods",
        "mergeDefaultEvictionSettings", "podsPerCore", "reservedSystemCPUs", "staticPodPath", "systemReserved"]),
    (Class::NeedsDrain, &[
        "cgroupDriver", "cgroupRoot", "cgroupsPerQOS", "clientCertificateKeyAlgorithm", "cpuCFSQuota",
        "cpuCFSQuotaPeriod", "cpuManagerPolicy", "cpuManagerPolicyOptions", "defaultPodSysctls",
        "enableControllerAttachDetach", "enforceNodeAllocatable", GATES, "imagePullCredentialsVerificationPolicy",
        "imageServiceEndpoint", "kernelMemcgNotification", "kubeReservedCgroup", "kubeletCgroups",
        "localStorageCapacityIsolation", "memoryManagerPolicy", "memoryReservationPolicy", "memorySwap",
        "memoryThrottlingFactor", "podCIDR", "podLogsDir", "preloadedImagesVerificationAllowlist", "qosReserved",
        "reservedMemory", "runOnce", "seccompDefault", "serverCertificateKeyAlgorithm", "showHiddenMetricsForVersion",
        "singleProcessOOMKill", "staticPodURL", "staticPodURLHeader", "systemCgroups", "systemPartition",
        "systemReservedCgroup", "topologyManagerPolicy", "topologyManagerPolicyOptions", "topologyManagerScope",
        "userNamespaces", "volumePluginDir"]),
    (Class::NeedsDrain, &[
        "--application-metrics-count-limit", "--boot-id-file", "--bootstrap-kubeconfig", "--cert-dir", "--cloud-config",
        "--cloud-provider", "--container-hints", "--containerd", "--containerd-namespace", "--enable-load-reader",
        "--event-storage-age-limit", "--event-storage-event-limit", "--exit-on-lock-contention",
        "--experimental-allocatable-ignore-eviction", "--experimental-mounter-path", "--global-housekeeping-interval",
        "--help", "--keep-terminated-pod-volumes", "--kubeconfig", "--lock-file", "--log-cadvisor-usage",
        "--machine-id-file", "--max-housekeeping-interval", "--maximum-dead-containers", "--maximum-dead-containers-per-container",
        "--minimum-container-ttl-duration", "--register-schedulable", "--root-dir", "--runtime-cgroups",
        "--storage-driver-buffer-duration", "--storage-driver-db", "--storage-driver-host", "--storage-driver-password",
        "--storage-driver-secure", "--storage-driver-table", "--storage-driver-user", "--version"]),
    (Class::Fixed, &["--container-runtime-endpoint", "--hostname-override", "containerRuntimeEndpoint"]),
];

/// Spelling one of these out changes nothing, and so needs no drain.
#[rustfmt::skip]
const DEFAULTS: &[(&str, &str)] = &[
    ("--cert-dir", paths::CERT_DIR), ("--root-dir", paths::KUBELET_DIR), ("cgroupsPerQOS", "true"),
    ("cpuCFSQuota", "true"), ("cpuManagerPolicy", "none"), ("enableControllerAttachDetach", "true"),
    ("enforceNodeAllocatable", "pods"), ("memoryManagerPolicy", "None"), ("podLogsDir", "/var/log/pods"),
    ("seccompDefault", "false"), ("topologyManagerPolicy", "none"), ("topologyManagerScope", "container"),
];

/// The kubelet exits on a checkpoint that it has written under other values of these.
const IN_CHECKPOINTS: [&str; 5] = [
    "cpuManagerPolicy",
    "cpuManagerPolicyOptions",
    "memoryManagerPolicy",
    "reservedMemory",
    STATIC_RESERVATION,
];
const STATIC_RESERVATION: &str = "the CPUs reserved under the static policy";

fn listed(name: &str) -> Option<Class> {
    let row = TABLE.iter().find(|(_, names)| names.contains(&name));
    row.map(|(class, _)| *class)
}

/// The settings that differ between `old` and `new`, and need a drain.
pub fn needing_a_drain(old: &Effective, new: &Effective) -> Vec<String> {
    let [old, new] = [old, new].map(values);
    let names: BTreeSet<&String> = old.keys().chain(new.keys()).collect();
    let needs_it = |name: &&String| {
        old.get(*name) != new.get(*name) && listed(name).is_none_or(|it| it == Class::NeedsDrain)
    };
    names.into_iter().filter(needs_it).cloned().collect()
}

pub fn spoils_checkpoints(old: &Effective, new: &Effective) -> bool {
    let changed = needing_a_drain(old, new);
    changed
        .iter()
        .any(|name| IN_CHECKPOINTS.contains(&name.as_str()))
}

/// The table's name for a flag.
pub fn name_of_flag(flag: &str) -> String {
    let field = fields::of_flag(flag).and_then(|path| path.into_iter().next());
    field.unwrap_or_else(|| format!("--{flag}"))
}

/// Each setting under the table's name for it, spelt so that a field and its flag agree.
fn values(settings: &Effective) -> BTreeMap<String, String> {
    let mut values: BTreeMap<String, String> = BTreeMap::new();
    for (path, value) in fields::chosen(&settings.config) {
        let Some((field, keys)) = path.split_first() else {
            continue;
        };
        let text = match keys {
            [] => text_of(&value),
            keys => format!("{}={},", keys.join("."), text_of(&value)),
        };
        values.entry(field.clone()).or_default().push_str(&text);
    }
    for flag in &settings.flags {
        let value = if fields::accumulates(&flag.name) {
            super::join(flag::values(&settings.flags, &flag.name), ",")
        } else {
            flag.value.clone()
        };
        values.insert(name_of_flag(&flag.name), value);
    }
    values.remove(GATES);
    for (gate, is_on) in settings.gates().0 {
        values.insert(format!("{GATES}.{gate}"), is_on.to_string());
    }
    if settings.text(CPU_MANAGER_POLICY) == "static" {
        let count = (limits::reserved(settings, "cpu") + ONE - 1) / ONE;
        let reserved = format!("{count} {}", settings.text(RESERVED_CPUS));
        values.insert(STATIC_RESERVATION.to_owned(), reserved);
    }
    values.retain(|name, value| !value.is_empty() && !DEFAULTS.contains(&(name, value)));
    values
}

fn text_of(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) => super::join(items.iter().map(text_of), ","),
        other => other.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::join;

    fn needed(old: (&str, Value), new: (&str, Value)) -> String {
        let settings = |(flags, config): (&str, Value)| {
            let words = Vec::from_iter(flags.split_whitespace().map(str::to_owned));
            Effective {
                flags: flag::parse_words(&words),
                config,
            }
        };
        join(needing_a_drain(&settings(old), &settings(new)), " ")
    }

    #[test]
    fn whatever_the_table_does_not_know_needs_a_drain() {
        let new = json!({"later": 1, "maxPods": 9, "featureGates": {"Later": false, "NodeLogQuery": true}});
        let found = needed(
            ("", json!({"cgroupRoot": "/a"})),
            ("--later=1 --v=2 --root-dir=/b", new),
        );
        assert_eq!(
            found,
            "--later --root-dir cgroupRoot featureGates.Later later"
        );
    }

    #[test]
    fn a_default_that_is_spelt_out_or_a_field_that_becomes_a_flag_is_no_change() {
        let old = json!({"cgroupRoot": "/a", "featureGates": {"A": true}, "qosReserved": {}});
        let new = json!({"cgroupRoot": "/b", "cpuManagerPolicy": "none", "enforceNodeAllocatable": ["pods"]});
        let flags = "--cgroup-root=/a --feature-gates=A=true --root-dir=/var/lib/kubelet";
        assert_eq!(needed(("", old), (flags, new)), "");
    }

    #[test]
    fn reserved_cpus_need_a_drain_only_under_the_static_policy() {
        let with = |policy: &str, cpu: &str| {
            (
                "",
                json!({"cpuManagerPolicy": policy, "kubeReserved": {"cpu": cpu}}),
            )
        };
        assert_eq!(needed(with("none", "1"), with("none", "2")), "");
        assert_eq!(needed(with("static", "500m"), with("static", "1")), "");
        assert_eq!(
            needed(with("static", "1"), with("static", "1100m")),
            STATIC_RESERVATION
        );
    }
}
