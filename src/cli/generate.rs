//! Man pages, shell completions and the JSON Schema, for the packages.

use std::path::Path;

use clap::CommandFactory;
use clap_complete::Shell;

use super::args::Cli;
use crate::config::schema;
use crate::error::{ErrorContext, Result};

pub fn generate(directory: &Path) -> Result<()> {
    let write = || -> std::io::Result<()> {
        let man = directory.join("man");
        let completions = directory.join("completions");
        std::fs::create_dir_all(&man)?;
        std::fs::create_dir_all(&completions)?;
        let schema = format!("{:#}\n", schema::json_schema());
        std::fs::write(directory.join("agent-configuration.schema.json"), schema)?;
        clap_mangen::generate_to(Cli::command(), man)?;
        for shell in [Shell::Bash, Shell::Fish, Shell::Zsh] {
            clap_complete::generate_to(shell, &mut Cli::command(), "nodereg", &completions)?;
        }
        Ok(())
    };
    write().context(format!("cannot write to {}", directory.display()))
}
