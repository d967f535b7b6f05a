//! The unit's environment, as systemd builds it: a file beats any `Environment=` line.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::disk::{self, Root};
use crate::host::systemd::Service;
use crate::model::envfile;
use crate::model::flag::{self, Flag};

/// Stands for what only running a script would tell. No argument can hold it.
pub const UNKNOWN: char = '\0';

#[derive(Clone, Default)]
pub struct Variables {
    pub values: BTreeMap<String, String>,
    files: BTreeMap<String, PathBuf>,
}

impl Variables {
    pub fn of(root: &Root, service: &Service) -> Self {
        let mut variables = Self::default();
        for (name, value) in &service.environment {
            variables.set(name, value, None);
        }
        for pattern in &service.environment_files {
            let matches = glob::glob(&root.of(pattern).to_string_lossy());
            for path in matches.into_iter().flatten().flatten() {
                let below = path.strip_prefix(&root.0).unwrap_or(&path);
                variables.read(root, &Path::new("/").join(below));
            }
        }
        variables
    }

    pub fn read(&mut self, root: &Root, file: &Path) {
        let text = disk::read(root.of(file)).ok().flatten().unwrap_or_default();
        for (name, value) in envfile::variables(&text) {
            self.set(&name, &value, Some(file));
        }
    }

    /// The env file's flags are left out, because each caller has its own.
    pub fn set(&mut self, name: &str, value: &str, file: Option<&Path>) {
        if name == envfile::VARIABLE {
            return;
        }
        self.values.insert(name.to_owned(), value.to_owned());
        match file {
            Some(file) => self.files.insert(name.to_owned(), file.to_owned()),
            None => self.files.remove(name),
        };
    }

    /// A flag whose value is not known is left out.
    pub fn flags(&self, words: &[String]) -> Vec<Flag> {
        let mut expanded = Vec::new();
        for word in words {
            match word.strip_prefix('$').filter(|name| !name.starts_with('{')) {
                Some(name) => expanded.extend(self.words_of(name)),
                None => expanded.push(self.expand(word)),
            }
        }
        let mut flags = flag::parse_words(&expanded);
        flags.retain(|flag| !flag.to_string().contains(UNKNOWN));
        flags
    }

    /// Replaces each `${NAME}` that is set.
    pub fn expand(&self, word: &str) -> String {
        let mut word = word.to_owned();
        for (name, value) in &self.values {
            word = word.replace(&format!("${{{name}}}"), value);
        }
        word
    }

    fn words_of(&self, name: &str) -> Vec<String> {
        envfile::split_words(self.values.get(name).map_or("", String::as_str))
    }

    /// The file of each flag that comes from one, among those that the variables in `words` hold.
    pub fn flag_files(&self, words: &[String]) -> Vec<(Flag, PathBuf)> {
        let names = words.iter().filter_map(|word| word.strip_prefix('$'));
        let mut found = Vec::new();
        for (name, file) in names.filter_map(|name| self.files.get_key_value(name)) {
            let flags = flag::parse_words(&self.words_of(name));
            found.extend(flags.into_iter().map(|flag| (flag, file.clone())));
        }
        found
    }
}
