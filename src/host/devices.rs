//! Which containers a device plugin has given a device to, by the kubelet's checkpoint.

use serde_json::Value;

use crate::disk::Root;
use crate::model::paths::DEVICE_CHECKPOINT;

/// The UID of each pod, with the name of its container.
pub fn holders(root: &Root) -> Vec<[String; 2]> {
    let text = root
        .read(DEVICE_CHECKPOINT)
        .ok()
        .flatten()
        .unwrap_or_default();
    let checkpoint: Value = serde_json::from_str(&text).unwrap_or_default();
    let entries = checkpoint["Data"]["PodDeviceEntries"].as_array();
    let holder = |entry: &Value| {
        ["PodUID", "ContainerName"].map(|key| entry[key].as_str().unwrap_or_default().to_owned())
    };
    entries.into_iter().flatten().map(holder).collect()
}
