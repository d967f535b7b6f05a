//! Finds the configuration files, and merges them with the command line.

use std::path::{Path, PathBuf};

use super::documents::Documents;
use super::field::Quoting;
use super::known_node::{self, JoinedNode, KnownNode};
use super::text::{read_regular_text, read_text};
use super::{Agent, Config, DiscoveryFile, Join, Timeout, agent, folders, join, patches};
use crate::disk;
use crate::error::{Error, Result, Warnings};
use crate::model::endpoint::Endpoint;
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
    file: PathBuf,
    documents: Documents,
    /// The file is one of the configuration directory's own, and so needs no saving.
    installed: bool,
    warnings: Warnings,
}

/// What one file says, before it is merged with the others.
#[derive(Clone, Debug)]
pub struct Layer {
    pub file: PathBuf,
    /// `join` or `adopt` wrote it, so an admin may not know that it is there.
    pub is_generated: bool,
    pub config: Config,
}

#[derive(Clone, Debug)]
pub struct Loaded {
    pub config: Config,
    /// In rising precedence.
    pub layers: Vec<Layer>,
    /// The new text of the saved file, if a join should change it.
    pub to_save: Option<String>,
    /// Whether the file that `adopt` wrote is to go, because the node has left that cluster.
    forgets_adoption: bool,
    /// The installed files that were read.
    pub files: Vec<PathBuf>,
    /// The endpoint that this run was given, if the joined node has another.
    pub new_endpoint: Option<Endpoint>,
    pub warnings: Warnings,
}

impl Loaded {
    /// The folders that held files.
    pub fn folders(&self) -> Vec<PathBuf> {
        let parents = self.files.iter().filter_map(|file| file.parent());
        let mut folders: Vec<PathBuf> = parents
            .filter_map(|folder| std::path::absolute(folder).ok())
            .collect();
        folders.dedup();
        folders
    }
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

    /// The same input without the endpoint of the flags and of `--config`.
    pub fn without_endpoint(&self) -> Self {
        let mut input = self.clone();
        input.flags.join.discovery.endpoint = None;
        if let Some(given) = &mut input.given
            && let Some(join) = &mut given.documents.join
        {
            join.discovery.endpoint = None;
        }
        input
    }

    pub fn drop_in_folder(&self) -> PathBuf {
        self.directory.join(folders::DROP_INS)
    }

    pub fn adopted_path(&self) -> PathBuf {
        self.directory.join(paths::ADOPTED_CONFIG)
    }

    /// The text to save for an adopted node, less what the user's own files say already.
    pub fn adopted_text(&self, mut derived: Config) -> Result<String> {
        let mut installed = Config::default();
        let mut files = self.installed_files();
        files.retain(|path| *path != self.adopted_path());
        for path in &files {
            let documents = self.read_installed(path, &mut Warnings::default())?;
            installed = installed.overridden_by(documents.into());
        }
        let Agent {
            labels, kubelet, ..
        } = &mut derived.agent;
        labels.retain(|key, value| installed.agent.labels.get(key) != Some(value));
        kubelet.retain(|key, value| installed.agent.kubelet.get(key) != Some(value));
        Ok(derived.to_text_with(
            "# What `nodereg adopt` found on this node. Edit it freely, then run `nodereg apply`.\n\
             # Each value of kubeletExtraArgs in this file reaches the kubelet as it is, quotes included.\n",
            Quoting::Literal,
        ))
    }

    pub fn save(&self, loaded: &Loaded) -> Result<()> {
        if loaded.forgets_adoption {
            disk::remove(self.adopted_path())?;
        }
        let Some(text) = &loaded.to_save else {
            return Ok(());
        };
        disk::write(self.saved_path(), text, disk::mode_for(text))?;
        tracing::info!("saved the configuration as {}", self.saved_path().display());
        Ok(())
    }

    /// What this run's `--config` and flags say, without the installed files.
    fn given_join(&self) -> Join {
        let of_file = self.given.as_ref().and_then(|it| it.documents.join.clone());
        let of_file = of_file.unwrap_or_default();
        of_file.overridden_by(self.flags.join.clone())
    }

    fn starts_afresh(&self, known: &KnownNode) -> bool {
        matches!(known, KnownNode::InNoCluster) && self.given_join().discovery.names_a_cluster()
    }

    pub fn installed_files(&self) -> Vec<PathBuf> {
        folders::installed_files(&self.directory, &mut Warnings::default()).unwrap_or_default()
    }

    fn read_installed(&self, path: &Path, warnings: &mut Warnings) -> Result<Documents> {
        let text = read_regular_text(path)?;
        let quoting = quoting_of(path, &self.directory);
        Documents::parse(&text, &path.display().to_string(), quoting, warnings)
    }

    pub fn saved_path(&self) -> PathBuf {
        self.directory.join(paths::SAVED_CONFIG)
    }

    pub fn load(&self, known: &KnownNode) -> Result<Loaded> {
        if let KnownNode::Joined(node) = known {
            folders::refuse_missing(&node.folders)?;
        }
        let mut warnings = Warnings::default();
        let mut config = Config::default();
        let mut layers = Vec::new();
        let mut saved = Documents::default();
        let mut saved_before = Config::default();
        let forgets_adoption = self.starts_afresh(known);
        let mut files = folders::installed_files(&self.directory, &mut warnings)?;
        if forgets_adoption {
            files.retain(|path| *path != self.adopted_path());
        }
        for path in &files {
            let mut documents = self.read_installed(path, &mut warnings)?;
            if *path == self.saved_path() {
                saved_before = documents.clone().into();
                documents = self.still_in_force(documents, known, &mut warnings);
                saved = documents.clone();
            }
            layers.push(Layer {
                file: path.clone(),
                is_generated: [self.saved_path(), self.adopted_path()].contains(path),
                config: documents.clone().into(),
            });
            let mut layer = Config::from(documents);
            layer.has_adopted_thresholds =
                *path == self.adopted_path() && layer.agent.sets_thresholds();
            config = config.overridden_by(layer);
        }
        let new_endpoint = self.new_endpoint(&config.join, known);
        let mut saved = Config::from(saved);
        if let Some(given) = &self.given {
            warnings.extend(&given.warnings);
            layers.push(Layer {
                file: given.file.clone(),
                is_generated: false,
                config: given.documents.clone().into(),
            });
            config = config.overridden_by(given.documents.clone().into());
            if !given.installed {
                saved = saved.overridden_by(given.documents.clone().into());
            }
        }
        let mut config = config.overridden_by(self.flags.clone());
        agent::check_annotation_size(&config.agent.annotations)?;
        if let KnownNode::Joined(node) = known {
            self.read_again_or_remember(&mut config, node, &mut warnings)?;
        } else if let Some(directory) = &config.join.patches {
            config.patches = patches::load(directory, &mut warnings)?;
        }
        warn_of_idle_fields(&config.join, &mut warnings);
        let text = saved.overridden_by(self.flags.clone()).to_saved_text();
        Ok(Loaded {
            config,
            layers,
            to_save: (text != saved_before.to_saved_text()).then_some(text),
            forgets_adoption,
            files,
            new_endpoint,
            warnings,
        })
    }

    fn new_endpoint(&self, installed: &Join, known: &KnownNode) -> Option<Endpoint> {
        let KnownNode::Joined(node) = known else {
            return None;
        };
        let given = self.given_join().discovery.endpoint?;
        let current = installed.discovery.endpoint.clone().or(node.endpoint())?;
        if given == current { None } else { Some(given) }
    }

    /// Whoever runs the command vouches for the paths that they give, but not for stored ones.
    fn read_again_or_remember(
        &self,
        config: &mut Config,
        node: &JoinedNode,
        warnings: &mut Warnings,
    ) -> Result<()> {
        let given = self.given_join();
        let is_safe = |path: &Path| known_node::is_safe_to_read_again(path, &self.directory);
        if let Some(directory) = &config.join.patches {
            let is_trusted = given.patches.is_some() || is_safe(directory);
            // No patches were applied before, so a given directory that is missing is a typing error.
            config.patches = if given.patches.is_some() && node.patches.is_empty() {
                patches::load(directory, warnings)?
            } else {
                node.patches_of(directory, is_trusted, warnings)?
            };
        }
        if let Some(DiscoveryFile::Path(path)) = &config.join.discovery.file {
            let is_trusted = given.discovery.file.is_some() || (path.is_file() && is_safe(path));
            if !is_trusted {
                config.join.discovery.file = Some(node.discovery_file(path));
            }
        }
        Ok(())
    }

    /// What `--config` holds replaces its saved copy, so that a line removed from the file is gone.
    fn still_in_force(
        &self,
        mut saved: Documents,
        known: &KnownNode,
        warnings: &mut Warnings,
    ) -> Documents {
        let given = self.given.as_ref().filter(|given| !given.installed);
        let given = given.map(|given| &given.documents);
        let given_join = given.and_then(|given| given.join.as_ref());
        if given.is_some_and(|given| given.agent.is_some()) {
            saved.agent = None;
        }
        if self.starts_afresh(known) {
            saved.join = None;
        }
        let Some((kept, given)) = saved.join.as_mut().zip(given_join) else {
            return saved;
        };
        let old = &mut kept.registration;
        let new = &given.registration;
        let lacks_args = !old.args.is_empty() && new.args.is_empty();
        let left_out = [
            ("taints", old.taints.is_some() && new.taints.is_none()),
            ("kubeletExtraArgs", lacks_args),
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
            let file = self.saved_path().display().to_string();
            warnings.add(format!("--config has no {field}; those in {file} {fate}"));
        }
        if describes_node {
            old.taints = None;
            old.args.clear();
            kept.patches = None;
        }
        saved
    }
}

impl Given {
    fn read(file: &Path, directory: &Path) -> Result<Self> {
        let mut warnings = Warnings::default();
        let text = read_text(file)?;
        let quoting = quoting_of(file, directory);
        let shown = file.display().to_string();
        let documents = Documents::parse(&text, &shown, quoting, &mut warnings)?;
        if documents.join.is_none() && documents.agent.is_none() {
            use join::{GROUP, KIND};
            let problem = format!("{shown}: holds no {KIND} and no {}", agent::KIND);
            let fix = format!("add a document with apiVersion: {GROUP}/v1beta4 and kind: {KIND}");
            return Err(Error::config(problem).fix(fix));
        }
        let canonical = file.canonicalize().ok();
        let own_files =
            folders::installed_files(directory, &mut Warnings::default()).unwrap_or_default();
        let is_this_file = |own: &PathBuf| own.canonicalize().ok() == canonical;
        let installed = canonical.is_some() && own_files.iter().any(is_this_file);
        Ok(Self {
            file: file.to_owned(),
            documents,
            installed,
            warnings,
        })
    }
}

fn quoting_of(file: &Path, directory: &Path) -> Quoting {
    let adopted = directory.join(paths::ADOPTED_CONFIG);
    match (file.canonicalize(), adopted.canonicalize()) {
        (Ok(file), Ok(adopted)) if file == adopted => Quoting::Literal,
        _ => Quoting::AsKubeadm,
    }
}

/// Default dumps spell out every field, so only a value that someone chose is worth a warning.
fn warn_of_idle_fields(join: &Join, warnings: &mut Warnings) {
    let changed = |which: Timeout| join.timeout(which) != which.default_duration();
    if changed(Timeout::UpgradeManifests) {
        warnings.add("timeouts.upgradeManifests has no effect on a join");
    }
    let flags = &join.control_plane_flags;
    let has_address = flags.advertise_address.is_some();
    let policy = join.registration.image_pull_policy;
    let has_policy = policy.is_some_and(|policy| policy != "IfNotPresent");
    let pulls_in_parallel = join.registration.image_pull_serial == Some(false);
    let has_timeout = changed(Timeout::ControlPlaneHealth);
    let for_control_planes = [
        ("--apiserver-advertise-address", has_address),
        ("--apiserver-bind-port", flags.bind_port.is_some()),
        ("--certificate-key", flags.certificate_key.is_some()),
        ("nodeRegistration.imagePullPolicy", has_policy),
        ("nodeRegistration.imagePullSerial", pulls_in_parallel),
        ("timeouts.controlPlaneComponentHealthCheck", has_timeout),
        ("timeouts.etcdAPICall", changed(Timeout::EtcdCall)),
    ];
    let is_worker = join.control_plane.is_none();
    for (field, _) in for_control_planes.iter().filter(|it| it.1 && is_worker) {
        warnings.add(format!(
            "{field} has no effect on a worker; a control plane needs --control-plane"
        ));
    }
}
