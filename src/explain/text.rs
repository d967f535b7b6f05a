//! Keeps names and values from the input as text, in a terminal and in a shell.

use crate::model::join;

/// Escapes whatever could start a line, steer a terminal or turn the text around.
pub fn one_line(text: &str) -> String {
    let mut line = String::with_capacity(text.len());
    for c in text.chars() {
        if c == ' ' || c.is_ascii_graphic() || c.is_alphanumeric() {
            line.push(c);
        } else {
            line.extend(c.escape_default());
        }
    }
    line
}

/// A command that is safe to paste. `action` and `flags` are our own words, and `operands` are not.
pub fn kubectl(action: &str, operands: &[String], flags: &str) -> String {
    let words = join(operands.iter().map(|word| quoted(word)), " ");
    let flags = if flags.is_empty() {
        String::new()
    } else {
        format!(" {flags}")
    };
    // Quotes do not stop kubectl from taking an operand for a flag.
    if operands.iter().any(|word| word.starts_with('-')) {
        format!("kubectl {action}{flags} -- {words}")
    } else {
        format!("kubectl {action} {words}{flags}")
    }
}

/// Only single quotes are used, so that a later [`one_line`] adds nothing that a shell would read.
fn quoted(word: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_./:=".contains(c);
    if !word.is_empty() && !word.starts_with('=') && word.chars().all(is_plain) {
        word.to_owned()
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_keeps_letters_and_loses_its_controls() {
        let line = one_line("é \"a\"\n\u{1b}\u{202e}\u{2028}");
        assert_eq!(line, r#"é "a"\n\u{1b}\u{202e}\u{2028}"#);
    }

    #[test]
    fn operands_are_quoted_and_never_become_flags() {
        for (node, pair, rest) in [
            ("a", "x.io/b=c", "a x.io/b=c --overwrite"),
            ("$(id)", "b='c", r"'$(id)' 'b='\''c' --overwrite"),
            ("--all", "b=c", "--overwrite -- --all b=c"),
        ] {
            let command = kubectl("label node", &[node.into(), pair.into()], "--overwrite");
            assert_eq!(command, format!("kubectl label node {rest}"));
        }
    }
}
