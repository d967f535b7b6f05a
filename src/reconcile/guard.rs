//! `nodereg guard`: runs before each start of the kubelet, offline, and never waits.

use super::{review, upgrade};
use crate::error::{Result, Warnings};
use crate::host::lock::Lock;
use crate::host::state::Membership;
use crate::host::{Host, kubelet};
use crate::model::spec::KubeletFile;
use crate::render::Fit;
use crate::{apply, disk};

pub async fn guard() -> Result<()> {
    if Membership::load()?.joined().is_err() {
        return Ok(());
    }
    let host = Host::observe(None).await;
    // `apply` holds the lock while it restarts the kubelet. Without it, files are mended and the state is left alone.
    let lock = Lock::try_acquire().ok().flatten();
    let mut state = Membership::load()?.joined()?;
    let Some(applied) = state.applied.clone() else { return Ok(()) };
    let mut observed = kubelet::read_files()?;
    if state.journal.is_none()
        && let Some(absorbed) = upgrade::absorb(&mut state, &host, &observed)?
    {
        if lock.is_some() {
            absorbed.commit(&mut state)?
        } else {
            absorbed.write_files()?
        }
        observed = absorbed.files;
    }

    let whole = if review::has_credentials(&state) { observed.or(&applied.files) } else { observed.clone() };
    let mut warnings = Warnings::default();
    let fitted = Fit::new(&host, &applied.spec.name)?.files(&whole, &mut warnings);
    warnings.log();
    for file in KubeletFile::ALL.into_iter().filter(|file| fitted.get(*file) != observed.get(*file)) {
        // The edit matters more than its backup.
        if let Some(Err(error)) = observed.get(file).map(|text| apply::back_up(file, text)) {
            tracing::warn!("{error}");
        }
        disk::write(file.path(), fitted.get(file).unwrap_or_default(), disk::PUBLIC)?;
        tracing::info!("wrote {}", file.path());
    }
    Ok(())
}
