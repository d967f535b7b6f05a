//! The cluster as the controller knows it, and who is in which pool.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard};

use futures_util::{Stream, StreamExt, stream};
use kube::{Resource, ResourceExt};
use tokio::sync::watch;

use super::cache::Cache;
use super::health::Health;
use super::{lock, watch_config};
use crate::api::member;
use crate::api::node_config::{self, StoredNodeConfig};
use crate::api::node_pool::{NodePool, NodePoolMember, NodePoolSpec, RETRY};
use crate::cluster::node_summary::NodeSummary;
use crate::cluster::{self, Api, Unreadable};
use crate::error::Error;
use crate::model::label::Labels;
use crate::model::profile::NodeConfigView;

pub struct Fleet {
    pub nodes: Cache<NodeSummary>,
    pub pools: Cache<NodePool>,
    pub records: Cache<NodePoolMember>,
    node_config: Cache<StoredNodeConfig>,
    index: Mutex<Index>,
}

/// Finds the pools of a Node and the Nodes of a pool, so that a change costs only the pools that it concerns.
#[derive(Default)]
struct Index {
    roster: Arc<Roster>,
    /// The UID and generation of each pool in the roster.
    specs: BTreeMap<String, (Option<String>, Option<i64>)>,
    /// The pool that each Node's labels name, and the same the other way round.
    label_of: BTreeMap<String, String>,
    labelled: BTreeSet<(String, String)>,
    due: BTreeSet<String>,
}

fn has_new_spec<K: Resource>(old: &K, new: &K) -> bool {
    (&old.meta().uid, old.meta().generation) != (&new.meta().uid, new.meta().generation)
}

/// A pool that is being deleted may lose its records first, and its members must not take that for leaving.
fn is_staying(pool: &Arc<NodePool>) -> bool {
    pool.metadata.deletion_timestamp.is_none()
}

/// The pool that the Node's labels name. One that is starting without any, because its pool went
/// as it joined, belongs to a pool with no name, which lets it go.
pub fn keeper_of(node: &NodeSummary) -> Option<&str> {
    member::pool_in(node.labels()).or(node.is_starting().then_some(""))
}

impl Default for Fleet {
    fn default() -> Self {
        // A status that someone else has written is put right again.
        let pools = Cache::new(|old: &NodePool, new| {
            has_new_spec(old, new)
                || old.status != new.status
                || old.annotations().get(RETRY) != new.annotations().get(RETRY)
        });
        let records = Cache::new(|old: &NodePoolMember, new| {
            has_new_spec(old, new) || old.owner_references() != new.owner_references()
        });
        Self {
            index: Mutex::default(),
            nodes: Cache::new(NodeSummary::differs_from),
            node_config: Cache::new(has_new_spec),
            pools,
            records,
        }
    }
}

impl Fleet {
    pub async fn follow(&self, api: &Api, health: &Health) {
        let the_one = format!("metadata.name={}", node_config::NAME);
        tokio::join!(
            self.nodes.follow(api, health, watch_config()),
            self.pools.follow(api, health, watch_config()),
            self.records.follow(api, health, watch_config()),
            self.node_config
                .follow(api, health, watch_config().fields(&the_one)),
        );
    }

    /// Half a list would look as if members had left.
    pub async fn wait_until_listed(&self) {
        for mut source in self.sources() {
            drop(source.wait_for(|is_listed| *is_listed).await);
        }
    }

    pub fn changes(&self) -> impl Stream<Item = ()> + Send + use<> {
        merged(self.sources())
    }

    pub fn changes_of_pools(&self) -> impl Stream<Item = ()> + Send + use<> {
        merged([self.pools.changes(), self.records.changes()])
    }

    fn sources(&self) -> [watch::Receiver<bool>; 4] {
        [
            self.nodes.changes(),
            self.pools.changes(),
            self.records.changes(),
            self.node_config.changes(),
        ]
    }

    pub fn latency_profile(&self) -> NodeConfigView {
        match self.node_config.entry(node_config::NAME) {
            Some(Ok(object)) => cluster::node_config::read(&object),
            Some(Err(_)) => NodeConfigView::Unknown,
            None => NodeConfigView::Absent,
        }
    }

    /// For a pool that cannot be read, this is its stand-in and the reason.
    pub fn pool(&self, name: &str) -> Option<(Arc<NodePool>, Option<Error>)> {
        let found = match self.pools.entry(name)? {
            Ok(pool) => (pool, None),
            Err(pool) => (stand_in(&pool), Some(pool.error.clone())),
        };
        is_staying(&found.0).then_some(found)
    }

    /// Stand-ins included.
    pub fn all_pools(&self) -> Vec<Arc<NodePool>> {
        let mut pools = self.pools.all();
        pools.extend(self.pools.unreadable().iter().map(|pool| stand_in(pool)));
        pools.retain(is_staying);
        pools
    }

    /// Why a member of this pool cannot be read, if one cannot. It may be taking a change.
    pub fn unreadable_member_of(&self, pool: &str) -> Option<String> {
        let roster = self.roster();
        let is_member = |name: &str, labels: Option<&Labels>| {
            labels.and_then(member::pool_in) == Some(pool) || roster.claims(pool, name)
        };
        let mut nodes = self.nodes.unreadable();
        nodes.retain(|node| is_member(node.name(), node.metadata.labels.as_ref()));
        let records = self.records.unreadable().into_iter().filter(|record| {
            let node = self.nodes.get(record.name());
            record.part::<String>("/spec/pool").as_deref() == Some(pool)
                || is_member(record.name(), node.as_ref().map(|node| node.labels()))
        });
        let first = nodes.into_iter().chain(records).next()?;
        Some(first.error.message.clone())
    }

    pub fn roster(&self) -> Arc<Roster> {
        self.index().roster.clone()
    }

    /// The pools that something has happened to since the last call. Some may be gone.
    pub fn take_due(&self) -> BTreeSet<String> {
        std::mem::take(&mut self.index().due)
    }

    /// The names that the pool claims, and those of the Nodes that have its label.
    pub fn names_in(&self, pool: &str) -> BTreeSet<String> {
        let index = self.index();
        let from_first = index.labelled.range((pool.to_owned(), String::new())..);
        let labelled = from_first
            .take_while(|(label, _)| label == pool)
            .map(|(_, node)| node);
        let claimed = index.roster.members.get(pool).into_iter().flatten();
        labelled.chain(claimed).cloned().collect()
    }

    /// The index, brought up to date with the caches.
    fn index(&self) -> MutexGuard<'_, Index> {
        let mut index = lock(&self.index);
        let mut has_new_pools = !self.node_config.take_changed().is_empty();
        for name in self.pools.take_changed() {
            let pool = self.pool(&name);
            let spec = pool.map(|(pool, _)| (pool.uid(), pool.metadata.generation));
            has_new_pools |= spec.as_ref() != index.specs.get(&name);
            index.due.insert(name);
        }
        let records = self.records.take_changed();
        if has_new_pools || !records.is_empty() {
            records.iter().for_each(|name| index.concern(name));
            let pools = self.all_pools();
            let mut roster = Roster::of(&pools, &self.records.all());
            let unreadable = self.records.unreadable();
            roster.unknown = unreadable.iter().map(|it| it.name().to_owned()).collect();
            index.roster = Arc::new(roster);
            index.specs = pools
                .iter()
                .map(|it| (it.name_any(), (it.uid(), it.metadata.generation)))
                .collect();
            records.iter().for_each(|name| index.concern(name));
            // The members of any pool may have been freed, or be in conflict now.
            if has_new_pools || !unreadable.is_empty() {
                let labelled = BTreeSet::from_iter(index.label_of.values().cloned());
                index
                    .due
                    .extend(pools.iter().map(|it| it.name_any()).chain(labelled));
            }
        }
        for name in self.nodes.take_changed() {
            index.concern(&name);
            if let Some(old) = index.label_of.remove(&name) {
                index.labelled.remove(&(old, name.clone()));
            }
            let labels = self.nodes.entry(&name).and_then(|node| match node {
                Ok(node) => keeper_of(&node).map(str::to_owned),
                Err(node) => member::pool_in(node.metadata.labels.as_ref()?).map(str::to_owned),
            });
            if let Some(pool) = labels {
                index.labelled.insert((pool.clone(), name.clone()));
                index.label_of.insert(name, pool.clone());
                index.due.insert(pool);
            }
        }
        index
    }
}

impl Index {
    fn concern(&mut self, node: &str) {
        let claiming = self
            .roster
            .claims
            .get(node)
            .into_iter()
            .flat_map(BTreeMap::keys);
        self.due
            .extend(claiming.chain(self.label_of.get(node)).cloned());
    }
}

/// Stands in for a pool that cannot be read. It keeps the pool's claims, so that no other pool takes
/// its members, and its status, which says why it is halted.
fn stand_in(pool: &Unreadable) -> Arc<NodePool> {
    Arc::new(NodePool {
        metadata: pool.metadata.clone(),
        spec: NodePoolSpec {
            node_names: pool.part("/spec/nodeNames").unwrap_or_default(),
            ..NodePoolSpec::default()
        },
        status: pool.part("/status"),
    })
}

fn merged<const N: usize>(sources: [watch::Receiver<bool>; N]) -> impl Stream<Item = ()> + Send {
    let changes = |source: watch::Receiver<bool>| {
        stream::unfold(source, |mut source| async move {
            source.changed().await.ok().map(|()| ((), source))
        })
        .boxed()
    };
    stream::select_all(sources.map(changes))
}

/// Who is in which pool. Nothing that a node can write goes into it.
#[derive(Debug, Default)]
pub struct Roster {
    /// The pools that claim each node, and whether by token.
    claims: BTreeMap<String, BTreeMap<String, bool>>,
    /// The pools whose `nodeNames` have each node.
    listing: BTreeMap<String, Vec<String>>,
    /// The nodes that each pool claims.
    members: BTreeMap<String, Vec<String>>,
    /// The nodes whose `NodePoolMember` cannot be read.
    unknown: BTreeSet<String>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Place<'a> {
    Nowhere,
    In { pool: &'a str, by_token: bool },
    Conflict(Vec<&'a str>),
    Unknown,
}

impl Roster {
    pub fn of(pools: &[Arc<NodePool>], records: &[Arc<NodePoolMember>]) -> Self {
        let mut roster = Self::default();
        let mut claim = |node: String, pool: &str, by_token: bool| {
            if !by_token {
                roster
                    .listing
                    .entry(node.clone())
                    .or_default()
                    .push(pool.to_owned());
            }
            roster
                .members
                .entry(pool.to_owned())
                .or_default()
                .push(node.clone());
            roster
                .claims
                .entry(node)
                .or_default()
                .insert(pool.to_owned(), by_token);
        };
        let pools = BTreeMap::from_iter(pools.iter().map(|pool| (pool.name_any(), pool)));
        for (name, pool) in &pools {
            for node in &pool.spec.node_names {
                claim(node.clone(), name, false);
            }
        }
        for record in records {
            if pools
                .get(&record.spec.pool)
                .is_some_and(|pool| record.is_of(pool))
            {
                claim(record.name_any(), &record.spec.pool, true);
            }
        }
        roster
    }

    pub fn listing(&self, node: &str) -> Vec<String> {
        self.listing.get(node).cloned().unwrap_or_default()
    }

    fn claims(&self, pool: &str, node: &str) -> bool {
        let pools = self.claims.get(node);
        pools.is_some_and(|pools| pools.contains_key(pool))
    }

    pub fn place_of(&self, node: &str) -> Place<'_> {
        if self.unknown.contains(node) {
            return Place::Unknown;
        }
        let claims: Vec<(&String, &bool)> = self.claims.get(node).into_iter().flatten().collect();
        match claims[..] {
            [] => Place::Nowhere,
            [(pool, &by_token)] => Place::In { pool, by_token },
            _ => Place::Conflict(claims.iter().map(|(pool, _)| pool.as_str()).collect()),
        }
    }
}
