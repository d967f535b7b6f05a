//! Label selectors, and the requirements that they share with node affinity.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

use crate::model::join;
use crate::model::label::Labels;
use crate::model::name::check_value;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase", expecting = "a label selector")]
pub struct Selector {
    #[serde(skip_serializing_if = "Labels::is_empty")]
    pub match_labels: Labels,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub match_expressions: Vec<Requirement>,
}

impl Selector {
    pub fn requirements(&self) -> Vec<Requirement> {
        let labels = self.match_labels.iter();
        let mut all = Vec::from_iter(labels.map(|(key, value)| Requirement::equals(key, value)));
        all.extend_from_slice(&self.match_expressions);
        all
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize, Serialize)]
#[serde(default, expecting = "a mapping with key, operator and values")]
pub struct Requirement {
    pub key: String,
    pub operator: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub values: Vec<String>,
}

impl Requirement {
    pub fn equals(key: &str, value: &str) -> Self {
        Self {
            key: key.into(),
            operator: "In".into(),
            values: vec![value.into()],
        }
    }

    pub fn matches(&self, labels: &Labels) -> bool {
        self.accepts(labels.get(&self.key))
    }

    /// The scheduler cannot parse a requirement whose values are not label values.
    pub fn holds_on_node(&self, labels: &Labels) -> bool {
        self.matches(labels) && self.values.iter().all(|value| check_value(value).is_ok())
    }

    /// A malformed requirement accepts nothing.
    pub fn accepts(&self, value: Option<&String>) -> bool {
        let listed = || value.is_some_and(|value| self.values.contains(value));
        let order = |limit: &str| Some(value?.parse::<i64>().ok()?.cmp(&limit.parse().ok()?));
        match (self.operator.as_str(), self.values.as_slice()) {
            ("In", _) => listed(),
            ("NotIn", [_, ..]) => !listed(),
            ("Exists", []) => value.is_some(),
            ("DoesNotExist", []) => value.is_none(),
            ("Gt", [limit]) => order(limit).is_some_and(|order| order.is_gt()),
            ("Lt", [limit]) => order(limit).is_some_and(|order| order.is_lt()),
            _ => false,
        }
    }
}

/// The spelling of `kubectl --selector`.
impl Display for Requirement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let key = &self.key;
        let values = join(&self.values, ",");
        match (self.operator.as_str(), self.values.len()) {
            ("In", 1) => write!(f, "{key}={values}"),
            ("NotIn", 1) => write!(f, "{key}!={values}"),
            ("Exists", 0) => write!(f, "{key}"),
            ("DoesNotExist", 0) => write!(f, "!{key}"),
            ("Gt", 1) => write!(f, "{key}>{values}"),
            ("Lt", 1) => write!(f, "{key}<{values}"),
            (operator, _) => write!(f, "{key} {} ({values})", operator.to_lowercase()),
        }
    }
}

/// Required node affinity: one of the terms must match.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, expecting = "a mapping with nodeSelectorTerms")]
pub struct Affinity {
    #[serde(rename = "nodeSelectorTerms")]
    pub terms: Vec<Term>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase", expecting = "a node selector term")]
pub struct Term {
    pub match_expressions: Vec<Requirement>,
    pub match_fields: Vec<Requirement>,
}

impl Term {
    pub fn matches(&self, node_name: &String, labels: &Labels) -> bool {
        let is_empty = self.match_expressions.is_empty() && self.match_fields.is_empty();
        let by_labels = |requirement: &Requirement| requirement.holds_on_node(labels);
        let by_name = |requirement: &Requirement| requirement.accepts(Some(node_name));
        !is_empty
            && self.match_expressions.iter().all(by_labels)
            && self.match_fields.iter().all(by_name)
    }
}

/// Whether a node passes a pod's node selector and required affinity.
pub fn selects(
    selector: &Labels,
    affinity: Option<&Affinity>,
    node_name: &String,
    labels: &Labels,
) -> bool {
    let matches = |term: &Term| term.matches(node_name, labels);
    let has_label = |(key, value): (&String, &String)| labels.get(key) == Some(value);
    selector.iter().all(has_label) && affinity.is_none_or(|it| it.terms.iter().any(matches))
}
