//! Removes a `NodePoolMember` that has outlived its pool or its Node.

use std::pin::pin;
use std::time::Duration;

use futures_util::StreamExt;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::api::{DeleteParams, Patch, PatchParams, Preconditions};
use kube::{Resource, ResourceExt};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::{RETRY, Shared};
use crate::api::node_pool::{NodePool, NodePoolMember};
use crate::error::Result;

/// Says since when the record has had no Node or no pool.
pub const UNUSED_SINCE: &str = "nodereg.io/unused-since";
/// A host has this long to join, or to register again. So has a backup to bring the pool back.
const GRACE: SignedDuration = SignedDuration::from_hours(24);
const PERIOD: Duration = Duration::from_mins(1);

#[derive(Debug, PartialEq)]
pub enum Care {
    /// A merge patch of its metadata.
    Patch(Value),
    Delete,
}

/// The pool owns the record, so that the cluster deletes the two together.
pub fn care_for(
    record: &NodePoolMember,
    pool: Option<&NodePool>,
    has_node: bool,
    now: Timestamp,
) -> Option<Care> {
    let pool = pool.filter(|pool| record.is_of(pool));
    if let Some(pool) = pool.filter(|_| record.owner_references().is_empty()) {
        return Some(Care::Patch(
            json!({"ownerReferences": [pool.owner_ref(&())?]}),
        ));
    }
    let noted = record.annotations().get(UNUSED_SINCE);
    let note =
        |time: Option<Timestamp>| Some(Care::Patch(json!({"annotations": {UNUSED_SINCE: time}})));
    match noted.and_then(|text| text.parse::<Timestamp>().ok()) {
        _ if has_node && pool.is_some() => noted.and(note(None)),
        Some(since) => (now.duration_since(since) > GRACE).then_some(Care::Delete),
        None => note(Some(now)),
    }
}

pub async fn run(context: &Shared) {
    let fleet = &context.fleet;
    let mut changes = pin!(fleet.changes_of_pools());
    loop {
        for name in fleet.records.all().iter().map(|it| it.name_any()) {
            if let Err(error) = look_after(context, &name).await {
                context.note_failure(&format!("NodePoolMember {name}"), &error);
            }
        }
        sleep(RETRY).await;
        drop(timeout(PERIOD, changes.next()).await);
    }
}

async fn look_after(context: &Shared, name: &str) -> Result<()> {
    let Shared { api, fleet, .. } = context;
    let Some(record) = fleet.records.get(name) else {
        return Ok(());
    };
    let pool = fleet.pool(&record.spec.pool).map(|(pool, _)| pool);
    let records = api.all::<NodePoolMember>();
    let written = match care_for(
        &record,
        pool.as_deref(),
        fleet.nodes.has(name),
        (context.clock)(),
    ) {
        None => return Ok(()),
        Some(Care::Patch(mut metadata)) => {
            metadata["resourceVersion"] = json!(record.resource_version());
            let patch = Patch::Merge(json!({"metadata": metadata}));
            let patched = api
                .call(records.patch(name, &PatchParams::default(), &patch))
                .await;
            patched.map(|record| fleet.records.update(record))
        }
        Some(Care::Delete) => {
            let preconditions = Preconditions {
                resource_version: record.resource_version(),
                uid: None,
            };
            let params = DeleteParams::default().preconditions(preconditions);
            api.call(records.delete(name, &params)).await.map(drop)
        }
    };
    match written {
        Err(error) if matches!(error.status, Some(404 | 409)) => Ok(()),
        written => written,
    }
}
