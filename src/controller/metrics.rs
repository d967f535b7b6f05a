//! The controller's page at `/metrics`. Only the leader shows pools.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use crate::api::pool_status::{CONFLICT, HALTED, NodePoolStatus, UPDATED};

type ByPool = Family<Vec<(&'static str, String)>, Gauge>;

/// The name and the help of each gauge of a pool.
const OF_A_POOL: [(&str, &str); 5] = [
    ("pool_nodes", "The members that have a Node"),
    ("pool_updated_nodes", "The members that are up to date"),
    ("pool_updated", "Whether every member is up to date"),
    ("pool_halted", "Whether the rollout is halted"),
    ("pool_conflict", "Whether a member is in another pool too"),
];

/// Its clones share their values.
#[derive(Clone, Default)]
pub struct Metrics {
    pub leader: Gauge,
    pub node_patches: Counter,
    pub approvals: Counter,
    pub refusals: Counter,
    pub admissions: Counter,
    pub denials: Counter,
    pub errors: Counter,
    of_pools: [ByPool; 5],
}

impl Metrics {
    pub fn registry(&self) -> Registry {
        let mut registry = Registry::with_prefix("nodereg");
        let help = "Whether this controller leads";
        registry.register("controller_leader", help, self.leader.clone());
        let help = "Patches of Nodes";
        registry.register("controller_node_patches", help, self.node_patches.clone());
        let help = "Serving certificates that were approved";
        registry.register("controller_approvals", help, self.approvals.clone());
        let help = "Events about a serving certificate that is left pending";
        registry.register("controller_refusals", help, self.refusals.clone());
        let help = "Requests by a token that were approved";
        registry.register("controller_admissions", help, self.admissions.clone());
        let help = "Requests by a token that were denied";
        registry.register("controller_denials", help, self.denials.clone());
        let help = "Reconciliations that failed";
        registry.register("controller_errors", help, self.errors.clone());
        for ((name, help), family) in OF_A_POOL.into_iter().zip(&self.of_pools) {
            registry.register(name, help, family.clone());
        }
        registry
    }

    pub fn show(&self, pool: &str, status: &NodePoolStatus) {
        let holds = |kind: &str| {
            let mut conditions = status.conditions.iter();
            conditions.any(|it| it.type_ == kind && it.status == "True")
        };
        let values = [
            status.nodes,
            status.updated,
            holds(UPDATED).into(),
            holds(HALTED).into(),
            holds(CONFLICT).into(),
        ];
        let labels = vec![("pool", pool.to_owned())];
        for (family, value) in self.of_pools.iter().zip(values) {
            family.get_or_create(&labels).set(value.into());
        }
    }

    pub fn forget(&self, pool: &str) {
        for family in &self.of_pools {
            family.remove(&vec![("pool", pool.to_owned())]);
        }
    }

    pub fn stand_down(&self) {
        self.leader.set(0);
        self.of_pools.iter().for_each(ByPool::clear);
    }
}
