//! Changes that a node with pods on it does not survive.

use k8s_openapi::api::core::v1::Node;

use crate::cluster::pods::Pod;
use crate::error::{Error, Result};
use crate::model::effective::{
    CGROUP_DRIVER, CPU_MANAGER_POLICY, Effective, MEMORY_MANAGER_POLICY, PROVIDER_ID, Setting,
};
use crate::model::name::NodeName;
use crate::model::spec::NodeSpec;
use crate::model::{join, some_of};

const MANAGERS: [(&str, Setting); 2] = [
    ("CPU", CPU_MANAGER_POLICY),
    ("memory", MEMORY_MANAGER_POLICY),
];

pub fn refuse_if_disruptive(
    old: (&NodeSpec, &Effective),
    new: (&NodeSpec, &Effective),
) -> Result<()> {
    refuse_if_it_needs_a_reset(old, new)?;
    for (manager, setting) in MANAGERS {
        let (from, to) = (old.1.manager_policy(setting), new.1.manager_policy(setting));
        if from != to {
            let problem = format!(
                "changing the {manager} manager policy from {from:?} to {to:?} needs a drain, so it is not applied"
            );
            return Err(Error::config(problem).fix(format!(
                "undo the change; or run `{}`, then `nodereg apply --drained` here",
                command(&old.0.name)
            )));
        }
    }
    Ok(())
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

/// Why the node does not count as drained, if it does not.
pub fn what_is_left(node: &Node, pods: &[Pod]) -> Option<String> {
    let left: Vec<String> = pods
        .iter()
        .filter(|pod| !pod.has_finished() && !pod.stays_through_a_drain())
        .map(Pod::name)
        .collect();
    if !left.is_empty() {
        Some(format!("it still runs the pods {}", some_of(&left)))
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

    fn judge(spec: &NodeSpec, flags: &[Flag], config: serde_json::Value) -> Result<()> {
        let effective = Effective {
            flags: flags.into(),
            config,
        };
        refuse_if_disruptive(
            (&NodeSpec::sample(), &Effective::default()),
            (spec, &effective),
        )
    }

    #[test]
    fn names_what_changes_and_the_steps() {
        let same = NodeSpec::sample();
        let error = judge(&same, &[], json!({"cpuManagerPolicy": "static"}))
            .unwrap_err()
            .to_string();
        assert!(
            error.contains("CPU manager policy") && error.contains("kubectl drain host"),
            "{error}"
        );
        assert!(
            judge(
                &same,
                &[Flag::new("memory-manager-policy", "Static")],
                json!({})
            )
            .is_err()
        );

        assert!(
            judge(
                &NodeSpec {
                    name: "other".parse().unwrap(),
                    ..same
                },
                &[],
                json!({})
            )
            .is_err()
        );
    }

    #[test]
    fn spelling_out_a_default_is_no_change() {
        let spec = NodeSpec {
            cri_socket: "/run/containerd/containerd.sock".parse().unwrap(),
            ..NodeSpec::sample()
        };
        assert_eq!(
            judge(
                &spec,
                &[],
                json!({"cpuManagerPolicy": "none", "memoryManagerPolicy": "None"})
            ),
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
                refuse_if_disruptive((&spec, &Effective::default()), (&spec, &moved)).is_err(),
                control_plane
            );
        }
    }
}
