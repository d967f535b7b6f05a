//! Finds the bootstrap token, which may be kept outside the configuration.

use std::path::{Path, PathBuf};

use super::{Config, read_text};
use crate::error::{Error, Result};
use crate::model::secret::{NEW_TOKEN_FIX, Token};

/// The name under which systemd's `LoadCredential=` or `SetCredential=` passes a token.
const CREDENTIAL: &str = "nodereg.token";

impl Config {
    /// Files are read on each call, so that a new token is picked up.
    pub fn token(&self) -> Result<Option<Token>> {
        let inline = self.join.discovery.token.clone();
        if inline.is_some() && !self.token_file_first {
            return Ok(inline);
        }
        let credential = std::env::var_os("CREDENTIALS_DIRECTORY")
            .map(|directory| PathBuf::from(directory).join(CREDENTIAL));
        let files = self.agent.token_file.iter().chain(&credential);
        for path in files.filter(|path| path.exists()) {
            if let Some(token) = read_token(path)? {
                return Ok(Some(token));
            }
        }
        match &self.agent.token_file {
            Some(path) if inline.is_none() && self.join.discovery.file.is_none() => {
                let problem = format!("the token file {} is missing or empty", path.display());
                Err(Error::config(problem).fix(NEW_TOKEN_FIX))
            }
            _ => Ok(inline),
        }
    }
}

fn read_token(path: &Path) -> Result<Option<Token>> {
    let text = read_text(path)?;
    if text.trim().is_empty() {
        return Ok(None);
    }
    let token: Result<Token> = text.parse();
    token.map(Some).map_err(|error| error.at(path.display()))
}
