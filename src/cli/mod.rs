//! Arguments, output and exit codes. No other module prints.

mod args;
mod generate;
mod join_flags;
mod log;
mod output;

use std::process::ExitCode;

use clap::Parser;

use crate::error::{Context, Error, Kind, Result};
use crate::reconcile::{check, inspect, join};
use args::{Cli, Command};
use output::Printer;

/// Runs the command line of this process, and returns its exit code.
pub fn main() -> ExitCode {
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) => return output::usage(&error),
    };
    log::start(cli.verbosity);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().context("cannot start");
    let result = runtime.and_then(|runtime| {
        let result = runtime.block_on(run(cli));
        // A name lookup that nobody waits for any more must not hold up the exit.
        runtime.shutdown_background();
        result
    });
    match result {
        Ok(None) => ExitCode::SUCCESS,
        Ok(Some(failure)) => ExitCode::from(failure as u8),
        Err(error) => {
            tracing::error!("{error}");
            ExitCode::from(error.kind as u8)
        }
    }
}

/// `Some` is a failure that the command's own output has explained.
async fn run(cli: Cli) -> Result<Option<Kind>> {
    if cli.rootfs.is_some() {
        return Err(Error::config("--rootfs is not supported")
            .fix("run nodereg on the host itself: it needs the host's systemd"));
    }
    if cli.vmodule.is_some() {
        tracing::warn!("--vmodule has no effect; use -v");
    }
    let printer = Printer(cli.output);
    match cli.command {
        Command::Join { source, flags, wait_ready } => {
            let input = source.input(flags.to_config()?)?;
            printer.outcome(&join::join(&input, join::Options { wait_ready }).await?, "joined")?;
        }
        Command::Check { source, flags } => {
            let report = check::check(&source.input(flags.to_config()?)?).await?;
            printer.findings(&report.findings)?;
            return Ok(report.failure);
        }
        Command::Render { source, flags, kubelet_version } => {
            printer
                .rendering(&inspect::render(&source.input(flags.to_config()?)?, kubelet_version).await?)?;
        }
        Command::Info { source, kubelet_version, feature_gates, cri_socket } => {
            let gates = join_flags::gates(&feature_gates)?;
            printer.document(
                &inspect::info(&source.input(Default::default())?, kubelet_version, gates, cri_socket)
                    .await?,
            )?;
        }
        Command::Generate { directory } => generate::generate(&directory)?,
    }
    Ok(None)
}
