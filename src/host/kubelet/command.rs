//! Follows `ExecStart=` through wrappers and scripts, to the kubelet that it starts.

use std::io::Read;
use std::path::{Path, PathBuf};

use super::script;
use super::variables::{UNKNOWN, Variables};
use crate::disk::{self, Root};
use crate::host::command::is_executable;
use crate::host::systemd::is_named_kubelet;
use crate::model::envfile;

/// Where systemd looks for a program, and the `PATH` that it gives a service.
const SYSTEMD_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// Each of these runs the rest of its command line as it is.
const LAUNCHERS: [&str; 8] = [
    "chrt", "env", "ionice", "nice", "nohup", "numactl", "prlimit", "taskset",
];
const SHELLS: [&str; 3] = ["bash", "dash", "sh"];
/// This many scripts may call each other.
const MAX_DEPTH: usize = 4;
const MAX_SCRIPT_BYTES: u64 = 1 << 20;

pub struct Command {
    pub binary: PathBuf,
    /// The kubelet's arguments, with variables as systemd writes them.
    pub arguments: Vec<String>,
    /// Where the arguments start in the words that were followed, if any more at their end would reach the kubelet.
    pub open_from: Option<usize>,
}

impl Command {
    fn new(binary: PathBuf, arguments: &[String]) -> Self {
        Self {
            binary,
            arguments: arguments.to_vec(),
            open_from: Some(1),
        }
    }
}

/// `None` if no kubelet can be found behind `words`. `variables` gain what a script sets.
pub fn follow(root: &Root, words: &[String], variables: &mut Variables) -> Option<Command> {
    Search { root, variables }.in_words(words, MAX_DEPTH)
}

/// Whether this is a full path to a kubelet that exists.
pub fn is_a_kubelet(root: &Root, path: &Path) -> bool {
    path.is_absolute()
        && is_named_kubelet(path)
        && is_executable(&root.of(path))
        && script_at(root, path).is_none()
}

struct Search<'a> {
    root: &'a Root,
    variables: &'a mut Variables,
}

impl Search<'_> {
    fn in_words(&mut self, words: &[String], depth: usize) -> Option<Command> {
        let (first, rest) = words.split_first()?;
        let program = self.program(first);
        let name = program.file_name()?.to_str()?;
        let shifted = |by: usize, mut command: Command| {
            command.open_from = command.open_from.map(|position| position + by);
            command
        };
        if SHELLS.contains(&name) {
            let position = rest.iter().position(|word| !word.starts_with('-'))?;
            let (options, operands) = rest.split_at(position);
            let is_inline = |option: &String| !option.starts_with("--") && option.contains('c');
            if options.iter().any(is_inline) {
                // systemctl shows the script without its quotes, so it could not be written again.
                let script = operands.join(" ").replace("$$", "$");
                return self.in_script(&script, &[], depth).map(closed);
            }
            let (file, arguments) = operands.split_first()?;
            let script = disk::read(self.root.of(self.variables.expand(file))).ok()??;
            let command = self.in_script(&script, arguments, depth)?;
            return Some(shifted(position + 2, command));
        }
        if let Some(script) = script_at(self.root, &program) {
            let followed = self.in_script(&script, rest, depth);
            let followed = followed.map(|command| shifted(1, command));
            // A script that stands in for the kubelet can be asked in its place.
            let stands_in = name == "kubelet" && script.contains("$@");
            return followed.or(stands_in.then(|| Command::new(program, rest)));
        }
        if LAUNCHERS.contains(&name) {
            return (1..words.len()).find_map(|position| {
                self.assign(&words[position]);
                let is_a_program = is_executable(&self.root.of(self.program(&words[position])));
                let command = is_a_program.then(|| self.in_words(&words[position..], depth))??;
                Some(shifted(position, command))
            });
        }
        // A unit may name a kubelet that is yet to be installed.
        let is_missing = depth == MAX_DEPTH && !self.root.of(&program).exists();
        (is_a_kubelet(self.root, &program) || (is_missing && name == "kubelet"))
            .then(|| Command::new(program, rest))
    }

    /// Of several kubelets the last counts: an earlier one is only asked something, such as its version.
    fn in_script(&mut self, script: &str, arguments: &[String], depth: usize) -> Option<Command> {
        let depth = depth.checked_sub(1)?;
        let mut found = None;
        for words in script::commands(script) {
            let assignments = words.iter().take_while(|word| self.assign(word)).count();
            match &words[assignments..] {
                [source, file, ..] if source == "." || source == "source" => {
                    let file = self.variables.expand(file);
                    self.variables.read(self.root, Path::new(&file));
                }
                [program, rest @ ..] => {
                    let mut words = vec![program.clone()];
                    for word in rest {
                        words.extend(self.for_systemd(word, arguments));
                    }
                    let passes_all_on = rest.iter().any(|word| word == "${@}");
                    let before = self.variables.clone();
                    match self.in_words(&words, depth) {
                        Some(mut command) => {
                            command.open_from = command.open_from.and(passes_all_on.then_some(0));
                            found = Some(command);
                        }
                        // What another program sets does not reach the kubelet.
                        None => *self.variables = before,
                    }
                }
                [] => {}
            }
        }
        found
    }

    /// Takes in a `NAME=VALUE`, and says whether the word was one.
    fn assign(&mut self, word: &str) -> bool {
        let is_a_name = |name: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        let Some((name, value)) = word.split_once('=').filter(|(name, _)| is_a_name(name)) else {
            return false;
        };
        let unset = if name == "PATH" { SYSTEMD_PATH } else { "" };
        let expanded = self.variables.expand(value);
        let value = expanded.replace(&format!("${{{name}}}"), unset);
        let known = |word: &str| self.for_systemd(word, &[]).concat();
        let value = crate::model::join(value.split(' ').map(known), " ");
        self.variables.set(name, &value, None);
        true
    }

    /// A script's word as `ExecStart=` would have it.
    fn for_systemd(&self, word: &str, arguments: &[String]) -> Vec<String> {
        let name = word.strip_prefix("${").and_then(|it| it.strip_suffix('}'));
        let is_set = |name: &str| self.variables.values.contains_key(name);
        match name.filter(|name| !name.contains('}')) {
            Some("@") => arguments.to_vec(),
            // It may be one flag's value, which must not take the next flag's place.
            Some(name) if name != envfile::VARIABLE && !is_set(name) => vec![UNKNOWN.to_string()],
            Some(name) => vec![format!("${name}")],
            None if self.variables.expand(word).contains("${") => {
                vec![word.replace("${", &UNKNOWN.to_string())]
            }
            None => vec![word.to_owned()],
        }
    }

    /// A bare name is looked up on the unit's `PATH`, and never on nodereg's own.
    fn program(&self, word: &str) -> PathBuf {
        let values = &self.variables.values;
        let word = match word.strip_prefix('$').and_then(|name| values.get(name)) {
            Some(value) => value.clone(),
            None => self.variables.expand(word),
        };
        let path = values.get("PATH").map_or(SYSTEMD_PATH, String::as_str);
        let mut candidates = path.split(':').map(|folder| Path::new(folder).join(&word));
        candidates
            .find(|candidate| is_executable(&self.root.of(candidate)))
            .unwrap_or(word.into())
    }
}

fn closed(command: Command) -> Command {
    Command {
        open_from: None,
        ..command
    }
}

fn script_at(root: &Root, program: &Path) -> Option<String> {
    let mut file = disk::open_regular(&root.of(program)).ok()?;
    let mut start = [0; 2];
    file.read_exact(&mut start).ok()?;
    if start != *b"#!" {
        return None;
    }
    let mut rest = Vec::new();
    file.take(MAX_SCRIPT_BYTES).read_to_end(&mut rest).ok()?;
    Some(format!("#!{}", String::from_utf8_lossy(&rest)))
}
