//! Arguments, output and exit codes. No other module prints.

mod args;
mod as_kubeadm;
mod explain;
mod flags;
mod generate;
mod join_flags;
mod log;
mod nodes;
mod output;
mod pools;
mod profile;
mod reset;
mod settings;
mod status;

use std::process::ExitCode;

use clap::Parser;

use crate::commands::{self, adopt, apply, check, guard, inspect, join};
use crate::config::Config;
use crate::daemon;
use crate::error::{Error, ErrorContext, Kind, Result};
use crate::host::kubeadm::Kubeadm;
use crate::host::system::{ThisHost, WhichKubelet};
use crate::host::{self, Context};
use args::{Cli, Command};
use as_kubeadm::Invocation;
use flags::ConfigFlag;
use output::Printer;

/// Runs the command line of this process, and returns its exit code.
pub fn main() -> ExitCode {
    let args = match as_kubeadm::of(std::env::args_os().collect()) {
        Invocation::Own(args) => args,
        Invocation::HandOver(args) => {
            log::start(0, false);
            let error = Kubeadm::find().map_or_else(|error| error, |kubeadm| kubeadm.exec(&args));
            tracing::error!("{error}");
            return ExitCode::from(error.kind as u8);
        }
    };
    let cli = match Cli::try_parse_from(args) {
        Ok(cli) => cli,
        Err(error) => return output::usage(error),
    };
    log::start(
        cli.verbosity,
        matches!(cli.command, Command::Run | Command::Controller(_)),
    );
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .context("cannot start");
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
    let installed = || ConfigFlag::default().input(Config::default());
    let system = match cli.command {
        Command::Guard => ThisHost::during_a_start(),
        _ => ThisHost::default(),
    };
    let context = Context::of_this_host(&system);
    let as_root = || host::require_root().map(|()| &context);
    match cli.command {
        Command::Join {
            source,
            flags,
            wait_ready,
            change_endpoint,
        } => {
            let input = source.input(flags.to_config()?)?;
            let options = join::Options {
                wait_ready,
                change_endpoint,
                unattended: false,
            };
            let outcome = join::join(as_root()?, &input, options).await?;
            printer.preview(&outcome)?;
            printer.outcome(&outcome, "joined")?;
        }
        Command::Apply {
            source,
            dry_run,
            offline,
            from_cluster,
            drain,
            ignore_preflight_errors,
        } => {
            let mut flags = Config::default();
            flags.join.registration.ignored_checks = ignore_preflight_errors;
            let input = source.input(flags)?;
            let options = apply::Options {
                dry_run,
                offline,
                from_cluster,
                drain: drain.into(),
            };
            let apply = apply::Apply::plan(as_root()?, &input, options).await?;
            printer.text(&apply.pass.diff())?;
            let applied = apply.run(&context).await;
            let failure = applied.outcome.failure.as_ref();
            failure.inspect(|error| tracing::error!("{error}"));
            printer.applied(&applied)?;
            return Ok(failure.map(|error| error.kind));
        }
        Command::Adopt { dry_run } => {
            let outcome = adopt::adopt(as_root()?, &installed()?, dry_run).await?;
            printer.preview(&outcome)?;
            printer.outcome(&outcome, "managed by nodereg")?;
        }
        Command::Reset {
            force,
            remove_pods,
            dry_run,
        } => {
            let confirm = |preview: &_| {
                if force {
                    Ok(())
                } else {
                    reset::confirm(preview)
                }
            };
            let options = commands::reset::Options {
                dry_run,
                remove_pods,
            };
            let outcome =
                commands::reset::reset(as_root()?, &installed()?, options, confirm).await?;
            printer.either(&outcome, || reset::describe(&outcome))?;
        }
        Command::Run => daemon::run(&context, installed()?).await?,
        Command::Status => {
            let overview = commands::status::overview(as_root()?, &installed()?).await?;
            printer.either(&overview, || status::describe(&overview))?;
        }
        Command::Settings { name } => {
            let found =
                commands::settings::settings(as_root()?, &installed()?, name.as_deref()).await?;
            printer.either(&found, || settings::describe(&found, name.as_deref()))?;
        }
        Command::Guard => guard::guard(&context).await?,
        Command::Check { source, flags } => {
            let report = check::check(&context, &source.input(flags.to_config()?)?).await?;
            printer.findings(&report.findings)?;
            return Ok(report.failure);
        }
        Command::Render {
            source,
            flags,
            kubelet,
            kubelet_version,
        } => {
            let kubelet = kubelet
                .map(WhichKubelet::At)
                .or(kubelet_version.map(WhichKubelet::OfVersion))
                .unwrap_or_default();
            printer
                .rendering(&inspect::render(&source.input(flags.to_config()?)?, kubelet).await?)?;
        }
        Command::Info {
            source,
            kubelet_version,
            feature_gates,
            cri_socket,
        } => {
            let gates = join_flags::gates(&feature_gates)?;
            let mut flags = Config::default();
            flags.join.registration.args.extend(gates.to_flag());
            printer.document(
                &inspect::info(
                    &source.input(flags)?,
                    kubelet_version
                        .map(WhichKubelet::OfVersion)
                        .unwrap_or_default(),
                    gates,
                    cri_socket,
                )
                .await?,
            )?;
        }
        Command::Profile { name } => profile::print(&printer, name)?,
        Command::Explain(flags) => explain::run(flags, &printer).await?,
        Command::Nodes(flags) => nodes::run(flags, &printer).await?,
        Command::Controller(flags) => pools::controller(flags).await?,
        Command::Token(command) => pools::token(command, &printer).await?,
        Command::Generate { directory } => generate::generate(&directory)?,
    }
    Ok(None)
}
