//! `nodereg join`: bootstrap, then the pass. Each step does only what is missing, so it is safe to repeat.

use std::time::Duration;

use k8s_openapi::api::core::v1::Node;
use k8s_openapi::jiff::{SignedDuration, Timestamp};

use super::Outcome;
use super::link::{self, Link};
use super::review::{self, Mode};
use super::survey::Survey;
use super::wanted::Wanted;
use crate::apply::{self, Change, health, unit};
use crate::bootstrap::certificate;
use crate::bootstrap::credential::Credential;
use crate::cluster::{Api, nodes, retry};
use crate::config::{Config, Input, Loaded, SavedJoin, Timeout};
use crate::error::{Error, Kind, Result};
use crate::host::lock::Lock;
use crate::host::state::{Cluster, Membership, State};
use crate::host::{self, Host, kubelet, systemd};
use crate::model::spec::{Base, Files};
use crate::model::{join as list, paths};
use crate::node::marks::{Claim, Marks};
use crate::node::verify::NodeWatch;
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
    if input.load(SavedJoin::Keep)?.config.join.control_plane.is_some() {
        return Err(Error::config("joining a control plane is not supported yet")
            .fix("use `kubeadm join` for this node"));
    }
    host::require_root()?;
    // A host that has not joined takes the lock only after discovery, which can be long and may fail.
    let mut lock = None;
    loop {
        let membership = Membership::load()?;
        let loaded = load(input, &membership)?;
        if options.unattended && !may_join_unattended(&membership, &loaded.config) {
            return Err(Error::other("someone else has joined this node, or begun to"));
        } else if !options.unattended {
            loaded.warnings.log();
        }
        if loaded.config.join.dry_run == Some(true) {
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
        return prepared.run(input, options).await;
    }
}

pub(super) fn load(input: &Input, membership: &Membership) -> Result<Loaded> {
    input.load(if membership.state().is_some() { SavedJoin::Keep } else { SavedJoin::Fallback })
}

impl Join {
    async fn prepare(loaded: Loaded, membership: Membership, options: Options, mode: Mode) -> Result<Self> {
        let config = &loaded.config;
        let mut held = membership.state().cloned();
        preflight::verdict(&Vec::from_iter(link::other_cluster(config, held.as_ref()).await))?;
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
        if held.is_none() && link.is_node && facts.node.is_some() {
            return Err(Error::check("kubeadm has already joined this node"));
        }
        let state =
            State { unattended: options.unattended, ..next_state(held, config, &facts.host, &link, base) };
        Ok(Self { loaded, host: facts.host, link, state, wanted, observed, node: facts.node })
    }

    /// The daemon's own writes wake it, so it would otherwise start a doomed kubelet again at once.
    fn refuse_to_repeat_a_failure(&self) -> Result<()> {
        let digest = Some(plan::digest(&self.wanted.fit, &self.wanted.rendered.files));
        match &self.state.last_rollback {
            Some(failed)
                if failed.change == digest
                    && Timestamp::now().duration_since(failed.time) < RETRY_AFTER_ROLLBACK =>
            {
                Err(Error::new(Kind::RolledBack, &failed.reason).fix("correct the setting that it names"))
            }
            _ => Ok(()),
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

    async fn change(&self) -> Change {
        let mut change = self.wanted.change(&self.state, &self.host, &self.observed, self.config());
        let is_running =
            self.host.kubelet.process().is_some() && health::answers(change.health.healthz).await;
        // A kubelet registers only as it starts, and reads its credential only then.
        change.plan.restart |= !is_running
            || self.node.is_none()
            || self.needs_certificate()
            || !self.host.kubelet.reads_env_file();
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
        Ok(list([drop_in, saved].into_iter().flatten(), ""))
    }

    async fn preview(self, input: &Input) -> Result<Outcome> {
        let change = self.change().await;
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
                || marks.is_some_and(|marks| !marks.is_empty()),
            node_name: self.wanted.spec.name,
            dry_run: true,
            restarted: change.plan.restart,
            diff,
        })
    }

    async fn run(mut self, input: &Input, options: Options) -> Result<Outcome> {
        let change = self.change().await;
        let diff = change.plan.diff() + &self.other_diffs(input)?;
        let restarted = change.plan.restart;
        let mut changed = !self.state.joined || !change.plan.is_empty() || !diff.is_empty();
        let (api, enrolled) = self.enrol().await?;
        changed |= enrolled;

        let Self { loaded, host, state, wanted, .. } = &mut self;
        let (spec, timeout) = (&wanted.spec, |which| loaded.config.join.timeout(which));
        let mut watch = NodeWatch::begin(&api, &spec.name, timeout(Timeout::ApiCall)).await?;
        let needs_heartbeat = watch.current.is_some() && (restarted || !state.joined);
        unit::prepare(&host.kubelet).await?;
        let proof = async {
            watch.registered_by(&host.machine.identity, timeout(Timeout::TlsBootstrap)).await?;
            if needs_heartbeat {
                watch.heard_from(timeout(Timeout::TlsBootstrap)).await?;
            }
            tracing::info!("Node {} is registered, with this host's machine ID and system UUID", spec.name);
            if restarted {
                watch.settle().await;
            }
            watch
                .current
                .clone()
                .ok_or_else(|| Error::cluster("the Node was deleted during the join").fix("run this again"))
        };
        let node = apply::apply(state, change, proof).await?;
        check_taints(state, wanted, watch.created.as_ref(), &node)?;

        let mark = async || Marks::apply(&api, &node, spec, &state.base, Claim::Matching).await;
        let marks = retry("marking the Node", timeout(Timeout::ApiCall), mark).await?;
        marks.refused.iter().for_each(|refusal| tracing::warn!("{refusal}"));
        // Saved last, so that a setting that failed does not come back with the next attempt.
        if let Some(text) = &loaded.to_save {
            disk::write(input.saved_path(), text, disk::PUBLIC)?;
            tracing::info!("saved the configuration as {}", input.saved_path().display());
        }
        state.joined = true;
        state.save()?;
        if options.wait_ready {
            watch.ready(timeout(Timeout::KubeletHealth)).await?;
            tracing::info!("Node {} is Ready", spec.name);
        }
        Ok(Outcome {
            changed: changed || !marks.is_empty(),
            node_name: spec.name.clone(),
            dry_run: false,
            restarted,
            diff,
        })
    }

    /// Gives the node its own credential, and says whether that changed a file.
    async fn enrol(&self) -> Result<(Api, bool)> {
        let name = &self.wanted.spec.name;
        let mut link = self.link.clone();
        let mut issued = None;
        if self.needs_certificate() {
            if link.is_node {
                link = Link::open(
                    self.config(),
                    &Err(Error::config(format!("the certificate on this host is not for {name}"))),
                )
                .await?;
            }
            issued = Some(
                certificate::request(&link.api, name, self.config().join.timeout(Timeout::TlsBootstrap))
                    .await?,
            );
            tracing::info!("received a client certificate for {name}");
        }
        self.state.begin()?;
        let ca_path = &self.state.cluster.ca_cert_path;
        let ca_missing = !disk::exists(ca_path);
        if ca_missing {
            disk::write(ca_path, &link.ca.pem, disk::PUBLIC)?;
        }
        if let Some(pem) = &issued {
            // A kubelet that is waiting for a credential would register with whatever flags it has now.
            if !self.state.joined && self.host.kubelet.is_active() {
                systemd::stop_kubelet().await?;
            }
            link.api = Api::new(
                &Credential::store(&link.access, &link.ca, &self.wanted.effective.cert_dir(), pem)?.access,
            )?;
        }
        // A kubeadm join that failed leaves its token here.
        let token_removed = disk::remove(paths::BOOTSTRAP_KUBECONFIG)?;
        Ok((link.api, ca_missing || issued.is_some() || token_removed))
    }
}

fn next_state(held: Option<State>, config: &Config, host: &Host, link: &Link, base: Base) -> State {
    let cluster = Cluster {
        server: link.access.server_url(),
        ca_pins: link.ca.pins.clone(),
        ca_cert_path: config.join.ca_cert_path(),
    };
    match held {
        Some(state) => State { cluster, base, ..state },
        None => State::new(host.machine.identity.clone(), cluster, base),
    }
}

/// A node may set taints only as its Node is created.
fn check_taints(state: &mut State, wanted: &Wanted, created: Option<&Node>, node: &Node) -> Result<()> {
    let live = nodes::taints(created.unwrap_or(node));
    for taint in &wanted.rendered.taints {
        let command = taint.add_command(&wanted.spec.name);
        if !live.contains(taint) && created.is_some() {
            return Err(
                Error::other(format!("the Node was registered without the taint {taint}")).fix(command)
            );
        } else if !live.contains(taint) {
            tracing::warn!(
                "the Node existed before and lacks the taint {taint}. An admin can add it: {command}"
            );
        } else if !state.registered_taints.contains(taint) {
            state.registered_taints.push(taint.clone());
        }
    }
    Ok(())
}
