//! `nodereg controller` and `nodereg token`: their flags and their output.

use std::net::SocketAddr;
use std::time::Duration;

use clap::{Args, Subcommand};

use super::flags::Kubeconfig;
use super::output::Printer;
use crate::error::Result;
use crate::model::duration;
use crate::{commands, controller};

#[derive(Args)]
pub struct ControllerFlags {
    #[command(flatten)]
    cluster: Kubeconfig,
    /// Serve /metrics and /healthz here, such as on 127.0.0.1:10291
    #[arg(long, value_name = "ADDRESS")]
    metrics_address: Option<SocketAddr>,
}

#[derive(Subcommand)]
pub enum TokenCommand {
    /// Make a bootstrap token for a pool, and print the command that joins with it
    Create {
        #[command(flatten)]
        cluster: Kubeconfig,
        /// The NodePool that nodes become members of
        #[arg(long, value_name = "NAME")]
        pool: String,
        /// How long the token lasts; 0 is for ever
        #[arg(long, value_name = "DURATION", default_value = "24h", value_parser = lifetime)]
        ttl: Duration,
    },
}

fn lifetime(text: &str) -> Result<Duration, &'static str> {
    duration(text).ok_or("write a duration such as 30m or 24h")
}

pub async fn controller(flags: ControllerFlags) -> Result<()> {
    let kubeconfig = flags.cluster.kubeconfig.as_deref();
    let context = flags.cluster.context.as_deref();
    controller::run(kubeconfig, context, flags.metrics_address).await
}

pub async fn token(command: TokenCommand, printer: &Printer) -> Result<()> {
    let TokenCommand::Create { cluster, pool, ttl } = command;
    printer.join_command(&commands::token::create(&cluster.connect()?, &pool, ttl).await?)
}
