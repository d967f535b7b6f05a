//! The files that a pass may write, as they are or as they should be.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use crate::disk::{self, Root};
use crate::error::Result;
use crate::host::kubelet;
use crate::model::paths;
use crate::model::spec::{Files, KubeletFile};
use crate::render::diff;
use crate::state::{Journal, OtherFile, State};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct DiskImage {
    pub files: Files,
    /// `kubelet.conf`, the CA and the unit's drop-in, where they exist.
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
        ] {
            image.set_other(path, disk::read(root.of(path))?);
        }
        Ok(image)
    }

    pub fn other(&self, path: impl AsRef<Path>) -> Option<&str> {
        self.others.get(path.as_ref()).map(String::as_str)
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

    /// These files without the journal's own writes. Someone may have mended or removed a file since.
    pub fn without_writes_of(&self, journal: &Journal) -> Self {
        let mut undone = self.clone();
        for file in KubeletFile::ALL {
            if let Some(previous) = journal.previous.get(file)
                && self.files.get(file) == journal.next.files.get(file)
            {
                undone.files.set(file, Some(previous));
            }
        }
        for other in journal
            .others
            .iter()
            .filter(|other| self.other(&other.path) == Some(&other.next))
        {
            undone.set_other(&other.path, other.previous.clone());
        }
        undone
    }
}
