//! `nodereg join`: bootstrap, then the pass. Each step does only what is missing, so it is safe to repeat.

mod control_plane;
mod prepare;
mod run;

use super::Outcome;
use super::adopt::Adoption;
use super::link;
use super::settle::Mode;
use crate::config::{Config, Input, Loaded, SavedJoin};
use crate::error::{Error, Result};
use crate::host::lock::Lock;
use crate::host::state::{Membership, State};
use crate::model::paths;
use crate::{disk, host, preflight};
use prepare::Join;

#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    pub wait_ready: bool,
    /// For the daemon: one attempt, because it retries by itself with a fresh configuration.
    pub unattended: bool,
}

/// The daemon joins a worker that never joined, and finishes only a join of its own: one from the command
/// line may have had taints that are not on disk.
pub fn may_join_unattended(membership: &Membership, config: &Config) -> bool {
    let may_start = match membership {
        Membership::Never => !disk::exists(paths::KUBECONFIG),
        Membership::Left => false,
        Membership::Member(state) => state.unattended && !state.joined,
    };
    let join = &config.join;
    may_start
        && join.discovery.names_a_cluster()
        && join.control_plane.is_none()
        && join.dry_run != Some(true)
}

pub async fn join(input: &Input, options: Options) -> Result<Outcome> {
    host::require_root()?;
    let start = Start::read(input, options).await?;
    if start.loaded.config.join.dry_run == Some(true) {
        return preview(start, input, options).await;
    }
    // A blank host takes the lock only after discovery, which can be long and may fail.
    let has_begun = || Membership::load().map(|membership| membership.state().is_some());
    let mut checked = None;
    if start.membership.state().is_none() && !start.may_be_kubeadms() {
        match Join::prepare(start, options, Mode::Settle).await {
            Ok(join) => checked = Some(join),
            Err(error) if !has_begun()? => return Err(error),
            // Another join has got ahead, and may be the cause.
            Err(_) => {}
        }
    }
    let _lock = Lock::acquire().await?;
    match checked {
        Some(join) if !has_begun()? => join.run(input, options).await,
        _ => resume(input, options).await,
    }
}

/// On a host that has joined or begun to, by nodereg or by kubeadm. Needs the lock.
async fn resume(input: &Input, options: Options) -> Result<Outcome> {
    let mut start = Start::read(input, options).await?;
    let adoption = start.adoption(input).await?;
    let adopted = adoption.is_some();
    if let Some(adoption) = adoption {
        adoption.finish(input, false).await?;
        start = Start::read(input, options).await?;
    }
    let join = Join::prepare(start, options, Mode::Settle).await?;
    if options.unattended {
        join.refuse_to_repeat_a_failure()?;
    }
    let outcome = join.run(input, options).await?;
    Ok(Outcome {
        changed: outcome.changed || adopted,
        ..outcome
    })
}

async fn preview(start: Start, input: &Input, options: Options) -> Result<Outcome> {
    let Some(adoption) = start.adoption(input).await? else {
        return Join::prepare(start, options, Mode::Look)
            .await?
            .preview(input)
            .await;
    };
    tracing::warn!(
        "a real run then applies its configuration, which may restart the kubelet; to see that, adopt first"
    );
    adoption.finish(input, true).await
}

/// What is on disk as a join begins.
struct Start {
    membership: Membership,
    loaded: Loaded,
}

impl Start {
    /// Refuses a clone, and a host of another cluster.
    async fn read(input: &Input, options: Options) -> Result<Self> {
        let membership = Membership::load()?;
        let loaded = load(input, &membership)?;
        if !options.unattended {
            loaded.warnings.log();
        } else if !may_join_unattended(&membership, &loaded.config) {
            return Err(Error::other(
                "someone else has joined this node, or begun to",
            ));
        }
        membership.state().map_or(Ok(()), State::refuse_a_copy)?;
        preflight::require_passed(
            link::other_cluster(&loaded.config, membership.state())
                .await
                .as_slice(),
        )?;
        Ok(Self { membership, loaded })
    }

    fn may_be_kubeadms(&self) -> bool {
        self.membership.state().is_none() && disk::exists(paths::KUBELET_CONFIG)
    }

    async fn adoption(&self, input: &Input) -> Result<Option<Adoption>> {
        if self.may_be_kubeadms() {
            Adoption::prepare(input, &self.loaded.config).await
        } else {
            Ok(None)
        }
    }
}

pub(super) fn load(input: &Input, membership: &Membership) -> Result<Loaded> {
    input.load(if membership.state().is_some() {
        SavedJoin::Keep
    } else {
        SavedJoin::Fallback
    })
}
