//! `nodereg join`: bootstrap, then the pass. Each step does only what is missing, so it is safe to repeat.

pub(super) mod checks;
mod credential;
pub(super) mod start;

use std::time::Duration;

use super::adopt::Adoption;
use crate::api::{Level, Reason};
use crate::bootstrap::control_plane::Delegate;
use crate::bootstrap::credential::Credential;
use crate::cluster::node_watch::NodeWatch;
use crate::config::{Config, Input, Timeout};
use crate::disk::Root;
use crate::error::{Error, Kind, Result};
use crate::host::Context;
use crate::host::lock::Lock;
use crate::host::system::System;
use crate::model::{paths, some_of};
use crate::pass::{ClusterAccess, Intent, Outcome, Pass, Record, Registration, Repair, Restart};
use crate::preflight;
use crate::state::{Membership, Phase};
use checks::{Checked, Checks};
use credential::Bootstrap;
use start::Start;

#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    pub wait_ready: bool,
    pub change_endpoint: bool,
    /// The daemon makes one attempt, because it retries by itself with a fresh configuration.
    pub unattended: bool,
}

/// The daemon joins a worker that never joined, and finishes only a join of its own: one from the
/// command line may have had taints that are not on disk.
pub fn may_join_unattended(root: &Root, membership: &Membership, config: &Config) -> bool {
    let may_start = match membership {
        Membership::Never => !root.has(paths::KUBECONFIG),
        Membership::Left => false,
        Membership::Member(state) => matches!(
            state.phase,
            Phase::Joining {
                unattended: true,
                ..
            }
        ),
    };
    let join = &config.join;
    may_start
        && join.discovery.names_a_cluster()
        && join.control_plane.is_none()
        && join.dry_run != Some(true)
}

pub async fn join(
    context: &Context<'_, impl System>,
    input: &Input,
    options: Options,
) -> Result<Outcome> {
    let root = &context.root;
    let mut start = Start::read(context, input, options).await?;
    let dry_run = start.config.join.dry_run == Some(true);
    // A blank host takes the lock only after discovery, which can be long and may fail.
    let has_begun = || Membership::load(root).map(|membership| membership.state().is_some());
    let mut early = None;
    if start.membership.state().is_none() && !start.may_be_kubeadms {
        match check(context, &start, options).await {
            Ok(checked) => early = Some(checked),
            Err(error) if !has_begun()? => return Err(error),
            // Another join has got ahead, and may be the cause.
            Err(_) => {}
        }
    }
    let mut lock = None;
    if !dry_run {
        lock = Some(Lock::acquire(root).await?);
        if early.is_none() || has_begun()? {
            early = None;
            start = Start::read(context, input, options).await?;
        }
    }
    let mut adopted = false;
    if start.may_be_kubeadms
        && let Some(adoption) = Adoption::prepare(context, input, &start.config).await?
    {
        let outcome = adoption.finish(context, input, lock.as_ref()).await?;
        if dry_run {
            tracing::warn!(
                "a real run then applies its configuration, which may restart the kubelet; to see that, adopt first"
            );
            return Ok(outcome);
        }
        adopted = true;
        start = Start::read(context, input, options).await?;
    }
    let checked = match early {
        Some(checked) => checked,
        None => check(context, &start, options).await?,
    };
    let mut outcome = Box::pin(finish(context, &start, checked, options, lock)).await?;
    outcome.changed |= adopted;
    Ok(outcome)
}

async fn check(
    context: &Context<'_, impl System>,
    start: &Start,
    options: Options,
) -> Result<Checked> {
    let config = &start.config;
    let mut patience = Duration::ZERO;
    if !options.unattended {
        tracing::info!("checking this host and finding the cluster");
        patience = config.join.timeout(Timeout::Discovery);
    }
    let checks = Box::pin(Checks::make(context, start, patience)).await?;
    if let Some(refusal) = &checks.refusal
        && refusal.level == Level::Fatal
    {
        return Err(refusal.to_error());
    }
    let mut findings = checks.findings(config);
    if config.join.skips("preflight") {
        findings.retain(|finding| finding.level == Level::Fatal);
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

/// A dry run has no lock.
async fn finish(
    context: &Context<'_, impl System>,
    start: &Start,
    checked: Checked,
    options: Options,
    lock: Option<Lock>,
) -> Result<Outcome> {
    let root = &context.root;
    let timeout = |which| start.config.join.timeout(which);
    let delegate = checked.kubeadm.map(|kubeadm| Delegate {
        config: start.config.clone(),
        spec: checked.spec.clone(),
        kubeadm,
    });
    let mut bootstrap = Bootstrap::plan(root, start, &checked, options)?;
    bootstrap
        .examine_token(context.system, start, &checked)
        .await?;
    bootstrap.find_pool(start, &checked).await?;
    if lock.is_some() {
        if let Some(delegate) = &delegate {
            delegate.preflight().await?;
        }
        bootstrap.carry_out(context, start, &checked).await?;
        if let Some(delegate) = &delegate {
            delegate.prepare().await?;
            let local = delegate.local_kubelet_conf(&Credential::load(root, None)?)?;
            bootstrap
                .cluster_files
                .extend(local.map(|text| (paths::KUBECONFIG.into(), text)));
        }
    } else if bootstrap.new_credential {
        tracing::info!(
            "a real run would request a client certificate and write {}",
            paths::KUBECONFIG
        );
    }
    let saved_diff = match &start.loaded.to_save {
        Some(text) => super::diff_of_writing(&start.input.saved_path(), text)?,
        None => String::new(),
    };

    let api = bootstrap.api;
    let restart = Restart::ToRegister(Box::new(Registration {
        api: api.clone(),
        input: start.input.clone(),
        new_credential: bootstrap.new_credential,
        cluster_files: bootstrap.cluster_files,
        moved_to: start.moves_to.as_ref().map(|endpoint| endpoint.url()),
        delegate,
        may_repeat_a_failure: !options.unattended,
    }));
    let intent = Intent::new(
        start.loaded.clone().into(),
        restart,
        Repair::Everything,
        Record::State,
    );
    let cluster = ClusterAccess::Awaited(api.clone(), timeout(Timeout::ApiCall));
    let pass = Pass::plan(context, bootstrap.state, cluster, intent).await?;
    pass.warnings.log();
    let problems = pass.diagnosis.problems.iter();
    for jump in problems.filter(|it| it.name == Reason::ActionProhibited) {
        tracing::warn!("{jump}");
    }
    let mut outcome = super::carry_out(context, &pass, lock)
        .await
        .map_err(|error| blame_the_pool(error, &pass))?;
    if let Some(problem) = pass.unissued_certificate(context, &outcome).await {
        tracing::warn!("{problem}");
    }
    outcome.changed |= bootstrap.has_written || !saved_diff.is_empty();
    outcome.diff += &saved_diff;
    if options.wait_ready && !outcome.dry_run {
        let name = &outcome.node_name;
        let mut watch = NodeWatch::begin(&api, name, timeout(Timeout::ApiCall)).await?;
        watch.ready(timeout(Timeout::KubeletHealth)).await?;
        tracing::info!("Node {name} is Ready");
    }
    Ok(outcome)
}

/// Whoever joins a host may never have seen the settings that its pool has added.
fn blame_the_pool(mut error: Error, pass: &Pass) -> Error {
    let pool = &pass.observed.draft.pool.wanted;
    let fields = Vec::from_iter(pool.settings.kubelet.keys());
    if let Some(name) = pool.name.as_ref().filter(|_| !fields.is_empty())
        && [Kind::Config, Kind::Check, Kind::RolledBack].contains(&error.kind)
    {
        error.message += &format!("\n  the pool {name} sets {}", some_of(&fields));
    }
    error
}
