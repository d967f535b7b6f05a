//! Where each setting comes from, and which settings lose to another source.

use std::fmt::{self, Display};
use std::path::PathBuf;

use serde::Serialize;
use serde_json::{Map, Value, json};

use super::compare::is_for_registration;
use super::layers::{self, Layer};
use crate::api::{Level, Problem, Reason};
use crate::config;
use crate::error::{HIDDEN, redact};
use crate::host::kubelet::Kubelet;
use crate::model::effective::Effective;
use crate::model::fields::{self, FieldPath};
use crate::model::flag::{self, Flag};
use crate::model::spec::{Base, Files, NodeSpec, PatchKind};
use crate::model::{join, secret, shortened};
use crate::yaml;

const MAX_VALUE_CHARS: usize = 80;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "kind", rename_all = "camelCase")]
pub enum Source {
    Cluster,
    Host,
    Profile,
    Pool,
    Reservations,
    /// The kubelet's default, which nodereg writes out.
    Default,
    Patch {
        file: String,
    },
    File {
        file: PathBuf,
        generated: bool,
    },
    /// A file in the kubelet's `--config-dir`, or a `--config` that is not nodereg's.
    DropIn {
        file: PathBuf,
    },
    /// Without a file, it is nodereg's own or the unit's.
    Flag {
        flag: String,
        file: Option<PathBuf>,
        generated: bool,
        unit: bool,
    },
}

impl Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cluster => f.write_str("cluster"),
            Self::Host => f.write_str("this host"),
            Self::Profile => f.write_str("latency profile"),
            Self::Pool => f.write_str("pool"),
            Self::Reservations => f.write_str("reservations"),
            Self::Default => f.write_str("default"),
            Self::Patch { file } => write!(f, "patch {file}"),
            Self::File { file, .. } | Self::DropIn { file } => write!(f, "{}", file.display()),
            Self::Flag {
                flag, file, unit, ..
            } => match file {
                Some(file) => write!(f, "flag --{flag} in {}", file.display()),
                None if *unit => write!(f, "flag --{flag} in the kubelet's unit"),
                None => write!(f, "flag --{flag} from nodereg"),
            },
        }
    }
}

/// One source's word on one setting. A flag that has no field has its own name, with its dashes, as the path.
#[derive(Clone, Debug, PartialEq)]
pub struct Claim {
    pub path: FieldPath,
    pub value: Value,
    pub source: Source,
}

impl Claim {
    pub fn name(&self) -> String {
        self.path.join(".")
    }

    /// As a person would write it, without its secrets.
    pub fn text(&self) -> String {
        match self.path.first() {
            Some(field) if field.eq_ignore_ascii_case(secret::HEADER_FIELD) => HIDDEN.to_owned(),
            _ => redact(&text_of(&self.value)),
        }
    }

    /// Whether this claim leaves nothing of an earlier one. An empty mapping merges, and removes nothing.
    fn replaces(&self, earlier: &Self) -> bool {
        let adds_up = match (&self.source, &earlier.source) {
            // Between two of the node's files, the later flag replaces the earlier before the kubelet sees either.
            (
                Source::Flag {
                    file, unit: false, ..
                },
                Source::Flag {
                    file: other,
                    unit: false,
                    ..
                },
            ) if file != other => false,
            (Source::Flag { flag, .. }, Source::Flag { .. }) => {
                flag != flag::FEATURE_GATES && fields::accumulates(flag)
            }
            _ => false,
        };
        let overlaps = earlier.path.starts_with(&self.path) || self.path.starts_with(&earlier.path);
        overlaps && !adds_up && self.value != json!({})
    }

    /// Whether a flag, which is text, or a field says what `field` says.
    fn agrees_with(&self, field: &Self) -> bool {
        match field.path.get(self.path.len()..) {
            Some([key]) => crate::model::split_list(&self.text())
                .any(|pair| pair.split_once(['=', '<']) == Some((key, &field.text()))),
            _ => self.path == field.path && text_of(&self.value) == text_of(&field.value),
        }
    }
}

pub fn text_of(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) if items.iter().all(Value::is_string) => {
            join(items.iter().map(text_of), ",")
        }
        other => other.to_string(),
    }
}

/// Every claim on the kubelet's settings, in rising precedence.
#[derive(Clone, Debug, Default)]
pub struct Claims(Vec<Claim>);

impl Claims {
    /// `own` are the node's configuration files, and `files` are what `spec` renders to.
    pub fn on_the_kubelet(
        spec: &NodeSpec,
        base: &Base,
        own: &[config::Layer],
        files: &Files,
        kubelet: &Kubelet,
    ) -> Self {
        let mut claims = Self::default();
        let launch = kubelet.launch(files);
        if launch.own_config.is_some() {
            claims.add_layers(&layers::of(spec, base, kubelet), own);
        }
        for (file, text) in &launch.foreign_files {
            let chosen = fields::chosen(&yaml::to_json(text).unwrap_or_default());
            claims.add(chosen, &Source::DropIn { file: file.clone() });
        }
        let of_the_unit = |flag: &Flag| Source::Flag {
            flag: flag.name.clone(),
            file: kubelet.file_of(flag).map(Into::into),
            generated: false,
            unit: true,
        };
        for flag in &kubelet.flags_before {
            claims.add_flag(flag, &of_the_unit(flag));
        }
        let rendered = files.flags();
        let arrives = |flag: &Flag| {
            let mut namesakes = rendered.iter().filter(|it| it.name == flag.name);
            namesakes.any(|it| launch.flags.contains(it))
        };
        let configured = own.iter().flat_map(|layer| {
            let args = layer.config.join.registration.args.iter();
            args.filter(|flag| !is_for_registration(flag))
                .map(move |flag| (flag, Some(layer)))
        });
        let configured: Vec<(&Flag, Option<&config::Layer>)> = configured.collect();
        let is_built_in =
            |flag: &&Flag| configured.iter().all(|(other, _)| other.name != flag.name);
        let built_in = rendered.iter().filter(is_built_in).map(|flag| (flag, None));
        let all = built_in.chain(configured.iter().copied());
        for (flag, layer) in all.filter(|(flag, _)| arrives(flag)) {
            let source = Source::Flag {
                flag: flag.name.clone(),
                file: layer.map(|layer| layer.file.clone()),
                generated: layer.is_some_and(|layer| layer.is_generated),
                unit: false,
            };
            claims.add_flag(flag, &source);
        }
        for flag in &kubelet.flags_after {
            claims.add_flag(flag, &of_the_unit(flag));
        }
        claims
    }

    /// The claims of the node's files on everything else, such as labels.
    pub fn on_the_node(own: &[config::Layer]) -> Self {
        let mut claims = Self::default();
        for layer in own {
            let mut document = layer.config.agent.to_document();
            let registration = &layer.config.join.registration;
            let node = json!({"taints": registration.taints, "name": registration.name, "criSocket": registration.cri_socket});
            let patch = json!({"kubelet": null, "nodeRegistration": node});
            json_patch::merge(&mut document, &patch);
            claims.add(fields::leaves(&document), &source_of(layer));
        }
        claims
    }

    fn add_layers(&mut self, layers: &[Layer<'_>], own: &[config::Layer]) {
        let mut config = Value::Null;
        for layer in layers {
            let before = config.clone();
            drop(layer.apply(&mut config));
            match layer {
                Layer::Cluster(base) => self.add(fields::chosen(base), &Source::Cluster),
                Layer::Host(set) => self.add(fields::leaves(set), &Source::Host),
                Layer::Profile(set) => self.add(fields::leaves(set), &Source::Profile),
                Layer::Pool(set) => self.add(fields::leaves(set), &Source::Pool),
                Layer::Reservations(set) => self.add(fields::leaves(set), &Source::Reservations),
                Layer::Defaults(set) => self.add(fields::leaves(set), &Source::Default),
                Layer::Patch(patch) => {
                    let is_named = |path: &[String]| {
                        patch.kind != PatchKind::Json && !fields::get(&patch.body, path).is_null()
                    };
                    let mut set = fields::chosen(&config);
                    set.retain(|(path, value)| {
                        is_named(path) || fields::get(&before, path) != value
                    });
                    let mut removed = fields::chosen(&before);
                    removed.retain(|(path, _)| fields::get(&config, path).is_null());
                    set.extend(removed.into_iter().map(|(path, _)| (path, Value::Null)));
                    let file = patch.file.clone();
                    self.add(set, &Source::Patch { file });
                }
                Layer::Own(_) => {
                    for layer in own {
                        let settings = layer.config.agent.kubelet.clone().into();
                        self.add(fields::leaves(&settings), &source_of(layer));
                    }
                }
            }
        }
    }

    fn add(&mut self, leaves: Vec<(FieldPath, Value)>, source: &Source) {
        self.0.extend(leaves.into_iter().map(|(path, value)| Claim {
            path,
            value,
            source: source.clone(),
        }));
    }

    fn add_flag(&mut self, flag: &Flag, source: &Source) {
        let mut set = fields::set_by(flag);
        if set.is_empty() {
            set.push((vec![format!("--{}", flag.name)], flag.value.as_str().into()));
        }
        self.add(set, source);
    }

    /// Each claim that stands, with those that it has replaced.
    pub fn winners(&self) -> Vec<(&Claim, Vec<&Claim>)> {
        let mut winners: Vec<(&Claim, Vec<&Claim>)> = Vec::new();
        for claim in &self.0 {
            let replaced = winners.extract_if(.., |(earlier, _)| claim.replaces(earlier));
            let losers = replaced
                .flat_map(|(earlier, losers)| losers.into_iter().chain([earlier]))
                .collect();
            winners.push((claim, losers));
        }
        winners
    }

    /// The settings that someone has made for this node, and that have no effect.
    pub fn overridden(&self) -> Vec<Problem> {
        let mut problems = Vec::new();
        for (winner, mut losers) in self.winners() {
            losers.retain(|loser| is_a_surprise(winner, loser) && !winner.agrees_with(loser));
            for loser in losers {
                let value = |claim: &Claim| shortened(&claim.text(), MAX_VALUE_CHARS);
                let problem = format!(
                    "{}: {} from {} has no effect, because {} sets {}",
                    loser.name(),
                    value(loser),
                    loser.source,
                    winner.source,
                    value(winner)
                );
                let fix = "remove the one that you do not want";
                let reason = Reason::SettingOverridden;
                problems.push(Problem::new(Level::Warning, reason, problem, fix));
            }
        }
        problems
    }
}

/// The names of those `settings` that a kubelet does not have, whatever is the cause.
pub fn without_effect(settings: &Map<String, Value>, kubelet: &Effective) -> Vec<String> {
    let claim = |(path, value)| Claim {
        path,
        value,
        source: Source::Pool,
    };
    let by_flags = Vec::from_iter(kubelet.flags.iter().flat_map(fields::set_by).map(claim));
    let has_effect = |wanted: &Claim| match by_flags.iter().rfind(|flag| flag.replaces(wanted)) {
        Some(flag) => flag.agrees_with(wanted),
        None => {
            wanted.value == json!({}) || *fields::get(&kubelet.config, &wanted.path) == wanted.value
        }
    };
    let wanted = fields::leaves(&settings.clone().into())
        .into_iter()
        .map(claim);
    wanted
        .filter(|it| !has_effect(it))
        .map(|it| it.name())
        .collect()
}

fn source_of(layer: &config::Layer) -> Source {
    Source::File {
        file: layer.file.clone(),
        generated: layer.is_generated,
    }
}

/// An admin's own files are there to override each other, the pool and what `adopt` has found.
fn is_a_surprise(winner: &Claim, loser: &Claim) -> bool {
    let was_not_chosen = matches!(
        loser.source,
        Source::Cluster
            | Source::Host
            | Source::DropIn { .. }
            | Source::Flag { unit: true, .. }
            | Source::Flag { file: None, .. }
    );
    match (&winner.source, &loser.source) {
        _ if was_not_chosen || winner.source == loser.source || loser.value == json!({}) => false,
        (Source::File { .. }, Source::Reservations) => false,
        (Source::File { .. }, Source::Patch { .. }) => true,
        (Source::File { generated, .. }, _) => *generated,
        (
            Source::Flag {
                generated, unit, ..
            },
            Source::Flag { .. },
        ) => *generated || *unit,
        (Source::Flag { .. } | Source::DropIn { .. }, _) => true,
        _ => false,
    }
}
