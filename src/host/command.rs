//! Runs other programs, always with a deadline and never through a shell.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use nix::sys::memfd::{MFdFlags, memfd_create};
use tokio::process::Command;

use crate::error::{Error, ErrorContext, Result};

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
    command.args(args).stdin(Stdio::null()).kill_on_drop(true);
    // A child must not speak to systemd in the daemon's name.
    command.env_remove("NOTIFY_SOCKET");
    command
}

fn name(command: &Command) -> String {
    let program = Path::new(command.as_std().get_program());
    program.display().to_string()
}

pub async fn run(command: &mut Command, limit: Duration) -> Result<Output> {
    let name = name(command);
    let Ok(output) = tokio::time::timeout(limit, command.output()).await else {
        return Err(Error::other(format!("{name} did not finish within {limit:?}")).transient());
    };
    let output = output.context(format!("cannot run {name}"))?;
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
    let name = name(command);
    Err(Error::other(format!("{name} failed: {}", output.stderr)))
}

/// Every program of this name on `PATH`, in order.
pub fn find_all(program: &str) -> impl Iterator<Item = PathBuf> {
    let path = std::env::var_os("PATH")
        .unwrap_or_else(|| "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin".into());
    let candidates = Vec::from_iter(std::env::split_paths(&path).map(|it| it.join(program)));
    candidates.into_iter().filter(|it| is_executable(it))
}

pub fn is_executable(path: &Path) -> bool {
    path.metadata()
        .is_ok_and(|file| file.is_file() && file.mode() & 0o111 != 0)
}

/// A file for a child to read that never reaches a disk.
pub fn in_memory(text: &str) -> std::io::Result<File> {
    let mut file = File::from(memfd_create("nodereg", MFdFlags::MFD_CLOEXEC)?);
    file.write_all(text.as_bytes())?;
    Ok(file)
}
