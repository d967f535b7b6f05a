//! `nodereg adopt`: takes over a node that kubeadm joined or initialised, and restarts nothing.

use k8s_openapi::api::core::v1::Node;

use super::Outcome;
use super::link::Link;
use super::view::View;
use super::wanted::{self, Wanted};
use crate::bootstrap::credential::Credential;
use crate::cluster::{nodes, retry, retry_if_busy};
use crate::config::{Config, Input, Timeout};
use crate::error::{Error, Result, Warnings};
use crate::host::lock::Lock;
use crate::host::state::{Applied, Cluster, Membership, State};
use crate::host::{self, Host, kubelet, machine};
use crate::model::endpoint::Endpoint;
use crate::model::name::NodeName;
use crate::model::paths;
use crate::model::profile::{Accepted, Source};
use crate::model::spec::{Files, Identity, NodeSpec};
use crate::node::marks::{self, Claim, Marks};
use crate::plan::{self, Plan};
use crate::render::{self, Unresolved};
use crate::{apply, disk};

pub struct Adoption {
    state: State,
    spec: NodeSpec,
    /// What can be tidied with no effect on the running kubelet.
    plan: Plan,
    files: Files,
    /// The derived configuration.
    text: String,
    link: Link,
    node: Option<Node>,
}

pub async fn adopt(input: &Input, dry_run: bool) -> Result<Outcome> {
    host::require_root()?;
    let _lock = if dry_run || !disk::exists(paths::KUBECONFIG) {
        None
    } else {
        Some(Lock::acquire().await?)
    };
    if let Some(mut state) = Membership::load()?
        .state()
        .filter(|state| state.joined)
        .cloned()
    {
        // Adopting again is how an admin vouches that changed IDs are still the same machine.
        let changed = std::mem::replace(&mut state.machine, machine::identity()) != state.machine;
        let node_name = state.require_applied()?.spec.name.clone();
        if changed {
            refuse_if_taken(
                &node_name,
                View::fetch(&state).await?.node.as_ref(),
                &state.machine,
            )?;
        }
        if !dry_run {
            state.save()?;
        }
        return Ok(Outcome {
            changed,
            node_name,
            dry_run,
            restarted: false,
            diff: String::new(),
        });
    }
    let not_joined = || {
        Error::other("there is nothing to adopt: kubeadm has not joined this host")
            .fix("run `nodereg join`")
    };
    if !disk::exists(paths::KUBECONFIG) {
        return Err(not_joined());
    }
    let adoption = Adoption::prepare(input, &Config::default())
        .await?
        .ok_or_else(not_joined)?;
    adoption.finish(input, dry_run).await
}

fn refuse_if_taken(name: &NodeName, node: Option<&Node>, machine: &Identity) -> Result<()> {
    if !node
        .is_some_and(|node| nodes::is_ready(node) && nodes::shows_another_machine(node, machine))
    {
        return Ok(());
    }
    Err(Error::check(format!("Node {name} is Ready with another machine's IDs, so this disk looks cloned"))
        .fix("on a clone, run `nodereg reset` and join under its own name; on the same machine, restart the kubelet first"))
}

impl Adoption {
    /// `None` unless kubeadm has joined this host. `given` may hold a token, for when the certificate is no good.
    pub async fn prepare(input: &Input, given: &Config) -> Result<Option<Self>> {
        let observed = kubelet::read_files()?;
        if observed.config.is_none() {
            return Ok(None);
        }
        let credential = Credential::load();
        let usable = credential.clone().and_then(Credential::unexpired);
        let open = retry(
            "reaching the cluster",
            given.join.timeout(Timeout::ApiCall),
            async || Link::open(given, &usable).await,
        );
        let (host, link) = tokio::join!(Host::observe(None), open);
        let link = link?;
        let cluster_config = render::base(&link.settings, &link.server.version).config;
        let is_control_plane = disk::exists(paths::manifest("kube-apiserver"));

        let mut warnings = Warnings::default();
        let spec_of = |config: &Config| {
            wanted::spec(
                config,
                &host,
                None,
                Unresolved::Fail,
                &mut Warnings::default(),
            )
        };
        let by_files = || Ok(spec_of(&render::derive(&observed, &cluster_config, None)?.0)?.name);
        let name: Result<NodeName> = credential
            .as_ref()
            .ok()
            .and_then(|held| held.certificate.node.clone())
            .map_or_else(by_files, Ok);
        // Without a certificate, files that no Node vouches for are what a failed join has left.
        let Ok(name) = name else { return Ok(None) };
        let node: Option<Node> =
            retry_if_busy(async || link.api.find(&nodes::path(&name)).await).await?;
        if credential.is_err()
            && node.as_ref().and_then(nodes::identity).as_ref() != Some(&host.machine.identity)
        {
            return Ok(None);
        }
        refuse_if_taken(&name, node.as_ref(), &host.machine.identity)?;

        let taints = is_control_plane.then(|| {
            node.as_ref().map_or_else(
                || vec![crate::model::taint::Taint::control_plane()],
                nodes::lasting_taints,
            )
        });
        let (mut derived, base) = render::derive(&observed, &cluster_config, taints)?;
        if !name.is_default_for(&host.machine.hostname) {
            derived.join.registration.name = Some(name);
        }
        // A node that nodereg managed before runs a profile's values, and those are not its own settings.
        let profile = node.as_ref().and_then(marks::applied_profile);
        if profile.is_some() {
            derived.agent.kubelet.retain(|field, _| {
                !["nodeStatusUpdateFrequency", "nodeStatusReportFrequency"]
                    .contains(&field.as_str())
            });
        }
        // The file has the resolver that it needs already.
        let spec = NodeSpec {
            resolv_conf: None,
            ..spec_of(&derived)?
        }
        .with_profile(profile);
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

        // A control plane's kubelet may talk to its own API server, which is no way back in when both are down.
        let shared = link.settings.cluster["controlPlaneEndpoint"]
            .as_str()
            .filter(|_| is_control_plane);
        let endpoint = shared.and_then(|text| {
            text.parse()
                .or_else(|_| format!("{text}:6443").parse())
                .ok()
        });
        let endpoint: Endpoint = endpoint.unwrap_or_else(|| Endpoint::of_url(&link.access.server));
        derived.join.discovery.endpoint = Some(endpoint.clone());
        derived.join.discovery.pins.clone_from(&link.ca.pins);
        derived
            .join
            .ca_cert_path
            .clone_from(&given.join.ca_cert_path);
        let cluster = Cluster {
            server: endpoint.url(),
            ca_pins: link.ca.pins.clone(),
            ca_cert_path: derived.join.ca_cert_path(),
        };
        let state = State {
            joined: true,
            profile: Accepted {
                profile,
                source: Source::None,
            },
            registered_taints: wanted.rendered.taints,
            node_uid: node.as_ref().and_then(|node| node.metadata.uid.clone()),
            ..State::new(host.machine.identity.clone(), cluster, base)
        };
        let text = input.adopted_text(derived)?;
        Ok(Some(Self {
            state,
            spec,
            files: plan.outcome(&observed),
            plan,
            text,
            link,
            node,
        }))
    }

    pub async fn finish(mut self, input: &Input, dry_run: bool) -> Result<Outcome> {
        let path = input.adopted_path();
        let diff = self.plan.diff()
            + &plan::diff(
                &path.to_string_lossy(),
                disk::read(&path)?.as_deref(),
                Some(&self.text),
            );
        if !dry_run {
            if matches!(Membership::load()?, Membership::Left) {
                disk::remove(input.saved_path())?;
            }
            disk::write(&path, &self.text, disk::PUBLIC)?;
            tracing::info!("saved this node's settings as {}", path.display());
            apply::write(&self.files)?;
            if let Some(node) = self.node.as_ref().filter(|_| self.link.is_node) {
                let (api, base) = (&self.link.api, &self.state.base);
                retry_if_busy(async || {
                    Marks::apply(api, node, &self.spec, base, Claim::Matching).await
                })
                .await?;
            }
            // The state comes last: once it is there, the daemon acts, and a repeat finds nothing to do.
            self.state.applied = Some(Applied {
                spec: self.spec.clone(),
                files: self.files,
            });
            self.state.begin()?;
            tracing::info!("adopted Node {}", self.spec.name);
        }
        Ok(Outcome {
            changed: true,
            node_name: self.spec.name,
            dry_run,
            restarted: false,
            diff,
        })
    }
}
