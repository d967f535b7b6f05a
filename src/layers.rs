//! Checks that a module imports only from the rows below its own, or from its row without a circle.

use std::collections::BTreeSet;
use std::path::Path;

use crate::disk;

const ROWS: [&[&str]; 8] = [
    &["cli"],
    &["commands", "controller", "daemon"],
    &["pass"],
    &["bootstrap", "explain"],
    &["render", "remedy", "marks", "preflight"],
    &["config", "host", "cluster", "state"],
    &["api"],
    &["model", "yaml", "disk", "error"],
];
/// Nothing imports these, so they may import anything.
const ABOVE_ALL: [&str; 5] = ["fuzz", "layers", "lib", "main", "tests"];

struct Import {
    file: String,
    from: String,
    to: String,
}

fn row(module: &str) -> Option<usize> {
    ROWS.iter().position(|row| row.contains(&module))
}

/// The first segment of a path, or of each path in a group such as `{a::{b, c}, d}`.
fn first_segments(path: &str) -> Vec<&str> {
    let mut starts = vec![path];
    if path.starts_with('{') {
        let mut depth = 0;
        for (at, character) in path.char_indices() {
            match character {
                '{' => depth += 1,
                '}' if depth == 1 => break,
                '}' => depth -= 1,
                _ => {}
            }
            if depth == 1 && matches!(character, '{' | ',') {
                starts.push(path[at + 1..].trim_start());
            }
        }
    }
    let ends_name = |character: char| !character.is_alphanumeric() && character != '_';
    let names = starts
        .into_iter()
        .filter_map(|start| start.split(ends_name).next());
    names.filter(|name| !name.is_empty()).collect()
}

/// `file` is relative to `src`.
fn imports(file: &str, text: &str) -> Vec<Import> {
    let module = file.trim_end_matches(".rs").trim_end_matches("/mod");
    let from = module.split('/').next().unwrap();
    let lines = text
        .lines()
        .filter(|line| !line.trim_start().starts_with("//"));
    let code = Vec::from_iter(lines).join("\n");
    let mut targets = BTreeSet::new();
    for (at, root) in code.match_indices("crate::") {
        targets.extend(first_segments(&code[at + root.len()..]));
    }
    // Enough of `super::` reaches the root as well, except from inside a module of tests.
    for (at, root) in code.match_indices(&"super::".repeat(module.split('/').count())) {
        let segments = first_segments(&code[at + root.len()..]);
        targets.extend(segments.into_iter().filter(|name| row(name).is_some()));
    }
    targets.remove(from);
    let import = |to: &str| Import {
        file: file.to_owned(),
        from: from.to_owned(),
        to: to.to_owned(),
    };
    targets.into_iter().map(import).collect()
}

/// Follows imports within one row, since a circle through several has an upward import anyway.
fn leads_back(import: &Import, all: &[Import]) -> bool {
    let mut reached = vec![&import.to];
    let mut seen = BTreeSet::new();
    while let Some(module) = reached.pop() {
        if seen.insert(module) {
            let onward = all
                .iter()
                .filter(|next| next.from == *module && row(&next.to) == row(module));
            reached.extend(onward.map(|next| &next.to));
        }
    }
    seen.contains(&import.from)
}

fn faults(all: &[Import]) -> Vec<String> {
    let fault = |import: &Import| {
        let problem = match (row(&import.from), row(&import.to)) {
            _ if ABOVE_ALL.contains(&import.from.as_str()) => return None,
            (None, _) | (_, None) => "one of the two has no row",
            (Some(from), Some(to)) if to < from => "that is upward",
            (Some(from), Some(to)) if to == from && leads_back(import, all) => {
                "that makes a circle"
            }
            _ => return None,
        };
        Some(format!("{} imports {}: {problem}", import.file, import.to))
    };
    all.iter().filter_map(fault).collect()
}

#[test]
fn no_import_points_upward_or_makes_a_circle() {
    let this_file = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join(file!())
        .canonicalize()
        .unwrap();
    let source = this_file.parent().unwrap();
    let mut all = Vec::new();
    for path in disk::files_under(source).unwrap() {
        let file = path.strip_prefix(source).unwrap().to_str().unwrap();
        if file.ends_with(".rs") {
            all.extend(imports(file, &disk::read(&path).unwrap().unwrap()));
        }
    }
    assert!(
        all.iter().any(|import| import.from == "cli"),
        "the sources were not read"
    );
    let faults = faults(&all);
    assert!(faults.is_empty(), "\n{}", faults.join("\n"));
}

#[test]
fn each_kind_of_fault_is_found() {
    let files = [
        (
            "daemon/mod.rs",
            "use crate::commands; // Fine.\n/// crate::cli",
        ),
        ("api/a.rs", "use crate::{\n  model::{cli, b},\n  host,\n};"),
        (
            "pass/a.rs",
            "super::super::cli::print(); super::daemon::run();",
        ),
        ("disk.rs", "use crate::error::Error;"),
        ("error.rs", "crate::model::join()"),
        ("model/mod.rs", "use super::disk;"),
        ("yaml/mod.rs", "use crate::{error, other};"),
    ];
    let all = Vec::from_iter(files.iter().flat_map(|(file, text)| imports(file, text)));
    assert_eq!(
        faults(&all),
        [
            "api/a.rs imports host: that is upward",
            "pass/a.rs imports cli: that is upward",
            "disk.rs imports error: that makes a circle",
            "error.rs imports model: that makes a circle",
            "model/mod.rs imports disk: that makes a circle",
            "yaml/mod.rs imports other: one of the two has no row",
        ]
    );
}
