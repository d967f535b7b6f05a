//! Values that pass the kubelet's validation, and end it a moment later.

use super::objection::{Fault, Objection, Setting};
use crate::model::effective::{self, Effective};
use crate::model::quantity::{self, ONE};
use crate::model::{join, limits};

const RESOURCES: [&str; 4] = ["cpu", "memory", "ephemeral-storage", "pid"];
#[rustfmt::skip]
const SIGNALS: [&str; 9] = [
    "memory.available", "allocatableMemory.available", "pid.available", "nodefs.available", "nodefs.inodesFree",
    "imagefs.available", "imagefs.inodesFree", "containerfs.available", "containerfs.inodesFree",
];

/// Says what is wrong with one key of a setting and its value, if anything is.
type Judge = fn(&Effective, &str, &str) -> Option<String>;

const BY_KEY: [(effective::Setting, Judge); 6] = [
    (effective::KUBE_RESERVED, reservation),
    (effective::SYSTEM_RESERVED, reservation),
    (effective::EVICTION_HARD, threshold),
    (effective::EVICTION_SOFT, soft_threshold),
    (effective::SOFT_GRACE_PERIOD, grace_period),
    (effective::MINIMUM_RECLAIM, reclaim),
];

pub fn objection(settings: &Effective) -> Option<Objection> {
    let (setting, reason) = cloud_provider(settings).or_else(|| {
        let (setting, reason) = fault(settings)?;
        let source = match settings.flag(setting.flag) {
            Some(_) => Setting::Flag(setting.flag.to_owned()),
            None => Setting::Field(setting.field.to_owned()),
        };
        Some((source, reason))
    })?;
    Some(Objection {
        fault: Fault::Invalid,
        settings: vec![setting],
        reason,
    })
}

fn cloud_provider(settings: &Effective) -> Option<(Setting, String)> {
    let provider = settings.flag("cloud-provider")?;
    let has_providers = settings.gates().0.get("DisableCloudProviders") == Some(&false);
    if ["", "external"].contains(&provider) || has_providers {
        return None;
    }
    let reason = format!(
        "the kubelet has no built-in cloud provider {provider:?}, and takes only \"external\""
    );
    Some((Setting::Flag("cloud-provider".to_owned()), reason))
}

fn fault(settings: &Effective) -> Option<(effective::Setting, String)> {
    for (setting, judge) in BY_KEY {
        let entries = settings.map(setting).unwrap_or_default();
        if let Some(reason) = entries
            .iter()
            .find_map(|(key, text)| judge(settings, key, text))
        {
            return Some((setting, reason));
        }
    }
    // A negative size turns rotation off.
    let size = settings.text(effective::LOG_MAX_SIZE);
    if !size.is_empty() && quantity::parse(size.trim_start_matches('-')).is_none() {
        return Some((
            effective::LOG_MAX_SIZE,
            format!("{size:?} is not a quantity such as 10Mi"),
        ));
    }
    if settings.text(effective::CPU_MANAGER_POLICY) == "static"
        && limits::reserved(settings, "cpu") == 0
    {
        let reason =
            "the static policy needs CPU in kubeReserved, systemReserved or reservedSystemCPUs";
        return Some((effective::CPU_MANAGER_POLICY, reason.to_owned()));
    }
    None
}

fn unknown(key: &str, known: &[&str]) -> Option<String> {
    (!known.contains(&key)).then(|| format!("{key:?} is not one of {}", join(known, ", ")))
}

fn reservation(_: &Effective, resource: &str, text: &str) -> Option<String> {
    let problem = || format!("{text:?}, for {resource}, is not a quantity such as 500m or 1Gi");
    unknown(resource, &RESOURCES).or_else(|| quantity::parse(text).is_none().then(problem))
}

/// The kubelet takes exactly these two spellings for "off".
fn is_off(text: &str) -> bool {
    ["0%", "100%"].contains(&text)
}

fn threshold(_: &Effective, signal: &str, text: &str) -> Option<String> {
    let is_valid = limits::threshold(text, ONE).is_some_and(|it| it > 0 || text.ends_with('%'));
    let problem = || {
        format!(
            "{text:?}, for {signal}, is neither a positive quantity nor a percentage; 0% turns it off"
        )
    };
    unknown(signal, &SIGNALS).or_else(|| (!is_valid).then(problem))
}

fn soft_threshold(settings: &Effective, signal: &str, text: &str) -> Option<String> {
    let periods = settings
        .map(effective::SOFT_GRACE_PERIOD)
        .unwrap_or_default();
    let lacks_period = !periods.contains_key(signal) && !is_off(text);
    let problem = || format!("{signal} needs a time in evictionSoftGracePeriod");
    threshold(settings, signal, text).or_else(|| lacks_period.then(problem))
}

fn grace_period(_: &Effective, signal: &str, text: &str) -> Option<String> {
    let mut units = text
        .split(|c: char| c.is_ascii_digit() || c == '.')
        .filter(|it| !it.is_empty());
    let is_unit = |unit: &str| ["ns", "us", "µs", "ms", "s", "m", "h", "+"].contains(&unit);
    let is_time = text == "0" || (text.ends_with(['s', 'm', 'h']) && units.all(is_unit));
    let problem = || format!("{text:?}, for {signal}, is not a time such as 90s");
    unknown(signal, &SIGNALS).or_else(|| (!is_time).then(problem))
}

fn reclaim(_: &Effective, signal: &str, text: &str) -> Option<String> {
    let is_valid = match text.strip_suffix('%') {
        Some(percent) => percent.parse::<f32>().is_ok_and(|percent| percent > 0.0),
        None => quantity::parse(text).is_some(),
    };
    let problem =
        || format!("{text:?}, for {signal}, is neither a quantity nor a positive percentage");
    unknown(signal, &SIGNALS).or_else(|| (!is_valid).then(problem))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::yaml;

    /// A test on a real node shows that the kubelet agrees with that file.
    #[test]
    fn each_fatal_value_is_named_and_each_near_miss_passes() {
        let cases = yaml::to_json(include_str!("../../tests/cases/classes/late.yaml")).unwrap();
        let judge = |config: &serde_json::Value| {
            objection(&Effective {
                flags: Vec::new(),
                config: config.clone(),
            })
        };
        for config in cases["fatal"].as_array().unwrap() {
            let named = judge(config).unwrap_or_else(|| panic!("{config}")).settings[0].to_string();
            assert!(!config[named].is_null(), "{config}");
        }
        assert_eq!(judge(&cases["harmless"]), None);
    }
}
