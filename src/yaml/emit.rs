//! Writes block-style YAML.

use serde_json::Value;

use crate::error::{ErrorContext, Result};

/// Writes a command's result.
pub fn for_display(value: &Value) -> Result<String> {
    serde_yaml::to_string(value).context("cannot encode the result")
}

/// Writes a file for Kubernetes, which would misread the `yes` and `1_000` that serde_yaml leaves unquoted.
pub fn to_string(value: &Value) -> String {
    lines(value).into_iter().map(|line| line + "\n").collect()
}

fn lines(value: &Value) -> Vec<String> {
    match value {
        Value::Object(map) if !map.is_empty() => map
            .iter()
            .flat_map(|(key, value)| entry(key, value))
            .collect(),
        Value::Array(items) if !items.is_empty() => items
            .iter()
            .flat_map(|item| lines(item).into_iter().enumerate())
            .map(|(index, line)| format!("{} {line}", if index == 0 { '-' } else { ' ' }))
            .collect(),
        Value::String(text) => vec![scalar(text)],
        other => vec![other.to_string()],
    }
}

fn entry(key: &str, value: &Value) -> Vec<String> {
    let key = scalar(key);
    let indent = match value {
        Value::Object(map) if !map.is_empty() => "  ",
        Value::Array(items) if !items.is_empty() => "",
        _ => return vec![format!("{key}: {}", lines(value).concat())],
    };
    std::iter::once(format!("{key}:"))
        .chain(lines(value).iter().map(|line| format!("{indent}{line}")))
        .collect()
}

fn scalar(text: &str) -> String {
    // Text that starts with a digit is left bare only if it cannot be a number, a date or a time.
    let numeric = text.starts_with(|c: char| c.is_ascii_digit())
        && !(text.ends_with(['s', 'm', 'h', 'i']) || text.matches('.').count() == 3);
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "/._-:=+".contains(c);
    let bare = text.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '/')
        && text.chars().all(is_plain)
        && !text.ends_with(':')
        && !text.eq_ignore_ascii_case("null")
        && !numeric
        && super::typed(text).is_string();
    if bare {
        return text.to_owned();
    }
    let escape = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        '\n' => "\\n".to_owned(),
        '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}' => {
            format!("\\u{:04x}", u32::from(c))
        }
        _ if c.is_control() => format!("\\u{:04x}", u32::from(c)),
        _ => c.to_string(),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}
