//! The flags that several commands share.

use std::path::PathBuf;

use clap::{Args, ValueEnum};

use crate::cluster::{Api, user};
use crate::config::{Config, Input};
use crate::error::Result;
use crate::model::paths;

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
