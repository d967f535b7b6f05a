//! `nodereg join`: bootstrap, then the pass. Each step does only what is missing, so it is safe to repeat.

pub(super) mod control_plane;
mod run;

use std::time::Duration;

use k8s_openapi::api::core::v1::Node;
use k8s_openapi::jiff::{SignedDuration, Timestamp};

use super::Outcome;
use super::adopt::Adoption;
use super::link::{self, Link};
use super::review::{self, Mode};
use super::survey::Survey;
use super::wanted::Wanted;
use crate::apply::{Change, health, unit};
use crate::bootstrap::credential::Credential;
use crate::cluster::nodes;
use crate::config::{Config, Input, Loaded, SavedJoin, Timeout};
use crate::error::{Error, Kind, Result, Warnings};
use crate::host::lock::Lock;
use crate::host::state::{Cluster, Membership, State};
use crate::host::{self, Host, kubelet};
use crate::model::kubeadm::ControlPlaneJoin;
use crate::model::paths;
use crate::model::spec::{Base, Files};
use crate::node::marks::{Claim, Marks};
use crate::{disk, plan, preflight};

const RETRY_AFTER_ROLLBACK: SignedDuration = SignedDuration::from_mins(4);

#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    pub wait_ready: bool,
    /// For the daemon: one attempt, because it retries by itself with a fresh configuration.
    pub unattended: bool,
}

/// A join whose checks have passed.
struct Join {
    loaded: Loaded,
    host: Host,
    link: Link,
    state: State,
    wanted: Wanted,
    observed: Files,
    node: Option<Node>,
    /// For a control plane that has yet to join.
    kubeadm: Option<ControlPlaneJoin>,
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
    // A host that has not joined takes the lock only after discovery, which can be long and may fail.
    let mut lock = None;
    let mut adopted = false;
    loop {
        let membership = Membership::load()?;
        let loaded = load(input, &membership)?;
        if options.unattended && !may_join_unattended(&membership, &loaded.config) {
            return Err(Error::other("someone else has joined this node, or begun to"));
        } else if !options.unattended {
            loaded.warnings.log();
        }
        let dry_run = loaded.config.join.dry_run == Some(true);
        membership.state().map_or(Ok(()), State::refuse_a_copy)?;
        preflight::verdict(&Vec::from_iter(link::other_cluster(&loaded.config, membership.state()).await))?;
        if membership.state().is_none() && disk::exists(paths::KUBELET_CONFIG) {
            if lock.is_none() && !dry_run {
                lock = Some(Lock::acquire().await?);
                continue;
            }
            if let Some(adoption) = Adoption::prepare(input, &loaded.config).await? {
                let outcome = adoption.finish(input, dry_run).await?;
                if dry_run {
                    tracing::warn!(
                        "a real run then applies its configuration, which may restart the kubelet; to see that, adopt first"
                    );
                    return Ok(outcome);
                }
                adopted = true;
                continue;
            }
        }
        if dry_run {
            return Join::prepare(loaded, membership, options, Mode::Look).await?.preview(input).await;
        }
        if lock.is_none() && membership.state().is_some() {
            lock = Some(Lock::acquire().await?);
            continue;
        }
        let prepared = Join::prepare(loaded, membership, options, Mode::Settle).await;
        if lock.is_none() {
            if prepared.is_ok() {
                lock = Some(Lock::acquire().await?);
            }
            if Membership::load()?.state().is_some() {
                continue;
            }
        }
        let prepared = prepared?;
        if options.unattended {
            prepared.refuse_to_repeat_a_failure()?;
        }
        return prepared
            .run(input, options)
            .await
            .map(|outcome| Outcome { changed: outcome.changed || adopted, ..outcome });
    }
}

pub(super) fn load(input: &Input, membership: &Membership) -> Result<Loaded> {
    input.load(if membership.state().is_some() { SavedJoin::Keep } else { SavedJoin::Fallback })
}

impl Join {
    async fn prepare(loaded: Loaded, membership: Membership, options: Options, mode: Mode) -> Result<Self> {
        let config = &loaded.config;
        let mut held = membership.state().cloned();
        let observed = match held.as_mut().filter(|state| state.joined) {
            Some(state) => review::settle(state, &Host::observe(None).await, mode).await?,
            None => kubelet::read_files()?,
        };
        let patience =
            if options.unattended { Duration::ZERO } else { config.join.timeout(Timeout::Discovery) };
        if !options.unattended {
            tracing::info!("checking this host and finding the cluster");
        }
        let survey = Survey::take(config, held.as_ref(), patience).await?;
        let mut findings = survey.findings(config);
        findings.retain(|finding| {
            config.join.skip_preflight != Some(true) || finding.level == preflight::Level::Fatal
        });
        // The daemon would repeat the warnings with every attempt.
        if !options.unattended || (survey.link.is_ok() && preflight::verdict(&findings).is_ok()) {
            survey.warnings.log();
            findings
                .iter()
                .filter(|finding| !finding.blocks())
                .for_each(|finding| tracing::warn!("{finding}"));
        }
        let Survey { facts, base, wanted, link, .. } = survey;
        let link = match (link, preflight::verdict(&findings)) {
            (Ok(link), verdict) => verdict.map(|()| link)?,
            (Err(error), Err(failed)) if error.transient => return Err(failed),
            (Err(error), _) => {
                findings
                    .iter()
                    .filter(|finding| finding.blocks())
                    .for_each(|finding| tracing::warn!("{finding}"));
                return Err(error);
            }
        };
        let kubelet = facts.host.kubelet.version()?;
        tracing::info!(
            "the checks passed: kubelet {kubelet}, control plane {} at {}",
            link.server.version,
            link.access.server_url()
        );
        let local_mode = link.settings.cluster["featureGates"]["ControlPlaneKubeletLocalMode"].as_bool();
        let kubeadm = facts
            .control_plane
            .map(|facts| facts.kubeadm)
            .transpose()?
            .map(|version| ControlPlaneJoin::of(&version, local_mode));
        let state =
            State { unattended: options.unattended, ..next_state(held, config, &facts.host, &link, base) };
        Ok(Self { loaded, host: facts.host, link, state, wanted, observed, node: facts.node, kubeadm })
    }

    /// The daemon's own writes wake it, so it would otherwise start a doomed kubelet again at once.
    fn refuse_to_repeat_a_failure(&self) -> Result<()> {
        let spec = self.wanted.spec.clone().with_profile(self.state.profile.profile);
        let wanted = Wanted::new(spec, &self.state.base, &self.host, &mut Warnings::default())?;
        let digest = Some(plan::digest(&wanted.fit, &wanted.rendered.files));
        let is_recent = |time: Timestamp| Timestamp::now().duration_since(time) < RETRY_AFTER_ROLLBACK;
        match self
            .state
            .last_rollback
            .as_ref()
            .filter(|failed| failed.change == digest && is_recent(failed.time))
        {
            Some(failed) => {
                Err(Error::new(Kind::RolledBack, &failed.reason).fix("correct the setting that it names"))
            }
            None => Ok(()),
        }
    }

    fn config(&self) -> &Config {
        &self.loaded.config
    }

    fn needs_certificate(&self) -> bool {
        !self.link.is_node
            || Credential::load()
                .is_ok_and(|held| held.certificate.node.as_ref() != Some(&self.wanted.spec.name))
    }

    /// The marks are set once for each Node object: what an admin removes from it stays removed.
    fn needs_control_plane_marks(&self, node: &Node) -> bool {
        self.wanted.spec.control_plane
            && (!self.state.joined || self.state.node_uid != node.metadata.uid)
            && !nodes::awaits_kubelet(node)
    }

    async fn change(&self, new_credential: bool) -> Change {
        let mut change = self.wanted.change(&self.state, &self.host, &self.observed, self.config());
        let is_running =
            self.host.kubelet.process().is_some() && health::answers(change.health.healthz).await;
        // A kubelet registers only as it starts, and reads its credential only then.
        change.plan.restart |=
            !is_running || self.node.is_none() || new_credential || !self.host.kubelet.reads_env_file();
        change
    }

    /// Files that a join needs besides the kubelet's three, and that are not as they should be.
    fn other_diffs(&self, input: &Input) -> Result<String> {
        let saved = input.saved_path();
        let drop_in = unit::missing_drop_in(&self.host.kubelet)
            .map(|text| plan::diff(unit::DROP_IN, None, Some(&text)));
        let before = disk::read(&saved)?;
        let saved = self
            .loaded
            .to_save
            .as_deref()
            .map(|text| plan::diff(&saved.to_string_lossy(), before.as_deref(), Some(text)));
        Ok([drop_in, saved].into_iter().flatten().collect())
    }

    async fn preview(self, input: &Input) -> Result<Outcome> {
        let change = self.change(self.needs_certificate()).await;
        if self.needs_certificate() {
            tracing::info!("a real run would request a client certificate and write {}", paths::KUBECONFIG);
        }
        let diff = change.plan.diff() + &self.other_diffs(input)?;
        let marks = self
            .node
            .as_ref()
            .map(|node| Marks::plan(node, &self.wanted.spec, &self.state.base, Claim::Matching));
        Ok(Outcome {
            changed: !change.plan.is_empty()
                || !diff.is_empty()
                || marks.is_some_and(|marks| !marks.is_empty())
                || self.node.as_ref().is_some_and(|node| self.needs_control_plane_marks(node)),
            node_name: self.wanted.spec.name,
            dry_run: true,
            restarted: change.plan.restart,
            diff,
        })
    }
}

fn next_state(held: Option<State>, config: &Config, host: &Host, link: &Link, base: Base) -> State {
    // The node's own kubeconfig may name a local API server, which is no way back into the cluster.
    let known_server = held.as_ref().filter(|_| link.is_node).map(|state| state.cluster.server.clone());
    let cluster = Cluster {
        server: known_server.unwrap_or_else(|| link.access.server_url()),
        ca_pins: link.ca.pins.clone(),
        ca_cert_path: config.join.ca_cert_path(),
    };
    match held {
        Some(state) => State { cluster, base, ..state },
        None => State::new(host.machine.identity.clone(), cluster, base),
    }
}
