//! Amounts that this host cannot reserve, and amounts that nobody can have meant.

use crate::api::{Finding, Level, Problem, Reason};
use crate::host::machine::Machine;
use crate::model::effective::{self, Effective};
use crate::model::limits;
use crate::model::quantity::{self, Milli, ONE};

/// No amount of memory or disk below this is of any use.
const FEWEST_BYTES: Milli = 4096 * ONE;

/// The kubelet passes its validation, and then exits on each of these.
pub fn beyond_the_host(settings: &Effective, machine: &Machine) -> Option<Finding> {
    let online = Vec::from_iter(limits::cpu_ranges(&machine.online_cpus));
    let listed = settings.text(effective::RESERVED_CPUS);
    let is_online = |cpu: &u32| online.is_empty() || online.iter().any(|it| it.contains(cpu));
    let exceeds = |resource: &str, all: u64| {
        all > 0 && limits::reserved(settings, resource) > Milli::from(all) * ONE
    };
    let problem = if !limits::cpu_ranges(&listed)
        .all(|range| is_online(range.start()) && is_online(range.end()))
    {
        format!(
            "reservedSystemCPUs is {listed}, and only the CPUs {} are online",
            machine.online_cpus
        )
    } else if exceeds("cpu", machine.cpus) {
        format!(
            "kubeReserved and systemReserved take more than this host's CPU capacity of {}",
            machine.cpus
        )
    } else if exceeds("memory", machine.memory_bytes) {
        "kubeReserved and systemReserved take more than this host's memory".to_owned()
    } else {
        return None;
    };
    let problem = format!("{problem}, so the kubelet would exit");
    Some(Finding::new(
        Level::Error,
        "Reservations",
        problem,
        "correct the reservation",
    ))
}

/// Sizes that are surely slips, such as `512m`, which is half a byte.
pub fn slips(settings: &Effective) -> Vec<Problem> {
    let by_key = [
        effective::KUBE_RESERVED,
        effective::SYSTEM_RESERVED,
        effective::EVICTION_HARD,
        effective::EVICTION_SOFT,
    ];
    let mut sizes = vec![(
        effective::LOG_MAX_SIZE.field.to_owned(),
        settings.text(effective::LOG_MAX_SIZE),
    )];
    for setting in by_key {
        let mut entries = settings.map(setting).unwrap_or_default();
        entries.retain(|key, _| {
            key != "cpu" && !key.starts_with("pid") && !key.ends_with("inodesFree")
        });
        let named = |(key, text)| (format!("{}.{key}", setting.field), text);
        sizes.extend(entries.into_iter().map(named));
    }
    let slip = |(name, text): (String, String)| {
        quantity::parse(&text).filter(|size| (1..FEWEST_BYTES).contains(size))?;
        let digits = text.trim_end_matches(char::is_alphabetic);
        let meaning = if text.ends_with('m') {
            "thousandths of a byte"
        } else {
            "a few bytes"
        };
        let problem = format!("{name} is {text}, which means {meaning}");
        let fix = format!("write {digits}Mi, if that is what was meant");
        Some(Problem::new(
            Level::Warning,
            Reason::UnlikelyAmount,
            problem,
            fix,
        ))
    };
    sizes.into_iter().filter_map(slip).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn settings(config: Value) -> Effective {
        Effective {
            flags: Vec::new(),
            config,
        }
    }

    #[test]
    fn all_of_the_host_may_be_reserved_and_no_more() {
        let machine = Machine {
            cpus: 3,
            online_cpus: "0-1,4".into(),
            memory_bytes: 1 << 30,
            ..Machine::default()
        };
        for (fits, beyond) in [
            (
                json!({"reservedSystemCPUs": "0-1,4"}),
                json!({"reservedSystemCPUs": "1-2"}),
            ),
            (
                json!({"kubeReserved": {"cpu": "3"}}),
                json!({"kubeReserved": {"cpu": "3001m"}}),
            ),
            (
                json!({"systemReserved": {"memory": "1Gi"}}),
                json!({"systemReserved": {"memory": "1025Mi"}}),
            ),
        ] {
            assert_eq!(beyond_the_host(&settings(fits), &machine), None);
            assert!(beyond_the_host(&settings(beyond), &machine).is_some());
        }
    }

    #[test]
    fn a_size_without_its_unit_is_a_slip_and_a_count_is_not() {
        let reserved =
            json!({"cpu": "512m", "memory": "512m", "pid": "100", "ephemeral-storage": "0"});
        let thresholds =
            json!({"memory.available": "200", "nodefs.available": "5%", "nodefs.inodesFree": "9"});
        let found = slips(&settings(
            json!({"kubeReserved": reserved, "evictionHard": thresholds}),
        ));
        let fixes = Vec::from_iter(found.iter().map(|slip| &slip.fix[..11]));
        assert_eq!(fixes, ["write 512Mi", "write 200Mi"]);
    }
}
