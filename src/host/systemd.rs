//! The kubelet's systemd unit, through `systemctl`: minimal hosts have no D-Bus daemon.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use nix::time::{ClockId, clock_gettime};

use super::command::{self, QUICK};
use crate::error::{Error, Result};
use crate::model::envfile;
use crate::model::flag::{self, Flag};

const UNIT: &str = "kubelet.service";
const PROPERTIES: &str = "--property=LoadState,ActiveState,UnitFileState,MainPID,InvocationID,ExecStart,\
                          Environment,EnvironmentFiles,NeedDaemonReload,ExecMainStartTimestampMonotonic";
/// systemd gives a process 90 s to stop.
const JOB_LIMIT: Duration = Duration::from_mins(2);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Unit {
    pub enabled: bool,
    /// Running, or waiting to be restarted.
    pub active: bool,
    pub needs_reload: bool,
    /// The ID of the latest start, which outlives its process.
    pub invocation: String,
    pub process: Option<Process>,
    /// `ExecStart=`, with its variables unexpanded.
    pub command: Vec<String>,
    pub environment: BTreeMap<String, String>,
    pub environment_files: Vec<PathBuf>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Process {
    pub pid: u32,
    pub started: SystemTime,
}

impl Process {
    pub fn is_alive(&self) -> bool {
        self.read("stat")
            .rsplit_once(") ")
            .is_some_and(|(_, rest)| !rest.starts_with(['Z', 'X']))
    }

    /// Whether the file has been as it is now since before this process started.
    pub fn started_on(&self, path: &str) -> bool {
        crate::disk::modified(path).is_some_and(|time| time < self.started)
    }

    pub fn flags(&self) -> Vec<Flag> {
        flag::parse_words(
            &self
                .read("cmdline")
                .split_terminator('\0')
                .skip(1)
                .map(str::to_owned)
                .collect::<Vec<_>>(),
        )
    }

    fn read(&self, file: &str) -> String {
        crate::disk::read(format!("/proc/{}/{file}", self.pid))
            .ok()
            .flatten()
            .unwrap_or_default()
    }
}

impl Unit {
    /// `None` if systemd has no such unit.
    pub async fn observe() -> Result<Option<Self>> {
        let text = systemctl(&["show", PROPERTIES, UNIT], QUICK).await?;
        let uptime = clock_gettime(ClockId::CLOCK_MONOTONIC)
            .map(Duration::from)
            .unwrap_or_default();
        Ok(Self::parse(
            &text,
            SystemTime::now()
                .checked_sub(uptime)
                .unwrap_or(SystemTime::UNIX_EPOCH),
        ))
    }

    pub async fn require() -> Result<Self> {
        Self::observe().await?.ok_or_else(|| {
            Error::other("systemd has no kubelet.service").fix("install the kubelet's package")
        })
    }

    pub fn parse(text: &str, boot: SystemTime) -> Option<Self> {
        let all = |name: &'static str| {
            text.lines()
                .filter_map(move |line| line.strip_prefix(name)?.strip_prefix('='))
        };
        let one = |name: &'static str| all(name).next().unwrap_or_default();
        let argv = one("ExecStart")
            .split_once("argv[]=")
            .and_then(|(_, rest)| rest.split(" ; ").next());
        let assignment = |word: String| {
            word.split_once('=')
                .map(|(name, value)| (name.to_owned(), value.to_owned()))
        };
        let started = Duration::from_micros(
            one("ExecMainStartTimestampMonotonic")
                .parse()
                .unwrap_or_default(),
        );
        let pid = one("MainPID").parse().ok().filter(|pid| *pid != 0);
        (one("LoadState") == "loaded").then(|| Self {
            enabled: one("UnitFileState").starts_with("enabled"),
            active: !["inactive", "failed"].contains(&one("ActiveState")),
            needs_reload: one("NeedDaemonReload") == "yes",
            invocation: one("InvocationID").to_owned(),
            process: pid.map(|pid| Process {
                pid,
                started: boot + started,
            }),
            command: argv
                .unwrap_or_default()
                .split_whitespace()
                .map(str::to_owned)
                .collect(),
            environment: envfile::split_words(one("Environment"))
                .into_iter()
                .filter_map(assignment)
                .collect(),
            environment_files: all("EnvironmentFiles")
                .filter_map(|line| Some(line.rsplit_once(" (")?.0.into()))
                .collect(),
        })
    }
}

async fn systemctl(args: &[&str], limit: Duration) -> Result<String> {
    command::stdout(&mut command::new("systemctl", args), limit).await
}

pub async fn reload() -> Result<()> {
    systemctl(&["daemon-reload"], JOB_LIMIT).await.map(drop)
}

pub async fn restart_kubelet() -> Result<()> {
    systemctl(&["restart", UNIT], JOB_LIMIT).await.map(drop)
}

pub async fn stop_kubelet() -> Result<()> {
    systemctl(&["stop", UNIT], JOB_LIMIT).await.map(drop)
}

/// What one start of the kubelet logged.
pub async fn kubelet_log(invocation: &str) -> Result<String> {
    let filter = format!("_SYSTEMD_INVOCATION_ID={invocation}");
    let args = [
        "--no-pager",
        "--quiet",
        "--all",
        "--output=cat",
        "--lines=1000",
        &filter,
    ];
    command::stdout(&mut command::new("journalctl", args), QUICK).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_what_systemctl_shows() {
        let text = "MainPID=7\nExecMainStartTimestampMonotonic=2000000\n\
            ExecStart={ path=/opt/kubelet ; argv[]=/opt/kubelet $A --v=2 ; ignore_errors=no ; pid=7 }\n\
            Environment=\"A=--x=1 --y=2\" B=3\nEnvironmentFiles=/a b (ignore_errors=yes)\n\
            EnvironmentFiles=/c (ignore_errors=no)\nLoadState=loaded\nActiveState=activating\nUnitFileState=disabled";
        let unit = Unit::parse(text, SystemTime::UNIX_EPOCH).unwrap();
        assert_eq!(unit.command, ["/opt/kubelet", "$A", "--v=2"]);
        assert_eq!(unit.environment["A"], "--x=1 --y=2");
        assert_eq!(unit.environment_files, ["/a b", "/c"].map(PathBuf::from));
        assert_eq!(
            unit.process.unwrap().started,
            SystemTime::UNIX_EPOCH + Duration::from_secs(2)
        );
        assert!(unit.active && !unit.enabled);
        assert_eq!(
            Unit::parse("LoadState=not-found", SystemTime::UNIX_EPOCH),
            None
        );
    }
}
