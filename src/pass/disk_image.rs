//! The files that a pass may write, as they are or as they should be.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use crate::cluster::kubeconfig::Access;
use crate::cluster::pki::{CaBundle, holds_a_private_key};
use crate::disk::Root;
use crate::error::Result;
use crate::host::kubelet;
use crate::model::paths;
use crate::model::spec::{Files, KubeletFile};
use crate::render::diff;
use crate::state::{Attempt, OtherFile, State};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct DiskImage {
    pub files: Files,
    /// `kubelet.conf`, the CA and the unit's drop-ins, where they exist.
    pub others: BTreeMap<PathBuf, String>,
}

impl DiskImage {
    pub fn read(root: &Root, state: &State) -> Result<Self> {
        let mut image = Self {
            files: kubelet::read_files(root)?,
            others: BTreeMap::new(),
        };
        for path in [
            Path::new(paths::KUBECONFIG),
            &state.cluster.ca_cert_path,
            Path::new(paths::DROP_IN),
            Path::new(paths::KEPT_DROP_IN),
        ] {
            image.set_other(path, root.read(path)?);
        }
        Ok(image)
    }

    pub fn other(&self, path: impl AsRef<Path>) -> Option<&str> {
        self.others.get(path.as_ref()).map(String::as_str)
    }

    pub fn keeps_a_kubelet(&self) -> bool {
        self.other(paths::KEPT_DROP_IN).is_some()
    }

    /// Whether systemd must load the kubelet's unit again for `next`.
    pub fn has_another_unit_than(&self, next: &Self) -> bool {
        [paths::DROP_IN, paths::KEPT_DROP_IN]
            .iter()
            .any(|path| self.other(path) != next.other(path))
    }

    pub fn set_other(&mut self, path: &Path, text: Option<String>) {
        match text {
            Some(text) => self.others.insert(path.to_owned(), text),
            None => self.others.remove(path),
        };
    }

    /// The kubelet's files that `next` has otherwise, in writing order.
    pub fn changed_files(&self, next: &Self) -> Vec<KubeletFile> {
        KubeletFile::ALL
            .into_iter()
            .filter(|file| self.files.get(*file) != next.files.get(*file))
            .collect()
    }

    pub fn changed_others<'a>(&'a self, next: &'a Self) -> BTreeSet<&'a PathBuf> {
        self.others
            .keys()
            .chain(next.others.keys())
            .filter(|path| self.other(path) != next.other(path))
            .collect()
    }

    pub fn diff(&self, next: &Self) -> String {
        let of_other = |path: &PathBuf| {
            diff::of_file(&path.to_string_lossy(), self.other(path), next.other(path))
        };
        diff::of_files(&self.files, &next.files)
            + &String::from_iter(self.changed_others(next).into_iter().map(of_other))
    }

    /// The journal's record of going from these other files to those of `next`.
    pub fn journal_of_others(&self, next: &Self) -> Vec<OtherFile> {
        let record = |path: &PathBuf| {
            Some(OtherFile {
                path: path.clone(),
                previous: self.other(path).map(str::to_owned),
                next: next.other(path)?.to_owned(),
            })
        };
        self.changed_others(next)
            .into_iter()
            .filter_map(record)
            .collect()
    }

    /// These files without the attempt's own writes. Someone may have mended or removed a file since.
    pub fn without_writes_of(&self, attempt: &Attempt) -> Self {
        let mut undone = self.clone();
        for file in KubeletFile::ALL {
            if let Some(previous) = attempt.previous.get(file)
                && self.files.get(file) == attempt.next.files.get(file)
            {
                undone.files.set(file, Some(previous));
            }
        }
        for other in attempt
            .others
            .iter()
            .filter(|other| self.other(&other.path) == Some(&other.next))
        {
            undone.set_other(&other.path, other.previous.clone());
        }
        if let Some(way_back) = &attempt.way_back {
            undone.set_other(
                Path::new(paths::KEPT_DROP_IN),
                Some(way_back.drop_in.clone()),
            );
        }
        undone
    }

    /// Keeps copies to restore from, and the pin of every CA that the node has trusted.
    pub fn remember_cluster_files(&self, state: &mut State) {
        let copies = state.cluster_files.get_or_insert_default();
        if let Some(text) = self.other(paths::KUBECONFIG)
            && let Ok(access) = Access::parse(text, Path::new("/etc/kubernetes"))
        {
            copies.kubeconfig = (!access.embeds_a_secret()).then(|| text.to_owned());
            for pin in access.ca().into_iter().flat_map(|ca| &ca.pins) {
                if !state.cluster.ca_pins.contains(pin) {
                    state.cluster.ca_pins.push(pin.clone());
                }
            }
        }
        if let Some(text) = self.other(&state.cluster.ca_cert_path)
            && CaBundle::parse(text).is_ok()
            && !holds_a_private_key(text)
        {
            copies.ca = Some(text.to_owned());
        }
    }
}
