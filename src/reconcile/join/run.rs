//! The steps of a join that change something. Each does only what is missing.

use std::path::Path;

use k8s_openapi::api::core::v1::Node;
use k8s_openapi::jiff::Timestamp;

use super::Options;
use super::control_plane::Delegate;
use super::prepare::Join;
use crate::apply::{self, health, unit};
use crate::bootstrap::certificate;
use crate::bootstrap::credential::{self, Credential};
use crate::cluster::kubeconfig::Access;
use crate::cluster::{Api, node_config, nodes, retry};
use crate::config::{Input, Timeout};
use crate::disk;
use crate::error::{Error, Result};
use crate::host::capacity::Capacity;
use crate::host::state::State;
use crate::host::{cri, network, systemd};
use crate::model::effective::REGISTER_NODE;
use crate::model::paths;
use crate::model::profile::Accepted;
use crate::node::marks::{Claim, Marks};
use crate::node::register;
use crate::node::verify::NodeWatch;
use crate::reconcile::Outcome;
use crate::reconcile::link::Link;
use crate::render::{self, NodeFacts};

impl Join {
    pub(super) async fn run(mut self, input: &Input, options: Options) -> Result<Outcome> {
        if let Some(delegate) = self.delegate() {
            delegate.preflight().await?;
        }
        // Decided first: a new credential is a reason to restart, which cannot be seen once it is there.
        let must_restart = self.needs_certificate();
        let (api, enrolled) = self.enrol().await?;
        self.take_profile(&api).await?;

        let (spec, timeout) = (&self.wanted.spec, |which| self.config().join.timeout(which));
        let change = self.change(must_restart).await;
        let diff = change.plan.diff() + &self.other_diffs(input)?;
        let restarted = change.plan.restart;
        let mut changed = !self.state.joined || !change.plan.is_empty() || !diff.is_empty();
        let delegate = self.delegate();
        if let Some(delegate) = &delegate {
            delegate.prepare().await?;
        }
        let mut watch = NodeWatch::begin(&api, &spec.name, timeout(Timeout::ApiCall)).await?;
        let needs_heartbeat = watch.current.is_some() && (restarted || !self.state.joined);
        unit::prepare(&self.host.kubelet).await?;
        changed |= enrolled | self.register(&api, watch.current.as_ref()).await?;

        let proof = async {
            if let Some(delegate) = &delegate {
                // An etcd member is added only for a kubelet that will run it.
                health::steady(
                    self.wanted.effective.healthz(),
                    timeout(Timeout::KubeletHealth),
                )
                .await?;
                delegate.join_etcd().await?;
                delegate.wait_healthy().await?;
                tracing::info!("this host's etcd member and API server are healthy");
            }
            watch
                .registered_by(&self.host.machine.identity, timeout(Timeout::TlsBootstrap))
                .await?;
            if needs_heartbeat {
                watch.heard_from(timeout(Timeout::TlsBootstrap)).await?;
            }
            tracing::info!(
                "Node {} is registered, with this host's machine ID and system UUID",
                spec.name
            );
            if restarted {
                watch.settle().await;
            }
            watch.current.clone().ok_or_else(|| {
                Error::cluster("the Node was deleted during the join").fix("run this again")
            })
        };
        let mut state = self.state.clone();
        let node = tokio::select! {
            node = apply::apply(&mut state, change, proof) => node?,
            never = register::keep_alive(&api, &spec.name) => never,
        };
        self.check_taints(&mut state, watch.created.as_ref(), &node)?;

        let mark = async || Marks::apply(&api, &node, spec, &state.base, Claim::Matching).await;
        let marks = retry("marking the Node", timeout(Timeout::ApiCall), mark).await?;
        marks
            .refused
            .iter()
            .for_each(|refusal| tracing::warn!("{refusal}"));
        // Saved last, so that a setting that failed does not come back with the next attempt.
        input.save(&self.loaded)?;
        (state.joined, state.node_uid) = (true, node.metadata.uid);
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

    fn delegate(&self) -> Option<Delegate<'_>> {
        self.kubeadm.map(|kubeadm| Delegate {
            config: self.config(),
            spec: &self.wanted.spec,
            kubeadm,
        })
    }

    /// Only the node's own credential may read the cluster's profile, so this comes between it and the files.
    async fn take_profile(&mut self, api: &Api) -> Result<()> {
        if self.wanted.spec.control_plane {
            return Ok(());
        }
        let patience = self.config().join.timeout(Timeout::ApiCall);
        let published = retry("reading the latency profile", patience, async || {
            node_config::fetch(api).await
        })
        .await?;
        let local = self.config().agent.latency_profile;
        if !self.state.joined {
            self.state.profile = Accepted::first(local, &published);
        } else if let Some(jump) = self.state.profile.follow(local, &published) {
            tracing::warn!("{}", jump.to_error());
        }
        self.wanted =
            self.wanted
                .with_profile(self.state.profile.profile, &self.state.base, &self.host)?;
        Ok(())
    }

    /// Gives the node its own credential, and says whether that changed a file.
    async fn enrol(&mut self) -> Result<(Api, bool)> {
        let name = &self.wanted.spec.name;
        let mut link = self.link.clone();
        let mut issued = None;
        if self.needs_certificate() {
            // A certificate that cannot be stored would be issued again with every attempt.
            let current = self.wanted.effective.cert_dir().join(credential::CURRENT);
            for path in [
                Path::new(paths::STATE_FILE),
                Path::new(paths::KUBECONFIG),
                &current,
            ] {
                disk::check_writable(path)?;
            }
            if link.is_node {
                let unusable = Err(Error::config(format!(
                    "the certificate on this host is not for {name}"
                )));
                link = Link::open(self.config(), &unusable).await?;
            }
            issued = Some(
                certificate::request(
                    &link.api,
                    name,
                    self.config().join.timeout(Timeout::TlsBootstrap),
                )
                .await?,
            );
            tracing::info!("received a client certificate for {name}");
            // Noted before it is stored: a later run could not tell that the kubelet still has the old one.
            if let Some(unit) = self
                .host
                .kubelet
                .unit
                .as_ref()
                .filter(|_| self.state.joined)
            {
                self.state.stale_invocation = Some(unit.invocation.clone());
            }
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
            // A joined node keeps its route, which may be a local API server or a local load balancer.
            let route = Access::load(paths::KUBECONFIG)
                .ok()
                .flatten()
                .filter(|_| self.state.joined);
            let stored = Credential::store(
                route.as_ref().unwrap_or(&link.access),
                &link.ca,
                &self.wanted.effective.cert_dir(),
                pem,
            )?;
            link.api = Api::new(&Access {
                user: stored.access.user,
                ..link.access
            })?;
        }
        // A kubeadm join that failed leaves its token here.
        let token_removed = disk::remove(paths::BOOTSTRAP_KUBECONFIG)?;
        Ok((link.api, ca_missing || issued.is_some() || token_removed))
    }

    /// Does the part of registration that the kubelet will not, before the kubelet starts.
    async fn register(&self, api: &Api, existing: Option<&Node>) -> Result<bool> {
        let (spec, effective, taints) = (
            &self.wanted.spec,
            &self.wanted.effective,
            &self.wanted.rendered.taints,
        );
        let patience = self.config().join.timeout(Timeout::ApiCall);
        if let Some(node) = existing {
            if !self.needs_control_plane_marks(node) {
                return Ok(false);
            }
            let admin = credential::admin()?;
            return retry("marking the control plane", patience, async || {
                register::mark_control_plane(&admin, &spec.name, taints).await
            })
            .await;
        }
        if !spec.control_plane && effective.boolean(REGISTER_NODE) != Some(false) {
            return Ok(false);
        }
        let facts = NodeFacts {
            info: render::node_info(
                &self.host,
                cri::probe(&spec.cri_socket).await.ok().as_ref(),
                &effective.gates(),
            ),
            capacity: Capacity::observe(effective.flag("root-dir").unwrap_or(paths::KUBELET_DIR)),
            default_address: network::default_address(&self.host.addresses),
            now: Timestamp::now(),
        };
        let node = render::node(spec, taints, effective, &facts)?;
        let creator = if spec.control_plane {
            credential::admin()?
        } else {
            api.clone()
        };
        retry("creating the Node", patience, async || {
            register::create(&creator, &node).await
        })
        .await?;
        tracing::info!("created Node {}", spec.name);
        Ok(true)
    }

    /// A node may set taints only as its Node is created.
    fn check_taints(&self, state: &mut State, created: Option<&Node>, node: &Node) -> Result<()> {
        let live = nodes::taints(created.unwrap_or(node));
        for taint in &self.wanted.rendered.taints {
            let command = taint.add_command(&self.wanted.spec.name);
            if !live.contains(taint) && created.is_some() {
                return Err(Error::other(format!(
                    "the Node was registered without the taint {taint}"
                ))
                .fix(command));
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
}
