//! Who asks for a pass, and so what it may do.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use super::Decision;
use crate::api::{Problem, Reason};
use crate::bootstrap::control_plane::Delegate;
use crate::config::{Agent, Config, Input, Loaded, RestartPolicy, Timeout};
use crate::error::{Error, Result};
use crate::state::State;

pub struct Intent<'a> {
    pub caller: Caller<'a>,
    /// The configuration, or why it cannot be read. The guard and `adopt` go by the state alone.
    pub loaded: Option<Result<&'a Loaded, &'a Error>>,
    /// A state to start from in place of the stored one.
    pub state: Option<State>,
    pub dry_run: bool,
    /// Is given the decision before anything is written.
    pub show: &'a dyn Fn(&Decision) -> Result<()>,
}

pub enum Caller<'a> {
    Join(Joining<'a>),
    Apply(Applying),
    /// `status` and `check`, which never execute.
    Status,
    Daemon(Upkeep),
    /// Without the lock or a readable state, the guard mends the files and records nothing.
    Guard {
        keeps_state: bool,
    },
    Adopt,
}

/// What an admin allows `apply` beyond the usual.
#[derive(Clone, Copy, Debug, Default)]
pub struct Applying {
    /// Take in the cluster's `kubelet-config`.
    pub from_cluster: bool,
    /// Make a change that needs a drain, if the node is drained.
    pub drained: bool,
}

/// What the bootstrap hands to the pass.
pub struct Joining<'a> {
    /// Where the configuration is saved, once the join has been proved.
    pub input: &'a Input,
    pub new_credential: bool,
    /// New texts for `kubelet.conf` and the CA.
    pub cluster_files: Vec<(PathBuf, String)>,
    /// The API server's new address.
    pub moved_to: Option<String>,
    /// For a control plane that has yet to join.
    pub delegate: Option<Delegate<'a>>,
}

/// What the daemon remembers from its earlier passes.
#[derive(Default)]
pub struct Upkeep {
    /// The digest of a change whose time in `restart.spread` has come.
    pub due: Option<String>,
    /// Labels and annotations that someone keeps changing back, and that are left alone for now.
    pub contested: BTreeSet<String>,
    /// The problems that have lasted longer than an ordinary restart.
    pub lasting: BTreeSet<Reason>,
    /// Why the last attempt at the change with this digest was held back.
    pub held: Option<(String, Problem)>,
    /// Problems that only the daemon knows of.
    pub problems: Vec<Problem>,
    /// The last configuration that could be read, whose policies outlive a broken one.
    pub last_good: Box<Agent>,
}

impl<'a> Intent<'a> {
    pub fn new(caller: Caller<'a>, loaded: Option<Result<&'a Loaded, &'a Error>>) -> Self {
        Self {
            dry_run: matches!(caller, Caller::Status),
            caller,
            loaded,
            state: None,
            show: &|_| Ok(()),
        }
    }

    pub fn config(&self) -> Option<&'a Config> {
        Some(&self.loaded?.ok()?.config)
    }

    pub fn timeout(&self, which: Timeout) -> Duration {
        self.config()
            .unwrap_or(&Config::default())
            .join
            .timeout(which)
    }

    pub fn policies(&self) -> Option<&Agent> {
        let configured = self.config().map(|config| &config.agent);
        configured.or(self.upkeep().map(|upkeep| &*upkeep.last_good))
    }

    pub fn restart_policy(&self) -> RestartPolicy {
        self.policies()
            .and_then(|agent| agent.restart_policy)
            .unwrap_or_default()
    }

    /// The checks that `ignorePreflightErrors` names.
    pub fn waived(&self) -> &[String] {
        self.config()
            .map_or(&[], |config| &config.join.registration.ignored_checks)
    }

    pub fn joining(&self) -> Option<&Joining<'a>> {
        match &self.caller {
            Caller::Join(joining) => Some(joining),
            _ => None,
        }
    }

    pub fn applying(&self) -> Applying {
        match self.caller {
            Caller::Apply(applying) => applying,
            _ => Applying::default(),
        }
    }

    /// Whether an admin is there to be shown the node's settings.
    pub fn is_attended(&self) -> bool {
        matches!(self.caller, Caller::Apply(_) | Caller::Status)
    }

    pub fn upkeep(&self) -> Option<&Upkeep> {
        match &self.caller {
            Caller::Daemon(upkeep) => Some(upkeep),
            _ => None,
        }
    }

    pub fn is_guard(&self) -> bool {
        matches!(self.caller, Caller::Guard { .. })
    }

    pub fn keeps_state(&self) -> bool {
        !matches!(self.caller, Caller::Guard { keeps_state: false })
    }
}
