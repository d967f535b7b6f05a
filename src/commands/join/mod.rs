//! `nodereg join`: bootstrap, then the pass. Each step does only what is missing, so it is safe to repeat.

pub(super) mod checks;
mod credential;
pub(super) mod start;

use std::time::Duration;

use k8s_openapi::jiff::{SignedDuration, Timestamp};

use super::adopt::Adoption;
use crate::api::Reason;
use crate::bootstrap::control_plane::Delegate;
use crate::cluster::node_watch::NodeWatch;
use crate::config::{Config, Input, Timeout};
use crate::disk::{self, Root};
use crate::error::{Error, Kind, Result};
use crate::host::lock::Lock;
use crate::host::system::ThisHost;
use crate::model::paths;
use crate::pass::{self, Caller, Cluster, Context, Decision, Intent, Joining, Outcome};
use crate::render::diff;
use crate::state::{Membership, State};
use crate::{host, preflight};
use checks::{Checked, Checks};
use credential::Bootstrap;
use start::Start;

const RETRY_AFTER_ROLLBACK: SignedDuration = SignedDuration::from_mins(4);

#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    pub wait_ready: bool,
    pub change_endpoint: bool,
    /// The daemon makes one attempt, because it retries by itself with a fresh configuration.
    pub unattended: bool,
}

/// The daemon joins a worker that never joined, and finishes only a join of its own: one from the
/// command line may have had taints that are not on disk.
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

pub async fn join(input: &Input, system: &ThisHost, options: Options) -> Result<Outcome> {
    host::require_root()?;
    let root = Root::of_this_host();
    let mut start = Start::read(input, options).await?;
    if start.config.join.dry_run == Some(true) {
        return preview(start, system, options).await;
    }
    // A blank host takes the lock only after discovery, which can be long and may fail.
    let has_begun = || Membership::load(&root).map(|membership| membership.state().is_some());
    let mut early = None;
    if start.membership.state().is_none() && !start.may_be_kubeadms() {
        match check(&start, system, options).await {
            Ok(checked) => early = Some(checked),
            Err(error) if !has_begun()? => return Err(error),
            // Another join has got ahead, and may be the cause.
            Err(_) => {}
        }
    }
    let lock = Lock::acquire(&root).await?;
    if let Some(checked) = early
        && !has_begun()?
    {
        return finish(&start, checked, system, options, Some(lock)).await;
    }
    start = Start::read(input, options).await?;
    let mut adopted = false;
    if start.may_be_kubeadms()
        && let Some(adoption) = Adoption::prepare(input, &start.config, system).await?
    {
        adopted = adoption
            .finish(input, system, Some(lock.clone()))
            .await?
            .changed;
        start = Start::read(input, options).await?;
    }
    let checked = check(&start, system, options).await?;
    let outcome = finish(&start, checked, system, options, Some(lock)).await?;
    Ok(Outcome {
        changed: outcome.changed || adopted,
        ..outcome
    })
}

async fn preview(start: Start, system: &ThisHost, options: Options) -> Result<Outcome> {
    if start.may_be_kubeadms()
        && let Some(adoption) = Adoption::prepare(&start.input, &start.config, system).await?
    {
        tracing::warn!(
            "a real run then applies its configuration, which may restart the kubelet; to see that, adopt first"
        );
        return adoption.finish(&start.input, system, None).await;
    }
    let checked = check(&start, system, options).await?;
    finish(&start, checked, system, options, None).await
}

async fn check(start: &Start, system: &ThisHost, options: Options) -> Result<Checked> {
    let config = &start.config;
    let mut patience = Duration::ZERO;
    if !options.unattended {
        tracing::info!("checking this host and finding the cluster");
        patience = config.join.timeout(Timeout::Discovery);
    }
    let checks = Checks::make(start, system, patience).await?;
    if let Some(refusal) = &checks.refusal
        && refusal.check.is_none()
    {
        return Err(refusal.error.clone());
    }
    let mut findings = checks.findings(config);
    if config.join.skips("preflight") {
        findings.retain(|finding| finding.level == crate::api::Level::Fatal);
    }
    let verdict = preflight::require_passed(&findings);
    let (errors, warnings): (Vec<_>, Vec<_>) =
        findings.iter().partition(|finding| finding.blocks());
    // The daemon would repeat the warnings with every attempt.
    if !options.unattended || (checks.connection.is_ok() && verdict.is_ok()) {
        checks.warnings.log();
        warnings
            .iter()
            .for_each(|finding| tracing::warn!("{finding}"));
    }
    if let Err(error) = &checks.connection
        && !error.transient
    {
        errors
            .iter()
            .for_each(|finding| tracing::warn!("{finding}"));
        return Err(error.clone());
    }
    verdict.and_then(|()| checks.passed())
}

/// Without the lock, this is a dry run.
async fn finish(
    start: &Start,
    checked: Checked,
    system: &ThisHost,
    options: Options,
    lock: Option<Lock>,
) -> Result<Outcome> {
    let (config, input, dry_run) = (&start.config, &start.input, lock.is_none());
    let delegate = checked.kubeadm.map(|kubeadm| Delegate {
        config,
        spec: &checked.spec,
        kubeadm,
    });
    if let Some(delegate) = &delegate
        && !dry_run
    {
        delegate.preflight().await?;
    }
    let mut bootstrap = Bootstrap::plan(start, &checked, options)?;
    bootstrap.find_pool(start, &checked).await?;
    if !dry_run {
        bootstrap.carry_out(start, &checked, system).await?;
    } else if bootstrap.new_credential {
        tracing::info!(
            "a real run would request a client certificate and write {}",
            paths::KUBECONFIG
        );
    }
    let saved_path = input.saved_path();
    let mut saved_diff = String::new();
    if let Some(text) = &start.loaded.to_save {
        saved_diff = diff::of_file(
            &saved_path.to_string_lossy(),
            disk::read(&saved_path)?.as_deref(),
            Some(text),
        );
    }

    let Bootstrap {
        state,
        api,
        new_credential,
        cluster_files,
        has_written,
    } = bootstrap;
    let show = |decision: &Decision| {
        decision.warnings.log();
        for jump in decision
            .problems
            .iter()
            .filter(|problem| problem.name == Reason::ActionProhibited)
        {
            tracing::warn!("{jump}");
        }
        match &decision.change {
            Some(change) if options.unattended => {
                refuse_to_repeat_a_failure(&decision.state, &change.digest)
            }
            _ => Ok(()),
        }
    };
    let moved_to = start.moves_to.as_ref().map(|endpoint| endpoint.url());
    let caller = Caller::Join(Joining {
        input,
        new_credential,
        cluster_files,
        moved_to,
        delegate,
    });
    let intent = Intent {
        state: Some(state),
        dry_run,
        show: &show,
        ..Intent::new(caller, Some(Ok(&start.loaded)))
    };
    let mut outcome = pass::run(
        &Context::new(system, Cluster::Through(api.clone())),
        &intent,
        lock,
    )
    .await?
    .outcome(dry_run)?;
    outcome.changed |= has_written || !saved_diff.is_empty();
    outcome.diff += &saved_diff;
    if options.wait_ready && !dry_run {
        let mut watch = NodeWatch::begin(
            &api,
            &outcome.node_name,
            config.join.timeout(Timeout::ApiCall),
        )
        .await?;
        watch
            .ready(config.join.timeout(Timeout::KubeletHealth))
            .await?;
        tracing::info!("Node {} is Ready", outcome.node_name);
    }
    Ok(outcome)
}

/// The daemon's own writes wake it, so it would otherwise start a doomed kubelet again at once.
fn refuse_to_repeat_a_failure(state: &State, digest: &str) -> Result<()> {
    match state.rollback_of(digest) {
        Some(failed)
            if Timestamp::now().duration_since(failed.time).abs() < RETRY_AFTER_ROLLBACK =>
        {
            Err(Error::new(Kind::RolledBack, &failed.reason)
                .fix("correct the setting that it names"))
        }
        _ => Ok(()),
    }
}
