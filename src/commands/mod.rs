//! A short file for each command. Those that look at or change a joined node run the pass.

pub mod adopt;
pub mod apply;
pub mod check;
pub mod guard;
pub mod inspect;
pub mod join;
pub mod nodes;
pub mod reset;
pub mod settings;
pub mod status;
pub mod token;

use std::path::Path;

use crate::disk;
use crate::error::Result;
use crate::host::Context;
use crate::host::lock::Lock;
use crate::host::system::System;
use crate::pass::{Outcome, Pass};
use crate::render::diff;

/// Runs the pass of a join or an adoption. A dry run has no lock.
async fn carry_out(
    context: &Context<'_, impl System>,
    pass: &Pass,
    lock: Option<Lock>,
) -> Result<Outcome> {
    if lock.is_none() {
        return pass.preview().succeeded();
    }
    let done = pass.run(context, lock).await;
    for refusal in &done.published.refused {
        tracing::warn!("{refusal}");
    }
    pass.outcome(done).succeeded()
}

fn diff_of_writing(path: &Path, text: &str) -> Result<String> {
    let present = disk::read(path)?;
    Ok(diff::of_file(
        &path.to_string_lossy(),
        present.as_deref(),
        Some(text),
    ))
}
