//! `nodereg settings`: each setting that the kubelet gets, and where it comes from.

use std::path::Path;

use serde::Serialize;
use serde_json::Value;

use crate::config::{Input, kubelet_fields};
use crate::error::{Error, Result};
use crate::host::Context;
use crate::host::system::System;
use crate::model::effective::Effective;
use crate::model::{fields, flag};
use crate::pass::{ClusterAccess, Intent, Pass};
use crate::render::sources::{self, Claim, Claims, Source};
use crate::state::{self, Membership};
use crate::{disk, yaml};

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Setting {
    #[serde(flatten)]
    pub winner: Entry,
    /// Whether the kubelet still runs with another value, or with none.
    pub pending: bool,
    pub overrides: Vec<Entry>,
}

#[derive(Debug, Serialize)]
pub struct Entry {
    pub name: String,
    pub value: String,
    pub source: Source,
    pub line: Option<usize>,
}

/// `name` is a field in any case, with all that lies under it, or a flag.
pub async fn settings(
    context: &Context<'_, impl System>,
    input: &Input,
    name: Option<&str>,
) -> Result<Vec<Setting>> {
    let state = Membership::load(&context.root)?.joined()?;
    let loaded = input.load(&state::known_node(Some(&state)))?;
    let intent = Intent::read_only(loaded.clone().into());
    let pass = Pass::plan(context, state, ClusterAccess::OwnCredential, intent).await?;
    let observed = &pass.observed;
    let wanted = observed.wanted.as_ref().map_err(Clone::clone)?;
    for remedy in &wanted.remedies {
        tracing::warn!("{remedy}");
    }
    let claims = Claims::on_the_kubelet(
        &wanted.spec,
        &wanted.base,
        &loaded.layers,
        &wanted.files,
        observed.kubelet(),
    );
    let mut running = observed.settings_in_use();
    if let Some(process) = observed.kubelet().process() {
        running.flags.clone_from(&process.flags);
    }

    let unmasked = observed.unmasked();
    let mut settings = Vec::new();
    for (winner, losers) in claims.winners() {
        let arrives = value_in(&wanted.effective, winner);
        let is_asked_for = name.is_none_or(|name| is_named(winner, name));
        // A null removes its field, so it is listed though nothing arrives. Any other value that
        // does not arrive has been left out.
        if is_asked_for && (arrives.is_some() || winner.value.is_null()) {
            settings.push(Setting {
                winner: Entry::of(winner),
                pending: unmasked.contains(&winner.name())
                    || (!is_for_registration(winner) && arrives != value_in(&running, winner)),
                overrides: losers.into_iter().rev().map(Entry::of).collect(),
            });
        }
    }
    settings.sort_by_key(|it| (it.winner.name.starts_with('-'), it.winner.name.clone()));
    match name {
        Some(name) if settings.is_empty() && !is_known(name) => {
            let fix = match kubelet_fields::closest(name) {
                Some(known) => format!("did you mean {known}?"),
                None => "`nodereg settings` lists them".to_owned(),
            };
            let problem = format!("the kubelet has no setting {name:?} that nodereg knows");
            Err(Error::config(problem).fix(fix))
        }
        _ => Ok(settings),
    }
}

fn is_known(name: &str) -> bool {
    kubelet_fields::is_known(name.split('.').next().unwrap_or_default())
        || fields::of_flag(name.trim_start_matches('-')).is_some()
}

fn is_named(claim: &Claim, name: &str) -> bool {
    let flag = name.trim_start_matches('-');
    let names = [
        Some(name.to_owned()),
        Some(format!("--{flag}")),
        fields::of_flag(flag).map(|path| path.join(".")),
    ];
    let own = format!("{}.", claim.name().to_lowercase());
    names
        .into_iter()
        .flatten()
        .map(|name| format!("{}.", name.to_lowercase()))
        .any(|name| own.starts_with(&name) || name.starts_with(&own))
}

fn is_for_registration(claim: &Claim) -> bool {
    let flags = [flag::NODE_LABELS, flag::TAINTS, flag::HOSTNAME_OVERRIDE];
    matches!(&claim.source, Source::Flag { flag, .. } if flags.contains(&flag.as_str()))
}

/// What `settings` have in the place of this claim: its flag, or else its field.
fn value_in(settings: &Effective, claim: &Claim) -> Option<String> {
    let mut by_flags = settings.flags.iter().rev().flat_map(fields::set_by);
    if let Some((_, value)) = by_flags.find(|(path, _)| claim.path.starts_with(path)) {
        return Some(sources::text_of(&value));
    }
    match &claim.source {
        Source::Flag { flag, .. } if fields::of_flag(flag).is_none() => {
            settings.flag(flag).map(str::to_owned)
        }
        _ => Some(fields::get(&settings.config, &claim.path))
            .filter(|value| **value != Value::Null)
            .map(sources::text_of),
    }
}

impl Entry {
    fn of(claim: &Claim) -> Self {
        Self {
            name: claim.name(),
            value: claim.text(),
            source: claim.source.clone(),
            line: line_of(claim),
        }
    }
}

fn line_of(claim: &Claim) -> Option<usize> {
    let text = |file: &Path| disk::read(file).ok().flatten();
    let under = |keys: &[&str], rest: &[String]| {
        let keys = keys.iter().copied().map(String::from);
        Vec::from_iter(keys.chain(rest.iter().cloned()))
    };
    match &claim.source {
        Source::File { file, .. } => yaml::line_of(&text(file)?, &under(&["kubelet"], &claim.path)),
        Source::DropIn { file } => yaml::line_of(&text(file)?, &claim.path),
        Source::Flag {
            flag, file, unit, ..
        } => {
            let text = text(file.as_ref()?)?;
            if *unit {
                let flag = format!("--{flag}");
                let sets_it =
                    |line: &str| !line.trim_start().starts_with('#') && line.contains(&flag);
                let (_, number) = text.lines().zip(1..).filter(|it| sets_it(it.0)).last()?;
                return Some(number);
            }
            // v1beta4 has a list of names and values, where v1beta3 has a mapping.
            let line_at = |keys: &[&str]| yaml::line_of(&text, &under(keys, &[]));
            line_at(&["nodeRegistration", "kubeletExtraArgs", "name", flag])
                .or_else(|| line_at(&["nodeRegistration", "kubeletExtraArgs", flag]))
        }
        _ => None,
    }
}
