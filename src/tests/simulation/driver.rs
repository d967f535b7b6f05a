//! The DaemonSet that the pool's `startup` waits for, and a member's boots.

use std::cell::Cell;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use super::clock;
use crate::api::REPORT;

/// How long a kubelet that is back leaves a pod's status as the last boot had it.
const STALE_FOR: Duration = Duration::from_secs(4);
const STARTS_IN: Duration = Duration::from_secs(9);

#[derive(Default)]
pub struct Driver {
    /// The latest boot, and the one before it.
    boots: Cell<[Option<Timestamp>; 2]>,
}

impl Driver {
    pub fn boot(&self) {
        self.boots.update(|[latest, _]| [Some(clock()), latest]);
    }

    fn age(&self) -> Duration {
        self.boots.get()[0].map_or(Duration::MAX, |boot| {
            clock().duration_since(boot).unsigned_abs()
        })
    }

    pub fn is_ready(&self) -> bool {
        self.age() >= STARTS_IN
    }

    /// As the API server shows it.
    pub fn pod(&self) -> Value {
        let is_stale = self.age() < STALE_FOR;
        let started = self.boots.get()[usize::from(is_stale)].unwrap_or_default();
        let owner = json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "driver", "uid": "d", "controller": true});
        let ready = if is_stale || self.is_ready() {
            "True"
        } else {
            "False"
        };
        json!({
            "metadata": {"namespace": "gpu", "name": "driver", "ownerReferences": [owner]},
            "status": {"conditions": [{"type": "Ready", "status": ready}], "containerStatuses": [{"state": {"running": {"startedAt": started}}}]},
        })
    }

    /// A fake host has one boot ID for good, so the Node is given those of these boots.
    pub fn show_boot(&self, node: &mut Value) {
        let boot = self.boots.get()[0].unwrap_or_default();
        node["status"]["nodeInfo"]["bootID"] = json!(boot);
        if let Some(text) = node.pointer_mut(&format!(
            "/metadata/annotations/{}",
            REPORT.replace('/', "~1")
        )) {
            let mut report: Value = serde_json::from_str(text.as_str().unwrap()).unwrap();
            json_patch::merge(&mut report, &json!({"bootID": boot, "bootTime": boot}));
            *text = report.to_string().into();
        }
    }
}
