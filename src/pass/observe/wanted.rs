//! From the configuration to the files that should be on disk.

use super::Scene;
use super::vet::vet;
use crate::config::{self, kubelet_fields};
use crate::error::{Error, Result, Warnings};
use crate::host::system::System;
use crate::model::effective::Effective;
use crate::model::spec::{Base, Files, NodeSpec};
use crate::model::taint::Taint;
use crate::pass::Caller;
use crate::preflight::settings;
use crate::remedy::{Leniency, Refusal};
use crate::render;
use crate::state::State;

#[derive(Clone, Debug)]
pub struct Wanted {
    pub spec: NodeSpec,
    /// The state's, unless the cluster's is being taken in.
    pub base: Base,
    pub files: Files,
    pub effective: Effective,
    pub taints: Vec<Taint>,
    /// What was left out or mended for the kubelet's sake.
    pub remedies: Vec<String>,
    pub refusal: Option<Refusal>,
    /// The fields that would change if the cluster's `kubelet-config` were taken in.
    pub newer_in_cluster: Vec<String>,
    /// The node runs without default thresholds, and nothing else asks for a restart.
    pub only_adds_thresholds: bool,
}

impl Wanted {
    pub(super) async fn of(
        scene: &Scene<'_, impl System>,
        mut spec: NodeSpec,
        state: &State,
        warnings: &mut Warnings,
    ) -> Result<Self> {
        let mut profile = state.profile.profile;
        if let Some(applied) = state.spec() {
            profile = state.profile.next_step(applied.latency_profile);
            if !matches!(scene.intent.caller, Caller::Apply(_)) {
                keep_applied_quotes(&mut spec, applied, warnings);
            }
            // A repeated join must not restart the kubelet for the default thresholds.
            if scene.intent.joining().is_some() && state.joined {
                spec.keeps_default_thresholds &= applied.keeps_default_thresholds;
            }
        }
        if scene.intent.loaded.is_some() {
            spec = spec.with_profile(profile);
        }
        let mut base = state.base.clone();
        let mut newer_in_cluster = Vec::new();
        match published_base(scene, &state.base) {
            Ok(published) => {
                newer_in_cluster =
                    render::differences(&spec, &state.base, &published, &scene.host.kubelet);
                if scene.intent.applying().from_cluster
                    && !std::mem::take(&mut newer_in_cluster).is_empty()
                {
                    base = published;
                }
            }
            Err(error) if scene.intent.applying().from_cluster => return Err(error),
            Err(_) => {}
        }
        let rendered = render::render(&spec, &base, scene.host, warnings)?;
        let leniency = Leniency::Strict {
            cluster: &base.config,
        };
        // nodereg validates labels and taints itself. Asked without those, the kubelet's
        // last answer still holds, and the daemon sets a label at once.
        let mut asked = rendered.files.clone();
        if scene.intent.upkeep().is_some() {
            asked = scene
                .comparer
                .with_registration_flags(&asked, &Files::default());
        }
        let mut vetted = vet(scene.context.system, &scene.host.kubelet, asked, leniency).await;
        if scene.intent.upkeep().is_some() {
            let whole = scene
                .comparer
                .with_registration_flags(&vetted.files, &rendered.files);
            vetted.files = scene.comparer.keeping_text(&rendered.files, &whole);
        }
        newer_in_cluster.retain(|field| !vetted.ignored.contains(field));
        let patched = settings::patched_fields(&spec);
        for field in vetted
            .ignored
            .iter()
            .filter(|field| patched.contains(*field))
        {
            warnings.add(format!(
                "a patch sets {field}: {}",
                kubelet_fields::warning_for_unknown(field)
            ));
        }
        Ok(Self {
            effective: scene.host.kubelet.effective(&vetted.files),
            only_adds_thresholds: only_adds_thresholds(scene, state, &spec, &base),
            spec,
            base,
            newer_in_cluster,
            files: vetted.files,
            taints: rendered.taints,
            remedies: vetted.remedies,
            refusal: vetted.refusal,
        })
    }
}

fn only_adds_thresholds(
    scene: &Scene<'_, impl System>,
    state: &State,
    spec: &NodeSpec,
    base: &Base,
) -> bool {
    let Some(applied) = state.spec().filter(|applied| {
        !applied.keeps_default_thresholds && applied.pool.settings == spec.pool.settings
    }) else {
        return false;
    };
    let without = NodeSpec {
        keeps_default_thresholds: false,
        ..spec.clone()
    };
    let files = |spec| render::render(spec, base, scene.host, &mut Warnings::default());
    let [Ok(applied), Ok(without), Ok(with)] = [applied, &without, spec].map(files) else {
        return false;
    };
    let comparer = scene.comparer;
    comparer.needs_restart(&without.files, &with.files)
        && !comparer.needs_restart(&applied.files, &without.files)
}

/// The conventions are those of the kubeadm that last wrote the node's files, and stay.
fn published_base(scene: &Scene<'_, impl System>, own: &Base) -> Result<Base> {
    let settings = scene
        .snapshot
        .and_then(|snapshot| Some((snapshot.settings.as_ref()?, &snapshot.server)));
    let (settings, server) = settings.ok_or_else(|| {
        Error::cluster("the cluster's kubelet-config cannot be read without the API server")
            .fix("see `nodereg check`")
    })?;
    let published = render::base(settings.as_ref().map_err(Clone::clone)?, &server.version);
    Ok(Base {
        config: published.config,
        conventions: own.conventions.clone(),
    })
}

/// A node may run with quotes in a flag's value that kubeadm would have removed. The value may be
/// its provider ID, so only an explicit `apply` changes it.
fn keep_applied_quotes(spec: &mut NodeSpec, applied: &NodeSpec, warnings: &mut Warnings) {
    for flag in spec
        .args
        .iter_mut()
        .filter(|flag| !applied.args.contains(flag))
    {
        if let Some(old) = applied
            .args
            .iter()
            .find(|old| config::is_quoting_correction(old, flag))
        {
            warnings.add(format!(
                "--{} keeps the quotes in its value until `nodereg apply` removes them",
                flag.name
            ));
            flag.clone_from(old);
        }
    }
}
