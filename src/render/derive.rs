//! The reverse of rendering: from the files of a node that kubeadm joined to the configuration behind them.

use serde_json::{Map, Value};

use crate::config::{Agent, Config, ControlPlane, Join, Registration};
use crate::error::{Error, Result};
use crate::model::flag::{self, Flag};
use crate::model::kubeadm::Conventions;
use crate::model::spec::{Base, Files};
use crate::model::taint::{self, Taint};
use crate::model::{effective, fields, label, paths};
use crate::yaml;

const OWN_PLACE: [&str; 5] = [
    flag::HOSTNAME_OVERRIDE,
    flag::RUNTIME_ENDPOINT,
    flag::PAUSE_IMAGE,
    flag::TAINTS,
    flag::NODE_LABELS,
];

/// `cluster` is the cluster's kubelet configuration. A control plane's taints are on its Node, in no file.
pub fn derive(
    files: &Files,
    cluster: &Value,
    control_plane_taints: Option<Vec<Taint>>,
) -> Result<(Config, Base)> {
    let read = |text: &Option<String>, path: &str| {
        yaml::to_json(text.as_deref().unwrap_or_default()).map_err(|error| error.at(path))
    };
    let (mut base, instance) = (
        read(&files.config, paths::KUBELET_CONFIG)?,
        read(&files.instance, paths::INSTANCE_CONFIG)?,
    );
    let flags = files.flags();
    let last = |name: &str| flag::last(&flags, name).filter(|value| !value.is_empty());
    let in_env_file = |error: Error| error.at(paths::ENV_FILE);

    let by_file = [&base, &instance].into_iter().find_map(|file| {
        file["containerRuntimeEndpoint"]
            .as_str()
            .filter(|text| !text.is_empty())
    });
    let registration = Registration {
        name: last(flag::HOSTNAME_OVERRIDE)
            .map(str::parse)
            .transpose()
            .map_err(in_env_file)?,
        cri_socket: last(flag::RUNTIME_ENDPOINT)
            .or(by_file)
            .map(str::parse)
            .transpose()?,
        taints: match control_plane_taints.clone() {
            None => last(flag::TAINTS)
                .map(taint::parse_list)
                .transpose()
                .map_err(in_env_file)?,
            on_node => on_node,
        },
        args: flags
            .iter()
            .filter(|flag| !OWN_PLACE.contains(&flag.name.as_str()))
            .cloned()
            .collect::<Vec<Flag>>(),
        ..Registration::default()
    };
    let agent = Agent {
        labels: label::of_flags(&flags).map_err(in_env_file)?,
        kubelet: own_settings(&mut base, cluster),
        ..Agent::default()
    };
    let join = Join {
        registration,
        control_plane: control_plane_taints.map(|_| ControlPlane::default()),
        ..Join::default()
    };
    let conventions = Conventions {
        socket_in_flag: last(flag::RUNTIME_ENDPOINT).is_some(),
        pause_image: last(flag::PAUSE_IMAGE).map(Into::into),
    };
    Ok((
        Config::new(join, agent),
        Base {
            config: base,
            conventions,
        },
    ))
}

/// A field that someone has deleted counts too, or it would come back with the next upgrade.
fn own_settings(config: &mut Value, cluster: &Value) -> Map<String, Value> {
    let mut deleted = fields::chosen(cluster);
    deleted.retain(|(path, _)| fields::get(config, path).is_null());
    // Where a whole mapping is gone, one null stands for all that it held.
    let outermost = |path: &[String]| {
        (1..=path.len()).find(|length| fields::get(config, &path[..*length]).is_null())
    };
    let deleted: Vec<Vec<String>> = deleted
        .iter()
        .filter_map(|(path, _)| Some(path[..outermost(path)?].to_vec()))
        .collect();
    let mut own = Value::Object(take_own_settings(config, cluster));
    for path in deleted {
        fields::set(&mut own, &path, Value::Null);
        fields::set(config, &path, fields::get(cluster, &path).clone());
    }
    own.as_object().cloned().unwrap_or_default()
}

/// Moves what differs from `cluster` out of `config`, so that merging the result back gives it again.
fn take_own_settings(config: &mut Value, cluster: &Value) -> Map<String, Value> {
    let mut own = Map::new();
    let Some(fields) = config.as_object_mut() else {
        return own;
    };
    fields.retain(|key, value| {
        let shared = &cluster[key];
        // Each kubeadm release spells out another set of unset fields.
        let is_unset = shared.is_null() && effective::is_unset(key, value);
        if value == shared || is_unset || key == "containerRuntimeEndpoint" {
            return true;
        } else if value.is_object() && shared.is_object() {
            let inner = take_own_settings(value, shared);
            if !inner.is_empty() {
                own.insert(key.clone(), inner.into());
            }
            return true;
        }
        own.insert(key.clone(), std::mem::replace(value, shared.clone()));
        !shared.is_null()
    });
    own
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::Warnings;
    use crate::host::Host;
    use crate::model::spec::KubeletFile;
    use crate::render::meaning::Meaning;
    use crate::render::{Unresolved, node_spec, render};
    use serde_json::json;

    #[test]
    fn rendering_what_was_derived_means_the_same() {
        let files = Files {
            env: Some(
                "KUBELET_KUBEADM_ARGS=\"--container-runtime-endpoint=unix:///run/crio/crio.sock --hostname-override=a \
                 --node-labels=b=1 --node-labels=a=1 --pod-infra-container-image=own/pause:1 --register-with-taints=t:NoExecute --v=2\""
                    .into(),
            ),
            config: Some("{containerRuntimeEndpoint: '', maxPods: 9, syncFrequency: 0s, resolvConf: '', logging: {a: 1, b: 3}}".into()),
            instance: None,
        };
        let (config, base) = derive(
            &files,
            &json!({"maxPods": 5, "port": 1, "logging": {"a": 1, "b": 2}}),
            None,
        )
        .unwrap();
        assert_eq!(
            json!(config.agent.kubelet),
            json!({"maxPods": 9, "resolvConf": "", "logging": {"b": 3}, "port": null})
        );
        assert_eq!(base.config["maxPods"], 5);

        let (host, warnings) = (Host::sample("1.33.4"), &mut Warnings::default());
        let spec = node_spec(&config, &host, None, Unresolved::Fail, warnings).unwrap();
        let meaning = Meaning::new(&host, &spec.name).unwrap();
        let again = render(&spec, &base, &host, warnings).unwrap().files;
        assert!(
            [KubeletFile::Env, KubeletFile::Config]
                .into_iter()
                .all(|file| meaning.same(file, &files, &again)),
            "{again:?}"
        );
    }
}
