//! Runs other programs, always with a deadline and never through a shell.

use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use tokio::process::Command;

use crate::error::{Context, Error, Result};

pub const QUICK: Duration = Duration::from_secs(10);

pub struct Output {
    pub success: bool,
    pub stdout: String,
    pub stderr: String,
}

pub fn new(
    program: impl AsRef<OsStr>,
    args: impl IntoIterator<Item = impl AsRef<OsStr>>,
) -> Command {
    let mut command = Command::new(program);
    // A child must not speak to systemd in the daemon's name.
    command
        .args(args)
        .env_remove("NOTIFY_SOCKET")
        .stdin(Stdio::null())
        .kill_on_drop(true);
    command
}

fn name(command: &Command) -> String {
    command
        .as_std()
        .get_program()
        .to_string_lossy()
        .into_owned()
}

pub async fn run(command: &mut Command, limit: Duration) -> Result<Output> {
    let output = tokio::time::timeout(limit, command.output())
        .await
        .map_err(|_| Error::other(format!("{} did not finish within {limit:?}", name(command))))?
        .context(format!("cannot run {}", name(command)))?;
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim().to_owned();
    Ok(Output {
        success: output.status.success(),
        stdout: text(&output.stdout),
        stderr: text(&output.stderr),
    })
}

/// What the program printed, provided that it succeeded.
pub async fn stdout(command: &mut Command, limit: Duration) -> Result<String> {
    let output = run(command, limit).await?;
    if output.success {
        return Ok(output.stdout);
    }
    Err(Error::other(format!(
        "{} failed: {}",
        name(command),
        output.stderr
    )))
}

pub fn find(program: &str) -> Option<PathBuf> {
    let path = std::env::var_os("PATH")
        .unwrap_or_else(|| "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin".into());
    std::env::split_paths(&path)
        .map(|directory| directory.join(program))
        .find(|candidate| candidate.is_file())
}
