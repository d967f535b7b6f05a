//! Settings of this node that will not do what they seem to.

use std::collections::BTreeSet;

use crate::api::Level::Warning;
use crate::api::{Problem, Reason};
use crate::host::kubelet::{Kubelet, Wiring};
use crate::model::effective::{EVICTION_HARD, Effective};
use crate::model::spec::{Base, Files, NodeSpec, Patch, PatchKind};
use crate::model::{flag, join, limits};

pub fn surprises(spec: &NodeSpec, base: &Base, files: &Files, kubelet: &Kubelet) -> Vec<Problem> {
    let mut problems = Vec::from_iter(cannot_arrive(spec, files, kubelet));
    let settings = kubelet.effective(files);
    problems.extend(partial_eviction(spec, base, &settings));
    problems.extend(super::amounts::slips(&settings));
    problems
}

pub fn left_out(remedy: &str) -> Problem {
    let fix = "correct or remove it where it is set";
    Problem::new(Warning, Reason::SettingLeftOut, remedy, fix)
}

/// The fields at the top of the configuration that the node's patches set.
pub fn patched_fields(spec: &NodeSpec) -> BTreeSet<String> {
    spec.patches.iter().flat_map(fields_of).collect()
}

fn fields_of(patch: &Patch) -> Vec<String> {
    let mut fields: Vec<String> = if patch.kind == PatchKind::Json {
        let steps = patch.body.as_array().into_iter().flatten();
        steps
            .filter_map(|step| step["path"].as_str()?.split('/').nth(1))
            .map(str::to_owned)
            .collect()
    } else {
        let body = patch.body.as_object().into_iter();
        body.flat_map(|body| body.keys().cloned()).collect()
    };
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

/// The setting that gives this node its hard thresholds, as the user wrote it.
fn own_thresholds(spec: &NodeSpec) -> Option<String> {
    let (flag, field) = (EVICTION_HARD.flag, EVICTION_HARD.field);
    let sets_them = |patch: &&Patch| fields_of(patch).iter().any(|name| name == field);
    if flag::last(&spec.args, flag).is_some() {
        Some(format!("{flag} in kubeletExtraArgs"))
    } else if let Some(patch) = spec.patches.iter().rfind(sets_them) {
        Some(format!("{field} in the patch {}", patch.file))
    } else {
        let is_set = spec.overrides.contains_key(field);
        is_set.then(|| format!("kubelet.{field}"))
    }
}

fn partial_eviction(spec: &NodeSpec, base: &Base, effective: &Effective) -> Option<Problem> {
    let setting = own_thresholds(spec)?;
    let kept = limits::hard_eviction(effective);
    let mut dropped = limits::hard_eviction(&Effective {
        flags: Vec::new(),
        config: base.config.clone(),
    });
    dropped.retain(|signal, _| !kept.contains_key(signal));
    if dropped.is_empty() {
        return None;
    }
    let problem = format!(
        "{setting} turns off the thresholds for {}",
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
