//! Hands over a text of any size in parts, so that only one part is in memory at a time.

use std::collections::HashMap;
use std::iter::Flatten;
use std::sync::mpsc::{IntoIter, sync_channel};

use granit_parser::{Event, ScalarStyle, Tag};
use nodereg_yaml_events::{Batch, parse};

use super::syntax::{self, NO_BREAK_SPACE, TOO_DEEP, TOO_MANY_ALIASES};
use super::{Node, keys};
use crate::error::{Error, ErrorContext, Result, Warnings};

const BATCHES_AHEAD: usize = 4;
const MAX_DEPTH: usize = 128;
/// Anchors and aliases may copy this many nodes and bytes in all.
const MAX_COPIED: usize = 4 << 20;

#[derive(Debug, PartialEq)]
pub enum Part {
    /// An entry of a document that is a list, or of the list under a document's key `items`.
    Item(Node),
    /// What is left of a document that is not empty. It comes after the document's items.
    Rest(Node),
}

pub fn for_each_part(
    text: &str,
    warnings: &mut Warnings,
    mut each: impl FnMut(Part) -> Result<()>,
) -> Result<()> {
    // Parsing takes most of the time, so it has a core to itself.
    std::thread::scope(|scope| {
        let (sender, batches) = sync_channel(BATCHES_AHEAD);
        std::thread::Builder::new()
            .spawn_scoped(scope, move || parse(text, &sender))
            .context("cannot start a thread")?;
        let mut reader = Reader {
            text,
            events: batches.into_iter().flatten(),
            anchors: HashMap::new(),
            copied: 0,
            line: 1,
        };
        loop {
            match reader.next()? {
                Event::StreamEnd => return Ok(()),
                Event::DocumentStart(..) => {
                    let mut rest = reader.document(|mut item| {
                        keys::resolve(&mut item, warnings)?;
                        each(Part::Item(item))
                    })?;
                    if rest != Node::Null {
                        keys::resolve(&mut rest, warnings)?;
                        each(Part::Rest(rest))?;
                    }
                }
                _ => {}
            }
        }
    })
}

/// The parser's ID for a node without an anchor. A node with one is kept whole for its aliases.
const NO_ANCHOR: usize = 0;

struct Reader<'a> {
    text: &'a str,
    events: Flatten<IntoIter<Batch<'a>>>,
    anchors: HashMap<usize, Node>,
    copied: usize,
    line: usize,
}

impl<'a> Reader<'a> {
    fn next(&mut self) -> Result<Event<'a>> {
        match self.events.next() {
            Some(Ok((event, line))) => {
                self.line = line;
                Ok(event)
            }
            Some(Err(error)) => Err(syntax::error(error, self.text)),
            None => Err(syntax::error("it ends too early", self.text)),
        }
    }

    fn refused(&self, problem: &str) -> Error {
        syntax::error(format!("{problem} at line {}", self.line), self.text)
    }

    fn document(&mut self, mut each: impl FnMut(Node) -> Result<()>) -> Result<Node> {
        self.anchors.clear();
        match self.next()? {
            Event::SequenceStart(_, NO_ANCHOR, None) => {
                self.items(1, each)?;
                Ok(Node::List(Vec::new()))
            }
            Event::MappingStart(_, NO_ANCHOR, None) => {
                let mut rest = Vec::new();
                while let Some(key) = self.key(1)? {
                    match self.next()? {
                        Event::SequenceStart(_, NO_ANCHOR, None) if key == "items" => {
                            self.items(2, &mut each)?
                        }
                        start => rest.push((key, self.node(start, 1)?)),
                    }
                }
                Ok(Node::Map(rest))
            }
            start => self.node(start, 0),
        }
    }

    fn items(&mut self, depth: usize, mut each: impl FnMut(Node) -> Result<()>) -> Result<()> {
        loop {
            match self.next()? {
                Event::SequenceEnd => return Ok(()),
                start => each(self.node(start, depth)?)?,
            }
        }
    }

    /// `None` at the end of the mapping.
    fn key(&mut self, depth: usize) -> Result<Option<String>> {
        let key = match self.next()? {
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

    fn node(&mut self, start: Event<'a>, depth: usize) -> Result<Node> {
        self.check_depth(depth)?;
        if start.tag().is_some_and(Tag::is_custom) {
            return Err(self.refused("a tag such as !vault is not resolved"));
        }
        let anchor = start.anchor_id();
        let node = match start {
            Event::Scalar(text, style, _, tag) => scalar(text.into_owned(), style, tag.as_deref()),
            Event::SequenceStart(..) => {
                let mut items = Vec::new();
                loop {
                    match self.next()? {
                        Event::SequenceEnd => break Node::List(items),
                        start => items.push(self.node(start, depth + 1)?),
                    }
                }
            }
            Event::MappingStart(..) => {
                let mut entries = Vec::new();
                while let Some(key) = self.key(depth + 1)? {
                    let start = self.next()?;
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
        if self.copied > MAX_COPIED {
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

#[cfg(test)]
mod tests {
    use super::*;

    fn parts(text: &str) -> Result<Vec<Part>> {
        let mut parts = Vec::new();
        for_each_part(text, &mut Warnings::default(), |part| {
            parts.push(part);
            Ok(())
        })?;
        Ok(parts)
    }

    fn whole(text: &str) -> Node {
        crate::yaml::documents(text, &mut Warnings::default())
            .unwrap()
            .remove(0)
    }

    #[test]
    fn a_document_without_items_reads_as_it_does_whole() {
        let text = "\u{feff}a: &a {x: 1.10, y: '1', null: ~}\nb: {<<: *a, x: !!str 2, z: }\nc: |\n  text\nd: {items: [1], '<<': 2} # note\n";
        assert_eq!(parts(text).unwrap(), [Part::Rest(whole(text))]);
    }

    #[test]
    fn items_come_before_the_rest_and_may_refer_to_each_other() {
        let item = || Part::Item(whole("a: 1"));
        assert_eq!(
            parts("items:\n  - &x {a: 1}\n  - *x\nkind: List\n---\n---\n[{a: 1}]").unwrap(),
            [
                item(),
                item(),
                Part::Rest(whole("kind: List")),
                item(),
                Part::Rest(Node::List(Vec::new()))
            ]
        );
    }

    #[test]
    fn an_item_is_handed_over_before_the_text_after_it_is_read() {
        for text in [
            format!("items:\n{}- '", "- a: 1\n".repeat(1000)),
            format!("{{items: [{}'", "{a: 1}, ".repeat(1000)),
        ] {
            let stop = |_| Err(Error::config("handed over"));
            let error = for_each_part(&text, &mut Warnings::default(), stop).unwrap_err();
            assert_eq!(error.message, "handed over");
        }
    }

    #[test]
    fn refuses_bombs_and_what_it_cannot_resolve() {
        let aliases = |levels: usize, width: usize| {
            let level =
                |n: usize| format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(width));
            format!("a0: &a0 x\n{}", String::from_iter((1..levels).map(level)))
        };
        for (text, problem) in [
            (aliases(12, 9), "too much data"),
            (aliases(200, 1), "too deeply"),
            (format!("{}x", "- ".repeat(200)), "too deeply"),
            ("[".repeat(500_000), "YAML"),
            ("&a [*a]".into(), "its own anchor"),
            ("a: 1\nb: !vault x".into(), "not resolved at line 2"),
            ("a: {{ name }}".into(), "a key is a mapping"),
            ("a:\n\u{a0} b: 1".into(), "no-break space"),
        ] {
            let error = parts(&text).unwrap_err();
            assert!(error.message.contains(problem), "{error}");
        }
    }
}
