//! From the configuration to the files that should be on disk.

use crate::api::Finding;
use crate::config::kubelet_fields;
use crate::error::{Error, Result, Warnings};
use crate::host::system::System;
use crate::model::effective::Effective;
use crate::model::spec::{Base, Files, NodeSpec};
use crate::model::taint::Taint;
use crate::pass::observe::Facts;
use crate::pass::recover::Draft;
use crate::pass::vet::{Vetted, render_and_vet};
use crate::pass::{Configured, Intent};
use crate::preflight::settings;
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
    pub refusal: Option<Finding>,
    /// The fields that would change if the cluster's `kubelet-config` were taken in.
    pub newer_in_cluster: Vec<String>,
    /// The node runs without default thresholds, and nothing else asks for a restart.
    pub only_adds_thresholds: bool,
}

impl Wanted {
    pub(super) async fn of(
        system: &impl System,
        facts: &Facts,
        draft: &Draft,
        intent: &Intent,
        warnings: &mut Warnings,
    ) -> Result<Self> {
        let state = &draft.state;
        let kubelet = &facts.host.kubelet;
        let mut spec = facts.spec.clone()?;
        let mut base = state.base.clone();
        let mut newer_in_cluster = Vec::new();
        let (vetted, taints) = if let Configured::Loaded { from_cluster, .. } = intent.config {
            // A control plane's files are kubeadm's to upgrade.
            let is_upgraded_by_pool = draft.pool.starts(&facts.comparer.kubelet)
                && facts.starts_another_kubelet(&draft.disk)
                && !(spec.control_plane || intent.is_attended());
            let from_cluster = from_cluster || is_upgraded_by_pool;
            spec = with_what_the_cluster_asks(spec, draft, intent);
            match published_base(
                facts,
                &base,
                from_cluster && facts.starts_another_kubelet(&draft.disk),
            ) {
                Ok(published) => {
                    base.conventions = published.conventions.clone();
                    newer_in_cluster = render::differences(&spec, &base, &published, kubelet);
                    if from_cluster && !newer_in_cluster.is_empty() {
                        newer_in_cluster.clear();
                        base = published;
                    }
                }
                Err(error) if from_cluster => return Err(error),
                Err(_) => {}
            }
            render_and_vet(system, &facts.host, &spec, &base, warnings).await?
        } else {
            spec = state.spec().cloned().unwrap_or(spec);
            let applied = Vetted {
                files: state.files(),
                ..Vetted::default()
            };
            (applied, state.registered_taints.clone())
        };
        newer_in_cluster.retain(|field| !vetted.ignored.contains(field));
        let patched = settings::patched_fields(&spec);
        for field in vetted.ignored.iter().filter(|it| patched.contains(*it)) {
            let warning = kubelet_fields::warning_for_unknown(field);
            warnings.add(format!("a patch sets {field}: {warning}"));
        }
        Ok(Self {
            effective: kubelet.effective(&vetted.files),
            only_adds_thresholds: only_adds_thresholds(facts, state, &spec, &base),
            spec,
            base,
            newer_in_cluster,
            files: vetted.files,
            taints,
            remedies: vetted.remedies,
            refusal: vetted.refusal,
        })
    }
}

fn with_what_the_cluster_asks(mut spec: NodeSpec, draft: &Draft, intent: &Intent) -> NodeSpec {
    spec.pool = draft.pool.wanted.clone();
    let accepted = &draft.state.profile;
    let Some(applied) = draft.state.spec() else {
        return spec.with_profile(accepted.profile);
    };
    // Registering again is no reason to turn on eviction thresholds that the node runs without.
    if intent.registration().is_some() {
        spec.keeps_default_thresholds &= applied.keeps_default_thresholds;
    }
    spec.with_profile(accepted.next_step(applied.latency_profile))
}

fn only_adds_thresholds(facts: &Facts, state: &State, spec: &NodeSpec, base: &Base) -> bool {
    let Some(applied) = state.spec().filter(|applied| {
        spec.keeps_default_thresholds
            && !applied.keeps_default_thresholds
            && applied.pool.settings == spec.pool.settings
    }) else {
        return false;
    };
    let without = NodeSpec {
        keeps_default_thresholds: false,
        ..spec.clone()
    };
    let files = |spec| render::render(spec, base, &facts.host, &mut Warnings::default());
    let [Ok(applied), Ok(without), Ok(with)] = [applied, &without, spec].map(files) else {
        return false;
    };
    let comparer = &facts.comparer;
    comparer.needs_restart(&without.files, &with.files)
        && !comparer.needs_restart(&applied.files, &without.files)
}

/// The conventions are those of the kubeadm that last wrote the node's files. An upgrade drops the
/// flags that the cluster's kubeadm has dropped, as `kubeadm upgrade node` does.
fn published_base(facts: &Facts, own: &Base, is_an_upgrade: bool) -> Result<Base> {
    let settings = facts
        .cluster
        .given()
        .and_then(|snapshot| Some((snapshot.settings.as_ref()?, &snapshot.server)));
    let (settings, server) = settings.ok_or_else(|| {
        Error::cluster("the cluster's kubelet-config cannot be read without the API server")
            .fix("see `nodereg check`")
    })?;
    let published = render::base(settings.as_ref().map_err(Clone::clone)?, &server.version);
    let mut conventions = own.conventions.clone();
    if is_an_upgrade {
        conventions.socket_in_flag &= published.conventions.socket_in_flag;
        conventions.pause_image = published
            .conventions
            .pause_image
            .and(conventions.pause_image);
    }
    Ok(Base {
        config: published.config,
        conventions,
    })
}
