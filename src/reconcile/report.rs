//! The cluster's half of the pass: marks on the Node, and Events. It holds the lock only to note what it did.

use std::collections::BTreeSet;

use k8s_openapi::jiff::Timestamp;

use super::review::Review;
use super::view::View;
use crate::disk;
use crate::error::Result;
use crate::host::lock::Lock;
use crate::host::state::{Membership, Notice, State};
use crate::model::profile::Prohibited;
use crate::model::{paths, sha256};
use crate::node::events;
use crate::node::marks::{Claim, Marks};
use crate::preflight::Finding;

fn digest(finding: &Finding) -> String {
    format!(
        "{:.16}",
        sha256(format!("{} {}", finding.name, finding.message).as_bytes())
    )
}

/// Posts the queued Events, and each of `standing` that has not been reported. Says whether it patched the Node.
pub async fn mark_and_post(view: &View, review: &Review, standing: &[Finding]) -> Result<bool> {
    let (state, spec) = (&review.state, review.spec());
    let marked = match view.node.as_ref().filter(|_| !view.is_taken()) {
        Some(node) => {
            // A kubelet that registers again brings nodereg's labels, but not the record that they are nodereg's.
            let claim = if node.metadata.uid == state.node_uid {
                Claim::Nothing
            } else {
                Claim::Matching
            };
            Marks::apply(&view.api, node, spec, &state.base, claim)
                .await
                .map(|marks| !marks.is_empty())
        }
        None => Ok(false),
    };
    let (mut posted, mut reported) = (Vec::new(), BTreeSet::new());
    // While a full disk keeps the state from noting a report, this stays the same, and so does the Event.
    let last_saved = disk::modified(paths::STATE_FILE)
        .and_then(|time| time.try_into().ok())
        .unwrap_or_default();
    let post_all = async {
        for notice in &state.outbox {
            events::post(&view.api, &spec.name, notice, notice.time).await?;
            posted.push(notice);
        }
        for finding in standing
            .iter()
            .filter(|finding| !state.reported.contains(&digest(finding)))
        {
            let message = if finding.fix.is_empty() {
                finding.message.clone()
            } else {
                format!("{}. Fix: {}", finding.message, finding.fix)
            };
            let notice = Notice {
                time: Timestamp::now(),
                warning: true,
                reason: finding.name.clone(),
                message,
            };
            match review
                .prohibited
                .as_ref()
                .and_then(|jump| jump.object.as_ref())
                .filter(|_| finding.name == Prohibited::REASON)
            {
                Some(object) => {
                    events::post_for_all(&view.api, &spec.name, object, &notice).await?
                }
                None => events::post(&view.api, &spec.name, &notice, last_saved).await?,
            }
            reported.insert(digest(finding));
        }
        Ok(())
    };
    let all_posted: Result<()> = post_all.await;
    if !posted.is_empty() || !reported.is_empty() {
        update(|state| {
            state.outbox.retain(|notice| !posted.contains(&notice));
            state.reported.extend(reported);
        })
        .await?;
    }
    all_posted.and(marked)
}

/// Forgets the problems that have gone, so that one that returns is reported again.
pub async fn forget_resolved(state: &State, standing: &[Finding]) -> Result<()> {
    let standing: BTreeSet<String> = standing.iter().map(digest).collect();
    if state.reported.is_subset(&standing) {
        return Ok(());
    }
    update(|state| state.reported.retain(|digest| standing.contains(digest))).await
}

async fn update(change: impl FnOnce(&mut State)) -> Result<()> {
    let _lock = Lock::acquire().await?;
    let mut state = Membership::load()?.joined()?;
    change(&mut state);
    state.save()
}
