//! The kubelet's unit: it runs the guard before each start, and starts again after each exit.

use std::cell::Cell;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use futures_util::FutureExt;
use serde_json::Value;
use tokio::time::{Instant, sleep_until};

use super::{FakeNode, killed_after, kubelet};
use crate::commands::guard::guard;
use crate::disk::crash::WRITES_LEFT;
use crate::host::kubelet::read_files;
use crate::host::system::System;
use crate::host::systemd::{self, Activity, Process, Unit};
use crate::model::effective::Effective;
use crate::model::{envfile, paths};

const RESTART_DELAY: Duration = Duration::from_secs(10);
const LEASE_PERIOD: Duration = Duration::from_secs(10);
const LATE_EXIT: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Service {
    /// A start's number, from 1, is its process ID and its invocation.
    starts: Vec<Start>,
    phase: Phase,
    restarts: u32,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Phase {
    #[default]
    Stopped,
    Guarding,
    Started,
}

struct Start {
    at: Instant,
    date: SystemTime,
    program: PathBuf,
    version: &'static str,
    settings: Effective,
    reaches_cluster: bool,
    /// When it exits, and with which line.
    exit: Option<(Instant, String)>,
}

impl Start {
    fn fatal_line(&self) -> Option<&String> {
        let (time, line) = self.exit.as_ref()?;
        (*time <= Instant::now()).then_some(line)
    }
}

impl FakeNode {
    /// `systemctl restart kubelet`.
    pub async fn restart(&self) {
        self.stop();
        self.start(0).await;
    }

    /// A restart whose guard is killed. systemd starts the kubelet all the same.
    pub async fn restart_with_guard_killed_after(&self, writes: usize) {
        self.stop();
        self.begin_start(0);
        let guarded = killed_after(writes, guard(&self.context()).boxed_local()).await;
        guarded.transpose().unwrap();
        self.run_kubelet();
    }

    /// `systemctl stop kubelet`.
    pub fn stop(&self) {
        let mut service = self.service.borrow_mut();
        service.phase = Phase::Stopped;
        if let Some(start) = service.starts.last_mut()
            && start.fatal_line().is_none()
        {
            start.exit = None;
        }
    }

    /// Lets time pass, in which systemd starts a kubelet that has exited.
    pub async fn wait(&self, seconds: u64) {
        self.clock.date_new_files(&self.root);
        let end = Instant::now() + Duration::from_secs(seconds);
        while let Some(due) = self.next_start()
            && due <= end
        {
            sleep_until(due).await;
            let restarts = self.service.borrow().restarts;
            self.start(restarts + 1).await;
        }
        sleep_until(end).await;
    }

    pub fn starts(&self) -> u32 {
        self.service.borrow().starts.len().try_into().unwrap()
    }

    pub fn is_running(&self) -> bool {
        self.activity() == Activity::Running
    }

    /// What the running kubelet has read.
    #[track_caller]
    pub fn running(&self) -> Effective {
        assert!(self.is_running(), "{:?}", self.last_fatal_line(None));
        self.last_settings()
    }

    pub fn last_settings(&self) -> Effective {
        let service = self.service.borrow();
        service.starts.last().unwrap().settings.clone()
    }

    #[track_caller]
    pub fn running_with(&self, field: &str) -> Value {
        self.running().config[field].clone()
    }

    pub(super) fn renew_lease_if_due(&self) {
        if let Some(start) = self.service.borrow().starts.last()
            && start.reaches_cluster
            && start.at.elapsed() >= LEASE_PERIOD
            && self.is_running()
        {
            self.cluster.objects().heartbeat = Some(self.clock.now());
        }
    }

    pub(super) fn last_fatal_line(&self, invocation: Option<&str>) -> Option<String> {
        let starts = &self.service.borrow().starts;
        match invocation {
            Some(number) => starts[number.parse::<usize>().unwrap() - 1].fatal_line(),
            None => starts.iter().rev().find_map(Start::fatal_line),
        }
        .cloned()
    }

    pub fn last_version(&self) -> &'static str {
        self.service.borrow().starts.last().unwrap().version
    }

    pub(super) fn is_guarding(&self) -> bool {
        self.service.borrow().phase == Phase::Guarding
    }

    /// The power fails, and systemd reads the unit afresh.
    pub async fn reboot(&self) {
        self.starts_the_kept_one
            .set(self.root.has(paths::KEPT_DROP_IN));
        self.restart().await;
    }

    pub(super) fn unit_that(&self, is_kept: bool) -> Unit {
        let displaced =
            is_kept.then(|| ("NODEREG_INSTALLED_KUBELET".into(), kubelet::BINARY.into()));
        let service = self.service.borrow();
        let process = match service.starts.last() {
            Some(start) if self.is_running() => Some(Process {
                pid: self.starts(),
                started: start.date,
                age: start.at.elapsed(),
                executable: kubelet::BINARY.into(),
                program: start.program.clone(),
                flags: start.settings.flags.clone(),
            }),
            _ => None,
        };
        Unit {
            enabled: true,
            needs_reload: self.starts_the_kept_one.get() != self.root.has(paths::KEPT_DROP_IN),
            activity: self.activity(),
            restarts: service.restarts,
            invocation: (self.starts() + u32::from(service.phase == Phase::Guarding)).to_string(),
            process,
            service: systemd::Service {
                command: vec![
                    if is_kept {
                        paths::KEPT_KUBELET
                    } else {
                        kubelet::BINARY
                    }
                    .to_owned(),
                    format!("--kubeconfig={}", paths::KUBECONFIG),
                    format!("--config={}", paths::KUBELET_CONFIG),
                    format!("${}", envfile::VARIABLE),
                ],
                environment_files: vec![paths::ENV_FILE.into()],
                environment: displaced.into_iter().collect(),
            },
        }
    }

    fn activity(&self) -> Activity {
        let service = self.service.borrow();
        let has_exited = service.starts.last().and_then(Start::fatal_line).is_some();
        match service.phase {
            Phase::Stopped => Activity::Stopped,
            Phase::Guarding => Activity::Changing,
            Phase::Started if has_exited => Activity::Restarting,
            Phase::Started => Activity::Running,
        }
    }

    fn next_start(&self) -> Option<Instant> {
        let service = self.service.borrow();
        if service.phase != Phase::Started {
            return None;
        }
        Some(service.starts.last()?.exit.as_ref()?.0 + RESTART_DELAY)
    }

    async fn start(&self, restarts: u32) {
        self.begin_start(restarts);
        // The guard is a process of its own, so a kill that is meant for the caller spares it.
        let writes_left = WRITES_LEFT.take();
        guard(&self.context()).boxed_local().await.unwrap();
        WRITES_LEFT.set(writes_left);
        self.run_kubelet();
    }

    fn begin_start(&self, restarts: u32) {
        let mut service = self.service.borrow_mut();
        (service.phase, service.restarts) = (Phase::Guarding, restarts);
    }

    fn run_kubelet(&self) {
        let (at, now, installed) = (Instant::now(), self.now(), self.next_kubelet(true));
        let version = self.version_in(&installed);
        let settings = kubelet::settings_of(&installed.launch(&read_files(&self.root).unwrap()));
        let mut refusal = kubelet::refusal(installed.version().unwrap(), &settings);
        if !self.has_runtime.get() {
            refusal = Some("failed to run Kubelet: validate service connection".to_owned());
        }
        for path in [paths::KUBECONFIG, paths::CA_CERT] {
            if self.read(path).is_none() {
                refusal = Some(format!("open {path}: no such file or directory"));
            }
        }
        if version == self.broken.get() {
            self.write(kubelet::CHECKPOINT, version);
        } else if self.read(kubelet::CHECKPOINT).as_deref() == Some(self.broken.get()) {
            refusal = Some("could not restore state from checkpoint".to_owned());
        }
        let mut exit = refusal.map(|line| (at, line));
        let reaches_cluster = exit.is_none() && !take_one(&self.cut_off_starts);
        if exit.is_none() {
            if take_one(&self.failing_starts)
                || kubelet::dies_late(&settings)
                || version == self.broken.get()
            {
                exit = Some((at + LATE_EXIT, kubelet::LATE_LINE.to_owned()));
            }
            if reaches_cluster {
                self.cluster.hear_from(version, &settings, now);
                self.cluster.set_ready(exit.is_none());
            }
        }
        let mut service = self.service.borrow_mut();
        service.phase = Phase::Started;
        service.starts.push(Start {
            at,
            date: now.into(),
            program: installed.binary.unwrap(),
            version,
            settings,
            reaches_cluster,
            exit,
        });
    }
}

fn take_one(count: &Cell<u32>) -> bool {
    count.replace(count.get().saturating_sub(1)) > 0
}
