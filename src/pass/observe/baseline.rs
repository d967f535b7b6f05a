//! The node as it stands once what others have left is taken into account: an interrupted change,
//! a new kubelet, or a `kubeadm upgrade`. All of it happens in memory.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::time::sleep;

use super::running::{self, SUSTAINED};
use super::vet::vet;
use super::{Scene, upgrade};
use crate::api::Reason;
use crate::cluster::nodes;
use crate::disk;
use crate::error::Result;
use crate::host::system::System;
use crate::model::paths;
use crate::model::spec::{Files, KubeletFile};
use crate::pass::disk_image::DiskImage;
use crate::remedy::Leniency;
use crate::render;
use crate::render::compare::Comparer;
use crate::state::{Interruptions, Journal, Notice, State};

/// A change that is cut short this often may itself be the cause, and counts as rolled back.
const MAX_INTERRUPTIONS: u32 = 3;

#[derive(Clone, Debug)]
pub struct Baseline {
    pub state: State,
    pub disk: DiskImage,
    /// The files that the running kubelet has read.
    pub read: Files,
    /// The running kubelet needs a restart to be on the applied files.
    pub is_stale: bool,
    /// What was left out of the files for the installed kubelet's sake.
    pub remedies: Vec<String>,
    /// The same from an earlier guard that had no lock, a line each.
    pub guard_notes: Option<String>,
    /// What was done about an interrupted change or an upgrade, for the log.
    pub news: Vec<String>,
    /// The backup of config.yaml is the only record of what `kubeadm upgrade` wrote.
    pub needs_backup_kept: bool,
    /// Another writer may still be at work for this long.
    pub unsettled: Option<Duration>,
    /// An upgrade is to be taken in once that time is over.
    pub awaits_upgrade: bool,
}

impl Baseline {
    pub(super) async fn of(scene: &Scene<'_, impl System>, stored: &State) -> Result<Self> {
        let mut baseline = Self {
            state: stored.clone(),
            disk: scene.disk.clone(),
            read: Files::default(),
            is_stale: false,
            remedies: Vec::new(),
            guard_notes: None,
            news: Vec::new(),
            needs_backup_kept: false,
            awaits_upgrade: false,
            unsettled: running::time_to_quiet(scene),
        };
        if !stored.joined {
            return Ok(baseline);
        }
        baseline.state.take_other_lines_of(&scene.disk.files);
        if let Some(journal) = baseline.state.journal.take() {
            baseline.recover(scene, journal).await;
        }
        baseline.read = running::read_at_start(scene, &baseline.applied());
        baseline.follow_the_kubelet(scene).await;
        upgrade::end_trial(scene, &mut baseline).await;
        upgrade::take_in(scene, &mut baseline).await?;
        baseline.is_stale = running::is_stale(scene, &baseline.state, &baseline.applied());
        if scene.intent.is_guard() {
            baseline.rescue_edits(scene).await;
        }
        if scene.intent.keeps_state() {
            baseline.guard_notes = disk::read(scene.context.root.of(paths::GUARD_NOTES))?;
        }
        let noted = baseline.guard_notes.iter().flat_map(|notes| notes.lines());
        let to_report: BTreeSet<String> = noted
            .map(str::to_owned)
            .chain(baseline.remedies.clone())
            .collect();
        for remedy in to_report {
            baseline.announce(scene, Reason::SettingLeftOut, &remedy);
        }
        Ok(baseline)
    }

    /// Empty before the first join has been proved.
    pub fn applied(&self) -> Files {
        self.state
            .applied
            .as_ref()
            .map(|applied| applied.files.clone())
            .unwrap_or_default()
    }

    /// A running kubelet has read a file that has since gone, and may not have read one that was edited.
    pub fn needs_restart_for(&self, comparer: &Comparer, wanted: &Files) -> bool {
        let applied = self.applied();
        self.is_stale
            || comparer.needs_restart(&applied, wanted)
            || comparer.needs_restart(&self.disk.files.or(&applied), wanted)
    }

    pub(super) fn announce(
        &mut self,
        scene: &Scene<'_, impl System>,
        reason: Reason,
        message: &str,
    ) {
        self.state
            .announce(Notice::new(scene.context.system.now(), reason, message));
    }

    /// Makes `files` the applied ones. On disk, only a file that nobody has edited follows.
    pub(super) fn replace_applied(&mut self, comparer: &Comparer, files: Files) {
        let old = self.applied();
        for file in KubeletFile::ALL
            .into_iter()
            .filter(|file| old.get(*file) != files.get(*file))
        {
            for image in [&mut self.disk.files, &mut self.read] {
                if comparer.same(file, image, &old) {
                    image.set(file, files.get(file));
                }
            }
        }
        if let Some(applied) = &mut self.state.applied {
            applied.files = files;
        }
    }

    /// Recovery never restarts the kubelet: one that is dying on the new files comes back by
    /// itself on the old ones.
    async fn recover(&mut self, scene: &Scene<'_, impl System>, journal: Journal) {
        if !journal.restart {
            return self.finish_quiet_writes(&journal);
        }
        let invocation = scene.host.kubelet.invocation();
        let has_restarted = journal.invocation != invocation && !scene.intent.is_guard();
        if has_restarted && runs_well_on(scene, &journal).await {
            self.news
                .push("finishing a change that was interrupted".to_owned());
            (self.state.applied, self.state.interruptions) = (Some(journal.next), None);
            self.state.proved_invocation = invocation;
            if let Some(base) = journal.base {
                self.state.base = base;
            }
            return;
        }
        if has_restarted {
            self.state.stale_invocation = invocation;
        }
        self.state.stale_checkpoints |=
            journal.drained && journal.invocation != scene.host.kubelet.invocation();
        self.disk = self.disk.without_writes_of(&journal);
        self.disk.files = self.disk.files.or(&journal.previous);
        self.news
            .push("undoing a change that was interrupted".to_owned());
        let change = journal
            .digest
            .unwrap_or_else(|| scene.comparer.digest(&journal.next.files));
        let earlier = self
            .state
            .interruptions
            .take()
            .filter(|earlier| earlier.change == change);
        let count = earlier.map_or(1, |earlier| earlier.count.saturating_add(1));
        if count >= MAX_INTERRUPTIONS && !scene.intent.dry_run {
            let reason = format!("it was interrupted {count} times before it was proved");
            self.state
                .note_rollback(scene.context.system.now(), &change, &reason);
        } else {
            self.announce(
                scene,
                Reason::RolledBack,
                "a change was interrupted before it was proved, and has been undone",
            );
        }
        self.state.interruptions = Some(Interruptions { change, count });
    }

    /// What was written without a restart needs no proof, and stays.
    fn finish_quiet_writes(&mut self, journal: &Journal) {
        for file in KubeletFile::ALL {
            let next = journal.next.files.get(file);
            if let Some(previous) = journal.previous.get(file)
                && self.disk.files.get(file) != next
            {
                self.disk.files.set(file, Some(previous));
            }
            if let Some(applied) = &mut self.state.applied
                && self.disk.files.get(file) == next
            {
                applied.files.set(file, next);
            }
        }
    }

    /// The applied files must suit the kubelet that is installed now, and the host's present name.
    async fn follow_the_kubelet(&mut self, scene: &Scene<'_, impl System>) {
        let proved = self.applied();
        let mut files = render::with_name_flag(proved.clone(), scene.host, &scene.comparer.name);
        let version = Some(scene.comparer.kubelet.clone());
        if let Some(applied) = &mut self.state.applied
            && applied.kubelet != version
        {
            let vetted = vet(
                scene.context.system,
                &scene.host.kubelet,
                files,
                Leniency::Rescue { proved: &proved },
            )
            .await;
            if vetted.refusal.is_none() {
                applied.kubelet = version;
            }
            files = vetted.files;
            self.remedies.extend(vetted.remedies);
        }
        self.replace_applied(scene.comparer, files);
    }

    /// The kubelet is about to start on whatever someone has written.
    async fn rescue_edits(&mut self, scene: &Scene<'_, impl System>) {
        let proved = self.applied();
        let whole = render::with_name_flag(
            self.disk.files.or(&proved),
            scene.host,
            &scene.comparer.name,
        );
        if whole == proved {
            return;
        }
        let vetted = vet(
            scene.context.system,
            &scene.host.kubelet,
            whole,
            Leniency::Rescue { proved: &proved },
        )
        .await;
        for file in KubeletFile::ALL {
            if self.disk.files.get(file).is_some() {
                self.disk.files.set(file, vetted.files.get(file));
            }
        }
        self.remedies.extend(vetted.remedies);
        self.news
            .extend(vetted.refusal.map(|refusal| refusal.error.to_string()));
    }
}

/// Whether the kubelet started on the journal's files, stays healthy, and reaches the cluster.
async fn runs_well_on(scene: &Scene<'_, impl System>, journal: &Journal) -> bool {
    let (system, files) = (scene.context.system, &journal.next.files);
    let Some(process) = scene.host.kubelet.process() else {
        return false;
    };
    let has_others = journal
        .others
        .iter()
        .all(|other| scene.disk.other(&other.path) == Some(&other.next));
    let has_read = running::read_at_start(scene, &journal.previous) == *files;
    let wait = SUSTAINED.saturating_sub(process.age);
    if scene.disk.files != *files
        || !has_others
        || !has_read
        || (scene.intent.dry_run && !wait.is_zero())
    {
        return false;
    }
    sleep(wait).await;
    if let Some(snapshot) = scene.snapshot
        && let Ok(heartbeat) = nodes::last_heartbeat(&snapshot.api, &scene.comparer.name).await
        && heartbeat.is_none_or(|time| std::time::SystemTime::from(time) < process.started)
    {
        return false;
    }
    system.is_alive(process)
        && system
            .is_healthy(scene.host.kubelet.effective(files).healthz())
            .await
}
