//! Whatever happens to a node, the invariants hold after every step. Then it converges, and rests.

use std::time::Duration;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use serde_json::json;
use tokio::time::timeout;

use super::fake::kubelet::{self, FATAL_FIELD, RETIRED_GATE, UNKNOWN_FLAG};
use super::fake::{FakeNode, killed_after};
use crate::commands::apply::{Apply, Options};
use crate::model::effective::Effective;
use crate::model::spec::KubeletFile;
use crate::model::{envfile, paths, seeded};
use crate::pass::Plan;
use crate::yaml;

const CASES: u32 = 150;
const FILES: [&str; 5] = [
    paths::KUBELET_CONFIG,
    paths::ENV_FILE,
    paths::INSTANCE_CONFIG,
    paths::KUBECONFIG,
    paths::CA_CERT,
];
/// Only an upgrade sets this field, so its value tells which one is the base.
const UPGRADE_FIELD: &str = "registryBurst";

#[derive(Clone, Debug)]
enum Step {
    Configure(Fields, u8),
    SetFlag(&'static str),
    EditConfig(Fields),
    EditFlags(&'static str),
    Delete(&'static str),
    Upgrade(Fields, u8),
    InstallKubelet,
    FailStarts(u32),
    Apply(Ending),
    Daemon(Ending),
    /// Its policy is `Manual`.
    ManualDaemon,
    Status,
    /// The guard is killed after so many writes.
    Restart(usize),
    RestartWhileLocked,
    Wait(u64),
}

#[derive(Clone, Copy, Debug)]
enum Fields {
    Good(u8),
    RetiredGate,
    Refused,
    Fatal,
}

#[derive(Clone, Copy, Debug)]
enum Ending {
    Finishes,
    KilledAfterWrites(usize),
    KilledAfterMillis(u64),
}

impl Fields {
    fn to_json(self) -> serde_json::Value {
        match self {
            Self::Good(count) => json!({"maxPods": count}),
            Self::RetiredGate => json!({"featureGates": {RETIRED_GATE: true}}),
            Self::Refused => json!({"maxPods": -1}),
            Self::Fatal => json!({FATAL_FIELD: true}),
        }
    }
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let fields = prop_oneof![
        3 => (40..43_u8).prop_map(Fields::Good),
        1 => Just(Fields::RetiredGate),
        1 => Just(Fields::Refused),
        1 => Just(Fields::Fatal),
    ];
    let ending = prop_oneof![
        2 => Just(Ending::Finishes),
        4 => (0..7_usize).prop_map(Ending::KilledAfterWrites),
        1 => select(&[100, 3000][..]).prop_map(Ending::KilledAfterMillis),
    ];
    let flag = select(&["v", "node-status-max-images", UNKNOWN_FLAG][..]);
    let step = prop_oneof![
        4 => (fields.clone(), 0..3_u8).prop_map(|(fields, tier)| Step::Configure(fields, tier)),
        1 => flag.clone().prop_map(Step::SetFlag),
        1 => fields.clone().prop_map(Step::EditConfig),
        1 => flag.prop_map(Step::EditFlags),
        2 => select(&FILES[..]).prop_map(Step::Delete),
        2 => (fields, 1..99_u8).prop_map(|(fields, mark)| Step::Upgrade(fields, mark)),
        1 => Just(Step::InstallKubelet),
        1 => (1..3_u32).prop_map(Step::FailStarts),
        4 => ending.clone().prop_map(Step::Apply),
        4 => ending.prop_map(Step::Daemon),
        1 => Just(Step::ManualDaemon),
        1 => Just(Step::Status),
        2 => (0..8_usize).prop_map(Step::Restart),
        1 => Just(Step::RestartWhileLocked),
        3 => select(&[2, 15, 45][..]).prop_map(Step::Wait),
    ];
    prop::collection::vec(step, 1..16)
}

async fn end(ending: Ending, work: impl Future) {
    match ending {
        Ending::Finishes => drop(work.await),
        Ending::KilledAfterWrites(writes) => drop(killed_after(writes, work).await),
        Ending::KilledAfterMillis(time) => drop(timeout(Duration::from_millis(time), work).await),
    }
}

fn set_flag(node: &FakeNode, name: &str) {
    node.configure_registration(&format!(
        "{{kubeletExtraArgs: [{{name: {name}, value: '3'}}]}}"
    ));
}

async fn take(node: &FakeNode, step: &Step) {
    let has_config = node.read(paths::KUBELET_CONFIG).is_some();
    match *step {
        Step::Configure(fields, tier) => {
            node.configure(&format!(
                "labels: {{tier{tier}: a}}\nkubelet: {}",
                fields.to_json()
            ));
        }
        Step::SetFlag(name) => set_flag(node, name),
        Step::EditConfig(_) | Step::Upgrade(..) if !has_config => {}
        Step::EditConfig(fields) => node.edit_by_hand(&fields.to_json()),
        Step::EditFlags(name) => {
            node.write(
                paths::ENV_FILE,
                &format!("{}=\"--{name}=9\"\n", envfile::VARIABLE),
            );
        }
        Step::Delete(path) => node.remove(path),
        Step::Upgrade(fields, mark) => {
            let mut fields = fields.to_json();
            fields[UPGRADE_FIELD] = mark.into();
            node.kubeadm_upgrade(&fields);
        }
        Step::InstallKubelet => node.installed.set(kubelet::NEW),
        Step::FailStarts(count) => node.failing_starts.set(count),
        Step::Apply(ending) => {
            let apply = a_dry_run_equals_the_real_one(node).await;
            end(ending, node.run(apply)).await;
        }
        Step::ManualDaemon => drop(node.daemon().await),
        Step::Status => drop(node.status().await),
        Step::Daemon(ending) => end(ending, node.automatic_daemon()).await,
        Step::Restart(writes) => node.restart_with_guard_killed_after(writes).await,
        Step::RestartWhileLocked => {
            let _lock = node.lock();
            node.restart().await;
        }
        Step::Wait(seconds) => node.wait(seconds).await,
    }
}

async fn a_dry_run_equals_the_real_one(node: &FakeNode) -> Apply {
    let before = node.traces();
    let dry_run = Options {
        dry_run: true,
        ..Options::default()
    };
    let dry = node.plan(dry_run).await.unwrap();
    let shown = |Apply { pass, .. }: &Apply| {
        let writes = pass.plan.writes();
        let refusal = match &pass.plan {
            Plan::Refuse(_, error) | Plan::Hold(_, _, error) => Some(error.clone()),
            Plan::Write(_) | Plan::Restart(..) => None,
        };
        (
            std::mem::discriminant(&pass.plan),
            refusal,
            writes.disk.clone(),
            writes.state.files(),
            pass.diff(),
        )
    };
    let planned = shown(&dry);
    node.run(dry).await;
    assert_eq!(node.traces(), before);
    let real = node.plan(Options::default()).await.unwrap();
    assert_eq!(planned, shown(&real));
    real
}

/// The most is one restart for a change, and one to undo it.
fn restarts_only_where_allowed(step: &Step, started: &[Effective]) {
    let allowed = match step {
        Step::Apply(_) | Step::Daemon(_) => 2,
        _ => 0,
    };
    assert!(started.len() <= allowed, "{step:?} has started {started:?}");
}

/// `failed` is what the last rollback has undone, until someone asks for anything new.
fn a_rolled_back_change_is_never_retried_unasked(
    failed: &mut Option<Effective>,
    step: &Step,
    started: &[Effective],
) {
    match step {
        Step::Daemon(_) => assert!(failed.is_none() || started.first() != failed.as_ref()),
        Step::Apply(_)
        | Step::Configure(..)
        | Step::SetFlag(_)
        | Step::Upgrade(..)
        | Step::InstallKubelet => *failed = None,
        _ => {}
    }
    if let [change, _rollback] = started {
        *failed = Some(change.clone());
    }
}

fn present_files(node: &FakeNode) -> Vec<&'static str> {
    let is_present = |path: &&str| node.read(path).is_some();
    FILES.into_iter().filter(is_present).collect()
}

fn the_files_are_whole(node: &FakeNode, expected: &[&str]) {
    for path in expected {
        let text = node.read(path).unwrap_or_else(|| panic!("{path} has gone"));
        match *path {
            paths::ENV_FILE => assert!(text.starts_with(envfile::VARIABLE), "{text}"),
            paths::CA_CERT => assert!(text.contains("END CERTIFICATE"), "{text}"),
            _ => assert!(yaml::to_json(&text).unwrap().is_object(), "{text}"),
        }
    }
    let applied = node.state().applied().unwrap().files.clone();
    assert!(
        KubeletFile::ALL
            .iter()
            .all(|file| applied.get(*file).is_some())
    );
}

/// The mark of the last upgrade, unless someone may have overwritten its file before any pass.
fn last_upgrade(last: Option<u8>, step: &Step, had_config: bool) -> Option<u8> {
    match *step {
        Step::Upgrade(_, mark) if had_config => Some(mark),
        Step::EditConfig(_) | Step::Delete(paths::KUBELET_CONFIG) => None,
        _ => last,
    }
}

async fn assert_converges(node: &FakeNode, upgrade: Option<u8>) {
    node.failing_starts.set(0);
    // These override whatever an upgrade has brought that the kubelet cannot run on.
    let fields = json!({"maxPods": 41, FATAL_FIELD: false});
    node.configure(&format!("labels: {{final: a}}\nkubelet: {fields}"));
    set_flag(node, "v");
    node.apply().await.unwrap();
    node.wait(60).await;

    the_files_are_whole(node, &FILES);
    let running = node.running();
    assert_eq!(running.config, node.config_on_disk());
    assert_eq!(
        (&running.config["maxPods"], running.flag("v")),
        (&json!(41), Some("3"))
    );
    assert_eq!(running.flag("node-status-max-images"), None);
    if let Some(mark) = upgrade {
        assert_eq!(running.config[UPGRADE_FIELD], mark);
    }
    assert_eq!(
        node.cluster.node()["metadata"]["labels"],
        json!({"final": "a"})
    );
    assert_eq!(node.state().journal, None);
}

async fn assert_at_rest(node: &FakeNode) {
    let (starts, files) = (node.starts(), node.files());
    // The daemon's first pass has the report to write.
    let seen = node.automatic_daemon().await;
    assert!(seen.pending.is_none(), "{:?}", seen.pending);
    assert!(seen.drift.is_empty(), "{:?}", seen.drift);
    assert!(
        !seen.problems.iter().any(|it| it.blocks()),
        "{:?}",
        seen.problems
    );
    assert_eq!((node.starts(), node.files()), (starts, files.clone()));

    let before = node.traces();
    assert!(!node.apply().await.unwrap().changed);
    node.daemon().await;
    assert_eq!(node.traces(), before);
    node.restart().await;
    assert_eq!(node.files(), files);
}

async fn live_through(steps: &[Step], drift: &str) {
    let node = FakeNode::joined("kubelet: {maxPods: 40}").await;
    let policy =
        format!("apiVersion: nodereg.io/v1alpha1\nkind: AgentConfiguration\ndrift: {drift}");
    node.write("/etc/nodereg/conf.d/drift.yaml", &policy);
    let mut upgrade = None;
    let mut failed = None;
    node.started_by_nodereg.take();
    for step in steps {
        let mut expected = present_files(&node);
        upgrade = last_upgrade(upgrade, step, expected.contains(&paths::KUBELET_CONFIG));
        expected.retain(|path| !matches!(step, Step::Delete(deleted) if deleted == path));
        take(&node, step).await;
        let started = node.started_by_nodereg.take();
        the_files_are_whole(&node, &expected);
        restarts_only_where_allowed(step, &started);
        a_rolled_back_change_is_never_retried_unasked(&mut failed, step, &started);
    }
    assert_converges(&node, upgrade).await;
    assert_at_rest(&node).await;
}

/// `PROPTEST_CASES=1000` searches further.
fn holds_for_all(drift: &str, seed: u64) {
    let config = ProptestConfig {
        cases: CASES,
        rng_seed: RngSeed::Fixed(seed),
        ..seeded()
    };
    proptest!(config, |(steps in steps())| {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.enable_time().start_paused(true).build().unwrap();
        runtime.block_on(live_through(&steps, drift));
    });
}

#[test]
fn the_invariants_hold_while_drift_is_reported() {
    holds_for_all("Report", 1);
}

#[test]
fn the_invariants_hold_while_drift_is_repaired() {
    holds_for_all("Repair", 2);
}
