//! The kubelet's env file. systemd unescapes it twice: once when it reads the file, and once when it
//! splits `$KUBELET_KUBEADM_ARGS` into words.

use std::collections::BTreeMap;
use std::iter::Peekable;
use std::ops::Range;
use std::str::CharIndices;

use super::flag::{self, Flag};

pub const VARIABLE: &str = "KUBELET_KUBEADM_ARGS";

/// Linux starts no program with a variable above 128 KiB: neither the kubelet nor the guard.
pub const MAX_BYTES: usize = 100 << 10;

/// What a backslash escapes inside double quotes, in an env file as in a shell.
const SPECIAL: [char; 4] = ['"', '\\', '$', '`'];

/// The flags take one line, because `kubeadm upgrade` reads the file naively.
pub fn format(flags: &[Flag]) -> String {
    let words = flags.iter().map(|flag| quote_word(&flag.to_string()));
    let value = escape(&super::join(words, " "), &SPECIAL);
    format!("{VARIABLE}=\"{value}\"\n")
}

pub fn parse(text: &str) -> Vec<Flag> {
    let value = variables(text).remove(VARIABLE).unwrap_or_default();
    flag::parse_words(&split_words(&value))
}

/// The flags of `own` among the other lines of `present`. Those are someone else's, such as a
/// `KUBELET_EXTRA_ARGS` that an admin has appended.
pub fn among_lines_of(present: &str, own: &str) -> String {
    let line = places_of_flags(own).pop().map_or("", |place| &own[place]);
    let mut text = present.to_owned();
    let mut places = places_of_flags(present);
    // Of several assignments the last one counts, so the flags go there.
    let last = places.pop().unwrap_or_default();
    let needs_break = !line.is_empty() && !line.ends_with('\n') && last.end < text.len();
    let line_end = if needs_break { "\n" } else { "" };
    text.replace_range(last, &format!("{line}{line_end}"));
    for place in places.into_iter().rev() {
        text.replace_range(place, "");
    }
    text
}

fn places_of_flags(text: &str) -> Vec<Range<usize>> {
    let own = assignments(text).filter(|assignment| assignment.name == VARIABLE);
    own.map(|assignment| assignment.place).collect()
}

/// What a value of `kubeletExtraArgs` becomes under kubeadm, where systemd removes its quotes and
/// backslashes. `None` where it would be split, or would swallow the flags that follow.
pub fn unquote(value: &str) -> Option<String> {
    match split_words(&format!("={value} next")).as_slice() {
        [word, next] if next == "next" => word.strip_prefix('=').map(str::to_owned),
        _ => None,
    }
}

/// The reverse of `unquote`.
pub fn quote_word(word: &str) -> String {
    if word.contains(|c: char| c.is_ascii_whitespace() || "\"'\\".contains(c)) {
        format!("\"{}\"", escape(word, &['"', '\\']))
    } else {
        word.to_owned()
    }
}

fn escape(text: &str, special: &[char]) -> String {
    text.chars()
        .flat_map(|c| special.contains(&c).then_some('\\').into_iter().chain([c]))
        .collect()
}

/// systemd's first pass: the variables of an `EnvironmentFile=`.
pub fn variables(text: &str) -> BTreeMap<String, String> {
    assignments(text).map(|it| (it.name, it.value)).collect()
}

struct Assignment {
    name: String,
    value: String,
    /// Its bytes in the file, up to the start of the next line.
    place: Range<usize>,
}

struct Reader<'a>(Peekable<CharIndices<'a>>);

impl Reader<'_> {
    fn next_if(&mut self, accepts: impl FnOnce(char) -> bool) -> Option<char> {
        self.0.next_if(|(_, c)| accepts(*c)).map(|(_, c)| c)
    }

    fn next(&mut self) -> Option<char> {
        self.next_if(|_| true)
    }
}

fn assignments(text: &str) -> impl Iterator<Item = Assignment> {
    let mut reader = Reader(text.char_indices().peekable());
    std::iter::from_fn(move || {
        loop {
            while reader.next_if(|c| c.is_ascii_whitespace()).is_some() {}
            let &(start, first) = reader.0.peek()?;
            let comment = "#;".contains(first);
            let is_in_name = |c| c != '\n' && (comment || c != '=');
            let name: String = std::iter::from_fn(|| reader.next_if(is_in_name)).collect();
            if reader.next() == Some('=') {
                let value = value(&mut reader);
                let end = reader.0.peek().map_or(text.len(), |(index, _)| *index);
                return Some(Assignment {
                    name: name.trim_end().to_owned(),
                    value,
                    place: start..end,
                });
            }
        }
    })
}

/// Quotes count only at the start of a value, or straight after other quotes.
fn value(reader: &mut Reader<'_>) -> String {
    let mut value = String::new();
    loop {
        while reader.next_if(|c| " \t".contains(c)).is_some() {}
        let Some(quote) = reader.next_if(|c| "\"'".contains(c)) else {
            break;
        };
        while let Some(c) = reader.next().filter(|c| *c != quote) {
            let escapes = quote == '"' && c == '\\';
            match reader.next_if(|next| escapes && (SPECIAL.contains(&next) || next == '\n')) {
                Some('\n') => {}
                escaped => value.push(escaped.unwrap_or(c)),
            }
        }
    }
    let mut bare = String::new();
    while let Some(c) = reader.next_if(|c| !"\r\n".contains(c)) {
        match c {
            '\\' => bare.extend(reader.next().filter(|next| *next != '\n')),
            _ => bare.push(c),
        }
    }
    reader.next_if(|c| c == '\r');
    reader.next_if(|c| c == '\n');
    value + bare.trim_end()
}

/// systemd's second pass: a bare `$VARIABLE` in `ExecStart=`.
pub fn split_words(text: &str) -> Vec<String> {
    let mut words = Vec::new();
    let mut word: Option<String> = None;
    let mut quote = None;
    let mut chars = text.chars();
    while let Some(c) = chars.next() {
        match c {
            '\\' => word.get_or_insert_default().extend(chars.next()),
            _ if quote == Some(c) => quote = None,
            '"' | '\'' if quote.is_none() => {
                quote = Some(c);
                word.get_or_insert_default();
            }
            _ if quote.is_none() && c.is_ascii_whitespace() => words.extend(word.take()),
            _ => word.get_or_insert_default().push(c),
        }
    }
    words.extend(word);
    words
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn writes_the_form_that_systemd_is_known_to_deliver() {
        let flags = [
            Flag::new("v", "1"),
            Flag::new("provider-id", r#"a b"c\d$HOME"#),
        ];
        assert_eq!(
            format(&flags).trim_end(),
            r#"KUBELET_KUBEADM_ARGS="--v=1 \"--provider-id=a b\\\"c\\\\d\$HOME\"""#
        );
        assert_eq!(format(&[]), "KUBELET_KUBEADM_ARGS=\"\"\n");
    }

    #[test]
    fn reads_files_as_people_write_them() {
        let read = variables(
            "# A=0\r\n; B=0\nnoise\n A = --x=\"a b\" \\\n --y \r\nB='$x \\'\nC=\nD=\"1\\\n2\\t\"",
        );
        let wanted = [
            ("A", "--x=\"a b\"  --y"),
            ("B", "$x \\"),
            ("C", ""),
            ("D", "12\\t"),
        ];
        let wanted = wanted.map(|(name, value)| (name.to_owned(), value.to_owned()));
        assert_eq!(read, wanted.into());
        assert_eq!(split_words(&read["A"]), ["--x=a b", "--y"]);
    }

    #[test]
    fn new_flags_leave_every_other_line_where_it_is() {
        let own = format(&[Flag::new("v", "2")]);
        let with_own = |present: &str| {
            among_lines_of(&present.replace('@', VARIABLE), &own).replace(&own, "<own>")
        };
        assert_eq!(with_own(""), "<own>");
        assert_eq!(with_own("A=1"), "<own>A=1");
        assert_eq!(with_own("# é\n@=\"a \\\n b\"\r\nA=1\n"), "# é\n<own>A=1\n");
        assert_eq!(with_own("@=a\nA=1\n@=b"), "A=1\n<own>");
        let quoted = format!("A='\n{VARIABLE}=a'\n#{VARIABLE}=b\n");
        assert_eq!(with_own(&quoted), format!("<own>{quoted}"));
        assert_eq!(among_lines_of(&format!("{own}A=1\n"), ""), "A=1\n");
    }

    #[test]
    fn a_value_loses_its_quotes_unless_that_would_break_it() {
        for (value, delivered) in [
            ("\"a b\"", Some("a b")),
            ("a\\ b", Some("a b")),
            ("a\\\\b", Some("a\\b")),
            (r#"{"k":"v"}"#, Some("{k:v}")),
            ("$X%n", Some("$X%n")),
            ("a ", Some("a")),
            ("a b", None),
            ("it's", None),
            ("a\\", None),
        ] {
            assert_eq!(unquote(value).as_deref(), delivered, "{value}");
        }
    }

    proptest! {
        #![proptest_config(crate::model::seeded())]

        #[test]
        fn any_value_survives_both_passes(values in prop::collection::vec("[ a\"'\\\\$`#%=;é-]{0,8}|\\PC{0,8}", 0..4)) {
            let flags: Vec<Flag> = values.iter().map(|value| Flag::new("a", value)).collect();
            let text = format(&flags);
            prop_assert_eq!(text.lines().count(), 1);
            prop_assert_eq!(parse(&text), flags);
            for value in values {
                prop_assert_eq!(unquote(&quote_word(&value)), Some(value));
            }
        }
    }
}
