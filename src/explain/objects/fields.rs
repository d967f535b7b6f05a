//! Takes single fields out of an object, and says which one is at fault.

use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::error::{Error, Result, Warnings};
use crate::explain::text::one_line;

/// The fields whose keys are the user's own.
pub const LABEL_MAPS: [&str; 3] = ["labels", "matchLabels", "nodeSelector"];

/// The fields of a pod's spec in which a slip of the pen would silently change the verdict.
const JUDGED_FIELDS: [&str; 19] = [
    "affinity",
    "effect",
    "labelSelector",
    "matchExpressions",
    "matchFields",
    "matchLabelKeys",
    "matchLabels",
    "maxSkew",
    "minDomains",
    "nodeAffinity",
    "nodeAffinityPolicy",
    "nodeSelector",
    "nodeSelectorTerms",
    "nodeTaintsPolicy",
    "operator",
    "requiredDuringSchedulingIgnoredDuringExecution",
    "tolerations",
    "topologyKey",
    "topologySpreadConstraints",
];

/// `None` if it could not be read. The fault goes to `faults` then.
pub fn noted<T>(read: Result<T>, faults: &mut Vec<Error>) -> Option<T> {
    read.map_err(|fault| faults.push(fault)).ok()
}

/// Anything but a list has none.
pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

pub fn has_text(value: &Value) -> bool {
    value.as_str().is_some_and(|text| !text.is_empty())
}

/// Whether an API server has taken the object, so that no fault in it is a slip of the user's.
pub fn is_stored(object: &Value) -> bool {
    let marks = ["uid", "resourceVersion", "creationTimestamp"];
    marks.iter().any(|mark| has_text(&object["metadata"][mark]))
}

pub fn name_of(object: &Value) -> String {
    let metadata = &object["metadata"];
    let generated = metadata["generateName"].as_str();
    let name = metadata["name"].as_str().or(generated);
    name.unwrap_or_default().to_owned()
}

pub fn dotted(pointer: &str) -> String {
    pointer.trim_start_matches('/').replace('/', ".")
}

/// Moves a field out of `object`. An absent or null one gives the default.
pub fn take<T: DeserializeOwned + Default>(object: &mut Value, pointer: &str) -> Result<T> {
    let malformed = |problem: String| {
        let fix = "correct the field; `kubectl explain` shows its form";
        Error::config(problem).at(dotted(pointer)).fix(fix)
    };
    let mut value = object;
    let mut field = "";
    for next in pointer.split('/').skip(1) {
        value = match value {
            Value::Null => return Ok(T::default()),
            Value::Object(fields) => match fields.get_mut(next).filter(|value| !value.is_null()) {
                Some(value) => value,
                None => return Ok(T::default()),
            },
            _ => return Err(malformed(format!("{field} is not a mapping"))),
        };
        field = next;
    }
    settle_nulls(value, field);
    serde_json::from_value(value.take()).map_err(|error| malformed(error.to_string()))
}

/// To the API server a null label is an empty one, and any other null field is absent.
fn settle_nulls(value: &mut Value, field: &str) {
    match value {
        Value::Object(labels) if LABEL_MAPS.contains(&field) => {
            for value in labels.values_mut().filter(|value| value.is_null()) {
                *value = "".into();
            }
        }
        Value::Object(fields) => {
            fields.retain(|_, value| !value.is_null());
            fields
                .iter_mut()
                .for_each(|(field, value)| settle_nulls(value, field));
        }
        Value::Array(items) => items.iter_mut().for_each(|item| settle_nulls(item, "")),
        _ => {}
    }
}

/// Unknown fields cannot be refused, since newer clusters add some. Those close to a known one warn.
pub fn warn_of_slips(value: &Value, warnings: &mut Warnings) {
    items(value).for_each(|item| warn_of_slips(item, warnings));
    for (field, value) in value.as_object().into_iter().flatten() {
        let is_close = |known: &&str| {
            known.len().abs_diff(field.len()) <= 2 && strsim::osa_distance(known, field) <= 2
        };
        if JUDGED_FIELDS.contains(&field.as_str()) {
            if !LABEL_MAPS.contains(&field.as_str()) {
                warn_of_slips(value, warnings);
            }
        } else if let Some(known) = JUDGED_FIELDS.into_iter().find(is_close)
            && field != "podAffinity"
        {
            let field = one_line(field);
            warnings.add(format!(
                "the field {field} is ignored; did you mean {known}?"
            ));
        }
    }
}
