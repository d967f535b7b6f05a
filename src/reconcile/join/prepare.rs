//! The steps of a join that change nothing: the checks, and the plan.

use std::time::Duration;

use k8s_openapi::api::core::v1::Node;
use k8s_openapi::jiff::{SignedDuration, Timestamp};

use super::{Options, Start};
use crate::apply::{Change, health, unit};
use crate::bootstrap::credential::Credential;
use crate::cluster::nodes;
use crate::config::{Config, Input, Loaded, Timeout};
use crate::error::{Error, Kind, Result};
use crate::host::state::{Cluster, Rollback, State};
use crate::host::{Host, kubelet};
use crate::model::kubeadm::ControlPlaneJoin;
use crate::model::paths;
use crate::model::spec::{Base, Files};
use crate::node::marks::{Claim, Marks};
use crate::reconcile::Outcome;
use crate::reconcile::link::Link;
use crate::reconcile::settle::{Mode, settle};
use crate::reconcile::survey::Survey;
use crate::reconcile::wanted::Wanted;
use crate::{disk, plan, preflight};

const RETRY_AFTER_ROLLBACK: SignedDuration = SignedDuration::from_mins(4);

/// A join whose checks have passed.
pub struct Join {
    pub loaded: Loaded,
    pub host: Host,
    pub link: Link,
    pub state: State,
    pub wanted: Wanted,
    pub observed: Files,
    pub node: Option<Node>,
    /// For a control plane that has yet to join.
    pub kubeadm: Option<ControlPlaneJoin>,
}

impl Join {
    pub(super) async fn prepare(start: Start, options: Options, mode: Mode) -> Result<Self> {
        let Start { membership, loaded } = start;
        let config = &loaded.config;
        let mut held = membership.state().cloned();
        let (observed, host) = match held.as_mut().filter(|state| state.joined) {
            Some(state) => {
                let host = Host::observe(None).await;
                (settle(state, &host, mode).await?, Some(host))
            }
            None => (kubelet::read_files()?, None),
        };
        let patience = if options.unattended {
            Duration::ZERO
        } else {
            config.join.timeout(Timeout::Discovery)
        };
        if !options.unattended {
            tracing::info!("checking this host and finding the cluster");
        }
        let survey = Survey::take(config, held.as_ref(), host, patience).await?;
        let mut findings = survey.findings(config);
        findings.retain(|finding| {
            config.join.skip_preflight != Some(true) || finding.level == preflight::Level::Fatal
        });
        // The daemon would repeat the warnings with every attempt.
        if !options.unattended
            || (survey.link.is_ok() && preflight::require_passed(&findings).is_ok())
        {
            survey.warnings.log();
            findings
                .iter()
                .filter(|finding| !finding.blocks())
                .for_each(|finding| tracing::warn!("{finding}"));
        }
        let Survey {
            facts,
            base,
            wanted,
            link,
            ..
        } = survey;
        let link = match (link, preflight::require_passed(&findings)) {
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
        let local_mode =
            link.settings.cluster["featureGates"]["ControlPlaneKubeletLocalMode"].as_bool();
        let kubeadm = facts
            .control_plane
            .map(|facts| facts.kubeadm)
            .transpose()?
            .map(|version| ControlPlaneJoin::of(&version, local_mode));
        let state = State {
            unattended: options.unattended,
            ..next_state(held, config, &facts.host, &link, base)
        };
        Ok(Self {
            loaded,
            host: facts.host,
            link,
            state,
            wanted,
            observed,
            node: facts.node,
            kubeadm,
        })
    }

    /// The daemon's own writes wake it, so it would otherwise start a doomed kubelet again at once.
    pub fn refuse_to_repeat_a_failure(&self) -> Result<()> {
        let digest = self
            .wanted
            .with_profile(self.state.profile.profile, &self.state.base, &self.host)?
            .digest();
        let is_recent = |failed: &&Rollback| {
            Timestamp::now().duration_since(failed.time) < RETRY_AFTER_ROLLBACK
        };
        match self.state.rollback_of(&digest).filter(is_recent) {
            Some(failed) => Err(Error::new(Kind::RolledBack, &failed.reason)
                .fix("correct the setting that it names")),
            None => Ok(()),
        }
    }

    pub fn config(&self) -> &Config {
        &self.loaded.config
    }

    pub fn needs_certificate(&self) -> bool {
        !self.link.is_node
            || Credential::load()
                .is_ok_and(|held| held.certificate.node.as_ref() != Some(&self.wanted.spec.name))
    }

    /// The marks are set once for each Node object: what an admin removes from it stays removed.
    pub fn needs_control_plane_marks(&self, node: &Node) -> bool {
        self.wanted.spec.control_plane
            && (!self.state.joined || self.state.node_uid != node.metadata.uid)
            && !nodes::awaits_kubelet(node)
    }

    pub async fn change(&self, new_credential: bool) -> Change {
        let mut change = self
            .wanted
            .change(&self.state, &self.host, &self.observed, self.config());
        let is_running =
            self.host.kubelet.process().is_some() && health::answers(change.health.healthz).await;
        // A kubelet registers only as it starts, and reads its credential only then.
        change.plan.restart |= !is_running
            || self.node.is_none()
            || new_credential
            || !self.host.kubelet.reads_env_file();
        change
    }

    /// Files that a join needs besides the kubelet's three, and that are not as they should be.
    pub fn other_diffs(&self, input: &Input) -> Result<String> {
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

    pub async fn preview(self, input: &Input) -> Result<Outcome> {
        let change = self.change(self.needs_certificate()).await;
        if self.needs_certificate() {
            tracing::info!(
                "a real run would request a client certificate and write {}",
                paths::KUBECONFIG
            );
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
                || self
                    .node
                    .as_ref()
                    .is_some_and(|node| self.needs_control_plane_marks(node)),
            node_name: self.wanted.spec.name,
            dry_run: true,
            restarted: change.plan.restart,
            diff,
        })
    }
}

fn next_state(held: Option<State>, config: &Config, host: &Host, link: &Link, base: Base) -> State {
    // The node's own kubeconfig may name a local API server, which is no way back into the cluster.
    let known_server = held
        .as_ref()
        .filter(|_| link.is_node)
        .map(|state| state.cluster.server.clone());
    let cluster = Cluster {
        server: known_server.unwrap_or_else(|| link.access.server_url()),
        ca_pins: link.ca.pins.clone(),
        ca_cert_path: config.join.ca_cert_path(),
    };
    match held {
        Some(state) => State {
            cluster,
            base,
            ..state
        },
        None => State::new(host.machine.identity.clone(), cluster, base),
    }
}
