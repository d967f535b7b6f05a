//! Judges a key that its section does not have, and says where it may belong.

use super::field::{self, Field};
use super::{agent, join, kubelet_fields};
use crate::error::Result;
use crate::model::flag;

/// In an `AgentConfiguration`, every unknown key is an error.
pub fn in_agent(field: &Field<'_>, key: &str) -> Result<()> {
    let fix = if let Some(home) = field::home_of(agent::SCHEMA, key) {
        format!("move it to {home}")
    } else if let Some(home) = field::home_of(join::SCHEMA, key) {
        format!("move it to {home} in a JoinConfiguration")
    } else if kubelet_fields::is_known(key) {
        format!("move it to kubelet.{key}")
    } else if let Some(known) = field::closest(field::all_fields(agent::SCHEMA), key) {
        format!("did you mean {known}?")
    } else {
        "remove it".to_owned()
    };
    Err(field.error("unknown field", fix))
}

/// An unknown key warns, as in kubeadm. A misplaced one is an error if the node would differ without it.
pub fn in_join(field: &Field<'_>, key: &str) -> Result<()> {
    let harmless =
        |home: &str| field.is_empty() || home.contains("timeout") || home.contains("imagePull");
    let is_section = |(key, _): &(&str, Field<'_>)| ["nodeRegistration", "discovery"].contains(key);
    match field::home_of(join::SCHEMA, key) {
        Some(home) if harmless(&home) => {
            field.warn(format!("is ignored here; it belongs at {home}"))
        }
        Some(home) => {
            return Err(field.error("is in the wrong place", format!("move it to {home}")));
        }
        None if field.is_empty() || key == "metadata" => field.warn("unknown field, ignored"),
        None if field::home_of(agent::SCHEMA, key).is_some() => {
            let fix = "move it to an AgentConfiguration document";
            return Err(field.error("is in the wrong place", fix));
        }
        None if is_flag_like(key) => {
            let fix = "move it to nodeRegistration.kubeletExtraArgs";
            return Err(field.error("looks like a kubelet flag", fix));
        }
        None if field.entries().iter().flatten().any(is_section) => {
            let problem = "unknown field; the settings under it would be lost";
            return Err(field.error(problem, "move its content up one level"));
        }
        None => match field::closest(field::all_fields(join::SCHEMA), key) {
            Some(known) => field.warn(format!("unknown field, ignored; did you mean {known}?")),
            None => field.warn("unknown field, ignored"),
        },
    }
    Ok(())
}

fn is_flag_like(key: &str) -> bool {
    let known = [
        flag::TAINTS,
        flag::NODE_LABELS,
        flag::NODE_IP,
        flag::HOSTNAME_OVERRIDE,
        flag::FEATURE_GATES,
    ];
    known.contains(&key) || (key.contains('-') && kubelet_fields::is_known(&key.replace('-', "")))
}
