//! Turns YAML into events. nodereg is compiled for size, and generic code takes the settings of the
//! crate that calls it. So this loop has a crate of its own, which is compiled for speed.

use std::sync::mpsc::SyncSender;

use granit_parser::{Event, Parser, ScanError};

const BATCH_EVENTS: usize = 4096;

/// Events with their line numbers.
pub type Batch<'a> = Vec<Result<(Event<'a>, usize), ScanError>>;

/// Ends with the text, at its first error, or when nobody listens any more.
pub fn parse<'a>(text: &'a str, sender: &SyncSender<Batch<'a>>) {
    // The last option reads the end of a text as Kubernetes does.
    let options = granit_parser::options! {
        emit_comments: false,
        block_scalar_eof_without_line_feed: true,
    };
    let mut batch = Vec::with_capacity(BATCH_EVENTS);
    for next in Parser::new_from_str_with_options(text, options) {
        let has_failed = next.is_err();
        batch.push(next.map(|(event, span)| (event, span.start.line())));
        if has_failed {
            break;
        }
        if batch.len() == BATCH_EVENTS {
            let full = std::mem::replace(&mut batch, Vec::with_capacity(BATCH_EVENTS));
            if sender.send(full).is_err() {
                return;
            }
        }
    }
    drop(sender.send(batch));
}
