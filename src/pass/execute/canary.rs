//! A static pod that lives for a moment, to show whether the kubelet starts new pods.

use std::time::Duration;

use serde_json::json;
use tokio::time::{sleep, timeout};

use super::warn_of;
use crate::cluster::pods;
use crate::disk;
use crate::error::{Error, Result};
use crate::host::Context;
use crate::host::system::System;
use crate::model::effective::{CANARY, Effective};
use crate::model::limits;
use crate::pass::Pass;
use crate::pass::decide::Change;

const POLL: Duration = Duration::from_millis(100);
/// A full kubelet evicts a pod to admit a static one. The canary before this one may still hold a
/// place, and the scheduler may be filling another.
const FREE_PLACES: u64 = 3;
/// If nodereg is killed and never runs again, the kubelet ends the pod after this many seconds.
const DEADLINE: u64 = 120;

pub struct Canary<'a, S> {
    pub context: &'a Context<'a, S>,
    pub pass: &'a Pass,
    pub change: &'a Change,
}

impl<S: System> Canary<'_, S> {
    /// Whether a kubelet with `settings` starts it within `limit`. An error says why it cannot be tried.
    pub async fn starts(&self, settings: &Effective, limit: Duration) -> Result<bool> {
        let Context { root, system } = self.context;
        if self
            .pass
            .intent
            .policies()
            .and_then(|agent| agent.restart_canary)
            == Some(false)
        {
            return Err(Error::other("restart.canary is false"));
        }
        let path = settings.canary_manifest();
        let path = path.filter(|path| path.parent().is_some_and(|folder| root.of(folder).is_dir()));
        let path = path.ok_or_else(|| Error::other("the kubelet has no folder of static pods"))?;
        let (image, ()) = tokio::try_join!(self.image(), self.check_room())?;
        // A kubelet starts a pod only once the last one of that name has gone.
        let name = format!("{CANARY}-{:06x}", fastrand::u32(..1 << 24));
        root.write(&path, &manifest(&name, &image), disk::PRIVATE)?;
        let runs = async || {
            let pods = system.pods(&self.change.next.spec.cri_socket).await;
            pods.iter()
                .flatten()
                .any(|pod| pod.name.contains(&name) && pod.runs(CANARY))
        };
        let start = async {
            while !runs().await {
                sleep(POLL).await;
            }
        };
        let has_started = timeout(limit, start).await.is_ok();
        self.remove(settings);
        Ok(has_started)
    }

    pub fn remove(&self, settings: &Effective) {
        if let Some(path) = settings.canary_manifest() {
            warn_of(self.context.root.remove(path).map(drop));
        }
    }

    async fn image(&self) -> Result<String> {
        let images = self
            .context
            .system
            .images(&self.change.next.spec.cri_socket)
            .await;
        let vitals = self.pass.observed.vitals.as_ref();
        let configured = vitals.and_then(|it| it.runtime.as_ref().ok()?.sandbox_image.as_deref());
        sandbox_image(&images.map_err(Error::other)?, configured)
            .ok_or_else(|| Error::other("the sandbox image is not on this host"))
    }

    /// A pod that is bound and has yet to start holds a place too.
    async fn check_room(&self) -> Result<()> {
        let Change { old, new, next, .. } = self.change;
        let facts = &self.pass.observed.facts;
        let in_runtime = self
            .context
            .system
            .pods(&next.spec.cri_socket)
            .await
            .map_err(Error::other)?;
        let mut taken = in_runtime
            .iter()
            .filter(|pod| pod.is_up && !pod.is_canary())
            .count();
        if let Some(snapshot) = facts.cluster.given() {
            let bound = pods::of_node_from_cache(&snapshot.api, &next.spec.name).await?;
            taken = taken.max(
                bound
                    .iter()
                    .filter(|pod| !pod.has_finished() && !pod.is_canary())
                    .count(),
            );
        }
        let cpus = facts.host.machine.cpus;
        let places = limits::max_pods(old, cpus).min(limits::max_pods(new, cpus));
        if places.saturating_sub(taken as u64) < FREE_PLACES {
            return Err(Error::other(format!(
                "the node has room for fewer than {FREE_PLACES} more pods"
            )));
        }
        Ok(())
    }
}

/// containerd 2 does not say which it uses, and any other image of that name serves as well.
fn sandbox_image(present: &[String], configured: Option<&str>) -> Option<String> {
    let own = present
        .iter()
        .find(|image| Some(image.as_str()) == configured);
    let is_pause = |image: &&String| image.contains("/pause:") || image.contains("/pause@");
    own.or_else(|| present.iter().find(is_pause)).cloned()
}

/// On the host's network it needs no address, and no network plugin.
fn manifest(name: &str, image: &str) -> String {
    let harmless = json!({"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}, "readOnlyRootFilesystem": true});
    let container = json!({"name": CANARY, "image": image, "imagePullPolicy": "Never", "securityContext": harmless});
    let pod = json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": "kube-system"},
        "spec": {
            "hostNetwork": true,
            "activeDeadlineSeconds": DEADLINE,
            "terminationGracePeriodSeconds": 1,
            "containers": [container],
        },
    });
    format!("{pod:#}\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_sandbox_image_that_is_on_the_host_is_taken() {
        let present = ["a/app:1", "a/pause:3.10", "a/sandbox:1"].map(str::to_owned);
        assert_eq!(
            sandbox_image(&present, Some("a/sandbox:1")).unwrap(),
            "a/sandbox:1"
        );
        assert_eq!(
            sandbox_image(&present, Some("b/pause:9")).unwrap(),
            "a/pause:3.10"
        );
        assert_eq!(sandbox_image(&present[..1], Some("b/pause:9")), None);
    }
}
