//! Reads each document of a text whole.

use std::borrow::Cow;

use granit_parser::ErrorKind;

use super::reader::{self, Reader};
use super::{Node, keys};
use crate::error::{Result, Warnings};

/// Aliases may grow a text to this many times its size, plus a constant for small files.
const MAX_EXPANSION: usize = 4;
const EXPANSION_ALLOWANCE: usize = 200_000;
/// Each comment without a space before it costs one more reading of the text.
const MAX_TIGHT_COMMENTS: usize = 100;

/// Every document that is not empty.
pub fn documents(text: &str, warnings: &mut Warnings) -> Result<Vec<Node>> {
    // Files that were put together keep a byte-order mark at the start of each.
    let text = text.replace("\n\u{feff}", "\n");
    let text = &*separate_comments(unindent_markers(text.trim_start_matches('\u{feff}')));
    let max_copied = text.len() * MAX_EXPANSION + EXPANSION_ALLOWANCE;
    let mut reader = Reader::new(text, reader::events(text), max_copied);
    let mut documents = Vec::new();
    while let Some(start) = reader.next_document()? {
        let mut node = reader.node(start, 0)?;
        if node != Node::Null {
            keys::resolve(&mut node, warnings)?;
            documents.push(node);
        }
    }
    Ok(documents)
}

/// Kubernetes takes `"a"#b` for a value and a comment, where the parser insists on a space.
fn separate_comments(mut text: Cow<'_, str>) -> Cow<'_, str> {
    let suspects = ["\"#", "'#", "]#", "}#", "[#", "{#", ",#"].map(|it| text.matches(it).count());
    for _ in 0..MAX_TIGHT_COMMENTS.min(suspects.iter().sum()) {
        let error = reader::events(&text).find_map(Result::err);
        let error = error.filter(|error| *error.kind() == ErrorKind::CommentNotSeparated);
        match error.and_then(|error| error.marker().byte_offset()) {
            Some(at) if text.is_char_boundary(at) => text.to_mut().insert(at, ' '),
            _ => break,
        }
    }
    text
}

/// A template may indent a whole file, and YAML takes `---` for a marker only in the first column.
fn unindent_markers(text: &str) -> Cow<'_, str> {
    let is_content = |line: &&str| !line.trim().is_empty() && !line.trim_start().starts_with('#');
    let first = text.lines().find(is_content).unwrap_or_default().trim_end();
    if first == "---" || first.trim_start_matches(' ') != "---" {
        return Cow::Borrowed(text);
    }
    let is_marker = |line: &str| line.trim_end() == first;
    text.split_inclusive('\n')
        .map(|line| {
            if is_marker(line) {
                line.trim_start()
            } else {
                line
            }
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn read(text: &str) -> Result<Vec<Node>> {
        documents(text, &mut Warnings::default())
    }

    #[test]
    fn unquoted_scalars_keep_their_text() {
        let huge = "123456789012345678901234567890123456789012";
        let texts = ["1.10", "0x1F", "1e3", "True", "007", huge];
        let wanted = Node::List(texts.map(|text| Node::Plain(text.into())).to_vec());
        assert_eq!(read(&format!("[{}]", texts.join(", "))).unwrap(), [wanted]);
    }

    #[test]
    fn a_comment_needs_no_space_after_a_quote_or_a_bracket() {
        let read = read("é: \"b\"#c\nd: [1]#e\nf: '\"#'#g\nh: !!binary YQ==").unwrap();
        let wanted = json!({"é": "b", "d": [1], "f": "\"#", "h": "YQ=="});
        assert_eq!(read[0].to_json(), wanted);
    }

    #[test]
    fn own_keys_beat_merged_ones_and_earlier_sources_beat_later() {
        let text = "a: &a {x: 1, y: 1}\nb: &b {y: 2, z: 2}\nc: {x: 3, <<: [*a, *b]}";
        let read = read(text).unwrap();
        assert_eq!(read[0].to_json()["c"], json!({"x": 3, "y": 1, "z": 2}));
    }

    #[test]
    fn a_quoted_merge_key_is_a_key() {
        let read = read("a: {\"<<\": 1}\nb: {'<<': {x: 1}, <<: {z: 2}}").unwrap();
        let wanted = json!({"a": {"<<": 1}, "b": {"<<": {"x": 1}, "z": 2}});
        assert_eq!(read[0].to_json(), wanted);
    }

    #[test]
    fn a_file_may_be_indented_with_its_markers() {
        let read = read("\n  ---\n  a: |\n    ---\n  ---\n  b: 1\n").unwrap();
        let documents: Vec<_> = read.iter().map(Node::to_json).collect();
        assert_eq!(documents, [json!({"a": "---\n"}), json!({"b": 1})]);
    }

    #[test]
    fn skips_empty_documents_and_a_byte_order_mark() {
        let text = "\u{feff}---\r\n# nothing\r\n---\r\n\u{feff}a: 1\r\n---\r\n";
        assert_eq!(read(text).unwrap().len(), 1);
        assert_eq!(read("").unwrap(), []);
    }

    #[test]
    fn a_repeated_key_warns_and_the_later_wins() {
        let mut warnings = Warnings::default();
        let read = documents("a: 1\na: 2", &mut warnings).unwrap();
        assert_eq!(read[0].to_json(), json!({"a": 2}));
        assert_eq!(warnings.iter().count(), 1);
    }

    #[test]
    fn names_what_an_editor_or_a_web_page_left_behind() {
        for (text, fix) in [
            ("```yaml\na: 1\n```", "fence on line 1"),
            ("a:\n\tb: 1", "tab, on line 2"),
            ("a:\n\u{a0} b: 1", "plain one on line 2"),
            ("a: {{ name }}", "placeholder on line 1"),
        ] {
            let error = read(text).unwrap_err();
            assert!(error.fix.unwrap().ends_with(fix), "{text}");
        }
    }

    #[test]
    fn bombs_and_damage_are_refused_whole_and_in_parts() {
        let aliases = |levels: usize, width: usize| {
            let level =
                |n: usize| format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(width));
            format!("a0: &a0 x\n{}", String::from_iter((1..levels).map(level)))
        };
        let wide = format!("a: &a {}\nb: [{}]", "1".repeat(100_000), "*a,".repeat(100));
        for (text, problem) in [
            (aliases(12, 9), "too much data"),
            (wide, "too much data"),
            (aliases(200, 1), "too deeply"),
            (format!("{}x", "- ".repeat(200)), "too deeply"),
            ("[".repeat(500_000), "too deeply"),
            ("&a [*a]".into(), "its own anchor"),
            ("a: 1\nb: !vault x".into(), "line 2: a tag such as !vault"),
            ("a: {{ name }}".into(), "a key is a mapping"),
            ("a:\n\u{a0} b: 1".into(), "no-break space"),
            ("a: 1\n\0\0b: 2".into(), "not valid YAML"),
            ("\0".repeat(9), "not valid YAML"),
        ] {
            let in_parts = crate::yaml::for_each_part(&text, &mut Warnings::default(), |_| Ok(()));
            for error in [read(&text).unwrap_err(), in_parts.unwrap_err()] {
                assert!(error.message.contains(problem), "{error}");
            }
        }
    }

    #[test]
    fn colour_codes_are_not_nesting() {
        assert!(read(&format!("script: |\n{}", "  echo '\\e[0m'\n".repeat(200))).is_ok());
    }
}
