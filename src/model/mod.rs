//! The vocabulary: validated values, and tables of what differs by Kubernetes version.

pub mod class;
pub mod effective;
pub mod endpoint;
pub mod envfile;
pub mod fields;
pub mod flag;
pub mod gates;
pub mod kubeadm;
pub mod label;
pub mod limits;
pub mod name;
pub mod paths;
pub mod pool;
pub mod profile;
pub mod quantity;
pub mod reservation;
pub mod secret;
pub mod selector;
pub mod spec;
pub mod taint;
pub mod version;

use std::time::Duration;

/// Serialises a type as its text form, so that stored values are validated again when read.
macro_rules! serde_as_text {
    ($type:ty) => {
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?
                    .parse()
                    .map_err(serde::de::Error::custom)
            }
        }
    };
}
pub(crate) use serde_as_text;

/// Joins the text forms of `items`.
pub fn join<T: ToString>(items: impl IntoIterator<Item = T>, separator: &str) -> String {
    items
        .into_iter()
        .map(|item| item.to_string())
        .collect::<Vec<_>>()
        .join(separator)
}

/// The first few of `items`, and how many more there are.
pub fn some_of<T: ToString>(items: &[T]) -> String {
    const SHOWN: usize = 5;
    let shown = join(items.iter().take(SHOWN).map(T::to_string), ", ");
    match items.len().saturating_sub(SHOWN) {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

/// Such as "1 pod" and "2 pods".
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub fn shortened(text: &str, max_chars: usize) -> String {
    text.chars().take(max_chars).collect()
}

/// For text that a node has written. Only ASCII has a known width, and cannot steer a terminal or turn the text around.
pub fn printable(text: &str, max_chars: usize) -> String {
    let plain = |c: char| {
        if c.is_ascii_graphic() || c == ' ' {
            c
        } else {
            '?'
        }
    };
    let text: String = shortened(text, max_chars)
        .replace('…', "...")
        .chars()
        .map(plain)
        .collect();
    crate::error::redact(&text)
}

/// The non-empty items of a comma-separated list.
pub fn split_list(text: &str) -> impl Iterator<Item = &str> {
    text.split(',')
        .map(str::trim)
        .filter(|item| !item.is_empty())
}

/// A duration in Go's spelling. The bound lets any time be moved by it.
pub fn duration(text: &str) -> Option<Duration> {
    const LONGEST: Duration = Duration::from_hours(24 * 365 * 100);
    let parsed = text.parse::<kube::core::Duration>().ok()?;
    Some(parsed.into()).filter(|duration| !parsed.is_negative() && *duration <= LONGEST)
}

pub fn sha256(bytes: &[u8]) -> String {
    let digest = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, bytes);
    let halves = digest
        .as_ref()
        .iter()
        .flat_map(|byte| [byte >> 4, byte & 15]);
    halves
        .filter_map(|half| char::from_digit(half.into(), 16))
        .collect()
}

#[cfg(test)]
pub fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(0x6e6f_6465),
        failure_persistence: None,
        ..Default::default()
    }
}
