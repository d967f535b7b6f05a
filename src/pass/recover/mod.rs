//! Pure: the node as it stands once what others have left is taken into account. That is an
//! interrupted change, a new kubelet, a `kubeadm upgrade`, or a pool's offer.

mod journal;
mod pool;
mod questions;
mod running;
mod upgrade;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

pub use pool::{PoolView, Stance, is_unfinished};
pub use questions::{Question, Replies};
pub use running::{SUSTAINED, unmasked};

use super::disk_image::DiskImage;
use super::observe::Facts;
use super::{Intent, Repair};
use crate::api::Reason;
use crate::model::profile::Prohibited;
use crate::model::spec::{Files, KubeletFile};
use crate::render;
use crate::state::{Phase, State};
use questions::Asking;

pub struct Draft {
    pub state: State,
    pub disk: DiskImage,
    /// The files that the running kubelet has read.
    pub read: Files,
    /// The running kubelet needs a restart to be the installed one, on the applied files.
    pub is_stale: bool,
    /// What was left out of the files for the installed kubelet's sake.
    pub remedies: Vec<String>,
    /// What was done about an interrupted change or an upgrade.
    pub log: Vec<String>,
    /// An upgrade is taken in only once kubeadm is done, and the cluster has answered.
    pub awaits_upgrade: bool,
    /// The checkpoints from before an upgrade that is undone.
    pub checkpoints: BTreeMap<PathBuf, Option<String>>,
    pub pool: PoolView,
    /// A change of latency profile that is not taken.
    pub prohibited: Option<Prohibited>,
}

struct Recovery<'a> {
    facts: &'a Facts,
    intent: &'a Intent,
    replies: &'a Replies,
    draft: Draft,
}

/// Stops at the first question that `replies` does not answer. Call it again with that reply.
pub fn recover(facts: &Facts, intent: &Intent, replies: &Replies) -> Asking<Draft> {
    let draft = Draft {
        state: facts.stored.clone(),
        disk: facts.disk.clone(),
        read: Files::default(),
        is_stale: false,
        remedies: Vec::new(),
        log: Vec::new(),
        awaits_upgrade: false,
        checkpoints: BTreeMap::new(),
        pool: PoolView::default(),
        prohibited: None,
    };
    let mut recovery = Recovery {
        facts,
        intent,
        replies,
        draft,
    };
    if facts.stored.is_joined() {
        recovery.take_in_the_host()?;
    }
    let mut draft = recovery.draft;
    draft.pool = PoolView::of(facts, &mut draft.state, intent);
    if let Some(loaded) = intent.loaded() {
        draft.prohibited =
            pool::follow_profile(facts, &loaded.config, &draft.pool, &mut draft.state);
    }
    Ok(draft)
}

impl Recovery<'_> {
    fn take_in_the_host(&mut self) -> Asking<()> {
        let facts = self.facts;
        self.draft.state.take_other_lines_of(&facts.disk.files);
        self.close_journal()?;
        self.draft.read = running::read_at_start(facts, &self.draft.state.files());
        // The files stay those of the last proved kubelet for as long as that one runs.
        let is_superseded = facts.starts_another_kubelet(&self.draft.disk);
        if !is_superseded {
            self.follow_the_kubelet()?;
        } else if self.intent.repair == Repair::Nothing {
            // `status` and `check` still name all that a start would leave out.
            let proved = self.draft.state.files();
            self.draft.remedies = self.replies.rescue(&proved, &proved)?.remedies;
        }
        self.end_trial_of_upgrade()?;
        self.take_in_upgrade()?;
        self.follow_removal_of_pause_flag();
        self.draft.is_stale = is_superseded || running::is_stale(facts, &self.draft.state);
        if self.intent.start_is_underway() && !is_superseded {
            self.rescue_edits()?;
        }
        let noted = facts.guard_notes.iter().flat_map(|notes| notes.lines());
        let own = self.draft.remedies.iter().map(String::as_str);
        for remedy in BTreeSet::from_iter(noted.chain(own)) {
            self.draft
                .state
                .announce(facts.now, Reason::SettingLeftOut, remedy);
        }
        Ok(())
    }

    /// Makes `files` the applied ones. On disk, only a file that nobody has edited follows.
    fn replace_applied(&mut self, files: Files) {
        let old = self.draft.state.files();
        for file in KubeletFile::ALL {
            for image in [&mut self.draft.disk.files, &mut self.draft.read] {
                if old.get(file) != files.get(file) && self.facts.comparer.same(file, image, &old) {
                    image.set(file, files.get(file));
                }
            }
        }
        self.draft.state.set_files(files);
    }

    /// The applied files must suit the kubelet that is installed now, and the host's present name.
    fn follow_the_kubelet(&mut self) -> Asking<()> {
        let Facts { host, comparer, .. } = self.facts;
        let proved = self.draft.state.files();
        let mut files = render::with_name_flag(proved.clone(), host, &comparer.name);
        if let Phase::Joined(applied) = &mut self.draft.state.phase
            && applied.kubelet.as_ref() != Some(&comparer.kubelet)
        {
            let rescued = self.replies.rescue(&files, &proved)?;
            if rescued.refusal.is_none() {
                applied.kubelet = Some(comparer.kubelet.clone());
            }
            files = rescued.files;
            self.draft.remedies.extend(rescued.remedies);
        }
        self.replace_applied(files);
        Ok(())
    }

    /// The kubelet is about to start on whatever someone has written.
    fn rescue_edits(&mut self) -> Asking<()> {
        let Facts { host, comparer, .. } = self.facts;
        let draft = &mut self.draft;
        let proved = draft.state.files();
        let whole = render::with_name_flag(draft.disk.files.or(&proved), host, &comparer.name);
        if whole == proved {
            return Ok(());
        }
        let rescued = self.replies.rescue(&whole, &proved)?;
        for file in KubeletFile::ALL {
            if draft.disk.files.get(file).is_some() {
                draft.disk.files.set(file, rescued.files.get(file));
            }
        }
        draft.remedies.extend(rescued.remedies);
        draft.log.extend(
            rescued
                .refusal
                .map(|refusal| refusal.to_error().to_string()),
        );
        Ok(())
    }
}
