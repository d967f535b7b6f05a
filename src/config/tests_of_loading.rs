//! Tests of what `Input::load` finds on disk, and of what a joined node remembers.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use super::tests::{AGENT, JOIN, write};
use super::*;
use crate::error::{Kind, Result};

fn input(directory: &Path, flags: Join) -> Input {
    Input::new(directory.into(), None, Config::new(flags, Agent::default())).unwrap()
}

fn load(directory: &Path, known: &KnownNode) -> Result<Loaded> {
    input(directory, Join::default()).load(known)
}

fn joined(loaded: &Loaded) -> KnownNode {
    KnownNode::Joined(JoinedNode {
        folders: loaded.folders(),
        patches: loaded.config.patches.clone(),
        server: "https://old:6443".into(),
        ..JoinedNode::default()
    })
}

fn warns(loaded: &Loaded, text: &str) -> bool {
    loaded.warnings.iter().any(|warning| warning.contains(text))
}

#[track_caller]
fn assert_refused(directory: &Path, known: &KnownNode, text: &str) {
    let error = load(directory, known).unwrap_err();
    assert_eq!(error.kind, Kind::Config);
    assert!(error.message.contains(text), "{error}");
}

#[test]
fn a_stored_path_that_anyone_can_write_is_not_read_again() {
    let own = tempfile::tempdir().unwrap();
    let shared = tempfile::tempdir().unwrap();
    let own = own.path();
    let shared = shared.path();
    fs::set_permissions(shared, fs::Permissions::from_mode(0o777)).unwrap();
    let patches = shared.join("p");
    let discovery = write(shared, "discovery", "");
    write(&patches, "kubeletconfiguration.yaml", "maxPods: 51");
    let mut flags = Join {
        patches: Some(patches.clone()),
        ..Join::default()
    };
    flags.discovery.file = Some(DiscoveryFile::Path(discovery));
    let given = input(own, flags);
    let first = given.load(&KnownNode::InNoCluster).unwrap();
    given.save(&first).unwrap();
    let known = joined(&first);

    write(&patches, "kubeletconfiguration.yaml", "maxPods: 52");
    let stored = load(own, &known).unwrap();
    assert_eq!(stored.config.patches[0].body["maxPods"], 51);
    assert!(warns(&stored, "not read again"));
    let file = &stored.config.join.discovery.file;
    assert!(matches!(file, Some(DiscoveryFile::Remembered { .. })));
    assert_eq!(stored.config.to_saved_text(), first.config.to_saved_text());

    let again = given.load(&known).unwrap().config;
    assert_eq!(again.patches[0].body["maxPods"], 52);
    assert_eq!(again.join.discovery.file, first.config.join.discovery.file);

    fs::remove_dir_all(&patches).unwrap();
    let gone = load(own, &known).unwrap();
    assert!(warns(&gone, "is gone") && gone.config.patches == first.config.patches);
}

#[test]
fn patches_in_the_configuration_directory_are_read_again_but_no_fifo_is() {
    let directory = tempfile::tempdir().unwrap();
    let root = directory.path();
    let text = format!("{JOIN}patches: {{directory: {}/p}}", root.display());
    write(root, "config.yaml", &text);
    write(root, "p/kubeletconfiguration.yaml", "maxPods: 51");
    let known = joined(&load(root, &KnownNode::Unknown).unwrap());
    write(root, "p/kubeletconfiguration.yaml", "maxPods: 52");
    let patches = load(root, &known).unwrap().config.patches;
    assert_eq!(patches[0].body["maxPods"], 52);

    fs::create_dir(root.join("conf.d")).unwrap();
    for name in ["p/kubeletconfiguration1.yaml", "conf.d/a.yaml"] {
        nix::unistd::mkfifo(&root.join(name), nix::sys::stat::Mode::S_IRWXU).unwrap();
        assert_refused(root, &known, name);
        fs::remove_file(root.join(name)).unwrap();
    }
}

#[test]
fn unreadable_is_not_empty_but_a_deleted_file_is_a_removal() {
    let directory = tempfile::tempdir().unwrap();
    let root = directory.path();
    let empty = load(root, &KnownNode::Unknown).unwrap();
    assert!(empty.folders().is_empty());
    let file = write(root, "conf.d/a.yaml", &format!("{AGENT}labels: {{a: b}}"));
    let known = joined(&load(root, &KnownNode::Unknown).unwrap());

    fs::remove_file(file).unwrap();
    assert!(load(root, &known).unwrap().files.is_empty());
    for name in ["conf.d/a.yaml", "config.yaml"] {
        symlink("gone", root.join(name)).unwrap();
        assert_refused(root, &known, name);
        fs::remove_file(root.join(name)).unwrap();
    }
    fs::remove_dir(root.join("conf.d")).unwrap();
    assert_refused(root, &known, "conf.d held configuration files");
    symlink("gone", root.join("conf.d")).unwrap();
    assert_refused(root, &KnownNode::Unknown, "conf.d is a link");
}

#[test]
fn another_endpoint_is_noticed_and_can_be_left_out() {
    let directory = tempfile::tempdir().unwrap();
    let root = directory.path();
    let known = joined(&load(root, &KnownNode::Unknown).unwrap());
    let given = |endpoint: &str| {
        let mut flags = Join::default();
        flags.discovery.endpoint = endpoint.parse().ok();
        input(root, flags)
    };
    let is_new = |endpoint| given(endpoint).load(&known).unwrap().new_endpoint.is_some();
    assert!(!is_new("old:6443") && is_new("saved:1"));

    let discovery = "discovery: {bootstrapToken: {apiServerEndpoint: 'saved:1'}}";
    write(root, paths::SAVED_CONFIG, &format!("{JOIN}{discovery}"));
    assert!(!is_new("saved:1") && is_new("new:1"));
    let kept = given("new:1").without_endpoint().load(&known).unwrap();
    assert_eq!((kept.new_endpoint, kept.to_save), (None, None));
}

#[test]
fn adopted_values_are_literal() {
    let directory = tempfile::tempdir().unwrap();
    let root = directory.path();
    let mut derived = Config::default();
    derived.join.registration.args = vec![Flag::new("x", r#"it's a\"b"#), Flag::new("y", "'a'")];
    let text = input(root, Join::default()).adopted_text(derived.clone());
    write(root, paths::ADOPTED_CONFIG, &text.unwrap());
    let loaded = load(root, &KnownNode::Unknown).unwrap();
    assert!(!warns(&loaded, "passed whole"));
    let args = loaded.config.join.registration.args;
    assert_eq!(args, derived.join.registration.args);
}

#[test]
fn annotations_are_limited_across_files() {
    let directory = tempfile::tempdir().unwrap();
    let root = directory.path();
    let annotation = |key, size| format!("{AGENT}annotations: {{{key}: {}}}", "x".repeat(size));
    write(root, "conf.d/a.yaml", &annotation("big", 150 << 10));
    assert!(load(root, &KnownNode::Unknown).is_ok());
    write(root, "conf.d/b.yaml", &annotation("small", 60 << 10));
    assert_refused(root, &KnownNode::Unknown, "the largest is big");
}
