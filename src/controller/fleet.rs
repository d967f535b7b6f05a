//! The cluster as the controller knows it, and who is in which pool.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use futures_util::{Stream, StreamExt, stream};
use kube::{Resource, ResourceExt};
use tokio::sync::watch;

use super::cache::Cache;
use super::{lock, watch_config};
use crate::api::node_config::{self, StoredNodeConfig};
use crate::api::node_pool::{NodePool, NodePoolMember};
use crate::cluster::node_summary::NodeSummary;
use crate::cluster::{self, Api};
use crate::model::profile::Published;

pub struct Fleet {
    pub nodes: Cache<NodeSummary>,
    pub pools: Cache<NodePool>,
    pub records: Cache<NodePoolMember>,
    node_config: Cache<StoredNodeConfig>,
    roster: Mutex<KeptRoster>,
}

/// A roster is worked out again only after one of these has changed.
struct KeptRoster {
    sources: [watch::Receiver<bool>; 2],
    roster: Arc<Roster>,
}

fn has_new_spec<K: Resource>(old: &K, new: &K) -> bool {
    (&old.meta().uid, old.meta().generation) != (&new.meta().uid, new.meta().generation)
}

impl Default for Fleet {
    fn default() -> Self {
        let (pools, records) = (Cache::new(has_new_spec), Cache::new(has_new_spec));
        Self {
            roster: Mutex::new(KeptRoster {
                sources: [pools.changes(), records.changes()],
                roster: Arc::default(),
            }),
            nodes: Cache::new(NodeSummary::differs_from),
            node_config: Cache::new(has_new_spec),
            pools,
            records,
        }
    }
}

impl Fleet {
    pub async fn follow(&self, api: &Api) {
        let the_one = format!("metadata.name={}", node_config::NAME);
        tokio::join!(
            self.nodes.follow(api, watch_config()),
            self.pools.follow(api, watch_config()),
            self.records.follow(api, watch_config()),
            self.node_config
                .follow(api, watch_config().fields(&the_one)),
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

    pub fn latency_profile(&self) -> Published {
        let object = self.node_config.get(node_config::NAME);
        object
            .as_deref()
            .map_or(Published::Absent, cluster::node_config::read)
    }

    pub fn roster(&self) -> Arc<Roster> {
        let mut kept = lock(&self.roster);
        if kept
            .sources
            .iter()
            .any(|source| source.has_changed().unwrap_or(true))
        {
            kept.sources
                .iter_mut()
                .for_each(watch::Receiver::mark_unchanged);
            kept.roster = Arc::new(Roster::of(&self.pools.all(), &self.records.all()));
        }
        kept.roster.clone()
    }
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

/// The pools that claim each node, and whether by token. Nothing that a node can write goes into it.
#[derive(Debug, Default)]
pub struct Roster(BTreeMap<String, BTreeMap<String, bool>>);

#[derive(Debug, PartialEq, Eq)]
pub enum Place<'a> {
    Nowhere,
    In { pool: &'a str, by_token: bool },
    Conflict(Vec<&'a str>),
}

impl Roster {
    pub fn of(pools: &[Arc<NodePool>], records: &[Arc<NodePoolMember>]) -> Self {
        let mut claims: BTreeMap<String, BTreeMap<String, bool>> = BTreeMap::new();
        let names: Vec<String> = pools.iter().map(|pool| pool.name_any()).collect();
        for (pool, name) in pools.iter().zip(&names) {
            for node in &pool.spec.node_names {
                claims
                    .entry(node.clone())
                    .or_default()
                    .insert(name.clone(), false);
            }
        }
        for record in records
            .iter()
            .filter(|record| names.contains(&record.spec.pool))
        {
            claims
                .entry(record.name_any())
                .or_default()
                .insert(record.spec.pool.clone(), true);
        }
        Self(claims)
    }

    pub fn place_of(&self, node: &str) -> Place<'_> {
        let claims: Vec<(&String, &bool)> = self.0.get(node).into_iter().flatten().collect();
        match claims[..] {
            [] => Place::Nowhere,
            [(pool, by_token)] => Place::In {
                pool,
                by_token: *by_token,
            },
            _ => Place::Conflict(claims.iter().map(|(pool, _)| pool.as_str()).collect()),
        }
    }
}
