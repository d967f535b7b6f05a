//! Which problems `status` names, and in which order.

use serde_json::{Value, json};

use super::fake::{FakeNode, kubelet};
use crate::api::Reason;
use crate::yaml;

pub(super) async fn problems(node: &FakeNode) -> Vec<String> {
    let problems = node.status().await.problems;
    let line = |it: &crate::api::Problem| format!("{}: {}", it.name, it.message);
    problems.iter().map(line).collect()
}

#[tokio::test(start_paused = true)]
async fn the_socket_that_an_upgrade_copies_in_is_no_difference_from_the_cluster() {
    let node = FakeNode::blank();
    node.cluster.objects().version = kubelet::OLD;
    node.join().await.unwrap();
    node.wait(60).await;
    assert!(node.state().base.conventions.socket_in_flag);
    let instance = yaml::to_json(&node.files().instance.unwrap()).unwrap();
    node.kubeadm_upgrade(&instance);
    node.restart().await;
    node.wait(60).await;
    assert!(node.state().base.config["containerRuntimeEndpoint"].is_string());
    assert_eq!(problems(&node).await, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn the_cause_of_a_dead_kubelet_comes_before_it() {
    let node = FakeNode::joined("").await;
    node.has_runtime.set(false);
    node.remove("/var/lib/kubelet/pki/kubelet-client-current.pem");
    node.restart().await;
    let problems = node.status().await.problems;
    assert_eq!(
        Vec::from_iter(problems.iter().take(3).map(|problem| problem.name)),
        [
            Reason::CertificateUnusable,
            Reason::RuntimeDown,
            Reason::KubeletDown
        ]
    );
}

#[tokio::test(start_paused = true)]
async fn a_hundred_unknown_gates_are_left_out() {
    let node = FakeNode::blank();
    node.installed.set(kubelet::NEW);
    let gates: Value = (0..100)
        .map(|number| (format!("{}{number}", kubelet::RETIRED_GATE), true))
        .collect();
    node.configure(&format!("kubelet: {{featureGates: {gates}}}"));
    node.join().await.unwrap();
    assert_eq!(node.running_with("featureGates"), json!({}));
    let problems = problems(&node).await;
    assert!(
        problems.len() == 100 && problems.is_sorted(),
        "{problems:?}"
    );
}
