//! The real commands and the daemon's real reconciler, run on the fake node.

use std::cell::Cell;
use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, resume_unwind};
use std::pin::pin;
use std::time::Duration;

use futures_util::FutureExt;

use super::FakeNode;
use crate::api::{Problem, Reason};
use crate::commands::apply::{self, Applied, Apply};
use crate::commands::{join, status};
use crate::config::{Agent, Config, Input, RestartPolicy};
use crate::daemon::notes::Notes;
use crate::daemon::reconciler::Reconciler;
use crate::disk::crash::WRITES_LEFT;
use crate::error::Result;
use crate::host::Context;
use crate::host::lock::Lock;
use crate::model::paths;
use crate::pass::status::{Pending, Status};
use crate::pass::{ClusterAccess, Configured, Outcome};
use crate::state;

/// Kills `work` at the write that follows the first `writes`. Returns `None` if it did.
pub async fn killed_after<T>(writes: usize, work: impl Future<Output = T>) -> Option<T> {
    killable(&Cell::new(Some(writes)), work).await
}

/// The same for one of several processes, with a count that can be set while it runs.
pub async fn killable<T>(writes: &Cell<Option<usize>>, work: impl Future<Output = T>) -> Option<T> {
    let mut work = pin!(AssertUnwindSafe(work).catch_unwind());
    let result = poll_fn(|context| {
        WRITES_LEFT.set(writes.get());
        let polled = work.as_mut().poll(context);
        writes.set(WRITES_LEFT.take());
        polled
    })
    .await;
    match result {
        Ok(value) => Some(value),
        Err(cause) if cause.downcast_ref() == Some(&"killed") => None,
        Err(cause) => resume_unwind(cause),
    }
}

/// What tests read of a status.
#[derive(Debug)]
pub struct Seen {
    pub pending: Option<Pending>,
    pub drift: Vec<&'static str>,
    pub problems: Vec<Problem>,
}

impl From<Status> for Seen {
    fn from(status: Status) -> Self {
        let node = status.node.unwrap();
        Self {
            pending: node.pending,
            drift: node.drift,
            problems: status.problems,
        }
    }
}

impl Seen {
    pub fn messages(&self, reason: Reason) -> Vec<String> {
        let problems = self.problems.iter().filter(|it| it.name == reason);
        problems.map(|problem| problem.message.clone()).collect()
    }

    /// Why an automatic restart is held back.
    pub fn held(&self) -> String {
        self.messages(Reason::RestartHeld).concat()
    }
}

pub struct FakeDaemon<'a> {
    node: &'a FakeNode,
    input: Input,
    last_good: Agent,
    pub reconciler: Reconciler,
    pub has_heard_from_the_cluster: bool,
}

impl FakeDaemon<'_> {
    pub async fn round(&mut self) -> (Option<Status>, Notes) {
        let node = self.node;
        let loaded = self.input.load(&state::known_node(Some(&node.state())));
        if let Ok(loaded) = &loaded {
            self.last_good = loaded.config.agent.clone();
        }
        let config = Configured::of(loaded, &self.last_good);
        let cluster = if self.has_heard_from_the_cluster {
            ClusterAccess::OwnCredential
        } else {
            ClusterAccess::Offline
        };
        let context = node.context();
        let mut notes = Notes::default();
        let round = self.reconciler.reconcile(
            &context,
            node.state(),
            cluster,
            config,
            node.lock(),
            &mut notes,
        );
        (round.boxed_local().await.unwrap(), notes)
    }

    /// Goes on for as long as it has something to do at once.
    pub async fn settle(&mut self) -> Seen {
        for _ in 0..8 {
            let (status, notes) = self.round().await;
            assert_eq!(notes.failure, None);
            if let Some(status) = status {
                return status.into();
            }
        }
        panic!("the daemon spins");
    }
}

impl FakeNode {
    pub fn context(&self) -> Context<'_, Self> {
        Context {
            root: self.root.clone(),
            system: self,
        }
    }

    pub fn input(&self) -> Input {
        Input::new(self.root.of(paths::CONFIG_DIR), None, Config::default()).unwrap()
    }

    pub async fn join(&self) -> Result<Outcome> {
        let options = join::Options::default();
        join::join(&self.context(), &self.input(), options)
            .boxed_local()
            .await
    }

    pub async fn plan(&self, options: apply::Options) -> Result<Apply> {
        Apply::plan(&self.context(), &self.input(), options)
            .boxed_local()
            .await
    }

    pub async fn run(&self, apply: Apply) -> Applied {
        apply.run(&self.context()).boxed_local().await
    }

    pub async fn apply_with(&self, options: apply::Options) -> Result<Outcome> {
        self.run(self.plan(options).await?)
            .await
            .outcome
            .succeeded()
    }

    pub async fn apply(&self) -> Result<Outcome> {
        self.apply_with(apply::Options::default()).await
    }

    pub async fn status(&self) -> Seen {
        status::status(&self.context(), &self.input())
            .boxed_local()
            .await
            .unwrap()
            .into()
    }

    pub fn start_daemon(&self) -> FakeDaemon<'_> {
        FakeDaemon {
            node: self,
            input: self.input(),
            last_good: Agent::default(),
            reconciler: Reconciler::default(),
            has_heard_from_the_cluster: true,
        }
    }

    /// Whatever the files say, it restarts the kubelet by itself, and at once.
    pub fn start_automatic_daemon(&self) -> FakeDaemon<'_> {
        let mut flags = Config::default();
        flags.agent.restart_policy = Some(RestartPolicy::Automatic);
        flags.agent.restart_spread = Some(Duration::ZERO);
        let input = Input::new(self.root.of(paths::CONFIG_DIR), None, flags).unwrap();
        FakeDaemon {
            input,
            ..self.start_daemon()
        }
    }

    pub async fn daemon(&self) -> Seen {
        self.start_daemon().settle().await
    }

    pub async fn automatic_daemon(&self) -> Seen {
        self.start_automatic_daemon().settle().await
    }

    pub fn lock(&self) -> Lock {
        let lock = Lock::try_acquire(&self.root).unwrap();
        lock.expect("an earlier pass has kept the lock")
    }
}
