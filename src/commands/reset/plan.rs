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
        let is_copy = owners
            .into_iter()
            .flatten()
            .any(|owner| owner != host.machine.identity);
        let is_control_plane =
            root.has(paths::manifest("kube-apiserver")) || root.has(paths::manifest("etcd"));
        if is_copy && is_control_plane {
            tracing::warn!(
                "the control plane of this name is another machine: remove {} and /var/lib/etcd here yourself",
                paths::MANIFESTS
            );
        }

        let readable: Vec<PathBuf> = KubeletFile::ALL
            .into_iter()
            .rev()
            .map(|file| file.path().into())
            .chain([
                root.within(&input.saved_path()),
                root.within(&input.adopted_path()),
                paths::DROP_IN.into(),
            ])
            .chain(files::own_ca(root, state.as_ref()))
            .collect();
        let others = other_files(root, &effective);
        let exists = |path: &&PathBuf| root.of(path).symlink_metadata().is_ok();
        let mut diff = String::new();
        for path in readable.iter().filter(exists) {
            diff += &diff::of_file(&path.to_string_lossy(), root.read(path)?.as_deref(), None);
        }
        // These may hold a key, so only their names are shown.
        diff.extend(
            others
                .iter()
                .filter(exists)
                .map(|path| format!("--- {}\n+++ /dev/null\n", path.display())),
        );

        let has_joined = root.has(paths::KUBECONFIG)
            || root.has(paths::MEMBER_MARKER)
            || state.is_some()
            || files.config.is_some();
        let mut commands = Vec::new();
        if let Some(name) = &node_name
            && !is_copy
        {
            commands.push(format!("kubectl delete node {name}"));
        }
        let removed = readable.iter().chain(&others).filter(exists).cloned();
        let to_keep: Vec<PathBuf> = readable
            .iter()
            .filter(exists)
            .filter(|_| has_joined)
            .cloned()
            .collect();
        let folder = Path::new(paths::RESETS_DIR)
            .join(system.now().strftime("%Y-%m-%dT%H-%M-%S%.3fZ").to_string());
        let mut pods = None;
        if options.remove_pods {
            let socket = effective
                .text(RUNTIME_ENDPOINT)
                .parse()
                .ok()
                .or(host.live_sockets.first().cloned());
            pods = Some(Pods::find(socket.unwrap_or_default(), effective.root_dir()).await?);
        }
        let undrained = match (&node, &node_name) {
            (Ok(Some(node)), Some(name)) if !is_copy => what_is_left(context, node, name).await,
            _ => None,
        };
        Ok(Self {
            changed: has_joined
                || pods
                    .as_ref()
                    .is_some_and(|pods| pods.count > 0 || !pods.volumes.is_empty()),
            kept_in: Some(folder).filter(|_| !to_keep.is_empty()),
            removed_pods: pods.as_ref().map(|pods| pods.count),
            unmounted: pods.as_ref().map(|pods| pods.volumes.clone()),
            to_keep,
            pods,
            undrained,
            has_joined,
            commands,
            node_name,
            control_plane: is_control_plane && !is_copy,
            dry_run: options.dry_run,
            removed: if has_joined {
                removed.collect()
            } else {
                Vec::new()
            },
            diff: if has_joined { diff } else { String::new() },
            node_exists: node.map(|node| node.is_some()),
            cri_socket: effective.text(RUNTIME_ENDPOINT),
        })
    }
}

/// Through admin.conf where there is one: it leads to the cluster even while this host's API server is down.
fn cluster(context: &Context<'_, impl System>) -> Result<Api> {
    let own = |_| {
        context
            .system
            .connect(&Credential::load(&context.root, None)?.access)
    };
    credential::admin(context).or_else(own)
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
        Ok(pods) => drain::what_is_left(node, &pods),
        Err(error) => Some(format!("its pods cannot be listed: {}", error.message)),
    }
}

fn other_files(root: &Root, effective: &Effective) -> Vec<PathBuf> {
    let fixed = [
        paths::KUBECONFIG,
        paths::BOOTSTRAP_KUBECONFIG,
        paths::LAST_GOOD_CONFIG,
    ];
    let mut files: Vec<PathBuf> = fixed.map(Into::into).into();
    files.extend(files::own_certificates(root, effective));
    files.extend(effective.checkpoints());
    files.extend(KubeletFile::ALL.map(|file| file.backup_path().into()));
    files
}
