//! `nodereg settings`, for people.

use super::output::table;
use crate::commands::settings::{Entry, Setting};
use crate::model::shortened;

/// A longer value is cut, unless it was asked for by name.
const MAX_VALUE_CHARS: usize = 48;

/// With a `name`, the sources that have lost are shown too.
pub fn describe(settings: &[Setting], name: Option<&str>) -> String {
    if let (Some(name), []) = (name, settings) {
        return format!("{name} is not set, so the kubelet's default applies.\n");
    }
    let row = |entry: &Entry, note: &str| {
        let mut value = entry.value.replace('\n', "\\n");
        if name.is_none() && value.chars().count() > MAX_VALUE_CHARS {
            value = shortened(&value, MAX_VALUE_CHARS - 3) + "...";
        }
        let line = entry.line.map_or(String::new(), |line| format!(":{line}"));
        let source = format!("{}{line}{note}", entry.source);
        vec![entry.name.replace('\n', "\\n"), value, source]
    };
    let mut rows = vec![["NAME", "VALUE", "SOURCE"].map(str::to_owned).to_vec()];
    for setting in settings {
        let note = if setting.pending {
            " (after the next restart)"
        } else {
            ""
        };
        rows.push(row(&setting.winner, note));
        let losers = setting.overrides.iter().filter(|_| name.is_some());
        rows.extend(losers.map(|loser| row(loser, " (overridden)")));
    }
    table(&rows)
}
