//! What is said about a text that is not valid YAML.

use std::fmt::Display;

use crate::error::Error;

/// Comes with text that was copied from a web page, and looks like indentation without being any.
pub const NO_BREAK_SPACE: char = '\u{a0}';

pub const TOO_DEEP: &str = "the YAML is nested too deeply";
pub const TOO_MANY_ALIASES: &str = "the YAML's aliases expand to too much data";

pub fn error(problem: impl Display, source: &str) -> Error {
    let mut lines = source.lines().zip(1..);
    let fix =
        lines.find_map(|(line, number)| Some(format!("{} on line {number}", leftover(line)?)));
    Error::config(format!("not valid YAML: {problem}"))
        .fix(fix.unwrap_or_else(|| "check the indentation and the quotes on that line".to_owned()))
}

/// Says how to mend what an editor, a template or a web page left on a line.
fn leftover(line: &str) -> Option<&'static str> {
    match line {
        _ if line.starts_with("```") => Some("remove the Markdown fence"),
        _ if line.trim_start_matches(' ').starts_with('\t') => {
            Some("indent with spaces, not a tab,")
        }
        _ if line.contains(NO_BREAK_SPACE) => Some("replace the no-break space with a plain one"),
        _ if line.contains("{{") => Some("fill in the template's placeholder"),
        _ => None,
    }
}
