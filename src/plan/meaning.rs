//! Compares files by what they mean to the installed kubelet, not by their text.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::error::Warnings;
use crate::model::flag::{self, Flag};
use crate::model::gates::Gates;
use crate::model::spec::{Files, KubeletFile};
use crate::model::{envfile, join, label, taint};
use crate::render::Fit;
use crate::yaml;

/// The kubelet acts on these only as it registers, so a restart would change nothing.
const REGISTRATION_FLAGS: [&str; 2] = [flag::NODE_LABELS, flag::TAINTS];

pub fn same(fit: &Fit, file: KubeletFile, a: &Files, b: &Files) -> bool {
    a.get(file) == b.get(file) || meaning(fit, file, a) == meaning(fit, file, b)
}

/// The kubelet never reads instance-config.yaml.
pub fn needs_restart(fit: &Fit, a: &Files, b: &Files) -> bool {
    let running_flags = |files: &Files| {
        let mut flags = meaning(fit, KubeletFile::Env, files)?;
        flags.as_object_mut()?.retain(|name, _| !REGISTRATION_FLAGS.contains(&name.as_str()));
        Some(flags)
    };
    running_flags(a) != running_flags(b) || !same(fit, KubeletFile::Config, a, b)
}

fn meaning(fit: &Fit, file: KubeletFile, files: &Files) -> Option<Value> {
    let fitted = fit.files(files, &mut Warnings::default());
    let text = fitted.get(file)?;
    Some(match file {
        KubeletFile::Env => json!(canonical(fit, &envfile::parse(text))),
        KubeletFile::Config | KubeletFile::Instance => yaml::to_json(text).unwrap_or_else(|_| text.into()),
    })
}

fn canonical(fit: &Fit, flags: &[Flag]) -> BTreeMap<String, Vec<String>> {
    let mut by_name: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for flag in flags {
        by_name.entry(flag.name.clone()).or_default().push(flag.value.clone());
    }
    by_name.retain(|name, values| {
        let (all, last) = (values.join(","), values.last().map_or("", String::as_str));
        let merged = match name.as_str() {
            flag::HOSTNAME_OVERRIDE => Ok(if fit.name.is_default_for(last) { "" } else { last }.to_owned()),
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
