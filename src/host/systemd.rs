//! The kubelet's systemd unit, through `systemctl`: minimal hosts have no D-Bus daemon.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::{Duration, SystemTime};

use k8s_openapi::jiff::Timestamp;
use k8s_openapi::jiff::civil::DateTime;
use k8s_openapi::jiff::tz::TimeZone;
use nix::time::{ClockId, clock_gettime};
use sysinfo::{Pid, ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, UpdateKind};

use super::command::{self, QUICK};
use super::unit_files;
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
    pub service: Service,
}

/// What a start of the unit runs.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Service {
    /// `ExecStart=`, with its variables unexpanded.
    pub command: Vec<String>,
    pub environment: BTreeMap<String, String>,
    /// Each may be a wildcard.
    pub environment_files: Vec<PathBuf>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Process {
    pub pid: u32,
    /// A file that is older than this has been as it is since before the process started.
    pub started: SystemTime,
    pub age: Duration,
    /// The kubelet's, which may be a wrapper's child. These are empty until it has started.
    pub executable: PathBuf,
    pub program: PathBuf,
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
        let pid = Pid::from_u32(self.pid);
        let status = processes(ProcessesToUpdate::Some(&[pid]), UpdateKind::Never)
            .and_then(|system| Some(system.process(pid)?.status()));
        status.is_some_and(|it| !matches!(it, ProcessStatus::Zombie | ProcessStatus::Dead))
    }

    /// For a caller whose sandbox hides the process's program.
    pub async fn have_systemd_keep_it(&self) -> Result<()> {
        let pid = self
            .executable
            .parent()
            .and_then(Path::file_name)
            .unwrap_or_default();
        let unit = format!("nodereg-keep-kubelet@{}.service", pid.display());
        let copied = systemctl(&["start", &unit], JOB_LIMIT).await.map(drop);
        copied.map_err(|error| error.fix(format!("see `journalctl -u {unit}`")))
    }

    fn read_command_line(&mut self) {
        let main = Pid::from_u32(self.pid);
        let words = kubelet_under(main, ProcessesToUpdate::Some(&[main]))
            .or_else(|| kubelet_under(main, ProcessesToUpdate::All));
        if let Some((pid, words)) = words
            && let Some((program, arguments)) = words.split_first()
        {
            // This leads to the file even after a package has replaced it.
            self.executable = format!("/proc/{pid}/exe").into();
            self.program = program.into();
            self.flags = flag::parse_words(arguments);
        }
    }
}

pub async fn is_shutting_down() -> bool {
    let state = systemctl(
        &["show", "--value", "--property", "SystemState"],
        Duration::from_secs(1),
    )
    .await;
    state.is_ok_and(|state| state.trim() == "stopping")
}

/// When systemd itself started. It is read once, because the answer shifts with the clock.
pub fn boot_time() -> Option<Timestamp> {
    static TIME: OnceLock<Option<Timestamp>> = OnceLock::new();
    *TIME.get_or_init(|| {
        let first = Pid::from_u32(1);
        let seconds = processes(ProcessesToUpdate::Some(&[first]), UpdateKind::Never)?
            .process(first)?
            .start_time();
        Timestamp::from_second(seconds.try_into().ok()?).ok()
    })
}

fn processes(which: ProcessesToUpdate<'_>, command_lines: UpdateKind) -> Option<sysinfo::System> {
    let mut system = sysinfo::System::new().ok()?;
    let what = ProcessRefreshKind::nothing().with_cmd(command_lines);
    system.refresh_processes_specifics(which, true, what.without_tasks());
    Some(system)
}

/// The command line of the kubelet that is `main` or descends from it.
fn kubelet_under(main: Pid, among: ProcessesToUpdate<'_>) -> Option<(Pid, Vec<String>)> {
    let system = processes(among, UpdateKind::Always)?;
    let is_it = |process: &&sysinfo::Process| {
        let parent = |pid: &Pid| system.process(*pid)?.parent();
        let program = process.cmd().first();
        program.is_some_and(|program| is_named_kubelet(Path::new(program)))
            && std::iter::successors(Some(process.pid()), parent).any(|pid| pid == main)
    };
    let kubelet = system.processes().values().find(is_it)?;
    let words = kubelet
        .cmd()
        .iter()
        .map(|word| word.to_string_lossy().into());
    Some((kubelet.pid(), words.collect()))
}

/// Some hosts keep several, as `kubelet-1.34.3`.
pub fn is_named_kubelet(program: &Path) -> bool {
    let name = program.file_name().unwrap_or_default();
    name.to_string_lossy().starts_with("kubelet")
}

impl Unit {
    /// `None` if systemd has no such unit.
    pub async fn observe() -> Result<Option<Self>> {
        let text = systemctl(&["show", PROPERTIES, UNIT], QUICK).await?;
        let uptime = clock_gettime(ClockId::CLOCK_MONOTONIC).map_or(Duration::ZERO, Duration::from);
        let mut unit = Self::parse(&text, SystemTime::now(), uptime);
        if let Some(process) = unit.as_mut().and_then(|unit| unit.process.as_mut()) {
            process.read_command_line();
        }
        Ok(unit)
    }

    pub fn is_active(&self) -> bool {
        !matches!(self.activity, Activity::Stopped | Activity::Failed)
    }

    /// The unit with any edit that systemd has yet to load, which a restart by nodereg loads.
    pub async fn observe_as_edited() -> Result<Option<Self>> {
        let mut unit = Self::observe().await?;
        if let Some(unit) = unit.as_mut().filter(|unit| unit.needs_reload) {
            let folders = systemctl(&["show", "--value", "--property=UnitPath"], QUICK).await?;
            let folders: Vec<&Path> = folders.split_whitespace().map(Path::new).collect();
            let hostname = sysinfo::System::host_name().unwrap_or_default();
            if let Some(edited) = unit_files::read(&folders, UNIT, &hostname)? {
                unit.service = edited;
            }
        }
        Ok(unit)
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
        let since_boot = one("ExecMainStartTimestampMonotonic").parse();
        let age = uptime.saturating_sub(Duration::from_micros(since_boot.unwrap_or_default()));
        let started = start_time(now, age, one("ExecMainStartTimestamp"));
        let pid = one("MainPID").parse().ok().filter(|pid| *pid != 0);
        let argv = one("ExecStart")
            .split_once("argv[]=")
            .and_then(|(_, rest)| rest.split(" ; ").next());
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
                executable: PathBuf::new(),
                program: PathBuf::new(),
                flags: Vec::new(),
            }),
            service: Service {
                command: command_line(argv.unwrap_or_default()),
                environment: assignments(one("Environment")).collect(),
                environment_files: all("EnvironmentFiles")
                    .filter_map(|line| Some(line.rsplit_once(" (")?.0.into()))
                    .collect(),
            },
        })
    }
}

/// The variables of an `Environment=`.
pub(super) fn assignments(text: &str) -> impl Iterator<Item = (String, String)> {
    envfile::split_words(text).into_iter().filter_map(|word| {
        let (name, value) = word.split_once('=')?;
        Some((name.to_owned(), value.to_owned()))
    })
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
pub(super) fn command_line(argv: &str) -> Vec<String> {
    let mut words: Vec<String> = Vec::new();
    for word in argv.split_whitespace() {
        let has_value = |flag: &str| flag.starts_with("--") && flag.contains('=');
        match words.last_mut() {
            Some(last) if has_value(last) && !word.starts_with(['-', '$']) => {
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
        let service = &unit.service;
        let command = ["/opt/kubelet", "$A", "--id=a b", "--v", "2"];
        assert_eq!(service.command, command);
        assert_eq!(service.environment["A"], "--x=1 --y=2");
        assert_eq!(service.environment_files, ["/a b", "/c"].map(PathBuf::from));
        assert!(unit.is_active() && !unit.enabled);
        assert_eq!(unit.process.unwrap().started, at(102));
        let absent = Unit::parse("LoadState=not-found", at(0), Duration::ZERO);
        assert_eq!(absent, None);
    }

    #[test]
    fn a_stepped_clock_makes_no_later_write_look_older_than_the_process() {
        let age = Duration::from_secs(10);
        let recorded = "Thu 1970-01-01 01:00:00 UTC";
        assert_eq!(start_time(at(9000), age, recorded), at(3601));
        assert_eq!(start_time(at(100), age, recorded), at(90));
    }
}
