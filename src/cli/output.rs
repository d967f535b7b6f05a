//! Results, on stdout: for people, or as JSON.

use std::io::{ErrorKind, Write};
use std::process::ExitCode;

use clap::error::ContextValue;
use secrecy::{ExposeSecret, SecretString};
use serde::Serialize;
use serde_json::json;

use super::flags::Format;
use super::log::harmless;
use super::status::describe_allocatable;
use crate::api::Finding;
use crate::commands::apply::Applied;
use crate::commands::inspect::Rendering;
use crate::error::{ErrorContext, HIDDEN, Kind, Result};
use crate::model::{join, paths};
use crate::pass::Outcome;
use crate::yaml;

pub struct Printer(pub Format);

impl Printer {
    /// Prints `value` as JSON, or else `text`.
    pub fn either(&self, value: &impl Serialize, text: impl FnOnce() -> String) -> Result<()> {
        match self.0 {
            Format::Json => write(
                &(serde_json::to_string_pretty(value).context("cannot encode the result")? + "\n"),
            ),
            Format::Text | Format::Wide => write(&harmless(&text())),
        }
    }

    /// Prints what only people need. JSON has it as a field.
    pub fn text(&self, text: &str) -> Result<()> {
        if self.0 != Format::Json {
            write(&harmless(text))
        } else {
            Ok(())
        }
    }

    /// The one place where a token is printed.
    pub fn join_command(&self, command: &SecretString) -> Result<()> {
        let command = command.expose_secret();
        match self.0 {
            Format::Json => self.document(&json!({"command": command})),
            Format::Text | Format::Wide => write(&format!("{command}\n")),
        }
    }

    pub fn preview(&self, outcome: &Outcome) -> Result<()> {
        self.text(if outcome.dry_run { &outcome.diff } else { "" })
    }

    pub fn document(&self, value: &impl Serialize) -> Result<()> {
        let text = yaml::for_display(&json!(value))?;
        self.either(value, || text)
    }

    /// `done` is what happened to the node, such as "joined".
    pub fn outcome(&self, outcome: &Outcome, done: &str) -> Result<()> {
        self.either(outcome, || last_line(outcome, done))
    }

    /// The last line says "in line" only if that is true.
    pub fn applied(&self, applied: &Applied) -> Result<()> {
        let outcome = &applied.outcome;
        let name = &applied.outcome.node_name;
        if let Some(allocatable) = applied
            .allocatable
            .as_ref()
            .filter(|_| outcome.dry_run && outcome.failure.is_none())
        {
            self.text(&format!(
                "Allocatable: {}\n",
                describe_allocatable(allocatable)
            ))?;
        }
        if let Some(pods) = applied.drain.as_ref().filter(|_| outcome.dry_run) {
            let evictions =
                String::from_iter(pods.iter().map(|pod| format!("Would evict {pod}\n")));
            self.text(&format!("Would cordon Node {name}\n{evictions}"))?;
        }
        let mut reasons: Vec<String> = applied
            .problems
            .iter()
            .map(|problem| problem.name.to_string())
            .collect();
        reasons.dedup();
        let verb = if outcome.dry_run {
            "would not be"
        } else {
            "is not"
        };
        self.either(applied, || {
            if applied.in_line {
                last_line(outcome, "in line with its configuration")
            } else {
                format!(
                    "Node {name} {verb} in line with its configuration: {}.\n",
                    reasons.join(", ")
                )
            }
        })
    }

    pub fn findings(&self, findings: &[Finding]) -> Result<()> {
        let errors = findings.iter().filter(|finding| finding.blocks()).count();
        self.either(&json!({"ok": errors == 0, "findings": findings}), || {
            let lines = join(findings.iter().map(|finding| format!("{finding}\n")), "");
            format!(
                "{lines}errors: {errors}, warnings: {}\n",
                findings.len() - errors
            )
        })
    }

    pub fn rendering(&self, rendering: &Rendering) -> Result<()> {
        self.either(rendering, || {
            let (role, route) = if rendering.control_plane { ("control plane", "through the API") } else { ("worker", "by flag") };
            let taints = match rendering.taints.as_slice() {
                [] => "no taints".to_owned(),
                taints => format!("tainted {route}: {}", join(taints, ", ")),
            };
            format!(
                "# Node {}, a {role}, {taints}\n\n# {}\n{}\n# {}\n{}\n# {} (over kubeadm's defaults; a join uses the cluster's)\n{}",
                rendering.node_name,
                paths::ENV_FILE,
                rendering.env_file,
                paths::INSTANCE_CONFIG,
                rendering.instance_config,
                paths::KUBELET_CONFIG,
                rendering.kubelet_config,
            )
        })
    }
}

fn last_line(outcome: &Outcome, done: &str) -> String {
    let name = &outcome.node_name;
    let restart = if outcome.restarted {
        ", and the kubelet started"
    } else {
        ""
    };
    match (outcome.changed, outcome.dry_run) {
        (false, _) => format!("Node {name} is already {done}: nothing to change.\n"),
        (true, true) => format!("Dry run: Node {name} would be {done}{restart}.\n"),
        (true, false) => format!("Node {name} is {done}.\n"),
    }
}

/// The first row is the header, and says how many columns are shown.
pub fn table(rows: &[Vec<String>]) -> String {
    let mut widths = vec![0; rows.first().map_or(0, Vec::len)];
    for row in rows {
        for (width, cell) in widths.iter_mut().zip(row) {
            *width = cell.chars().count().max(*width);
        }
    }
    let line = |row: &Vec<String>| {
        let padded = row
            .iter()
            .zip(&widths)
            .map(|(cell, width)| format!("{cell}{}", " ".repeat(width - cell.chars().count())));
        format!("{}\n", join(padded, "  ").trim_end())
    };
    rows.iter().map(line).collect()
}

/// A reader that has seen enough, such as `head`, is no failure.
fn write(text: &str) -> Result<()> {
    let mut stdout = std::io::stdout();
    match stdout
        .write_all(text.as_bytes())
        .and_then(|()| stdout.flush())
    {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write the result"),
    }
}

/// Prints help, or a usage error without any secret that was typed in the wrong place.
pub fn usage(mut error: clap::Error) -> ExitCode {
    if !error.use_stderr() {
        drop(error.print());
        return ExitCode::SUCCESS;
    }
    // clap would drop some control characters from the words that it quotes, and break the line at others.
    let quoted = error.context().filter_map(|(kind, value)| match value {
        ContextValue::String(word) => Some((kind, without_secrets(word).replace('\n', r"\n"))),
        _ => None,
    });
    for (kind, word) in Vec::from_iter(quoted) {
        error.insert(kind, ContextValue::String(word));
    }
    drop(std::io::stderr().write_all(without_secrets(&error.to_string()).as_bytes()));
    ExitCode::from(Kind::Config as u8)
}

fn without_secrets(text: &str) -> String {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric());
    let keys = words.filter(|word| crate::model::secret::is_certificate_key(word));
    harmless(&keys.fold(text.to_owned(), |text, key| text.replace(key, HIDDEN)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_takes_a_cell_that_is_wider_than_a_format_can_pad() {
        let wide = "x".repeat(70_000);
        assert_eq!(
            table(&[vec!["A".into()], vec![wide.clone()]]),
            format!("A\n{wide}\n")
        );
    }
}
