//! Restarts the kubelet, and follows its process while the evidence is gathered. Nothing announces
//! a kubelet's health, so this polls.

use std::time::Duration;

use futures_util::future::maybe_done;
use tokio::time::{Instant, sleep};

use super::evidence::{Evidence, Gaps, Harm, POLL, SLOW_START, Subject};
use crate::host::Context;
use crate::host::system::System;
use crate::host::systemd::{Action, Activity, Unit};
use crate::pass::Pass;
use crate::pass::decide::Change;
use crate::state;

/// `kubeadm reset` stops the kubelet a moment before it removes the files.
const RESET_DELAY: Duration = Duration::from_secs(1);

pub enum Disproof {
    Harm(String),
    /// Someone else has stopped the kubelet.
    Stopped,
}

impl From<Harm> for Disproof {
    fn from(Harm(cause): Harm) -> Self {
        Self::Harm(cause)
    }
}

pub struct Proved {
    pub invocation: String,
    pub gaps: Gaps,
}

pub struct Proof<'a, S> {
    context: &'a Context<'a, S>,
    evidence: Evidence<'a, S>,
}

impl<'a, S: System> Proof<'a, S> {
    /// The journal must be on disk by now, because it is what gets a canary removed after a crash.
    pub async fn begin(context: &'a Context<'a, S>, pass: &'a Pass, change: &'a Change) -> Self {
        let evidence = Box::pin(Evidence::before(context, pass, change)).await;
        Self { context, evidence }
    }

    pub async fn of_a_restart<T>(
        &self,
        meanwhile: impl Future<Output = T>,
    ) -> Result<(Proved, T), Disproof> {
        let result = tokio::select! {
            biased;
            harm = self.evidence.loss_of_a_pod() => Err(harm.into()),
            result = self.restart(Subject::Change, meanwhile) => result,
        };
        self.evidence.tidy_up();
        result
    }

    pub async fn of_a_rollback(&self) -> Result<(), Disproof> {
        self.restart(Subject::Rollback, async {}).await.map(drop)
    }

    /// If someone else restarts the kubelet meanwhile, the proof begins again with their process.
    async fn restart<T>(
        &self,
        subject: Subject,
        meanwhile: impl Future<Output = T>,
    ) -> Result<(Proved, T), Disproof> {
        let system = self.context.system;
        let mut since = Instant::now();
        let started = system.control(Action::Restart).await;
        let mut unit = self.settled_unit().await?;
        if let Err(error) = started
            && unit.activity != Activity::Stopped
            && unit.process.is_none()
        {
            return Err(Disproof::Harm(error.message));
        }
        let mut meanwhile = std::pin::pin!(maybe_done(meanwhile));
        loop {
            let evidence = async {
                tokio::try_join!(Box::pin(self.evidence.after(subject, since)), async {
                    meanwhile.as_mut().await;
                    Ok(())
                })
            };
            let gaps = tokio::select! {
                biased;
                () = self.exit_of(&unit) => None,
                evidence = evidence => Some(evidence?.0),
            };
            if let Some(gaps) = gaps
                && let Some(result) = meanwhile.as_mut().take_output()
            {
                return Ok((
                    Proved {
                        invocation: unit.invocation,
                        gaps,
                    },
                    result,
                ));
            }
            since = Instant::now();
            unit = self.successor_of(&unit).await?;
        }
    }

    async fn exit_of(&self, unit: &Unit) {
        while unit
            .process
            .as_ref()
            .is_some_and(|process| self.context.system.is_alive(process))
        {
            sleep(POLL).await;
        }
    }

    /// The start with which someone else has replaced `ended`, or else why it ended.
    async fn successor_of(&self, ended: &Unit) -> Result<Unit, Disproof> {
        let mut next = self.settled_unit().await?;
        // systemd learns of an exit a moment after it has happened.
        let start = Instant::now();
        while next.activity == Activity::Running
            && next.invocation == ended.invocation
            && start.elapsed() < SLOW_START
        {
            sleep(POLL).await;
            next = self.settled_unit().await?;
        }
        if next.activity == Activity::Stopped || !state::is_member(&self.context.root) {
            sleep(RESET_DELAY).await;
            return Err(Disproof::Stopped);
        }
        if next.activity == Activity::Running
            && next.invocation != ended.invocation
            && next.restarts <= ended.restarts
        {
            tracing::info!("someone else has restarted the kubelet; the proof begins again");
            return Ok(next);
        }
        let cause = self
            .context
            .system
            .cause_of_exit(Some(&ended.invocation))
            .await;
        Err(Disproof::Harm(format!(
            "the kubelet exited: {}",
            cause.as_deref().unwrap_or("see `systemctl status kubelet`")
        )))
    }

    /// The unit, once no job is changing it.
    async fn settled_unit(&self) -> Result<Unit, Disproof> {
        let start = Instant::now();
        loop {
            let is_late = start.elapsed() > self.evidence.limit;
            match self.context.system.unit().await {
                Ok(Some(unit)) if unit.activity != Activity::Changing || is_late => {
                    return Ok(unit);
                }
                Ok(None) => return Err(Disproof::Stopped),
                Err(error) if is_late => return Err(Disproof::Harm(error.message)),
                _ => sleep(POLL).await,
            }
        }
    }
}
