//! A member: the real daemon on a fake node.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use serde_json::{Value, json};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use super::driver::Driver;
use crate::tests::fake::{FakeNode, killable};

const PERIOD: Duration = Duration::from_mins(5);
const POLL: Duration = Duration::from_millis(700);

pub struct Member {
    pub name: String,
    pub host: FakeNode,
    pub driver: Driver,
    /// When the daemon's present round began. Only a drain, a restart or a proof takes time.
    round: Cell<Option<Instant>>,
    pub kill: Notify,
    /// The daemon is killed at the write that follows this many.
    pub writes_left: Cell<Option<usize>>,
    pub killed_at: Cell<Option<Instant>>,
    /// The rollback that was last counted, by its time.
    last_rollback: RefCell<Value>,
}

impl Member {
    pub async fn joined(number: usize) -> Self {
        let member = Self {
            name: format!("n{number:02}"),
            host: FakeNode::joined("").await,
            driver: Driver::default(),
            round: Cell::default(),
            kill: Notify::new(),
            writes_left: Cell::default(),
            killed_at: Cell::default(),
            last_rollback: RefCell::default(),
        };
        member.host.daemon().await;
        member
    }

    pub fn is_changing(&self) -> bool {
        self.round.get().is_some_and(|start| start < Instant::now())
    }

    /// Under its name in the pool.
    pub fn node(&self) -> Option<Value> {
        let mut node = self.host.cluster.objects().node.clone()?;
        node["metadata"]["name"] = self.name.as_str().into();
        self.driver.show_boot(&mut node);
        Some(node)
    }

    pub fn is_starting(&self) -> bool {
        self.host.cluster.node()["spec"]["taints"]
            .to_string()
            .contains("nodereg.io/starting")
    }

    pub fn version_of_node(&self) -> Option<String> {
        let objects = self.host.cluster.objects();
        Some(
            objects.node.as_ref()?["metadata"]["resourceVersion"]
                .as_str()?
                .to_owned(),
        )
    }

    /// The revision of the pool's change, if it has begun to roll one back since the last call.
    pub fn new_rollback(&self) -> Option<String> {
        let state = self.host.state();
        let time = json!(state.last_rollback?.time);
        let change = state.pool_change.filter(|it| it.failure.is_some())?;
        (self.last_rollback.replace(time.clone()) != time).then_some(change.revision)
    }

    /// As the scheduler would.
    pub fn get_a_pod(&self) {
        let spec = self.host.cluster.node()["spec"].take();
        let is_open = spec["unschedulable"] != true && spec["taints"] == json!([]);
        if is_open && self.host.cluster.objects().pods.is_empty() {
            self.host.cluster.run_replica(&self.name, json!({}));
        }
    }

    /// As systemd keeps it running.
    pub async fn run_daemon(&self) {
        loop {
            tokio::select! {
                biased;
                () = self.kill.notified() => {}
                _ = killable(&self.writes_left, self.rounds()) => {}
            }
            self.round.set(None);
            self.killed_at.set(Some(Instant::now()));
            self.host.wait(2).await;
        }
    }

    async fn rounds(&self) {
        let host = &self.host;
        let mut daemon = host.start_daemon();
        daemon.has_heard_from_the_cluster = false;
        loop {
            let triggers = || {
                (
                    self.version_of_node(),
                    host.starts(),
                    host.is_running(),
                    host.installed.get(),
                )
            };
            let seen = triggers();
            self.round.set(Some(Instant::now()));
            let (_, notes) = daemon.round().await;
            self.round.set(None);
            let due = Instant::now() + notes.again_in.unwrap_or(PERIOD);
            let had_heard = std::mem::replace(&mut daemon.has_heard_from_the_cluster, true);
            while had_heard && seen == triggers() && Instant::now() < due {
                match host.is_running() {
                    true => sleep(POLL).await,
                    false => host.wait(1).await,
                }
            }
            sleep(Duration::from_millis(10)).await;
        }
    }
}
