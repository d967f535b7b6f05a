//! Runs the installed kubeadm, which owns a control plane's certificates, static pods and etcd membership.

use std::fs::File;
use std::io::Write;
use std::time::Duration;

use nix::sys::memfd::{MFdFlags, memfd_create};
use secrecy::{ExposeSecret, SecretString};
use tokio::io::{AsyncBufReadExt, AsyncRead, BufReader};

use super::command::{self, QUICK};
use crate::error::{Context, Error, Result};
use crate::model::version::Version;

const PROGRAM: &str = "kubeadm";
/// kubeadm has deadlines of its own. This one is for an image pull that hangs.
const LIMIT: Duration = Duration::from_mins(30);
/// A run this long is no longer routine, so what kubeadm says is passed on.
const QUIET: Duration = Duration::from_secs(5);

pub async fn version() -> Result<Version> {
    command::stdout(
        &mut command::new(PROGRAM, ["version", "--output=short"]),
        QUICK,
    )
    .await?
    .parse()
}

/// `config` holds secrets, so it is passed as a file that exists only in memory.
pub async fn run(args: &[&str], config: Option<&SecretString>) -> Result<()> {
    let mut command = command::new(PROGRAM, args);
    if let Some(config) = config {
        let doing = "cannot pass kubeadm its configuration";
        let mut file =
            File::from(memfd_create("kubeadm-config", MFdFlags::MFD_CLOEXEC).context(doing)?);
        file.write_all(config.expose_secret().as_bytes())
            .context(doing)?;
        command.arg("--config=/proc/self/fd/0").stdin(file);
    }
    let piped = std::process::Stdio::piped;
    let mut child = command
        .stdout(piped())
        .stderr(piped())
        .spawn()
        .context("cannot run kubeadm")?;
    let (stdout, stderr) = (child.stdout.take(), child.stderr.take());
    let finished = tokio::time::timeout(LIMIT, async {
        tokio::join!(child.wait(), relay(stdout), relay(stderr))
    })
    .await;
    let step = args
        .iter()
        .take_while(|arg| !arg.starts_with('-'))
        .fold(PROGRAM.to_owned(), |step, arg| format!("{step} {arg}"));
    let (status, _, errors) =
        finished.map_err(|_| Error::other(format!("`{step}` did not finish within {LIMIT:?}")))?;
    if status.context("cannot wait for kubeadm")?.success() {
        // kubeadm only warns when it cannot remove an etcd member.
        errors
            .iter()
            .filter(|line| line.contains("etcd") && line.contains("ailed"))
            .for_each(|line| tracing::warn!("kubeadm: {line}"));
        return Ok(());
    }
    let is_cause =
        |line: &&String| !line.starts_with("To see the stack trace") && !line.contains("[WARNING");
    Err(Error::other(format!(
        "`{step}` failed: {}",
        crate::model::join(errors.iter().filter(is_cause), "\n  ")
    )))
}

async fn relay(stream: Option<impl AsyncRead + Unpin>) -> Vec<String> {
    let start = tokio::time::Instant::now();
    let mut said = Vec::new();
    let Some(mut lines) = stream.map(|stream| BufReader::new(stream).lines()) else {
        return said;
    };
    while let Ok(Some(line)) = lines.next_line().await {
        // Progress lines start with the phase in brackets. The rest is advice for kubeadm's own users.
        if start.elapsed() > QUIET && line.starts_with('[') {
            tracing::info!("kubeadm: {line}");
        } else {
            tracing::debug!("kubeadm: {line}");
        }
        // Its etcd client logs each routine retry, as JSON.
        said.extend((!line.starts_with('{')).then_some(line));
    }
    said
}
