//! Compares files by what they mean to the installed kubelet, not by their text.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::error::Warnings;
use crate::model::flag::{self, Flag};
use crate::model::gates::Gates;
use crate::model::spec::{Files, KubeletFile};
use crate::model::{envfile, join, label, sha256, taint};
use crate::render::Fit;
use crate::yaml;

/// The kubelet acts on these only as it registers, so a restart would change nothing.
const REGISTRATION_FLAGS: [&str; 2] = [flag::NODE_LABELS, flag::TAINTS];

pub fn same(fit: &Fit, file: KubeletFile, a: &Files, b: &Files) -> bool {
    a.get(file) == b.get(file) || meaning(fit, file, a) == meaning(fit, file, b)
}

pub fn needs_restart(fit: &Fit, a: &Files, b: &Files) -> bool {
    a != b && running_meaning(fit, a) != running_meaning(fit, b)
}

/// Tells one change that needs a restart from another.
pub fn digest(fit: &Fit, files: &Files) -> String {
    sha256(format!("{} {}", fit.kubelet, running_meaning(fit, files)).as_bytes())
}

/// Whether a kubelet with this command line has every flag of `files` that matters to a running one.
pub fn is_running_with(command_line: &[Flag], files: &Files) -> bool {
    let matters = |flag: &Flag| !is_for_registration(flag) && flag.name != flag::HOSTNAME_OVERRIDE;
    flags_of(files)
        .into_iter()
        .filter(matters)
        .all(|flag| command_line.contains(&flag))
}

/// `files` with the labels and taints of `wanted`, and nothing else of it.
pub fn with_registration_flags(fit: &Fit, files: &Files, wanted: &Files) -> Files {
    let kept = flags_of(files)
        .into_iter()
        .filter(|flag| !is_for_registration(flag));
    let flags: Vec<Flag> = kept
        .chain(flags_of(wanted).into_iter().filter(is_for_registration))
        .collect();
    let merged = Files {
        env: Some(envfile::format(&flags)),
        ..files.clone()
    };
    if same(fit, KubeletFile::Env, &merged, files) {
        files.clone()
    } else {
        merged
    }
}

fn flags_of(files: &Files) -> Vec<Flag> {
    envfile::parse(files.env.as_deref().unwrap_or_default())
}

fn is_for_registration(flag: &Flag) -> bool {
    REGISTRATION_FLAGS.contains(&flag.name.as_str())
}

/// The kubelet never reads instance-config.yaml.
fn running_meaning(fit: &Fit, files: &Files) -> Value {
    let mut flags = meaning(fit, KubeletFile::Env, files).unwrap_or_default();
    if let Some(flags) = flags.as_object_mut() {
        flags.retain(|name, _| !REGISTRATION_FLAGS.contains(&name.as_str()));
    }
    json!([flags, meaning(fit, KubeletFile::Config, files)])
}

fn meaning(fit: &Fit, file: KubeletFile, files: &Files) -> Option<Value> {
    let fitted = fit.files(files, &mut Warnings::default());
    let text = fitted.get(file)?;
    Some(match file {
        KubeletFile::Env => json!(canonical(fit, &envfile::parse(text))),
        KubeletFile::Config | KubeletFile::Instance => {
            yaml::to_json(text).unwrap_or_else(|_| text.into())
        }
    })
}

fn canonical(fit: &Fit, flags: &[Flag]) -> BTreeMap<String, Vec<String>> {
    let mut by_name: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for flag in flags {
        by_name
            .entry(flag.name.clone())
            .or_default()
            .push(flag.value.clone());
    }
    by_name.retain(|name, values| {
        let (all, last) = (values.join(","), values.last().map_or("", String::as_str));
        let merged = match name.as_str() {
            flag::HOSTNAME_OVERRIDE => Ok(if fit.name.is_default_for(last) {
                ""
            } else {
                last
            }
            .to_owned()),
            flag::NODE_LABELS => label::parse_list(&all).map(|labels| label::format_list(&labels)),
            flag::FEATURE_GATES => Gates::parse(&all).map(|gates| gates.to_string()),
            flag::TAINTS => taint::parse_list(last).map(|taints| join(taints, ",")),
            _ => return true,
        };
        *values = vec![merged.unwrap_or(all)];
        *values != [""]
    });
    by_name
}
