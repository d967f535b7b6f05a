//! `nodereg reset`: leaves the cluster. It removes single files by name, so it never enters a volume.

mod files;
mod plan;
mod pods;

use std::path::{Path, PathBuf};

use serde::Serialize;

use crate::config::Input;
use crate::disk::{self, Root};
use crate::error::{Error, Result};
use crate::host::lock::Lock;
use crate::host::system::System;
use crate::host::systemd::Action;
use crate::host::{Context, kubeadm};
use crate::model::name::NodeName;
use crate::model::paths;
use crate::preflight::drain;
use crate::state::State;
use pods::Pods;

#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub dry_run: bool,
    pub remove_pods: bool,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Reset {
    pub changed: bool,
    pub node_name: Option<NodeName>,
    pub control_plane: bool,
    pub dry_run: bool,
    pub removed: Vec<PathBuf>,
    /// The folder with a copy of the configuration that is removed.
    pub kept_in: Option<PathBuf>,
    /// These two are null without `--remove-pods`.
    pub removed_pods: Option<usize>,
    pub unmounted: Option<Vec<PathBuf>>,
    /// What an admin has left to do.
    pub commands: Vec<String>,
    pub diff: String,
    #[serde(skip)]
    cri_socket: String,
    #[serde(skip)]
    node_exists: Result<bool>,
    #[serde(skip)]
    to_keep: Vec<PathBuf>,
    #[serde(skip)]
    pods: Option<Pods>,
    /// Why the node does not count as drained.
    #[serde(skip)]
    undrained: Option<String>,
    #[serde(skip)]
    has_joined: bool,
}

/// `confirm` is asked once it is known what would go.
pub async fn reset(
    context: &Context<'_, impl System>,
    input: &Input,
    options: Options,
    confirm: impl FnOnce(&Reset) -> Result<()>,
) -> Result<Reset> {
    let Context { root, system } = context;
    let preview = Reset::plan(context, input, options).await?;
    if let (Some(why), Some(name)) = (&preview.undrained, &preview.node_name) {
        tracing::warn!(
            "Node {name} is not drained: {why}\n  fix: run `{}` first; it cannot finish once the kubelet is stopped",
            drain::command(name)
        );
    }
    if preview.changed {
        preview.check_that_it_can_finish(root)?;
    }
    if options.dry_run || !preview.changed {
        return Ok(preview);
    }
    confirm(&preview)?;
    let _lock = Lock::acquire(root).await?;
    let reset = Reset::plan(context, input, options).await?;
    reset.check_that_it_can_finish(root)?;
    let has_unit = system.unit().await?.is_some();
    reset.keep_the_configuration(root)?;
    // Before the rest, so that the daemon and the guard restore nothing.
    root.remove(paths::MEMBER_MARKER)?;
    if reset.control_plane {
        tracing::info!("kubeadm is removing the etcd member and the control plane");
        let socket = format!("--cri-socket={}", reset.cri_socket);
        let mut args = vec!["reset", "--force"];
        if !reset.cri_socket.is_empty() {
            args.push(&socket);
        }
        kubeadm::run(&args, None).await?;
    }
    // A unit that upholds the kubelet starts it again at once. Without these it exits, and starts no pod.
    for path in [
        paths::KUBELET_CONFIG,
        paths::BOOTSTRAP_KUBECONFIG,
        paths::KUBECONFIG,
    ] {
        root.remove(path)?;
    }
    if has_unit {
        system.control(Action::Stop).await?;
        tracing::info!("stopped the kubelet");
    }
    if let Some(pods) = &reset.pods {
        pods.remove().await?;
    }
    // The kubelet's files go last, because they tell the next reset that this one has not finished.
    for path in reset.removed.iter().rev() {
        root.remove(path)?;
    }
    if [paths::DROP_IN, paths::KEPT_DROP_IN]
        .iter()
        .any(|path| reset.removed.contains(&path.into()))
    {
        system.control(Action::Reload).await?;
    }
    if reset.has_joined {
        State::leave(root)?;
    }
    Ok(reset)
}

impl Reset {
    fn check_that_it_can_finish(&self, root: &Root) -> Result<()> {
        if self.control_plane && kubeadm::Kubeadm::find().is_err() {
            let problem = "a control plane is reset by kubeadm, which is not installed";
            return Err(Error::check(problem).fix("install it, so that the etcd member is removed"));
        }
        // kubeadm finds the member through the Node. Without it, it would wipe the data and leave the member.
        match &self.node_exists {
            _ if !self.control_plane || !root.has(paths::manifest("etcd")) => {}
            Ok(true) => {}
            Ok(false) => {
                return Err(Error::check(
                "the Node has been deleted, so kubeadm could not remove this host's etcd member",
            )
            .fix("run `nodereg join` to register it again, then reset, and delete the Node last"));
            }
            Err(error) => tracing::warn!(
                "{}; if the cluster lives on, remove this host's etcd member with `etcdctl member remove`",
                error.message
            ),
        }
        let removed = self.removed.iter().map(PathBuf::as_path);
        let checked = removed
            .chain([Path::new(paths::MEMBER_MARKER)])
            .try_for_each(|path| disk::check_removable(&root.of(path)))
            .and_then(|()| disk::check_writable(root.of(paths::STATE_FILE)));
        checked.map_err(|error| error.at("nothing was changed"))
    }

    fn keep_the_configuration(&self, root: &Root) -> Result<()> {
        let Some(folder) = &self.kept_in else {
            return Ok(());
        };
        for path in &self.to_keep {
            if let Some(text) = root.read(path)? {
                root.write(Root(folder.clone()).of(path), &text, disk::PRIVATE)?;
            }
        }
        Ok(())
    }
}
