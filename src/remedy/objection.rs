//! What a kubelet would exit on: read from its answer, or predicted where it cannot be asked.

use serde_json::Value;

use crate::model::effective::{self, Effective};
use crate::model::version::Version;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Objection {
    pub fault: Fault,
    /// The settings that may be to blame, the likeliest first.
    pub settings: Vec<Setting>,
    pub reason: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The kubelet has no such flag or gate.
    Unknown,
    /// The field needs a gate that is off.
    GateIsOff,
    /// The value at `path` should have the Go type `wanted`.
    WrongType {
        path: Vec<String>,
        wanted: String,
    },
    /// The value of a flag does not parse.
    Unparsable,
    /// A gate is off, and the gate of this name is on and needs it.
    GateIsNeededBy(String),
    /// The host has cgroup v1, which this kubelet must be told to accept.
    CgroupV1,
    Invalid,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Setting {
    Flag(String),
    Gate(String),
    /// A field at the top of the configuration.
    Field(String),
}

impl std::fmt::Display for Setting {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Flag(name) => write!(f, "--{name}"),
            Self::Gate(name) => write!(f, "the feature gate {name}"),
            Self::Field(name) => f.write_str(name),
        }
    }
}

/// The ways in which a kubelet says that a field needs a gate.
const GATE_IS_OFF: [&str; 6] = [
    "feature gate to be enabled",
    "requires feature gate",
    "not enabled",
    "feature flag is disabled",
    "feature gate is disabled",
    "feature gate is required",
];

/// Reads the reason that a kubelet gave for its exit on these settings.
pub fn parse(reason: &str, effective: &Effective) -> Objection {
    let word_after = |marker: &str| {
        words(reason.split_once(marker)?.1)
            .next()
            .map(str::to_owned)
    };
    let flag = |name: String| Setting::Flag(name.trim_start_matches('-').to_owned());
    let (fault, settings) = if let Some(name) = word_after("unknown flag: ") {
        (Fault::Unknown, vec![flag(name)])
    } else if let Some(name) = word_after("unrecognized feature gate: ") {
        (Fault::Unknown, vec![Setting::Gate(name)])
    } else if let Some(name) = word_after("cannot set feature gate ") {
        (Fault::Invalid, vec![Setting::Gate(name)])
    } else if let Some((dependent, gates)) = missing_dependencies(reason) {
        (Fault::GateIsNeededBy(dependent), gates)
    } else if reason.contains("to not run on a host using cgroup v1") {
        let field = effective::FAIL_CGROUP_V1.field.to_owned();
        (Fault::CgroupV1, vec![Setting::Field(field)])
    } else if let Some((before, _)) = reason.split_once("\" flag: ") {
        (
            Fault::Unparsable,
            Vec::from_iter(words(before).last().map(str::to_owned).map(flag)),
        )
    } else if let Some((path, wanted)) = mistyped_field(reason) {
        let field = Vec::from_iter(path.first().cloned().map(Setting::Field));
        (Fault::WrongType { path, wanted }, field)
    } else {
        // The kubelet lists all that it finds invalid, and each needs a remedy of its own.
        let first = reason
            .split(", invalid configuration: ")
            .next()
            .unwrap_or(reason);
        let lower = first.to_lowercase();
        let is_gated =
            lower.contains("feature") && GATE_IS_OFF.iter().any(|text| lower.contains(text));
        (
            if is_gated {
                Fault::GateIsOff
            } else {
                Fault::Invalid
            },
            mentioned(first, effective),
        )
    };
    Objection {
        fault,
        settings,
        reason: without_preamble(reason).to_owned(),
    }
}

/// The kubelet begins with the steps that it was at, which tell a user nothing.
fn without_preamble(reason: &str) -> &str {
    let markers = [
        "failed to parse kubelet flag: ",
        "flags-based config: ",
        ", error: ",
        "failed to decode: ",
    ];
    markers.iter().fold(reason, |rest, marker| {
        rest.split_once(marker).map_or(rest, |(_, cause)| cause)
    })
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_ascii_alphanumeric() && !"-_".contains(c))
        .filter(|word| !word.is_empty())
}

/// The first gate that lacks others, and the gates to blame: those others, and then itself.
fn missing_dependencies(reason: &str) -> Option<(String, Vec<Setting>)> {
    let (before, after) =
        reason.split_once(" is enabled, but depends on features that are disabled: [")?;
    let dependent = words(before).last()?;
    let gates = words(after.split(']').next()?).chain([dependent]);
    let gates = gates.map(|gate| Setting::Gate(gate.to_owned()));
    Some((dependent.to_owned(), gates.collect()))
}

/// Reads Go's `into Go struct field Type.path.to.field of type T`.
fn mistyped_field(reason: &str) -> Option<(Vec<String>, String)> {
    let (path, rest) = reason
        .split_once("into Go struct field ")?
        .1
        .split_once(" of type ")?;
    let path = path.split('.').skip(1).map(str::to_owned).collect();
    Some((path, rest.split([' ', ',']).next()?.to_owned()))
}

/// The settings whose name or value is in `reason`. A flag comes first, because it wins over a field.
fn mentioned(reason: &str, effective: &Effective) -> Vec<Setting> {
    let fields = effective.config.as_object().into_iter().flatten();
    let is_set = |(name, value): &(&String, &Value)| {
        !effective::is_unset(name, value) && !["kind", "apiVersion"].contains(&name.as_str())
    };
    let fields: Vec<(&String, &Value)> = fields.filter(is_set).collect();
    let mut settings = Vec::new();
    for word in words(reason) {
        let is_named = |name: &str| {
            word.strip_prefix("--") == Some(name)
                || (name.contains('-') && name.replace('-', "").eq_ignore_ascii_case(word))
        };
        let flag = effective.flags.iter().find(|flag| is_named(&flag.name));
        settings.extend(flag.map(|flag| Setting::Flag(flag.name.clone())));
    }
    for word in words(reason) {
        let field = fields
            .iter()
            .find(|(name, _)| name.eq_ignore_ascii_case(word));
        settings.extend(field.map(|(name, _)| Setting::Field((*name).clone())));
    }
    for quoted in reason
        .split('"')
        .skip(1)
        .step_by(2)
        .filter(|text| !text.is_empty())
    {
        let flags = effective.flags.iter().filter(|flag| flag.value == quoted);
        settings.extend(flags.map(|flag| Setting::Flag(flag.name.clone())));
        let holders = fields
            .iter()
            .filter(|(_, value)| value.to_string().contains(&format!("\"{quoted}\"")));
        settings.extend(holders.map(|(name, _)| Setting::Field((*name).clone())));
    }
    settings
}

/// Stands in for a kubelet that cannot be asked.
pub fn by_tables(effective: &Effective, kubelet: &Version) -> Option<Objection> {
    for flag in &effective.flags {
        if let Some(minor) = flag.removed_in(kubelet) {
            let reason = format!("the kubelet dropped it in 1.{minor}");
            return Some(Objection {
                fault: Fault::Unknown,
                settings: vec![Setting::Flag(flag.name.clone())],
                reason,
            });
        }
    }
    let gates = effective.gates();
    let (gate, error) = gates.refused(kubelet).into_iter().next()?;
    Some(Objection {
        fault: Fault::Invalid,
        settings: vec![Setting::Gate(gate.to_owned())],
        reason: error.message,
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::flag::Flag;

    #[test]
    fn each_kind_of_answer_names_its_setting() {
        let effective = Effective {
            flags: vec![Flag::new("healthz-port", "-1")],
            config: json!({"port": 1, "healthzPort": 1, "tlsMinVersion": "V9", "crashLoopBackOff": {"a": 1}, "memoryReservationPolicy": "Tiered"}),
        };
        for (reason, expected) in [
            (
                "failed to parse kubelet flag: unknown flag: --old-one",
                "Unknown --old-one",
            ),
            (
                r#"invalid argument "x" for "-v, --v" flag: parse error"#,
                "Unparsable --v",
            ),
            (
                "panic: failed, error: unrecognized feature gate: Gone",
                "Unknown the feature gate Gone",
            ),
            (
                "cannot set feature gate Held to false, feature is locked to true",
                "Invalid the feature gate Held",
            ),
            (
                "FeatureGate Max not enabled, CrashLoopBackOff.Period must not be set",
                "GateIsOff crashLoopBackOff",
            ),
            (
                "invalid configuration: healthzPort (--healthz-port) -1 must be between",
                "Invalid --healthz-port",
            ),
            (
                "config: [A is enabled, but depends on features that are disabled: [B C], D is enabled, but depends on features that are disabled: [E]]",
                "GateIsNeededBy(\"A\") the feature gate B",
            ),
            (
                "error: kubelet is configured to not run on a host using cgroup v1. cgroup v1 support is unsupported",
                "CgroupV1 failCgroupV1",
            ),
            (
                r#"invalid configuration: memoryReservationPolicy "Tiered" requires MemoryQoS feature gate to be enabled"#,
                "GateIsOff memoryReservationPolicy",
            ),
            (r#"unknown tls version "V9""#, "Invalid tlsMinVersion"),
        ] {
            let Objection {
                fault, settings, ..
            } = parse(reason, &effective);
            assert_eq!(format!("{fault:?} {}", settings[0]), expected);
        }
    }
}
