//! What an earlier join remembers, and when that stands in for a path that is read from outside.
//!
//! Stored configuration may name a path such as `/tmp/patches`, which any user can recreate once
//! it has been cleaned away. What is in it then runs as root.

use std::path::{Path, PathBuf};

use super::{DiscoveryFile, patches};
use crate::disk;
use crate::error::{Error, Result, Warnings};
use crate::model::endpoint::Endpoint;
use crate::model::secret::CaPin;
use crate::model::spec::Patch;

#[derive(Clone, Debug)]
pub enum KnownNode {
    /// Nothing is known about the node, so the saved `JoinConfiguration` counts.
    Unknown,
    /// The node has left its cluster, so the saved `JoinConfiguration` counts only if no other
    /// cluster is named.
    InNoCluster,
    Joined(JoinedNode),
}

#[derive(Clone, Debug, Default)]
pub struct JoinedNode {
    /// The folders that held configuration files.
    pub folders: Vec<PathBuf>,
    pub patches: Vec<Patch>,
    /// The API server's URL.
    pub server: String,
    /// The cluster's CA, as PEM.
    pub ca: Option<String>,
    pub pins: Vec<CaPin>,
}

impl JoinedNode {
    pub(super) fn endpoint(&self) -> Option<Endpoint> {
        let url = self.server.parse().ok()?;
        Some(Endpoint::of_url(&url))
    }

    /// Reads `directory` if it exists and is trusted. Otherwise the applied patches stay.
    pub(super) fn patches_of(
        &self,
        directory: &Path,
        is_trusted: bool,
        warnings: &mut Warnings,
    ) -> Result<Vec<Patch>> {
        let shown = directory.display();
        let is_from_here = |patch: &Patch| Path::new(&patch.file).starts_with(directory);
        let is_remembered = self.patches.iter().all(is_from_here);
        if !directory.exists() {
            if !is_remembered {
                let problem = format!("the patches directory {shown} does not exist");
                return Err(Error::config(problem).fix("create it, or correct patches.directory"));
            }
            warnings.add(format!(
                "the patches directory {shown} is gone; the patches that were applied stay"
            ));
            return Ok(self.patches.clone());
        }
        if is_trusted {
            return patches::load(directory, warnings);
        }
        let problem = format!(
            "the patches directory {shown} is not read again, because a user other than root could have written it"
        );
        if !is_remembered {
            return Err(Error::config(problem).fix("move it to where only root can write"));
        }
        warnings.add(format!("{problem}; the patches that were applied stay"));
        Ok(self.patches.clone())
    }

    pub(super) fn discovery_file(&self, path: &Path) -> DiscoveryFile {
        DiscoveryFile::Remembered {
            path: path.to_owned(),
            server: self.server.clone(),
            ca: self.ca.clone(),
            pins: self.pins.clone(),
        }
    }
}

/// Whether a path that only stored configuration names may be read again.
pub(super) fn is_safe_to_read_again(path: &Path, config_directory: &Path) -> bool {
    is_inside(path, config_directory) || disk::only_root_can_write(path)
}

/// Both the name and its target must be inside, because a link can lead in or out.
fn is_inside(path: &Path, directory: &Path) -> bool {
    let is_named_inside = std::path::absolute(directory).is_ok_and(|it| path.starts_with(it));
    match (path.canonicalize(), directory.canonicalize()) {
        (Ok(target), Ok(real)) => is_named_inside && target.starts_with(real),
        _ => false,
    }
}
