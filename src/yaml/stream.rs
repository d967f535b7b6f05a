//! Hands over a text of any size in parts, so that only one part is in memory at a time.

use std::sync::mpsc::{SyncSender, sync_channel};

use granit_parser::Event;

use super::reader::{self, NO_ANCHOR, Parsed, Reader};
use super::{Node, keys};
use crate::error::{ErrorContext, Result, Warnings};

const BATCH_EVENTS: usize = 4096;
const BATCHES_AHEAD: usize = 4;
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
            .spawn_scoped(scope, move || send_events(text, &sender))
            .context("cannot start a thread")?;
        let mut reader = Reader::new(text, batches.into_iter().flatten(), MAX_COPIED);
        while let Some(start) = reader.next_document()? {
            let mut rest = without_items(&mut reader, start, |mut item| {
                keys::resolve(&mut item, warnings)?;
                each(Part::Item(item))
            })?;
            if rest != Node::Null {
                keys::resolve(&mut rest, warnings)?;
                each(Part::Rest(rest))?;
            }
        }
        Ok(())
    })
}

/// Ends with the text, or when nobody listens any more.
fn send_events<'a>(text: &'a str, sender: &SyncSender<Vec<Parsed<'a>>>) {
    let mut events = reader::events(text);
    loop {
        let batch = Vec::from_iter(events.by_ref().take(BATCH_EVENTS));
        if batch.is_empty() || sender.send(batch).is_err() {
            return;
        }
    }
}

/// Reads the document that begins with `start`, and gives its items to `each`. A list with an
/// anchor is kept whole for its aliases.
fn without_items<'a>(
    reader: &mut Reader<'a, impl Iterator<Item = Parsed<'a>>>,
    start: Event<'a>,
    mut each: impl FnMut(Node) -> Result<()>,
) -> Result<Node> {
    match start {
        Event::SequenceStart(_, NO_ANCHOR, None) => {
            while let Some(item) = reader.item(1)? {
                each(item)?;
            }
            Ok(Node::List(Vec::new()))
        }
        Event::MappingStart(_, NO_ANCHOR, None) => {
            let mut rest = Vec::new();
            while let Some(key) = reader.key(1)? {
                match reader.event()? {
                    Event::SequenceStart(_, NO_ANCHOR, None) if key == "items" => {
                        while let Some(item) = reader.item(2)? {
                            each(item)?;
                        }
                    }
                    start => rest.push((key, reader.node(start, 1)?)),
                }
            }
            Ok(Node::Map(rest))
        }
        start => reader.node(start, 0),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::Error;

    fn parts(text: &str) -> Result<Vec<Part>> {
        let mut parts = Vec::new();
        for_each_part(text, &mut Warnings::default(), |part| {
            parts.push(part);
            Ok(())
        })?;
        Ok(parts)
    }

    fn whole(text: &str) -> Node {
        let documents = crate::yaml::documents(text, &mut Warnings::default());
        documents.unwrap().remove(0)
    }

    #[test]
    fn a_document_without_items_reads_as_it_does_whole() {
        let text = "\u{feff}a: &a {x: 1.10, y: '1', null: ~}\nb: {<<: *a, x: !!str 2, z: }\nc: |\n  text\nd: {items: [1], '<<': 2} # note\n";
        assert_eq!(parts(text).unwrap(), [Part::Rest(whole(text))]);
    }

    #[test]
    fn items_come_before_the_rest_and_may_refer_to_each_other() {
        let item = || Part::Item(whole("a: 1"));
        let text = "items:\n  - &x {a: 1}\n  - *x\nkind: List\n---\n---\n[{a: 1}]";
        let of_mapping = Part::Rest(whole("kind: List"));
        let of_list = Part::Rest(Node::List(Vec::new()));
        let wanted = [item(), item(), of_mapping, item(), of_list];
        assert_eq!(parts(text).unwrap(), wanted);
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
}
