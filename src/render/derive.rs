//! The reverse of rendering: from the files of a node that kubeadm joined to the configuration behind them.

use serde_json::{Map, Value, json};

use crate::config::{Agent, Config, ControlPlane, Join, Registration};
use crate::error::{Error, Result};
use crate::model::flag::{self, Flag};
use crate::model::kubeadm::Conventions;
use crate::model::pool::{self, FromPool};
use crate::model::spec::{Base, Files, NodeSpec};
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
    let mut config = read(&files.config, paths::KUBELET_CONFIG)?;
    let instance = read(&files.instance, paths::INSTANCE_CONFIG)?;
    let flags = files.flags();
    let last = |name: &str| flag::last(&flags, name).filter(|value| !value.is_empty());
    let in_env_file = |error: Error| error.at(paths::ENV_FILE);

    let by_file = [&config, &instance].into_iter().find_map(|file| {
        let socket = file["containerRuntimeEndpoint"].as_str();
        socket.filter(|text| !text.is_empty())
    });
    let name = last(flag::HOSTNAME_OVERRIDE).map(str::parse);
    let socket = last(flag::RUNTIME_ENDPOINT).or(by_file).map(str::parse);
    let taints_by_flag = last(flag::TAINTS).map(taint::parse_list);
    let is_extra = |flag: &&Flag| !OWN_PLACE.contains(&flag.name.as_str());
    let registration = Registration {
        name: name.transpose().map_err(in_env_file)?,
        cri_socket: socket.transpose()?,
        taints: match control_plane_taints.clone() {
            None => taints_by_flag.transpose().map_err(in_env_file)?,
            on_node => on_node,
        },
        args: flags.iter().filter(is_extra).cloned().collect(),
        ..Registration::default()
    };
    let agent = Agent {
        labels: label::of_flags(&flags).map_err(in_env_file)?,
        kubelet: own_settings(&mut config, cluster),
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
    let mut derived = Config::new(join, agent);
    derived.has_adopted_thresholds = derived.agent.sets_thresholds();
    let base = Base {
        config,
        conventions,
    };
    Ok((derived, base))
}

/// Takes the fields that the kubelet ignores out of the node's own settings, where `MaxPods` would
/// be read as `maxPods`. In the base they stay as they are, until an upgrade drops them.
pub fn leave_ignored_fields(
    derived: &mut Config,
    base: &mut Base,
    unknown: &[String],
) -> Vec<String> {
    let is_ignored = |key: &String| {
        unknown.contains(key) || fields::lookup(key).is_some_and(|(name, _)| name != key)
    };
    let keys = derived.agent.kubelet.keys();
    let ignored: Vec<String> = keys.filter(|key| is_ignored(key)).cloned().collect();
    for key in &ignored {
        let own = derived.agent.kubelet.remove_entry(key);
        json_patch::merge(&mut base.config, &own.into_iter().collect());
    }
    ignored
}

/// On a node that nodereg has managed, `configured` is what its own files ask for, and `rendered`
/// their result over `base`. A copy of what they set would outlive its removal from them.
pub fn leave_to_the_configuration(
    derived: &mut Config,
    configured: &NodeSpec,
    base: &Base,
    rendered: &Value,
) {
    let mut own = Value::from(std::mem::take(&mut derived.agent.kubelet));
    for (path, value) in fields::leaves(&own) {
        let result = fields::get(rendered, &path);
        if *result == value || result != fields::get(&base.config, &path) {
            fields::remove(&mut own, &path);
        }
    }
    derived.agent.kubelet = own.as_object().cloned().unwrap_or_default();
    let labels = &mut derived.agent.labels;
    labels.retain(|key, _| !configured.labels.contains_key(key));
    let Registration { args, taints, .. } = &mut derived.join.registration;
    args.retain(|arg| flag::last(&configured.args, &arg.name).is_none());
    if !configured.taints.is_empty() {
        *taints = None;
    }
}

/// Takes out what a pool can have given: its taints, and each field that a pool may set and that
/// `found_before`, by an earlier adoption, does not have.
pub fn take_what_the_pool_gave(
    derived: &mut Config,
    found_before: &Value,
    taints: Vec<Taint>,
) -> FromPool {
    let mut own = Value::from(std::mem::take(&mut derived.agent.kubelet));
    let mut given = json!({});
    for (path, value) in fields::leaves(&own) {
        let is_allowed =
            pool::allowed_fields().any(|(name, _)| path.starts_with(&[name.to_owned()]));
        if is_allowed && !value.is_null() && fields::get(found_before, &path).is_null() {
            fields::remove(&mut own, &path);
            fields::set(&mut given, &path, value);
        }
    }
    derived.agent.kubelet = own.as_object().cloned().unwrap_or_default();
    let registered = &mut derived.join.registration.taints;
    registered
        .iter_mut()
        .for_each(|all| all.retain(|taint| !taints.contains(taint)));
    registered.take_if(|all| all.is_empty() && !taints.is_empty());
    FromPool {
        name: None,
        settings: pool::PoolSettings {
            kubelet: given.as_object().cloned().unwrap_or_default(),
            latency_profile: None,
        },
        taints,
    }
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
    use crate::render::compare::Comparer;
    use crate::render::{Unresolved, node_spec, render};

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
        let cluster = json!({"maxPods": 5, "port": 1, "logging": {"a": 1, "b": 2}});
        let (config, base) = derive(&files, &cluster, None).unwrap();
        let own = json!({"maxPods": 9, "resolvConf": "", "logging": {"b": 3}, "port": null});
        assert_eq!(json!(config.agent.kubelet), own);
        assert_eq!(base.config["maxPods"], 5);

        let host = Host::sample("1.33.4");
        let warnings = &mut Warnings::default();
        let spec = node_spec(&config, &host, None, Unresolved::Fail, warnings).unwrap();
        let comparer = Comparer::new(&host, &spec.name).unwrap();
        let again = render(&spec, &base, &host, warnings).unwrap().files;
        for file in [KubeletFile::Env, KubeletFile::Config] {
            assert!(comparer.same(file, &files, &again), "{again:?}");
        }
    }

    fn derived(flags: &str, config: &str) -> (Config, Base) {
        let files = Files {
            env: Some(format!("KUBELET_KUBEADM_ARGS={flags}")),
            config: Some(config.into()),
            instance: None,
        };
        derive(&files, &json!({"port": 1}), None).unwrap()
    }

    #[test]
    fn a_field_that_the_kubelet_ignores_does_not_become_a_setting() {
        let (mut config, mut base) =
            derived("", "{port: 1, MaxPods: 17, later: 1, podsPerCore: 2}");
        let ignored = leave_ignored_fields(&mut config, &mut base, &["later".into()]);
        assert_eq!(ignored, ["MaxPods", "later"]);
        assert_eq!(json!(config.agent.kubelet), json!({"podsPerCore": 2}));
        assert_eq!(base.config, json!({"port": 1, "MaxPods": 17, "later": 1}));
    }

    #[test]
    fn a_second_adoption_copies_nothing_from_the_configuration_or_the_pool() {
        let (mut config, base) = derived(
            "--v=2 --root-dir=/a --node-labels=a=1,b=1 --register-with-taints=gpu:NoSchedule",
            "{port: 1, maxPods: 40, podsPerCore: 2, podPidsLimit: 3, kubeReserved: {cpu: '1', memory: 1Gi}, address: x}",
        );
        let configured = NodeSpec {
            args: vec![Flag::new("v", "3")],
            labels: [("a".into(), "1".into())].into(),
            ..NodeSpec::sample()
        };
        let rendered = json!({"port": 1, "maxPods": 50, "kubeReserved": {"cpu": "1"}});
        leave_to_the_configuration(&mut config, &configured, &base, &rendered);
        let taints = taint::parse_list("gpu:NoSchedule").unwrap();
        let share = take_what_the_pool_gave(&mut config, &json!({"podPidsLimit": 3}), taints);

        let of_the_pool = json!({"podsPerCore": 2, "kubeReserved": {"memory": "1Gi"}});
        assert_eq!(json!(share.settings.kubelet), of_the_pool);
        let own = json!({"podPidsLimit": 3, "address": "x"});
        assert_eq!(json!(config.agent.kubelet), own);
        let registration = config.join.registration;
        assert_eq!(registration.args, [Flag::new("root-dir", "/a")]);
        assert_eq!(registration.taints, None);
        assert!(config.agent.labels.keys().eq(["b"]));
    }

    #[test]
    fn thresholds_that_are_found_off_stay_off() {
        let host = Host::sample("1.33.4");
        let warnings = &mut Warnings::default();
        for thresholds in [json!({"memory.available": "1Gi"}), json!({})] {
            let files = Files {
                config: Some(json!({"evictionHard": thresholds}).to_string()),
                ..Files::default()
            };
            let (config, base) = derive(&files, &json!({}), None).unwrap();
            let spec = node_spec(&config, &host, None, Unresolved::Fail, warnings).unwrap();
            let again = render(&spec, &base, &host, warnings).unwrap().files;
            let again = yaml::to_json(&again.config.unwrap()).unwrap();
            assert_eq!(again["evictionHard"], thresholds);
        }
    }
}
