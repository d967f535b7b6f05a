//! `nodereg guard`: runs before each start of the kubelet, offline, and never waits.

use super::upgrade;
use crate::apply::{self, recover};
use crate::disk;
use crate::error::{Result, Warnings};
use crate::host::lock::Lock;
use crate::host::state::{Membership, State};
use crate::host::{Host, kubelet};
use crate::model::spec::KubeletFile;
use crate::render::Fit;

pub async fn guard() -> Result<()> {
    if Membership::load()?.joined().is_err() {
        return Ok(());
    }
    let host = Host::observe(None).await;
    // `apply` holds the lock while it restarts the kubelet. Without it, files are mended and the state is left alone.
    let lock = Lock::try_acquire().ok().flatten();
    let mut state = Membership::load()?.joined()?;
    // Whatever fails here, such as a write to a full disk, the kubelet still needs files that it can start on.
    if let Err(error) = catch_up(&mut state, &host, lock.is_some()) {
        tracing::warn!("{error}");
    }

    let (applied, observed) = (state.require_applied()?, kubelet::read_files()?);
    let whole = if state.has_credentials() {
        observed.or(&applied.files)
    } else {
        observed.clone()
    };
    let mut warnings = Warnings::default();
    let fitted = Fit::new(&host, &applied.spec.name)?.files(&whole, &mut warnings);
    warnings.log();
    for file in KubeletFile::ALL
        .into_iter()
        .filter(|file| fitted.get(*file) != observed.get(*file))
    {
        // The edit matters more than its backup.
        if let Some(Err(error)) = observed.get(file).map(|text| apply::back_up(file, text)) {
            tracing::warn!("{error}");
        }
        disk::write(
            file.path(),
            fitted.get(file).unwrap_or_default(),
            disk::PUBLIC,
        )?;
        tracing::info!("wrote {}", file.path());
    }
    Ok(())
}

fn catch_up(state: &mut State, host: &Host, has_lock: bool) -> Result<()> {
    // With the lock free, whoever began a change has died, and nobody watches this start.
    if has_lock
        && state
            .journal
            .as_ref()
            .is_some_and(|journal| journal.restart)
    {
        recover::undo(state)?;
    }
    if state.journal.is_some() {
        return Ok(());
    }
    let Some(absorbed) = upgrade::absorb(state, host, &kubelet::read_files()?)? else {
        return Ok(());
    };
    if has_lock {
        absorbed.commit(state)
    } else {
        absorbed.write_files()
    }
}
