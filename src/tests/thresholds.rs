//! Naming one hard eviction threshold leaves the others as they are.

use serde_json::{Value, json};

use super::answers::problems;
use super::fake::FakeNode;
use crate::api::member::{OFFER, POOL};
use crate::model::paths;

const PARTIAL: &str = "kubelet: {evictionHard: {memory.available: 1Mi}}";
const AGENT: &str = "apiVersion: nodereg.io/v1alpha1\nkind: AgentConfiguration\n";

fn partial() -> Value {
    json!({"memory.available": "1Mi"})
}

fn completed() -> Value {
    json!({"memory.available": "1Mi", "nodefs.available": "10%", "nodefs.inodesFree": "5%",
        "imagefs.available": "15%", "imagefs.inodesFree": "5%"})
}

#[tokio::test(start_paused = true)]
async fn signals_that_are_not_named_keep_their_thresholds() {
    let node = FakeNode::joined(PARTIAL).await;
    assert_eq!(node.running_with("evictionHard"), completed());
    assert_eq!(problems(&node).await, [""; 0]);

    node.configure("kubelet: {evictionHard: {nodefs.available: 0%, memory.available: null}}");
    node.apply().await.unwrap();
    let thresholds = node.running_with("evictionHard");
    assert!(thresholds["nodefs.available"] == "0%" && thresholds["memory.available"] == "100Mi");

    node.configure("");
    let offer = json!({"settings": {"kubelet": {"evictionHard": partial()}}}).to_string();
    let metadata = json!({"labels": {POOL: "gpu"}, "annotations": {OFFER: offer}});
    node.cluster
        .objects()
        .patch_node(&json!({"metadata": metadata}));
    node.apply().await.unwrap();
    assert_eq!(node.running_with("evictionHard"), completed());
}

#[tokio::test(start_paused = true)]
async fn kubeadms_inputs_and_an_adoption_keep_their_meaning_and_are_named() {
    let join = "apiVersion: kubeadm.k8s.io/v1beta4\nkind: JoinConfiguration\n";
    for (file, text, named) in [
        (
            "00-adopted",
            format!("{AGENT}{PARTIAL}"),
            "kubelet.evictionHard",
        ),
        (
            "flag",
            format!(
                "{join}nodeRegistration: {{kubeletExtraArgs: [{{name: eviction-hard, value: memory.available<1Mi}}]}}"
            ),
            "eviction-hard in kubeletExtraArgs",
        ),
        (
            "patch",
            format!("{join}patches: {{directory: PATCHES}}"),
            "kubeletconfiguration.yaml",
        ),
    ] {
        let (node, patches) = (FakeNode::blank(), "/etc/nodereg/patches");
        let patch = json!({"evictionHard": partial()}).to_string();
        node.write(format!("{patches}/kubeletconfiguration.yaml"), &patch);
        let text = text.replace("PATCHES", &node.root.of(patches).to_string_lossy());
        node.write(format!("/etc/nodereg/conf.d/{file}.yaml"), &text);
        node.join().await.unwrap();
        node.wait(60).await;

        assert_eq!(
            json!(crate::model::limits::hard_eviction(&node.running())),
            partial()
        );
        let problems = problems(&node).await.concat();
        assert!(
            problems.contains(&format!("{named} turns off")),
            "{problems}"
        );
    }
}

/// A node whose state and files are those of a release that left the other thresholds off.
async fn running_without_defaults() -> FakeNode {
    let (node, adopted) = (FakeNode::blank(), "/etc/nodereg/conf.d/00-adopted.yaml");
    node.write(adopted, &format!("{AGENT}{PARTIAL}"));
    node.join().await.unwrap();
    node.remove(adopted);
    node.configure(&format!("restart: {{policy: Automatic}}\n{PARTIAL}"));
    node.wait(60).await;
    assert!(!node.read(paths::STATE_FILE).unwrap().contains("Thresholds"));
    node
}

#[tokio::test(start_paused = true)]
async fn a_node_that_runs_without_the_defaults_gets_them_only_when_asked() {
    let node = running_without_defaults().await;
    let seen = node.automatic_daemon().await;
    let held = seen.held();
    assert!(
        seen.pending
            .unwrap()
            .diff
            .contains("+  nodefs.available: \"10%\"")
    );
    assert!(held.contains("default eviction"));
    assert!(!node.join().await.unwrap().restarted && node.starts() == 1);

    node.kubeadm_upgrade(&json!({"maxPods": 70}));
    node.restart().await;
    node.wait(60).await;
    node.automatic_daemon().await;
    assert_eq!(node.running_with("maxPods"), 70);
    assert_eq!(node.running_with("evictionHard"), partial());

    node.apply().await.unwrap();
    assert_eq!(node.running_with("evictionHard"), completed());

    let node = running_without_defaults().await;
    node.configure("restart: {policy: Automatic}\nkubelet: {maxPods: 9, evictionHard: {memory.available: 1Mi}}");
    node.automatic_daemon().await;
    assert_eq!(node.running_with("evictionHard"), completed());
}
