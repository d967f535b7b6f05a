//! The kubelet's env file. systemd unescapes it twice: once when it reads the file, and once when it
//! splits `$KUBELET_KUBEADM_ARGS` into words.

use std::collections::BTreeMap;
use std::iter::Peekable;
use std::str::Chars;

use super::flag::{self, Flag};

pub const VARIABLE: &str = "KUBELET_KUBEADM_ARGS";

/// Linux starts no program with a variable above 128 KiB: neither the kubelet nor the guard.
pub const MAX_BYTES: usize = 100 << 10;

/// What a backslash escapes inside double quotes, in an env file as in a shell.
const SPECIAL: [char; 4] = ['"', '\\', '$', '`'];

/// One line and nothing else, because `kubeadm upgrade` reads the file naively.
pub fn format(flags: &[Flag]) -> String {
    let words = flags.iter().map(|flag| quote_word(&flag.to_string()));
    format!(
        "{VARIABLE}=\"{}\"\n",
        escape(&super::join(words, " "), &SPECIAL)
    )
}

pub fn parse(text: &str) -> Vec<Flag> {
    flag::parse_words(&split_words(
        variables(text).get(VARIABLE).map_or("", String::as_str),
    ))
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
    let mut chars = text.chars().peekable();
    let mut variables = BTreeMap::new();
    loop {
        while chars.next_if(char::is_ascii_whitespace).is_some() {}
        let Some(first) = chars.peek() else {
            return variables;
        };
        let comment = "#;".contains(*first);
        let name: String =
            std::iter::from_fn(|| chars.next_if(|c| *c != '\n' && (comment || *c != '=')))
                .collect();
        if chars.next() == Some('=') {
            variables.insert(name.trim_end().to_owned(), value(&mut chars));
        }
    }
}

/// Quotes count only at the start of a value, or straight after other quotes.
fn value(chars: &mut Peekable<Chars<'_>>) -> String {
    let mut value = String::new();
    loop {
        while chars.next_if(|c| " \t".contains(*c)).is_some() {}
        let Some(quote) = chars.next_if(|c| "\"'".contains(*c)) else {
            break;
        };
        while let Some(c) = chars.next().filter(|c| *c != quote) {
            let escapes = quote == '"' && c == '\\';
            match chars.next_if(|next| escapes && (SPECIAL.contains(next) || *next == '\n')) {
                Some('\n') => {}
                escaped => value.push(escaped.unwrap_or(c)),
            }
        }
    }
    let mut bare = String::new();
    while let Some(c) = chars.next().filter(|c| !"\r\n".contains(*c)) {
        bare.extend(if c == '\\' {
            chars.next().filter(|next| *next != '\n')
        } else {
            Some(c)
        });
    }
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
        assert_eq!(
            read,
            wanted
                .map(|(name, value)| (name.to_owned(), value.to_owned()))
                .into()
        );
        assert_eq!(split_words(&read["A"]), ["--x=a b", "--y"]);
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
