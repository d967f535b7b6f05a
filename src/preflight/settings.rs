//! Settings of this node that will not do what they seem to.

use std::collections::BTreeSet;

use crate::api::Level::Warning;
use crate::api::{Problem, Reason};
use crate::host::kubelet::{Kubelet, Wiring};
use crate::model::effective::{EVICTION_HARD, Effective};
use crate::model::spec::{Base, Files, NodeSpec, PatchKind};
use crate::model::{flag, join, limits};

pub fn surprises(spec: &NodeSpec, base: &Base, files: &Files, kubelet: &Kubelet) -> Vec<Problem> {
    let mut problems = Vec::from_iter(cannot_arrive(spec, files, kubelet));
    problems.extend(partial_eviction(spec, base, &kubelet.effective(files)));
    problems
}

/// The fields at the top of the configuration that the node's patches set.
pub fn patched_fields(spec: &NodeSpec) -> BTreeSet<String> {
    let mut fields = BTreeSet::new();
    for patch in &spec.patches {
        if patch.kind == PatchKind::Json {
            let paths = patch
                .body
                .as_array()
                .into_iter()
                .flatten()
                .filter_map(|step| step["path"].as_str());
            fields.extend(
                paths
                    .filter_map(|path| path.split('/').nth(1))
                    .map(str::to_owned),
            );
        } else {
            fields.extend(
                patch
                    .body
                    .as_object()
                    .into_iter()
                    .flat_map(|body| body.keys().cloned()),
            );
        }
    }
    fields.retain(|field| !["kind", "apiVersion", "$patch"].contains(&field.as_str()));
    fields
}

fn own_fields(spec: &NodeSpec) -> BTreeSet<String> {
    patched_fields(spec)
        .into_iter()
        .chain(spec.overrides.keys().cloned())
        .collect()
}

fn cannot_arrive(spec: &NodeSpec, files: &Files, kubelet: &Kubelet) -> Option<Problem> {
    let launch = kubelet.launch(files);
    let mut lost = Vec::new();
    if kubelet.wiring == Wiring::SelfContained {
        let own = files
            .flags()
            .into_iter()
            .filter(|it| spec.args.contains(it) || it.name == flag::HOSTNAME_OVERRIDE);
        lost.extend(
            own.filter(|it| !launch.flags.contains(it))
                .map(|it| format!("--{}", it.name)),
        );
    }
    if launch.own_config.is_none() {
        let mut fields = own_fields(spec);
        fields.extend(spec.pool.settings.kubelet.keys().cloned());
        lost.extend(fields);
        lost.extend(spec.reservation.as_ref().map(|_| "reservations".to_owned()));
        lost.extend(
            spec.latency_profile
                .map(|_| "the latency profile".to_owned()),
        );
    }
    if lost.is_empty() {
        return None;
    }
    let problem = format!(
        "the kubelet's unit does not read the file that holds {}",
        join(lost, ", ")
    );
    let fix = "set them in the files that the unit does read; see `systemctl cat kubelet`";
    Some(Problem::new(
        Warning,
        Reason::SettingsCannotArrive,
        problem,
        fix,
    ))
}

fn partial_eviction(spec: &NodeSpec, base: &Base, effective: &Effective) -> Option<Problem> {
    let is_own = own_fields(spec).contains(EVICTION_HARD.field)
        || flag::last(&spec.args, EVICTION_HARD.flag).is_some();
    let kept = limits::hard_eviction(effective);
    let mut dropped = limits::hard_eviction(&Effective {
        flags: Vec::new(),
        config: base.config.clone(),
    });
    dropped.retain(|signal, _| !kept.contains_key(signal));
    if !is_own || dropped.is_empty() {
        return None;
    }
    let problem = format!(
        "this node's evictionHard turns off the thresholds for {}",
        join(dropped.keys(), ", ")
    );
    let fix = "list those signals too, with 0% for any that is meant to be off";
    Some(Problem::new(Warning, Reason::PartialEviction, problem, fix))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn one_threshold_drops_the_other_defaults_unless_they_are_merged() {
        let judge = |config: serde_json::Value| {
            let spec = NodeSpec {
                overrides: config.as_object().unwrap().clone(),
                ..NodeSpec::sample()
            };
            partial_eviction(
                &spec,
                &Base::default(),
                &Effective {
                    flags: Vec::new(),
                    config,
                },
            )
        };
        let partial = json!({"memory.available": "1Gi"});
        assert!(
            judge(json!({"evictionHard": partial}))
                .unwrap()
                .message
                .contains("nodefs.available")
        );
        assert_eq!(
            judge(json!({"evictionHard": partial, "mergeDefaultEvictionSettings": true})),
            None
        );
    }
}
