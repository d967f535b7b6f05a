//! Taints, in the kubelet's `key=value:Effect` spelling.

use std::collections::HashMap;
use std::fmt::{self, Display};
use std::str::FromStr;

use k8s_openapi::api::core::v1 as core;
use serde::Deserialize;

use super::name::{NodeName, check_key, check_value};
use crate::error::{Error, Result};

/// An admin sets this one, on a machine that has been shut down.
const OUT_OF_SERVICE: &str = "node.kubernetes.io/out-of-service";
pub const CONTROL_PLANE_ROLE: &str = "node-role.kubernetes.io/control-plane";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Effect {
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
}

impl FromStr for Effect {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        [Self::NoSchedule, Self::PreferNoSchedule, Self::NoExecute]
            .into_iter()
            .find(|effect| effect.to_string().eq_ignore_ascii_case(text))
            .ok_or_else(|| {
                Error::config(format!("{text:?} is not a taint effect"))
                    .fix("use NoSchedule, PreferNoSchedule or NoExecute")
            })
    }
}

impl Display for Effect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Taint {
    pub key: String,
    pub value: String,
    pub effect: Effect,
}

impl Taint {
    pub fn new(key: &str, value: &str, effect: Effect) -> Result<Self> {
        check_key(key).and_then(|()| check_value(value))?;
        Ok(Self {
            key: key.to_owned(),
            value: value.to_owned(),
            effect,
        })
    }

    pub fn control_plane() -> Self {
        Self {
            key: CONTROL_PLANE_ROLE.to_owned(),
            value: String::new(),
            effect: Effect::NoSchedule,
        }
    }

    /// A Node holds at most one taint for each key and effect.
    pub fn same_slot(&self, other: &Self) -> bool {
        self.key == other.key && self.effect == other.effect
    }

    /// Whether a controller adds and removes it by itself, as the node's condition changes.
    pub fn is_automatic(&self) -> bool {
        let prefixes = ["node.kubernetes.io/", "node.cloudprovider.kubernetes.io/"];
        self.key != OUT_OF_SERVICE && prefixes.iter().any(|prefix| self.key.starts_with(prefix))
    }

    pub fn from_api(taint: &core::Taint) -> Result<Self> {
        let value = taint.value.as_deref().unwrap_or_default();
        Self::new(&taint.key, value, taint.effect.parse()?)
    }

    pub fn to_api(&self) -> core::Taint {
        core::Taint {
            key: self.key.clone(),
            value: Some(self.value.clone()).filter(|value| !value.is_empty()),
            effect: self.effect.to_string(),
            time_added: None,
        }
    }

    pub fn add_command(&self, node: &NodeName) -> String {
        format!("kubectl taint node {node} {self} --overwrite")
    }
}

impl FromStr for Taint {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (pair, effect) = text.rsplit_once(':').ok_or_else(|| {
            Error::config(format!("taint {text:?} has no effect")).fix("write key=value:NoSchedule")
        })?;
        let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
        Self::new(key, value, effect.parse()?)
    }
}

impl Display for Taint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let separator = if self.value.is_empty() { "" } else { "=" };
        write!(f, "{}{separator}{}:{}", self.key, self.value, self.effect)
    }
}

super::serde_as_text!(Taint);

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase", expecting = "a toleration")]
pub struct Toleration {
    pub key: String,
    pub operator: String,
    pub value: String,
    pub effect: String,
    pub toleration_seconds: Option<i64>,
}

impl Toleration {
    pub fn exists(key: &str, effect: Effect) -> Self {
        Self {
            key: key.into(),
            operator: "Exists".into(),
            effect: effect.to_string(),
            ..Self::default()
        }
    }

    pub fn compares(&self) -> bool {
        self.operator == "Gt" || self.operator == "Lt"
    }

    /// Whether the key and effect apply, whatever the value.
    pub fn covers(&self, key: &str, effect: Effect) -> bool {
        (self.key.is_empty() || self.key == key)
            && (self.effect.is_empty() || self.effect == effect.to_string())
    }

    pub fn matches(&self, taint: &Taint) -> bool {
        let number = |text: &str| text.parse::<i64>().ok();
        let numbers = || number(&taint.value).zip(number(&self.value));
        self.covers(&taint.key, taint.effect)
            && match self.operator.as_str() {
                "Exists" => true,
                "" | "Equal" => self.value == taint.value,
                "Gt" => numbers().is_some_and(|(tainted, limit)| tainted > limit),
                "Lt" => numbers().is_some_and(|(tainted, limit)| tainted < limit),
                _ => false,
            }
    }
}

/// Reads the value of `--register-with-taints`.
pub fn parse_list(text: &str) -> Result<Vec<Taint>> {
    let taints: Result<Vec<Taint>> = super::split_list(text).map(str::parse).collect();
    unite(taints?)
}

/// Drops exact repeats, and refuses two values for one key and effect, on which the kubelet exits.
pub fn unite(taints: impl IntoIterator<Item = Taint>) -> Result<Vec<Taint>> {
    let mut united: Vec<Taint> = Vec::new();
    let mut slots = HashMap::new();
    for taint in taints {
        let slot = slots.entry((taint.key.clone(), taint.effect));
        match united.get(*slot.or_insert(united.len())) {
            None => united.push(taint),
            Some(earlier) if *earlier == taint => {}
            Some(earlier) => {
                let problem = format!("taints {earlier} and {taint} have the same key and effect");
                return Err(Error::config(problem).fix("keep one of them"));
            }
        }
    }
    Ok(united)
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn refuses_what_the_kubelet_refuses_or_drops() {
        for bad in [
            "a",
            "a=b",
            "a=b:",
            "a=b=c:NoSchedule",
            "a:NoSchedule-",
            "a=1:NoExecute,a=2:NoExecute",
        ] {
            assert!(parse_list(bad).is_err(), "{bad}");
        }
        let united = parse_list("a=:noschedule,a:NoSchedule,").unwrap();
        assert_eq!(united, ["a:NoSchedule".parse().unwrap()]);
    }

    /// If each taint were compared with all before it, this would run for minutes.
    #[test]
    fn a_clash_is_found_at_the_end_of_a_very_long_list() {
        let taint = |number: u32, value: &str| Taint {
            key: format!("k{number}"),
            value: value.into(),
            effect: Effect::NoSchedule,
        };
        let taints = (0..100_000).map(|number| taint(number, ""));
        let error = unite(taints.chain([taint(7, ""), taint(8, "x")])).unwrap_err();
        let clash = "k8:NoSchedule and k8=x:NoSchedule";
        assert!(error.message.contains(clash), "{error}");
    }

    #[test]
    fn out_of_service_is_an_admins_taint() {
        let is_automatic = |name: &str| {
            let text = format!("node.kubernetes.io/{name}:NoExecute");
            text.parse::<Taint>().unwrap().is_automatic()
        };
        assert!(is_automatic("unreachable") && !is_automatic("out-of-service"));
    }

    proptest! {
        #![proptest_config(crate::model::seeded())]

        #[test]
        fn text_and_api_forms_round_trip(
            text in "([a-z]{1,5}\\.io/)?[a-z]{1,5}(=[A-Z0-9]{1,5})?:(NoSchedule|PreferNoSchedule|NoExecute)",
        ) {
            let taint: Taint = text.parse().unwrap();
            prop_assert_eq!(taint.to_string(), text);
            prop_assert_eq!(Taint::from_api(&taint.to_api()).unwrap(), taint);
        }

        #[test]
        fn an_accepted_list_has_one_taint_per_slot(items in prop::collection::vec("[ab](=[12])?:No(Schedule|Execute)", 0..5)) {
            if let Ok(taints) = parse_list(&items.join(",")) {
                for item in &items {
                    let given: Taint = item.parse().unwrap();
                    prop_assert_eq!(taints.iter().filter(|taint| taint.same_slot(&given)).collect::<Vec<_>>(), [&given]);
                }
            }
        }
    }
}
