//! Man pages, shell completions and the JSON Schema, for the packages.

use std::path::Path;

use clap::CommandFactory;
use clap_complete::Shell;

use super::args::Cli;
use crate::config::schema;
use crate::error::{ErrorContext, Result};

pub fn generate(directory: &Path) -> Result<()> {
    let write = || {
        let man = directory.join("man");
        let completions = directory.join("completions");
        [&man, &completions]
            .into_iter()
            .try_for_each(std::fs::create_dir_all)?;
        let schema = format!("{:#}\n", schema::json_schema());
        std::fs::write(directory.join("agent-configuration.schema.json"), schema)?;
        clap_mangen::generate_to(Cli::command(), man)?;
        [Shell::Bash, Shell::Fish, Shell::Zsh]
            .into_iter()
            .try_for_each(|shell| {
                clap_complete::generate_to(shell, &mut Cli::command(), "nodereg", &completions)
                    .map(drop)
            })
    };
    write().context(format!("cannot write to {}", directory.display()))
}
