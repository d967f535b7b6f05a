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
const TIMES: [&str; 12] = [
    "metadata.creationTimestamp",
    "metadata.deletionTimestamp",
    "spec.acquireTime",
    "spec.renewTime",
    "spec.requestedAt",
    "status.conditions.lastHeartbeatTime",
    "status.conditions.lastTransitionTime",
    "status.conditions.lastUpdateTime",
    "status.containerStatuses.lastState.running.startedAt",
    "status.containerStatuses.state.running.startedAt",
    "status.initContainerStatuses.lastState.running.startedAt",
    "status.initContainerStatuses.state.running.startedAt",
];

/// What is left out of an object as it is read.
#[derive(Clone, Copy)]
pub struct Omit<'a> {
    /// Is given a field's dotted path and its own key. A list adds no step to a path.
    pub field: &'a dyn Fn(&str, &str) -> bool,
    /// Whether fields that are null are left out too.
    pub nulls: bool,
}

impl<'de> DeserializeSeed<'de> for Omit<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, source: D) -> Result<Value, D::Error> {
        let reader = Reader {
            omit: self,
            path: &mut String::new(),
            depth: 0,
        };
        reader.deserialize(source)
    }
}

/// The nearest time that jiff can hold. `None` if jiff reads the text itself, or if it is no time.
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
    omit: Omit<'a>,
    path: &'a mut String,
    depth: usize,
}

impl Reader<'_> {
    fn deeper(&mut self) -> Reader<'_> {
        Reader {
            omit: self.omit,
            path: self.path,
            depth: self.depth + 1,
        }
    }
}

impl<'de> DeserializeSeed<'de> for Reader<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, source: D) -> Result<Value, D::Error> {
        if self.depth > MAX_DEPTH {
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

    fn visit_map<A: MapAccess<'de>>(mut self, mut source: A) -> Result<Value, A::Error> {
        let mut fields = Map::new();
        let parent = self.path.len();
        while let Some(key) = source.next_key::<String>()? {
            if parent > 0 {
                self.path.push('.');
            }
            self.path.push_str(&key);
            if (self.omit.field)(self.path, &key) {
                source.next_value::<IgnoredAny>()?;
            } else {
                let value = source.next_value_seed(self.deeper())?;
                if !(self.omit.nulls && value.is_null()) {
                    fields.insert(key, value);
                }
            }
            self.path.truncate(parent);
        }
        Ok(fields.into())
    }
}
