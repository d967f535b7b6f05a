//! `nodereg run`: one loop that runs the pass on every trigger.
//!
//! A trigger carries no data. Each pass reads everything again, so none can be missed or misread.

mod configuration;
mod contest;
mod cycle;
mod files;
mod joining;
mod metrics;
pub mod notes;
pub mod reconciler;
mod schedule;
pub mod server;
mod session;
mod vitals;

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use sd_notify::NotifyState;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::Notify;
use tokio::task::{JoinHandle, LocalSet};
use tokio::time::{Instant, sleep};

use crate::config::Input;
use crate::error::{ErrorContext, Result};
use crate::host::Context;
use crate::host::system::System;
use cycle::Daemon;

/// The slow pass, for what no trigger announces.
const PERIOD: Duration = Duration::from_mins(5);
/// Lets an editor finish its save, and a burst of triggers become one pass.
const DEBOUNCE: Duration = Duration::from_millis(100);
/// No pass takes this long with the default timeouts, apart from a drain, so the watchdog may take it for a hang.
const HUNG: Duration = Duration::from_mins(30);

/// The longest that a stop waits for the API server.
const FAREWELL: Duration = Duration::from_secs(1);

/// A background task that ends with its owner.
struct Task(JoinHandle<()>);

impl Task {
    fn spawn(work: impl Future<Output = ()> + 'static) -> Self {
        Self(tokio::task::spawn_local(work))
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}

fn notify(state: &[NotifyState<'_>]) {
    if let Err(error) = sd_notify::notify(state) {
        tracing::debug!("cannot notify systemd: {error}");
    }
}

pub async fn run(context: &Context<'_, impl System>, input: Input) -> Result<()> {
    LocalSet::new().run_until(serve(context, input)).await
}

async fn serve(context: &Context<'_, impl System>, input: Input) -> Result<()> {
    let listen = |kind| signal(kind).context("cannot handle signals");
    let mut terminate = listen(SignalKind::terminate())?;
    let mut interrupt = listen(SignalKind::interrupt())?;
    let mut hangup = listen(SignalKind::hangup())?;
    let wake = Arc::new(Notify::new());
    let mut daemon = Daemon::new(context, input, wake.clone());
    let hung_from = daemon.reconciler.hung_from.clone();
    let _watchdog = sd_notify::watchdog_enabled()
        .map(|limit| Task::spawn(feed_watchdog(limit, hung_from.clone())));
    notify(&[NotifyState::Ready, NotifyState::Status("Starting")]);
    tracing::info!("nodereg {} is running", env!("CARGO_PKG_VERSION"));

    let passes = async {
        let mut is_reload = false;
        loop {
            hung_from.set(Some(Instant::now() + HUNG));
            let round = daemon.round().await;
            let period = PERIOD.mul_f64(0.9 + fastrand::f64() / 5.0);
            let pause = round.again_in.unwrap_or(period).min(period);
            hung_from.set(None);
            if is_reload && round.is_complete && !pause.is_zero() {
                is_reload = false;
                tracing::info!("finished the pass that a reload asked for");
            }
            tokio::select! {
                () = sleep(pause) => {}
                () = wake.notified() => sleep(DEBOUNCE).await,
                () = daemon.vitals_change() => {}
                _ = hangup.recv() => {
                    tracing::info!("reloading the configuration");
                    daemon.reconnect();
                    is_reload = true;
                }
            }
        }
    };
    // Stopping in the middle of a change is as safe as a crash there: the journal has the rest.
    tokio::select! {
        () = passes => {}
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    notify(&[NotifyState::Stopping, NotifyState::Status("Stopped")]);
    drop(tokio::time::timeout(FAREWELL, daemon.say(None)).await);
    Ok(())
}

async fn feed_watchdog(limit: Duration, hung_from: Rc<Cell<Option<Instant>>>) {
    loop {
        if hung_from.get().is_none_or(|time| Instant::now() < time) {
            notify(&[NotifyState::Watchdog]);
        }
        sleep(limit / 3).await;
    }
}
