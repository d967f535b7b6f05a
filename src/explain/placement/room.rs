//! What the pods on a node leave for one more: host ports, the pod count and resources.

use std::collections::HashMap;

use super::objects::{BoundPod, HostPort, Node, Pod, is_extended};
use super::verdict::{Cause, Reason};
use crate::model::counted;
use crate::model::quantity::{self, Milli, ONE};

/// Every kubelet reports these, so a Node without one is incomplete. If another resource is not
/// listed, the node has none of it.
const ALWAYS_REPORTED: [&str; 4] = ["cpu", "memory", "ephemeral-storage", "pods"];

pub struct Room<'a> {
    pub node: &'a Node,
    tenants: Vec<&'a BoundPod>,
    requested: HashMap<&'a str, Milli>,
    /// A tenant may take up more than was read.
    incomplete: bool,
}

#[derive(Default)]
pub struct Findings {
    pub causes: Vec<Cause>,
    pub not_judged: Vec<&'static str>,
}

impl Findings {
    pub fn leave_open(&mut self, rule: &'static str) {
        if !self.not_judged.contains(&rule) {
            self.not_judged.push(rule);
        }
    }
}

/// A terminating pod keeps its share until it is gone, and a finished one has none.
pub fn rooms<'a>(nodes: &'a [Node], bound: &'a [BoundPod]) -> Vec<Room<'a>> {
    let empty = |node| Room {
        node,
        tenants: Vec::new(),
        requested: HashMap::new(),
        incomplete: false,
    };
    let mut rooms: Vec<Room<'a>> = nodes.iter().map(empty).collect();
    let mut joined: HashMap<&str, &mut Room<'a>> =
        (rooms.iter_mut().filter(|room| !room.node.planned))
            .map(|room| (room.node.name.as_str(), room))
            .collect();
    for pod in bound.iter().filter(|pod| !pod.finished) {
        if let Some(room) = joined.get_mut(pod.node.as_str()) {
            room.tenants.push(pod);
            room.incomplete |= pod.demand.incomplete;
            for (resource, amount) in &pod.demand.requests {
                *room.requested.entry(resource).or_default() += amount;
            }
        }
    }
    rooms
}

impl Room<'_> {
    /// The causes are in the scheduler's order.
    pub fn check(&self, pod: &Pod) -> Findings {
        let mut findings = Findings::default();
        if !self.node.pods_hidden {
            let ports = pod.demand.ports.iter();
            findings.causes = ports.filter_map(|port| self.clash(pod, port)).collect();
        }
        if (self.node.pods_hidden || self.incomplete) && !pod.demand.ports.is_empty() {
            findings.leave_open("host ports");
        }
        let replaced = Vec::from_iter(self.tenants.iter().filter(|tenant| pod.replaces(tenant)));
        let staying = self.tenants.len() - replaced.len();
        let count = |limit: Milli| usize::try_from(limit / ONE).unwrap_or(usize::MAX);
        match self.allocatable("pods").map(count) {
            None => findings.leave_open("pod count"),
            Some(limit) if staying >= limit => {
                let node = &self.node.name;
                let message = format!(
                    "{node} holds {}, and allows {limit}",
                    counted(staying, "pod")
                );
                let fix = "move pods off the node, or raise its kubelet's maxPods";
                let cause = Cause::new(Reason::PodCount, "", &message, fix);
                findings.causes.push(cause);
            }
            Some(_) => {}
        }
        if pod.demand.incomplete || (self.incomplete && !pod.demand.requests.is_empty()) {
            findings.leave_open("resources");
        }
        for (resource, request) in &pod.demand.requests {
            let Some(allocatable) = self.allocatable(resource) else {
                findings.leave_open("resources");
                continue;
            };
            if allocatable == 0 {
                let classes = &pod.device_classes;
                let is_backed = classes.back(resource);
                if is_backed || (classes.incomplete && is_extended(resource)) {
                    findings.leave_open("resources that DRA backs");
                }
                if is_backed {
                    continue;
                }
            }
            let freed: Milli = replaced.iter().map(|it| it.demand.request(resource)).sum();
            let free = allocatable - self.requested.get(resource.as_str()).unwrap_or(&0) + freed;
            if *request > free {
                let shortage = self.shortage(resource, *request, free.max(0), allocatable);
                findings.causes.push(shortage);
            }
        }
        findings
    }

    /// `None` if the input does not tell how much there is, or who uses it.
    fn allocatable(&self, resource: &str) -> Option<Milli> {
        if self.node.pods_hidden || self.node.allocatable.is_empty() {
            return None;
        }
        let mut listed = self.node.allocatable.iter();
        match listed.find(|(name, _)| name == resource) {
            Some((_, amount)) => *amount,
            None => (!ALWAYS_REPORTED.contains(&resource)).then_some(0),
        }
    }

    fn clash(&self, pod: &Pod, port: &HostPort) -> Option<Cause> {
        let holds = |tenant: &BoundPod| tenant.demand.ports.iter().any(|held| held.overlaps(port));
        let mut tenants = self.tenants.iter();
        let holder = tenants.find(|tenant| holds(tenant) && !pod.replaces(tenant))?;
        let holder = format!("{}/{}", holder.namespace, holder.name);
        let node = &self.node.name;
        let message = format!("host port {port} on {node} is taken by {holder}");
        let fix = "use another port, or move that pod off the node";
        Some(Cause::new(
            Reason::HostPort,
            &port.to_string(),
            &message,
            fix,
        ))
    }

    fn shortage(&self, resource: &str, request: Milli, free: Milli, allocatable: Milli) -> Cause {
        let [asked, left, all] =
            [request, free, allocatable].map(|amount| written(resource, amount));
        let fix = if allocatable == 0 {
            format!("use a node that offers {resource}, or drop the request")
        } else if request > allocatable {
            "lower the request, or use a larger node: it is too much even for an empty one".into()
        } else if free == 0 {
            "move pods that request it off the node".into()
        } else {
            format!("lower the request to {left}, or move pods off the node")
        };
        let has = match allocatable {
            0 => "none".to_owned(),
            _ => format!("{left} free of {all}"),
        };
        let node = &self.node.name;
        let message = format!("the pod requests {asked} of {resource}, and {node} has {has}");
        Cause::new(Reason::Resources, resource, &message, &fix)
    }
}

/// An exact quantity, which can be pasted into a manifest.
fn written(resource: &str, amount: Milli) -> String {
    let is_bytes =
        ["memory", "ephemeral-storage"].contains(&resource) || resource.starts_with("hugepages-");
    match u64::try_from(amount / ONE) {
        _ if amount % ONE != 0 => format!("{amount}m"),
        Ok(bytes) if is_bytes => quantity::of_bytes(bytes),
        _ => (amount / ONE).to_string(),
    }
}
