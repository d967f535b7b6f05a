//! `nodereg controller` and `nodereg token`: their flags and their output.

use std::net::SocketAddr;
use std::time::Duration;

use clap::{Args, Subcommand};
use serde_json::json;

use super::flags::Kubeconfig;
use super::output::{self, Printer};
use crate::commands::token::{self, Listed};
use crate::controller;
use crate::error::{Error, Result};
use crate::model::{duration, some_of};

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
    /// Make a bootstrap token that cannot become another node, and print the command that joins with it
    Create {
        #[command(flatten)]
        cluster: Kubeconfig,
        /// The NodePool that nodes become members of
        #[arg(long, value_name = "NAME")]
        pool: Option<String>,
        /// The token works once, and for this name alone, even if that Node exists
        #[arg(long, value_name = "NAME")]
        node: Option<String>,
        /// How long the token lasts; 0 is for ever
        #[arg(long, value_name = "DURATION", default_value = "24h", value_parser = lifetime)]
        ttl: Duration,
    },
    /// Show the bootstrap tokens that work now, and which of them can become any node
    List {
        #[command(flatten)]
        cluster: Kubeconfig,
    },
    /// Revoke a bootstrap token. Nodes that have joined with it stay
    Delete {
        #[command(flatten)]
        cluster: Kubeconfig,
        /// The part of the token before its dot
        id: String,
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
    match command {
        TokenCommand::Create {
            cluster,
            pool,
            node,
            ttl,
        } => {
            let node = node
                .as_deref()
                .map(str::parse)
                .transpose()
                .map_err(|it: Error| it.at("--node"))?;
            printer.join_command(
                &token::create(&cluster.connect()?, pool.as_deref(), node.as_ref(), ttl).await?,
            )
        }
        TokenCommand::List { cluster } => {
            let tokens = token::list(&cluster.connect()?).await?;
            let open = Vec::from_iter(tokens.iter().filter(|it| it.unrestricted).map(|it| &it.id));
            if !open.is_empty() {
                let ids = some_of(&open);
                tracing::warn!(
                    "whoever holds one of these tokens can become any node, a control plane too: {ids}; revoke each that you do not need with `nodereg token delete`"
                );
            }
            printer.either(&tokens, || table(&tokens))
        }
        TokenCommand::Delete { cluster, id } => {
            let id = token::delete(&cluster.connect()?, &id).await?;
            printer.either(&json!({"id": id}), || format!("Token {id} is revoked.\n"))
        }
    }
}

fn table(tokens: &[Listed]) -> String {
    let row = |token: &Listed| {
        let admits = match &token.node {
            _ if token.unrestricted => "ANY NODE".to_owned(),
            Some(node) if token.used => format!("{node}, already used"),
            Some(node) => format!("{node}, once"),
            None => "new nodes".to_owned(),
        };
        let expires = token
            .expires
            .map_or("never".to_owned(), |time| format!("{time:.0}"));
        vec![
            token.id.clone(),
            expires,
            token.pool.clone().unwrap_or("-".to_owned()),
            admits,
        ]
    };
    let header = ["ID", "EXPIRES", "POOL", "ADMITS"]
        .map(str::to_owned)
        .to_vec();
    output::table(&Vec::from_iter(
        [header].into_iter().chain(tokens.iter().map(row)),
    ))
}
