//! Reads an object's JSON without its unused parts, and with times that jiff can hold.

use std::fmt;

use k8s_openapi::jiff::Timestamp;
use serde::Deserializer;
use serde::de::{DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

/// Stands for every time that is later than jiff's last one.
pub const LATEST: Timestamp = Timestamp::constant(253_402_207_200, 0);

/// serde_json gives up on a whole list at a depth of 128. Nothing that nodereg uses is half as deep as this.
const MAX_DEPTH: usize = 48;

/// Every time that is decoded as one.
const TIMES: [&str; 8] = [
    "metadata.creationTimestamp",
    "metadata.deletionTimestamp",
    "spec.acquireTime",
    "spec.renewTime",
    "spec.requestedAt",
    "status.conditions.lastHeartbeatTime",
    "status.conditions.lastTransitionTime",
    "status.conditions.lastUpdateTime",
];

pub fn read<'de, D: Deserializer<'de>>(source: D, unused: &[&str]) -> Result<Value, D::Error> {
    let reader = Reader {
        unused,
        path: &mut String::new(),
        depth: 0,
    };
    reader.deserialize(source)
}

/// `None` if the text is no time at all, or needs no help.
fn nearest_time(text: &str) -> Option<Timestamp> {
    if text.parse::<Timestamp>().is_ok() {
        None
    } else if text.starts_with("9999-12-3") || text.starts_with("10000-") {
        Some(LATEST)
    } else if text.starts_with("-0001-") {
        Some(Timestamp::UNIX_EPOCH)
    } else {
        // A custom resource keeps its text, with a fraction of any length and an offset of any size.
        format!("{}Z", text.get(..19)?).parse().ok()
    }
}

struct Reader<'a> {
    unused: &'a [&'a str],
    path: &'a mut String,
    depth: usize,
}

impl Reader<'_> {
    fn deeper(&mut self) -> Reader<'_> {
        Reader {
            unused: self.unused,
            path: self.path,
            depth: self.depth + 1,
        }
    }
}

impl<'de> DeserializeSeed<'de> for Reader<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, source: D) -> Result<Value, D::Error> {
        if self.depth > MAX_DEPTH || self.unused.contains(&self.path.as_str()) {
            source.deserialize_ignored_any(IgnoredAny)?;
            return Ok(Value::Null);
        }
        source.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Reader<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_f64<E>(self, value: f64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_str<E>(self, text: &str) -> Result<Value, E> {
        if TIMES.contains(&self.path.as_str())
            && let Some(time) = nearest_time(text)
        {
            return Ok(time.to_string().into());
        }
        Ok(text.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut source: A) -> Result<Value, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = source.next_element_seed(self.deeper())? {
            items.push(item);
        }
        Ok(items.into())
    }

    /// To Kubernetes a field that is null is absent.
    fn visit_map<A: MapAccess<'de>>(mut self, mut source: A) -> Result<Value, A::Error> {
        let (mut fields, parent) = (Map::new(), self.path.len());
        while let Some(key) = source.next_key::<String>()? {
            if parent > 0 {
                self.path.push('.');
            }
            self.path.push_str(&key);
            let value = source.next_value_seed(self.deeper())?;
            self.path.truncate(parent);
            if !value.is_null() {
                fields.insert(key, value);
            }
        }
        Ok(fields.into())
    }
}
