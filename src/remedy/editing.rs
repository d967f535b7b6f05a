//! Reads, removes and mends single settings in the kubelet's files.

use serde_json::{Map, Value};

use super::objection::Setting;
use crate::model::flag::{self, Flag};
use crate::model::gates::Gates;
use crate::model::spec::Files;
use crate::yaml;

/// The content of the env file and of config.yaml.
#[derive(Clone, Default)]
pub struct ParsedFiles {
    pub flags: Vec<Flag>,
    pub config: Map<String, Value>,
}

impl ParsedFiles {
    pub fn of(files: &Files) -> Self {
        let config = files
            .config
            .as_deref()
            .and_then(|text| yaml::to_json(text).ok());
        Self {
            flags: files.flags(),
            config: config
                .and_then(|config| config.as_object().cloned())
                .unwrap_or_default(),
        }
    }

    pub fn get(&self, setting: &Setting) -> Option<Value> {
        match setting {
            Setting::Flag(name) => flag::last(&self.flags, name).map(Value::from),
            Setting::Field(name) => self.config.get(name).cloned(),
            Setting::Gate(name) => match Gates::of_flags(&self.flags).0.get(name) {
                Some(value) => Some((*value).into()),
                None => self.config.get("featureGates")?.get(name).cloned(),
            },
        }
    }

    pub fn without(&self, setting: &Setting) -> Self {
        let Self {
            mut flags,
            mut config,
        } = self.clone();
        match setting {
            Setting::Flag(name) => flags.retain(|flag| flag.name != *name),
            Setting::Field(name) => drop(config.remove(name)),
            Setting::Gate(name) => {
                flags.retain_mut(|flag| remove_gate(flag, name));
                if let Some(Value::Object(gates)) = config.get_mut("featureGates") {
                    gates.remove(name);
                }
            }
        }
        Self { flags, config }
    }

    pub fn mended(&self, path: &[String], wanted: &str) -> Option<Self> {
        let (first, rest) = path.split_first()?;
        let mut mended = self.clone();
        convert(mended.config.get_mut(first)?, rest, wanted);
        if mended.config == self.config {
            None
        } else {
            Some(mended)
        }
    }

    /// A file whose content has not changed keeps its text.
    pub fn written_over(self, files: &Files) -> Files {
        let (before, mut files) = (Self::of(files), files.clone());
        if self.flags != before.flags {
            files = files.with_flags(&self.flags);
        }
        if self.config != before.config {
            files.config = Some(yaml::to_string(&self.config.into()));
        }
        files
    }
}

/// Says whether anything is left of the flag.
fn remove_gate(flag: &mut Flag, gate: &str) -> bool {
    let mut gates = Gates::of_flags(std::slice::from_ref(flag));
    if gates.0.remove(gate).is_none() {
        return true;
    }
    flag.value = gates.to_string();
    !gates.0.is_empty()
}

/// Go's path leaves out the keys of maps and the places in lists, so all of those are tried.
fn convert(value: &mut Value, path: &[String], wanted: &str) {
    let is_number = ["int", "uint", "float"]
        .iter()
        .any(|name| wanted.starts_with(name));
    match (&mut *value, path.split_first()) {
        (Value::Array(items), _) => items
            .iter_mut()
            .for_each(|item| convert(item, path, wanted)),
        (Value::Object(fields), None) => fields
            .values_mut()
            .for_each(|field| convert(field, path, wanted)),
        (Value::Object(fields), Some((name, rest))) => {
            if let Some(field) = fields.get_mut(name) {
                convert(field, rest, wanted);
            }
        }
        (Value::Number(_) | Value::Bool(_), None) if wanted == "string" => {
            *value = value.to_string().into()
        }
        (Value::String(text), None) if wanted == "[]string" => *value = vec![text.clone()].into(),
        (Value::String(text), None) => match serde_json::from_str(&text.trim().to_lowercase()) {
            Ok(parsed @ Value::Bool(_)) if wanted == "bool" => *value = parsed,
            Ok(parsed @ Value::Number(_)) if is_number => *value = parsed,
            _ => {}
        },
        _ => {}
    }
}
