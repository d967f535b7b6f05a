//! Follows one object by name, which is all that a node may watch.

use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::LocalBoxStream;
use kube::runtime::watcher::{self, Event, watcher};

use super::transport::WATCH_SECONDS;
use super::{Api, Decoded, Object};
use crate::error::{Error, Result};

pub struct Watch<K> {
    api: Api,
    name: String,
    events: Option<LocalBoxStream<'static, watcher::Result<Event<Decoded<K>>>>>,
    /// What the list that begins the watch has shown so far.
    listed: Option<K>,
}

impl<K: Object<DynamicType = ()>> Watch<K> {
    pub fn new(api: &Api, name: &str) -> Self {
        Self {
            api: api.clone(),
            name: name.to_owned(),
            events: None,
            listed: None,
        }
    }

    /// The object now, on the first call and after an error; otherwise its next version. `None`
    /// while it does not exist.
    pub async fn next(&mut self) -> Result<Option<K>> {
        let next = if self.events.is_some() {
            self.advance().await
        } else {
            self.api.clone().in_time(self.advance()).await.flatten()
        };
        if next.is_err() {
            self.events = None;
        }
        next
    }

    /// Like `next`, but fails with `unmet` when the open watch has been quiet for `limit`.
    pub async fn next_or(&mut self, limit: Duration, unmet: Error) -> Result<Option<K>> {
        if self.events.is_none() {
            return self.next().await;
        }
        let next = tokio::time::timeout(limit, self.next()).await;
        next.unwrap_or(Err(unmet))
    }

    async fn advance(&mut self) -> Result<Option<K>> {
        let events = self.events.get_or_insert_with(|| {
            let selector = format!("metadata.name={}", self.name);
            let config = watcher::Config::default()
                .fields(&selector)
                .timeout(fastrand::u32(WATCH_SECONDS));
            watcher(self.api.all(), config).boxed_local()
        });
        while let Some(event) = events.next().await {
            match event.map_err(|error| describe(&self.api, error))? {
                Event::Init => self.listed = None,
                Event::InitApply(object) => self.listed = Some(object.read()?),
                Event::InitDone => return Ok(self.listed.take()),
                Event::Apply(object) => return Ok(Some(object.read()?)),
                Event::Delete(_) => return Ok(None),
            }
        }
        Err(Error::cluster("a watch has ended").transient())
    }
}

pub fn describe(api: &Api, error: watcher::Error) -> Error {
    match error {
        watcher::Error::InitialListFailed(error) => api.describe(&error),
        // The next attempt lists afresh, and that shows whether the cause lasts.
        watcher::Error::WatchStartFailed(error) | watcher::Error::WatchFailed(error) => {
            api.describe(&error).transient()
        }
        watcher::Error::WatchError(status) => api.describe(&kube::Error::Api(status)).transient(),
        watcher::Error::NoResourceVersion => Error::cluster(error).transient(),
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Node;
    use serde_json::{Value, json};

    use super::*;
    use crate::cluster::mock::{Mock, Reply};

    fn node(version: &str) -> Value {
        json!({"metadata": {"resourceVersion": version}})
    }

    fn list(items: &[Value]) -> Reply {
        let list = json!({"metadata": {"resourceVersion": "1"}, "items": items});
        Reply::json(200, list)
    }

    fn event(kind: &str, object: Value) -> Reply {
        let event = json!({"type": kind, "object": object});
        Reply::Text(200, format!("{event}\n"))
    }

    /// What each of `count` calls gives: a version, `none` or `retry`.
    async fn seen(replies: Vec<Reply>, count: usize) -> Vec<String> {
        let mut watch = Watch::<Node>::new(&Mock::serve(replies).api(), "a");
        let mut seen = Vec::new();
        for _ in 0..count {
            seen.push(match watch.next().await {
                Ok(Some(node)) => node.metadata.resource_version.unwrap(),
                Ok(None) => "none".into(),
                Err(error) if error.transient => "retry".into(),
                Err(error) => error.message,
            });
        }
        seen
    }

    #[tokio::test]
    async fn an_early_end_is_an_error_to_back_off_from_and_no_change_is_missed() {
        let replies = vec![
            list(&[]),
            event("ADDED", node("2")),
            list(&[node("8")]),
            event("DELETED", node("9")),
        ];
        assert_eq!(seen(replies, 5).await, ["none", "2", "retry", "8", "none"]);
    }

    #[tokio::test]
    async fn history_that_is_gone_at_once_is_an_error_to_back_off_from() {
        let replies = vec![list(&[]), event("ERROR", json!({"code": 410})), list(&[])];
        assert_eq!(seen(replies, 3).await, ["none", "retry", "none"]);
    }
}
