//! What a kubelet's settings leave for pods: their number, reservations and eviction thresholds.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use super::effective::{self, Effective, Setting};
use super::quantity::{self, Milli, ONE};
use super::split_list;

pub const MEMORY_SIGNAL: &str = "memory.available";
pub const DISK_SIGNAL: &str = "nodefs.available";

/// The kubelet uses these only where `evictionHard` is not set at all.
pub const DEFAULT_HARD_EVICTION: [(&str, &str); 5] = [
    (MEMORY_SIGNAL, "100Mi"),
    (DISK_SIGNAL, "10%"),
    ("nodefs.inodesFree", "5%"),
    ("imagefs.available", "15%"),
    ("imagefs.inodesFree", "5%"),
];

pub const RESERVATIONS: [Setting; 2] = [effective::KUBE_RESERVED, effective::SYSTEM_RESERVED];

pub fn max_pods(effective: &Effective, cpus: u64) -> u64 {
    let number = |setting: Setting| effective.text(setting).parse::<u64>().unwrap_or_default();
    let fixed = match number(effective::MAX_PODS) {
        0 => 110,
        limit => limit,
    };
    match number(effective::PODS_PER_CORE) {
        0 => fixed,
        per_core => fixed.min(per_core.saturating_mul(cpus)),
    }
}

pub fn hard_eviction(effective: &Effective) -> BTreeMap<String, String> {
    let own = effective.map(effective::EVICTION_HARD);
    let mut thresholds = BTreeMap::new();
    if own.is_none() || effective.config["mergeDefaultEvictionSettings"] == true {
        thresholds.extend(
            DEFAULT_HARD_EVICTION.map(|(signal, amount)| (signal.to_owned(), amount.to_owned())),
        );
    }
    thresholds.extend(own.unwrap_or_default());
    thresholds
}

/// A threshold is a quantity, or a percentage of `capacity`.
pub fn threshold(text: &str, capacity: Milli) -> Option<Milli> {
    match text.strip_suffix('%') {
        // The kubelet takes this for "off".
        Some("100") => Some(0),
        Some(percent) => {
            // The kubelet keeps the fraction in single precision, and its allocatable shows that.
            let percent = percent
                .parse::<f32>()
                .ok()
                .filter(|it| (0.0..=100.0).contains(it))?;
            Some(((capacity / ONE) as f64 * f64::from(percent / 100.0)) as Milli * ONE)
        }
        None => quantity::parse(text),
    }
}

pub fn reserved(effective: &Effective, resource: &str) -> Milli {
    let cpu_set = effective.text(effective::RESERVED_CPUS);
    if resource == "cpu" && !cpu_set.is_empty() {
        let count = |range: RangeInclusive<u32>| Milli::from(range.end() - range.start()) + 1;
        return cpu_ranges(&cpu_set).map(count).sum::<Milli>() * ONE;
    }
    let amount = |setting: Setting| quantity::parse(effective.map(setting)?.get(resource)?);
    RESERVATIONS.into_iter().filter_map(amount).sum()
}

/// Reads a list of CPUs, such as `0,2-3`.
pub fn cpu_ranges(list: &str) -> impl Iterator<Item = RangeInclusive<u32>> {
    let range = |item: &str| {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        Some(first.parse().ok()?..=last.parse().ok()?)
    };
    split_list(list)
        .filter_map(range)
        .filter(|range| !range.is_empty())
}

/// What the kubelet offers to pods of a resource of which the machine has `capacity`.
pub fn allocatable(effective: &Effective, resource: &str, capacity: Milli) -> Milli {
    let signal = match resource {
        "memory" => MEMORY_SIGNAL,
        "ephemeral-storage" => DISK_SIGNAL,
        _ => "",
    };
    let margin = hard_eviction(effective)
        .get(signal)
        .and_then(|text| threshold(text, capacity));
    (capacity - reserved(effective, resource) - margin.unwrap_or_default()).max(0)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::flag::Flag;

    #[test]
    fn reservations_and_the_hard_threshold_come_off_the_capacity() {
        let mut effective = Effective {
            flags: vec![Flag::new("system-reserved", "cpu=250m,memory=1Gi")],
            config: json!({"kubeReserved": {"cpu": "1"}, "systemReserved": {"cpu": "3"}}),
        };
        let amount = |text| quantity::parse(text).unwrap();
        assert_eq!(allocatable(&effective, "cpu", amount("4")), amount("2750m"));
        assert_eq!(
            allocatable(&effective, "memory", amount("2Gi")),
            amount("924Mi")
        );
        assert_eq!(
            allocatable(&effective, "ephemeral-storage", amount("100")),
            amount("90")
        );

        effective.flags = vec![
            Flag::new("eviction-hard", "nodefs.available<1%"),
            Flag::new("reserved-cpus", "0,2-3"),
        ];
        assert_eq!(allocatable(&effective, "cpu", amount("4")), amount("1"));
        assert_eq!(
            allocatable(&effective, "memory", amount("2Gi")),
            amount("2Gi")
        );
    }
}
