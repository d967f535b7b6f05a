//! What the scheduler counts for a pod whose requests are being changed in place.

use serde::Deserialize;

use super::{Amounts, Resources, Scalar};
use crate::cluster::pods;
use crate::model::quantity;

#[derive(Default)]
pub struct Status {
    pub containers: Vec<ContainerStatus>,
    /// The same fields, for requests that are set on the whole pod.
    pub pod: ContainerStatus,
    /// The kubelet will never grant what the spec asks for.
    pub infeasible: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", expecting = "a container's status")]
pub struct ContainerStatus {
    pub name: String,
    /// What the kubelet has granted.
    pub allocated_resources: Amounts,
    /// What is in force. Without it, the spec alone counts.
    pub resources: Option<Resources>,
}

impl Status {
    pub(super) fn of_container(&self, name: &str, spec: pods::Amounts) -> pods::Amounts {
        match self.containers.iter().find(|status| status.name == name) {
            Some(status) => self.largest(status, spec),
            None => spec,
        }
    }

    /// The status also sums up resources that only the containers ask for, and those are left to them.
    pub(super) fn of_pod(&self, spec: pods::Amounts) -> pods::Amounts {
        let mut counted = self.largest(&self.pod, spec.clone());
        counted.retain(|resource, _| spec.contains_key(resource));
        counted
    }

    /// Until a resize is done, the pod holds the most of what it wants, was granted and has.
    fn largest(&self, status: &ContainerStatus, mut spec: pods::Amounts) -> pods::Amounts {
        let Some(in_force) = &status.resources else {
            return spec;
        };
        if self.infeasible {
            spec.clear();
        }
        for (resource, Scalar(held)) in in_force.requests.iter().chain(&status.allocated_resources)
        {
            let counted = spec.get(resource).and_then(|text| quantity::parse(text));
            if quantity::parse(held) > counted {
                spec.insert(resource.clone(), held.clone());
            }
        }
        spec
    }
}
