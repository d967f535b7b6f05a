//! The taint `nodereg.io/starting`: when a member gets it, and what it waits for.

use std::collections::BTreeMap;

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;

use super::member::{Member, Role};
use crate::api::member::{BOOT, POOL, starting};
use crate::api::node_pool::Startup;
use crate::cluster::node_summary::{LiveTaint, NodeSummary};
use crate::cluster::pods::Pod;
use crate::model::taint::{Effect, Taint};
use crate::model::{join, sha256};

/// This long after it has reported a new boot, a kubelet has replaced what its pods showed before.
const STATUS_IS_FRESH: SignedDuration = SignedDuration::from_mins(2);

/// What was read for one member.
#[derive(Default)]
pub struct Evidence {
    pub pods: Vec<Pod>,
    /// The drivers in its `CSINode`.
    pub drivers: Vec<String>,
    /// The pod template of each DaemonSet that was looked for, or `None` if there is no such DaemonSet.
    pub templates: BTreeMap<String, Option<Pod>>,
}

/// What a member's Node is to show.
#[derive(Default)]
pub struct Gate {
    /// Why it is closed, if it is.
    pub awaited: Option<String>,
    /// The value of the label `nodereg-boot`.
    pub boot: Option<String>,
}

/// A boot, as the label holds it.
struct Boot {
    digest: String,
    /// When it was first seen, for as long as pods may still show the boot before it.
    doubted_since: Option<Timestamp>,
    is_new: bool,
}

impl Boot {
    fn of(node: &NodeSummary, now: Timestamp) -> Self {
        let digest = format!("{:.16}", sha256(node.status.node_info.boot_id.as_bytes()));
        let label = node
            .labels()
            .get(BOOT)
            .map(|text| text.split_once('.').unwrap_or((text, "")));
        let is_new = label.is_some_and(|(known, _)| known != digest);
        let noted = label.and_then(|(_, second)| Timestamp::from_second(second.parse().ok()?).ok());
        Self {
            doubted_since: is_new.then_some(now).or(noted),
            digest,
            is_new,
        }
    }
}

impl Member<'_> {
    fn startup(&self) -> Option<&Startup> {
        self.pool.startup.as_ref().filter(|_| self.role.stays())
    }

    /// A Node that runs as the pool first judges it stays open. A restart of the kubelet changes nothing here.
    fn is_closed(&self, now: Timestamp) -> bool {
        let node = &self.node;
        let is_arriving =
            !node.labels().contains_key(POOL) && (self.role == Role::ByToken || !self.is_ready());
        node.is_starting() || is_arriving || self.is_away() || Boot::of(node, now).is_new
    }

    fn is_away(&self) -> bool {
        self.node.readiness().is_none() || self.node.is_shutting_down()
    }

    /// What the member waits for, if this plan needs to know how far that is.
    pub fn needs_evidence(&self, now: Timestamp) -> Option<&Startup> {
        self.startup()
            .filter(|_| !self.is_away() && (self.is_closed(now) || self.label.is_some()))
    }

    pub fn gate(&self, now: Timestamp) -> Gate {
        if self.startup().is_none() {
            return Gate::default();
        }
        let boot = Boot::of(&self.node, now);
        let unready =
            (self.is_away() || !self.is_ready()).then(|| "the Node is not Ready".to_owned());
        let awaited = self
            .awaited
            .clone()
            .or(unready)
            .filter(|_| self.is_closed(now));
        let label = match boot.doubted_since.filter(|_| awaited.is_some()) {
            Some(since) => format!("{}.{}", boot.digest, since.as_second()),
            None => boot.digest,
        };
        Gate {
            boot: Some(label).filter(|_| !self.node.status.node_info.boot_id.is_empty()),
            awaited,
        }
    }
}

fn owner_of(pod: &Pod) -> Option<String> {
    let owner = pod.controller().filter(|_| pod.is_of_a_daemon_set())?;
    Some(format!("{}/{}", pod.namespace()?, owner.name))
}

impl Evidence {
    pub fn has_a_pod_of(&self, daemon_set: &str) -> bool {
        self.pods
            .iter()
            .any(|pod| owner_of(pod).as_deref() == Some(daemon_set))
    }

    /// What is not ready on this boot, in words.
    pub fn awaited(&self, startup: &Startup, node: &NodeSummary, now: Timestamp) -> Option<String> {
        let doubted_since = Boot::of(node, now).doubted_since;
        let is_doubted =
            doubted_since.is_some_and(|since| now.duration_since(since) < STATUS_IS_FRESH);
        let report = node.report().and_then(Result::ok);
        let booted = report
            .filter(|it| it.boot_id.as_ref() == Some(&node.status.node_info.boot_id))
            .and_then(|it| it.boot_time);
        // A Node that has registered again may still have its predecessor's pods.
        let registered = node
            .creation_timestamp()
            .filter(|it| now.duration_since(it.0) < STATUS_IS_FRESH);
        let is_ready = |pod: &Pod| {
            pod.is_ready()
                && pod.creation_timestamp() >= registered
                && (!is_doubted || booted.is_some_and(|time| pod.runs_since(time)))
        };
        // A CSINode keeps its drivers through a reboot, so the pods that register them count too.
        let registers = |pod: &&Pod| {
            doubted_since.is_some() && !startup.csi_drivers.is_empty() && pod.registers_a_plugin()
        };
        let mut daemon_sets = startup.daemon_sets.clone();
        daemon_sets.extend(self.pods.iter().filter(registers).filter_map(owner_of));
        daemon_sets.sort();
        daemon_sets.dedup();
        daemon_sets.retain(|name| {
            !self
                .pods
                .iter()
                .any(|pod| owner_of(pod).as_ref() == Some(name) && is_ready(pod))
        });
        let daemon_sets = daemon_sets
            .iter()
            .map(|name| format!("DaemonSet {name} {}", self.trouble_with(name, node)));
        let drivers = startup
            .csi_drivers
            .iter()
            .filter(|driver| !self.drivers.contains(driver));
        let all = daemon_sets
            .chain(drivers.map(|driver| format!("CSI driver {driver} is not registered")));
        Some(join(all, "; ")).filter(|text| !text.is_empty())
    }

    fn trouble_with(&self, daemon_set: &str, node: &NodeSummary) -> String {
        let template = match self.templates.get(daemon_set) {
            None => return "is not Ready here".to_owned(),
            Some(None) => return "does not exist".to_owned(),
            Some(Some(template)) => template,
        };
        // Kubernetes gives a DaemonSet's pods tolerations for its own taints.
        let repels = |taint: &Taint| {
            taint.effect != Effect::PreferNoSchedule
                && !taint.key.starts_with("node.kubernetes.io/")
                && !template.tolerates(taint)
        };
        let mut taints = node
            .spec
            .taints
            .iter()
            .filter_map(LiveTaint::parsed)
            .chain([starting()]);
        match taints.find(repels) {
            Some(taint) => format!("does not tolerate {taint}"),
            None if node
                .name()
                .parse()
                .is_ok_and(|name| !template.selects(&name, node.labels())) =>
            {
                "does not select this node".to_owned()
            }
            None => "has no pod here yet".to_owned(),
        }
    }
}
