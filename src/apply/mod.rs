//! Carries out a plan: journal, write, restart, prove, and roll back if the kubelet does not take it.

pub mod health;
pub mod recover;
pub mod unit;

use k8s_openapi::jiff::Timestamp;

use crate::disk;
use crate::error::{Error, Kind, Result};
use crate::host::state::{Applied, Journal, Rollback, State};
use crate::host::{kubelet, systemd};
use crate::model::join;
use crate::model::spec::{Files, KubeletFile};
use crate::plan::Plan;
use health::{Health, Watchman};

pub struct Change {
    pub plan: Plan,
    pub next: Applied,
    /// What a rollback restores. With no config.yaml, it stops the kubelet.
    pub last_good: Files,
    pub health: Health,
    /// Names the change in the record of a rollback.
    pub digest: String,
}

/// `proof` runs while the new kubelet is watched. Its failure is returned but undoes nothing, because a
/// healthy kubelet's files are not to blame for it.
pub async fn apply<T>(
    state: &mut State,
    change: Change,
    proof: impl Future<Output = Result<T>>,
) -> Result<T> {
    let Change {
        plan,
        next,
        last_good,
        health,
        digest,
    } = change;
    begin(state, &plan, &next, &last_good)?;
    let proved = if plan.restart {
        match restart_and_watch(state, &health, proof).await {
            Ok(proved) => proved,
            Err(cause) => {
                state.last_rollback = Some(Rollback {
                    time: Timestamp::now(),
                    reason: cause.message.clone(),
                    change: Some(digest),
                });
                return Err(roll_back(state, &last_good, cause).await);
            }
        }
    } else {
        proof.await
    };
    if plan.restart && state.joined {
        let files = join(plan.writes.iter().map(|write| write.file.path()), " and ");
        let what = if files.is_empty() {
            "its files".to_owned()
        } else {
            format!("the new {files}")
        };
        state.announce(
            false,
            "Applied",
            format!("restarted the kubelet, which is healthy with {what}"),
        );
    }
    commit(state, &plan, next)?;
    proved
}

/// For writes that a running kubelet need not know about. `observed` comes back if one fails.
pub fn without_restart(
    state: &mut State,
    plan: &Plan,
    next: Applied,
    observed: &Files,
) -> Result<()> {
    begin(state, plan, &next, observed)?;
    commit(state, plan, next)
}

fn begin(state: &mut State, plan: &Plan, next: &Applied, last_good: &Files) -> Result<()> {
    if plan.is_empty() {
        return Ok(());
    }
    plan.writes
        .iter()
        .try_for_each(|write| disk::check_writable(write.file.path()))?;
    back_up_foreign_edits(state, plan)?;
    state.journal = Some(Journal {
        previous: last_good.clone(),
        next: next.clone(),
        restart: plan.restart,
    });
    state.save()?;
    if let Err(error) = write(&plan.outcome(&kubelet::read_files()?)) {
        // The journal stays if this fails too, and the next run takes it from there.
        drop(write(last_good).and_then(|()| close_journal(state)));
        return Err(error);
    }
    plan.writes
        .iter()
        .for_each(|written| tracing::info!("wrote {}", written.file.path()));
    Ok(())
}

fn commit(state: &mut State, plan: &Plan, next: Applied) -> Result<()> {
    if next.spec.latency_profile
        != state
            .applied
            .as_ref()
            .and_then(|applied| applied.spec.latency_profile)
    {
        let name = next
            .spec
            .latency_profile
            .map_or("unset".to_owned(), |profile| profile.to_string());
        state.announce(
            false,
            "LatencyProfileApplied",
            format!("the kubelet's latency profile is now {name}"),
        );
    }
    // A file that is only spelt differently is no reason to write the state.
    if !plan.is_empty()
        || state
            .applied
            .as_ref()
            .is_none_or(|applied| applied.spec != next.spec)
    {
        state.applied = Some(next);
    }
    close_journal(state)
}

/// The outer error is the kubelet's; the inner one is the proof's.
async fn restart_and_watch<T>(
    state: &mut State,
    health: &Health,
    proof: impl Future<Output = Result<T>>,
) -> Result<Result<T>> {
    tracing::info!("starting the kubelet");
    let watchman = Watchman::restart().await?;
    let settled = async { tokio::try_join!(watchman.healthy(health), async { Ok(proof.await) }) };
    tokio::select! {
        biased;
        error = watchman.exit() => Err(error),
        settled = settled => {
            let ((), proved) = settled?;
            state.proved_invocation = Some(watchman.0.invocation.clone());
            Ok(proved)
        }
    }
}

async fn roll_back(state: &mut State, last_good: &Files, cause: Error) -> Error {
    let ran_before = last_good.config.is_some();
    if state.joined {
        state.announce(
            true,
            "RolledBack",
            format!("a change was rolled back: {}", cause.message),
        );
    }
    let undo = async {
        write(last_good)?;
        if ran_before {
            systemd::restart_kubelet().await?
        } else {
            systemd::stop_kubelet().await?
        }
        close_journal(state)
    };
    match undo.await {
        Err(error) => error.at(format!("{}; and the rollback failed", cause.message)),
        Ok(()) => {
            let done = if ran_before {
                "restored the last good files and restarted it"
            } else {
                "removed its new files and stopped it"
            };
            Error::new(Kind::RolledBack, format!("{}\n  rolled back: {done}", cause.message))
                .fix("correct the setting that it names, then run this again; its log is in `journalctl -u kubelet`")
        }
    }
}

fn close_journal(state: &mut State) -> Result<()> {
    state.journal = None;
    state.save()
}

/// Takes the disk to exactly `files`.
pub fn write(files: &Files) -> Result<()> {
    let observed = kubelet::read_files()?;
    let changed = || {
        KubeletFile::ALL
            .into_iter()
            .filter(|file| observed.get(*file) != files.get(*file))
    };
    // Removals go in the opposite order, for the reason that writes go in this one.
    for file in changed().rev().filter(|file| files.get(*file).is_none()) {
        disk::remove(file.path())?;
    }
    changed().try_for_each(|file| {
        files
            .get(file)
            .map_or(Ok(()), |text| disk::write(file.path(), text, disk::PUBLIC))
    })
}

fn back_up_foreign_edits(state: &State, plan: &Plan) -> Result<()> {
    let applied = state.applied.as_ref().map(|applied| &applied.files);
    let foreign = plan
        .writes
        .iter()
        .filter(|write| applied.and_then(|files| files.get(write.file)) != write.old.as_deref());
    foreign
        .filter_map(|write| Some((write.file, write.old.as_deref()?)))
        .try_for_each(|(file, text)| back_up(file, text))
}

pub fn back_up(file: KubeletFile, text: &str) -> Result<()> {
    let backup = file.backup_path();
    disk::write(&backup, text, disk::PUBLIC)?;
    tracing::info!("kept the previous {} as {backup}", file.path());
    Ok(())
}
