//! `nodereg adopt`: takes over a node that kubeadm joined or initialised, and restarts nothing.

use std::path::Path;

use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use serde_json::Value;

use crate::api::member::{self, Offer};
use crate::bootstrap::connection::Connection;
use crate::bootstrap::credential::Credential;
use crate::cluster::{nodes, retry, retry_if_busy};
use crate::config::{Config, Input, JoinedNode, KnownNode, Timeout};
use crate::disk::{self, Root};
use crate::error::{Error, Result, Warnings};
use crate::host::kubelet::Kubelet;
use crate::host::lock::Lock;
use crate::host::system::System;
use crate::host::verdict::Verdict;
use crate::host::{Context, Host, kubelet, upgrade};
use crate::marks::{self, Ownership};
use crate::model::endpoint::Endpoint;
use crate::model::name::NodeName;
use crate::model::pool::FromPool;
use crate::model::profile::{Accepted, Origin};
use crate::model::spec::{Base, Files, Identity, KubeletFile, NodeSpec};
use crate::model::{fields, flag, paths};
use crate::pass::vet::render_and_vet;
use crate::pass::{ClusterAccess, Configured, Intent, Outcome, Pass, Record, Repair, Restart};
use crate::render::compare::Comparer;
use crate::render::{self, Unresolved, derive, diff};
use crate::state::{self, Applied, Cluster, Membership, Phase, State};
use crate::yaml;

pub struct Adoption {
    state: State,
    /// The kubelet's files, as they were found.
    found: Files,
    /// The derived configuration.
    text: String,
    connection: Connection,
}

pub async fn adopt(
    context: &Context<'_, impl System>,
    input: &Input,
    dry_run: bool,
) -> Result<Outcome> {
    let root = &context.root;
    let is_joined = root.has(paths::KUBECONFIG);
    let mut lock = None;
    if !dry_run && (is_joined || root.has(paths::STATE_FILE)) {
        lock = Some(Lock::acquire(root).await?);
    }
    if let Some(state) = Membership::load(root)?.joined_state()
        && let Some(spec) = state.spec()
    {
        return vouch_for_the_machine(context, state.clone(), &spec.name, dry_run).await;
    }
    if is_joined
        && let Some(adoption) = Adoption::prepare(context, input, &Config::default()).await?
    {
        return adoption.finish(context, input, lock.as_ref()).await;
    }
    let problem = "there is nothing to adopt: kubeadm has not joined this host";
    Err(Error::other(problem).fix("run `nodereg join`"))
}

/// Adopting again is how an admin says that changed IDs are still those of the same machine.
async fn vouch_for_the_machine(
    context: &Context<'_, impl System>,
    mut state: State,
    name: &NodeName,
    dry_run: bool,
) -> Result<Outcome> {
    let Context { root, system } = context;
    let changed = std::mem::replace(&mut state.machine, system.identity()) != state.machine;
    if changed {
        let api = system.connect(&Credential::load(root, None)?.unexpired()?.access)?;
        let node = retry_if_busy(async || nodes::find(&api, name).await).await?;
        refuse_if_taken(name, node.as_ref(), &state.machine)?;
    }
    if !dry_run {
        state.save(root)?;
    }
    Ok(Outcome {
        changed,
        ..Outcome::unchanged(name.clone(), dry_run)
    })
}

fn refuse_if_taken(name: &NodeName, node: Option<&Node>, machine: &Identity) -> Result<()> {
    let is_taken = |node| nodes::is_ready(node) && nodes::shows_another_machine(node, machine);
    if !node.is_some_and(is_taken) {
        return Ok(());
    }
    Err(Error::check(format!("Node {name} is Ready with another machine's IDs, so this disk looks cloned"))
        .fix("on a clone, run `nodereg reset` and join under its own name; on the same machine, restart the kubelet first"))
}

/// Whoever later sets one of these fields would otherwise wonder why nothing happens.
fn name_overriding_flags(kubelet: &Kubelet, files: &Files) {
    let mut flags = kubelet.launch(files).flags;
    flags.retain(|flag| flag.name != flag::RUNTIME_ENDPOINT);
    for flag in &flags {
        let place = kubelet.origin_of(&flag.name, &flag.value);
        let place = place.as_deref().unwrap_or(paths::ENV_FILE);
        for (path, _) in fields::set_by(flag) {
            let field = path.join(".");
            tracing::warn!("--{} in {place} overrides the field {field}", flag.name);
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
    let files = render::render(&configured, base, host, warnings)?.files;
    let rendered = yaml::to_json(&files.config.unwrap_or_default())?;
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

/// The files keep their meaning. Only those that are missing, or need no restart, become nodereg's own.
fn files_to_keep(comparer: &Comparer, found: &Files, rendered: &Files) -> Files {
    let own = comparer.keeping_text(found, rendered);
    if !comparer.needs_restart(found, rendered) {
        return own;
    }
    let diff = diff::of_files(found, &own);
    tracing::warn!(
        "the files cannot be kept exactly as they are; the next `nodereg apply` changes this:\n{diff}"
    );
    found.or(rendered)
}

fn back_up(root: &Root, found: &Files) -> Result<()> {
    for file in KubeletFile::ALL {
        if let Some(text) = found.get(file) {
            let copy = file.path().replace(paths::KUBELET_DIR, paths::ADOPTED_DIR);
            root.write(copy, text, disk::PRIVATE)?;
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
    pub async fn prepare(
        context: &Context<'_, impl System>,
        input: &Input,
        given: &Config,
    ) -> Result<Option<Self>> {
        let Context { root, system } = context;
        let observed = kubelet::read_files(root)?;
        if observed.config.is_none() {
            return Ok(None);
        }
        let credential = Credential::load(root, None);
        let usable = credential.clone().and_then(Credential::unexpired);
        let patience = given.join.timeout(Timeout::ApiCall);
        let attempt = async || Connection::open(context, given, &usable).await;
        let open = retry("reaching the cluster", patience, attempt);
        let (host, connection) = tokio::join!(system.host(), open);
        let connection = connection?;
        let cluster_config = render::base(&connection.settings, &connection.server.version).config;
        let is_control_plane = root.has(paths::manifest("kube-apiserver"));

        let spec_of = |config: &Config| {
            let warnings = &mut Warnings::default();
            render::node_spec(config, &host, None, Unresolved::Fail, warnings)
        };
        let by_files = || Ok(spec_of(&derive::derive(&observed, &cluster_config, None)?.0)?.name);
        let held = credential.as_ref().ok();
        let certified = held.and_then(|held| held.certificate.node.clone());
        let name: Result<NodeName> = certified.map_or_else(by_files, Ok);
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
        let launch = host.kubelet.launch(&observed);
        let unknown = match system.verdict(&host.kubelet, &launch).await {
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
        let mut spec = spec_of(&derived)?.with_profile(profile);
        spec.resolv_conf = None;
        if state::is_member(root) || profile.is_some() {
            spec.pool =
                leave_what_nodereg_wrote(&mut derived, input, &host, &spec, &base, node.as_ref())?;
            spec.taints
                .retain(|taint| !spec.pool.taints.contains(taint));
        }
        name_overriding_flags(&host.kubelet, &observed);
        let mut warnings = Warnings::default();
        let (rendered, taints) =
            render_and_vet(*system, &host, &spec, &base, &mut warnings).await?;
        warnings.log();
        let comparer = Comparer::new(&host, &spec.name)?;
        let applied = Applied {
            files: files_to_keep(&comparer, &observed, &rendered.files),
            kubelet: host.kubelet.version.clone().ok(),
            spec,
        };

        // A control plane's kubelet may talk to its own API server, which is no way back in when both are down.
        let shared = connection.settings.control_plane_endpoint();
        let endpoint = shared.filter(|_| is_control_plane).and_then(|text| {
            let with_port = |_| format!("{text}:6443").parse();
            text.parse().or_else(with_port).ok()
        });
        let endpoint: Endpoint =
            endpoint.unwrap_or_else(|| Endpoint::of_url(&connection.access.server));
        derived.join.discovery.endpoint = Some(endpoint.clone());
        derived.join.discovery.pins.clone_from(&connection.ca.pins);
        derived.join.ca_cert_path = given.join.ca_cert_path.clone();
        let cluster = Cluster {
            server: endpoint.url(),
            ca_pins: connection.ca.pins.clone(),
            ca_cert_path: derived.join.ca_cert_path(),
            // kubeadm may have written another place than its own, but nothing says so.
            found_ca_file: derived.join.ca_cert_path() != Path::new(paths::CA_CERT),
        };
        let machine = host.machine.identity.clone();
        let state = State {
            profile: Accepted {
                profile,
                source: Origin::None,
            },
            registered_taints: taints,
            seen_upgrade: upgrade::latest(root),
            config_folders: vec![input.drop_in_folder()],
            node_uid: node.as_ref().and_then(|node| node.metadata.uid.clone()),
            ..State::new(Phase::Joined(applied), machine, cluster, base)
        };
        let text = input.adopted_text(derived)?;
        Ok(Some(Self {
            state,
            found: observed,
            text,
            connection,
        }))
    }

    /// A dry run has no lock.
    pub async fn finish(
        self,
        context: &Context<'_, impl System>,
        input: &Input,
        lock: Option<&Lock>,
    ) -> Result<Outcome> {
        let root = &context.root;
        let path = input.adopted_path();
        let diff = super::diff_of_writing(&path, &self.text)?;
        if lock.is_some() {
            if matches!(Membership::load(root)?, Membership::Left) {
                disk::remove(input.saved_path())?;
            }
            back_up(root, &self.found)?;
            disk::write(&path, &self.text, disk::mode_for(&self.text))?;
            tracing::info!("saved this node's settings as {}", path.display());
        }
        // A bootstrap credential may not mark the Node.
        let cluster = if self.connection.is_node {
            ClusterAccess::Through(self.connection.api)
        } else {
            ClusterAccess::Offline
        };
        let mut intent = Intent::new(
            Configured::AsApplied,
            Restart::Never,
            Repair::Everything,
            Record::Nothing,
        );
        intent.marks.claim = Ownership::Matching;
        let pass = Pass::plan(context, self.state, cluster, intent).await?;
        let outcome = super::carry_out(context, &pass, lock.cloned()).await?;
        // The state comes last: once it is there the daemon acts, and a repeat finds nothing to do.
        if lock.is_some() {
            pass.plan.writes().state.begin(root)?;
            tracing::info!("adopted Node {}", outcome.node_name);
        }
        Ok(Outcome {
            changed: true,
            diff: outcome.diff + &diff,
            ..outcome
        })
    }
}
