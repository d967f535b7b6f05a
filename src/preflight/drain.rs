//! Changes that a node with pods on it does not survive.

use k8s_openapi::api::core::v1::Node;

use super::pods::{Loss, PodNames};
use crate::api::{Finding, Level};
use crate::cluster::pods::Pod;
use crate::error::{Error, Result};
use crate::model::effective::{CGROUP_DRIVER, Effective, PROVIDER_ID};
use crate::model::name::NodeName;
use crate::model::spec::NodeSpec;
use crate::model::{join, some_of};

/// What a change of `causes`, which all need a drain, may cost on a node with the `movable` pods.
pub fn loss(causes: &[String], movable: &PodNames) -> Option<Loss> {
    if causes.is_empty() {
        return None;
    }
    let cause = format!("a change of {} needs a drain, and may", some_of(causes));
    Loss::of(
        &cause,
        movable.clone(),
        "run `nodereg apply --drain`, or undo the change",
    )
}

/// What the cluster knows the node by, if that differs. Only an admin changes it.
pub fn change_of_identity(old: &Effective, new: &Effective) -> Option<&'static str> {
    if old.node_ips() != new.node_ips() {
        return Some("address");
    }
    (old.text(PROVIDER_ID) != new.text(PROVIDER_ID)).then_some("provider ID")
}

pub fn command(node: &NodeName) -> String {
    format!("kubectl drain {node} --ignore-daemonsets")
}

pub fn movable(pods: &[Pod]) -> PodNames {
    let left = pods.iter().filter(|pod| pod.is_movable());
    left.map(|pod| (pod.id(), pod.name())).collect()
}

/// Why these pods may not be evicted, if they may not. No waiver lifts this.
pub fn obstacle(pods: &[Pod], delete_emptydir_data: bool) -> Option<Finding> {
    let refuse = |is_meant: &dyn Fn(&Pod) -> bool, cause: &str, fix: &str| {
        let meant = pods
            .iter()
            .filter(|pod| pod.is_movable() && pod.is_live() && is_meant(pod));
        let names = Vec::from_iter(meant.map(Pod::name));
        let problem = format!("{cause}: {}", some_of(&names));
        (!names.is_empty()).then(|| Finding::new(Level::Fatal, "Drain", problem, fix))
    };
    let by_hand = "move or delete them yourself";
    refuse(
        &|pod| pod.unreadable.is_some(),
        "these pods cannot be read",
        by_hand,
    )
    .or_else(|| {
        refuse(
            &|pod| pod.controller().is_none(),
            "no controller would replace these pods",
            by_hand,
        )
    })
    .or_else(|| {
        let loses_data = |pod: &Pod| pod.has_an_empty_dir() && !delete_emptydir_data;
        refuse(
            &loses_data,
            "these pods would lose the data in an emptyDir",
            "give it up with --delete-emptydir-data, or with the pool's rollout.drain.deleteEmptyDirData",
        )
    })
}

/// Why the node does not count as drained, if it does not.
pub fn what_is_left(node: &Node, movable: &PodNames) -> Option<String> {
    let left = Vec::from_iter(movable.iter().map(|(_, name)| name));
    if !left.is_empty() {
        Some(format!("it still runs {}", some_of(&left)))
    } else if node.spec.as_ref().and_then(|spec| spec.unschedulable) != Some(true) {
        Some("it is not cordoned".to_owned())
    } else {
        None
    }
}

pub fn refuse_if_it_needs_a_reset(
    old: (&NodeSpec, &Effective),
    new: (&NodeSpec, &Effective),
) -> Result<()> {
    let (from, to) = (join(old.1.node_ips(), ","), join(new.1.node_ips(), ","));
    if old.0.control_plane && from != to {
        let problem = format!(
            "the address of a control plane cannot change from {from:?} to {to:?}: its certificates, static pods and etcd member name the old one"
        );
        return Err(Error::config(problem).fix("undo the change; or drain it, run `nodereg reset` here, and join again with the new address"));
    }
    let traits = |(spec, effective): (&NodeSpec, &Effective)| {
        [
            ("the node's name", spec.name.to_string()),
            (
                "the node's role",
                if spec.control_plane {
                    "control plane"
                } else {
                    "worker"
                }
                .to_owned(),
            ),
            ("the container runtime", spec.cri_socket.canonical()),
            ("the cgroup driver", effective.text(CGROUP_DRIVER)),
        ]
    };
    let Some(((what, from), (_, to))) = traits(old)
        .into_iter()
        .zip(traits(new))
        .find(|(old, new)| old != new)
    else {
        return Ok(());
    };
    let name = &old.0.name;
    Err(Error::config(format!(
        "changing {what} from {from:?} to {to:?} needs a drain and a reset, so it is not applied"
    ))
    .fix(format!(
        "undo the change; or run `{}`, `nodereg reset` here, `kubectl delete node {name}`, \
         and join again with the new configuration",
        command(name)
    )))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::flag::Flag;

    #[test]
    fn a_new_name_needs_a_reset_and_another_spelling_of_the_socket_does_not() {
        let judge = |spec: NodeSpec| {
            let settings = Effective::default();
            refuse_if_it_needs_a_reset((&NodeSpec::sample(), &settings), (&spec, &settings))
        };
        let error = judge(NodeSpec::named("other".parse().unwrap())).unwrap_err();
        assert!(error.to_string().contains("kubectl drain host"), "{error}");
        let cri_socket = "/run/containerd/containerd.sock".parse().unwrap();
        assert_eq!(
            judge(NodeSpec {
                cri_socket,
                ..NodeSpec::sample()
            }),
            Ok(())
        );
    }

    #[test]
    fn only_a_worker_may_change_its_address() {
        let moved = Effective {
            flags: vec![Flag::new("node-ip", "192.0.2.9")],
            config: json!({}),
        };
        for control_plane in [false, true] {
            let spec = NodeSpec {
                control_plane,
                ..NodeSpec::sample()
            };
            assert_eq!(
                refuse_if_it_needs_a_reset((&spec, &Effective::default()), (&spec, &moved))
                    .is_err(),
                control_plane
            );
        }
    }
}
