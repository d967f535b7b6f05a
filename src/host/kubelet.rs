//! The installed kubelet: its binary, its files, and the command line that its unit gives it.

mod command;
mod script;
mod variables;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::systemd::{Process, Service, Unit};
use crate::disk::{self, Root};
use crate::error::{Error, Result};
use crate::model::effective::Effective;
use crate::model::flag::{self, Flag};
use crate::model::spec::{Files, KubeletFile};
use crate::model::version::Version;
use crate::model::{envfile, join, paths};
use crate::yaml;
use command::Command;
use variables::Variables;

const EXTRA_ARGS: &str = "$KUBELET_EXTRA_ARGS";
const DROP_IN_READS: [&str; 3] = [
    paths::ENV_FILE,
    "/etc/sysconfig/kubelet",
    "/etc/default/kubelet",
];
/// The drop-in of a kept kubelet names the installed one in this variable.
const INSTALLED: &str = "NODEREG_INSTALLED_KUBELET";
const THE_UNIT: &str = "the kubelet's unit (see `systemctl cat kubelet`)";

/// How the kubelet's unit stands to the env file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wiring {
    /// It has kubeadm's drop-in, or something like it. A command that cannot be followed is
    /// assumed to have one, as kubeadm assumes.
    ReadsEnvFile,
    /// It cannot reach any cluster as it is, so a join adds a drop-in.
    NeedsDropIn,
    /// It is complete without the env file, as those of Kubespray and minikube are.
    SelfContained,
}

#[derive(Clone, Debug)]
pub struct Kubelet {
    pub binary: Result<PathBuf>,
    pub version: Result<Version>,
    /// `None` if systemd has no such unit, and an error if systemd could not be asked.
    pub unit: Result<Option<Unit>>,
    pub wiring: Wiring,
    /// The flags on either side of the env file's. `KUBELET_EXTRA_ARGS` comes after, and so wins.
    pub flags_before: Vec<Flag>,
    pub flags_after: Vec<Flag>,
    pub environment: BTreeMap<String, String>,
    /// The text of the drop-in that this host lacks, if it has the kubelet's package without kubeadm's.
    pub missing_drop_in: Option<String>,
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
    pub fn new(root: &Root, version: Result<Version>, unit: Result<Option<Unit>>) -> Self {
        let known = unit.as_ref().ok().and_then(Option::as_ref);
        let service = known.map(|unit| unit.service.clone()).unwrap_or_default();
        let mut variables = Variables::of(root, &service);
        let environment = variables.values.clone();
        let command = command::follow(root, &service.command, &mut variables);
        let mut words = match &command {
            Some(command) => command.arguments.clone(),
            None => flags_given_to_a_wrapper(&service),
        };
        let own_flags = format!("${}", envfile::VARIABLE);
        let has_kubeconfig = flag::last(&variables.flags(&words), flag::KUBECONFIG).is_some();
        let mut wiring = Wiring::ReadsEnvFile;
        let mut missing_drop_in = None;
        let reads_env_file = words.contains(&own_flags);
        if !reads_env_file && has_kubeconfig {
            wiring = Wiring::SelfContained;
        } else if !reads_env_file {
            words.retain(|word| word != EXTRA_ARGS);
            let before = kubeadms_flags().into_iter().map(|flag| flag.to_string());
            words = before.chain(words).collect();
            words.extend([own_flags.clone(), EXTRA_ARGS.to_owned()]);
            if let Some(position) = command.as_ref().and_then(|command| command.open_from) {
                wiring = Wiring::NeedsDropIn;
                missing_drop_in = Some(drop_in(&service.command, position));
            }
            for file in DROP_IN_READS {
                variables.read(root, Path::new(file));
            }
        }
        let position = words.iter().position(|word| *word == own_flags);
        let (before, after) = words.split_at(position.unwrap_or_default());
        let mut kubelet = Self {
            binary: binary(root, known, command, &variables),
            flags_before: variables.flags(before),
            flags_after: variables.flags(after),
            flag_files: variables.flag_files(&words),
            version,
            unit,
            wiring,
            missing_drop_in,
            environment,
            foreign_files: BTreeMap::new(),
        };
        let flags = [&kubelet.flags_before[..], &kubelet.flags_after].concat();
        kubelet.read_foreign_files(root, &flags);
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
            let texts = files.into_iter().filter_map(with_text).collect();
            self.foreign_files.insert(value.clone(), texts);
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

    /// The installed binary, if the unit starts a kept one in its place.
    pub fn displaced(&self) -> Option<PathBuf> {
        self.unit()?
            .service
            .environment
            .get(INSTALLED)
            .map(PathBuf::from)
    }

    pub fn is_the_kept_one(&self) -> bool {
        self.binary
            .as_ref()
            .is_ok_and(|binary| binary == Path::new(paths::KEPT_KUBELET))
    }

    /// A drop-in that starts the kept kubelet in place of this one. `None` if a script names the binary.
    pub fn drop_in_for_the_kept_one(&self) -> Option<String> {
        let installed = self.binary.as_ref().ok()?.to_str()?;
        let mut command = self.unit()?.service.command.clone();
        *command.iter_mut().find(|word| *word == installed)? = paths::KEPT_KUBELET.to_owned();
        Some(format!(
            "# Written by nodereg, because an upgrade failed. `nodereg apply` tries the installed kubelet again.\n\
             # Without nodereg, remove this file, run `systemctl daemon-reload`, and restart the kubelet.\n\
             [Service]\nEnvironment={}\nExecStart=\nExecStart={}\n",
            unit_word(&format!("{INSTALLED}={installed}")),
            join(command.iter().map(|word| unit_word(word)), " "),
        ))
    }

    /// The value that the unit gives a flag, if the env file does not.
    pub fn unit_flag(&self, name: &str) -> Option<&str> {
        flag::last(&self.flags_after, name).or_else(|| flag::last(&self.flags_before, name))
    }

    /// Where the unit has its flag of this name whose value holds `part`.
    pub fn origin_of(&self, name: &str, part: &str) -> Option<String> {
        let is_it = |flag: &Flag| flag.name == name && flag.value.contains(part);
        let mut flags = self.flags_before.iter().chain(&self.flags_after);
        flags.find(|flag| is_it(flag))?;
        let file = self.flag_files.iter().find(|(flag, _)| is_it(flag));
        Some(file.map_or(THE_UNIT.to_owned(), |(_, file)| file.display().to_string()))
    }

    /// The environment file that holds one of the unit's flags.
    pub fn file_of(&self, flag: &Flag) -> Option<&Path> {
        let (_, file) = self.flag_files.iter().find(|(other, _)| other == flag)?;
        Some(file)
    }

    pub fn launch(&self, files: &Files) -> Launch {
        let own = match self.wiring {
            Wiring::SelfContained => Vec::new(),
            _ => files.flags(),
        };
        let flags = [self.flags_before.clone(), own, self.flags_after.clone()].concat();
        let named = [flag::CONFIG, flag::CONFIG_DIR].map(|name| flag::last(&flags, name));
        let foreign = named
            .into_iter()
            .filter_map(|path| self.foreign_files.get(path?));
        let reads_ours = named[0] == Some(paths::KUBELET_CONFIG);
        Launch {
            own_config: files.config.clone().filter(|_| reads_ours),
            foreign_files: foreign.flatten().cloned().collect(),
            flags,
        }
    }

    /// What the kubelet would run with, given these files. One that does not parse counts as empty.
    pub fn effective(&self, files: &Files) -> Effective {
        let launch = self.launch(files);
        let mut config = serde_json::json!({});
        let foreign = launch.foreign_files.iter().map(|(_, text)| text);
        let texts = launch.own_config.iter().chain(foreign);
        for layer in texts.flat_map(|text| yaml::to_json(text)) {
            json_patch::merge(&mut config, &layer);
        }
        let flags = launch.flags;
        Effective { flags, config }
    }
}

/// Without a unit, the kubelet is the one on nodereg's own `PATH`.
fn binary(
    root: &Root,
    unit: Option<&Unit>,
    command: Option<Command>,
    variables: &Variables,
) -> Result<PathBuf> {
    let Some((unit, wrapper)) = unit.and_then(|unit| Some((unit, unit.service.command.first()?)))
    else {
        let on_path = super::command::find_all("kubelet").next();
        return Ok(on_path.unwrap_or("kubelet".into()));
    };
    let named = unit.service.command.iter().chain(variables.values.values());
    let running = unit.process.iter().map(|process| process.program.clone());
    let mut candidates = named.map(PathBuf::from).chain(running);
    command
        .map(|command| command.binary)
        .or_else(|| candidates.find(|path| command::is_a_kubelet(root, path)))
        .ok_or_else(|| {
            Error::check(format!("cannot tell which kubelet {wrapper} starts"))
                .fix("name it in the kubelet's unit, as in Environment=KUBELET=/opt/bin/kubelet")
        })
}

/// What a wrapper that cannot be followed is given for the kubelet: all that follows the kubelet's
/// name, or else its variables. Its own options are not the kubelet's.
fn flags_given_to_a_wrapper(service: &Service) -> Vec<String> {
    let words = &service.command;
    match words.iter().rposition(|word| word.ends_with("bin/kubelet")) {
        Some(position) => words[position + 1..].to_vec(),
        None => Vec::from_iter(words.iter().filter(|it| it.starts_with('$')).cloned()),
    }
}

fn unit_word(word: &str) -> String {
    envfile::quote_word(word).replace('%', "%%")
}

/// It repeats `command`, whose arguments start at `position`, with kubeadm's around those.
fn drop_in(command: &[String], position: usize) -> String {
    let quoted = |words: &[String]| {
        let kept = words.iter().filter(|word| *word != EXTRA_ARGS);
        let written = kept.map(|word| unit_word(word) + " ");
        join(written, "")
    };
    let (program, own) = command.split_at_checked(position).unwrap_or_default();
    format!(
        "# Written by `nodereg join`, in place of the drop-in that the kubeadm package installs.\n\
         [Service]\n\
         Environment=\"KUBELET_KUBECONFIG_ARGS=--bootstrap-kubeconfig={bootstrap} --kubeconfig={kubeconfig}\"\n\
         Environment=\"KUBELET_CONFIG_ARGS=--config={config}\"\n\
         {files}\
         ExecStart=\n\
         ExecStart={program}$KUBELET_KUBECONFIG_ARGS $KUBELET_CONFIG_ARGS {own}${variable} {EXTRA_ARGS}\n",
        bootstrap = paths::BOOTSTRAP_KUBECONFIG,
        kubeconfig = paths::KUBECONFIG,
        config = paths::KUBELET_CONFIG,
        files = DROP_IN_READS
            .map(|file| format!("EnvironmentFile=-{file}\n"))
            .concat(),
        program = quoted(program),
        own = quoted(own),
        variable = envfile::VARIABLE,
    )
}

/// What kubeadm's drop-in, and so nodereg's, puts in front of the env file's flags.
fn kubeadms_flags() -> Vec<Flag> {
    vec![
        Flag::new(flag::BOOTSTRAP_KUBECONFIG, paths::BOOTSTRAP_KUBECONFIG),
        Flag::new(flag::KUBECONFIG, paths::KUBECONFIG),
        Flag::new(flag::CONFIG, paths::KUBELET_CONFIG),
    ]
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
