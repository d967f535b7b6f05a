//! `nodereg adopt`: takes over a node that kubeadm joined or initialised, and restarts nothing.

use k8s_openapi::api::core::v1::Node;

use super::Outcome;
use super::join::control_plane;
use super::link::Link;
use super::wanted::{self, Wanted};
use crate::bootstrap::credential::Credential;
use crate::cluster::{nodes, retry};
use crate::config::{Config, Input, Loaded, SavedJoin, Timeout};
use crate::error::{Error, Result, Warnings};
use crate::host::lock::Lock;
use crate::host::state::{Applied, Cluster, Membership, State};
use crate::host::{self, Host, kubelet, machine};
use crate::model::endpoint::Endpoint;
use crate::model::paths;
use crate::model::spec::{Files, NodeSpec};
use crate::node::marks::{Claim, Marks};
use crate::plan::{self, Plan};
use crate::render::{self, Unresolved};
use crate::{apply, disk};

pub struct Adoption {
    state: State,
    spec: NodeSpec,
    /// What can be tidied with no effect on the running kubelet.
    plan: Plan,
    files: Files,
    loaded: Loaded,
    link: Link,
    node: Option<Node>,
}

pub async fn adopt(input: &Input, dry_run: bool) -> Result<Outcome> {
    host::require_root()?;
    let _lock = if dry_run || !disk::exists(paths::KUBECONFIG) { None } else { Some(Lock::acquire().await?) };
    if let Some(mut state) = Membership::load()?.state().filter(|state| state.joined).cloned() {
        // Adopting again is how an admin vouches that changed IDs are still the same machine.
        let changed = std::mem::replace(&mut state.machine, machine::identity()) != state.machine;
        let node_name =
            state.spec().ok_or_else(|| Error::other("this node's join has not finished"))?.name.clone();
        if !dry_run {
            state.save()?;
        }
        return Ok(Outcome { changed, node_name, dry_run, restarted: false, diff: String::new() });
    }
    let not_joined = || {
        Error::other("there is nothing to adopt: kubeadm has not joined this host").fix("run `nodereg join`")
    };
    let adoption = Adoption::prepare(input, &Config::default()).await?.ok_or_else(not_joined)?;
    adoption.finish(input, dry_run).await
}

impl Adoption {
    /// `None` unless kubeadm has joined this host. `given` may hold a token, for when the certificate is no good.
    pub async fn prepare(input: &Input, given: &Config) -> Result<Option<Self>> {
        let observed = kubelet::read_files()?;
        if observed.config.is_none() || !disk::exists(paths::KUBECONFIG) {
            return Ok(None);
        }
        let credential = Credential::load();
        let usable = credential.clone().and_then(Credential::unexpired);
        let open = retry("reaching the cluster", given.join.timeout(Timeout::ApiCall), async || {
            Link::open(given, &usable).await
        });
        let (host, link) = tokio::join!(Host::observe(None), open);
        let link = link?;
        let cluster_config = render::base(&link.settings, &link.server.version).config;
        let is_control_plane = disk::exists(control_plane::manifest("kube-apiserver"));

        let mut warnings = Warnings::default();
        let spec_of =
            |config: &Config| wanted::spec(config, &host, None, Unresolved::Fail, &mut Warnings::default());
        let by_files = spec_of(&render::derive(&observed, &cluster_config, None)?.0);
        let name = credential
            .as_ref()
            .ok()
            .and_then(|held| held.certificate.node.clone())
            .map_or_else(|| by_files.map(|spec| spec.name), Ok)?;
        let node: Option<Node> = link.api.find(&nodes::path(&name)).await?;
        let is_ours =
            node.as_ref().and_then(nodes::identity).map(|identity| identity == host.machine.identity);
        if credential.is_err() && is_ours != Some(true) {
            return Ok(None);
        } else if is_ours == Some(false) && node.as_ref().is_some_and(nodes::is_ready) {
            return Err(Error::check(format!(
                "Node {name} is Ready on another machine, so this disk is a copy of that one's"
            ))
            .fix("run `nodereg reset` here, and join under another name"));
        }

        let taints = is_control_plane.then(|| {
            node.as_ref()
                .map_or_else(|| vec![crate::model::taint::Taint::control_plane()], nodes::lasting_taints)
        });
        let (mut derived, base) = render::derive(&observed, &cluster_config, taints)?;
        if !name.is_default_for(&host.machine.hostname) {
            derived.join.registration.name = Some(name);
        }
        // The file has the resolver that it needs already.
        let spec = NodeSpec { resolv_conf: None, ..spec_of(&derived)? };
        let wanted = Wanted::new(spec.clone(), &base, &host, &mut warnings)?;
        let mut plan = Plan::new(&wanted.fit, None, &observed, &wanted.rendered.files);
        if plan.restart {
            warnings.add(format!(
                "the files cannot be kept exactly as they are; the next `nodereg apply` changes this:\n{}",
                plan.diff()
            ));
            plan.writes.retain(|write| write.old.is_none());
        }
        warnings.log();

        derived.join.discovery.endpoint = Some(Endpoint::of_url(&link.access.server));
        derived.join.discovery.pins.clone_from(&link.ca.pins);
        derived.join.ca_cert_path.clone_from(&given.join.ca_cert_path);
        let cluster = Cluster {
            server: link.access.server_url(),
            ca_pins: link.ca.pins.clone(),
            ca_cert_path: derived.join.ca_cert_path(),
        };
        let state = State {
            joined: true,
            registered_taints: wanted.rendered.taints,
            node_uid: node.as_ref().and_then(|node| node.metadata.uid.clone()),
            ..State::new(host.machine.identity.clone(), cluster, base)
        };
        let loaded = input.with_derived(derived)?.load(SavedJoin::Fallback)?;
        Ok(Some(Self { state, spec, files: plan.outcome(&observed), plan, loaded, link, node }))
    }

    pub async fn finish(mut self, input: &Input, dry_run: bool) -> Result<Outcome> {
        let saved = input.saved_path();
        let before = disk::read(&saved)?;
        let saving = self
            .loaded
            .to_save
            .as_deref()
            .map(|text| plan::diff(&saved.to_string_lossy(), before.as_deref(), Some(text)));
        let diff = self.plan.diff() + &saving.unwrap_or_default();
        if !dry_run {
            // The state comes last: once it is there, the daemon acts on the configuration.
            input.save(&self.loaded)?;
            apply::write(&self.files)?;
            self.state.applied = Some(Applied { spec: self.spec.clone(), files: self.files });
            self.state.begin()?;
            if let Some(node) = self.node.as_ref().filter(|_| self.link.is_node) {
                Marks::apply(&self.link.api, node, &self.spec, &self.state.base, Claim::Matching).await?;
            }
            tracing::info!("adopted Node {}", self.spec.name);
        }
        Ok(Outcome { changed: true, node_name: self.spec.name, dry_run, restarted: false, diff })
    }
}
