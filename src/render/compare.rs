//! Compares files by what they mean to the installed kubelet, not by their text.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::error::Result;
use crate::host::Host;
use crate::host::kubelet::{Kubelet, Wiring};
use crate::model::flag::{self, Flag};
use crate::model::gates::Gates;
use crate::model::name::NodeName;
use crate::model::spec::{Files, KubeletFile};
use crate::model::version::Version;
use crate::model::{envfile, fields, join, label, sha256, shortened, taint};
use crate::yaml;

/// The kubelet acts on these only as it registers, so a restart would change nothing.
const REGISTRATION_FLAGS: [&str; 2] = [flag::NODE_LABELS, flag::TAINTS];
/// Enough to tell the changes in a fleet apart.
const DIGEST_CHARS: usize = 12;

#[derive(Clone, Debug)]
pub struct Comparer {
    pub kubelet: Version,
    pub name: NodeName,
    /// Its unit may override the files, or not read them at all.
    installed: Kubelet,
}

impl Comparer {
    pub fn new(host: &Host, name: &NodeName) -> Result<Self> {
        Ok(Self {
            kubelet: host.kubelet.version()?.clone(),
            name: name.clone(),
            installed: host.kubelet.clone(),
        })
    }

    pub fn same(&self, file: KubeletFile, a: &Files, b: &Files) -> bool {
        a.get(file) == b.get(file) || self.of(file, a) == self.of(file, b)
    }

    pub fn needs_restart(&self, a: &Files, b: &Files) -> bool {
        a != b && self.to_a_running_kubelet(a) != self.to_a_running_kubelet(b)
    }

    /// Tells one change that needs a restart from another.
    pub fn digest(&self, files: &Files) -> String {
        let meaning = format!("{} {}", self.kubelet, self.to_a_running_kubelet(files));
        shortened(&sha256(meaning.as_bytes()), DIGEST_CHARS)
    }

    /// `wanted`, in the text of `present` wherever that already means the same, and with its other lines.
    pub fn keeping_text(&self, present: &Files, wanted: &Files) -> Files {
        let names_the_node =
            |files: &Files| flag::last(&files.flags(), flag::HOSTNAME_OVERRIDE).is_some();
        let mut files = wanted.clone().with_other_lines_of(present);
        for file in KubeletFile::ALL {
            let loses_the_name =
                file == KubeletFile::Env && names_the_node(wanted) && !names_the_node(present);
            if self.same(file, present, wanted) && !loses_the_name {
                files.set(file, present.get(file));
            }
        }
        files
    }

    /// `files` with the labels and taints of `wanted`, and nothing else of it.
    pub fn with_registration_flags(&self, files: &Files, wanted: &Files) -> Files {
        let mut flags = files.flags();
        flags.retain(|flag| !is_for_registration(flag));
        flags.extend(wanted.flags().into_iter().filter(is_for_registration));
        self.keeping_text(files, &files.clone().with_flags(&flags))
    }

    /// Whether a kubelet with this command line has every flag of `files` that matters to a running one.
    pub fn is_running_with(&self, command_line: &[Flag], files: &Files) -> bool {
        let mut flags = files.flags().into_iter();
        flags.all(|flag| {
            !self.takes_effect(&flag.name)
                || flag.name == flag::HOSTNAME_OVERRIDE
                || command_line.contains(&flag)
        })
    }

    /// The names of the settings in `files` that take effect, and of those that lose to a flag or a drop-in.
    pub fn open_and_masked(&self, files: &Files) -> (BTreeSet<String>, BTreeSet<String>) {
        let names = |flags: &Value, config: &Value| -> BTreeSet<String> {
            let flags = flags.as_object().into_iter().flat_map(|flags| flags.keys());
            let flags = flags
                .filter(|name| !REGISTRATION_FLAGS.contains(&name.as_str()))
                .map(|name| format!("--{name}"));
            flags
                .chain(
                    fields::chosen(config)
                        .into_iter()
                        .map(|(path, _)| path.join(".")),
                )
                .collect()
        };
        let whole = |file| self.of(file, files).unwrap_or_default();
        let open = self.to_a_running_kubelet(files);
        let open = names(&open[0], &open[1]);
        let masked = &names(&whole(KubeletFile::Env), &whole(KubeletFile::Config)) - &open;
        (open, masked)
    }

    /// Whether a flag in the env file makes a difference to a kubelet that has registered.
    fn takes_effect(&self, name: &str) -> bool {
        let is_overridden =
            flag::last(&self.installed.flags_after, name).is_some() && !fields::accumulates(name);
        self.installed.wiring != Wiring::SelfContained
            && !is_overridden
            && !REGISTRATION_FLAGS.contains(&name)
    }

    /// It leaves out what loses to a flag or a drop-in. The kubelet never reads instance-config.yaml.
    fn to_a_running_kubelet(&self, files: &Files) -> Value {
        let mut flags = self.of(KubeletFile::Env, files).unwrap_or_default();
        if let Some(flags) = flags.as_object_mut() {
            flags.retain(|name, _| self.takes_effect(name));
        }
        let launch = self.installed.launch(files);
        let mut config = launch.own_config.and(self.of(KubeletFile::Config, files));
        let drop_ins = launch
            .foreign_files
            .iter()
            .flat_map(|(_, text)| yaml::to_json(text));
        let by_drop_ins = drop_ins
            .flat_map(|layer| fields::chosen(&layer))
            .filter(|(_, value)| *value != json!({}));
        if let Some(config) = &mut config {
            for (path, _) in launch
                .flags
                .iter()
                .flat_map(fields::set_by)
                .chain(by_drop_ins)
            {
                fields::remove(config, &path);
            }
        }
        json!([flags, config])
    }

    fn of(&self, file: KubeletFile, files: &Files) -> Option<Value> {
        let text = files.get(file)?;
        Some(match file {
            KubeletFile::Env => json!(canonical(&self.name, &envfile::parse(text))),
            KubeletFile::Config | KubeletFile::Instance => {
                yaml::to_json(text).unwrap_or_else(|_| text.into())
            }
        })
    }
}

pub fn is_for_registration(flag: &Flag) -> bool {
    REGISTRATION_FLAGS.contains(&flag.name.as_str())
}

fn canonical(node: &NodeName, flags: &[Flag]) -> BTreeMap<String, Vec<String>> {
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
            flag::HOSTNAME_OVERRIDE => {
                Ok(if node.is_default_for(last) { "" } else { last }.to_owned())
            }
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

#[cfg(test)]
mod tests {
    use super::*;

    fn comparer() -> Comparer {
        Comparer::new(&Host::sample("1.34.3"), &"host".parse().unwrap()).unwrap()
    }

    fn files(flags: &str, config: &str) -> Files {
        Files {
            env: Some(format!("KUBELET_KUBEADM_ARGS={flags}")),
            config: Some(config.into()),
            instance: None,
        }
    }

    #[test]
    fn a_file_that_is_only_spelt_differently_keeps_its_text() {
        let present = files(
            "-v 2 --feature-gates=B=true --feature-gates=A=true",
            "# mine\n{b: 1, a: 2}",
        );
        let wanted = files("--feature-gates=A=true,B=true --v=2", "a: 2\nb: 1\n");
        assert_eq!(comparer().keeping_text(&present, &wanted), present);
        assert_eq!(comparer().digest(&present), comparer().digest(&wanted));
    }

    #[test]
    fn labels_taints_and_the_name_are_written_without_a_restart() {
        let present = files("--v=2", "a: 1");
        for flag in [
            "--node-labels=a=b",
            "--register-with-taints=a:NoSchedule",
            "--hostname-override=host",
        ] {
            let wanted = files(&format!("--v=2 {flag}"), "a: 1");
            assert_eq!(comparer().keeping_text(&present, &wanted), wanted);
            assert!(!comparer().needs_restart(&present, &wanted));
        }
        assert!(comparer().needs_restart(&present, &files("--v=3", "a: 1")));
        assert!(comparer().needs_restart(&present, &files("--v=2", "a: 2")));
    }
}
