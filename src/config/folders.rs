//! Lists the installed configuration files. What cannot be read never counts as empty.

use std::fs::{self, File};
use std::io::ErrorKind::{NotFound, PermissionDenied};
use std::path::{Path, PathBuf};

use crate::error::{Error, Result, Warnings};

pub const DROP_INS: &str = "conf.d";

/// `config.yaml`, then `conf.d/*.yaml` by name. A broken entry is listed, so that reading it fails.
pub fn installed_files(directory: &Path, warnings: &mut Warnings) -> Result<Vec<PathBuf>> {
    refuse_dangling_link(directory)?;
    let mut candidates = vec![directory.join("config.yaml"), directory.join("config.yml")];
    candidates.retain(|file| !is_absent(file));
    candidates.extend(entries(&directory.join(DROP_INS))?);
    candidates.retain(|file| is_configuration(file, warnings));
    Ok(candidates)
}

/// A folder that has vanished was more likely unmounted or moved than emptied on purpose.
pub fn refuse_missing(folders: &[PathBuf]) -> Result<()> {
    let Some(folder) = folders.iter().find(|folder| is_absent(folder)) else {
        return Ok(());
    };
    let folder = folder.display();
    let fix = format!("restore it, or run `mkdir -p {folder}` to drop what its files set");
    Err(Error::config(format!("{folder} held configuration files and is gone")).fix(fix))
}

pub fn refuse_dangling_link(path: &Path) -> Result<()> {
    let Ok(target) = path.read_link() else {
        return Ok(());
    };
    if !path.metadata().is_err_and(|error| error.kind() == NotFound) {
        return Ok(());
    }
    let [path, target] = [path, &target].map(Path::display);
    let problem = format!("{path} is a link to {target}, which does not exist");
    Err(Error::config(problem).fix("restore its target, or remove the link"))
}

fn is_absent(path: &Path) -> bool {
    path.symlink_metadata()
        .is_err_and(|error| error.kind() == NotFound)
}

fn entries(folder: &Path) -> Result<Vec<PathBuf>> {
    refuse_dangling_link(folder)?;
    let listing =
        fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut entries: Vec<PathBuf> = match listing {
        Ok(entries) => entries,
        Err(error) if error.kind() == NotFound => Vec::new(),
        Err(error) => return Err(Error::config(error).at(folder.display())),
    };
    entries.sort();
    Ok(entries)
}

fn is_configuration(file: &Path, warnings: &mut Warnings) -> bool {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    if name.starts_with('.') {
        return false;
    }
    let shown = file.display();
    if name.ends_with(".yml") {
        warnings.add(format!("{shown} is not read; rename it to end in .yaml"));
    }
    // A link to /dev/null switches a file off, as it does for systemd.
    let is_masked = file
        .read_link()
        .is_ok_and(|to| to == Path::new("/dev/null"));
    if !name.ends_with(".yaml") || is_masked {
        return false;
    }
    // Only root changes the node, so another user may look at the part that is open to them.
    if !nix::unistd::geteuid().is_root() && is_forbidden(file) {
        warnings.add(format!("{shown} is left out: only root may read it"));
        return false;
    }
    true
}

fn is_forbidden(file: &Path) -> bool {
    file.is_file() && File::open(file).is_err_and(|error| error.kind() == PermissionDenied)
}
