//! Completes what others have left half done: an interrupted change, and a kubeadm upgrade.

use super::upgrade;
use crate::apply::recover;
use crate::error::Result;
use crate::host::state::State;
use crate::host::{Host, kubelet};
use crate::model::spec::Files;

/// Whether the caller holds the lock, and so may write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Look,
    Settle,
}

/// For a joined node. Returns the files that result.
pub async fn settle(state: &mut State, host: &Host, mode: Mode) -> Result<Files> {
    if mode == Mode::Settle {
        recover::finish_or_undo(state, &host.kubelet).await?;
    }
    let observed = kubelet::read_files()?;
    let Some(absorbed) = upgrade::absorb(state, host, &observed)? else {
        return Ok(observed);
    };
    if mode == Mode::Settle {
        absorbed.commit(state)?;
    }
    Ok(absorbed.files)
}
