//! Reads a YAML node as a field: forgiving where the meaning is plain, and always naming the place.

use std::cell::RefCell;
use std::fmt::Display;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use crate::error::{Error, Result, Warnings};
use crate::model::duration;
use crate::yaml::Node;

/// A document's sections, each as its path (with `[]` for a list item) and its fields.
pub type Schema = &'static [(&'static str, &'static [&'static str])];

/// How a file writes the values of its flags.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quoting {
    /// Quotes and backslashes are removed, as systemd removes them under kubeadm.
    AsKubeadm,
    /// `adopt` saves the values that the kubelet already receives.
    Literal,
}

/// What the fields of one document share.
pub struct Document<'a> {
    pub file: &'a str,
    pub schema: Schema,
    pub quoting: Quoting,
    /// Judges a key that its section does not have.
    pub stray: fn(&Field<'_>, &str) -> Result<()>,
    pub warnings: &'a RefCell<Warnings>,
}

#[derive(Clone)]
pub struct Field<'a> {
    document: &'a Document<'a>,
    path: String,
    pub node: &'a Node,
}

/// A mapping whose keys have been matched against the schema.
pub struct Section<'a> {
    parent: Field<'a>,
    fields: Vec<(&'static str, &'a Node)>,
}

impl<'a> Section<'a> {
    /// An absent field reads as null.
    pub fn get(&self, name: &str) -> Field<'a> {
        let found = self.fields.iter().rfind(|(known, _)| *known == name);
        let node = found.map_or(&Node::Null, |(_, node)| node);
        self.parent.child(name, node)
    }
}

impl<'a> Field<'a> {
    pub fn root(document: &'a Document<'a>, node: &'a Node) -> Self {
        Self {
            document,
            path: String::new(),
            node,
        }
    }

    fn child(&self, key: &str, node: &'a Node) -> Self {
        let dot = if self.path.is_empty() { "" } else { "." };
        Self {
            document: self.document,
            path: format!("{}{dot}{key}", self.path),
            node,
        }
    }

    pub fn quoting(&self) -> Quoting {
        self.document.quoting
    }

    pub fn locate(&self, mut error: Error) -> Error {
        if !self.path.is_empty() {
            error = error.at(&self.path);
        }
        error.at(self.document.file)
    }

    pub fn error(&self, problem: impl Display, fix: impl Display) -> Error {
        self.locate(Error::config(problem).fix(fix))
    }

    pub fn warn(&self, warning: impl Display) {
        let warning = self.locate(Error::config(warning));
        self.document.warnings.borrow_mut().add(warning);
    }

    /// The value is not shown: it may be a secret that lost its way.
    fn wrong_shape(&self, wanted: &str) -> Error {
        self.error(
            format!("expected {wanted}, found {}", self.node.shape()),
            "check the indentation and the space after each colon, and fill in any {{ placeholder }}",
        )
    }

    /// Templates leave empty values behind, and those mean nothing.
    pub fn is_empty(&self) -> bool {
        *self.node == Node::Null || self.node.text().is_some_and(|text| text.trim().is_empty())
    }

    pub fn entries(&self) -> Result<Vec<(&'a str, Self)>> {
        match self.node {
            Node::Map(entries) => Ok(entries
                .iter()
                .map(|(key, node)| (key.as_str(), self.child(key, node)))
                .collect()),
            _ if self.is_empty() => Ok(Vec::new()),
            _ => Err(self.wrong_shape("a mapping")),
        }
    }

    /// The items of a list. A lone item is taken as a list of one.
    pub fn items(&self) -> Vec<Self> {
        let nodes = match self.node {
            Node::List(nodes) => nodes.as_slice(),
            _ if self.is_empty() => &[],
            node => {
                self.warn("should be a list; read as a list of one");
                std::slice::from_ref(node)
            }
        };
        let item = |(index, node)| Self {
            document: self.document,
            path: format!("{}[{index}]", self.path),
            node,
        };
        let items = nodes.iter().enumerate().map(item);
        items.filter(|item| !item.is_empty()).collect()
    }

    pub fn section(&self) -> Result<Section<'a>> {
        let generic: String = self.path.chars().filter(|c| !c.is_ascii_digit()).collect();
        let mut sections = self.document.schema.iter();
        let section = sections.find(|(path, _)| *path == generic);
        let known = section.map_or(&[][..], |(_, fields)| fields);
        let mut fields: Vec<(&'static str, &'a Node)> = Vec::new();
        for (key, field) in self.entries()? {
            match known.iter().find(|name| name.eq_ignore_ascii_case(key)) {
                Some(name) if fields.iter().any(|(seen, _)| seen == name) => {
                    let problem = format!("{name} is given twice, in two spellings");
                    return Err(field.error(problem, "keep one"));
                }
                Some(name) => {
                    if *name != key {
                        field.warn(format!("read as {name}"));
                    }
                    fields.push((name, field.node));
                }
                None => (self.document.stray)(&field, key)?,
            }
        }
        Ok(Section {
            parent: self.clone(),
            fields,
        })
    }

    /// The exact text; null is the empty string.
    pub fn text(&self) -> Result<&'a str> {
        if *self.node == Node::Null {
            return Ok("");
        }
        self.printable(self.single_value()?)
    }

    fn single_value(&self) -> Result<&'a str> {
        let text = self.node.text();
        text.ok_or_else(|| self.wrong_shape("a single value"))
    }

    fn printable<'t>(&self, text: &'t str) -> Result<&'t str> {
        let Some(control) = text.chars().find(|c| c.is_control()) else {
            return Ok(text);
        };
        let problem = format!("holds the control character {control:?}");
        Err(self.error(problem, "remove it"))
    }

    /// Converts the trimmed text, unless there is none.
    pub fn with<T>(&self, convert: impl FnOnce(&str) -> Result<T>) -> Result<Option<T>> {
        if self.is_empty() {
            return Ok(None);
        }
        let text = self.printable(self.single_value()?.trim())?;
        convert(text).map(Some).map_err(|error| self.locate(error))
    }

    /// Parses a type that mends slips, and warns when it did.
    pub fn mended<T: FromStr<Err = Error> + Display>(&self) -> Result<Option<T>> {
        self.with(|text| {
            let value: T = text.parse()?;
            if value.to_string() != text {
                self.warn(format!("{text:?} is read as \"{value}\""));
            }
            Ok(value)
        })
    }

    /// Parses a standard type; `example` shows a good value.
    pub fn parsed<T: FromStr>(&self, example: &str) -> Result<Option<T>> {
        self.with(|text| text.parse().map_err(|_| invalid(text, example)))
    }

    pub fn one_of<T: Copy>(&self, choices: &[(&str, T)]) -> Result<Option<T>> {
        self.with(|text| {
            let Some((name, value)) = choices.iter().find(|it| it.0.eq_ignore_ascii_case(text))
            else {
                let names = crate::model::join(choices.iter().map(|(name, _)| name), " or ");
                return Err(invalid(text, &names));
            };
            if *name != text {
                self.warn(format!("{text:?} is read as {name}"));
            }
            Ok(*value)
        })
    }

    pub fn boolean(&self) -> Result<Option<bool>> {
        self.with(|text| {
            let value = Node::Plain(text.to_ascii_lowercase()).to_json().as_bool();
            value.ok_or_else(|| invalid(text, "true or false"))
        })
    }

    pub fn duration(&self) -> Result<Option<Duration>> {
        self.with(|text| {
            duration(text).ok_or_else(|| invalid(text, "a duration such as 90s, 5m or 1h30m"))
        })
    }

    /// A relative path starts at the working directory, as in kubeadm.
    pub fn path(&self) -> Result<Option<PathBuf>> {
        self.with(|text| std::path::absolute(text).map_err(Error::config))
    }
}

pub fn invalid(text: &str, example: &str) -> Error {
    Error::config(format!("{text:?} is not valid here")).fix(format!("use {example}"))
}

/// The full path of the field called `key`, wherever the schema has one.
pub fn home_of(schema: Schema, key: &str) -> Option<String> {
    schema.iter().find_map(|(section, fields)| {
        let name = fields.iter().find(|name| name.eq_ignore_ascii_case(key))?;
        let dot = if section.is_empty() { "" } else { "." };
        Some(format!("{section}{dot}{name}"))
    })
}

/// The candidate of which `key` looks like a misspelling.
pub fn closest<'c>(candidates: impl IntoIterator<Item = &'c str>, key: &str) -> Option<&'c str> {
    let distance =
        |name: &&str| strsim::damerau_levenshtein(&name.to_lowercase(), &key.to_lowercase());
    let comparable = candidates
        .into_iter()
        .filter(|name| name.len().abs_diff(key.len()) <= 2);
    comparable
        .min_by_key(distance)
        .filter(|name| distance(name) <= 2.min(key.len() / 3))
}

pub fn all_fields(schema: Schema) -> impl Iterator<Item = &'static str> {
    schema.iter().flat_map(|(_, fields)| fields.iter().copied())
}
