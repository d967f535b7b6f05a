//! What a change does to the text of files, for a person to read.

use crate::model::secret;
use crate::model::spec::{Files, KubeletFile};

/// A unified diff, in which `None` is a file that does not exist. The real lines are compared and
/// their secrets hidden afterwards, so a secret that changes still shows as a changed line.
pub fn of_file(path: &str, old: Option<&str>, new: Option<&str>) -> String {
    let [from, to] = [old, new].map(|text| text.map_or("/dev/null", |_| path));
    let [old, new] = [old, new].map(Option::unwrap_or_default);
    let [old_lines, new_lines] = [old, new].map(|text| Vec::from_iter(text.split_inclusive('\n')));
    let [old_shown, new_shown] = [old, new].map(secret::hidden_lines);
    let lines = similar::TextDiff::from_slices(&old_lines, &new_lines);
    let mut diff = String::new();
    for hunk in lines.unified_diff().iter_hunks() {
        if diff.is_empty() {
            diff = format!("--- {from}\n+++ {to}\n");
        }
        diff += &format!("{}\n", hunk.header());
        for change in hunk.iter_changes() {
            let line = match (change.new_index(), change.old_index()) {
                (Some(index), _) => &new_shown[index],
                (None, index) => &old_shown[index.unwrap_or_default()],
            };
            diff += &format!("{}{line}", change.tag());
            if !line.ends_with('\n') {
                diff += "\n\\ No newline at end of file\n";
            }
        }
    }
    diff
}

pub fn of_files(old: &Files, new: &Files) -> String {
    KubeletFile::ALL
        .map(|file| of_file(file.path(), old.get(file), new.get(file)))
        .concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_changed_secret_shows_as_a_changed_line_and_no_more() {
        let text = |secret: &str| format!("staticPodURLHeader:\n  Key:\n  - {secret}\nport: 1");
        assert_eq!(
            of_file("f", Some(&text("one")), Some(&text("two"))),
            "--- f\n+++ f\n@@ -1,4 +1,4 @@\n staticPodURLHeader:\n   Key:\n-  - <hidden>\n+  - <hidden>\n \
             port: 1\n\\ No newline at end of file\n"
        );
        assert_eq!(of_file("f", Some(&text("one")), Some(&text("one"))), "");
    }
}
