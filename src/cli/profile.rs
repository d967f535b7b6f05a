//! `nodereg profile`: a latency profile's values, its control-plane settings and the safe order.

use serde_json::{Value, json};

use super::output::Printer;
use crate::error::Result;
use crate::model::profile::{GRACE_FLAG, Profile, TOLERATION_FLAGS};
use crate::yaml;

const SLOWER: &str = "Going slower: raise the grace period on every controller manager first, then change the workers.";
const FASTER: &str = "Going faster: change every worker first, then lower the grace period.";
const TOLERATIONS: &str = "The tolerations can change at any point. Only new pods get them.";
const NO_JUMP: &str =
    "Between Default and LowUpdateSlowReaction, complete MediumUpdateAverageReaction first.";

pub fn print(printer: &Printer, profile: Profile) -> Result<()> {
    let values = profile.values();
    let order = match profile {
        Profile::Default => [NO_JUMP, FASTER, TOLERATIONS],
        Profile::MediumUpdateAverageReaction => [SLOWER, FASTER, TOLERATIONS],
        Profile::LowUpdateSlowReaction => [NO_JUMP, SLOWER, TOLERATIONS],
    };
    let tolerations = TOLERATION_FLAGS
        .map(|name| json!({"name": name, "value": values.toleration_seconds.to_string()}));
    let fragment: Value = json!({
        "apiVersion": "kubeadm.k8s.io/v1beta4",
        "kind": "ClusterConfiguration",
        "apiServer": {"extraArgs": tolerations},
        "controllerManager": {"extraArgs": [{"name": GRACE_FLAG, "value": values.node_monitor_grace_period}]},
    });
    let mut result = json!({"name": profile, "clusterConfiguration": fragment, "order": order});
    json_patch::merge(&mut result, &json!(values));
    printer.either(&result, || {
        format!(
            "# {profile}: workers get nodeStatusUpdateFrequency {} and nodeStatusReportFrequency {}.\n\
             # Add this to the cluster's ClusterConfiguration, and to the static pods of each control plane.\n\
             #\n# The safe order:\n{}{}",
            values.node_status_update_frequency,
            values.node_status_report_frequency,
            order.map(|step| format!("# - {step}\n")).concat(),
            yaml::to_string(&fragment),
        )
    })
}
