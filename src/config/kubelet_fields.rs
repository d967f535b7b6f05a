//! Reads `AgentConfiguration.kubelet`. The kubelet ignores a misspelt field and exits on a mistyped one,
//! so the known fields are checked here. Others pass through untouched.

use serde_json::{Map, Value};

use super::field::{self, Field, invalid};
use crate::error::Result;
use crate::yaml::Node;

#[derive(Clone, Copy)]
enum Type {
    Text,
    Duration,
    Boolean,
    Number,
    TextList,
    TextMap,
    BooleanMap,
    /// Left to the kubelet.
    Unchecked,
}

#[rustfmt::skip]
const FIELDS: &[(Type, &[&str])] = &[
    (Type::Text, &[
        "address", "cgroupDriver", "cgroupRoot", "clusterDomain", "configMapAndSecretChangeDetectionStrategy",
        "containerLogMaxSize", "contentType", "cpuManagerPolicy", "hairpinMode", "healthzBindAddress",
        "imagePullCredentialsVerificationPolicy", "imageServiceEndpoint", "kubeReservedCgroup", "kubeletCgroups",
        "memoryManagerPolicy", "podCIDR", "podLogsDir", "providerID", "reservedSystemCPUs", "resolvConf",
        "showHiddenMetricsForVersion", "staticPodPath", "staticPodURL", "systemCgroups", "systemReservedCgroup",
        "tlsCertFile", "tlsMinVersion", "tlsPrivateKeyFile", "topologyManagerPolicy", "topologyManagerScope",
        "volumePluginDir"]),
    (Type::Duration, &[
        "containerLogMonitorInterval", "cpuCFSQuotaPeriod", "cpuManagerReconcilePeriod",
        "evictionPressureTransitionPeriod", "fileCheckFrequency", "httpCheckFrequency", "imageMaximumGCAge",
        "imageMinimumGCAge", "nodeStatusReportFrequency", "nodeStatusUpdateFrequency", "runtimeRequestTimeout",
        "shutdownGracePeriod", "shutdownGracePeriodCriticalPods", "streamingConnectionIdleTimeout",
        "syncFrequency", "volumeStatsAggPeriod"]),
    (Type::Boolean, &[
        "cgroupsPerQOS", "cpuCFSQuota", "enableContentionProfiling", "enableControllerAttachDetach",
        "enableDebugFlagsHandler", "enableDebuggingHandlers", "enableProfilingHandler", "enableServer",
        "enableSystemLogHandler", "enableSystemLogQuery", "failCgroupV1", "failSwapOn", "kernelMemcgNotification",
        "localStorageCapacityIsolation", "makeIPTablesUtilChains", "mergeDefaultEvictionSettings",
        "protectKernelDefaults", "registerNode", "rotateCertificates", "runOnce", "seccompDefault",
        "serializeImagePulls", "serverTLSBootstrap", "singleProcessOOMKill"]),
    (Type::Number, &[
        "containerLogMaxFiles", "containerLogMaxWorkers", "eventBurst", "eventRecordQPS",
        "evictionMaxPodGracePeriod", "healthzPort", "imageGCHighThresholdPercent", "imageGCLowThresholdPercent",
        "iptablesDropBit", "iptablesMasqueradeBit", "kubeAPIBurst", "kubeAPIQPS", "maxOpenFiles",
        "maxParallelImagePulls", "maxPods", "nodeLeaseDurationSeconds",
        "nodeStatusMaxImages", "oomScoreAdj", "podPidsLimit", "podsPerCore", "port", "readOnlyPort",
        "registryBurst", "registryPullQPS"]),
    (Type::TextList, &[
        "allowedUnsafeSysctls", "clusterDNS", "enforceNodeAllocatable", "preloadedImagesVerificationAllowlist",
        "tlsCipherSuites"]),
    (Type::TextMap, &[
        "cpuManagerPolicyOptions", "evictionHard", "evictionMinimumReclaim", "evictionSoft",
        "evictionSoftGracePeriod", "kubeReserved", "qosReserved", "systemReserved", "topologyManagerPolicyOptions"]),
    (Type::BooleanMap, &["featureGates"]),
    (Type::Unchecked, &[
        "authentication", "authorization", "crashLoopBackOff", "logging", "memorySwap", "registerWithTaints",
        "memoryThrottlingFactor",
        "reservedMemory", "shutdownGracePeriodByPodPriority", "staticPodURLHeader", "tracing", "userNamespaces"]),
];

fn known_fields() -> impl Iterator<Item = (&'static str, Type)> {
    FIELDS
        .iter()
        .flat_map(|(kind, names)| names.iter().map(|name| (*name, *kind)))
}

fn lookup(key: &str) -> Option<(&'static str, Type)> {
    known_fields().find(|(name, _)| name.eq_ignore_ascii_case(key))
}

pub fn is_known(key: &str) -> bool {
    lookup(key).is_some()
}

pub fn warning_for_unknown(name: &str) -> String {
    let warning =
        format!("{name} is not a kubelet field that nodereg knows, so it is passed on unchecked");
    match field::closest(known_fields().map(|(known, _)| known), name) {
        Some(known) => format!("{warning}; did you mean {known}?"),
        None => warning,
    }
}

pub(super) fn read(field: &Field<'_>) -> Result<Map<String, Value>> {
    let mut settings = Map::new();
    for (key, value) in field.entries()? {
        match (key, lookup(key)) {
            // A pasted KubeletConfiguration brings these along.
            ("apiVersion" | "kind", _) => {}
            ("containerRuntimeEndpoint", _) => {
                return Err(value.error(
                    "cannot be set here",
                    "move it to nodeRegistration.criSocket",
                ));
            }
            (_, Some((name, kind))) => {
                if name != key {
                    value.warn(format!("read as {name}"));
                }
                settings.insert(name.to_owned(), typed(&value, kind)?);
            }
            (_, None) => {
                value.warn(warning_for_unknown(key));
                settings.insert(key.to_owned(), value.node.to_json());
            }
        }
    }
    Ok(settings)
}

fn typed(field: &Field<'_>, kind: Type) -> Result<Value> {
    let map_of = |kind: Type| -> Result<Value> {
        field
            .entries()?
            .iter()
            .map(|(key, value)| Ok((*key, typed(value, kind)?)))
            .collect()
    };
    let number = |text: &str| {
        Some(Node::Plain(text.to_owned()).to_json())
            .filter(Value::is_i64)
            .ok_or_else(|| invalid(text, "a whole number"))
    };
    Ok(match kind {
        _ if *field.node == Node::Null => Value::Null,
        Type::Text => field.text()?.into(),
        Type::Duration => field
            .duration()?
            .and(field.node.text())
            .map(str::trim)
            .into(),
        Type::Boolean => field.boolean()?.into(),
        Type::Number => field.with(number)?.into(),
        Type::TextList => field
            .items()
            .iter()
            .map(Field::text)
            .collect::<Result<Value>>()?,
        Type::TextMap => map_of(Type::Text)?,
        Type::BooleanMap => map_of(Type::Boolean)?,
        Type::Unchecked => field.node.to_json(),
    })
}
