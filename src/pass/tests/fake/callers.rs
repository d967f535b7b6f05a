//! Each caller of the pass, with the intent and the lock that its command gives it.

use std::panic::{AssertUnwindSafe, resume_unwind};

use futures_util::FutureExt;

use super::FakeNode;
use super::files::cluster_base;
use crate::config::{Config, Input, Loaded};
use crate::disk::crash::WRITES_LEFT;
use crate::error::Result;
use crate::host::lock::Lock;
use crate::host::system::System;
use crate::model::paths;
use crate::pass::{
    self, Applying, Caller, Cluster, Context, Intent, Joining, Outcome, Pass, Upkeep,
};
use crate::state::{self, Membership, State};

/// Kills `work` at the write that follows the first `writes`. Returns `None` if it did.
pub async fn killed_after<T>(writes: usize, work: impl Future<Output = T>) -> Option<T> {
    WRITES_LEFT.set(Some(writes));
    let result = AssertUnwindSafe(work).catch_unwind().await;
    WRITES_LEFT.set(None);
    match result {
        Ok(value) => Some(value),
        Err(cause) if cause.downcast_ref() == Some(&"killed") => None,
        Err(cause) => resume_unwind(cause),
    }
}

impl FakeNode {
    pub async fn join(&self) -> Result<Outcome> {
        let (input, loaded, lock) = (self.input(), self.load()?, self.lock());
        let state = match Membership::load(&self.root)?.state() {
            Some(state) => state.clone(),
            None => {
                let cluster = state::Cluster {
                    server: "https://cluster.invalid".into(),
                    ca_pins: Vec::new(),
                    ca_cert_path: paths::CA_CERT.into(),
                    found_ca_file: false,
                };
                State::new(self.host().await.machine.identity, cluster, cluster_base())
            }
        };
        state.begin(&self.root)?;
        let caller = Caller::Join(Joining {
            input: &input,
            new_credential: false,
            cluster_files: Vec::new(),
            moved_to: None,
            delegate: None,
        });
        let intent = Intent {
            state: Some(state),
            ..Intent::new(caller, Some(Ok(&loaded)))
        };
        self.run(self.online(), &intent, lock).await?.outcome(false)
    }

    pub async fn apply(&self) -> Result<Outcome> {
        self.apply_with(self.online(), false).await?.outcome(false)
    }

    pub async fn apply_with(&self, cluster: Cluster, dry_run: bool) -> Result<Box<Pass>> {
        self.apply_in_full(cluster, dry_run, Applying::default())
            .await
    }

    pub async fn apply_allowing(&self, applying: Applying) -> Result<Outcome> {
        self.apply_in_full(self.online(), false, applying)
            .await?
            .outcome(false)
    }

    async fn apply_in_full(
        &self,
        cluster: Cluster,
        dry_run: bool,
        applying: Applying,
    ) -> Result<Box<Pass>> {
        let loaded = self.load()?;
        let intent = Intent {
            dry_run,
            ..Intent::new(Caller::Apply(applying), Some(Ok(&loaded)))
        };
        let lock = if dry_run { None } else { self.lock() };
        self.run(cluster, &intent, lock).await
    }

    pub async fn status(&self) -> Box<Pass> {
        let loaded = self.load();
        let intent = Intent::new(Caller::Status, Some(loaded.as_ref()));
        self.run(self.online(), &intent, None).await.unwrap()
    }

    /// One pass of the daemon, with no restart due.
    pub async fn daemon(&self) -> Box<Pass> {
        self.daemon_with(Upkeep::default()).await
    }

    /// One pass of the daemon, and another in which any pending change is due.
    pub async fn automatic_daemon(&self) -> Box<Pass> {
        let pending = self.daemon().await.decision.pending;
        self.daemon_with(Upkeep {
            due: pending.map(|pending| pending.digest),
            ..Upkeep::default()
        })
        .await
    }

    pub async fn daemon_with(&self, upkeep: Upkeep) -> Box<Pass> {
        let loaded = self.load();
        let intent = Intent::new(Caller::Daemon(upkeep), Some(loaded.as_ref()));
        self.run(self.online(), &intent, self.lock()).await.unwrap()
    }

    /// A restart whose guard is killed. systemd starts the kubelet all the same.
    pub async fn restart_with_guard_killed_after(&self, writes: usize) {
        self.stop();
        self.begin_start(0);
        let guarded = killed_after(writes, self.guard()).await;
        guarded.transpose().unwrap();
        self.run_kubelet();
    }

    pub(super) async fn guard(&self) -> Result<()> {
        let (state, lock) = (self.state(), Lock::try_acquire(&self.root)?);
        let is_restarting = state.journal.is_some_and(|journal| journal.restart);
        if !state.joined || (lock.is_none() && is_restarting) {
            return Ok(());
        }
        let keeps_state = lock.is_some();
        let intent = Intent::new(Caller::Guard { keeps_state }, None);
        let pass = self.run(Cluster::Offline, &intent, lock).await?;
        pass.executed.map(drop)
    }

    pub fn online(&self) -> Cluster {
        Cluster::Through(self.cluster.api.clone())
    }

    pub fn lock(&self) -> Option<Lock> {
        let lock = Lock::try_acquire(&self.root).unwrap();
        assert!(lock.is_some(), "an earlier pass has kept the lock");
        lock
    }

    /// The boxes keep a debug build within a test thread's stack.
    async fn run(
        &self,
        cluster: Cluster,
        intent: &Intent<'_>,
        lock: Option<Lock>,
    ) -> Result<Box<Pass>> {
        let context = Context {
            root: self.root.clone(),
            ..Context::new(self, cluster)
        };
        Box::pin(pass::run(&context, intent, lock))
            .await
            .map(Box::new)
    }

    fn input(&self) -> Input {
        Input::new(self.root.of(paths::CONFIG_DIR), None, Config::default()).unwrap()
    }

    fn load(&self) -> Result<Loaded> {
        let membership = Membership::load(&self.root)?;
        self.input().load(&pass::known_node(membership.state()))
    }
}
