//! Reads what a pod takes up on its node, with the API server's defaults.

mod resize;
mod validation;

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde_json::Value;

use super::placement::{Demand, HostPort};
use crate::cluster::pods::{self, Sizing};
use crate::model::quantity::{self, Milli, ONE};
pub use resize::{ContainerStatus, Status};

const HUGE_PAGES: &str = "hugepages-";

/// A manifest may write a quantity as a number, and YAML's numbers arrive as text.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(from = "Value")]
pub struct Scalar(String);

impl From<Value> for Scalar {
    fn from(value: Value) -> Self {
        match value {
            Value::String(text) => Self(text),
            other => Self(other.to_string()),
        }
    }
}

pub type Amounts = BTreeMap<String, Scalar>;

#[derive(Default)]
pub struct Spec {
    pub containers: Vec<Container>,
    pub init_containers: Vec<Container>,
    pub resources: Resources,
    pub overhead: Amounts,
    pub host_network: bool,
    pub resource_claims: Vec<Claim>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", expecting = "a container")]
pub struct Container {
    name: String,
    resources: Resources,
    ports: Vec<Port>,
    restart_policy: String,
}

#[derive(Default, Deserialize)]
#[serde(default, expecting = "a mapping with requests and limits")]
pub struct Resources {
    requests: Amounts,
    limits: Amounts,
    claims: Vec<Claim>,
}

#[derive(Default, Deserialize)]
#[serde(default, expecting = "a claim")]
pub struct Claim {
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", expecting = "a port")]
struct Port {
    container_port: Scalar,
    host_port: Scalar,
    #[serde(rename = "hostIP")]
    host_ip: String,
    protocol: String,
}

/// Drops all that is not read of a container or its status, which is most of a pod.
pub fn slim_containers(part: &mut Value) {
    const READ: [&str; 6] = [
        "allocatedResources",
        "name",
        "ports",
        "resources",
        "restartPolicy",
        "restartPolicyRules",
    ];
    for list in [
        "containers",
        "initContainers",
        "containerStatuses",
        "initContainerStatuses",
    ] {
        let containers = part.get_mut(list).and_then(Value::as_array_mut);
        let containers = containers.into_iter().flatten();
        for fields in containers.filter_map(Value::as_object_mut) {
            fields.retain(|field, _| READ.contains(&field.as_str()));
        }
    }
}

/// A Node's `status.allocatable`.
pub fn allocatable(amounts: Amounts) -> Vec<(String, Option<Milli>)> {
    let read = |(resource, text): (String, Scalar)| {
        let amount = quantity::parse(&text.0).map(|amount| as_scheduled(&resource, amount));
        (resource, amount)
    };
    amounts.into_iter().map(read).collect()
}

/// The scheduler counts thousandths of a CPU, and whole units of all else.
fn as_scheduled(resource: &str, amount: Milli) -> Milli {
    if resource == "cpu" {
        amount
    } else {
        (amount + ONE - 1) / ONE * ONE
    }
}

impl Spec {
    pub fn demand(&self, status: &Status) -> Demand {
        let mut containers = self.all_containers();
        let is_readable = containers.all(|it| it.resources.is_readable());
        Demand {
            requests: self.requests(status),
            ports: self.host_ports(),
            incomplete: !(is_readable && self.resources.is_readable()),
        }
    }

    /// The containers alone, without what is set for the whole pod.
    fn container_sizing(&self, status: &Status) -> Sizing {
        let sized = |container: &Container, is_resizable: bool| {
            let mut requests = container.resources.defaulted_requests();
            if is_resizable {
                requests = status.of_container(&container.name, requests);
            }
            pods::Container {
                name: container.name.clone(),
                resources: pods::Resources { requests },
                restart_policy: container.restart_policy.clone(),
            }
        };
        let init_containers = self.init_containers.iter();
        Sizing {
            containers: self.containers.iter().map(|it| sized(it, true)).collect(),
            init_containers: Vec::from_iter(init_containers.map(|it| sized(it, it.is_sidecar()))),
            ..Sizing::default()
        }
    }

    fn requests(&self, status: &Status) -> Box<[(String, Milli)]> {
        // The limit of a whole pod stands in for its request only where no container asks for the resource.
        let pod_limits = self.resources.limits.iter().filter(|(resource, _)| {
            is_huge_pages(resource) || !self.all_containers().any(|it| it.resources.has(resource))
        });
        let sizing = Sizing {
            resources: pods::Resources {
                requests: status.of_pod(texts(pod_limits.chain(&self.resources.requests))),
            },
            overhead: texts(self.overhead.iter()),
            ..self.container_sizing(status)
        };
        let names: BTreeSet<&String> = (self.all_containers().flat_map(|it| it.resources.names()))
            .chain(self.resources.names())
            .chain(self.overhead.keys())
            .collect();
        let request = |name: &String| (name.clone(), as_scheduled(name, sizing.request(name)));
        let requests = names.into_iter().map(request);
        requests.filter(|(_, amount)| *amount > 0).collect()
    }

    /// An init container holds its ports only if it is a sidecar.
    fn host_ports(&self) -> Box<[HostPort]> {
        let sidecars = self.init_containers.iter().filter(|it| it.is_sidecar());
        let number = |text: &Scalar| text.0.parse().ok().filter(|number: &u16| *number > 0);
        let host_port = |port: &Port| {
            let implied = number(&port.container_port).filter(|_| self.host_network);
            let number = number(&port.host_port).or(implied)?;
            Some(HostPort::new(number, &port.protocol, &port.host_ip))
        };
        let ports = sidecars.chain(&self.containers).flat_map(|it| &it.ports);
        ports.filter_map(host_port).collect()
    }

    fn all_containers(&self) -> impl Iterator<Item = &Container> {
        self.init_containers.iter().chain(&self.containers)
    }
}

impl Container {
    fn is_sidecar(&self) -> bool {
        self.restart_policy == "Always"
    }
}

fn is_huge_pages(resource: &str) -> bool {
    resource.starts_with(HUGE_PAGES)
}

/// Of two entries for one resource, the later counts.
fn texts<'a>(amounts: impl Iterator<Item = (&'a String, &'a Scalar)>) -> pods::Amounts {
    amounts
        .map(|(resource, text)| (resource.clone(), text.0.clone()))
        .collect()
}

impl Resources {
    fn has(&self, resource: &str) -> bool {
        self.requests.contains_key(resource) || self.limits.contains_key(resource)
    }

    fn names(&self) -> impl Iterator<Item = &String> {
        self.requests.keys().chain(self.limits.keys())
    }

    /// A limit stands in for a missing request.
    fn defaulted_requests(&self) -> pods::Amounts {
        texts(self.limits.iter().chain(&self.requests))
    }

    fn is_readable(&self) -> bool {
        let requests = self.defaulted_requests();
        requests.values().all(|it| quantity::parse(it).is_some())
    }
}
