//! Sorts the nodes that a pool has to do with.

use std::sync::Arc;

use kube::ResourceExt;

use super::fleet::{Fleet, Place, keeper_of};
use super::rollout::{Behind, Lag, Role};
use crate::api::member::POOL_UID;
use crate::api::node_pool::NodePool;
use crate::cluster::node_summary::NodeSummary;
use crate::model::join;

#[derive(Default)]
pub struct Census {
    /// The Nodes that the rollout is for, in the order of their names.
    pub members: Vec<(Arc<NodeSummary>, Role)>,
    /// The names that the pool claims, and can do nothing for.
    pub absent: Vec<Behind>,
    /// The Nodes of a pool of this name that has been deleted.
    pub orphans: Vec<Arc<NodeSummary>>,
}

impl Census {
    pub fn of(fleet: &Fleet, pool: &str, object: Option<&NodePool>) -> Self {
        let roster = fleet.roster();
        let mut census = Self::default();
        for name in fleet.names_in(pool) {
            let place = roster.place_of(&name);
            let absence = match &place {
                Place::Conflict(pools) if pools.contains(&pool) => {
                    Some((Lag::Conflict, format!("in {}", join(pools, " and "))))
                }
                // An autoscaler deletes the Nodes of members by token, and that is no fault.
                Place::In {
                    pool: own,
                    by_token: false,
                } if *own == pool && !fleet.nodes.has(&name) => Some((
                    Lag::NoNode,
                    "nodeNames lists it, and there is no such Node".to_owned(),
                )),
                _ => None,
            };
            let node = fleet.nodes.get(&name);
            census.absent.extend(absence.map(|(lag, message)| Behind {
                lag,
                node: name,
                message,
            }));
            let Some(node) = node else {
                continue;
            };
            let uid = node.labels().get(POOL_UID);
            let is_orphan =
                object.is_none_or(|it| uid.is_some() && uid != it.metadata.uid.as_ref());
            let role = match place {
                Place::In {
                    pool: own,
                    by_token,
                } if own == pool && by_token => Role::ByToken,
                Place::In { pool: own, .. } if own == pool => Role::Listed,
                _ if keeper_of(&node) != Some(pool) => continue,
                Place::Nowhere if !is_orphan => Role::Leaving,
                Place::Conflict(pools) if pools.contains(&pool) => Role::Contested,
                Place::Unknown => Role::Contested,
                Place::Nowhere | Place::Conflict(_) if is_orphan => {
                    census.orphans.push(node);
                    continue;
                }
                Place::Nowhere | Place::In { .. } | Place::Conflict(_) => continue,
            };
            census.members.push((node, role));
        }
        census
    }
}
