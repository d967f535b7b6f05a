//! `reset --remove-pods`: what the pods have left on the host.

use std::path::PathBuf;

use futures_util::{StreamExt, stream};

use crate::error::{Error, Result};
use crate::host::{cri, volumes};
use crate::model::counted;
use crate::model::endpoint::CriSocket;

const AT_A_TIME: usize = 8;

#[derive(Debug)]
pub struct Pods {
    socket: CriSocket,
    kubelet_root: PathBuf,
    pub count: usize,
    pub volumes: Vec<PathBuf>,
}

impl Pods {
    pub async fn find(socket: CriSocket, kubelet_root: PathBuf) -> Result<Self> {
        let count = list(&socket).await?.len();
        Ok(Self {
            volumes: volumes::mounted(&kubelet_root)?,
            count,
            socket,
            kubelet_root,
        })
    }

    /// The kubelet must be stopped, or it would start them again. It may have started more since `find`.
    pub async fn remove(&self) -> Result<()> {
        let sandboxes = list(&self.socket).await?;
        let removals = sandboxes.iter().map(|it| cri::remove(&self.socket, it));
        let removals = stream::iter(removals).buffer_unordered(AT_A_TIME);
        let results: Vec<_> = removals.collect().await;
        // A container that still runs must keep its volumes.
        if let Some(failure) = results.into_iter().find_map(Result::err) {
            return Err(Error::other(format!("cannot remove a pod: {failure}"))
                .fix("correct that and run this again, or leave out --remove-pods"));
        }
        tracing::info!("removed {}", counted(sandboxes.len(), "pod"));
        volumes::unmount_all(&self.kubelet_root)
    }
}

async fn list(socket: &CriSocket) -> Result<Vec<cri::Sandbox>> {
    cri::sandboxes(socket).await.map_err(|failure| {
        Error::check(format!("cannot list the pods of {socket}: {failure}"))
            .fix("start the runtime, or leave out --remove-pods")
    })
}
