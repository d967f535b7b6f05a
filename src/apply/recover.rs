//! A change that was killed half-way. Recovery never restarts the kubelet: one that is dying on the new
//! files comes back by itself on the old ones.

use super::health::{Health, SUSTAINED, Watchman};
use super::{back_up, close_journal, write};
use crate::disk;
use crate::error::Result;
use crate::host::kubelet::{self, Kubelet};
use crate::host::state::{Journal, State};
use crate::model::paths;
use crate::model::spec::{Files, KubeletFile};

/// Finishes the change if the kubelet is running well on it, and undoes it otherwise.
pub async fn finish_or_undo(state: &mut State, kubelet: &Kubelet) -> Result<()> {
    let Some(journal) = state.journal.clone() else {
        return Ok(());
    };
    let began = disk::modified(paths::STATE_FILE);
    // One that has no process yet may be about to read the unproved files.
    let restarted = kubelet.unit.clone().filter(|unit| {
        journal.restart
            && unit
                .process
                .as_ref()
                .is_none_or(|process| Some(process.started) >= began)
    });
    if let Some(watchman) = restarted.map(Watchman) {
        let healthz = kubelet.effective(&journal.next.files).healthz();
        let health = Health {
            healthz,
            hold: SUSTAINED,
            limit: SUSTAINED,
        };
        let runs_on_it =
            watchman.0.process.is_some() && kubelet::read_files()? == journal.next.files;
        if runs_on_it && watchman.healthy(&health).await.is_ok() {
            tracing::info!("finishing a change that was interrupted");
            state.applied = Some(journal.next);
            return close_journal(state);
        }
        state.stale_invocation = Some(watchman.0.invocation);
    }
    undo(state)
}

/// Needs the lock.
pub fn undo(state: &mut State) -> Result<()> {
    let Some(journal) = state.journal.clone() else {
        return Ok(());
    };
    let observed = kubelet::read_files()?;
    let restored = restored(&journal, &observed);
    for file in KubeletFile::ALL
        .into_iter()
        .filter(|file| restored.get(*file) != observed.get(*file))
    {
        let foreign = observed
            .get(file)
            .filter(|text| journal.next.files.get(file) != Some(text));
        foreign.map_or(Ok(()), |text| back_up(file, text))?;
    }
    write(&restored)?;
    if journal.restart {
        tracing::warn!("undoing a change that was interrupted");
        state.announce(
            true,
            "RolledBack",
            "a change was interrupted before it was proved, and has been undone",
        );
    } else if let Some(applied) = &mut state.applied {
        // What was written needs no proof, and the pass that follows writes the rest.
        let written = |file: &KubeletFile| restored.get(*file) == journal.next.files.get(*file);
        KubeletFile::ALL
            .into_iter()
            .filter(written)
            .for_each(|file| applied.files.set(file, restored.get(file)));
    }
    close_journal(state)
}

/// The files once the journal is undone. None is removed.
fn restored(journal: &Journal, observed: &Files) -> Files {
    let mut restored = journal.previous.or(observed);
    for file in KubeletFile::ALL
        .into_iter()
        .filter(|file| observed.get(*file).is_some())
    {
        let is_written = observed.get(file) == journal.next.files.get(file);
        // Of a change that needs proof, only its own writes go: someone may have mended a file since.
        let stays = if journal.restart {
            !is_written
        } else {
            is_written
        };
        if stays {
            restored.set(file, observed.get(file));
        }
    }
    restored
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::state::Applied;
    use crate::model::spec::NodeSpec;

    fn files(texts: [&str; 3]) -> Files {
        let [instance, env, config] = texts.map(|text| (!text.is_empty()).then(|| text.to_owned()));
        Files {
            instance,
            env,
            config,
        }
    }

    fn journal(previous: [&str; 3], next: [&str; 3], restart: bool) -> Journal {
        Journal {
            previous: files(previous),
            next: Applied {
                spec: NodeSpec::sample(),
                files: files(next),
            },
            restart,
        }
    }

    #[test]
    fn only_what_the_change_wrote_is_undone() {
        let journal = journal(["old"; 3], ["new"; 3], true);
        assert_eq!(
            restored(&journal, &files(["", "new", "mended"])),
            files(["old", "old", "mended"])
        );
    }

    #[test]
    fn a_change_with_no_restart_keeps_its_writes_and_an_edit_that_it_left_alone() {
        let journal = journal(["", "old", "edited"], ["back", "new", "applied"], false);
        assert_eq!(
            restored(&journal, &files(["back", "new", "edited"])),
            files(["back", "new", "edited"])
        );
    }
}
