//! The table of classes, against the manual and the files that real kubelets are tested with.

use std::collections::BTreeSet;

use crate::model::class::{Class, TABLE, name_of_flag};
use crate::model::{fields, pool};
use crate::yaml;

const GATES: &str = "featureGates";

fn names_of(class: Class) -> BTreeSet<String> {
    let rows = TABLE.iter().filter(|(other, _)| *other == class);
    rows.flat_map(|(_, names)| *names)
        .map(|name| (*name).to_owned())
        .collect()
}

/// A test on a real node holds that file against each kubelet's own fields and flags.
#[test]
fn every_field_and_flag_of_a_kubelet_has_one_class() {
    let real = include_str!("../../tests/cases/classes/settings.txt").split_whitespace();
    let names = real.chain(fields::known().map(|(name, _)| name));
    let names = names.map(|name| {
        name.strip_prefix("--")
            .map_or(name.to_owned(), name_of_flag)
    });
    let rows = |name: &str| {
        TABLE
            .iter()
            .filter(|(_, names)| names.contains(&name))
            .count()
    };
    assert_eq!(
        Vec::from_iter(names.filter(|name| rows(name) != 1)),
        [""; 0]
    );
}

#[test]
fn the_test_on_a_real_node_changes_all_that_needs_no_drain_and_all_that_a_pool_may_set() {
    let file = yaml::to_json(include_str!("../../tests/cases/classes/live.yaml")).unwrap();
    let mut changed = BTreeSet::new();
    for batch in file["batches"].as_array().unwrap() {
        let keys = |part: &str| {
            batch[part]
                .as_object()
                .cloned()
                .unwrap_or_default()
                .into_iter()
                .map(|(key, _)| key)
        };
        changed.extend(keys("kubelet").filter(|field| field != GATES));
        changed.extend(keys("flags").map(|flag| name_of_flag(&flag)));
        let gates = batch["flip"].as_array().into_iter().flatten();
        changed.extend(gates.map(|gate| format!("{GATES}.{}", gate.as_str().unwrap())));
    }
    assert_eq!(
        changed,
        &names_of(Class::Live) | &names_of(Class::Predicted)
    );
    assert!(pool::allowed_fields().all(|(name, _)| changed.contains(name)));
}

#[test]
fn the_manual_lists_all_that_needs_no_drain() {
    let manual = include_str!("../../docs/classes.md");
    let (listed, _) = manual.split_once("## Needs a drain").unwrap();
    let (live, predicted) = listed
        .split_once("## Live")
        .unwrap()
        .1
        .split_once("## Predicted")
        .unwrap();
    for (class, section) in [(Class::Live, live), (Class::Predicted, predicted)] {
        let items = section.lines().filter(|line| line.starts_with("| "));
        let named = items.flat_map(|line| line.split('`').skip(1).step_by(2));
        let names = names_of(class);
        let bare = names
            .iter()
            .map(|name| name.trim_start_matches("featureGates."));
        assert_eq!(BTreeSet::from_iter(named), BTreeSet::from_iter(bare));
    }
}
