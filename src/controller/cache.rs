//! The objects of one kind, kept current by a watch.
//!
//! kube's own store knows only what the watch has shown. This one also takes the answers to the
//! controller's writes, or it might give out a turn again that it has only just given.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::{Arc, Mutex};

use futures_util::StreamExt;
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, Event, watcher};
use kube::{Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tokio::sync::watch;

use super::lock;
use crate::cluster::{Api, describe_watch_error};

pub struct Cache<K> {
    objects: Mutex<BTreeMap<String, Arc<K>>>,
    /// Whether a new version of an object is worth a reconciliation.
    differs: fn(&K, &K) -> bool,
    /// It is true from the end of the first list, and is sent again with each change.
    changes: watch::Sender<bool>,
}

impl<K> Cache<K>
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static,
{
    pub fn new(differs: fn(&K, &K) -> bool) -> Self {
        Self {
            objects: Mutex::default(),
            differs,
            changes: watch::Sender::new(false),
        }
    }

    pub fn get(&self, name: &str) -> Option<Arc<K>> {
        lock(&self.objects).get(name).cloned()
    }

    /// In the order of their names.
    pub fn all(&self) -> Vec<Arc<K>> {
        lock(&self.objects).values().cloned().collect()
    }

    pub fn changes(&self) -> watch::Receiver<bool> {
        self.changes.subscribe()
    }

    /// Takes the answer to a write, unless the object has gone meanwhile.
    pub fn update(&self, object: K) {
        if self.get(&object.name_any()).is_some() {
            self.put(object);
        }
    }

    fn put(&self, object: K) {
        let old = self.get(&object.name_any());
        if old.as_ref().is_some_and(|old| is_newer(&**old, &object)) {
            return;
        }
        let is_news = old.is_none_or(|old| (self.differs)(&old, &object));
        lock(&self.objects).insert(object.name_any(), Arc::new(object));
        if is_news {
            self.changes.send_modify(|_| {});
        }
    }

    pub async fn follow(&self, api: &Api, config: watcher::Config) {
        let mut events = watcher(api.all::<K>(), config).default_backoff().boxed();
        let mut listed = BTreeMap::new();
        while let Some(event) = events.next().await {
            match event {
                Err(error) => tracing::warn!(
                    "watching {}: {}",
                    K::plural(&()),
                    describe_watch_error(api, error)
                ),
                Ok(Event::Init) => listed.clear(),
                Ok(Event::InitApply(object)) => {
                    drop(listed.insert(object.name_any(), Arc::new(object)))
                }
                Ok(Event::InitDone) => self.replace(std::mem::take(&mut listed)),
                Ok(Event::Apply(object)) => self.put(object),
                Ok(Event::Delete(object)) => {
                    lock(&self.objects).remove(&object.name_any());
                    self.changes.send_modify(|_| {});
                }
            }
        }
    }

    fn replace(&self, mut listed: BTreeMap<String, Arc<K>>) {
        let mut objects = lock(&self.objects);
        for (name, object) in &mut listed {
            if let Some(known) = objects
                .get(name)
                .filter(|known| is_newer(&***known, &**object))
            {
                *object = known.clone();
            }
        }
        *objects = listed;
        self.changes.send_replace(true);
    }
}

/// The versions of one object are etcd's revisions, which only grow.
fn is_newer<K: Resource>(one: &K, other: &K) -> bool {
    let version = |object: &K| {
        object
            .meta()
            .resource_version
            .as_ref()?
            .parse::<u128>()
            .ok()
    };
    one.meta().uid == other.meta().uid && version(one) > version(other)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::cluster::node_summary::NodeSummary;

    fn node(version: &str, label: &str) -> NodeSummary {
        let metadata = json!({"name": "a", "resourceVersion": version, "labels": {label: ""}});
        serde_json::from_value(json!({"metadata": metadata})).unwrap()
    }

    #[test]
    fn a_late_watch_undoes_no_write_and_a_heartbeat_wakes_nobody() {
        let cache = Cache::new(NodeSummary::differs_from);
        cache.put(node("8", "old"));
        cache.update(node("10", "new"));
        let changes = cache.changes();

        cache.put(node("9", "old"));
        cache.put(node("11", "new"));
        assert!(!changes.has_changed().unwrap());

        cache.replace([("a".to_owned(), Arc::new(node("9", "old")))].into());
        assert!(cache.get("a").unwrap().labels().contains_key("new"));
    }
}
