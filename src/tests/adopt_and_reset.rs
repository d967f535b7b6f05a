//! Taking a node over from kubeadm, and leaving the cluster.

use std::path::Path;

use serde_json::json;

use super::fake::{FakeNode, killed_after};
use crate::commands::adopt::adopt;
use crate::commands::reset::{Options, reset};
use crate::error::{Error, Result};
use crate::model::paths;
use crate::model::spec::Files;
use crate::state::Membership;

async fn joined_by_kubeadm() -> FakeNode {
    let node = FakeNode::blank();
    node.kubeadm_join("--node-labels=rack=a --v=2", &json!({"maxPods": 50}))
        .await;
    node
}

async fn adopted(node: &FakeNode, dry_run: bool) -> bool {
    let outcome = Box::pin(adopt(&node.context(), &node.input(), dry_run)).await;
    outcome.unwrap().changed
}

#[tokio::test(start_paused = true)]
async fn an_adoption_changes_nothing_wherever_it_is_killed() {
    for writes in 0.. {
        let node = joined_by_kubeadm().await;
        let before = node.traces();
        let found = node.files();
        assert!(adopted(&node, true).await && node.traces() == before);

        let is_whole = killed_after(writes, adopted(&node, false)).await.is_some();
        assert_eq!(adopted(&node, false).await, !is_whole);
        assert!(!node.apply().await.unwrap().changed);
        assert_eq!(
            (node.files().env, node.files().config),
            (found.env, found.config)
        );
        node.configure("labels: {tier: gold}");
        node.remove("/etc/nodereg/conf.d/00-adopted.yaml");
        node.daemon().await;
        assert_eq!(
            node.cluster.node()["metadata"]["labels"],
            json!({"tier": "gold"})
        );
        assert_eq!(node.starts(), 1);
        if is_whole {
            return assert!(writes > 4, "an adoption makes only {writes} writes");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_join_adopts_what_kubeadm_has_joined() {
    let node = joined_by_kubeadm().await;
    let outcome = node.join().await.unwrap();
    assert!(outcome.changed && !outcome.restarted);
    assert_eq!(node.state().spec().unwrap().overrides["maxPods"], 50);
}

#[tokio::test(start_paused = true)]
async fn a_reset_needs_confirming_and_nothing_brings_the_node_back() {
    let node = FakeNode::joined("").await;
    let run = async |dry_run, answer: Result<()>| {
        let options = Options {
            dry_run,
            remove_pods: false,
        };
        Box::pin(reset(&node.context(), &node.input(), options, |_| answer)).await
    };
    let before = node.traces();
    let preview = run(true, Ok(())).await.unwrap();
    run(false, Err(Error::other("no"))).await.unwrap_err();
    assert_eq!(node.traces(), before);

    let done = run(false, Ok(())).await.unwrap();
    assert_eq!(done.removed, preview.removed);
    assert_eq!(done.commands, ["kubectl delete node host"]);
    assert!(!node.is_running() && node.read(paths::KUBECONFIG).is_none());
    node.restart().await;
    assert_eq!(node.files(), Files::default());
    assert!(matches!(Membership::load(&node.root), Ok(Membership::Left)));
    assert!(!run(false, Ok(())).await.unwrap().changed);
}

#[tokio::test(start_paused = true)]
async fn a_reset_of_kubeadms_node_is_finished_by_the_next_wherever_it_is_killed() {
    let key = Path::new(paths::CERT_DIR).join("kubelet-client-current.pem");
    let options = Options {
        dry_run: false,
        remove_pods: false,
    };
    for writes in 0.. {
        let node = joined_by_kubeadm().await;
        node.write(paths::RESERVE, " ");
        assert!(node.read(&key).is_some());
        let run = async || {
            let done = Box::pin(reset(&node.context(), &node.input(), options, |_| Ok(()))).await;
            done.unwrap()
        };

        let is_whole = killed_after(writes, run()).await.is_some();
        let key_is_left = node.read(&key).is_some();
        let next = run().await;

        if key_is_left {
            assert!(
                next.changed && next.removed.contains(&key),
                "{:?}",
                next.removed
            );
        }
        assert_eq!((node.read(&key), node.read(paths::RESERVE)), (None, None));
        assert_eq!(node.files(), Files::default());
        if is_whole {
            return assert!(writes > 6, "a reset makes only {writes} writes");
        }
    }
}
