//! Finds the configuration files, and merges them with the command line.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use super::documents::Documents;
use super::{Config, Join, Timeout, agent, join};
use crate::disk;
use crate::error::{Error, Result, Warnings};
use crate::model::paths;

/// Where the configuration comes from.
#[derive(Clone, Debug)]
pub struct Input {
    pub directory: PathBuf,
    /// The file of `--config`, read once because it may be a pipe.
    given: Option<Given>,
    flags: Config,
}

#[derive(Clone, Debug)]
struct Given {
    documents: Documents,
    /// The file is one of the configuration directory's own, and so needs no saving.
    installed: bool,
    warnings: Warnings,
}

/// Whether the `JoinConfiguration` that an earlier join saved still counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SavedJoin {
    Keep,
    /// The node has left that cluster: the saved document only stands in when no other cluster is named.
    Fallback,
}

#[derive(Clone, Debug)]
pub struct Loaded {
    pub config: Config,
    /// The new text of the saved file, if a join should change it.
    pub to_save: Option<String>,
    /// What `adopt` found belongs to a membership that has ended.
    forgets_adoption: bool,
    pub warnings: Warnings,
}

impl Input {
    pub fn new(directory: PathBuf, file: Option<&Path>, flags: Config) -> Result<Self> {
        let given = file.map(|file| Given::read(file, &directory)).transpose()?;
        Ok(Self {
            directory,
            given,
            flags,
        })
    }

    pub fn has_file(&self) -> bool {
        self.given.is_some()
    }

    pub fn adopted_path(&self) -> PathBuf {
        self.directory.join(paths::ADOPTED_CONFIG)
    }

    /// The text to save for an adopted node, less what the user's own files say already.
    pub fn adopted_text(&self, mut derived: Config) -> Result<String> {
        let mut installed = Config::default();
        for path in self
            .installed_files()
            .iter()
            .filter(|path| **path != self.adopted_path())
        {
            installed =
                installed.overridden_by(Documents::read(path, &mut Warnings::default())?.into());
        }
        derived
            .agent
            .labels
            .retain(|key, value| installed.agent.labels.get(key) != Some(value));
        derived
            .agent
            .kubelet
            .retain(|key, value| installed.agent.kubelet.get(key) != Some(value));
        Ok(derived.to_text(
            "# What `nodereg adopt` found on this node. Edit it freely, then run `nodereg apply`.\n",
        ))
    }

    pub fn save(&self, loaded: &Loaded) -> Result<()> {
        if loaded.forgets_adoption {
            disk::remove(self.adopted_path())?;
        }
        let Some(text) = &loaded.to_save else {
            return Ok(());
        };
        disk::write(self.saved_path(), text, disk::PUBLIC)?;
        tracing::info!("saved the configuration as {}", self.saved_path().display());
        Ok(())
    }

    fn starts_afresh(&self, saved_join: SavedJoin) -> bool {
        let given = self
            .given
            .iter()
            .filter_map(|given| given.documents.join.as_ref());
        saved_join == SavedJoin::Fallback
            && given
                .chain([&self.flags.join])
                .any(|join| join.discovery.names_a_cluster())
    }

    pub fn installed_files(&self) -> Vec<PathBuf> {
        installed_files(&self.directory, &mut Warnings::default()).unwrap_or_default()
    }

    pub fn saved_path(&self) -> PathBuf {
        self.directory.join(paths::SAVED_CONFIG)
    }

    pub fn load(&self, saved_join: SavedJoin) -> Result<Loaded> {
        let mut warnings = Warnings::default();
        let mut config = Config::default();
        let mut saved = Documents::default();
        let mut saved_before = Config::default();
        let forgets_adoption = self.starts_afresh(saved_join);
        for path in installed_files(&self.directory, &mut warnings)? {
            if forgets_adoption && path == self.adopted_path() {
                continue;
            }
            let mut documents = Documents::read(&path, &mut warnings)?;
            if path == self.saved_path() {
                saved_before = documents.clone().into();
                documents = self.still_in_force(documents, saved_join, &mut warnings);
                saved = documents.clone();
            }
            config = config.overridden_by(documents.into());
        }
        let mut saved = Config::from(saved);
        if let Some(given) = &self.given {
            warnings.extend(&given.warnings);
            config = config.overridden_by(given.documents.clone().into());
            if !given.installed {
                saved = saved.overridden_by(given.documents.clone().into());
            }
        }
        let config = config.overridden_by(self.flags.clone());
        warn_of_idle_fields(&config.join, &mut warnings);
        let text = saved.overridden_by(self.flags.clone()).to_saved_text();
        Ok(Loaded {
            config,
            to_save: (text != saved_before.to_saved_text()).then_some(text),
            forgets_adoption,
            warnings,
        })
    }

    /// What `--config` holds replaces its saved copy, so that a line removed from the file is gone.
    fn still_in_force(
        &self,
        mut saved: Documents,
        saved_join: SavedJoin,
        warnings: &mut Warnings,
    ) -> Documents {
        let given = self
            .given
            .as_ref()
            .filter(|given| !given.installed)
            .map(|given| &given.documents);
        let given_join = given.and_then(|given| given.join.as_ref());
        if given.is_some_and(|given| given.agent.is_some()) {
            saved.agent = None;
        }
        if self.starts_afresh(saved_join) {
            saved.join = None;
        }
        let Some((kept, given)) = saved.join.as_mut().zip(given_join) else {
            return saved;
        };
        let (old, new) = (&mut kept.registration, &given.registration);
        let left_out = [
            ("taints", old.taints.is_some() && new.taints.is_none()),
            (
                "kubeletExtraArgs",
                !old.args.is_empty() && new.args.is_empty(),
            ),
            ("patches", kept.patches.is_some() && given.patches.is_none()),
        ];
        // A file that holds only a fresh token leaves the node's settings as they are.
        let describes_node = new.taints.is_some()
            || !new.args.is_empty()
            || new.name.is_some()
            || new.cri_socket.is_some();
        for (field, _) in left_out.iter().filter(|(_, left_out)| *left_out) {
            let fate = if describes_node {
                "are dropped"
            } else {
                "stay"
            };
            warnings.add(format!(
                "--config has no {field}; those in {} {fate}",
                self.saved_path().display()
            ));
        }
        if describes_node {
            (old.taints, old.args, kept.patches) = (None, Vec::new(), None);
        }
        saved
    }
}

impl Given {
    fn read(file: &Path, directory: &Path) -> Result<Self> {
        let mut warnings = Warnings::default();
        let documents = Documents::read(file, &mut warnings)?;
        if documents.join.is_none() && documents.agent.is_none() {
            return Err(Error::config(format!(
                "{}: holds no {} and no {}",
                file.display(),
                join::KIND,
                agent::KIND
            ))
            .fix(format!(
                "add a document with apiVersion: {}/v1beta4 and kind: {}",
                join::GROUP,
                join::KIND
            )));
        }
        let canonical = file.canonicalize().ok();
        let own_files = installed_files(directory, &mut Warnings::default())?;
        let installed = canonical.is_some()
            && own_files
                .iter()
                .any(|own| own.canonicalize().ok() == canonical);
        Ok(Self {
            documents,
            installed,
            warnings,
        })
    }
}

/// `config.yaml`, then `conf.d/*.yaml` by name.
fn installed_files(directory: &Path, warnings: &mut Warnings) -> Result<Vec<PathBuf>> {
    let drop_ins = directory.join("conf.d");
    let listing = std::fs::read_dir(&drop_ins)
        .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut files: Vec<PathBuf> = match listing {
        Ok(files) => files,
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        Err(error) => return Err(Error::config(error).at(drop_ins.display())),
    };
    files.sort();
    files.splice(
        0..0,
        [directory.join("config.yaml"), directory.join("config.yml")],
    );
    files.retain(|file| {
        let hidden = file
            .file_name()
            .is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
        let extension = file
            .extension()
            .and_then(|extension| extension.to_str())
            .filter(|_| !hidden && file.is_file());
        if extension == Some("yml") {
            warnings.add(format!(
                "{} is not read; rename it to end in .yaml",
                file.display()
            ));
        }
        let forbidden =
            || File::open(file).is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied);
        if extension == Some("yaml") && !nix::unistd::geteuid().is_root() && forbidden() {
            warnings.add(format!(
                "{} is left out: only root may read it",
                file.display()
            ));
            return false;
        }
        extension == Some("yaml")
    });
    Ok(files)
}

/// Default dumps spell out every field, so only a value that someone chose is worth a warning.
fn warn_of_idle_fields(join: &Join, warnings: &mut Warnings) {
    let changed = |which: Timeout| join.timeout(which) != which.default_duration();
    if changed(Timeout::UpgradeManifests) {
        warnings.add("timeouts.upgradeManifests has no effect on a join");
    }
    let registration = &join.registration;
    let flags = &join.control_plane_flags;
    let for_control_planes = [
        (
            "--apiserver-advertise-address",
            flags.advertise_address.is_some(),
        ),
        ("--apiserver-bind-port", flags.bind_port.is_some()),
        ("--certificate-key", flags.certificate_key.is_some()),
        (
            "nodeRegistration.imagePullPolicy",
            registration
                .image_pull_policy
                .is_some_and(|policy| policy != "IfNotPresent"),
        ),
        (
            "nodeRegistration.imagePullSerial",
            registration.image_pull_serial == Some(false),
        ),
        (
            "timeouts.controlPlaneComponentHealthCheck",
            changed(Timeout::ControlPlaneHealth),
        ),
        ("timeouts.etcdAPICall", changed(Timeout::EtcdCall)),
    ];
    for (field, _) in for_control_planes
        .iter()
        .filter(|(_, set)| *set && join.control_plane.is_none())
    {
        warnings.add(format!(
            "{field} has no effect on a worker; a control plane needs --control-plane"
        ));
    }
}
