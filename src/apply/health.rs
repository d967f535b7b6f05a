//! Watches one start of the kubelet. Nothing announces its health, so this is the one place that polls.

use std::net::SocketAddr;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, timeout};

use crate::error::{Error, Result};
use crate::host::kubelet::fatal_line;
use crate::host::systemd::{self, Unit};

/// How long one process must answer before a change to a running node counts as good.
pub const SUSTAINED: Duration = Duration::from_secs(10);

const POLL: Duration = Duration::from_millis(50);
const ANSWER_LIMIT: Duration = Duration::from_secs(2);
const SLOW_START: Duration = Duration::from_secs(4);
/// journald reads a process's last lines a moment after it has gone.
const LOG_DELAY: Duration = Duration::from_millis(150);

#[derive(Clone, Debug)]
pub struct Health {
    /// With healthz turned off, a live process counts as healthy.
    pub healthz: Option<SocketAddr>,
    pub hold: Duration,
    pub limit: Duration,
}

pub struct Watchman(pub Unit);

impl Watchman {
    pub async fn restart() -> Result<Self> {
        systemd::restart_kubelet().await?;
        Ok(Self(Unit::require().await?))
    }

    /// Ends when this start's process does, with its reason.
    pub async fn exit(&self) -> Error {
        while self
            .0
            .process
            .as_ref()
            .is_some_and(systemd::Process::is_alive)
        {
            sleep(POLL).await;
        }
        sleep(LOG_DELAY).await;
        Error::other(format!("the kubelet exited: {}", self.last_words().await))
    }

    pub async fn healthy(&self, health: &Health) -> Result<()> {
        let start = Instant::now();
        let mut since: Option<Instant> = None;
        let mut warned = false;
        if !health.hold.is_zero() {
            tracing::info!("the kubelet must stay healthy for {:?}", health.hold);
        }
        loop {
            let alive = self
                .0
                .process
                .as_ref()
                .is_some_and(systemd::Process::is_alive);
            if alive && answers(health.healthz).await {
                if since.get_or_insert_with(Instant::now).elapsed() >= health.hold {
                    return Ok(());
                }
            } else if start.elapsed() >= health.limit {
                return Err(Error::other(format!(
                    "the kubelet was not healthy within {:?}: {}",
                    health.limit,
                    self.last_words().await
                )));
            } else {
                since = None;
                if start.elapsed() >= SLOW_START && !std::mem::replace(&mut warned, true) {
                    tracing::warn!(
                        "the kubelet does not answer its health check yet; it last said: {}",
                        self.last_words().await
                    );
                }
            }
            sleep(if since.is_some() { POLL * 5 } else { POLL }).await;
        }
    }

    pub async fn last_words(&self) -> String {
        let log = systemd::kubelet_log(&self.0.invocation)
            .await
            .unwrap_or_default();
        fatal_line(&log).unwrap_or_else(|| "nothing; see `systemctl status kubelet`".to_owned())
    }
}

/// Waits until the kubelet, whoever started it, has been healthy for a moment. Its exit is for the
/// caller to see, who can then roll back.
pub async fn steady(healthz: Option<SocketAddr>, limit: Duration) -> Result<()> {
    let health = Health {
        healthz,
        hold: Duration::from_secs(1),
        limit,
    };
    Watchman(Unit::require().await?).healthy(&health).await
}

pub async fn answers(healthz: Option<SocketAddr>) -> bool {
    let Some(address) = healthz else { return true };
    let ask = async {
        let mut stream = TcpStream::connect(address).await?;
        stream.write_all(b"GET /healthz HTTP/1.0\r\n\r\n").await?;
        let mut status = [0; 12];
        stream
            .read_exact(&mut status)
            .await
            .map(|_| status.ends_with(b" 200"))
    };
    matches!(timeout(ANSWER_LIMIT, ask).await, Ok(Ok(true)))
}
