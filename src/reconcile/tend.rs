//! The pass as the daemon runs it: it mends what needs no restart, and restarts only where the policy allows.

use std::time::Duration;

use super::change::{carry_out, checked_change, may_restart};
use super::review::Review;
use super::running;
use super::view::View;
use crate::apply;
use crate::config::{Config, DriftPolicy};
use crate::error::{Error, Result};
use crate::host::kubelet;
use crate::host::state::Applied;
use crate::model::spec::{Files, KubeletFile, NodeSpec};
use crate::plan::{self, Plan};

/// Restores lost files, undoes edits if the policy says so, and writes what takes effect without a restart.
/// Returns how long to wait if another writer may still be at work.
pub fn mend(review: &mut Review, drift: DriftPolicy) -> Result<Option<Duration>> {
    if review.wanted.is_ok() && !review.was_rolled_back() {
        review
            .state
            .last_rollback
            .iter_mut()
            .for_each(|rollback| rollback.change = None);
    }
    let (missing, drifted) = (review.missing(), review.drifted());
    let wait = kubelet::time_to_quiet().filter(|_| !missing.is_empty() || !drifted.is_empty());
    let may_repair = wait.is_none() && review.state.has_credentials();
    // An edit that the kubelet runs on may be one that only a drain can undo.
    let effective = |files: &Files| review.host.kubelet.effective(files);
    let (spec, applied) = (review.spec(), review.applied());
    let undoes_edits = drift == DriftPolicy::Repair
        && plan::refuse_if_disruptive(
            (spec, &effective(&running::in_use(&review.host, &applied))),
            (spec, &effective(&applied)),
        )
        .is_ok();
    let hands_off = |file: KubeletFile| {
        (missing.contains(&file) && !may_repair)
            || (drifted.contains(&file) && !(may_repair && undoes_edits))
    };

    let mut next = live_part(review);
    let mut plan = Plan {
        restart: false,
        ..Plan::new(&review.fit, None, &review.observed, &next.files)
    };
    plan.writes.retain(|write| !hands_off(write.file));
    let outcome = plan.outcome(&review.observed);
    KubeletFile::ALL
        .into_iter()
        .filter(|file| !hands_off(*file))
        .for_each(|file| next.files.set(file, outcome.get(file)));

    running::note_stale_start(
        &mut review.state,
        &review.host,
        &review.fit,
        &review.observed,
        &outcome,
    );
    apply::without_restart(&mut review.state, &plan, next, &review.observed)?;
    for file in plan.writes.iter().map(|write| write.file) {
        let (reason, fate) = match file {
            _ if missing.contains(&file) => ("Restored", "missing"),
            _ if drifted.contains(&file) => ("DriftRepaired", "edited by someone else"),
            _ => continue,
        };
        review.state.announce(
            true,
            reason,
            format!("{} was {fate}, and has been restored", file.path()),
        );
        review.state.save()?;
    }
    review.refresh().map(|()| wait)
}

/// The applied settings, with as much of the wanted ones as a running kubelet need not know about.
fn live_part(review: &Review) -> Applied {
    let (spec, files) = (review.spec().clone(), review.applied());
    match &review.wanted {
        Err(_) => Applied { spec, files },
        Ok(wanted)
            if review.refusal.is_none()
                && !plan::needs_restart(&review.fit, &files, &wanted.rendered.files) =>
        {
            Applied {
                spec: wanted.spec.clone(),
                files: wanted.rendered.files.clone(),
            }
        }
        Ok(wanted) => {
            let NodeSpec {
                labels,
                annotations,
                taints,
                control_plane,
                ..
            } = wanted.spec.clone();
            if control_plane != spec.control_plane {
                return Applied { spec, files };
            }
            Applied {
                spec: NodeSpec {
                    labels,
                    annotations,
                    taints,
                    ..spec
                },
                files: plan::with_registration_flags(&review.fit, &files, &wanted.rendered.files),
            }
        }
    }
}

/// Applies the pending change with a restart, unless something speaks against it.
pub async fn restart(review: &mut Review, config: &Config) -> Result<()> {
    if let Some(file) = [review.drifted(), review.missing()].concat().first() {
        return Err(
            Error::other(format!("{} is not as nodereg left it", file.path()))
                .fix("run `nodereg apply`, or set drift: Repair"),
        );
    }
    if !review.host.kubelet.is_active() {
        return Err(
            Error::other("the kubelet has been stopped").fix("start it, or run `nodereg apply`")
        );
    }
    let change = checked_change(review, config).await?;
    // Asked afresh: a watch that died in silence would still show a Node.
    may_restart(&View::fetch(&review.state).await)?;
    carry_out(review, change).await
}
