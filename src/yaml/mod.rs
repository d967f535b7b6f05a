//! YAML in and out, with scalars typed as Kubernetes types them. No other module uses a YAML library.

mod emit;
mod keys;
mod lines;
mod parse;
mod reader;
mod stream;
mod syntax;

use serde_json::{Map, Value};

use crate::error::{Error, Result, Warnings};
pub use emit::{for_display, to_string};
pub use lines::line_of;
pub use parse::documents;
pub use stream::{Part, for_each_part};

/// A document as it was typed, with aliases and merge keys resolved.
#[derive(Clone, Debug, PartialEq)]
pub enum Node {
    Null,
    /// Unquoted, so its type is the reader's choice. `1.10` and `007` keep their exact text.
    Plain(String),
    Quoted(String),
    List(Vec<Node>),
    Map(Vec<(String, Node)>),
}

impl Node {
    pub fn text(&self) -> Option<&str> {
        match self {
            Self::Plain(text) | Self::Quoted(text) => Some(text),
            _ => None,
        }
    }

    pub fn shape(&self) -> &'static str {
        match self {
            Self::Null => "nothing",
            Self::Plain(_) | Self::Quoted(_) => "a single value",
            Self::List(_) => "a list",
            Self::Map(_) => "a mapping",
        }
    }

    /// Types the scalars as Kubernetes does, by YAML 1.1: `off` is false and `0644` is octal.
    pub fn to_json(&self) -> Value {
        match self {
            Self::Null => Value::Null,
            Self::Plain(text) => typed(text),
            Self::Quoted(text) => Value::String(text.clone()),
            Self::List(items) => items.iter().map(Self::to_json).collect(),
            Self::Map(entries) => {
                let field = |(key, node): &(String, Self)| (key.clone(), node.to_json());
                Value::Object(entries.iter().map(field).collect())
            }
        }
    }
}

fn typed(text: &str) -> Value {
    match text {
        "y" | "Y" | "yes" | "Yes" | "YES" | "true" | "True" | "TRUE" | "on" | "On" | "ON" => {
            return true.into();
        }
        "n" | "N" | "no" | "No" | "NO" | "false" | "False" | "FALSE" | "off" | "Off" | "OFF" => {
            return false.into();
        }
        _ if !text.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c)) => {
            return text.into();
        }
        _ => {}
    }
    let digits = text.replace('_', "");
    let (radix, number) = [("0x", 16), ("0b", 2), ("0o", 8), ("0", 8)]
        .into_iter()
        .find_map(|(prefix, radix)| {
            let rest = digits.strip_prefix(prefix)?;
            let has_digit = rest.starts_with(|c: char| c.is_ascii_hexdigit());
            has_digit.then_some((radix, rest))
        })
        .unwrap_or((10, &digits));
    let integer = i64::from_str_radix(number, radix).ok().map(Value::from);
    let float = || serde_json::Number::from_f64(digits.parse().ok()?).map(Value::Number);
    integer.or_else(float).unwrap_or_else(|| text.into())
}

/// Reads a file that holds one mapping, such as a kubeconfig. An empty file is an empty mapping.
pub fn to_json(text: &str) -> Result<Value> {
    match documents(text, &mut Warnings::default())?.first() {
        None => Ok(Value::Object(Map::new())),
        Some(node @ Node::Map(_)) => Ok(node.to_json()),
        Some(node) => Err(Error::config(format!(
            "expected a mapping, found {}",
            node.shape()
        ))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use serde_json::json;

    #[test]
    fn scalars_are_typed_as_kubernetes_types_them() {
        let read = to_json(
            "{a: off, b: 'off', c: 0644, d: 1_000, e: 0.9, f: 10s, g: ~, h: 0, i: 10.96.0.10}",
        );
        let wanted = json!({"a": false, "b": "off", "c": 420, "d": 1000, "e": 0.9, "f": "10s", "g": null, "h": 0, "i": "10.96.0.10"});
        assert_eq!(read.unwrap(), wanted);
    }

    fn any_json() -> impl Strategy<Value = Value> {
        let text = "yes|no|on|~|null|<<|0644|1_000|1e3|[ -~]{0,6}|\\PC{0,3}|[\n\t\u{85}\u{2028}\u{7f}a]{1,3}";
        let leaf = prop_oneof![
            any::<bool>().prop_map(Value::from),
            any::<i32>().prop_map(Value::from),
            text.prop_map(Value::from)
        ];
        leaf.prop_recursive(3, 16, 4, |inner| {
            prop_oneof![
                prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
                prop::collection::btree_map("y|<<|[ -;]{0,4}", inner, 0..4)
                    .prop_map(|map| map.into_iter().collect()),
            ]
        })
    }

    proptest! {
        #![proptest_config(crate::model::seeded())]

        #[test]
        fn what_is_written_reads_back(value in any_json()) {
            let document = json!({"root": value});
            prop_assert_eq!(to_json(&to_string(&document)).unwrap(), document);
        }
    }
}
