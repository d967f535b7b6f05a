//! Finds out what a reset would remove. It changes nothing.

use std::path::{Path, PathBuf};

use k8s_openapi::api::core::v1::Node;

use super::pods::Pods;
use super::{Options, Reset, files};
use crate::bootstrap::credential::{self, Credential};
use crate::cluster::pods::of_node;
use crate::cluster::{Api, nodes, retry_if_busy};
use crate::config::Input;
use crate::disk::Root;
use crate::error::{Error, Result};
use crate::host::system::System;
use crate::host::{Context, kubelet};
use crate::model::effective::{Effective, RUNTIME_ENDPOINT};
use crate::model::name::NodeName;
use crate::model::paths;
use crate::model::spec::KubeletFile;
use crate::preflight::drain;
use crate::render::diff;
use crate::state::State;

impl Reset {
    pub(super) async fn plan(
        context: &Context<'_, impl System>,
        input: &Input,
        options: Options,
    ) -> Result<Self> {
        let Context { root, system } = context;
        let state = State::last_known(root)?;
        let applied = state.as_ref().and_then(State::proved);
        let stored = state.as_ref().map(State::files).unwrap_or_default();
        let files = kubelet::read_files(root)?.or(&stored);
        let host = system.host().await;
        let effective = host.kubelet.effective(&files);
        // A copy of another machine's disk must not speak for that machine's Node or etcd member.
        let node_name = applied
            .map(|applied| applied.spec.name.clone())
            .or_else(|| Credential::load(root, None).ok()?.certificate.node);
        let node = find_node(context, node_name.as_ref()).await;
        let owners = [
            state.as_ref().map(|state| state.machine.clone()),
            node.iter().flatten().find_map(nodes::identity),
        ];
        let is_another = |owner: &_| *owner != host.machine.identity;
        let is_copy = owners.iter().flatten().any(is_another);
        let is_control_plane =
            root.has(paths::manifest("kube-apiserver")) || root.has(paths::manifest("etcd"));
        if is_copy && is_control_plane {
            tracing::warn!(
                "the control plane of this name is another machine: remove {} and /var/lib/etcd here yourself",
                paths::MANIFESTS
            );
        }

        let mut readable: Vec<PathBuf> = KubeletFile::ALL.map(|file| file.path().into()).into();
        readable.reverse();
        readable.push(root.within(&input.saved_path()));
        readable.push(root.within(&input.adopted_path()));
        readable.extend([paths::DROP_IN, paths::KEPT_DROP_IN].map(PathBuf::from));
        readable.extend(files::own_ca(root, state.as_ref()));
        let mut others = other_files(root, &effective);
        let exists = |path: &PathBuf| root.of(path).symlink_metadata().is_ok();
        readable.retain(exists);
        others.retain(exists);
        let mut diff = String::new();
        for path in &readable {
            diff += &diff::of_file(&path.to_string_lossy(), root.read(path)?.as_deref(), None);
        }
        // These may hold a key, so only their names are shown.
        for path in &others {
            diff += &format!("--- {}\n+++ /dev/null\n", path.display());
        }

        // The env file is what a reset that failed halfway leaves of a node that kubeadm joined.
        let has_joined = root.has(paths::KUBECONFIG)
            || root.has(paths::MEMBER_MARKER)
            || state.is_some()
            || files.config.is_some()
            || files.env.is_some();
        if !has_joined {
            readable.clear();
            others.clear();
            diff.clear();
        }
        let own_name = node_name.iter().filter(|_| !is_copy);
        let commands = Vec::from_iter(own_name.map(|name| format!("kubectl delete node {name}")));
        let now = system.now().strftime("%Y-%m-%dT%H-%M-%S%.3fZ");
        let folder = Path::new(paths::RESETS_DIR).join(now.to_string());
        let mut pods = None;
        if options.remove_pods {
            let configured = effective.text(RUNTIME_ENDPOINT).parse().ok();
            let socket = configured.or(host.live_sockets.first().cloned());
            pods = Some(Pods::find(socket.unwrap_or_default(), effective.root_dir()).await?);
        }
        let undrained = match (&node, &node_name) {
            (Ok(Some(node)), Some(name)) if !is_copy => what_is_left(context, node, name).await,
            _ => None,
        };
        let has_leftovers = |pods: &Pods| pods.count > 0 || !pods.volumes.is_empty();
        Ok(Self {
            changed: has_joined || pods.as_ref().is_some_and(has_leftovers),
            kept_in: (!readable.is_empty()).then_some(folder),
            removed_pods: pods.as_ref().map(|pods| pods.count),
            unmounted: pods.as_ref().map(|pods| pods.volumes.clone()),
            removed: readable.iter().cloned().chain(others).collect(),
            to_keep: readable,
            pods,
            undrained,
            has_joined,
            commands,
            node_name,
            control_plane: is_control_plane && !is_copy,
            dry_run: options.dry_run,
            diff,
            node_exists: node.map(|node| node.is_some()),
            cri_socket: effective.text(RUNTIME_ENDPOINT),
        })
    }
}

/// Through admin.conf where there is one: it leads to the cluster even while this host's API server is down.
fn cluster(context: &Context<'_, impl System>) -> Result<Api> {
    let Context { root, system } = context;
    credential::admin(context).or_else(|_| system.connect(&Credential::load(root, None)?.access))
}

async fn find_node(
    context: &Context<'_, impl System>,
    name: Option<&NodeName>,
) -> Result<Option<Node>> {
    let name = name.ok_or_else(|| Error::other("the node's name is not known"))?;
    let api = cluster(context)?;
    retry_if_busy(async || nodes::find(&api, name).await).await
}

async fn what_is_left(
    context: &Context<'_, impl System>,
    node: &Node,
    name: &NodeName,
) -> Option<String> {
    match async { of_node(&cluster(context)?, name).await }.await {
        Ok(pods) => drain::what_is_left(node, &drain::movable(&pods)),
        Err(error) => Some(format!("its pods cannot be listed: {}", error.message)),
    }
}

fn other_files(root: &Root, effective: &Effective) -> Vec<PathBuf> {
    let fixed = [
        paths::KUBECONFIG,
        paths::BOOTSTRAP_KUBECONFIG,
        paths::LAST_GOOD_CONFIG,
        paths::KEPT_KUBELET,
        paths::RESERVE,
    ];
    let mut files: Vec<PathBuf> = fixed.map(Into::into).into();
    files.extend(files::own_certificates(root, effective));
    files.extend(effective.checkpoints());
    files.extend(effective.canary_manifest());
    files.extend(KubeletFile::ALL.map(|file| file.backup_path().into()));
    files
}
