//! Progress, warnings and errors, on stderr.

use std::collections::HashSet;
use std::fmt;
use std::io::Write;
use std::sync::{Mutex, PoisonError};
use std::time::Instant;

use tracing::field::{Field, Visit};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::util::SubscriberInitExt;

use crate::error::redact;

pub fn start(verbosity: u32, daemon: bool) {
    // Libraries stay out of the log: at any level they may show a request's headers.
    let level = match verbosity {
        0 => Level::INFO,
        _ => Level::DEBUG,
    };
    let filter = Targets::new().with_target("nodereg", level);
    let under_systemd = daemon && std::env::var_os("JOURNAL_STREAM").is_some();
    let journal = under_systemd
        .then(tracing_journald::layer)
        .and_then(Result::ok);
    let journal = journal.map(|layer| layer.with_field_prefix(Some("NODEREG".into())));
    let terminal = journal.is_none().then(|| Terminal {
        start: Instant::now(),
        warned: (!daemon).then(Mutex::default),
    });
    let outputs = tracing_subscriber::registry().with(journal).with(terminal);
    drop(outputs.with(filter).try_init());
}

/// Text from a user or a server can neither drive the terminal, hide in it, nor give away a token.
pub fn harmless(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in redact(text).chars() {
        if c == '\n' || is_visible(c) {
            shown.push(c);
        } else {
            shown.extend(c.escape_default());
        }
    }
    shown
}

fn is_visible(c: char) -> bool {
    match c {
        _ if c.is_ascii() => !c.is_ascii_control(),
        // Unicode counts these fillers and selectors as letters, marks or symbols, but they draw nothing.
        '\u{34f}'
        | '\u{115f}'
        | '\u{1160}'
        | '\u{17b4}'
        | '\u{17b5}'
        | '\u{180b}'..='\u{180f}'
        | '\u{2800}'
        | '\u{3164}'
        | '\u{fe00}'..='\u{fe0f}'
        | '\u{ffa0}'
        | '\u{e0100}'..='\u{e01ef}' => false,
        // The standard library knows the rest. It spares an accent only after a letter.
        _ => format!("a{c}").escape_debug().count() == 2,
    }
}

struct Terminal {
    start: Instant,
    /// A command may read its input twice, and should not warn twice. The daemon keeps track by itself.
    warned: Option<Mutex<HashSet<String>>>,
}

impl<S: Subscriber> Layer<S> for Terminal {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut message = Message::default();
        event.record(&mut message);
        let message = harmless(&message.0);
        let is_repeat = |warned: &Mutex<HashSet<String>>| {
            let mut warned = warned.lock().unwrap_or_else(PoisonError::into_inner);
            !warned.insert(message.clone())
        };
        let line = match *event.metadata().level() {
            Level::ERROR => format!("error: {message}\n"),
            Level::WARN if self.warned.as_ref().is_some_and(is_repeat) => return,
            Level::WARN if message.starts_with('[') => format!("{message}\n"),
            Level::WARN => format!("warning: {message}\n"),
            _ => format!("[{:5.2}s] {message}\n", self.start.elapsed().as_secs_f64()),
        };
        drop(std::io::stderr().write_all(line.as_bytes()));
    }
}

#[derive(Default)]
struct Message(String);

impl Visit for Message {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        if field.name() == "message" {
            self.0 = format!("{value:?}");
        }
    }
}
