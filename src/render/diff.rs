//! What a change does to the text of files, for a person to read.

use crate::model::spec::{Files, KubeletFile};

/// A unified diff, in which `None` is a file that does not exist.
pub fn of_file(path: &str, old: Option<&str>, new: Option<&str>) -> String {
    let name = |text: Option<&str>| text.map_or("/dev/null", |_| path);
    let lines = similar::TextDiff::from_lines(old.unwrap_or_default(), new.unwrap_or_default());
    lines
        .unified_diff()
        .header(name(old), name(new))
        .to_string()
}

pub fn of_files(old: &Files, new: &Files) -> String {
    KubeletFile::ALL
        .map(|file| of_file(file.path(), old.get(file), new.get(file)))
        .concat()
}
