//! Runs the installed kubeadm, which owns a control plane's certificates, static pods and etcd membership.

use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use secrecy::{ExposeSecret, SecretString};
use tokio::io::{AsyncBufReadExt, AsyncRead, BufReader};

use super::command::{self, QUICK};
use crate::error::{Error, ErrorContext, Result};
use crate::model::version::Version;

const PROGRAM: &str = "kubeadm";
/// kubeadm has deadlines of its own. This one is for an image pull that hangs.
const LIMIT: Duration = Duration::from_mins(30);
/// A run this long is no longer routine, so what kubeadm says is passed on.
const QUIET: Duration = Duration::from_secs(5);

/// Lists the programs that a command has passed through, so that none is given it twice.
const VISITED: &str = "NODEREG_KUBEADM_VISITED";

/// The next `kubeadm` on `PATH` that is not nodereg under that name.
pub struct Kubeadm {
    program: PathBuf,
    visited: String,
}

impl Kubeadm {
    pub fn find() -> Result<Self> {
        let identity = |program: &Path| match program.metadata() {
            Ok(file) => format!("[{}:{}]", file.dev(), file.ino()),
            Err(_) => String::new(),
        };
        let visited =
            std::env::var(VISITED).unwrap_or_default() + &identity(Path::new("/proc/self/exe"));
        let program =
            command::find_all(PROGRAM).find(|program| !visited.contains(&identity(program)));
        let program = program.ok_or_else(|| {
            Error::other("there is no other kubeadm on PATH").fix("install kubeadm")
        })?;
        Ok(Self {
            visited: visited + &identity(&program),
            program,
        })
    }

    /// Replaces this process, so the output and the exit code are kubeadm's own.
    pub fn exec(&self, args: &[OsString]) -> Error {
        let error = std::process::Command::new(&self.program)
            .args(args)
            .env(VISITED, &self.visited)
            .exec();
        Error::other(format!("cannot run {}: {error}", self.program.display()))
    }

    fn command(&self, args: &[&str]) -> tokio::process::Command {
        let mut command = command::new(&self.program, args);
        command.env(VISITED, &self.visited);
        command
    }
}

pub async fn version() -> Result<Version> {
    let mut command = Kubeadm::find()?.command(&["version", "--output=short"]);
    command::stdout(&mut command, QUICK).await?.parse()
}

/// `config` holds secrets, so it is passed as a file that exists only in memory.
pub async fn run(args: &[&str], config: Option<&SecretString>) -> Result<()> {
    let mut command = Kubeadm::find()?.command(args);
    if let Some(config) = config {
        let file = command::in_memory(config.expose_secret())
            .context("cannot pass kubeadm its configuration")?;
        command.arg("--config=/proc/self/fd/0").stdin(file);
    }
    let piped = std::process::Stdio::piped;
    command.stdout(piped()).stderr(piped());
    let mut child = command.spawn().context("cannot run kubeadm")?;
    let stdout = relay(child.stdout.take());
    let stderr = relay(child.stderr.take());
    let all = async { tokio::join!(child.wait(), stdout, stderr) };
    let finished = tokio::time::timeout(LIMIT, all).await;
    let words = args.iter().take_while(|arg| !arg.starts_with('-'));
    let step = words.fold(PROGRAM.to_owned(), |step, arg| format!("{step} {arg}"));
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
    let causes = crate::model::join(errors.iter().filter(is_cause), "\n  ");
    Err(Error::other(format!("`{step}` failed: {causes}")))
}

/// kubeadm repeats a discovery URL whole, with its password and its signed query.
fn without_secrets_of_urls(line: &str) -> String {
    let public = |word: &str| {
        let (before, rest) = word.split_once("https://")?;
        let url = rest.trim_end_matches([' ', '"']);
        let (bare, after) = (url.split('?').next()?, rest.strip_prefix(url)?);
        let (authority, path) = bare.split_at(bare.find('/').unwrap_or(bare.len()));
        let host = authority.rsplit('@').next()?;
        Some(format!("{before}https://{host}{path}{after}"))
    };
    line.split_inclusive([' ', '"'])
        .map(|word| public(word).unwrap_or_else(|| word.to_owned()))
        .collect()
}

async fn relay(stream: Option<impl AsyncRead + Unpin>) -> Vec<String> {
    let start = tokio::time::Instant::now();
    let mut said = Vec::new();
    let Some(mut lines) = stream.map(|stream| BufReader::new(stream).split(b'\n')) else {
        return said;
    };
    while let Ok(Some(line)) = lines.next_segment().await {
        let line = without_secrets_of_urls(String::from_utf8_lossy(&line).trim_end());
        // Progress lines start with the phase in brackets. The rest is advice for kubeadm's own users.
        if start.elapsed() > QUIET && line.starts_with('[') {
            tracing::info!("kubeadm: {line}");
        } else {
            tracing::debug!("kubeadm: {line}");
        }
        // Its etcd client logs each routine retry, as JSON.
        if !line.starts_with('{') {
            said.push(line);
        }
    }
    said
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_is_relayed_without_its_password_and_its_query() {
        let line = r#"from https://me:pw@a:1/b?sig=x: Get "https://a/b?sig=x": EOF"#;
        let relayed = r#"from https://a:1/b Get "https://a/b": EOF"#;
        assert_eq!(without_secrets_of_urls(line), relayed);
    }
}
