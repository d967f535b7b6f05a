//! What a pass is allowed to do.

use std::path::PathBuf;
use std::time::Duration;

use crate::api::member::Terms;
use crate::bootstrap::control_plane::Delegate;
use crate::cluster::Api;
use crate::config::{Agent, Config, Input, Loaded, RestartPolicy, Timeout};
use crate::error::{Error, Result};
use crate::marks::Rules;

pub struct Intent {
    pub config: Configured,
    pub restart: Restart,
    pub repair: Repair,
    pub record: Record,
    /// Which labels and annotations may be claimed, and which must be left alone.
    pub marks: Rules,
}

/// Where the wanted settings come from.
#[derive(Clone)]
pub enum Configured {
    /// They are the applied ones. No configuration is read.
    AsApplied,
    Loaded {
        loaded: Box<Loaded>,
        /// The cluster's `kubelet-config` may become the new base.
        from_cluster: bool,
    },
    /// The policies of the last configuration that could be read outlive a broken one.
    Unreadable { error: Error, last_good: Box<Agent> },
}

/// When the kubelet may be restarted.
pub enum Restart {
    Never,
    /// systemd is starting it already, and waits for this pass.
    Underway,
    /// Only under `restart.policy: Automatic` or in a pool's turn, and only for the change with the digest `due`.
    ByPolicy {
        due: Option<String>,
    },
    /// For the change that the pool offers. Such a plan is the member's verdict, and is never run.
    AsIfInTurn,
    IfNeeded(Drain),
    /// If needed, and also to register the Node or to read a new credential.
    ToRegister(Box<Registration>),
}

/// Who empties the node for a change that needs that.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Drain {
    #[default]
    Nobody,
    /// The admin says that it is done.
    Done,
    IfNeeded(Eviction),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Eviction {
    pub timeout: Duration,
    pub delete_emptydir_data: bool,
}

impl Eviction {
    pub fn under(terms: Terms) -> Option<Self> {
        let Terms::Drain {
            timeout_seconds,
            delete_empty_dir_data,
        } = terms
        else {
            return None;
        };
        Some(Self {
            timeout: Duration::from_secs(timeout_seconds.into()),
            delete_emptydir_data: delete_empty_dir_data,
        })
    }
}

/// What may be written without a restart. An interrupted change is always finished or undone.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Repair {
    Nothing,
    MissingFiles,
    /// Once other writers are done: missing files, live settings, and edits under `drift: Repair`.
    ByPolicy,
    /// All of the wanted settings, or none of them.
    Everything,
}

/// What is written besides the files. Each includes those before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Record {
    Nothing,
    State,
    Events,
    /// The condition, the report, and an Event for each problem, with at most so many Events in all.
    Report {
        events: u32,
    },
}

/// What a registration needs, and what the bootstrap has left for it to write.
pub struct Registration {
    pub api: Api,
    /// Where the configuration is saved, once the Node is verified.
    pub input: Input,
    pub new_credential: bool,
    /// New texts for `kubelet.conf` and the CA.
    pub cluster_files: Vec<(PathBuf, String)>,
    /// The API server's new address.
    pub moved_to: Option<String>,
    /// For a control plane that has yet to join.
    pub delegate: Option<Delegate>,
    /// Whether a change that has only just been rolled back may be tried again.
    pub may_repeat_a_failure: bool,
}

impl Configured {
    pub fn of(loaded: Result<Loaded>, last_good: &Agent) -> Self {
        match loaded {
            Ok(loaded) => loaded.into(),
            Err(error) => Self::Unreadable {
                error,
                last_good: last_good.clone().into(),
            },
        }
    }
}

impl From<Loaded> for Configured {
    fn from(loaded: Loaded) -> Self {
        Self::Loaded {
            loaded: loaded.into(),
            from_cluster: false,
        }
    }
}

impl Intent {
    pub fn new(config: Configured, restart: Restart, repair: Repair, record: Record) -> Self {
        Self {
            config,
            restart,
            repair,
            record,
            marks: Rules::default(),
        }
    }

    pub fn read_only(config: Configured) -> Self {
        Self::new(config, Restart::Never, Repair::Nothing, Record::Nothing)
    }

    pub fn loaded(&self) -> Option<&Loaded> {
        match &self.config {
            Configured::Loaded { loaded, .. } => Some(loaded),
            _ => None,
        }
    }

    pub fn timeout(&self, which: Timeout) -> Duration {
        match self.loaded() {
            Some(loaded) => loaded.config.join.timeout(which),
            None => Config::default().join.timeout(which),
        }
    }

    pub fn policies(&self) -> Option<&Agent> {
        match &self.config {
            Configured::AsApplied => None,
            Configured::Loaded { loaded, .. } => Some(&loaded.config.agent),
            Configured::Unreadable { last_good, .. } => Some(last_good),
        }
    }

    pub fn restart_policy(&self) -> RestartPolicy {
        let policy = self.policies().and_then(|agent| agent.restart_policy);
        policy.unwrap_or_default()
    }

    /// The checks that `ignorePreflightErrors` names.
    pub fn waived(&self) -> &[String] {
        self.loaded().map_or(&[], |loaded| {
            &loaded.config.join.registration.ignored_checks
        })
    }

    pub fn registration(&self) -> Option<&Registration> {
        match &self.restart {
            Restart::ToRegister(registration) => Some(registration),
            _ => None,
        }
    }

    pub fn is_drained(&self) -> bool {
        matches!(self.restart, Restart::IfNeeded(Drain::Done))
    }

    pub fn eviction(&self) -> Option<Eviction> {
        match self.restart {
            Restart::IfNeeded(Drain::IfNeeded(eviction)) => Some(eviction),
            _ => None,
        }
    }

    /// Whether an admin's command asks for the restart, and so sets its terms.
    pub fn is_attended(&self) -> bool {
        matches!(self.restart, Restart::IfNeeded(_) | Restart::ToRegister(_))
    }

    /// An admin tries the installed kubelet again, and so does a pool that names it. `status` shows what that would do.
    pub fn may_leave_a_kept_kubelet(&self) -> bool {
        matches!(self.restart, Restart::IfNeeded(_) | Restart::Never)
    }

    pub fn start_is_underway(&self) -> bool {
        matches!(self.restart, Restart::Underway)
    }
}
