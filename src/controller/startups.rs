//! Reads how far a starting member's DaemonSets and CSI drivers are.

use std::cell::RefCell;
use std::collections::HashMap;
use std::time::Duration;

use k8s_openapi::api::apps::v1 as apps;
use k8s_openapi::api::storage::v1 as storage;
use k8s_openapi::jiff::Timestamp;
use kube::Resource;
use kube::core::ObjectMeta;
use serde::Deserialize;
use serde_json::Value;
use tokio::time::Instant;

use super::Shared;
use super::pools::run_all;
use super::rollout::{Evidence, Member};
use crate::api::node_pool::Startup;
use crate::cluster::pods::{self, Pod};
use crate::cluster::{Api, Object};
use crate::error::Result;

/// However busy the pool is, a node that still waits is not asked about more often.
const KEPT_FOR: Duration = Duration::from_millis(700);

#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = apps::DaemonSet)]
struct DaemonSet {
    metadata: ObjectMeta,
    spec: Templated,
}

#[derive(Clone, Debug, Deserialize)]
struct Templated {
    template: Pod,
}

#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = storage::CSINode)]
struct CsiNode {
    metadata: ObjectMeta,
    #[serde(default)]
    spec: Value,
}

impl Object for DaemonSet {
    const NOUN: &str = "DaemonSet";
}

impl Object for CsiNode {
    const NOUN: &str = "CSINode";
}

/// What each node was last found to wait for.
#[derive(Default)]
pub struct Startups(RefCell<HashMap<String, (Instant, String)>>);

impl Startups {
    pub async fn find_awaited(
        &self,
        context: &Shared,
        members: &mut [Member<'_>],
        now: Timestamp,
    ) -> Result<()> {
        self.0
            .borrow_mut()
            .retain(|_, (read, _)| read.elapsed() < KEPT_FOR);
        let find = async |member: &mut Member<'_>| {
            let Some(startup) = member.needs_evidence(now) else {
                return Ok(());
            };
            let name = member.name().to_owned();
            let known = self
                .0
                .borrow()
                .get(&name)
                .map(|(_, awaited)| awaited.clone());
            if known.is_some() {
                member.awaited = known;
                return Ok(());
            }
            // One object that cannot be read must not stop the pool's other members.
            member.awaited = match read(&context.api, startup, &name).await {
                Ok(evidence) => evidence.awaited(startup, &member.node, now),
                Err(error) if error.transient => return Err(error),
                Err(error) => Some(error.message),
            };
            self.0.borrow_mut().extend(
                member
                    .awaited
                    .clone()
                    .map(|awaited| (name, (Instant::now(), awaited))),
            );
            Ok(())
        };
        run_all(members.iter_mut().map(&find)).await.map(drop)
    }
}

async fn read(api: &Api, startup: &Startup, node: &str) -> Result<Evidence> {
    let mut evidence = Evidence {
        pods: pods::of_node_from_cache(api, &node.parse()?).await?,
        ..Evidence::default()
    };
    if !startup.csi_drivers.is_empty() {
        let found = api.read_if_present(api.all::<CsiNode>().get(node)).await?;
        let drivers = found
            .iter()
            .filter_map(|it| it.spec["drivers"].as_array())
            .flatten();
        evidence.drivers = drivers
            .filter_map(|it| Some(it["name"].as_str()?.to_owned()))
            .collect();
    }
    for wanted in &startup.daemon_sets {
        if let Some((namespace, name)) = wanted
            .split_once('/')
            .filter(|_| !evidence.has_a_pod_of(wanted))
        {
            let found = api
                .read_if_present(api.within::<DaemonSet>(namespace).get(name))
                .await?;
            evidence
                .templates
                .insert(wanted.clone(), found.map(|it| it.spec.template));
        }
    }
    Ok(evidence)
}
