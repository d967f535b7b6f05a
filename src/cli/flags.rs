//! The flags that several commands share.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, ValueEnum};

use crate::cluster::{Api, user};
use crate::config::{Config, Input};
use crate::error::Result;
use crate::model::{duration, paths};
use crate::pass::{Drain, Eviction};

#[derive(Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
    /// Text, with more columns where the result is a table
    Wide,
}

#[derive(Args)]
pub struct Kubeconfig {
    /// The cluster's kubeconfig [default: $KUBECONFIG, or ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context [default: the current one]
    #[arg(long, value_name = "NAME")]
    pub context: Option<String>,
}

impl Kubeconfig {
    pub fn connect(&self) -> Result<Api> {
        user::require(self.kubeconfig.as_deref(), self.context.as_deref())
    }
}

#[derive(Args, Default)]
pub struct ConfigFlag {
    /// A file with a JoinConfiguration, an AgentConfiguration or both; it wins over /etc/nodereg
    #[arg(long, value_name = "FILE")]
    pub(super) config: Option<PathBuf>,
}

impl ConfigFlag {
    pub fn input(&self, flags: Config) -> Result<Input> {
        let directory =
            std::env::var_os("NODEREG_CONFIG_DIR").unwrap_or_else(|| paths::CONFIG_DIR.into());
        Input::new(directory.into(), self.config.as_deref(), flags)
    }
}

#[derive(Args)]
pub struct DrainFlags {
    /// If the change needs it: cordon the Node, evict its pods, and lift the cordon afterwards
    #[arg(long, conflicts_with_all = ["offline", "drained"])]
    drain: bool,
    /// How long the drain may take; after that nothing is changed
    #[arg(long, value_name = "DURATION", default_value = "10m", requires = "drain", value_parser = positive_duration)]
    drain_timeout: Duration,
    /// Also evict pods that have an emptyDir volume, whose data is then lost
    #[arg(long, requires = "drain")]
    delete_emptydir_data: bool,
    /// Make a change that needs a drain, on a node that you have drained
    #[arg(long, conflicts_with = "offline")]
    drained: bool,
}

impl From<DrainFlags> for Drain {
    fn from(flags: DrainFlags) -> Self {
        let eviction = Eviction {
            timeout: flags.drain_timeout,
            delete_emptydir_data: flags.delete_emptydir_data,
        };
        match (flags.drain, flags.drained) {
            (true, _) => Self::IfNeeded(eviction),
            (_, true) => Self::Done,
            _ => Self::Nobody,
        }
    }
}

/// To kubectl, zero means no limit, so it is refused rather than taken for no patience.
fn positive_duration(text: &str) -> Result<Duration, &'static str> {
    let duration = duration(text).filter(|it| !it.is_zero());
    duration.ok_or("use a positive duration such as 90s, 10m or 1h")
}
