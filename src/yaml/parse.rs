//! Parses YAML into [`Node`]s within a budget.
//!
//! serde_yaml gives a scalar's exact text only when asked for a string, and shapes only when asked for
//! anything. So each document is read twice: for its shape, then for the text of its numbers and booleans.

use std::borrow::Cow;
use std::cell::Cell;
use std::fmt;

use serde::de::{
    self, Deserialize, DeserializeSeed, Deserializer, EnumAccess, MapAccess, SeqAccess, Visitor,
};

use super::syntax::{self, NO_BREAK_SPACE, TOO_DEEP, TOO_MANY_ALIASES};
use super::{Node, keys};
use crate::error::{Error, Result, Warnings};

/// The parser takes quadratic time in the depth of brackets, before its own limit applies.
const MAX_BRACKET_DEPTH: usize = 128;
/// Aliases may grow a text to this many times its size, plus a constant for small files.
const MAX_EXPANSION: usize = 4;
const EXPANSION_ALLOWANCE: usize = 200_000;

/// Every document that is not empty.
pub fn documents(text: &str, warnings: &mut Warnings) -> Result<Vec<Node>> {
    let text = &*unindent_markers(text.trim_start_matches('\u{feff}'));
    if bracket_depth(text) > MAX_BRACKET_DEPTH {
        return Err(Error::config(TOO_DEEP));
    }
    let budget = Cell::new(text.len() * MAX_EXPANSION + EXPANSION_ALLOWANCE);
    let mut documents = Vec::new();
    for (first, second) in
        serde_yaml::Deserializer::from_str(text).zip(serde_yaml::Deserializer::from_str(text))
    {
        let shape = Shape {
            source: text,
            budget: &budget,
        };
        let mut node = shape
            .deserialize(first)
            .map_err(|error| describe(&error, text))?;
        if node != Node::Null {
            Texts(&mut node, shape)
                .deserialize(second)
                .map_err(|error| describe(&error, text))?;
            keys::resolve(&mut node, warnings)?;
            documents.push(node);
        }
    }
    Ok(documents)
}

/// A template may indent a whole file, and YAML takes `---` for a marker only in the first column.
fn unindent_markers(text: &str) -> Cow<'_, str> {
    let is_content = |line: &&str| !line.trim().is_empty() && !line.trim_start().starts_with('#');
    let first = text.lines().find(is_content).unwrap_or_default().trim_end();
    if first == "---" || first.trim_start_matches(' ') != "---" {
        return Cow::Borrowed(text);
    }
    let lines = text.split_inclusive('\n');
    lines
        .map(|line| {
            if line.trim_end() == first {
                line.trim_start()
            } else {
                line
            }
        })
        .collect()
}

/// An estimate: brackets in strings count too, unless they are inside a word, as in a colour code.
fn bracket_depth(text: &str) -> usize {
    let before = std::iter::once(b' ').chain(text.bytes());
    let depths = before
        .zip(text.bytes())
        .scan(0_usize, |depth, (before, byte)| {
            match byte {
                b'[' | b'{' if before.is_ascii_whitespace() || b"[{,:?".contains(&before) => {
                    *depth += 1
                }
                b']' | b'}' => *depth = depth.saturating_sub(1),
                _ => {}
            }
            Some(*depth)
        });
    depths.max().unwrap_or(0)
}

fn describe(error: &serde_yaml::Error, source: &str) -> Error {
    let text = error.to_string();
    if text.contains("recursion limit") {
        return Error::config(TOO_DEEP);
    } else if text.contains("repetition limit") || text.contains(TOO_MANY_ALIASES) {
        return Error::config(TOO_MANY_ALIASES);
    }
    syntax::error(text, source)
}

/// The first pass. A number or boolean comes out as an empty `Plain`.
#[derive(Clone, Copy)]
struct Shape<'a> {
    source: &'a str,
    budget: &'a Cell<usize>,
}

impl Shape<'_> {
    fn spend<E: de::Error>(self, amount: usize) -> Result<(), E> {
        self.budget.set(
            self.budget
                .get()
                .checked_sub(amount)
                .ok_or_else(|| E::custom(TOO_MANY_ALIASES))?,
        );
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for Shape<'_> {
    type Value = Node;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Node, D::Error> {
        self.spend(1)?;
        deserializer.deserialize_any(self)
    }
}

macro_rules! visit_as_plain {
    ($($method:ident: $type:ty),*) => {
        $(fn $method<E>(self, _: $type) -> Result<Node, E> {
            Ok(Node::Plain(String::new()))
        })*
    };
}

impl<'de> Visitor<'de> for Shape<'_> {
    type Value = Node;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any YAML value")
    }

    visit_as_plain!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_i128: i128, visit_u128: u128, visit_f64: f64);

    fn visit_unit<E>(self) -> Result<Node, E> {
        Ok(Node::Null)
    }

    fn visit_none<E>(self) -> Result<Node, E> {
        Ok(Node::Null)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Node, E> {
        self.spend(text.len())
            .map(|()| Node::Quoted(text.to_owned()))
    }

    /// Borrowed text points into the source, where what stands before it shows how it was written.
    fn visit_borrowed_str<E: de::Error>(self, text: &'de str) -> Result<Node, E> {
        let offset = text
            .as_ptr()
            .addr()
            .wrapping_sub(self.source.as_ptr().addr());
        match self.source.get(..offset) {
            Some(before)
                if !before.ends_with(['"', '\'']) && !before.trim_end().ends_with("!!str") =>
            {
                self.spend(text.len())
                    .map(|()| Node::Plain(text.to_owned()))
            }
            _ => self.visit_str(text),
        }
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut seq: A) -> Result<Node, A::Error> {
        std::iter::from_fn(|| seq.next_element_seed(self).transpose())
            .collect::<Result<_, _>>()
            .map(Node::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Node, A::Error> {
        let mut entries = Vec::new();
        while let Some(key) = map.next_key_seed(Key(self))? {
            if key.starts_with(NO_BREAK_SPACE) {
                return Err(de::Error::custom("a key starts with a no-break space"));
            }
            entries.push((key, map.next_value_seed(self)?));
        }
        Ok(Node::Map(entries))
    }

    fn visit_enum<A: EnumAccess<'de>>(self, _: A) -> Result<Node, A::Error> {
        Err(de::Error::custom(
            "a tag such as !vault must be resolved before nodereg reads the file",
        ))
    }
}

/// Reads a mapping's key as text, and tells a merge key from a quoted `"<<"`.
struct Key<'a>(Shape<'a>);

impl<'de> DeserializeSeed<'de> for Key<'_> {
    type Value = String;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<String, D::Error> {
        deserializer.deserialize_str(self)
    }
}

impl<'de> Visitor<'de> for Key<'_> {
    type Value = String;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<String, E> {
        self.0.spend(text.len()).map(|()| text.to_owned())
    }

    fn visit_borrowed_str<E: de::Error>(self, text: &'de str) -> Result<String, E> {
        Ok(match self.0.visit_borrowed_str(text)? {
            Node::Quoted(_) if text == "<<" => keys::QUOTED_MERGE.to_owned(),
            _ => text.to_owned(),
        })
    }
}

/// The second pass: fills in the text of each `Plain`.
struct Texts<'a>(&'a mut Node, Shape<'a>);

impl<'de> DeserializeSeed<'de> for Texts<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        match self.0 {
            Node::Plain(text) if text.is_empty() => {
                *text = String::deserialize(deserializer)?;
                self.1.spend(text.len())
            }
            Node::List(_) | Node::Map(_) => deserializer.deserialize_any(self),
            _ => de::IgnoredAny::deserialize(deserializer).map(drop),
        }
    }
}

impl<'de> Visitor<'de> for Texts<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.shape())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut seq: A) -> Result<(), A::Error> {
        let Node::List(items) = self.0 else {
            return Ok(());
        };
        items
            .iter_mut()
            .try_for_each(|item| seq.next_element_seed(Texts(item, self.1)).map(drop))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let Node::Map(entries) = self.0 else {
            return Ok(());
        };
        entries.iter_mut().try_for_each(|(_, value)| {
            map.next_key::<de::IgnoredAny>()?;
            map.next_value_seed(Texts(value, self.1))
        })
    }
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
        let texts = [
            "1.10",
            "0x1F",
            "1e3",
            "True",
            "007",
            "123456789012345678901234567890123456789012",
        ];
        let wanted = Node::List(texts.map(|text| Node::Plain(text.into())).to_vec());
        assert_eq!(read(&format!("[{}]", texts.join(", "))).unwrap(), [wanted]);
    }

    #[test]
    fn own_keys_beat_merged_ones_and_earlier_sources_beat_later() {
        let text = "a: &a {x: 1, y: 1}\nb: &b {y: 2, z: 2}\nc: {x: 3, <<: [*a, *b]}";
        assert_eq!(
            read(text).unwrap()[0].to_json()["c"],
            json!({"x": 3, "y": 1, "z": 2})
        );
    }

    #[test]
    fn a_quoted_merge_key_is_a_key() {
        let read = read("a: {\"<<\": 1}\nb: {'<<': {x: 1}, <<: {z: 2}}").unwrap();
        assert_eq!(
            read[0].to_json(),
            json!({"a": {"<<": 1}, "b": {"<<": {"x": 1}, "z": 2}})
        );
    }

    #[test]
    fn a_file_may_be_indented_with_its_markers() {
        let read = read("\n  ---\n  a: |\n    ---\n  ---\n  b: 1\n").unwrap();
        let documents: Vec<_> = read.iter().map(Node::to_json).collect();
        assert_eq!(documents, [json!({"a": "---\n"}), json!({"b": 1})]);
    }

    #[test]
    fn skips_empty_documents_and_a_byte_order_mark() {
        assert_eq!(
            read("\u{feff}---\r\n# nothing\r\n---\r\na: 1\r\n---\r\n")
                .unwrap()
                .len(),
            1
        );
        assert_eq!(read("").unwrap(), []);
    }

    #[test]
    fn a_repeated_key_warns_and_the_later_wins() {
        let mut warnings = Warnings::default();
        assert_eq!(
            documents("a: 1\na: 2", &mut warnings).unwrap()[0].to_json(),
            json!({"a": 2})
        );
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
            assert!(
                read(text).unwrap_err().fix.unwrap().ends_with(fix),
                "{text}"
            );
        }
    }

    #[test]
    fn refuses_bombs() {
        assert_eq!(read(&"[".repeat(500_000)).unwrap_err().message, TOO_DEEP);
        assert_eq!(
            read(&format!("{}x", "- ".repeat(1000)))
                .unwrap_err()
                .message,
            TOO_DEEP
        );
        assert_eq!(read("&a [*a]").unwrap_err().message, TOO_DEEP);
        let laughs: String = (1..12)
            .map(|n| format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9)))
            .collect();
        assert_eq!(
            read(&format!("a0: &a0 x\n{laughs}")).unwrap_err().message,
            TOO_MANY_ALIASES
        );
        for start in ["x", "0."] {
            let wide = format!(
                "a: &a {start}{}\nb: [{}]",
                "1".repeat(100_000),
                "*a,".repeat(100)
            );
            assert_eq!(read(&wide).unwrap_err().message, TOO_MANY_ALIASES);
        }
    }

    #[test]
    fn colour_codes_are_not_nesting() {
        assert!(read(&format!("script: |\n{}", "  echo '\\e[0m'\n".repeat(200))).is_ok());
    }
}
