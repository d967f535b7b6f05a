//! Builds [`Node`]s from the parser's events, within limits on depth and on what aliases copy.

use std::collections::HashMap;

use granit_parser::{ErrorKind, Event, Parser, ScalarStyle, ScanError, Tag};

use super::syntax::{self, NO_BREAK_SPACE, TOO_DEEP, TOO_MANY_ALIASES};
use super::{Node, keys};
use crate::error::{Error, Result};

const MAX_DEPTH: usize = 128;

/// The parser's ID for a node without an anchor.
pub const NO_ANCHOR: usize = 0;

/// An event with its line number.
pub type Parsed<'a> = Result<(Event<'a>, usize), ScanError>;

pub fn events(text: &str) -> impl Iterator<Item = Parsed<'_>> {
    // The last option reads the end of a text as Kubernetes does.
    let options = granit_parser::options! {
        emit_comments: false,
        block_scalar_eof_without_line_feed: true,
    };
    Parser::new_from_str_with_options(text, options)
        .map(|next| next.map(|(event, span)| (event, span.start.line())))
}

pub struct Reader<'a, Events> {
    text: &'a str,
    events: Events,
    anchors: HashMap<usize, Node>,
    copied: usize,
    max_copied: usize,
    line: usize,
}

impl<'a, Events: Iterator<Item = Parsed<'a>>> Reader<'a, Events> {
    /// Anchors and aliases may copy `max_copied` nodes and bytes in all.
    pub fn new(text: &'a str, events: Events, max_copied: usize) -> Self {
        Self {
            text,
            events,
            anchors: HashMap::new(),
            copied: 0,
            max_copied,
            line: 1,
        }
    }

    pub fn event(&mut self) -> Result<Event<'a>> {
        match self.events.next() {
            Some(Ok((event, line))) => {
                self.line = line;
                Ok(event)
            }
            Some(Err(error)) if *error.kind() == ErrorKind::RecursionLimitExceeded => {
                Err(Error::config(TOO_DEEP))
            }
            Some(Err(error)) => {
                let line = error.marker().line();
                let column = error.marker().col() + 1;
                let problem = format!("line {line}, column {column}: {}", error.info());
                Err(syntax::error(problem, self.text))
            }
            None => Err(syntax::error("it ends too early", self.text)),
        }
    }

    fn refused(&self, problem: &str) -> Error {
        syntax::error(format!("line {}: {problem}", self.line), self.text)
    }

    /// The first event within the next document, or `None` at the end of the text.
    pub fn next_document(&mut self) -> Result<Option<Event<'a>>> {
        self.anchors.clear();
        loop {
            match self.event()? {
                Event::StreamEnd => return Ok(None),
                Event::DocumentStart(..) => return self.event().map(Some),
                _ => {}
            }
        }
    }

    /// `None` at the end of the list.
    pub fn item(&mut self, depth: usize) -> Result<Option<Node>> {
        match self.event()? {
            Event::SequenceEnd => Ok(None),
            start => self.node(start, depth).map(Some),
        }
    }

    /// `None` at the end of the mapping.
    pub fn key(&mut self, depth: usize) -> Result<Option<String>> {
        let key = match self.event()? {
            Event::MappingEnd => return Ok(None),
            // A key is text even where it reads `null`.
            Event::Scalar(text, ScalarStyle::Plain, NO_ANCHOR, None) => {
                Node::Plain(text.into_owned())
            }
            start => self.node(start, depth)?,
        };
        match key {
            Node::Quoted(key) if key == "<<" => Ok(Some(keys::QUOTED_MERGE.to_owned())),
            Node::Plain(key) | Node::Quoted(key) if !key.starts_with(NO_BREAK_SPACE) => {
                Ok(Some(key))
            }
            Node::Plain(_) | Node::Quoted(_) => {
                Err(self.refused("a key starts with a no-break space"))
            }
            other => Err(self.refused(&format!("a key is {}", other.shape()))),
        }
    }

    /// Reads the node that begins with `start`.
    pub fn node(&mut self, start: Event<'a>, depth: usize) -> Result<Node> {
        self.check_depth(depth)?;
        let is_unresolved = |tag: &Tag| tag.is_custom() && tag.suffix() != "binary";
        if start.tag().is_some_and(is_unresolved) {
            let problem = "a tag such as !vault must be resolved before nodereg reads the file";
            return Err(self.refused(problem));
        }
        let anchor = start.anchor_id();
        let node = match start {
            Event::Scalar(text, style, _, tag) => scalar(text.into_owned(), style, tag.as_deref()),
            Event::SequenceStart(..) => {
                let mut items = Vec::new();
                while let Some(item) = self.item(depth + 1)? {
                    items.push(item);
                }
                Node::List(items)
            }
            Event::MappingStart(..) => {
                let mut entries = Vec::new();
                while let Some(key) = self.key(depth + 1)? {
                    let start = self.event()?;
                    entries.push((key, self.node(start, depth + 1)?));
                }
                Node::Map(entries)
            }
            Event::Alias(id) => {
                let Some(copy) = self.anchors.get(&id).cloned() else {
                    return Err(self.refused("an alias is inside its own anchor"));
                };
                self.count_copy(&copy, depth)?;
                copy
            }
            _ => return Err(self.refused("a value is missing")),
        };
        if let Some(id) = anchor {
            self.count_copy(&node, depth)?;
            self.anchors.insert(id, node.clone());
        }
        Ok(node)
    }

    /// Aliases of aliases can make a small text both huge and deep.
    fn count_copy(&mut self, node: &Node, depth: usize) -> Result<()> {
        self.check_depth(depth)?;
        self.copied += 1 + node.text().map_or(0, str::len);
        if self.copied > self.max_copied {
            return Err(Error::config(TOO_MANY_ALIASES));
        }
        match node {
            Node::List(items) => items
                .iter()
                .try_for_each(|item| self.count_copy(item, depth + 1)),
            Node::Map(entries) => entries.iter().try_for_each(|(key, value)| {
                self.copied += key.len();
                self.count_copy(value, depth + 1)
            }),
            _ => Ok(()),
        }
    }

    fn check_depth(&self, depth: usize) -> Result<()> {
        if depth > MAX_DEPTH {
            return Err(Error::config(TOO_DEEP));
        }
        Ok(())
    }
}

fn scalar(text: String, style: ScalarStyle, tag: Option<&Tag>) -> Node {
    if style != ScalarStyle::Plain || tag.is_some_and(|tag| tag.is_yaml_core_schema_tag("str")) {
        Node::Quoted(text)
    } else if matches!(text.as_str(), "" | "~" | "null" | "Null" | "NULL") {
        Node::Null
    } else {
        Node::Plain(text)
    }
}
