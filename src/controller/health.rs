//! What keeps the controller from its work, for `/healthz`: its Lease, or a kind that it cannot follow.
//!
//! One object that cannot be read or written costs only itself, and does not count.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use kube::api::{ListParams, WatchParams};
use kube::runtime::watcher;

use super::lock;
use crate::cluster::{Api, Backoff, Object, describe_watch_error};

/// Its clones share their faults.
#[derive(Clone, Default)]
pub struct Health(Arc<Mutex<BTreeMap<String, String>>>);

impl Health {
    pub fn fail(&self, concern: &str, cause: &str) {
        lock(&self.0).insert(concern.to_owned(), cause.to_owned());
    }

    pub fn recover(&self, concern: &str) {
        lock(&self.0).remove(concern);
    }

    /// A line for each.
    pub fn faults(&self) -> String {
        let line = |(concern, cause)| format!("{concern}: {cause}\n");
        lock(&self.0).iter().map(line).collect()
    }

    /// A fault that ends when it is dropped, so that none outlasts the leader's term.
    pub fn fault(&self, concern: String, cause: &str) -> Fault {
        self.fail(&concern, cause);
        Fault(self.clone(), concern)
    }

    /// Takes the error of a watch, and returns once such a watch can be opened again. kube's watcher
    /// does not tell when it has recovered.
    pub async fn outlast<K: Object<DynamicType = ()>>(
        &self,
        api: &Api,
        fields: Option<&str>,
        error: watcher::Error,
    ) {
        let concern = format!("watching {}", K::plural(&()));
        let objects = api.all::<K>();
        tracing::warn!("{concern}: {}", describe_watch_error(api, error));
        let fields = fields.unwrap_or_default();
        let one = ListParams::default().fields(fields).limit(1);
        let mut backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(5));
        let mut fault = None;
        loop {
            let probe = async {
                let version = objects.list(&one).await?.metadata.resource_version;
                let params = WatchParams::default().fields(fields);
                let version = version.unwrap_or_default();
                objects.watch(&params, &version).await.map(drop)
            };
            let Err(error) = api.call(probe).await else {
                return;
            };
            fault
                .get_or_insert_with(|| self.fault(concern.clone(), &error.message))
                .update(&error.message);
            tokio::time::sleep(backoff.pause_after(&error)).await;
        }
    }
}

pub struct Fault(Health, String);

impl Fault {
    pub fn update(&self, cause: &str) {
        self.0.fail(&self.1, cause);
    }
}

impl Drop for Fault {
    fn drop(&mut self) {
        self.0.recover(&self.1);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::api::node_pool::NodePool;
    use crate::cluster::mock::{Mock, Reply};

    #[tokio::test]
    async fn a_watch_that_is_refused_is_a_fault_until_one_opens() {
        let empty = json!({"metadata": {"resourceVersion": "1"}, "items": []});
        let list = || Reply::json(200, empty.clone());
        let refusal = Reply::json(403, json!({"message": "no"}));
        let api = Mock::serve(vec![list(), refusal, list(), Reply::Quiet]).api();
        let health = Health::default();
        let first_fault = async {
            while health.faults().is_empty() {
                tokio::task::yield_now().await;
            }
            health.faults()
        };
        let outlast = health.outlast::<NodePool>(&api, None, watcher::Error::NoResourceVersion);
        let both = async { tokio::join!(outlast, first_fault).1 };
        let limit = Duration::from_secs(30);
        let fault = tokio::time::timeout(limit, both).await.unwrap();
        assert!(fault.starts_with("watching nodepools: ") && fault.contains("403"));
        assert_eq!(health.faults(), "");
    }
}
