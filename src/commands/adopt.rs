//! `nodereg adopt`: takes over a node that kubeadm joined or initialised, and restarts nothing.

use std::path::Path;

use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use serde_json::Value;

use crate::api::member::{self, Offer};
use crate::bootstrap::connection::Connection;
use crate::bootstrap::credential::Credential;
use crate::cluster::{Api, nodes, retry, retry_if_busy};
use crate::config::{Config, Input, JoinedNode, KnownNode, Timeout};
use crate::disk::{self, Root};
use crate::error::{Error, Result, Warnings};
use crate::host::kubelet::Kubelet;
use crate::host::lock::Lock;
use crate::host::system::{System, ThisHost};
use crate::host::verdict::Verdict;
use crate::host::{self, Host, kubelet, machine, upgrade};
use crate::model::endpoint::Endpoint;
use crate::model::name::NodeName;
use crate::model::pool::FromPool;
use crate::model::profile::{Accepted, Origin};
use crate::model::spec::{Base, Files, Identity, KubeletFile, NodeSpec};
use crate::model::{fields, flag, paths};
use crate::pass::{self, Caller, Context, Decision, Intent, Outcome};
use crate::render::{self, Unresolved, derive, diff};
use crate::state::{self, Applied, Cluster, Membership, State};
use crate::{marks, yaml};

pub struct Adoption {
    state: State,
    /// The derived configuration.
    text: String,
    connection: Connection,
}

pub async fn adopt(input: &Input, dry_run: bool) -> Result<Outcome> {
    host::require_root()?;
    let (root, system) = (Root::of_this_host(), ThisHost::default());
    let is_joined = disk::exists(paths::KUBECONFIG);
    let lock = if dry_run || !(is_joined || disk::exists(paths::STATE_FILE)) {
        None
    } else {
        Some(Lock::acquire(&root).await?)
    };
    if let Some(state) = Membership::load(&root)?
        .state()
        .filter(|state| state.joined)
    {
        return vouch_for_the_machine(state.clone(), dry_run).await;
    }
    let adoption = if is_joined {
        Adoption::prepare(input, &Config::default(), &system).await?
    } else {
        None
    };
    let not_joined = || {
        Error::other("there is nothing to adopt: kubeadm has not joined this host")
            .fix("run `nodereg join`")
    };
    adoption
        .ok_or_else(not_joined)?
        .finish(input, &system, lock)
        .await
}

/// Adopting again is how an admin says that changed IDs are still those of the same machine.
async fn vouch_for_the_machine(mut state: State, dry_run: bool) -> Result<Outcome> {
    let changed = std::mem::replace(&mut state.machine, machine::identity()) != state.machine;
    let node_name = state.require_applied()?.spec.name.clone();
    if changed {
        let api = Api::new(&Credential::of_this_host()?.unexpired()?.access)?;
        let node = retry_if_busy(async || nodes::find(&api, &node_name).await).await?;
        refuse_if_taken(&node_name, node.as_ref(), &state.machine)?;
    }
    if !dry_run {
        state.save(&Root::of_this_host())?;
    }
    Ok(Outcome {
        changed,
        ..Outcome::unchanged(node_name, dry_run)
    })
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

/// Whoever later sets one of these fields would otherwise wonder why nothing happens.
fn name_overriding_flags(kubelet: &Kubelet, files: &Files) {
    for flag in kubelet
        .launch(files)
        .flags
        .iter()
        .filter(|flag| flag.name != flag::RUNTIME_ENDPOINT)
    {
        let place = kubelet
            .origin_of(&flag.name, &flag.value)
            .unwrap_or_else(|| paths::ENV_FILE.to_owned());
        for (path, _) in fields::set_by(flag) {
            tracing::warn!(
                "--{} in {place} overrides the field {}",
                flag.name,
                path.join(".")
            );
        }
    }
}

/// A node that has lost its state runs on files that nodereg wrote. What came from its
/// configuration, its profile or its pool must go on following those. Returns the pool's part.
fn leave_what_nodereg_wrote(
    derived: &mut Config,
    input: &Input,
    host: &Host,
    found: &NodeSpec,
    base: &Base,
    node: Option<&Node>,
) -> Result<FromPool> {
    let installed = Input::new(input.directory.clone(), None, Config::default())?;
    let loaded = installed.load(&KnownNode::Joined(JoinedNode::default()))?;
    let mut config = Config::default();
    let mut found_before = Value::Null;
    for layer in loaded.layers {
        if layer.file == input.adopted_path() {
            found_before = layer.config.agent.kubelet.into();
        } else {
            config = config.overridden_by(layer.config);
        }
    }
    config.patches = loaded.config.patches;
    let warnings = &mut Warnings::default();
    let configured = render::node_spec(&config, host, Some(found), Unresolved::Warn, warnings)?
        .with_profile(found.latency_profile);
    let rendered = render::render(&configured, base, host, warnings)?
        .files
        .config;
    let rendered = yaml::to_json(&rendered.unwrap_or_default())?;
    derive::leave_to_the_configuration(derived, &configured, base, &rendered);

    let Some(node) = node.filter(|node| member::pool_in(node.labels()).is_some()) else {
        return Ok(FromPool::default());
    };
    let offer = node.annotations().get(member::OFFER);
    let offer: Option<Offer> = offer.and_then(|text| serde_json::from_str(text).ok());
    let mut share =
        derive::take_what_the_pool_gave(derived, &found_before, offer.unwrap_or_default().taints);
    share.settings.latency_profile = found.latency_profile;
    Ok(share)
}

fn back_up(found: &Files) -> Result<()> {
    for file in KubeletFile::ALL {
        if let Some(text) = found.get(file) {
            disk::write(
                file.path().replace(paths::KUBELET_DIR, paths::ADOPTED_DIR),
                text,
                disk::PRIVATE,
            )?;
        }
    }
    tracing::info!(
        "kept a copy of the kubelet's files in {}",
        paths::ADOPTED_DIR
    );
    Ok(())
}

impl Adoption {
    /// `None` unless kubeadm has joined this host. `given` may hold a token, for when the certificate is no good.
    pub async fn prepare(input: &Input, given: &Config, system: &ThisHost) -> Result<Option<Self>> {
        let root = Root::of_this_host();
        let observed = kubelet::read_files(&root)?;
        if observed.config.is_none() {
            return Ok(None);
        }
        let credential = Credential::of_this_host();
        let usable = credential.clone().and_then(Credential::unexpired);
        let open = retry(
            "reaching the cluster",
            given.join.timeout(Timeout::ApiCall),
            async || Connection::open(given, &usable).await,
        );
        let (host, connection) = tokio::join!(system.host(), open);
        let connection = connection?;
        let cluster_config = render::base(&connection.settings, &connection.server.version).config;
        let is_control_plane = disk::exists(paths::manifest("kube-apiserver"));

        let spec_of = |config: &Config| {
            render::node_spec(
                config,
                &host,
                None,
                Unresolved::Fail,
                &mut Warnings::default(),
            )
        };
        let by_files = || Ok(spec_of(&derive::derive(&observed, &cluster_config, None)?.0)?.name);
        let name: Result<NodeName> = credential
            .as_ref()
            .ok()
            .and_then(|held| held.certificate.node.clone())
            .map_or_else(by_files, Ok);
        // Without a certificate, files that no Node vouches for are what a failed join has left.
        let Ok(name) = name else { return Ok(None) };
        let node: Option<Node> =
            retry_if_busy(async || nodes::find(&connection.api, &name).await).await?;
        if credential.is_err()
            && node.as_ref().and_then(nodes::identity).as_ref() != Some(&host.machine.identity)
        {
            return Ok(None);
        }
        refuse_if_taken(&name, node.as_ref(), &host.machine.identity)?;

        let taints = match &node {
            _ if !is_control_plane => None,
            Some(node) => Some(nodes::lasting_taints(node)),
            None => Some(vec![crate::model::taint::Taint::control_plane()]),
        };
        let (mut derived, mut base) = derive::derive(&observed, &cluster_config, taints)?;
        let unknown = match system
            .verdict(&host.kubelet, &host.kubelet.launch(&observed))
            .await
        {
            Verdict::Accepts { ignored } => ignored,
            Verdict::Exits(_) | Verdict::Unknown => Vec::new(),
        };
        for field in derive::leave_ignored_fields(&mut derived, &mut base, &unknown) {
            tracing::warn!(
                "the kubelet ignores {field} in {}, so it is not adopted as a setting",
                paths::KUBELET_CONFIG
            );
        }
        if !name.is_default_for(&host.machine.hostname) {
            derived.join.registration.name = Some(name);
        }
        let profile = node.as_ref().and_then(marks::applied_profile);
        // The file has the resolver that it needs already.
        let mut spec = NodeSpec {
            resolv_conf: None,
            ..spec_of(&derived)?
        }
        .with_profile(profile);
        if state::is_member(&root) || profile.is_some() {
            spec.pool =
                leave_what_nodereg_wrote(&mut derived, input, &host, &spec, &base, node.as_ref())?;
            spec.taints
                .retain(|taint| !spec.pool.taints.contains(taint));
        }
        name_overriding_flags(&host.kubelet, &observed);
        let taints = render::render(&spec, &base, &host, &mut Warnings::default())?.taints;

        // A control plane's kubelet may talk to its own API server, which is no way back in when both are down.
        let shared = if is_control_plane {
            connection.settings.control_plane_endpoint()
        } else {
            None
        };
        let endpoint = shared.and_then(|text| {
            text.parse()
                .or_else(|_| format!("{text}:6443").parse())
                .ok()
        });
        let endpoint: Endpoint =
            endpoint.unwrap_or_else(|| Endpoint::of_url(&connection.access.server));
        derived.join.discovery.endpoint = Some(endpoint.clone());
        derived.join.discovery.pins.clone_from(&connection.ca.pins);
        derived
            .join
            .ca_cert_path
            .clone_from(&given.join.ca_cert_path);
        let cluster = Cluster {
            server: endpoint.url(),
            ca_pins: connection.ca.pins.clone(),
            ca_cert_path: derived.join.ca_cert_path(),
            // kubeadm may have written another place than its own, but nothing says so.
            found_ca_file: derived.join.ca_cert_path() != Path::new(paths::CA_CERT),
        };
        let state = State {
            joined: true,
            profile: Accepted {
                profile,
                source: Origin::None,
            },
            registered_taints: taints,
            applied: Some(Applied {
                spec,
                files: observed,
                kubelet: host.kubelet.version.clone().ok(),
            }),
            seen_upgrade: upgrade::latest(&root).map(|upgrade| upgrade.name),
            config_folders: vec![input.drop_in_folder()],
            node_uid: node.as_ref().and_then(|node| node.metadata.uid.clone()),
            ..State::new(host.machine.identity.clone(), cluster, base)
        };
        let text = input.adopted_text(derived)?;
        Ok(Some(Self {
            state,
            text,
            connection,
        }))
    }

    /// Without the lock, this is a dry run.
    pub async fn finish(
        self,
        input: &Input,
        system: &ThisHost,
        lock: Option<Lock>,
    ) -> Result<Outcome> {
        let (path, dry_run) = (input.adopted_path(), lock.is_none());
        let diff = diff::of_file(
            &path.to_string_lossy(),
            disk::read(&path)?.as_deref(),
            Some(&self.text),
        );
        if !dry_run {
            if matches!(Membership::load(&Root::of_this_host())?, Membership::Left) {
                disk::remove(input.saved_path())?;
            }
            back_up(&self.state.require_applied()?.files)?;
            disk::write(&path, &self.text, disk::mode_for(&self.text))?;
            tracing::info!("saved this node's settings as {}", path.display());
        }
        let show = |decision: &Decision| {
            decision.warnings.log();
            Ok(())
        };
        // A bootstrap credential may not mark the Node.
        let cluster = if self.connection.is_node {
            pass::Cluster::Through(self.connection.api)
        } else {
            pass::Cluster::Offline
        };
        let intent = Intent {
            state: Some(self.state),
            dry_run,
            show: &show,
            ..Intent::new(Caller::Adopt, None)
        };
        let outcome = pass::run(&Context::new(system, cluster), &intent, lock)
            .await?
            .outcome(dry_run)?;
        if !dry_run {
            tracing::info!("adopted Node {}", outcome.node_name);
        }
        Ok(Outcome {
            changed: true,
            diff: outcome.diff + &diff,
            ..outcome
        })
    }
}
