//! What a controller adds to its template as it makes a pod.

use super::admission::NODE_FAILURES;
use super::filters::CORDON;
use super::objects::{Pod, TEMPLATE_HASH, is_unnamed};
use crate::model::taint::Effect;
use crate::model::taint::Toleration;

const REVISION_HASH: &str = "controller-revision-hash";

/// Stands for a hash or UID that no pod has yet. Real ones have no vowels, or are hexadecimal.
const NEW: &str = "new-revision";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Controller {
    /// A ReplicaSet or a ReplicationController, which adds nothing.
    Replicas,
    Deployment,
    StatefulSet,
    DaemonSet,
    Job,
    CronJob,
}

pub struct Workload {
    pub controller: Controller,
    /// A Job's `manualSelector`.
    pub manual_selector: bool,
    /// A Job's `completionMode: Indexed`.
    pub indexed: bool,
}

impl Workload {
    /// The first pod of a new revision of `template`, which has the workload's name.
    pub fn pod(&self, mut template: Pod) -> Pod {
        let name = template.name.clone();
        let mut set = |key: &str, value: &str| template.labels.insert(key.into(), value.into());
        match self.controller {
            Controller::Replicas => {}
            Controller::Deployment => drop(set(TEMPLATE_HASH, NEW)),
            Controller::StatefulSet => {
                set(REVISION_HASH, NEW);
                set("statefulset.kubernetes.io/pod-name", &format!("{name}-0"));
                set("apps.kubernetes.io/pod-index", "0");
            }
            Controller::DaemonSet => {
                set(REVISION_HASH, NEW);
                set("pod-template-generation", NEW);
                template.per_node = true;
                let tolerations = daemon_tolerations(template.host_network);
                template.tolerations.extend(tolerations);
            }
            Controller::Job => self.label_job(&mut template, &name),
            Controller::CronJob => self.label_job(&mut template, NEW),
        }
        template
    }

    fn label_job(&self, pod: &mut Pod, name: &str) {
        let name = if is_unnamed(name) { NEW } else { name };
        if !self.manual_selector {
            for prefix in ["", "batch.kubernetes.io/"] {
                // A stored Job has these in its template already.
                for (key, value) in [("job-name", name), ("controller-uid", NEW)] {
                    let label = pod.labels.entry(format!("{prefix}{key}"));
                    label.or_insert_with(|| value.into());
                }
            }
        }
        if self.indexed {
            let key = "batch.kubernetes.io/job-completion-index";
            pod.labels.insert(key.into(), "0".into());
        }
    }
}

fn daemon_tolerations(host_network: bool) -> impl Iterator<Item = Toleration> {
    let conditions = [
        "node.kubernetes.io/disk-pressure",
        "node.kubernetes.io/memory-pressure",
        "node.kubernetes.io/pid-pressure",
        CORDON,
    ];
    let network = host_network.then_some("node.kubernetes.io/network-unavailable");
    let keys = conditions.into_iter().chain(network);
    let blocking = keys.map(|key| Toleration::exists(key, Effect::NoSchedule));
    blocking.chain(NODE_FAILURES.map(|key| Toleration::exists(key, Effect::NoExecute)))
}
