//! Reads what a pod takes up on its node, with the API server's defaults.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde_json::Value;

use super::placement::{Demand, HostPort};
use crate::cluster::pods::{self, Sizing};
use crate::error::{Error, Result};
use crate::model::quantity::{self, Milli, ONE};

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
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", expecting = "a container")]
pub struct Container {
    resources: Resources,
    ports: Vec<Port>,
    restart_policy: String,
}

#[derive(Default, Deserialize)]
#[serde(default, expecting = "a mapping with requests and limits")]
pub struct Resources {
    requests: Amounts,
    limits: Amounts,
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

/// Drops all that [`Container`] does not read, which is most of a pod.
pub fn slim_containers(spec: &mut Value) {
    for list in ["containers", "initContainers"] {
        let containers = spec.get_mut(list).and_then(Value::as_array_mut);
        for fields in containers
            .into_iter()
            .flatten()
            .filter_map(Value::as_object_mut)
        {
            fields.retain(|field, _| {
                ["resources", "ports", "restartPolicy"].contains(&field.as_str())
            });
        }
    }
}

/// A Node's `status.allocatable`. An amount that cannot be read counts as not given.
pub fn allocatable(amounts: Amounts) -> Vec<(String, Milli)> {
    let read = |(resource, text): (String, Scalar)| {
        let amount = as_scheduled(&resource, quantity::parse(&text.0)?);
        Some((resource, amount))
    };
    amounts.into_iter().filter_map(read).collect()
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
    pub fn demand(&self) -> Demand {
        Demand {
            requests: self.requests(),
            ports: self.host_ports(),
        }
    }

    fn requests(&self) -> Box<[(String, Milli)]> {
        let container = |container: &Container| pods::Container {
            // A limit stands in for a missing request.
            resources: pods::Resources {
                requests: texts(
                    container
                        .resources
                        .limits
                        .iter()
                        .chain(&container.resources.requests),
                ),
            },
            restart_policy: container.restart_policy.clone(),
        };
        // The limit of a whole pod does so only where no container asks for the resource.
        let pod_limits = self.resources.limits.iter().filter(|(resource, _)| {
            resource.starts_with("hugepages-")
                || !self
                    .all_containers()
                    .any(|it| it.resources.names().any(|name| name == *resource))
        });
        let sizing = Sizing {
            containers: self.containers.iter().map(container).collect(),
            init_containers: self.init_containers.iter().map(container).collect(),
            resources: pods::Resources {
                requests: texts(pod_limits.chain(&self.resources.requests)),
            },
            overhead: texts(self.overhead.iter()),
        };
        let names: BTreeSet<&String> = (self.all_containers().flat_map(|it| it.resources.names()))
            .chain(self.resources.names())
            .chain(self.overhead.keys())
            .collect();
        let request = |name: &String| (name.clone(), as_scheduled(name, sizing.request(name)));
        names
            .into_iter()
            .map(request)
            .filter(|(_, amount)| *amount > 0)
            .collect()
    }

    /// An init container holds its ports only if it is a sidecar.
    fn host_ports(&self) -> Box<[HostPort]> {
        let sidecars = self
            .init_containers
            .iter()
            .filter(|it| it.restart_policy == "Always");
        let number = |text: &Scalar| text.0.parse().ok().filter(|number: &u16| *number > 0);
        let host_port = |port: &Port| {
            let implied = number(&port.container_port).filter(|_| self.host_network);
            Some(HostPort::new(
                number(&port.host_port).or(implied)?,
                &port.protocol,
                &port.host_ip,
            ))
        };
        sidecars
            .chain(&self.containers)
            .flat_map(|it| &it.ports)
            .filter_map(host_port)
            .collect()
    }

    fn all_containers(&self) -> impl Iterator<Item = &Container> {
        self.init_containers.iter().chain(&self.containers)
    }

    /// Refuses the requests and limits that the API server would refuse.
    pub fn validate(&self) -> Result<()> {
        for (list, containers) in [
            ("initContainers", &self.init_containers),
            ("containers", &self.containers),
        ] {
            for (index, container) in containers.iter().enumerate() {
                let checked = container.resources.validate();
                checked.map_err(|error| error.at(format!("spec.{list}[{index}].resources")))?;
            }
        }
        self.resources
            .validate()
            .map_err(|error| error.at("spec.resources"))
    }
}

/// Of two entries for one resource, the later counts.
fn texts<'a>(amounts: impl Iterator<Item = (&'a String, &'a Scalar)>) -> pods::Amounts {
    amounts
        .map(|(resource, text)| (resource.clone(), text.0.clone()))
        .collect()
}

impl Resources {
    fn names(&self) -> impl Iterator<Item = &String> {
        self.requests.keys().chain(self.limits.keys())
    }

    fn validate(&self) -> Result<()> {
        for resource in self.names() {
            let read = |Scalar(text): &Scalar| {
                quantity::parse(text).ok_or_else(|| {
                    Error::config(format!("{resource}: {text:?} is not a quantity"))
                        .fix("write a number with an optional suffix, such as 500m or 2Gi")
                })
            };
            let limit = self.limits.get(resource).map(read).transpose()?;
            let Some(request) = self.requests.get(resource).map(read).transpose()? else {
                continue;
            };
            let is_extended = resource.contains('/') && !resource.contains("kubernetes.io/");
            if (is_extended || resource.starts_with("hugepages-")) && limit != Some(request) {
                return Err(Error::config(format!("{resource} cannot be overcommitted"))
                    .fix("set its limit to the same amount as its request"));
            } else if limit.is_some_and(|limit| request > limit) {
                return Err(Error::config(format!(
                    "the request for {resource} is above its limit"
                ))
                .fix("lower the request, or raise the limit"));
            }
        }
        Ok(())
    }
}
