//! The kubelet's systemd unit, through `systemctl`: minimal hosts have no D-Bus daemon.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use k8s_openapi::jiff::civil::DateTime;
use k8s_openapi::jiff::tz::TimeZone;
use nix::time::{ClockId, clock_gettime};
use sysinfo::{Pid, ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, UpdateKind};

use super::command::{self, QUICK};
use crate::error::Result;
use crate::model::envfile;
use crate::model::flag::{self, Flag};

const UNIT: &str = "kubelet.service";
const PROPERTIES: &str = "--property=LoadState,ActiveState,SubState,Job,UnitFileState,MainPID,NRestarts,\
    InvocationID,ExecStart,Environment,EnvironmentFiles,NeedDaemonReload,\
    ExecMainStartTimestamp,ExecMainStartTimestampMonotonic";
/// systemd gives a process 90 s to stop.
const JOB_LIMIT: Duration = Duration::from_mins(2);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Activity {
    /// Someone has stopped it, or nobody has started it.
    #[default]
    Stopped,
    /// It is being started or stopped.
    Changing,
    Running,
    /// Its process has ended by itself, and systemd is about to start another.
    Restarting,
    /// Its process has ended by itself, and systemd has given up.
    Failed,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Unit {
    pub enabled: bool,
    pub activity: Activity,
    /// How often systemd has started it again since anyone last did.
    pub restarts: u32,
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
    /// A file that is older than this has been as it is since before the process started.
    pub started: SystemTime,
    pub age: Duration,
    /// Empty while systemd has only just forked it.
    pub flags: Vec<Flag>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Reload,
    Restart,
    Stop,
}

impl Action {
    pub async fn run(self) -> Result<()> {
        let args: &[&str] = match self {
            Self::Reload => &["daemon-reload"],
            Self::Restart => &["restart", UNIT],
            Self::Stop => &["stop", UNIT],
        };
        systemctl(args, JOB_LIMIT).await.map(drop)
    }
}

impl Process {
    pub fn is_alive(&self) -> bool {
        let status = self.read(ProcessRefreshKind::nothing(), sysinfo::Process::status);
        !matches!(
            status,
            None | Some(ProcessStatus::Zombie | ProcessStatus::Dead)
        )
    }

    fn read_flags(&mut self) {
        let words = self.read(
            ProcessRefreshKind::nothing().with_cmd(UpdateKind::Always),
            |process| {
                Vec::from_iter(
                    process
                        .cmd()
                        .iter()
                        .skip(1)
                        .map(|word| word.to_string_lossy().into_owned()),
                )
            },
        );
        self.flags = flag::parse_words(&words.unwrap_or_default());
    }

    fn read<T>(
        &self,
        what: ProcessRefreshKind,
        take: impl FnOnce(&sysinfo::Process) -> T,
    ) -> Option<T> {
        let (pid, mut system) = (Pid::from_u32(self.pid), sysinfo::System::new().ok()?);
        system.refresh_processes_specifics(
            ProcessesToUpdate::Some(&[pid]),
            true,
            what.without_tasks(),
        );
        system.process(pid).map(take)
    }
}

impl Unit {
    /// `None` if systemd has no such unit.
    pub async fn observe() -> Result<Option<Self>> {
        let text = systemctl(&["show", PROPERTIES, UNIT], QUICK).await?;
        let uptime = clock_gettime(ClockId::CLOCK_MONOTONIC)
            .map(Duration::from)
            .unwrap_or_default();
        let mut unit = Self::parse(&text, SystemTime::now(), uptime);
        if let Some(process) = unit.as_mut().and_then(|unit| unit.process.as_mut()) {
            process.read_flags();
        }
        Ok(unit)
    }

    pub fn is_active(&self) -> bool {
        !matches!(self.activity, Activity::Stopped | Activity::Failed)
    }

    /// `command` up to the kubelet, which may follow a wrapper such as `env`, and its arguments.
    pub fn program_and_arguments(&self) -> (&[String], &[String]) {
        let is_kubelet = |word: &String| word == "kubelet" || word.ends_with("bin/kubelet");
        let position = self.command.iter().position(is_kubelet);
        self.command
            .split_at_checked(position.unwrap_or_default() + 1)
            .unwrap_or_default()
    }

    pub fn parse(text: &str, now: SystemTime, uptime: Duration) -> Option<Self> {
        let all = |name: &'static str| {
            text.lines()
                .filter_map(move |line| line.strip_prefix(name)?.strip_prefix('='))
        };
        let one = |name: &'static str| all(name).next().unwrap_or_default();
        if one("LoadState") != "loaded" {
            return None;
        }
        let activity = match (one("ActiveState"), one("SubState")) {
            (_, state) if state.contains("auto-restart") => Activity::Restarting,
            ("active", _) => Activity::Running,
            ("inactive" | "failed", _) if !["", "0"].contains(&one("Job")) => Activity::Changing,
            ("inactive", _) => Activity::Stopped,
            ("failed", _) => Activity::Failed,
            _ => Activity::Changing,
        };
        let since_boot = Duration::from_micros(
            one("ExecMainStartTimestampMonotonic")
                .parse()
                .unwrap_or_default(),
        );
        let age = uptime.saturating_sub(since_boot);
        let started = start_time(now, age, one("ExecMainStartTimestamp"));
        let pid = one("MainPID").parse().ok().filter(|pid| *pid != 0);
        let assignment = |word: String| {
            word.split_once('=')
                .map(|(name, value)| (name.to_owned(), value.to_owned()))
        };
        Some(Self {
            enabled: one("UnitFileState").starts_with("enabled"),
            activity,
            restarts: one("NRestarts").parse().unwrap_or_default(),
            needs_reload: one("NeedDaemonReload") == "yes",
            invocation: one("InvocationID").to_owned(),
            process: pid.map(|pid| Process {
                pid,
                started,
                age,
                flags: Vec::new(),
            }),
            command: command_line(one("ExecStart")),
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

/// The clock may have been stepped since the start. The earlier of what it read then and what it
/// would read now never makes a later write look older than the process.
fn start_time(now: SystemTime, age: Duration, recorded: &str) -> SystemTime {
    let by_age = now.checked_sub(age).unwrap_or(SystemTime::UNIX_EPOCH);
    let recorded = DateTime::strptime("%a %F %T UTC", recorded)
        .and_then(|time| TimeZone::UTC.to_timestamp(time));
    // systemctl leaves out the fraction of the second.
    recorded.map_or(by_age, |time| {
        by_age.min(SystemTime::from(time) + Duration::from_secs(1))
    })
}

/// systemctl shows the words without their quotes. What follows `--name=value` and is no flag or
/// variable can only be more of that value.
fn command_line(exec_start: &str) -> Vec<String> {
    let argv = exec_start
        .split_once("argv[]=")
        .and_then(|(_, rest)| rest.split(" ; ").next());
    let mut words: Vec<String> = Vec::new();
    for word in argv.unwrap_or_default().split_whitespace() {
        match words.last_mut() {
            Some(last)
                if last.starts_with("--")
                    && last.contains('=')
                    && !word.starts_with(['-', '$']) =>
            {
                *last += &format!(" {word}")
            }
            _ => words.push(word.to_owned()),
        }
    }
    words
}

pub async fn is_active(unit: &str) -> bool {
    systemctl(&["is-active", "--quiet", unit], QUICK)
        .await
        .is_ok()
}

async fn systemctl(args: &[&str], limit: Duration) -> Result<String> {
    let output = command::stdout(command::new("systemctl", args).env("TZ", "UTC"), limit).await;
    output.map_err(|error| error.fix("check that systemd answers: systemctl is-system-running"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(seconds: u64) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_secs(seconds)
    }

    #[test]
    fn reads_what_systemctl_shows() {
        let text = "MainPID=7\nExecMainStartTimestampMonotonic=2000000\n\
            ExecStart={ path=/opt/kubelet ; argv[]=/opt/kubelet $A --id=a b --v 2 ; ignore_errors=no ; pid=7 }\n\
            Environment=\"A=--x=1 --y=2\" B=3\nEnvironmentFiles=/a b (ignore_errors=yes)\n\
            EnvironmentFiles=/c (ignore_errors=no)\nLoadState=loaded\nActiveState=activating\nUnitFileState=disabled";
        let unit = Unit::parse(text, at(105), Duration::from_secs(5)).unwrap();
        assert_eq!(unit.command, ["/opt/kubelet", "$A", "--id=a b", "--v", "2"]);
        assert_eq!(unit.environment["A"], "--x=1 --y=2");
        assert_eq!(unit.environment_files, ["/a b", "/c"].map(PathBuf::from));
        assert!(unit.is_active() && !unit.enabled);
        assert_eq!(unit.process.unwrap().started, at(102));
        assert_eq!(
            Unit::parse("LoadState=not-found", at(0), Duration::ZERO),
            None
        );
    }

    #[test]
    fn a_stepped_clock_makes_no_later_write_look_older_than_the_process() {
        let (age, recorded) = (Duration::from_secs(10), "Thu 1970-01-01 01:00:00 UTC");
        assert_eq!(start_time(at(9000), age, recorded), at(3601));
        assert_eq!(start_time(at(100), age, recorded), at(90));
    }

    #[test]
    fn a_wrappers_arguments_are_not_the_kubelets() {
        for program in [
            "/opt/kubelet",
            "/usr/bin/env A=b kubelet",
            "/usr/bin/numactl --interleave=all /usr/bin/kubelet",
        ] {
            let unit = Unit {
                command: command_line(&format!("argv[]={program} --root-dir /var/lib/kubelet ; ")),
                ..Unit::default()
            };
            let (wrapped, arguments) = unit.program_and_arguments();
            assert_eq!(wrapped.join(" "), program);
            assert_eq!(arguments, ["--root-dir", "/var/lib/kubelet"]);
        }
    }
}
