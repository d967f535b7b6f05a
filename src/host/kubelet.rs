//! The installed kubelet: its binary, its files, and the command line that its unit gives it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::Value;

use super::command::{self, QUICK};
use super::systemd::{Process, Unit};
use crate::error::{Error, Result};
use crate::model::effective::Effective;
use crate::model::flag::{self, Flag};
use crate::model::spec::{Files, KubeletFile};
use crate::model::version::Version;
use crate::model::{envfile, paths};
use crate::{disk, yaml};

const EXTRA_ARGS: &str = "$KUBELET_EXTRA_ARGS";
const EXTRA_ARGS_FILES: [&str; 2] = ["/etc/sysconfig/kubelet", "/etc/default/kubelet"];
/// Another writer, such as `kubeadm reset`, gets this long between two of its steps.
const QUIET: Duration = Duration::from_secs(1);

#[derive(Clone, Debug)]
pub struct Kubelet {
    pub binary: PathBuf,
    pub version: Result<Version>,
    pub unit: Option<Unit>,
    /// The flags on either side of the env file's. `KUBELET_EXTRA_ARGS` comes after, and so wins.
    pub flags_before: Vec<Flag>,
    pub flags_after: Vec<Flag>,
    pub environment: BTreeMap<String, String>,
}

impl Kubelet {
    pub async fn observe(version: Option<Version>) -> Self {
        let unit = Unit::observe().await.ok().flatten();
        let program = unit
            .as_ref()
            .and_then(|unit| unit.command.first())
            .map(PathBuf::from);
        let binary = program
            .filter(|program| program.ends_with("kubelet"))
            .or_else(|| command::find("kubelet"))
            .unwrap_or_else(|| "kubelet".into());
        let version = match version {
            Some(version) => Ok(version),
            None => version_of(&binary).await,
        };
        let environment = environment(unit.as_ref());
        let stock = [EXTRA_ARGS.to_owned()];
        let (before, after) = unit
            .as_ref()
            .and_then(words_around_env_file)
            .unwrap_or((&[], &stock));
        let (flags_before, flags_after) =
            (expand(before, &environment), expand(after, &environment));
        Self {
            binary,
            version,
            unit,
            flags_before,
            flags_after,
            environment,
        }
    }

    pub fn version(&self) -> Result<&Version> {
        self.version.as_ref().map_err(Clone::clone)
    }

    pub fn process(&self) -> Option<&Process> {
        self.unit.as_ref()?.process.as_ref()
    }

    pub fn is_active(&self) -> bool {
        self.unit.as_ref().is_some_and(|unit| unit.active)
    }

    /// Whether the unit has kubeadm's drop-in, or something like it.
    pub fn reads_env_file(&self) -> bool {
        self.unit.as_ref().and_then(words_around_env_file).is_some()
    }

    /// The value that the unit gives a flag, if the env file does not.
    pub fn unit_flag(&self, name: &str) -> Option<&str> {
        flag::last(&self.flags_after, name).or_else(|| flag::last(&self.flags_before, name))
    }

    /// What the kubelet would run with, given these files. One that does not parse counts as empty.
    pub fn effective(&self, files: &Files) -> Effective {
        let own = envfile::parse(files.env.as_deref().unwrap_or_default());
        let flags = [self.flags_before.clone(), own, self.flags_after.clone()].concat();
        let mut config =
            yaml::to_json(files.config.as_deref().unwrap_or_default()).unwrap_or_default();
        drop_ins(&flags).for_each(|drop_in| json_patch::merge(&mut config, &drop_in));
        Effective { flags, config }
    }

    /// Why the kubelet would exit on these flags. It parses them all before it acts on `--version`.
    pub async fn flag_errors(&self, flags: &[Flag]) -> Vec<String> {
        let mut flags = flags.to_vec();
        let mut errors = Vec::new();
        while !flags.is_empty() {
            let args = flags
                .iter()
                .map(Flag::to_string)
                .chain(["--version".to_owned()]);
            let output = command::run(&mut command::new(&self.binary, args), QUICK).await;
            let Some(output) = output.ok().filter(|output| !output.success) else {
                break;
            };
            let error = fatal_line(&output.stderr).unwrap_or(output.stderr);
            let named = |flag: &Flag| {
                error
                    .split([' ', '"'])
                    .any(|word| word.strip_prefix("--") == Some(&flag.name))
            };
            let count = flags.len();
            flags.retain(|flag| !named(flag));
            errors.push(error);
            if flags.len() == count {
                break;
            }
        }
        errors
    }
}

pub fn read_files() -> Result<Files> {
    let mut files = Files::default();
    for file in KubeletFile::ALL {
        files.set(file, disk::read(file.path())?.as_deref());
    }
    Ok(files)
}

/// How much longer to wait until the kubelet's directory has been quiet for a second.
pub fn time_to_quiet() -> Option<Duration> {
    let paths = KubeletFile::ALL
        .map(KubeletFile::path)
        .into_iter()
        .chain([paths::KUBELET_DIR]);
    let ages = paths.filter_map(|path| disk::modified(path)?.elapsed().ok());
    QUIET.checked_sub(ages.min()?)
}

pub async fn version_of(binary: &Path) -> Result<Version> {
    let text = command::stdout(&mut command::new(binary, ["--version"]), QUICK).await;
    let version = text.and_then(|text| text.strip_prefix("Kubernetes ").unwrap_or(&text).parse());
    version.map_err(|error| {
        Error::check(error.message)
            .at("cannot learn the kubelet's version")
            .fix("install the kubelet")
    })
}

fn words_around_env_file(unit: &Unit) -> Option<(&[String], &[String])> {
    let words = unit.command.get(1..)?;
    let position = words
        .iter()
        .position(|word| word.strip_prefix('$') == Some(envfile::VARIABLE))?;
    Some((words.get(..position)?, words.get(position + 1..)?))
}

/// As systemd builds it: a file beats any `Environment=` line.
fn environment(unit: Option<&Unit>) -> BTreeMap<String, String> {
    let mut environment = unit
        .map(|unit| unit.environment.clone())
        .unwrap_or_default();
    let mut files = unit
        .map(|unit| unit.environment_files.clone())
        .unwrap_or_default();
    if unit.and_then(words_around_env_file).is_none() {
        files.extend(EXTRA_ARGS_FILES.map(PathBuf::from));
    }
    for file in files
        .iter()
        .filter(|file| *file != Path::new(paths::ENV_FILE))
    {
        environment.extend(envfile::variables(
            &disk::read(file).ok().flatten().unwrap_or_default(),
        ));
    }
    environment
}

fn expand(words: &[String], environment: &BTreeMap<String, String>) -> Vec<Flag> {
    let expand_word =
        |word: &String| match word.strip_prefix('$').filter(|name| !name.starts_with('{')) {
            Some(name) => envfile::split_words(environment.get(name).map_or("", String::as_str)),
            None => vec![
                environment
                    .iter()
                    .fold(word.clone(), |word, (name, value)| {
                        word.replace(&format!("${{{name}}}"), value)
                    }),
            ],
        };
    flag::parse_words(&words.iter().flat_map(expand_word).collect::<Vec<_>>())
}

fn drop_ins(flags: &[Flag]) -> impl Iterator<Item = Value> {
    let files = flag::last(flags, "config-dir")
        .and_then(|directory| disk::files_under(Path::new(directory)).ok());
    let is_drop_in = |file: &PathBuf| {
        file.extension()
            .is_some_and(|extension| extension == "conf")
    };
    files
        .into_iter()
        .flatten()
        .filter(is_drop_in)
        .filter_map(|file| yaml::to_json(&disk::read(file).ok()??).ok())
}

/// The reason that a kubelet gave for exiting, without klog's prefix and quoting.
pub fn fatal_line(log: &str) -> Option<String> {
    let has_level = |line: &str, level: char| {
        line.strip_prefix(level)
            .and_then(|rest| rest.get(..4))
            .is_some_and(|date| date.parse::<u16>().is_ok())
    };
    let announces_exit = |line: &&str| {
        has_level(line, 'F')
            || line.contains("command failed")
            || ["panic: ", "Error: "]
                .iter()
                .any(|start| line.starts_with(start))
    };
    let line = log
        .lines()
        .rfind(announces_exit)
        .or_else(|| log.lines().rfind(|line| has_level(line, 'E')))
        .or_else(|| log.lines().last())?;
    let message = line
        .split_once("] ")
        .filter(|_| has_level(line, 'E') || has_level(line, 'F'))
        .map_or(line, |split| split.1);
    let quoted = message
        .strip_prefix("\"command failed\" err=")
        .and_then(|quoted| serde_json::from_str(quoted).ok());
    // A configuration error is followed by a dump of the whole configuration.
    let reason: String = quoted.unwrap_or_else(|| message.to_owned());
    Some(
        reason
            .split(", path: &TypeMeta")
            .next()
            .unwrap_or_default()
            .chars()
            .take(600)
            .collect(),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_fatal_line_is_the_one_that_announces_the_exit() {
        let log = "I1225 1 a.go:1] starting\nE1225 1 run.go:72] \"command failed\" err=\"bad \\\"x\\\"\"\nE1225 1 b.go:1] late";
        assert_eq!(fatal_line(log).unwrap(), "bad \"x\"");
        assert_eq!(
            fatal_line("E1225 1 k.go:1] \"No manager\"\nI1225 1 a.go:1] bye").unwrap(),
            "\"No manager\""
        );
        assert_eq!(
            fatal_line("panic: boom\n\ngoroutine 1 [running]:").unwrap(),
            "panic: boom"
        );
        assert_eq!(fatal_line(""), None);
    }

    #[test]
    fn expands_variables_as_systemd_does() {
        let environment = [
            ("A".to_owned(), "--a='1 2' --b".to_owned()),
            ("N".to_owned(), "x y".to_owned()),
        ]
        .into();
        let flags = expand(
            &["$A", "$UNSET", "--n=${N}"].map(String::from),
            &environment,
        );
        assert_eq!(
            flags,
            [
                Flag::new("a", "1 2"),
                Flag::new("b", "true"),
                Flag::new("n", "x y")
            ]
        );
    }

    #[test]
    fn drop_ins_merge_over_the_file_in_order() {
        let directory = tempfile::tempdir().unwrap();
        for (name, text) in [
            ("2.conf", "maxPods: 2"),
            ("1.conf", "maxPods: 1\nfeatureGates: {B: true}"),
            ("3.txt", "maxPods: 3"),
        ] {
            std::fs::write(directory.path().join(name), text).unwrap();
        }
        let mut kubelet = crate::host::Host::sample("1.34.3").kubelet;
        kubelet.flags_after = vec![Flag::new("config-dir", directory.path().to_str().unwrap())];
        let effective = kubelet.effective(&Files {
            config: Some("featureGates: {A: true}".into()),
            ..Files::default()
        });
        assert_eq!(
            effective.config,
            serde_json::json!({"maxPods": 2, "featureGates": {"A": true, "B": true}})
        );
    }
}
