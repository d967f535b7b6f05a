//! What a pod requests, as the kubelet and the scheduler add it up.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::model::quantity::{self, Milli};

pub type Amounts = BTreeMap<String, String>;

/// The parts of a pod's spec that decide what it requests.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Sizing {
    pub containers: Vec<Container>,
    pub init_containers: Vec<Container>,
    pub resources: Resources,
    pub overhead: Amounts,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Container {
    pub name: String,
    pub resources: Resources,
    pub restart_policy: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Resources {
    pub requests: Amounts,
}

impl Sizing {
    /// The most that the pod asks for at any time. A sidecar runs beside all that starts after it.
    pub fn request(&self, resource: &str) -> Milli {
        let amount =
            |amounts: &Amounts| amounts.get(resource).and_then(|text| quantity::parse(text));
        let request =
            |container: &Container| amount(&container.resources.requests).unwrap_or_default();
        let mut sidecars = 0;
        let mut peak = 0;
        for container in &self.init_containers {
            peak = peak.max(sidecars + request(container));
            if container.restart_policy == "Always" {
                sidecars += request(container);
            }
        }
        let running = sidecars + self.containers.iter().map(request).sum::<Milli>();
        amount(&self.resources.requests).unwrap_or(peak.max(running))
            + amount(&self.overhead).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::cluster::pods::Pod;

    #[test]
    fn a_request_counts_sidecars_init_containers_and_overhead() {
        let asks = |cpu: &str, policy: &str| json!({"resources": {"requests": {"cpu": cpu}}, "restartPolicy": policy});
        let request = |init: &str| {
            let spec = json!({"initContainers": [asks("1", "Always"), asks(init, "")], "containers": [asks("2", "")], "overhead": {"cpu": "100m"}});
            serde_json::from_value::<Pod>(json!({"spec": spec}))
                .unwrap()
                .allocation("cpu")
        };
        assert_eq!([request("1"), request("5")], [3100, 6100]);
    }
}
