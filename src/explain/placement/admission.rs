//! What the API server does to a new pod's placement fields: it defaults, merges, then validates them.

use std::collections::{HashMap, HashSet};

use super::objects::{Constraint, Pod};
use super::verdict::{Cause, Reason};
use crate::error::{Error, Result};
use crate::model::gates::{Gates, MATCH_LABEL_KEYS, SELECTOR_MERGE, TOLERATION_COMPARISON};
use crate::model::label::Labels;
use crate::model::name::{check_key, check_value};
use crate::model::selector::{Affinity, Requirement, Selector};
use crate::model::taint::Effect;
use crate::model::taint::Toleration;
use crate::model::version::Version;

/// The `NoExecute` taints that a new pod tolerates for a while.
pub const NODE_FAILURES: [&str; 2] = [
    "node.kubernetes.io/not-ready",
    "node.kubernetes.io/unreachable",
];

const AFFINITY_VALUES_CHECKED_FROM: u64 = 33;
const DRA_BACKS_RESOURCES_FROM: u64 = 36;

/// What differs between clusters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rules {
    match_label_keys: bool,
    selector_merge: bool,
    toleration_comparison: bool,
    checks_affinity_values: bool,
    /// By default, a DeviceClass can stand behind an extended resource.
    pub dra_backs_resources: bool,
}

impl Rules {
    pub const GATES: [&str; 3] = [MATCH_LABEL_KEYS, SELECTOR_MERGE, TOLERATION_COMPARISON];

    pub fn new(version: &Version, gates: &Gates) -> Self {
        let [match_label_keys, merge, toleration_comparison] =
            Self::GATES.map(|gate| gates.enabled(gate, version));
        Self {
            match_label_keys,
            selector_merge: match_label_keys && merge,
            toleration_comparison,
            checks_affinity_values: version.minor() >= AFFINITY_VALUES_CHECKED_FROM,
            dra_backs_resources: version.minor() >= DRA_BACKS_RESOURCES_FROM,
        }
    }

    pub fn describe(self) -> &'static str {
        match (self.match_label_keys, self.selector_merge) {
            (false, _) => "matchLabelKeys are dropped",
            (true, false) => "the scheduler applies matchLabelKeys",
            (true, true) => "the API server merges matchLabelKeys into the selector",
        }
    }
}

/// Makes `pod` what the scheduler would see.
pub(super) fn admit(pod: &mut Pod, rules: Rules) -> Result<(), Cause> {
    if let Some(fault) = &pod.unreadable {
        return Err(Cause::unreadable(pod.kind, fault));
    }
    if !rules.match_label_keys {
        pod.constraints
            .iter_mut()
            .for_each(|constraint| constraint.match_label_keys.clear());
    }
    if pod.stored {
        return Ok(());
    }
    for key in NODE_FAILURES {
        let covers = |toleration: &Toleration| toleration.covers(key, Effect::NoExecute);
        if !pod.tolerations.iter().any(covers) {
            let toleration = Toleration::exists(key, Effect::NoExecute);
            pod.tolerations.push(toleration);
        }
    }
    for constraint in pod.constraints.iter_mut() {
        let merged = constraint.key_requirements(&pod.labels);
        if rules.selector_merge
            && let Some(selector) = &mut constraint.label_selector
        {
            selector.match_expressions.extend(merged);
        }
    }
    validate(pod, rules).map_err(|error| {
        let message = format!("the API server would refuse the pod: {}", error.message);
        let fix = error.fix.unwrap_or_default();
        Cause::new(Reason::Invalid, "", &message, &fix)
    })
}

pub fn require(holds: bool, problem: impl std::fmt::Display, fix: &str) -> Result<()> {
    if holds {
        Ok(())
    } else {
        Err(Error::config(problem).fix(fix))
    }
}

fn each<T>(field: &str, items: &[T], mut check: impl FnMut(&T) -> Result<()>) -> Result<()> {
    for (index, item) in items.iter().enumerate() {
        check(item).map_err(|error| error.at(format!("{field}[{index}]")))?;
    }
    Ok(())
}

fn validate(pod: &Pod, rules: Rules) -> Result<()> {
    if let Some(fault) = &pod.resource_fault {
        return Err(Error::clone(fault));
    }
    labels("metadata.labels", &pod.labels)?;
    labels("spec.nodeSelector", &pod.node_selector)?;
    each("spec.tolerations", &pod.tolerations, |it| {
        toleration(it, rules)
    })?;
    if let Some(required) = &pod.affinity {
        affinity(required, rules).map_err(|error| error.at("required node affinity"))?;
    }
    let mut seen = HashSet::new();
    each("spec.topologySpreadConstraints", &pod.constraints, |it| {
        constraint(it, rules)?;
        let unique = seen.insert((it.topology_key.clone(), it.is_hard()));
        let problem = "an earlier constraint has the same topologyKey and whenUnsatisfiable";
        require(unique, problem, "keep one of them")
    })
}

fn labels(field: &str, labels: &Labels) -> Result<()> {
    let check = |(key, value): (&String, &String)| check_key(key).and_then(|()| check_value(value));
    let checked = labels.iter().try_for_each(check);
    checked.map_err(|error| error.at(field))
}

fn toleration(toleration: &Toleration, rules: Rules) -> Result<()> {
    let Toleration {
        key,
        operator,
        value,
        effect,
        toleration_seconds,
    } = toleration;
    if key.is_empty() {
        let fix = "give a key, or use operator: Exists";
        require(operator == "Exists", "the key is empty", fix)?;
    } else {
        check_key(key)?;
    }
    match operator.as_str() {
        "" | "Equal" => check_value(value)?,
        "Exists" => {
            let problem = "operator Exists takes no value";
            require(value.is_empty(), problem, "remove the value, or use Equal")?;
        }
        "Gt" | "Lt" if rules.toleration_comparison => {
            let canonical = value.parse().is_ok_and(|it: i64| it.to_string() == *value);
            let problem = format_args!("{value:?} is not an integer");
            require(canonical, problem, "write one, with no leading zero")?;
        }
        "Gt" | "Lt" => {
            let problem =
                format!("operator {operator} needs the feature gate {TOLERATION_COMPARISON}");
            return Err(Error::config(problem).fix("use Equal or Exists"));
        }
        _ => {
            return Err(Error::config(format!("{operator:?} is not an operator"))
                .fix("use Equal or Exists"));
        }
    }
    require(
        ["", "NoSchedule", "PreferNoSchedule", "NoExecute"].contains(&effect.as_str()),
        format_args!("{effect:?} is not a taint effect"),
        "use NoSchedule, PreferNoSchedule or NoExecute",
    )?;
    require(
        toleration_seconds.is_none() || effect == "NoExecute",
        "tolerationSeconds needs effect: NoExecute",
        "set that effect, or remove tolerationSeconds",
    )
}

fn affinity(affinity: &Affinity, rules: Rules) -> Result<()> {
    let fix = "add a term, or remove the affinity";
    require(
        !affinity.terms.is_empty(),
        "nodeSelectorTerms is empty",
        fix,
    )?;
    each("nodeSelectorTerms", &affinity.terms, |term| {
        each("matchExpressions", &term.match_expressions, |it| {
            requirement(it, &["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"])?;
            if !rules.checks_affinity_values {
                return Ok(());
            }
            it.values.iter().try_for_each(|value| check_value(value))
        })?;
        each("matchFields", &term.match_fields, |it| {
            requirement(it, &["In", "NotIn"])?;
            let one_name = it.key == "metadata.name" && it.values.len() == 1;
            let problem = "only metadata.name can be matched, with one value";
            require(one_name, problem, "write a term for each name")
        })
    })
}

fn requirement(requirement: &Requirement, operators: &[&str]) -> Result<()> {
    let operator = &requirement.operator;
    let values = &requirement.values;
    check_key(&requirement.key)?;
    if !operators.contains(&operator.as_str()) {
        let error = Error::config(format!("{operator:?} is not an operator here"));
        return Err(error.fix(format!("use one of {}", operators.join(", "))));
    }
    let (holds, fix) = match operator.as_str() {
        "In" | "NotIn" => (!values.is_empty(), "give at least one value"),
        "Gt" | "Lt" => (values.len() == 1, "give exactly one value"),
        _ => (values.is_empty(), "remove the values"),
    };
    let problem = format_args!("operator {operator} has the wrong number of values");
    require(holds, problem, fix)
}

fn constraint(constraint: &Constraint, rules: Rules) -> Result<()> {
    let problem = "maxSkew is missing or below 1";
    require(constraint.max_skew > 0, problem, "set it to 1 or more")?;
    let has_key = !constraint.topology_key.is_empty();
    require(has_key, "topologyKey is missing", "name a node label")?;
    require(
        constraint.is_hard() || constraint.when_unsatisfiable == "ScheduleAnyway",
        format_args!("whenUnsatisfiable is {:?}", constraint.when_unsatisfiable),
        "use DoNotSchedule or ScheduleAnyway",
    )?;
    if let Some(domains) = constraint.min_domains {
        require(domains > 0, "minDomains is below 1", "set it to 1 or more")?;
        let problem = "minDomains needs DoNotSchedule";
        require(constraint.is_hard(), problem, "remove minDomains")?;
    }
    let affinity_policy = constraint.node_affinity_policy.iter();
    for policy in affinity_policy.chain(&constraint.node_taints_policy) {
        let known = policy == "Honor" || policy == "Ignore";
        let problem = format_args!("{policy:?} is not a node policy");
        require(known, problem, "use Honor or Ignore")?;
    }
    let keys = &constraint.match_label_keys;
    let Some(selector) = &constraint.label_selector else {
        let problem = "matchLabelKeys needs a labelSelector";
        return require(keys.is_empty(), problem, "add one; {} will do");
    };
    match_label_keys(keys, selector, rules)?;
    labels("labelSelector.matchLabels", &selector.match_labels)?;
    let expressions = &selector.match_expressions;
    each("labelSelector.matchExpressions", expressions, |it| {
        requirement(it, &["In", "NotIn", "Exists", "DoesNotExist"])?;
        it.values.iter().try_for_each(|value| check_value(value))
    })
}

/// Under the merge, `selector` is the merged one, so a listed key may occur in it once.
fn match_label_keys(keys: &[String], selector: &Selector, rules: Rules) -> Result<()> {
    let mut uses: HashMap<&String, usize> = HashMap::new();
    let in_expressions = selector.match_expressions.iter().map(|it| &it.key);
    for key in selector.match_labels.keys().chain(in_expressions) {
        *uses.entry(key).or_default() += 1;
    }
    let (allowed, problem) = match rules.selector_merge {
        true => (
            1,
            "occurs more than once in labelSelector after matchLabelKeys is merged into it",
        ),
        false => (0, "is in both matchLabelKeys and labelSelector"),
    };
    each("matchLabelKeys", keys, |key| {
        check_key(key)?;
        require(
            uses.get(key).is_none_or(|uses| *uses <= allowed),
            format_args!("{key} {problem}"),
            "list the key once in matchLabelKeys, and remove it from labelSelector",
        )
    })
}
