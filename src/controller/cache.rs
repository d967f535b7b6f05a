//! The objects of one kind, kept current by a watch.
//!
//! kube's own store knows only what the watch has shown. This one also takes the answers to the
//! controller's writes, or it might give out a turn again that it has only just given.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use futures_util::StreamExt;
use kube::core::ObjectMeta;
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, Event, watcher};
use kube::{Resource, ResourceExt};
use tokio::sync::watch;

use super::health::Health;
use super::lock;
use crate::cluster::{Api, Decoded, Object, Unreadable};

type Entry<K> = Result<Arc<K>, Arc<Unreadable>>;

pub struct Cache<K> {
    objects: Mutex<BTreeMap<String, Entry<K>>>,
    /// Whether a new version of an object is worth a reconciliation.
    differs: fn(&K, &K) -> bool,
    /// It is true from the end of the first list, and is sent again with each change.
    changes: watch::Sender<bool>,
    /// The names of the objects that have changed since anyone asked.
    changed: Mutex<BTreeSet<String>>,
}

impl<K: Object<DynamicType = ()>> Cache<K> {
    pub fn new(differs: fn(&K, &K) -> bool) -> Self {
        Self {
            objects: Mutex::default(),
            differs,
            changes: watch::Sender::new(false),
            changed: Mutex::default(),
        }
    }

    pub fn entry(&self, name: &str) -> Option<Entry<K>> {
        lock(&self.objects).get(name).cloned()
    }

    /// `None` also if it cannot be read.
    pub fn get(&self, name: &str) -> Option<Arc<K>> {
        self.entry(name)?.ok()
    }

    pub fn has(&self, name: &str) -> bool {
        lock(&self.objects).contains_key(name)
    }

    /// Those that can be read, in the order of their names.
    pub fn all(&self) -> Vec<Arc<K>> {
        lock(&self.objects).values().flatten().cloned().collect()
    }

    pub fn unreadable(&self) -> Vec<Arc<Unreadable>> {
        let objects = lock(&self.objects);
        let errors = objects.values().filter_map(|entry| entry.as_ref().err());
        errors.cloned().collect()
    }

    pub fn changes(&self) -> watch::Receiver<bool> {
        self.changes.subscribe()
    }

    /// Takes the answer to a write, unless the object has gone meanwhile.
    pub fn update(&self, object: Decoded<K>) {
        if self.has(&object.name_any()) {
            self.put(object);
        }
    }

    pub fn put(&self, object: Decoded<K>) {
        let (name, new) = self.admit(object);
        let is_new = match (self.entry(&name), &new) {
            (Some(old), _) if is_newer(&old, &new) => return,
            (Some(Ok(old)), Ok(new)) => (self.differs)(&old, new),
            _ => true,
        };
        lock(&self.objects).insert(name.clone(), new);
        if is_new {
            self.announce(name);
        }
    }

    pub fn remove(&self, name: String) {
        lock(&self.objects).remove(&name);
        self.announce(name);
    }

    fn announce(&self, name: String) {
        lock(&self.changed).insert(name);
        self.changes.send_modify(|_| {});
    }

    pub fn take_changed(&self) -> BTreeSet<String> {
        std::mem::take(&mut lock(&self.changed))
    }

    /// Logs an object as it becomes unreadable.
    fn admit(&self, object: Decoded<K>) -> (String, Entry<K>) {
        let name = object.name_any();
        if let Err(new) = &object.0
            && !matches!(self.entry(&name), Some(Err(old)) if old.error == new.error)
        {
            tracing::warn!("{}", new.error);
        }
        (name, object.0.map(Arc::new).map_err(Arc::from))
    }

    pub async fn follow(&self, api: &Api, health: &Health, config: watcher::Config) {
        let fields = config.field_selector.clone();
        let mut events = watcher(api.all::<K>(), config).default_backoff().boxed();
        let fault = || health.fault(format!("listing {}", K::plural(&())), "it has not finished");
        let mut listed = BTreeMap::new();
        let mut unlisted = Some(fault());
        while let Some(event) = events.next().await {
            match event {
                Err(error) => {
                    if matches!(error, watcher::Error::InitialListFailed(_)) {
                        unlisted.get_or_insert_with(fault).update("it has failed");
                    }
                    health.outlast::<K>(api, fields.as_deref(), error).await;
                }
                Ok(Event::Init) => listed.clear(),
                Ok(Event::InitApply(object)) => listed.extend([self.admit(object)]),
                Ok(Event::InitDone) => {
                    self.replace(std::mem::take(&mut listed));
                    unlisted = None;
                }
                Ok(Event::Apply(object)) => self.put(object),
                Ok(Event::Delete(object)) => self.remove(object.name_any()),
            }
        }
    }

    fn replace(&self, mut listed: BTreeMap<String, Entry<K>>) {
        let mut objects = lock(&self.objects);
        for (name, object) in &mut listed {
            if let Some(known) = objects.get(name).filter(|known| is_newer(known, object)) {
                *object = known.clone();
            }
        }
        lock(&self.changed).extend(objects.keys().chain(listed.keys()).cloned());
        *objects = listed;
        self.changes.send_replace(true);
    }
}

fn metadata<K: Resource>(entry: &Entry<K>) -> &ObjectMeta {
    entry.as_deref().map_or_else(|it| &it.metadata, K::meta)
}

/// The versions of one object are etcd's revisions, which only grow.
fn is_newer<K: Resource>(one: &Entry<K>, other: &Entry<K>) -> bool {
    let version = |it: &ObjectMeta| it.resource_version.as_ref()?.parse::<u128>().ok();
    let one = metadata(one);
    let other = metadata(other);
    one.uid == other.uid && version(one) > version(other)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::cluster::node_summary::NodeSummary;

    fn node(version: &str, label: &str) -> Decoded<NodeSummary> {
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

        cache.replace([cache.admit(node("9", "old"))].into());
        assert!(cache.get("a").unwrap().labels().contains_key("new"));
    }
}
