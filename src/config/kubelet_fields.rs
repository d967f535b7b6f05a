//! Reads `AgentConfiguration.kubelet`. The kubelet ignores a misspelt field and exits on a mistyped one,
//! so the known fields are checked here. Others pass through untouched.

use serde_json::{Map, Value};

use super::field::{self, Field, invalid};
use crate::error::Result;
use crate::model::fields::{self, Type, lookup};
use crate::yaml::Node;

pub fn is_known(key: &str) -> bool {
    lookup(key).is_some()
}

pub fn closest(name: &str) -> Option<&'static str> {
    field::closest(fields::known().map(|(known, _)| known), name)
}

pub fn warning_for_unknown(name: &str) -> String {
    let warning =
        format!("{name} is not a kubelet field that nodereg knows, so it is passed on unchecked");
    match closest(name) {
        Some(known) => format!("{warning}; did you mean {known}?"),
        None => warning,
    }
}

pub(super) fn read(field: &Field<'_>) -> Result<Map<String, Value>> {
    let mut settings = Map::new();
    for (key, value) in field.entries()? {
        match (key, lookup(key)) {
            // A pasted KubeletConfiguration brings these along.
            ("apiVersion" | "kind", _) => {}
            ("containerRuntimeEndpoint", _) => {
                return Err(value.error(
                    "cannot be set here",
                    "move it to nodeRegistration.criSocket",
                ));
            }
            (_, Some((name, kind))) => {
                if name != key {
                    value.warn(format!("read as {name}"));
                }
                settings.insert(name.to_owned(), typed(&value, kind)?);
            }
            (_, None) => {
                value.warn(warning_for_unknown(key));
                settings.insert(key.to_owned(), value.node.to_json());
            }
        }
    }
    Ok(settings)
}

fn typed(field: &Field<'_>, kind: Type) -> Result<Value> {
    let map_of = |kind: Type| -> Result<Value> {
        field
            .entries()?
            .iter()
            .map(|(key, value)| Ok((*key, typed(value, kind)?)))
            .collect()
    };
    let number = |text: &str| {
        Some(Node::Plain(text.to_owned()).to_json())
            .filter(Value::is_i64)
            .ok_or_else(|| invalid(text, "a whole number"))
    };
    Ok(match kind {
        _ if *field.node == Node::Null => Value::Null,
        Type::Text => field.text()?.into(),
        Type::Duration => field
            .duration()?
            .and(field.node.text())
            .map(str::trim)
            .into(),
        Type::Boolean => field.boolean()?.into(),
        Type::Number => field.with(number)?.into(),
        Type::TextList => field
            .items()
            .iter()
            .map(Field::text)
            .collect::<Result<Value>>()?,
        Type::TextMap => map_of(Type::Text)?,
        Type::BooleanMap => map_of(Type::Boolean)?,
        Type::Unchecked => field.node.to_json(),
    })
}
