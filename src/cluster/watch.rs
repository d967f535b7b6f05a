//! Follows one object by name, which is all that a node may watch.

use std::marker::PhantomData;
use std::time::Duration;

use http::StatusCode;
use http_body_util::BodyExt;
use kube::client::Body;
use kube::core::ObjectMeta;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::{Instant, timeout_at};

use super::api::{Api, MAX_BODY_BYTES};
use crate::error::{Error, Result};

/// The server is asked to end each watch within this range, so a dead connection is noticed.
const LIFETIME_SECONDS: std::ops::Range<u64> = 420..600;
const GRACE: Duration = Duration::from_secs(15);

pub struct Watch<T> {
    api: Api,
    query: String,
    /// Where to resume. Without it, the object is listed afresh.
    version: Option<String>,
    /// When the object was last listed.
    listed: Instant,
    stream: Option<Stream>,
    object: PhantomData<T>,
}

type Quiet<'a> = Option<(Duration, &'a Error)>;

struct Stream {
    body: Body,
    buffer: Vec<u8>,
    ends: Instant,
}

impl<T: DeserializeOwned> Watch<T> {
    pub fn new(api: &Api, collection: &str, name: &str) -> Self {
        let query = format!("{collection}?fieldSelector=metadata.name%3D{name}");
        Self {
            api: api.clone(),
            query,
            version: None,
            listed: Instant::now(),
            stream: None,
            object: PhantomData,
        }
    }

    /// For an object that the caller holds already: only later versions follow.
    pub fn after(api: &Api, collection: &str, object: &ObjectMeta) -> Self {
        let name = object.name.as_deref().unwrap_or_default();
        Self {
            version: object.resource_version.clone(),
            ..Self::new(api, collection, name)
        }
    }

    /// The object now, on the first call; then each later version. `None` while it does not exist.
    /// After an error, call again to resume. Dropping the future loses nothing.
    pub async fn next(&mut self) -> Result<Option<T>> {
        self.advance(None).await
    }

    /// Like `next`, but fails with `unmet` when the open watch has been quiet for `limit`.
    /// Only the waiting is timed, so a slow server is not mistaken for one with no news.
    pub async fn next_or(&mut self, limit: Duration, unmet: Error) -> Result<Option<T>> {
        self.advance(Some((limit, &unmet))).await
    }

    async fn advance(&mut self, quiet: Quiet<'_>) -> Result<Option<T>> {
        let object = self.next_value(quiet).await.inspect_err(|error| {
            self.stream = None;
            if error.status.is_some() {
                self.version = None;
            }
        })?;
        object
            .map(|object| self.api.decode(object.to_string().as_bytes()))
            .transpose()
    }

    async fn next_value(&mut self, quiet: Quiet<'_>) -> Result<Option<Value>> {
        let version_of = |object: &Value| {
            object["metadata"]["resourceVersion"]
                .as_str()
                .map(str::to_owned)
        };
        loop {
            let Some(version) = self.version.clone() else {
                let list: Value = self.api.get(&self.query).await?;
                (self.version, self.listed) = (version_of(&list), Instant::now());
                return Ok(list["items"].get(0).cloned());
            };
            let Some(event) = self.next_event(&version, quiet).await? else {
                continue;
            };
            let object = &event["object"];
            if event["type"] == "ERROR" {
                let code = object["code"]
                    .as_u64()
                    .and_then(|code| StatusCode::from_u16(code.try_into().ok()?).ok());
                if code != Some(StatusCode::GONE) {
                    return Err(self
                        .api
                        .refusal(code.unwrap_or(StatusCode::INTERNAL_SERVER_ERROR), object));
                }
                (self.version, self.stream) = (None, None);
                // A server that has forgotten a list this young would do so again, and the caller would spin.
                if self.listed.elapsed() < GRACE {
                    return Err(dropped());
                }
                continue;
            }
            self.version = version_of(object);
            match event["type"].as_str() {
                Some("BOOKMARK") => {}
                Some("DELETED") => return Ok(None),
                _ => return Ok(Some(object.clone())),
            }
        }
    }

    /// `None` when the watch has lived out its time.
    async fn next_event(&mut self, version: &str, quiet: Quiet<'_>) -> Result<Option<Value>> {
        let stream = match &mut self.stream {
            Some(stream) => stream,
            vacant => {
                let seconds = fastrand::u64(LIFETIME_SECONDS);
                let options =
                    format!("watch=true&allowWatchBookmarks=true&timeoutSeconds={seconds}");
                let body = self
                    .api
                    .stream(&format!(
                        "{}&{options}&resourceVersion={version}",
                        self.query
                    ))
                    .await?;
                vacant.insert(Stream {
                    body,
                    buffer: Vec::new(),
                    ends: Instant::now() + Duration::from_secs(seconds),
                })
            }
        };
        loop {
            if let Some(end) = stream.buffer.iter().position(|byte| *byte == b'\n') {
                return self
                    .api
                    .decode(stream.buffer.drain(..=end).as_slice())
                    .map(Some);
            }
            let deadline = quiet.map_or(stream.ends + GRACE, |(limit, _)| Instant::now() + limit);
            let frame = timeout_at(deadline, stream.body.frame()).await;
            if let (Err(_), Some((_, unmet))) = (&frame, quiet) {
                return Err(unmet.clone());
            }
            match frame {
                Ok(Some(Ok(frame))) if stream.buffer.len() < MAX_BODY_BYTES => {
                    stream.buffer.extend(frame.data_ref().into_iter().flatten());
                }
                Ok(Some(Err(error))) => return Err(self.api.unreachable(&error)),
                Ok(None) if Instant::now() + GRACE > stream.ends => {
                    self.stream = None;
                    return Ok(None);
                }
                // An early end is an error, so that the caller backs off before it reconnects.
                _ => return Err(dropped()),
            }
        }
    }
}

fn dropped() -> Error {
    Error::cluster("the API server dropped a watch").transient()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::cluster::mock::{Mock, Reply};

    #[tokio::test]
    async fn resumes_after_a_drop_and_lists_again_when_history_is_gone() {
        let object = |version: &str| json!({"metadata": {"resourceVersion": version}});
        let event =
            |kind: &str, object: Value| format!("{}\n", json!({"type": kind, "object": object}));
        let mock = Mock::serve(vec![
            Reply::json(
                200,
                json!({"metadata": {"resourceVersion": "1"}, "items": []}),
            ),
            Reply::Text(
                200,
                event("ADDED", object("2")) + &event("BOOKMARK", object("3")),
            ),
            Reply::Text(200, event("ERROR", json!({"code": 410}))),
            Reply::json(
                200,
                json!({"metadata": {"resourceVersion": "9"}, "items": [object("8")]}),
            ),
            Reply::Text(200, event("DELETED", object("10"))),
        ]);
        let mut watch = Watch::<Value>::new(&mock.api(), "/things", "a");
        assert_eq!(watch.next().await, Ok(None));
        assert_eq!(watch.next().await, Ok(Some(object("2"))));
        assert!(watch.next().await.unwrap_err().transient);
        watch.listed -= GRACE;
        assert_eq!(watch.next().await, Ok(Some(object("8"))));
        assert_eq!(watch.next().await, Ok(None));
        assert!(
            mock.requests()[2].contains("resourceVersion=3"),
            "{:?}",
            mock.requests()
        );
    }

    #[tokio::test]
    async fn history_that_is_gone_at_once_is_an_error_to_back_off_from() {
        let list = || {
            Reply::json(
                200,
                json!({"metadata": {"resourceVersion": "1"}, "items": []}),
            )
        };
        let gone = format!("{}\n", json!({"type": "ERROR", "object": {"code": 410}}));
        let mock = Mock::serve(vec![list(), Reply::Text(200, gone), list()]);
        let mut watch = Watch::<Value>::new(&mock.api(), "/things", "a");
        assert_eq!(
            [watch.next().await, watch.next().await, watch.next().await],
            [Ok(None), Err(dropped()), Ok(None)]
        );
    }
}
