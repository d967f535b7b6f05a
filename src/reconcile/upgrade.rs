//! Takes what `kubeadm upgrade node` wrote as the new base, and puts the node's own settings back on top.

use super::running;
use super::wanted::Wanted;
use crate::error::{Result, Warnings};
use crate::host::state::{Applied, Journal, State};
use crate::host::{Host, kubelet, upgrade};
use crate::model::envfile;
use crate::model::flag;
use crate::model::spec::{Files, KubeletFile};
use crate::{apply, disk, plan, yaml};

/// An upgrade that the state in memory reflects, and the disk does not yet.
pub struct Absorbed {
    /// What is on disk.
    left: Files,
    /// What should be.
    pub files: Files,
}

/// Whether an upgrade that nodereg has not taken in may still be writing.
pub fn is_under_way(state: &State) -> bool {
    unseen(state).is_some() && kubelet::time_to_quiet().is_some()
}

fn unseen(state: &State) -> Option<upgrade::Upgrade> {
    upgrade::latest().filter(|upgrade| state.seen_upgrade.as_ref() != Some(&upgrade.name))
}

/// Updates `state` in memory, if kubeadm has rewritten the files since nodereg last looked.
pub fn absorb(state: &mut State, host: &Host, observed: &Files) -> Result<Option<Absorbed>> {
    let (Some(upgrade), Some(applied), true) = (unseen(state), state.applied.clone(), state.joined)
    else {
        return Ok(None);
    };
    // A guard that could not get the lock has already replaced kubeadm's file, and kept it as the backup.
    let backup = KubeletFile::Config.backup_path();
    let written = if upgrade.precedes(&backup) {
        disk::read(&backup)?
    } else {
        observed
            .config
            .clone()
            .filter(|_| upgrade.wrote(KubeletFile::Config.path()))
    };
    let Some(config) = written
        .and_then(|text| yaml::to_json(&text).ok())
        .filter(|config| config["kind"].is_string())
    else {
        // An upgrade that stopped after its backup must not lend its name to a later edit.
        if upgrade.is_over() {
            state.seen_upgrade = Some(upgrade.name);
        }
        return Ok(None);
    };

    let rewritten = |file: KubeletFile| file == KubeletFile::Config || upgrade.wrote(file.path());
    state.base.config = config;
    if rewritten(KubeletFile::Env) {
        let flags = envfile::parse(observed.env.as_deref().unwrap_or_default());
        let conventions = &mut state.base.conventions;
        conventions.socket_in_flag &= flag::last(&flags, flag::RUNTIME_ENDPOINT).is_some();
        conventions.pause_image = conventions
            .pause_image
            .take()
            .and(flag::last(&flags, flag::PAUSE_IMAGE).map(Into::into));
    }
    let mut warnings = Warnings::default();
    let wanted = Wanted::assuming(applied.spec.clone(), &state.base, host, &mut warnings)?;
    let (mut files, mut next) = (observed.clone(), applied.files);
    for file in KubeletFile::ALL.into_iter().filter(|file| rewritten(*file)) {
        if !plan::same(&wanted.fit, file, observed, &wanted.rendered.files) {
            files.set(file, wanted.rendered.files.get(file));
        }
        next.set(file, files.get(file));
    }
    running::note_stale_start(state, host, &wanted.fit, observed, &files);
    state.applied = Some(Applied {
        spec: applied.spec,
        files: next,
    });
    state.seen_upgrade = Some(upgrade.name);
    state.announce(
        false,
        "Rebased",
        "took the files of `kubeadm upgrade` as the new base, under this node's own settings",
    );
    Ok(Some(Absorbed {
        left: observed.clone(),
        files,
    }))
}

impl Absorbed {
    /// Needs the lock.
    pub fn commit(&self, state: &mut State) -> Result<()> {
        state.journal = state.applied.clone().map(|next| Journal {
            previous: self.files.clone(),
            next,
            restart: false,
        });
        state.save()?;
        self.write_files()?;
        state.journal = None;
        state.save()
    }

    pub fn write_files(&self) -> Result<()> {
        tracing::info!("kubeadm has upgraded the kubelet's files; they are the new base");
        if self.left.config != self.files.config
            && upgrade::latest()
                .is_some_and(|upgrade| !upgrade.precedes(KubeletFile::Config.backup_path()))
        {
            // Without the backup, kubeadm's file is the only record of the new base, and must stay.
            apply::back_up(
                KubeletFile::Config,
                self.left.config.as_deref().unwrap_or_default(),
            )?;
        }
        apply::write(&self.files)
    }
}
