//! The check `PodLoss`. A kubelet admits every pod again as it starts, and stays healthy while it
//! rejects or evicts them.

use std::collections::BTreeSet;
use std::path::PathBuf;

use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use serde_json::{Map, Value};

use crate::api::{Level, Problem, Reason};
use crate::cluster::pods::Pod;
use crate::host::usage::Usage;
use crate::model::counted;
use crate::model::effective::{self, Effective};
use crate::model::label::{self, Labels};
use crate::model::name::NodeName;
use crate::model::quantity::{self, Milli, ONE};
use crate::model::{join, limits, some_of};

const FIX: &str = "move those pods away first, or undo the change";

/// Every kubelet from 1.29 on allows these unasked.
#[rustfmt::skip]
const SAFE_SYSCTLS: [&str; 10] = [
    "kernel.shm_rmid_forced", "net.ipv4.ip_local_port_range", "net.ipv4.ip_local_reserved_ports",
    "net.ipv4.ip_unprivileged_port_start", "net.ipv4.ping_group_range", "net.ipv4.tcp_fin_timeout",
    "net.ipv4.tcp_keepalive_intvl", "net.ipv4.tcp_keepalive_probes", "net.ipv4.tcp_keepalive_time",
    "net.ipv4.tcp_syncookies",
];

/// The ID and the name of each of some pods.
pub type PodNames = Vec<(String, String)>;

/// Pods that a restart would cost.
#[derive(Clone, Debug, PartialEq)]
pub struct Loss {
    pub problem: Problem,
    /// Their IDs. An admin who waives the check gives up these, and no others.
    pub pods: BTreeSet<String>,
}

/// What runs on the node.
#[derive(Clone, Debug)]
pub struct Load {
    pub name: NodeName,
    pub node: Node,
    /// Those that have not finished, in the order in which a starting kubelet finds room for them.
    pub pods: Vec<Pod>,
    /// Those that a drain would have to move.
    pub movable: PodNames,
    /// The IDs of those that hold a device for a container that does not run, such as an init container.
    pub with_idle_devices: BTreeSet<String>,
    pub usage: Usage,
}

impl Loss {
    /// `cause` ends in a verb such as "would".
    pub fn of(cause: &str, pods: PodNames, fix: &str) -> Option<Self> {
        let (pods, names): (BTreeSet<String>, Vec<String>) = pods.into_iter().unzip();
        let problem = format!(
            "{cause} cost {}: {}",
            counted(names.len(), "pod"),
            some_of(&names)
        );
        let problem = Problem::new(Level::Error, Reason::PodLoss, problem, fix);
        (!pods.is_empty()).then_some(Self { problem, pods })
    }
}

impl Load {
    /// The keys among these changes of labels that would cost a pod, and the problem that says so.
    pub fn unselected(&self, changes: &Map<String, Value>) -> Option<(BTreeSet<String>, Problem)> {
        let (keys, lost) = unselected(&self.name, self.node.labels(), &self.pods, changes);
        let problem = loss(&format!("changing {} on the Node", join(&keys, ", ")), lost)?.problem;
        Some((keys, problem))
    }

    /// What a restart from the `old` settings to the `new` would cost, as far as that can be predicted.
    pub fn losses(&self, old: &Effective, new: &Effective) -> Vec<Loss> {
        let pods = || self.pods.iter();
        let misplaced = pods().filter(|pod| !pod.selects(&self.name, self.node.labels()));
        let idle = pods().filter(|pod| self.with_idle_devices.contains(&pod.id()));
        let static_pods = pods().filter(|pod| pod.is_from_a_file());
        let mut losses = vec![
            loss(
                "a restart, while the Node lacks a label that a pod selects,",
                misplaced,
            ),
            loss(
                "any restart, while a pod holds a device for a container that is not running,",
                idle,
            ),
            moved_static_pods(
                old,
                new,
                static_pods.map(|pod| (pod.id(), pod.name())).collect(),
            ),
            self.withdrawn_sysctls(old, new),
            self.over_the_count(new),
        ];
        losses.extend(
            ["cpu", "memory", "ephemeral-storage"].map(|it| self.over_allocatable(old, new, it)),
        );
        for (setting, signal) in new_pressure(&self.usage, old, new) {
            let cause =
                format!("the {setting} threshold for {signal}, which this host is already beyond,");
            losses.push(loss(&cause, pods()));
        }
        if self.uses_too_much_memory(new) && !self.uses_too_much_memory(old) {
            let cause = format!("leaving pods less memory than they use{},", blame(old, new));
            losses.push(loss(&cause, pods()));
        }
        for pod in pods() {
            let error = pod
                .unreadable
                .clone()
                .map(|it| it.at("a restart may cost a pod"));
            losses.push(error.map(|error| Loss {
                problem: Problem::of(Level::Error, Reason::PodLoss, &error),
                pods: [pod.id()].into(),
            }));
        }
        losses.into_iter().flatten().collect()
    }

    fn withdrawn_sysctls(&self, old: &Effective, new: &Effective) -> Option<Loss> {
        let [old, new] = [old, new].map(|settings| settings.list(effective::UNSAFE_SYSCTLS));
        let is_withdrawn = |name: &&str| allows(&old, name) && !allows(&new, name);
        let withdrawn = |pod| Pod::sysctls(pod).filter(is_withdrawn);
        let names: BTreeSet<&str> = self.pods.iter().flat_map(withdrawn).collect();
        let cause = format!(
            "withdrawing {} from allowedUnsafeSysctls",
            join(names, ", ")
        );
        loss(
            &cause,
            self.pods
                .iter()
                .filter(|pod| withdrawn(pod).next().is_some()),
        )
    }

    fn over_the_count(&self, new: &Effective) -> Option<Loss> {
        let cpus = u64::try_from(self.capacity("cpu")? / ONE).ok()?;
        let limit = limits::max_pods(new, cpus);
        let setting = if limit < limits::max_pods(new, u64::MAX) {
            effective::PODS_PER_CORE
        } else {
            effective::MAX_PODS
        };
        let rejected = self.pods.iter().skip(usize::try_from(limit).ok()?);
        self.for_lack_of_room(
            &format!(
                "room for only {}, which {} leaves,",
                counted(usize::try_from(limit).ok()?, "pod"),
                setting.field
            ),
            rejected.collect(),
        )
    }

    fn over_allocatable(&self, old: &Effective, new: &Effective, resource: &str) -> Option<Loss> {
        let mut left = self.allocatable(new, resource)?;
        let mut rejected = Vec::new();
        for pod in &self.pods {
            match pod.allocation(resource) {
                amount if amount > left => rejected.push(pod),
                amount => left -= amount,
            }
        }
        let cause = format!(
            "leaving pods less {resource} than they request{},",
            blame(old, new)
        );
        self.for_lack_of_room(&cause, rejected)
    }

    /// Pods that were created within one second are admitted in any order, so any of them may go.
    fn for_lack_of_room(&self, cause: &str, rejected: Vec<&Pod>) -> Option<Loss> {
        let place = |pod: &Pod| (pod.is_critical(), pod.metadata.creation_timestamp.clone());
        let is_tied = |pod: &&Pod| rejected.iter().any(|other| place(other) == place(pod));
        let mut loss = loss(cause, rejected.iter().copied())?;
        let dated = self
            .pods
            .iter()
            .filter(|pod| pod.metadata.creation_timestamp.is_some());
        loss.pods.extend(dated.filter(is_tied).map(Pod::id));
        Some(loss)
    }

    /// Huge pages are part of the machine's memory, and no ordinary request can use them.
    fn allocatable(&self, settings: &Effective, resource: &str) -> Option<Milli> {
        let capacity = self.node.status.as_ref()?.capacity.as_ref()?;
        let pools = capacity
            .keys()
            .filter(|name| resource == "memory" && name.starts_with("hugepages-"));
        let huge: Milli = pools.filter_map(|name| self.capacity(name)).sum();
        Some((limits::allocatable(settings, resource, self.capacity(resource)?) - huge).max(0))
    }

    fn uses_too_much_memory(&self, settings: &Effective) -> bool {
        let both = self
            .usage
            .memory_of_pods
            .zip(self.allocatable(settings, "memory"));
        both.is_some_and(|(used, allocatable)| Milli::from(used) * ONE > allocatable)
    }

    fn capacity(&self, resource: &str) -> Option<Milli> {
        let capacity = self.node.status.as_ref()?.capacity.as_ref()?;
        quantity::parse(&capacity.get(resource)?.0)
    }
}

pub fn moved_static_pods(old: &Effective, new: &Effective, static_pods: PodNames) -> Option<Loss> {
    let [old, new] = [old, new].map(|it| PathBuf::from(it.text(effective::STATIC_POD_PATH)));
    Loss::of("a change of staticPodPath would", static_pods, FIX).filter(|_| old != new)
}

/// Names the settings that take room from pods, and have changed.
fn blame(old: &Effective, new: &Effective) -> String {
    let amounts = |settings: &Effective| {
        let [kube, system] =
            limits::RESERVATIONS.map(|it| (it.field, format!("{:?}", settings.map(it))));
        let thresholds = format!("{:?}", limits::hard_eviction(settings));
        let cpus = settings.text(effective::RESERVED_CPUS);
        [
            kube,
            system,
            (effective::EVICTION_HARD.field, thresholds),
            (effective::RESERVED_CPUS.field, cpus),
        ]
    };
    let pairs = amounts(old).into_iter().zip(amounts(new));
    let changed = pairs
        .filter(|(old, new)| old != new)
        .map(|((field, _), _)| field);
    match join(changed, " and ") {
        fields if fields.is_empty() => ", as any restart does".to_owned(),
        fields => format!(", by {fields}"),
    }
}

/// A pattern may end in `*`. Either may be written with slashes.
fn allows(patterns: &[String], sysctl: &str) -> bool {
    let sysctl = sysctl.replace('/', ".");
    let matches = |pattern: String| match pattern.strip_suffix('*') {
        Some(prefix) => sysctl.starts_with(prefix),
        None => sysctl == pattern,
    };
    SAFE_SYSCTLS.contains(&sysctl.as_str())
        || patterns.iter().map(|it| it.replace('/', ".")).any(matches)
}

/// The keys among `changes` that would leave a pod on a node that it does not select, and those pods.
pub fn unselected<'a>(
    name: &NodeName,
    labels: &Labels,
    pods: &'a [Pod],
    changes: &Map<String, Value>,
) -> (BTreeSet<String>, Vec<&'a Pod>) {
    let (mut keys, mut lost) = (BTreeSet::new(), Vec::new());
    let after_all = label::patched(labels, changes);
    let is_at_risk = |pod: &&Pod| match pod.unreadable {
        Some(_) => !changes.is_empty(),
        None => pod.selects(name, labels) && !pod.selects(name, &after_all),
    };
    for pod in pods.iter().filter(is_at_risk) {
        let breaks =
            |change: &(&String, &Value)| !pod.selects(name, &label::patched(labels, [*change]));
        let alone: Vec<&String> = changes.iter().filter(breaks).map(|(key, _)| key).collect();
        let to_blame = if alone.is_empty() {
            changes.keys().collect()
        } else {
            alone
        };
        keys.extend(to_blame.into_iter().cloned());
        lost.push(pod);
    }
    (keys, lost)
}

/// Each setting and signal whose threshold the host is beyond under `new`, and was not under `old`.
pub fn new_pressure(
    usage: &Usage,
    old: &Effective,
    new: &Effective,
) -> Vec<(&'static str, String)> {
    let crossed = |settings: &Effective| {
        let soft = settings.map(effective::EVICTION_SOFT).unwrap_or_default();
        let mut crossed = Vec::new();
        for (setting, thresholds) in [
            (effective::EVICTION_HARD, limits::hard_eviction(settings)),
            (effective::EVICTION_SOFT, soft),
        ] {
            for (signal, text) in thresholds {
                let Some(supply) = usage.signals.get(&signal) else {
                    continue;
                };
                let threshold = limits::threshold(&text, Milli::from(supply.capacity) * ONE);
                if threshold
                    .is_some_and(|threshold| Milli::from(supply.available) * ONE < threshold)
                {
                    crossed.push((setting.field, signal));
                }
            }
        }
        crossed
    };
    let before = crossed(old);
    crossed(new)
        .into_iter()
        .filter(|it| !before.contains(it))
        .collect()
}

fn loss<'a>(cause: &str, pods: impl IntoIterator<Item = &'a Pod>) -> Option<Loss> {
    let named = |pod: &Pod| match pod.unreadable {
        Some(_) => (pod.id(), format!("{} (which cannot be read)", pod.name())),
        None => (pod.id(), pod.name()),
    };
    Loss::of(
        &format!("{cause} would"),
        pods.into_iter().map(named).collect(),
        FIX,
    )
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::host::usage::Supply;

    fn pod(name: &str, more: Value) -> Pod {
        let container =
            json!({"name": "c", "resources": {"requests": {"cpu": "500m", "memory": "1Gi"}}});
        let mut pod = json!({"metadata": {"name": name, "namespace": "n", "uid": name}, "spec": {"containers": [container]}});
        json_patch::merge(&mut pod, &more);
        serde_json::from_value(pod).unwrap()
    }

    fn load() -> Load {
        let capacity = json!({"cpu": "2", "memory": "4Gi", "hugepages-2Mi": "1Gi"});
        let node = json!({"metadata": {"labels": {"disk": "ssd", "spare": "x"}}, "status": {"capacity": capacity}});
        let supply = Supply {
            available: 16_384,
            capacity: 32_768,
        };
        Load {
            name: "host".parse().unwrap(),
            node: serde_json::from_value(node).unwrap(),
            pods: vec![
                pod("old", json!({"spec": {"nodeSelector": {"disk": "ssd"}}})),
                pod("new", json!({})),
            ],
            movable: Vec::new(),
            with_idle_devices: BTreeSet::new(),
            usage: Usage {
                signals: [("pid.available".to_owned(), supply)].into(),
                memory_of_pods: None,
            },
        }
    }

    fn cost(load: &Load, old: Value, new: Value) -> String {
        let [old, new] = [old, new].map(|config| Effective {
            flags: Vec::new(),
            config,
        });
        join(
            load.losses(&old, &new).iter().map(|it| &it.problem.message),
            "; ",
        )
    }

    #[test]
    fn the_very_limit_passes_and_one_step_beyond_names_the_setting_and_the_pods() {
        for (field, key, limit, beyond, pods) in [
            ("kubeReserved", "cpu", "1", "1001m", "n/new"),
            // A gibibyte of huge pages and the default threshold leave two for pods.
            ("systemReserved", "memory", "924Mi", "925Mi", "n/new"),
            (
                "evictionHard",
                "pid.available",
                "50%",
                "51%",
                "n/old, n/new",
            ),
        ] {
            assert_eq!(cost(&load(), json!({}), json!({field: {key: limit}})), "");
            let cost = cost(&load(), json!({}), json!({field: {key: beyond}}));
            let count = counted(pods.split(", ").count(), "pod");
            assert!(
                cost.contains(field) && cost.ends_with(&format!("cost {count}: {pods}")),
                "{cost}"
            );
        }
        assert_eq!(cost(&load(), json!({}), json!({"maxPods": 2})), "");
        assert!(
            cost(&load(), json!({}), json!({"maxPods": 1}))
                .ends_with("only 1 pod, which maxPods leaves, would cost 1 pod: n/new")
        );
        assert_eq!(cost(&load(), json!({}), json!({"podsPerCore": 1})), "");
        let mut full = load();
        full.pods
            .push(pod("third", json!({"spec": {"containers": []}})));
        let over = cost(&full, json!({}), json!({"podsPerCore": 1}));
        assert!(
            over.ends_with("only 2 pods, which podsPerCore leaves, would cost 1 pod: n/third"),
            "{over}"
        );
        full.usage.memory_of_pods = Some(2800 << 20);
        let reserving = |amount: &str| json!({"kubeReserved": {"memory": amount}});
        assert_eq!(cost(&full, json!({}), reserving("172Mi")), "");
        assert!(
            cost(&full, json!({}), reserving("173Mi")).contains("than they use, by kubeReserved")
        );
        assert_eq!(cost(&full, reserving("173Mi"), reserving("173Mi")), "");
    }

    #[test]
    fn a_pending_resize_counts_by_what_was_granted_and_blames_no_setting_that_stays() {
        let mut load = load();
        let spec =
            json!({"containers": [{"name": "c", "resources": {"requests": {"cpu": "100"}}}]});
        let status =
            json!({"containerStatuses": [{"name": "c", "allocatedResources": {"cpu": "1"}}]});
        let settings = json!({"evictionHard": {}});
        load.pods
            .push(pod("resized", json!({"spec": spec, "status": status})));
        assert_eq!(cost(&load, settings.clone(), settings.clone()), "");
        load.pods.push(pod("large", json!({"spec": spec})));
        let cost = cost(&load, settings.clone(), settings);
        assert!(
            cost.ends_with("as any restart does, would cost 1 pod: n/large"),
            "{cost}"
        );
    }

    #[test]
    fn a_withdrawn_sysctl_a_moved_static_pod_and_an_idle_device_each_name_their_pod() {
        let mut load = load();
        let tuned =
            |name: &str| json!({"spec": {"securityContext": {"sysctls": [{"name": name}]}}});
        let mirror = json!({"metadata": {"annotations": {"kubernetes.io/config.source": "file"}}});
        load.pods = vec![
            pod("unsafe", tuned("net/core/somaxconn")),
            pod("safe", tuned("net.ipv4.tcp_syncookies")),
            pod("static", mirror),
        ];
        load.node.status = None;
        let allowing = |pattern: &str| json!({"allowedUnsafeSysctls": [pattern]});
        assert_eq!(
            cost(&load, allowing("net.*"), allowing("net.core.somaxconn")),
            ""
        );
        assert!(cost(&load, allowing("net.*"), allowing("kernel.*")).ends_with("1 pod: n/unsafe"));
        let path = |path: &str| json!({"staticPodPath": path});
        assert_eq!(cost(&load, path("/a"), path("/a/")), "");
        assert!(cost(&load, path("/a"), path("/b")).ends_with("1 pod: n/static"));
        load.with_idle_devices.insert("safe".into());
        assert!(cost(&load, json!({}), json!({})).ends_with("1 pod: n/safe"));
    }

    #[test]
    fn a_pod_that_cannot_be_read_is_named_and_holds_a_restart_and_each_label() {
        let odd = json!({"metadata": {"name": "odd", "namespace": "n"}, "spec": {"containers": 1}});
        let odd: crate::cluster::Decoded<Pod> = serde_json::from_value(odd).unwrap();
        let mut load = load();
        load.pods.push(odd.into());
        let losses = load.losses(&Effective::default(), &Effective::default());
        assert!(losses.len() == 1 && losses[0].problem.message.contains("cannot read pod n/odd"));
        let (keys, problem) = load
            .unselected(json!({"spare": null}).as_object().unwrap())
            .unwrap();
        assert_eq!(join(keys, ","), "spare");
        assert!(problem.message.ends_with("n/odd (which cannot be read)"));
        assert!(load.unselected(&Map::new()).is_none());
    }

    #[test]
    fn only_a_label_that_a_pod_selects_is_held() {
        let (keys, problem) = load()
            .unselected(json!({"disk": null, "spare": null}).as_object().unwrap())
            .unwrap();
        assert_eq!(join(keys, ","), "disk");
        assert!(problem.message.ends_with("1 pod: n/old"));
    }
}
