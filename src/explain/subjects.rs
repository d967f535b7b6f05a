//! Which pods the user asks about: all that wait, those named as kubectl names them, or those with some labels.

use std::fmt::{self, Display};

use super::objects::Objects;
use super::placement::Pod;
use crate::error::{Error, Result};
use crate::model::name::{check_key, check_value, is_subdomain};
use crate::model::selector::Requirement;

#[derive(Debug, PartialEq, Eq)]
pub struct Kind {
    pub name: &'static str,
    short: &'static str,
    /// The API group, which is empty for the core one.
    pub group: &'static str,
}

#[rustfmt::skip]
static KINDS: [Kind; 8] = [
    Kind { name: "Pod", short: "po", group: "" },
    Kind { name: "Deployment", short: "deploy", group: "apps" },
    Kind { name: "StatefulSet", short: "sts", group: "apps" },
    Kind { name: "DaemonSet", short: "ds", group: "apps" },
    Kind { name: "ReplicaSet", short: "rs", group: "apps" },
    Kind { name: "ReplicationController", short: "rc", group: "" },
    Kind { name: "Job", short: "job", group: "batch" },
    Kind { name: "CronJob", short: "cj", group: "batch" },
];

impl Kind {
    pub fn plural(&self) -> String {
        self.name.to_ascii_lowercase() + "s"
    }

    /// `kubectl get -o name` adds the group, as in `deployment.apps`.
    fn spelt(word: &str) -> Option<&'static Self> {
        let word = word.to_ascii_lowercase();
        KINDS.iter().find(|kind| {
            let group = format!(".{}", kind.group);
            let word = word.strip_suffix(&group).unwrap_or(&word);
            word == kind.short || word == kind.plural() || word.eq_ignore_ascii_case(kind.name)
        })
    }
}

#[derive(Debug, PartialEq, Eq)]
pub struct Reference {
    pub kind: &'static Kind,
    pub name: String,
}

impl Reference {
    fn new(kind: &str, name: &str) -> Result<Self> {
        let kind = Kind::spelt(kind).ok_or_else(|| {
            Error::config(format!("{kind:?} is neither a pod nor a workload"))
                .fix("use pod, deploy, sts, ds, rs, rc, job or cronjob, as in deploy/web")
        })?;
        if !is_subdomain(name) {
            let problem = format!("{name:?} is not the name of a {}", kind.name);
            let fix = "write NAME for a pod, or KIND/NAME, and give the namespace with -n";
            return Err(Error::config(problem).fix(fix));
        }
        let name = name.to_owned();
        Ok(Self { kind, name })
    }

    fn is(&self, pod: &Pod) -> bool {
        pod.kind == self.kind.name && pod.name == self.name
    }

    fn owns(&self, pod: &Pod) -> bool {
        pod.belongs_to(self.kind.name, &self.name)
    }

    /// Whether `pod` is the named object, or one of its pods.
    pub fn covers(&self, pod: &Pod) -> bool {
        self.is(pod) || self.owns(pod)
    }
}

impl Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind.name, self.name)
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum Subjects {
    All,
    Named(Vec<Reference>),
    Labelled(Vec<Requirement>),
}

impl Subjects {
    /// Takes `NAME...`, `KIND/NAME...` or `KIND NAME...`.
    pub fn named(words: &[String]) -> Result<Self> {
        let (kind, names) = match words {
            [] => return Ok(Self::All),
            [kind, names @ ..] if !names.is_empty() && Kind::spelt(kind).is_some() => {
                (kind.as_str(), names)
            }
            names => ("pod", names),
        };
        let reference = |word: &String| {
            let (kind, name) = word.split_once('/').unwrap_or((kind, word));
            Reference::new(kind, name)
        };
        let references: Result<_> = names.iter().map(reference).collect();
        references.map(Self::Named)
    }

    /// Takes the text of `kubectl --selector`.
    pub fn labelled(selector: &str) -> Result<Self> {
        let mut in_set = false;
        let separates = |c: char| {
            in_set = c == '(' || (in_set && c != ')');
            c == ',' && !in_set
        };
        let requirements: Result<_> = selector.split(separates).map(requirement).collect();
        let fix = "write it as for kubectl, such as app=web,tier!=db or 'app in (web,db)'";
        let requirements = requirements.map_err(|error| error.at("--selector").fix(fix))?;
        Ok(Self::Labelled(requirements))
    }

    /// Drops the unbound pods that were not asked about, and returns what the user should know of the choice.
    /// `source_has` begins the error for a name that is not there.
    pub fn pick(
        &self,
        objects: &mut Objects,
        namespace: Option<&str>,
        source_has: &str,
    ) -> Result<Vec<String>> {
        let is_in_scope = |other: &str| namespace.is_none_or(|namespace| namespace == other);
        let references = match self {
            Self::All => return Ok(Vec::new()),
            Self::Labelled(selector) => {
                let matches = |pod: &Pod| selector.iter().all(|it| it.matches(&pod.labels));
                objects
                    .unbound
                    .retain(|pod| is_in_scope(&pod.namespace) && matches(pod));
                return Ok(Vec::new());
            }
            Self::Named(references) => references,
        };
        objects.unbound.retain(|pod| is_in_scope(&pod.namespace));
        let mut notes = Vec::new();
        let mut with_pods = Vec::new();
        let mut by_name = Vec::new();
        for reference in references {
            let is_pod = reference.kind.name == "Pod";
            let mut bound = objects.bound.iter();
            if objects.unbound.iter().any(|pod| reference.owns(pod)) {
                with_pods.push(reference);
            } else if objects.unbound.iter().any(|pod| reference.is(pod)) {
                by_name.push(reference);
                if !is_pod {
                    notes.push(format!(
                        "{reference} has no pod that waits for a node, so a new one is judged."
                    ));
                }
            } else if is_pod
                && let Some(pod) =
                    bound.find(|pod| pod.name == reference.name && is_in_scope(&pod.namespace))
            {
                notes.push(format!("{reference} has a node already: {}.", pod.node));
            } else {
                let place = namespace
                    .map(|name| format!(" in the namespace {name:?}"))
                    .unwrap_or_default();
                return Err(Error::config(format!("{source_has} no {reference}{place}"))
                    .fix("check the name, and give its namespace with -n"));
            }
        }
        objects.unbound.retain(|pod| {
            with_pods.iter().any(|it| it.owns(pod)) || by_name.iter().any(|it| it.is(pod))
        });
        Ok(notes)
    }
}

fn requirement(text: &str) -> Result<Requirement> {
    let text = text.trim();
    let comparison = [
        ("!=", "NotIn"),
        ("==", "In"),
        ("=", "In"),
        (">", "Gt"),
        ("<", "Lt"),
    ]
    .into_iter()
    .find_map(|(sign, operator)| Some((text.split_once(sign)?, operator)));
    let (key, operator, values) =
        if let Some((head, set)) = text.strip_suffix(')').and_then(|text| text.split_once('(')) {
            match head.split_whitespace().collect::<Vec<_>>()[..] {
                [key, "in"] => (key, "In", set.split(',').collect()),
                [key, "notin"] => (key, "NotIn", set.split(',').collect()),
                _ => {
                    let problem = format!("{text:?} has neither in nor notin after its key");
                    return Err(Error::config(problem));
                }
            }
        } else if let Some(((key, value), operator)) = comparison {
            (key, operator, vec![value])
        } else if let Some(key) = text.strip_prefix('!') {
            (key, "DoesNotExist", Vec::new())
        } else {
            (text, "Exists", Vec::new())
        };
    let values: Vec<String> = values.iter().map(|it| it.trim().to_owned()).collect();
    check_key(key.trim())?;
    values.iter().try_for_each(|value| check_value(value))?;
    Ok(Requirement {
        key: key.trim().to_owned(),
        operator: operator.to_owned(),
        values,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::join;

    fn read(subjects: Result<Subjects>) -> Option<String> {
        match subjects.ok()? {
            Subjects::All => Some("all".into()),
            Subjects::Named(references) => Some(join(references, "; ")),
            Subjects::Labelled(requirements) => Some(join(requirements, "; ")),
        }
    }

    #[test]
    fn names_are_spelt_as_for_kubectl() {
        let named = |text: &str| {
            let words = Vec::from_iter(text.split_whitespace().map(String::from));
            read(Subjects::named(&words))
        };
        for (text, meaning) in [
            ("", "all"),
            ("job", "Pod job"),
            ("a po/b Pods/c", "Pod a; Pod b; Pod c"),
            ("deploy a b", "Deployment a; Deployment b"),
            ("deployment.apps/a cj/b", "Deployment a; CronJob b"),
        ] {
            assert_eq!(named(text).as_deref(), Some(meaning));
        }
        for bad in ["svc/a", "pod/", "pod/../a", "job.apps/a"] {
            assert_eq!(named(bad), None, "{bad}");
        }
    }

    #[test]
    fn selectors_are_spelt_as_for_kubectl() {
        let selector = "a=1, b == 2,c!=3,d in (4, 5),e notin(6,7),f,!g,h>8,i=";
        let meaning = "a=1; b=2; c!=3; d in (4,5); e notin (6,7); f; !g; h>8; i=";
        assert_eq!(read(Subjects::labelled(selector)).as_deref(), Some(meaning));
        for bad in ["", "a,,b", "a in (1", "a of (1)", "a=$(id)", "a=b=c"] {
            assert_eq!(read(Subjects::labelled(bad)), None, "{bad}");
        }
    }
}
