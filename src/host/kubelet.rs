//! The installed kubelet: its binary, its files, and the command line that its unit gives it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::systemd::{Process, Unit};
use crate::disk::{self, Root};
use crate::error::Result;
use crate::model::effective::Effective;
use crate::model::flag::{self, Flag};
use crate::model::spec::{Files, KubeletFile};
use crate::model::version::Version;
use crate::model::{envfile, join, paths};
use crate::yaml;

const EXTRA_ARGS: &str = "$KUBELET_EXTRA_ARGS";
const EXTRA_ARGS_FILES: [&str; 2] = ["/etc/sysconfig/kubelet", "/etc/default/kubelet"];
const THE_UNIT: &str = "the kubelet's unit (see `systemctl cat kubelet`)";

/// How the kubelet's unit stands to the env file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wiring {
    /// It has kubeadm's drop-in, or something like it.
    ReadsEnvFile,
    /// It cannot reach any cluster as it is, so a join adds a drop-in.
    NeedsDropIn,
    /// It is complete without the env file, as those of Kubespray and minikube are.
    SelfContained,
}

#[derive(Clone, Debug)]
pub struct Kubelet {
    pub binary: PathBuf,
    pub version: Result<Version>,
    /// `None` if systemd has no such unit, and an error if systemd could not be asked.
    pub unit: Result<Option<Unit>>,
    pub wiring: Wiring,
    /// The flags on either side of the env file's. `KUBELET_EXTRA_ARGS` comes after, and so wins.
    pub flags_before: Vec<Flag>,
    pub flags_after: Vec<Flag>,
    pub environment: BTreeMap<String, String>,
    /// The environment file that holds each of the unit's flags, where one does.
    flag_files: Vec<(Flag, PathBuf)>,
    /// The text of each file that a `--config` or `--config-dir` names, and nodereg does not write.
    foreign_files: BTreeMap<String, Vec<(PathBuf, String)>>,
}

/// What one start of the kubelet is given.
#[derive(Clone, Debug)]
pub struct Launch {
    pub flags: Vec<Flag>,
    /// nodereg's config.yaml, unless the flags name another file.
    pub own_config: Option<String>,
    /// The other files that it reads, in rising precedence.
    pub foreign_files: Vec<(PathBuf, String)>,
}

impl Kubelet {
    pub fn new(
        root: &Root,
        binary: PathBuf,
        version: Result<Version>,
        unit: Result<Option<Unit>>,
    ) -> Self {
        let bare = Unit::default();
        let known = unit.as_ref().ok().and_then(Option::as_ref).unwrap_or(&bare);
        let (_, words) = known.program_and_arguments();
        let mut variables = Variables::of(root, known);
        let position = words
            .iter()
            .position(|word| word.strip_prefix('$') == Some(envfile::VARIABLE));
        let own = variables.expand(words);
        let (wiring, flags_before, flags_after) = if let Some(position) = position {
            let (before, after) = words.split_at(position);
            (
                Wiring::ReadsEnvFile,
                variables.expand(before),
                variables.expand(after),
            )
        } else if flag::last(&own, flag::KUBECONFIG).is_some() {
            (Wiring::SelfContained, Vec::new(), own)
        } else {
            EXTRA_ARGS_FILES
                .iter()
                .for_each(|file| variables.read(root, Path::new(file)));
            let before = [kubeadms_flags(), variables.expand(&kept_words(words))].concat();
            (
                Wiring::NeedsDropIn,
                before,
                variables.expand(&[EXTRA_ARGS.to_owned()]),
            )
        };
        let mut kubelet = Self {
            flag_files: variables.flag_files(words),
            binary,
            version,
            unit,
            wiring,
            flags_before,
            flags_after,
            environment: variables.values,
            foreign_files: BTreeMap::new(),
        };
        kubelet.read_foreign_files(
            root,
            &[kubelet.flags_before.clone(), kubelet.flags_after.clone()].concat(),
        );
        kubelet
    }

    /// Reads the files that `flags` name, so that `effective` can be pure.
    pub fn read_foreign_files(&mut self, root: &Root, flags: &[Flag]) {
        for Flag { name, value } in flags {
            let mut files = match name.as_str() {
                flag::CONFIG if value != paths::KUBELET_CONFIG => vec![root.of(value)],
                flag::CONFIG_DIR if !value.is_empty() => {
                    disk::files_under(&root.of(value)).unwrap_or_default()
                }
                _ => continue,
            };
            files.retain(|file| {
                name == flag::CONFIG || file.extension().is_some_and(|it| it == "conf")
            });
            let with_text = |file: PathBuf| disk::read(&file).ok()?.map(|text| (file, text));
            self.foreign_files.insert(
                value.clone(),
                files.into_iter().filter_map(with_text).collect(),
            );
        }
    }

    pub fn version(&self) -> Result<&Version> {
        self.version.as_ref().map_err(Clone::clone)
    }

    pub fn unit(&self) -> Option<&Unit> {
        self.unit.as_ref().ok()?.as_ref()
    }

    pub fn process(&self) -> Option<&Process> {
        self.unit()?.process.as_ref()
    }

    pub fn invocation(&self) -> Option<String> {
        self.unit().map(|unit| unit.invocation.clone())
    }

    pub fn is_active(&self) -> bool {
        self.unit().is_some_and(Unit::is_active)
    }

    /// The value that the unit gives a flag, if the env file does not.
    pub fn unit_flag(&self, name: &str) -> Option<&str> {
        flag::last(&self.flags_after, name).or_else(|| flag::last(&self.flags_before, name))
    }

    /// Where the unit has its flag of this name whose value holds `part`.
    pub fn origin_of(&self, name: &str, part: &str) -> Option<String> {
        let is_it = |flag: &Flag| flag.name == name && flag.value.contains(part);
        self.flags_before
            .iter()
            .chain(&self.flags_after)
            .find(|flag| is_it(flag))?;
        let file = self.flag_files.iter().find(|(flag, _)| is_it(flag));
        Some(file.map_or(THE_UNIT.to_owned(), |(_, file)| file.display().to_string()))
    }

    /// The environment file that holds one of the unit's flags.
    pub fn file_of(&self, flag: &Flag) -> Option<&Path> {
        let (_, file) = self.flag_files.iter().find(|(other, _)| other == flag)?;
        Some(file)
    }

    pub fn launch(&self, files: &Files) -> Launch {
        let own = if self.wiring == Wiring::SelfContained {
            Vec::new()
        } else {
            files.flags()
        };
        let flags = [self.flags_before.clone(), own, self.flags_after.clone()].concat();
        let named = [flag::CONFIG, flag::CONFIG_DIR].map(|name| flag::last(&flags, name));
        let foreign = named
            .into_iter()
            .filter_map(|path| self.foreign_files.get(path?));
        let reads_ours = named[0] == Some(paths::KUBELET_CONFIG);
        Launch {
            own_config: if reads_ours {
                files.config.clone()
            } else {
                None
            },
            foreign_files: foreign.flatten().cloned().collect(),
            flags,
        }
    }

    /// What the kubelet would run with, given these files. One that does not parse counts as empty.
    pub fn effective(&self, files: &Files) -> Effective {
        let Launch {
            flags,
            own_config,
            foreign_files,
        } = self.launch(files);
        let mut config = serde_json::json!({});
        let texts = own_config
            .iter()
            .chain(foreign_files.iter().map(|(_, text)| text));
        for layer in texts.flat_map(|text| yaml::to_json(text)) {
            json_patch::merge(&mut config, &layer);
        }
        Effective { flags, config }
    }

    /// The drop-in that this host lacks, if it has the kubelet's package without kubeadm's.
    pub fn missing_drop_in(&self) -> Option<String> {
        if self.wiring != Wiring::NeedsDropIn {
            return None;
        }
        let (program, words) = self
            .unit()
            .map(Unit::program_and_arguments)
            .unwrap_or_default();
        let program = match program {
            [] | [_] => self.binary.display().to_string(),
            wrapped => wrapped.join(" "),
        };
        let quoted = |word: &String| format!(" {}", envfile::quote_word(word).replace('%', "%%"));
        Some(format!(
            "# Written by `nodereg join`, in place of the drop-in that the kubeadm package installs.\n\
             [Service]\n\
             Environment=\"KUBELET_KUBECONFIG_ARGS=--bootstrap-kubeconfig={bootstrap} --kubeconfig={kubeconfig}\"\n\
             Environment=\"KUBELET_CONFIG_ARGS=--config={config}\"\n\
             EnvironmentFile=-{env_file}\n\
             EnvironmentFile=-/etc/sysconfig/kubelet\n\
             EnvironmentFile=-/etc/default/kubelet\n\
             ExecStart=\n\
             ExecStart={program} $KUBELET_KUBECONFIG_ARGS $KUBELET_CONFIG_ARGS{own} ${variable} {EXTRA_ARGS}\n",
            bootstrap = paths::BOOTSTRAP_KUBECONFIG,
            kubeconfig = paths::KUBECONFIG,
            config = paths::KUBELET_CONFIG,
            env_file = paths::ENV_FILE,
            own = join(kept_words(words).iter().map(quoted), ""),
            variable = envfile::VARIABLE,
        ))
    }
}

/// What kubeadm's drop-in, and so nodereg's, puts in front of the env file's flags.
fn kubeadms_flags() -> Vec<Flag> {
    vec![
        Flag::new(flag::BOOTSTRAP_KUBECONFIG, paths::BOOTSTRAP_KUBECONFIG),
        Flag::new(flag::KUBECONFIG, paths::KUBECONFIG),
        Flag::new(flag::CONFIG, paths::KUBELET_CONFIG),
    ]
}

/// The unit's own arguments, which the drop-in repeats.
fn kept_words(words: &[String]) -> Vec<String> {
    words
        .iter()
        .filter(|word| *word != EXTRA_ARGS)
        .cloned()
        .collect()
}

/// The unit's environment, as systemd builds it: a file beats any `Environment=` line.
struct Variables {
    values: BTreeMap<String, String>,
    files: BTreeMap<String, PathBuf>,
}

impl Variables {
    fn of(root: &Root, unit: &Unit) -> Self {
        let mut variables = Self {
            values: unit.environment.clone(),
            files: BTreeMap::new(),
        };
        unit.environment_files
            .iter()
            .for_each(|file| variables.read(root, file));
        variables.values.remove(envfile::VARIABLE);
        variables
    }

    fn read(&mut self, root: &Root, file: &Path) {
        let text = disk::read(root.of(file)).ok().flatten().unwrap_or_default();
        for (name, value) in envfile::variables(&text) {
            self.files.insert(name.clone(), file.to_owned());
            self.values.insert(name, value);
        }
    }

    fn expand(&self, words: &[String]) -> Vec<Flag> {
        let mut expanded = Vec::new();
        for word in words {
            match word.strip_prefix('$').filter(|name| !name.starts_with('{')) {
                Some(name) => expanded.extend(self.words_of(name)),
                None => expanded.push(
                    self.values
                        .iter()
                        .fold(word.clone(), |word, (name, value)| {
                            word.replace(&format!("${{{name}}}"), value)
                        }),
                ),
            }
        }
        flag::parse_words(&expanded)
    }

    fn words_of(&self, name: &str) -> Vec<String> {
        envfile::split_words(self.values.get(name).map_or("", String::as_str))
    }

    fn flag_files(&self, words: &[String]) -> Vec<(Flag, PathBuf)> {
        let names = words
            .iter()
            .map(String::as_str)
            .chain([EXTRA_ARGS])
            .filter_map(|word| word.strip_prefix('$'));
        let mut found = Vec::new();
        for (name, file) in names.filter_map(|name| self.files.get_key_value(name)) {
            found.extend(
                flag::parse_words(&self.words_of(name))
                    .into_iter()
                    .map(|flag| (flag, file.clone())),
            );
        }
        found
    }
}

pub fn read_files(root: &Root) -> Result<Files> {
    let mut files = Files::default();
    for file in KubeletFile::ALL {
        files.set(file, disk::read(root.of(file.path()))?.as_deref());
    }
    Ok(files)
}

#[cfg(test)]
mod tests;
