//! What the simulated kubelet exits on, in the words of the real one.

use crate::host::kubelet::Launch;
use crate::model::effective::Effective;
use crate::model::version::Version;
use crate::yaml;

pub const BINARY: &str = "/usr/bin/kubelet";
pub const CHECKPOINT: &str = "/var/lib/kubelet/cpu_manager_state";
pub const OLD: &str = "1.33.4";
/// This one no longer knows the gates that start with `RETIRED_GATE`.
pub const NEW: &str = "1.34.1";
pub const RETIRED_GATE: &str = "Retired";
pub const UNKNOWN_FLAG: &str = "no-such-flag";

/// A field that passes validation, and then ends the kubelet with `LATE_LINE`.
pub const FATAL_FIELD: &str = "protectKernelDefaults";
pub const LATE_LINE: &str = "Failed to start ContainerManager: invalid kernel flag: vm/overcommit_memory, expected value: 1, actual value: 0";

pub fn settings_of(launch: &Launch) -> Effective {
    let config = launch.own_config.as_deref().map(yaml::to_json);
    Effective {
        flags: launch.flags.clone(),
        config: config.and_then(Result::ok).unwrap_or_default(),
    }
}

/// Why it exits at once, if it does.
pub fn refusal(version: &Version, settings: &Effective) -> Option<String> {
    let config = &settings.config;
    if settings.flag(UNKNOWN_FLAG).is_some() {
        return Some(format!(
            "failed to parse kubelet flag: unknown flag: --{UNKNOWN_FLAG}"
        ));
    }
    if config["kind"] != "KubeletConfiguration" {
        return Some("failed to load kubelet config file".to_owned());
    }
    let mut gates = settings.gates().0.into_keys();
    if version.minor() >= 34
        && let Some(gate) = gates.rfind(|gate| gate.starts_with(RETIRED_GATE))
    {
        return Some(format!(
            "failed to set feature gates from initial flags-based config: unrecognized feature gate: {gate}"
        ));
    }
    if let Some(count) = config["maxPods"].as_i64()
        && count < 0
    {
        return Some(format!(
            "failed to validate kubelet configuration, error: invalid configuration: maxPods (--max-pods) {count} must not be a negative number"
        ));
    }
    match config["tlsMinVersion"].as_str() {
        None | Some("VersionTLS12" | "VersionTLS13") => None,
        Some(name) => Some(format!(
            "failed to construct kubelet dependencies: unknown tls version {name:?}"
        )),
    }
}

pub fn dies_late(settings: &Effective) -> bool {
    settings.config[FATAL_FIELD] == true
}

pub fn starts_pods(settings: &Effective) -> bool {
    settings.config["podPidsLimit"] != 2
}

/// No check foresees that these ciphers do not suit its key.
pub fn serves(settings: &Effective) -> bool {
    settings.config["enableServer"] != false && settings.config["tlsCipherSuites"].is_null()
}
