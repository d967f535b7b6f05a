//! Takes what `kubeadm upgrade node` wrote as the new base, under the node's own settings. It is a
//! change like any other: the kubelet is asked, the pods are held against it, and it can be undone.

use std::time::Duration;

use k8s_openapi::jiff::SignedDuration;
use serde_json::Value;

use super::running::{self, SUSTAINED};
use super::vet::vet;
use super::{Baseline, Scene};
use crate::api::Reason;
use crate::error::{Result, Warnings};
use crate::host::system::System;
use crate::host::upgrade::{self, Upgrade};
use crate::model::endpoint::CriSocket;
use crate::model::flag;
use crate::model::spec::{Files, KubeletFile, NodeSpec};
use crate::pass::Cluster;
use crate::remedy::{Leniency, have_same_security};
use crate::state::Fallback;
use crate::{disk, render, yaml};

/// An exit this soon after the first start on an upgrade's files is blamed on them.
const TRIAL: SignedDuration = SignedDuration::from_mins(2);

pub(super) async fn take_in(scene: &Scene<'_, impl System>, baseline: &mut Baseline) -> Result<()> {
    let root = &scene.context.root;
    let unseen = upgrade::latest(root)
        .filter(|upgrade| baseline.state.seen_upgrade.as_ref() != Some(&upgrade.name));
    let (Some(upgrade), Some(spec)) = (unseen, baseline.state.spec().cloned()) else {
        return Ok(());
    };
    // The daemon is woken by kubeadm's first write, and must let it finish.
    // It also waits for the cluster's first answer, without which it knows no pods.
    if matches!(scene.context.cluster, Cluster::Watched(None)) {
        baseline.unsettled.get_or_insert(Duration::from_secs(1));
    }
    if scene.intent.upkeep().is_some() && baseline.unsettled.is_some() {
        baseline.awaits_upgrade = true;
        return Ok(());
    }
    let Some(config) = written_by(&upgrade, scene, baseline)? else {
        // An upgrade that stopped after its backup must not lend its name to a later edit.
        if upgrade.is_over(scene.context.system.now().into()) {
            baseline.state.seen_upgrade = Some(upgrade.name);
        }
        return Ok(());
    };
    let was_rewritten =
        |file: KubeletFile| file == KubeletFile::Config || upgrade.wrote(root.of(file.path()));
    let base = &mut baseline.state.base;
    base.config = config;
    if was_rewritten(KubeletFile::Env) {
        let (flags, conventions) = (scene.disk.files.flags(), &mut base.conventions);
        conventions.socket_in_flag &= flag::last(&flags, flag::RUNTIME_ENDPOINT).is_some();
        conventions.pause_image = conventions
            .pause_image
            .take()
            .and(flag::last(&flags, flag::PAUSE_IMAGE).map(Into::into));
    }

    let (old, socket) = (baseline.applied(), spec.cri_socket.clone());
    let new = scene.comparer.keeping_text(
        &scene.disk.files,
        &acceptable_files(scene, baseline, spec).await?,
    );
    for file in KubeletFile::ALL {
        if was_rewritten(file) || scene.comparer.same(file, &baseline.disk.files, &old) {
            baseline.disk.files.set(file, new.get(file));
        }
    }
    if scene.host.kubelet.process().is_some() && scene.comparer.needs_restart(&baseline.read, &new)
    {
        baseline.state.stale_invocation = scene.host.kubelet.invocation();
    }
    if scene.comparer.needs_restart(&old, &new) {
        let files = baseline
            .state
            .fallback
            .take()
            .map_or(old, |earlier| earlier.files);
        let tried = if is_a_fair_trial(scene, &socket).await {
            Some(scene.context.system.now())
        } else {
            None
        };
        baseline.state.fallback = Some(Fallback { files, tried });
    }
    if let Some(applied) = &mut baseline.state.applied {
        applied.files = new;
    }
    baseline.state.seen_upgrade = Some(upgrade.name);
    baseline
        .news
        .push("kubeadm has upgraded the kubelet's files; they are the new base".to_owned());
    baseline.announce(
        scene,
        Reason::Rebased,
        "took the files of `kubeadm upgrade` as the new base, under this node's own settings",
    );
    Ok(())
}

/// The kubelet configuration that kubeadm wrote, if it got that far.
fn written_by(
    upgrade: &Upgrade,
    scene: &Scene<'_, impl System>,
    baseline: &mut Baseline,
) -> Result<Option<Value>> {
    let root = &scene.context.root;
    let backup = root.of(KubeletFile::Config.backup_path());
    // A guard without the lock has replaced kubeadm's file, and kept it as the backup.
    baseline.needs_backup_kept = upgrade.precedes(&backup);
    let text = if baseline.needs_backup_kept {
        disk::read(&backup)?
    } else if upgrade.wrote(root.of(KubeletFile::Config.path())) {
        scene.disk.files.config.clone()
    } else {
        None
    };
    Ok(text
        .and_then(|text| yaml::to_json(&text).ok())
        .filter(|config| config["kind"].is_string()))
}

/// The node's files over the new base, or the old ones if the new would harm the kubelet or a pod.
async fn acceptable_files(
    scene: &Scene<'_, impl System>,
    baseline: &mut Baseline,
    mut spec: NodeSpec,
) -> Result<Files> {
    let (system, kubelet) = (scene.context.system, &scene.host.kubelet);
    let (base, old) = (&baseline.state.base, baseline.applied());
    let warnings = &mut Warnings::default();
    render::drop_inapplicable_patches(&mut spec, base, warnings);
    let rendered = render::render(&spec, base, scene.host, warnings)?.files;
    let new = vet(
        system,
        kubelet,
        rendered,
        Leniency::Strict {
            cluster: &base.config,
        },
    )
    .await;
    let may_stay = have_same_security(&old, &new.files);
    let rescued = vet(
        system,
        kubelet,
        new.files.clone(),
        Leniency::Rescue { proved: &old },
    )
    .await;

    let mut harm = new
        .refusal
        .filter(|refusal| refusal.check.is_none())
        .map(|refusal| refusal.error.message);
    if harm.is_none() && scene.comparer.needs_restart(&old, &new.files) {
        let (before, after) = (kubelet.effective(&old), kubelet.effective(&new.files));
        if let Some(Ok(load)) = scene.load(&spec, &before).await {
            let anyway = load.losses(&before, &before);
            harm = load
                .losses(&before, &after)
                .into_iter()
                .find(|loss| !anyway.contains(loss))
                .map(|loss| loss.message);
        }
    }
    if let Some(harm) = harm
        && may_stay
    {
        let message = format!(
            "the last files that worked stay in place of those of `kubeadm upgrade`: {harm}"
        );
        baseline.announce(scene, Reason::RolledBack, &message);
        baseline.news.push(message);
        return Ok(old);
    }
    baseline
        .remedies
        .extend(new.remedies.into_iter().chain(rescued.remedies));
    Ok(rescued.files)
}

/// Whether the kubelet is about to start, and has its runtime. Without one, any kubelet exits.
async fn is_a_fair_trial(scene: &Scene<'_, impl System>, socket: &CriSocket) -> bool {
    scene.intent.is_guard() && scene.context.system.runtime(socket).await.is_ok()
}

/// Forgets the files from before an upgrade once the new ones have worked, and goes back to them if
/// the kubelet exits on the new ones.
pub(super) async fn end_trial(scene: &Scene<'_, impl System>, baseline: &mut Baseline) {
    let (Some(fallback), Some(spec)) = (baseline.state.fallback.clone(), baseline.state.spec())
    else {
        return;
    };
    let (system, kubelet, applied) = (
        scene.context.system,
        &scene.host.kubelet,
        baseline.applied(),
    );
    let now = system.now();
    if !scene.intent.is_guard() {
        let has_run = kubelet
            .process()
            .is_some_and(|process| process.age > SUSTAINED);
        if has_run && !running::is_stale(scene, &baseline.state, &applied) {
            baseline.state.fallback = None;
        }
        return;
    }
    if let Some(tried) = fallback.tried
        && now.duration_since(tried).abs() > TRIAL
    {
        baseline.state.fallback = None;
        return;
    }
    if !is_a_fair_trial(scene, &spec.cri_socket).await {
        baseline.state.fallback = Some(Fallback {
            tried: None,
            ..fallback
        });
        return;
    }
    if fallback.tried.is_none() {
        baseline.state.fallback = Some(Fallback {
            tried: Some(now),
            ..fallback
        });
        return;
    }
    let has_exited = kubelet.unit().is_some_and(|unit| unit.restarts > 0);
    if !has_exited || !have_same_security(&fallback.files, &applied) {
        return;
    }
    let old = vet(
        system,
        kubelet,
        fallback.files.clone(),
        Leniency::Rescue {
            proved: &fallback.files,
        },
    )
    .await;
    let cause = system
        .cause_of_exit(None)
        .await
        .unwrap_or_else(|| "see `journalctl -u kubelet`".to_owned());
    let reason = format!("the kubelet exited on the files of `kubeadm upgrade`: {cause}");
    baseline
        .state
        .note_rollback(now, &scene.comparer.digest(&applied), &reason);
    baseline.news.push(format!(
        "{reason}; going back to the last files that worked"
    ));
    baseline.replace_applied(
        scene.comparer,
        scene.comparer.with_registration_flags(&old.files, &applied),
    );
    baseline.state.fallback = None;
}
