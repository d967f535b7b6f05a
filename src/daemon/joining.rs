//! What the daemon does on a host that is in no cluster: an unattended join, or nothing.

use std::time::Duration;

use super::notes::Notes;
use crate::api::{Level, Problem, Reason};
use crate::commands::join::{self, Options};
use crate::config::{Config, Input};
use crate::error::Cause;
use crate::host::Context;
use crate::host::system::System;
use crate::model::sha256;

#[derive(Default)]
pub struct Joiner {
    /// A digest of the input whose request for a certificate was denied, and the denial.
    denied: Option<(String, Problem)>,
}

impl Joiner {
    pub async fn attempt(
        &mut self,
        context: &Context<'_, impl System>,
        input: &Input,
        config: &Config,
        notes: &mut Notes,
    ) {
        let token = config.token().ok().flatten().map(|token| token.id);
        let digest = sha256(format!("{token:?} {}", config.to_saved_text()).as_bytes());
        // Whoever denied the request would only have to deny it again.
        self.denied.take_if(|(denied, _)| *denied != digest);
        if let Some((_, denial)) = &self.denied {
            return notes.problems.push(denial.clone());
        }
        let options = Options {
            unattended: true,
            ..Options::default()
        };
        match Box::pin(join::join(context, input, options)).await {
            Ok(outcome) => {
                tracing::info!("joined as Node {}", outcome.node_name);
                notes.again_in(Duration::ZERO);
            }
            Err(error) => {
                if error.is_caused_by(Cause::Denial) {
                    let denial = Problem::of(Level::Error, Reason::JoinFailed, &error);
                    self.denied = Some((digest, denial));
                }
                notes.fail(Reason::JoinFailed, error);
            }
        }
    }
}
