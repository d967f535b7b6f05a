//! Secrets in the text of a file of settings: the headers for static pods, and a password in a URL.
//!
//! Anyone may have written the text, and it need not parse. So this goes by lines, and in doubt hides more.

use crate::error::{HIDDEN, redact};

pub const HEADER_FIELD: &str = "staticPodURLHeader";
pub const HEADER_FLAG: &str = "manifest-url-header";

pub fn is_in(text: &str) -> bool {
    hidden(text) != text
}

pub fn hidden(text: &str) -> String {
    hidden_lines(text).concat()
}

/// One line for each of the text's, with its end.
pub fn hidden_lines(text: &str) -> Vec<String> {
    let lines: Vec<&str> = text.split_inclusive('\n').collect();
    let mut shown = Vec::new();
    while let Some(line) = lines.get(shown.len()) {
        let before = &lines[..shown.len()];
        let after = &lines[shown.len() + 1..];
        let Some(end) = end_of_key(line) else {
            let is_continued = before.last().is_some_and(|last| ends_in_the_flag(last));
            shown.push(without_flag_values(line, is_continued));
            continue;
        };
        // In an item of kubeletExtraArgs, the value may come before the name.
        if line.trim_start().starts_with("name:") {
            let item = before.iter().rposition(|it| indent(it) < indent(line));
            for index in item.unwrap_or_default()..before.len() {
                shown[index] = without_value(before[index], Some(index) == item);
            }
        }
        let (key, rest) = line.split_at(end);
        shown.push(if key.contains("value") {
            without_value(line, false)
        } else if rest.trim_matches(is_punctuation).is_empty() {
            (*line).to_owned()
        } else {
            format!("{key}: {HIDDEN}{}", line_end(line))
        });
        let value = lines_of_value(line, after);
        let depth = value.first().map(|first| indent(first));
        let has_keys = !rest.contains(['|', '>', '[']);
        let hide = |line: &&str| without_value(line, has_keys && Some(indent(line)) == depth);
        shown.extend(value.iter().map(hide));
    }
    shown.iter().map(|line| redact(line)).collect()
}

/// Where the line has the field's name, or the flag's name as YAML has it.
fn end_of_key(line: &str) -> Option<usize> {
    let lower = line.to_ascii_lowercase();
    let end_of = |name: &str| Some(lower.find(&name.to_ascii_lowercase())? + name.len());
    let is_yaml = |end: &usize| {
        let before = &lower[..end - HEADER_FLAG.len()];
        !before.ends_with('-') || before.contains("name:") || lower[*end..].starts_with(':')
    };
    end_of(HEADER_FIELD).or(end_of(HEADER_FLAG).filter(is_yaml))
}

/// The lines after `key` that are indented under it, or inside a bracket that it opens.
fn lines_of_value<'a>(key: &str, after: &'a [&'a str]) -> &'a [&'a str] {
    let opened = |line: &str| {
        line.matches(['{', '[']).count() as isize - line.matches(['}', ']']).count() as isize
    };
    let mut open = opened(key);
    let may_be_list = key.trim_end().ends_with(':');
    let is_flow = open > 0;
    let belongs = |line: &&&str| {
        let text = line.trim();
        let is_inside = is_flow && open > 0;
        open += opened(line);
        is_inside
            || text.is_empty()
            || text.starts_with('#')
            || indent(line) > indent(key)
            || (may_be_list && text.starts_with("- "))
            || (indent(line) == indent(key) && text.starts_with("value:"))
    };
    &after[..after.iter().take_while(belongs).count()]
}

fn without_value(line: &str, keeps_key: bool) -> String {
    let mut value = line.trim_start_matches([' ', '\t', '-']);
    if let Some((key, rest)) = value.split_once(':')
        && keeps_key
        && key.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
    {
        value = rest.trim_start_matches(' ');
    }
    if value.trim_matches(is_punctuation).is_empty() {
        return line.to_owned();
    }
    let kept = &line[..line.len() - value.len()];
    format!("{kept}{HIDDEN}{}", line_end(line))
}

/// However it is quoted, a value of the flag ends before the next flag.
fn without_flag_values(line: &str, is_continued: bool) -> String {
    let flag = format!("--{HEADER_FLAG}");
    let mut is_in_value = is_continued;
    let mut words = Vec::from_iter(is_continued.then(|| HIDDEN.to_owned()));
    for word in line.trim_end_matches('\n').split(' ') {
        if let Some((before, _)) = word.split_once(&flag) {
            words.push(format!("{before}{flag}={HIDDEN}"));
            is_in_value = true;
        } else if !is_in_value || word.trim_start_matches(is_punctuation).starts_with("--") {
            words.push(word.to_owned());
            is_in_value = false;
        }
    }
    words.join(" ") + line_end(line)
}

fn ends_in_the_flag(line: &str) -> bool {
    let last_flag = line.rsplit("--").next().unwrap_or_default();
    last_flag.starts_with(HEADER_FLAG)
        && end_of_key(line).is_none()
        && !line.trim_end().ends_with(['"', '\''])
}

fn is_punctuation(c: char) -> bool {
    c.is_whitespace() || "\\\"':,{}[]".contains(c)
}

fn indent(line: &str) -> usize {
    line.len() - line.trim_start().len()
}

fn line_end(line: &str) -> &'static str {
    if line.ends_with('\n') { "\n" } else { "" }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_secret_is_hidden_in_any_spelling_and_what_follows_stays() {
        for text in [
            "staticPodURLHeader:\n  Authorization:\n  - Bearer s3cr3t\n\n# s3cr3t\n  B: [s3cr3t]\nkept: 1",
            "kubelet:\n  staticpodurlheader: {A: [\n s3cr3t]}\n  kept: 1",
            "staticPodURLHeader:\n  A:\n  - |\n    s3cr3t: s3cr3t\nkept: 1",
            "staticPodURLHeader:\n- s3cr3t\nkept: 1",
            "{\n \"staticPodURLHeader\": {\n  \"A\": [\"s3cr3t\"]\n },\n \"kept\": 1\n}",
            "staticPodURL: https://me:s3cr3t@kept/pods",
            "- name: manifest-url-header\n  value: '\"A:Bearer s3cr3t\"'\n- name: kept",
            "- value: A:s3cr3t\n  name: manifest-url-header\n- name: kept",
            "- {value: 'A:s3cr3t', name: manifest-url-header}\n- name: kept",
            "- {name: --manifest-url-header, value: 'A:s3cr3t'}\n- name: kept",
            "  manifest-url-header: A:s3cr3t\n  kept: 1",
            r#"ARGS="--a=b \"--manifest-url-header=A:Bearer s3cr3t\" \"--kept=a b\"""#,
            "ARGS=--manifest-url-header A:s3cr3t --manifest-url-header=B:s3cr3t --kept",
            "ARGS=\"--manifest-url-header \\\n  A:s3cr3t --kept\"",
        ] {
            let shown = hidden(text);
            assert!(!shown.contains("s3cr3t"), "{shown}");
            assert!(shown.contains("kept"), "{shown}");
        }
    }

    #[test]
    fn a_text_without_a_secret_stays_as_it_is() {
        assert!(!is_in(
            "staticPodURL: https://a:8443/b@c\r\n\nstaticPodURLHeader: {}\n  \nA=\"--b  --c\" "
        ));
    }

    proptest! {
        #![proptest_config(crate::model::seeded())]

        #[test]
        fn any_text_keeps_its_number_of_lines(
            text in "(staticPodURLHeader|--manifest-url-header|name:|a://|[-:@ \n\r{}é]){0,30}"
        ) {
            prop_assert_eq!(hidden_lines(&text).len(), text.split_inclusive('\n').count());
        }
    }
}
