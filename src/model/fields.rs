//! The fields of a kubelet's configuration, and the flags that override them.

use serde_json::Value;

use super::flag::{self, Flag};

/// The keys that lead to a value. A key may hold a dot, as `memory.available` does.
pub type FieldPath = Vec<String>;

/// Flags whose field is not their name in camel case.
#[rustfmt::skip]
const RENAMED: &[(&str, &str)] = &[
    ("anonymous-auth", "authentication/anonymous/enabled"),
    ("authentication-token-webhook", "authentication/webhook/enabled"),
    ("authentication-token-webhook-cache-ttl", "authentication/webhook/cacheTTL"),
    ("authorization-mode", "authorization/mode"),
    ("authorization-webhook-cache-authorized-ttl", "authorization/webhook/cacheAuthorizedTTL"),
    ("authorization-webhook-cache-unauthorized-ttl", "authorization/webhook/cacheUnauthorizedTTL"),
    ("client-ca-file", "authentication/x509/clientCAFile"),
    ("contention-profiling", "enableContentionProfiling"),
    ("event-qps", "eventRecordQPS"),
    ("image-gc-high-threshold", "imageGCHighThresholdPercent"),
    ("image-gc-low-threshold", "imageGCLowThresholdPercent"),
    ("kube-api-content-type", "contentType"),
    ("log-flush-frequency", "logging/flushFrequency"),
    ("log-json-info-buffer-size", "logging/options/json/infoBufferSize"),
    ("log-json-split-stream", "logging/options/json/splitStream"),
    ("log-text-info-buffer-size", "logging/options/text/infoBufferSize"),
    ("log-text-split-stream", "logging/options/text/splitStream"),
    ("logging-format", "logging/format"),
    ("manifest-url", "staticPodURL"),
    ("manifest-url-header", "staticPodURLHeader"),
    ("minimum-image-ttl-duration", "imageMinimumGCAge"),
    ("pod-manifest-path", "staticPodPath"),
    ("pod-max-pids", "podPidsLimit"),
    ("registry-qps", "registryPullQPS"),
    ("reserved-cpus", "reservedSystemCPUs"),
    ("rotate-server-certificates", "serverTLSBootstrap"),
    ("v", "logging/verbosity"),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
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
        "volumePluginDir", "memoryReservationPolicy", "clientCertificateKeyAlgorithm", "serverCertificateKeyAlgorithm"]),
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
        "memoryThrottlingFactor", "defaultPodSysctls", "systemPartition", "tlsCurvePreferences",
        "reservedMemory", "shutdownGracePeriodByPodPriority", "staticPodURLHeader", "tracing", "userNamespaces"]),
];

pub fn known() -> impl Iterator<Item = (&'static str, Type)> {
    FIELDS
        .iter()
        .flat_map(|(kind, names)| names.iter().map(|name| (*name, *kind)))
}

/// The field of this name, in any case.
pub fn lookup(key: &str) -> Option<(&'static str, Type)> {
    known().find(|(name, _)| name.eq_ignore_ascii_case(key))
}

/// The field that the flag of this name overrides. nodereg merges the two lists of taints itself.
pub fn of_flag(name: &str) -> Option<FieldPath> {
    let renamed = RENAMED
        .iter()
        .find(|(flag, _)| *flag == name)
        .map(|(_, path)| *path);
    let path = renamed.or_else(|| Some(lookup(&name.replace('-', ""))?.0));
    Some(
        path.filter(|_| name != flag::TAINTS)?
            .split('/')
            .map(str::to_owned)
            .collect(),
    )
}

/// What a flag sets, by field. Gates merge by name; any other flag replaces its whole field.
pub fn set_by(flag: &Flag) -> Vec<(FieldPath, Value)> {
    let Some(path) = of_flag(&flag.name) else {
        return Vec::new();
    };
    if flag.name != flag::FEATURE_GATES {
        return vec![(path, flag.value.as_str().into())];
    }
    let gates = super::split_list(&flag.value).filter_map(|gate| gate.split_once('='));
    gates
        .map(|(name, on)| {
            (
                [&path[..], &[name.trim().to_owned()]].concat(),
                flag::parse_bool(on.trim()).into(),
            )
        })
        .collect()
}

/// Whether a repeat of the flag of this name adds to the earlier one, and does not replace it.
pub fn accumulates(name: &str) -> bool {
    let kind = of_flag(name).and_then(|path| Some(lookup(path.last()?)?.1));
    matches!(
        kind,
        Some(Type::TextList | Type::TextMap | Type::BooleanMap | Type::Unchecked)
    ) || name == flag::NODE_LABELS
}

/// Each value that is no mapping, and each empty mapping, with the keys that lead to it.
pub fn leaves(value: &Value) -> Vec<(FieldPath, Value)> {
    let mut found = Vec::new();
    for (key, inner) in value.as_object().into_iter().flatten() {
        let below = leaves(inner);
        if below.is_empty() {
            found.push((vec![key.clone()], inner.clone()));
        }
        found.extend(
            below
                .into_iter()
                .map(|(path, leaf)| ([std::slice::from_ref(key), &path[..]].concat(), leaf)),
        );
    }
    found
}

pub fn get<'a>(value: &'a Value, path: &[String]) -> &'a Value {
    path.iter().fold(value, |value, key| &value[key])
}

/// Does nothing where something else than a mapping is in the way.
pub fn set(value: &mut Value, path: &[String], new: Value) {
    match (path.split_first(), value.as_object_mut()) {
        (None, _) => *value = new,
        (Some((key, rest)), Some(fields)) => set(
            fields
                .entry(key)
                .or_insert(Value::Object(Default::default())),
            rest,
            new,
        ),
        (Some(_), None) => {}
    }
}

/// Removes the field, and each mapping that this leaves empty.
pub fn remove(value: &mut Value, path: &[String]) {
    let (Some((key, rest)), Some(fields)) = (path.split_first(), value.as_object_mut()) else {
        return;
    };
    if let Some(inner) = fields.get_mut(key) {
        remove(inner, rest);
        if rest.is_empty() || inner.as_object().is_some_and(|inner| inner.is_empty()) {
            fields.remove(key);
        }
    }
}

/// The leaves that set something. Each kubeadm release spells out another set of unset fields.
pub fn chosen(config: &Value) -> Vec<(FieldPath, Value)> {
    let is_filler = |path: &[String], value: &Value| match path {
        [field] if ["apiVersion", "kind"].contains(&field.as_str()) => true,
        [field] if field == "containerRuntimeEndpoint" && value == "" => true,
        [field, ..] if field == "logging" && (value == 0 || value == "0") => true,
        [.., field] => super::effective::is_unset(field, value),
        [] => true,
    };
    let mut all = leaves(config);
    all.retain(|(path, value)| !is_filler(path, value));
    all
}

/// The names of the fields that the two configurations set differently.
pub fn differences(one: &Value, other: &Value) -> Vec<String> {
    let one = chosen(one);
    let other = chosen(other);
    let unshared = one
        .iter()
        .chain(&other)
        .filter(|leaf| !one.contains(leaf) || !other.contains(leaf));
    let names: std::collections::BTreeSet<String> =
        unshared.map(|(path, _)| path.join(".")).collect();
    names.into_iter().collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_flag_finds_its_field() {
        let field = |flag: &str| of_flag(flag).map(|path| path.join("."));
        let flags = [
            "max-pods",
            "cpu-cfs-quota",
            "kube-api-qps",
            "anonymous-auth",
            "node-ip",
            flag::TAINTS,
        ];
        let fields = [
            Some("maxPods"),
            Some("cpuCFSQuota"),
            Some("kubeAPIQPS"),
            Some("authentication.anonymous.enabled"),
            None,
            None,
        ];
        assert_eq!(flags.map(field), fields.map(|name| name.map(str::to_owned)));
        assert!(
            RENAMED
                .iter()
                .all(|(_, path)| lookup(path.split('/').next().unwrap()).is_some())
        );
    }

    #[test]
    fn what_kubeadm_spells_out_as_unset_is_no_difference() {
        let old = json!({"maxPods": 1, "port": 2, "syncFrequency": "0s", "evictionHard": {}});
        let new = json!({"maxPods": 3, "port": 2, "crashLoopBackOff": {}, "logging": {"options": {"text": {"infoBufferSize": "0"}}}});
        assert_eq!(differences(&old, &new), ["evictionHard", "maxPods"]);
    }
}
