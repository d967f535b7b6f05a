//! The turn of a host that is in no cluster: an unattended join, or nothing.

use std::time::Duration;

use super::{Daemon, Notes};
use crate::api::{Level, Problem, Reason};
use crate::commands::join;
use crate::config::Loaded;
use crate::error::{Cause, Result};
use crate::model::sha256;
use crate::pass::status::{Phase, Status};
use crate::state::Membership;

impl Daemon {
    pub(super) async fn join_or_idle(
        &mut self,
        membership: &Membership,
        loaded: &Result<Loaded>,
        notes: &mut Notes,
    ) -> Status {
        (self.session, self.health) = (None, None);
        let config = match loaded {
            Err(error) => {
                return Status::unjoined(
                    membership,
                    Some(Problem::of(
                        Level::Error,
                        Reason::InvalidConfiguration,
                        error,
                    )),
                );
            }
            Ok(loaded) if !join::may_join_unattended(membership, &loaded.config) => {
                return Status::unjoined(membership, None);
            }
            Ok(loaded) => &loaded.config,
        };
        let token = config.token().ok().flatten().map(|token| token.id);
        let attempt = sha256(format!("{token:?} {}", config.to_saved_text()).as_bytes());
        // Whoever denied the request would only have to deny it again.
        if let Some((_, denial)) = self
            .denied
            .as_ref()
            .filter(|(denied, _)| *denied == attempt)
        {
            notes
                .problems
                .push(Problem::of(Level::Error, Reason::JoinFailed, denial));
        } else {
            self.borrow_the_kubelets_proxy().await;
            match join::join(
                &self.configuration.input,
                &self.system,
                join::Options {
                    unattended: true,
                    ..Default::default()
                },
            )
            .await
            {
                Ok(outcome) => {
                    tracing::info!("joined as Node {}", outcome.node_name);
                    notes.again_in(Duration::ZERO);
                }
                Err(error) => {
                    self.fail(&error, Reason::JoinFailed, notes);
                    self.denied = if error.is_caused_by(Cause::Denial) {
                        Some((attempt, error))
                    } else {
                        None
                    };
                }
            }
        }
        Status {
            phase: Phase::Joining,
            node: None,
            problems: Vec::new(),
        }
    }
}
